"""Runs both stages on tuples of records. Zero lag, time slides and rows all pass through `NetworkSearch`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.common.templates import PowerTemplates
from ccsn_training.models.network import event_snr, follow_up, scan
from ccsn_training.models.network.detector_pairs import SAMPLE_RATE_HZ, DetectorLayout, DetectorPair
from ccsn_training.models.network.features import compute_features
from ccsn_training.models.network.follow_up import Selection
from ccsn_training.models.network.scan import Records
from ccsn_training.models.network.scan_product import find_passing_tuples

PAIR_WEIGHT_EXPONENT = 3
"""A pair's prior weight is the volume that its less sensitive detector reaches."""
STRONG_SCORE_MARGIN, ANCHOR_SCORE_WEIGHT = 1.5, 0.4
"""A candidate is strong if its stage 1 score, plus this weight times the anchor's log Bayes factor, exceeds the
threshold by this margin. A third of those in noise are. The anchor's SNR limits the coherence that stage 2 can find."""
MAX_WEAK_STAT = -1.0
"""The statistic of the other candidates saturates at this value, so that most time slides can omit them."""
LEADING_PAIR_MARGIN = 0.8
"""If a pair of sites exceeds the threshold by this, stage 2 omits the pairs that do not."""
_SILENT_LOG_BAYES_FACTOR = -1e3

Columns = dict[str, Tensor]


class OtherDetector(NamedTuple):
    """A detector outside the pair, to which the anchor's waveform is applied."""

    selection: Selection
    max_delay_samples: tuple[int, int]  # from the pair's first and second detector


