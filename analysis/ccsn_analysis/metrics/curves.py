"""ROC curves and binned efficiency curves, with their intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ccsn_analysis.inputs.score_table import ScoreTable
from ccsn_analysis.metrics.classification import OneVsRestTask, list_one_vs_rest_tasks
from ccsn_analysis.stats.background import MIN_FALSE_POSITIVES, Background, Threshold, estimate_efficiency
from ccsn_analysis.stats.efficiency_fit import Trials
from ccsn_analysis.stats.estimate import Array
from ccsn_analysis.stats.neyman_pearson import compute_efficiency_bound

MIN_SNR, OVERFLOW_SNR = 1.0, 200.0
"""Curves against SNR omit signals below MIN_SNR, and have one overflow bin for those at or above OVERFLOW_SNR."""
_MAX_FAMILIES = 23
_MAX_DISCRETE_VALUES = 12
_MIN_BIN_COUNT = 10
_BOUND_QUANTILE_COUNT = 5000
"""A ROC's bound is a mean over at least this many quantiles of the SNR, which is within 2e-4 of that over all rows."""


@dataclass(frozen=True)
class Curve:
    """A measured curve, and the Neyman-Pearson bound where it applies.

    Attributes:
        points: [n, 4]: x, y and the ends of y's interval.
        bound: [m, 2]: x and y.
    """

    points: Array
    bound: Array | None = None