class PairSearch:
    """Stage 2 for one pair of detectors. Ranking needs no SNRs: they are NaN if `with_snrs` is False."""

    def __init__(self, banks: Sequence[PowerTemplates], pair: DetectorPair, with_snrs: bool = False) -> None:
        self.banks, self.pair, self.with_snrs = banks, pair, with_snrs
        self.log_priors = scan.compute_step_log_priors(banks)

    def measure_candidates(self, first: Selection, second: Selection, others: Sequence[OtherDetector] = ()) -> Columns:
        """Measure n >= 1 candidates, each of which is one record of every detector.

        Returns `features` [n, FEATURE_COUNT], `other_log_gain`, `duration_s`, `frequency_hz` and `bandwidth_hz` [n],
        and `time_s` and `snr` [n, detectors], ordered as first, second, `others`.
        """
        is_swapped = second.gather("log_bayes_factors").logsumexp(1) > first.gather("log_bayes_factors").logsumexp(1)
        parts = []
        for anchor_column, (anchor, partner) in enumerate([(first, second), (second, first)]):
            if not len(rows := (is_swapped == anchor_column).nonzero()[:, 0]):
                continue
            location = follow_up.locate_candidates(
                self.log_priors, anchor.select(rows), partner.select(rows), self.pair.max_delay_samples
            )
            for bank_index, bank in enumerate(self.banks):
                in_bank = (location.bank_index == bank_index).nonzero()[:, 0]
                pixel_count = max(1024, bank.config.frames * bank.config.window_samples // 2)
                for chunk in scan.split_into_chunks(in_bank, pixel_count) if len(in_bank) else ():
                    chunk_rows = rows[chunk]
                    part = self._measure_bank(
                        bank_index,
                        anchor.select(chunk_rows),
                        partner.select(chunk_rows),
                        follow_up.Location(*(column[chunk] for column in location)),
                        [(other.select(chunk_rows), delays[anchor_column]) for other, delays in others],
                    )
                    parts.append(part | {"row": chunk_rows})
        columns = concatenate_columns(parts)
        columns = select_rows(columns, columns.pop("row").argsort())
        for name in ("time_s", "snr"):
            columns[name][:, :2] = torch.where(is_swapped[:, None], columns[name][:, :2].flip(1), columns[name][:, :2])
        return columns

    def _measure_bank(
        self,
        bank_index: int,
        anchor_selection: Selection,
        partner: Selection,
        location: follow_up.Location,
        others: Sequence[tuple[Selection, int]],
    ) -> Columns:
        """`measure_candidates` for one bank, with the anchor first. `others` have their largest delays from it."""
        max_delay_samples = self.pair.max_delay_samples
        joint = follow_up.compute_joint_log_ratios(
            self.log_priors, bank_index, anchor_selection, partner, max_delay_samples
        )
        anchor = follow_up.reconstruct_anchor(self.banks, bank_index, anchor_selection, joint, location.step)
        morphology = follow_up.measure_morphology(anchor)
        matches, log_sensitivity_ratios = [], []
        for other, delay_samples in ((partner, max_delay_samples), *others):
            matches.append(follow_up.match_detector(anchor, bank_index, other, delay_samples))
            log_asds = anchor_selection.gather("log_asd"), other.gather("log_asd")
            log_sensitivity_ratios.append(follow_up.compute_log_sensitivity_ratio(morphology.spectrum, *log_asds))
        other_log_gain = torch.zeros_like(morphology.time_s)
        for match, log_sensitivity_ratio in zip(matches[1:], log_sensitivity_ratios[1:], strict=True):
            other_log_gain += follow_up.compute_third_detector_log_gain(anchor, match, log_sensitivity_ratio)
        own = torch.cat([each.gather("log_bayes_factors") for each in (anchor_selection, partner)], dim=1)
        features = compute_features(
            self.pair, location.log_bayes_factors, own, log_sensitivity_ratios[0], anchor, matches[0], morphology
        )
        arrival_times_s = [morphology.time_s + match.delay_samples / SAMPLE_RATE_HZ for match in matches]
        time_s = torch.stack([morphology.time_s, *arrival_times_s], dim=1)
        if self.with_snrs:
            detectors = [anchor_selection, partner, *(other for other, _ in others)]
            masked_snrs = event_snr.estimate_masked_snrs(anchor, matches)
            snrs = event_snr.extend_snrs(detectors, time_s, morphology.time_std_s, masked_snrs)
        else:
            snrs = torch.full_like(time_s, torch.nan)
        return {
            "features": features,
            "other_log_gain": other_log_gain,
            "time_s": time_s,
            "snr": snrs,
            "duration_s": morphology.time_std_s,
            "frequency_hz": morphology.frequency_hz,
            "bandwidth_hz": morphology.frequency_std_hz,
        }


def select_rows(columns: Columns, rows: Tensor) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def concatenate_columns(parts: Sequence[Columns]) -> Columns:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


class NetworkSearch:
    """Both stages for two or more detectors. Column d of `indices` [n, detectors] indexes the records of detector d.

    The detectors of one site must have equal columns. Each pair of sites is searched on its own, and the likelihood
    ratios are averaged with their prior weights. A candidate's other columns come from the pair with the largest term.
    """

    def __init__(
        self,
        banks: Sequence[PowerTemplates],
        rank: Callable[[Tensor], Tensor],
        layout: DetectorLayout,
        records: Mapping[str, Records],
        indices: Tensor,
        with_snrs: bool = False,
    ) -> None:
        self.banks, self.rank, self.layout, self.indices = banks, rank, layout, indices
        self.with_snrs = with_snrs
        self.names, self.tables = list(records), list(records.values())
        self.sites = [[self.names.index(name) for name in site] for site in layout.group_by_site(self.names)]
        self.site_pairs = list(combinations(self.sites, 2))
        self.pairs = [pair for site_pair in self.site_pairs for pair in product(*site_pair)]
        self.log_sensitivities = [scan.compute_log_sensitivity(table["log_asd"]) for table in self.tables]

    def rank_all_tuples(self) -> Columns:
        """Skip stage 1, and return one candidate for each tuple."""
        return self._rank_tuples([torch.arange(len(self.indices), device=self.indices.device)] * len(self.site_pairs))

    def find_candidates(self, scan_threshold: float, strong_only: bool) -> Columns:
        """Return the tuples that pass stage 1. With `strong_only`, only those whose `stat` exceeds `MAX_WEAK_STAT`."""
        passing = [(rows, scores - scan_threshold) for rows, scores in self._scan_sites(scan_threshold)]
        strong_parts = []
        for (first, second), (rows, margins) in zip(self.site_pairs, passing, strict=True):
            anchor_scores = self._compute_own_scores([*first, *second], rows).amax(0)
            strong_parts.append(rows[margins + ANCHOR_SCORE_WEIGHT * anchor_scores > STRONG_SCORE_MARGIN])
        strong_rows = torch.cat(strong_parts)
        led_rows = torch.cat([rows[margins > LEADING_PAIR_MARGIN] for rows, margins in passing])
        selected = [rows[(margins > LEADING_PAIR_MARGIN) | ~torch.isin(rows, led_rows)] for rows, margins in passing]
        if strong_only:
            found = self._rank_tuples([rows[torch.isin(rows, strong_rows)] for rows in selected])
            return select_rows(found, found["stat"] > MAX_WEAK_STAT)
        found = self._rank_tuples(selected)
        saturated = MAX_WEAK_STAT - F.softplus(MAX_WEAK_STAT - found["stat"])
        return found | {"stat": torch.where(torch.isin(found["row"], strong_rows), found["stat"], saturated)}

    def _get_pair(self, first: int, second: int) -> DetectorPair:
        return self.layout.get_pair(self.names[first], self.names[second])

    def _select_records(self, detector: int, rows: Tensor) -> Selection:
        return Selection(self.tables[detector], self.indices[rows, detector])

    def _compute_log_weight(self, first: Sequence[int], second: Sequence[int], rows: Tensor) -> Tensor:
        """Return the log of the prior weight, [len(rows)], of all pairs of one detector of each of the two groups."""
        values = [each[index] for each, index in zip(self.log_sensitivities, self.indices[rows].T, strict=True)]
        weaker = torch.stack([torch.minimum(values[one], values[other]) for one, other in self.pairs])
        selected = [self.pairs.index(pair) for pair in product(first, second)]
        return (PAIR_WEIGHT_EXPONENT * weaker).log_softmax(0)[selected].logsumexp(0)

    def _scan_sites(self, threshold: float) -> list[tuple[Tensor, Tensor]]:
        """For each of `site_pairs`, the rows whose weighted stage 1 score exceeds `threshold`, and those scores."""
        max_delay_samples = {
            (first, second): self._get_pair(self.sites[first][0], self.sites[second][0]).max_delay_samples
            for first, second in combinations(range(len(self.sites)), 2)
        }
        unweighted = find_passing_tuples(
            [[self.tables[detector] for detector in site] for site in self.sites],
            [self.indices[:, site[0]] for site in self.sites],
            max_delay_samples,
            scan.compute_step_log_priors(self.banks),
            threshold,
        )
        passing = []
        for site_indices, site_pair in zip(max_delay_samples, self.site_pairs, strict=True):
            rows, scores = unweighted[site_indices]
            scores += self._compute_log_weight(*site_pair, rows)
            passing.append((rows[scores > threshold], scores[scores > threshold]))
        return passing

    def _rank_tuples(self, rows_by_site_pair: Sequence[Tensor]) -> Columns:
        """Run stage 2. In each second, a site is represented by its detector with the highest Bayes factor."""
        parts = [build_empty_candidates(len(self.names), self.indices.device)]
        for sites, rows in zip(self.site_pairs, rows_by_site_pair, strict=True):
            first_loudest, second_loudest = (
                rows.new_tensor(site)[self._compute_own_scores(site, rows).argmax(0)] for site in sites
            )
            for first, second in product(*sites):
                if len(pair_rows := rows[(first_loudest == first) & (second_loudest == second)]):
                    parts.append(self._rank_pair(first, second, pair_rows))
        return _merge_pairs(concatenate_columns(parts))

    def _compute_own_scores(self, detectors: list[int], rows: Tensor) -> Tensor:
        """Return each detector's own log Bayes factor, [detectors, len(rows)]."""
        by_bank = [self._select_records(detector, rows).gather("log_bayes_factors") for detector in detectors]
        return torch.stack(by_bank).logsumexp(2)

    def _rank_pair(self, first: int, second: int, rows: Tensor) -> Columns:
        remaining = [detector for detector in range(len(self.names)) if detector not in (first, second)]
        others = [
            OtherDetector(
                self._select_records(detector, rows),
                (self._get_pair(detector, first).max_delay_samples, self._get_pair(detector, second).max_delay_samples),
            )
            for detector in remaining
        ]
        columns = PairSearch(self.banks, self._get_pair(first, second), self.with_snrs).measure_candidates(
            self._select_records(first, rows), self._select_records(second, rows), others
        )
        stat = self.rank(columns.pop("features")) + columns.pop("other_log_gain")
        detector_order = rows.new_tensor([first, second, *remaining]).argsort()
        per_detector = {name: columns[name][:, detector_order] for name in ("time_s", "snr")}
        return columns | per_detector | {"row": rows, "stat": stat + self._compute_log_weight([first], [second], rows)}


def find_single_detector_candidates(
    banks: Sequence[PowerTemplates], records: Records, indices: Tensor, threshold: float, with_snrs: bool
) -> Columns:
    """Return the records among `indices` [n, 1] whose own log Bayes factor, which is their `stat`, passes."""
    stat = records["log_bayes_factors"].logsumexp(1)[indices[:, 0]]
    rows = (stat > threshold).nonzero()[:, 0]
    if not len(rows):
        return build_empty_candidates(1, indices.device)
    silence = {name: torch.zeros_like(values[:1]) for name, values in records.items()}
    silence["log_bayes_factors"] += _SILENT_LOG_BAYES_FACTOR
    columns = PairSearch(banks, DetectorPair(1, False), with_snrs).measure_candidates(
        Selection(records, indices[rows, 0]), Selection(silence, torch.zeros_like(rows))
    )
    columns |= {"row": rows, "stat": stat[rows]} | {name: columns[name][:, :1] for name in ("time_s", "snr")}
    return {name: columns[name] for name in build_empty_candidates(1, indices.device)}


def build_empty_candidates(detector_count: int, device: torch.device) -> Columns:
    scalars = {name: torch.zeros(0, device=device) for name in ("stat", "duration_s", "frequency_hz", "bandwidth_hz")}
    per_detector = {name: torch.zeros(0, detector_count, device=device) for name in ("time_s", "snr")}
    return {"row": torch.zeros(0, dtype=torch.int64, device=device)} | scalars | per_detector


def _merge_pairs(columns: Columns) -> Columns:
    """Leave one candidate for each `row`, in ascending order: the loudest, with the log-sum-exp of their `stat`."""
    by_stat = columns["stat"].argsort(descending=True, stable=True)
    columns = select_rows(columns, by_stat[columns["row"][by_stat].argsort(stable=True)])
    _, group, counts = columns["row"].unique_consecutive(return_inverse=True, return_counts=True)
    merged = select_rows(columns, counts.cumsum(0) - counts)
    relative_ratios = (columns["stat"] - merged["stat"][group]).exp()
    merged["stat"] += torch.zeros_like(merged["stat"]).index_add_(0, group, relative_ratios).log()
    return merged