class ScoreCurves:
    """The curves of one model on one dataset, each computed on first use. The family None means all signals."""

    def __init__(self, table: ScoreTable, operating_fpr: float, operating_threshold: Threshold | None) -> None:
        self._table = table
        self._fpr = operating_fpr
        self._threshold = operating_threshold

    @cached_property
    def roc(self) -> Curve | None:
        return self._compute_signal_roc(self._table.noise, self._table.signals)

    @cached_property
    def roc_by_distance(self) -> dict[float, Curve]:
        return {
            distance_kpc: curve
            for distance_kpc, rows in self._table.distances.items()
            if (curve := self._compute_signal_roc(self._table.noise, rows))
        }

    @cached_property
    def one_vs_rest_rocs(self) -> list[tuple[OneVsRestTask, Curve]]:
        tasks = list_one_vs_rest_tasks(self._table) if self._table.is_classifier else ()
        return [(task, curve) for task in tasks if (curve := self._compute_signal_roc(task.negatives, task.rows))]

    @cached_property
    def glitch_acceptance(self) -> Curve | None:
        return _compute_roc(self._table.noise, self._table.glitches)

    @cached_property
    def glitch_acceptance_without_veto(self) -> Curve | None:
        table = self._table
        if "score_without_veto" not in table.columns:
            return None
        return _compute_roc(Background(table["score_without_veto"], table.noise.rows), table.glitches)

    @cached_property
    def efficiency_by_snr(self) -> dict[str | None, Curve]:
        snrs = np.geomspace(MIN_SNR, OVERFLOW_SNR, 80)
        bound = np.array([(snr, compute_efficiency_bound(np.array(snr), self._fpr)) for snr in snrs])

        def compute_curve(rows: Array, family: str | None, threshold: Threshold) -> Curve | None:
            curve = compute_snr_efficiency_curve(self._table.get_snr_trials(rows), threshold)
            return curve and replace(curve, bound=bound)

        return self._compute_by_family(compute_curve)

    @cached_property
    def efficiency_by_distance(self) -> dict[str | None, Curve]:
        return self._compute_by_family(self._compute_distance_curve)

    def _compute_by_family(
        self, compute_curve: Callable[[Array, str | None, Threshold], Curve | None]
    ) -> dict[str | None, Curve]:
        if self._threshold is None:
            return {}
        groups = select_plotted_groups(self._table.signals, self._table.families)
        return {name: curve for name, rows in groups.items() if (curve := compute_curve(rows, name, self._threshold))}

    def _compute_signal_roc(self, negatives: Background, rows: Array) -> Curve | None:
        if not (curve := _compute_roc(negatives, rows)):
            return None
        step = max(len(rows) // _BOUND_QUANTILE_COUNT, 1)
        snr = np.sort(self._table["network_snr"][rows])[step // 2 :: step]
        noise_fraction = len(self._table.noise) / len(negatives)
        bound = [(fpr, compute_efficiency_bound(snr, fpr, noise_fraction)) for fpr in curve.points[:, 0]]
        return replace(curve, bound=np.array(bound))

    def _compute_distance_curve(self, rows: Array, family: str | None, threshold: Threshold) -> Curve | None:
        trials = self._table.get_distance_trials(rows, family)
        points, bound = [], []
        for span in reversed(_select_bins(trials, threshold)):
            log_inverse_distance, *efficiency = _measure_bin(trials, span, threshold)
            snr = self._table["network_snr"][trials.rows[span][np.isfinite(trials.score[span])]]
            max_detections = len(snr) * compute_efficiency_bound(snr, self._fpr) if len(snr) else 0.0
            points.append((np.exp(-log_inverse_distance), *efficiency))
            bound.append((points[-1][0], max_detections / trials.count[span].sum()))
        return Curve(np.array(points), np.array(bound)) if points else None


def select_plotted_groups(signals: Array, families: dict[str, Array]) -> dict[str | None, Array]:
    """Return all signals under None, and each family if there are several and they fit on a page."""
    groups: dict[str | None, Array] = {None: signals}
    if 1 < len(families) <= _MAX_FAMILIES:
        groups.update(families.items())
    return groups


def _compute_roc(negatives: Background, rows: Array) -> Curve | None:
    """Return the accepted fraction of `rows` against the false-positive rate, down to the lowest resolved rate."""
    if not (len(rows) and negatives.can_resolve(0.5)):
        return None
    fprs = np.geomspace(MIN_FALSE_POSITIVES / len(negatives), 1, 50)
    estimates = (estimate_efficiency(negatives.score, rows, negatives.estimate_threshold(fpr)) for fpr in fprs[:-1])
    return Curve(np.column_stack([fprs, [*((each.value, each.low, each.high) for each in estimates), (1, 1, 1)]]))


def compute_snr_efficiency_curve(trials: Trials, threshold: Threshold) -> Curve | None:
    """Return the binned efficiency against SNR, for trials with x = log(SNR). The overflow bin is at OVERFLOW_SNR."""
    start, end = np.searchsorted(trials.x, np.log([MIN_SNR, OVERFLOW_SNR])).tolist()
    in_range = Trials(*(values[start:end] for values in (trials.x, trials.score, trials.rows, trials.count)))
    bins = [_measure_bin(in_range, span, threshold) for span in _select_bins(in_range, threshold)]
    points = [(np.exp(log_snr), *efficiency) for log_snr, *efficiency in bins]
    if end < len(trials.x):
        points.append((OVERFLOW_SNR, *_measure_bin(trials, slice(end, None), threshold)[1:]))
    return Curve(np.array(points)) if bins else None


def _measure_bin(trials: Trials, span: slice, threshold: Threshold) -> tuple[float, float, float, float]:
    """Return a bin's mean x, its efficiency and the ends of that interval."""
    scores = trials.score[span][np.isfinite(trials.score[span])]
    rejected_count = max(trials.count[span].sum() - len(scores), 0)
    efficiency = estimate_efficiency(scores, np.arange(len(scores)), threshold, rejected_count)
    return np.average(trials.x[span], weights=trials.count[span]), efficiency.value, efficiency.low, efficiency.high


def _select_bins(trials: Trials, threshold: Threshold) -> list[slice]:
    """Return bins of equal width in x, merged where they hold few injections or where all are detected."""
    x, scored_count = trials.x, np.isfinite(trials.score).sum()
    if scored_count < _MIN_BIN_COUNT:
        return []
    if len(distinct := np.unique(x.round(6))) <= _MAX_DISCRETE_VALUES:
        edges = (distinct[1:] + distinct[:-1]) / 2
    else:
        edges = np.arange(x[0], x[-1], max(np.ptp(x) / (1.6 * scored_count ** (1 / 3)), 0.1))
    starts = [0]
    for start, end in pairwise([*np.searchsorted(x, edges).tolist(), len(x)]):
        if min(trials.count[starts[-1] : start].sum(), trials.count[start:].sum()) < _MIN_BIN_COUNT:
            continue
        is_saturated = (trials.score[starts[-1] : end] > threshold.value).all() and x[end - 1] - x[starts[-1]] < 1
        if not is_saturated:
            starts.append(start)
    return [slice(*ends) for ends in pairwise([*starts, len(x)])]
