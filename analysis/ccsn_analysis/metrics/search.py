"""The sensitivity of a search over continuous strain at one false-alarm rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ccsn_analysis.formatting import DAY_S, YEAR_S, format_far, format_livetime
from ccsn_analysis.inputs.search_table import SearchTable
from ccsn_analysis.metrics.curves import Curve, compute_snr_efficiency_curve, select_plotted_groups
from ccsn_analysis.metrics.families import (
    CommonMean,
    SimulationSensitivity,
    compute_common_means,
    compute_mean_snr50,
    compute_volume_ratio,
    select_averaged_families,
)
from ccsn_analysis.stats.background import MIN_FALSE_POSITIVES, Threshold, estimate_efficiency
from ccsn_analysis.stats.efficiency_fit import Trials, estimate_half_efficiency_point
from ccsn_analysis.stats.estimate import Array, Estimate, Measurement, UnavailableEstimate
from ccsn_analysis.stats.rescaling import estimate_half_efficiency_amplitude
from ccsn_analysis.stats.time_slides import compute_required_livetime_s
from ccsn_schema.utils.errors import CcsnError

LOUD_SNR_RANGE = (30.0, 1000.0)
_MAX_PLOTTED_EVENTS = 3000
_DEFAULT_FARS_HZ = (1 / YEAR_S, *(per_day / DAY_S for per_day in (0.1, 1, 10, 100)))


@dataclass(frozen=True)
class SearchSensitivity:
    """The 50% efficiency points of a group of injections, and its efficiency within LOUD_SNR_RANGE."""

    injection_count: int
    snr50: Measurement
    h_rss50: Measurement
    d50_kpc: Measurement
    loud_efficiency: Estimate | None


@dataclass(frozen=True)
class SearchResult:
    """The metrics of `table` at `far_hz`.

    Attributes:
        noise_event_count: the zero-lag events above the threshold in the search of noise.
        efficiency_by_snr: by family; None means all injections.
        background_curve: the threshold against the false-alarm rate in Hz.
    """

    table: SearchTable
    far_hz: float
    threshold: Estimate
    noise_event_count: int
    overall: SearchSensitivity
    families: dict[str, SearchSensitivity]
    simulations: list[SimulationSensitivity]
    averaged_snr50s: dict[str, Measurement]
    mean_snr50: Measurement | None
    efficiency_by_snr: dict[str | None, Curve]
    background_curve: Curve
    common_mean: CommonMean | None = None

    @property
    def model(self) -> str:
        return self.table.model

    @property
    def dataset(self) -> str:
        return self.table.dataset

    @property
    def expected_noise_event_count(self) -> float:
        return self.far_hz * self.table.noise_livetime_s


@dataclass(frozen=True)
class SearchComparison:
    """The volume that `model` surveys over that of `baseline`. Intervals are paired on their common injections."""

    model: str
    baseline: str
    dataset: str
    volume_ratio: Measurement | None
    volume_ratio_by_family: dict[str, Measurement | None]


def select_far_hz(tables: Sequence[SearchTable], requested_far_hz: float | None) -> float:
    """Return the requested rate, or the lowest default that every background resolves. Refuse one that any cannot."""
    resolved = (far_hz for far_hz in _DEFAULT_FARS_HZ if all(table.background.can_resolve(far_hz) for table in tables))
    far_hz = requested_far_hz or next(resolved, _DEFAULT_FARS_HZ[-1])
    for table in tables:
        background, subject = table.background, f"{table.model} on {table.dataset}"
        if not background.can_resolve(far_hz):
            raise CcsnError(
                f"A false-alarm rate of {format_far(far_hz)} requires "
                f"{format_livetime(compute_required_livetime_s(far_hz))} of background, but {subject} has "
                f"{format_livetime(background.compute_effective_livetime_s(far_hz))}. Search the noise with a longer "
                "--background, or give a higher --far."
            )
        if far_hz > background.max_far_hz:
            raise CcsnError(
                f"A false-alarm rate of {format_far(far_hz)} is above the highest for which {subject} stored its "
                f"events, {format_far(background.max_far_hz)}. Give a lower --far."
            )
    return far_hz


class _SensitivityEvaluator:
    def __init__(self, table: SearchTable, far_hz: float, first_replicate_row: int) -> None:
        self._injections = table.injections
        self._replicates = table.background.bootstrap_thresholds(far_hz)
        self.threshold: Threshold = table.background.estimate_threshold(far_hz, self._replicates, first_replicate_row)

    def get_trials(self, indices: Array) -> Trials:
        snr, stat, row = (self._injections[name][indices] for name in ("network_snr", "stat", "row"))
        return Trials.from_unsorted(np.log(snr), stat, row)

    def measure_sensitivity(self, indices: Array) -> SearchSensitivity:
        """Measure the injections at `indices`."""
        indices = indices[np.argsort(self._injections["network_snr"][indices], kind="stable")]
        trials, snr = self.get_trials(indices), self._injections["network_snr"][indices]
        snr50 = estimate_half_efficiency_point(trials, self.threshold).exp()
        simulations = self._injections["family"][indices] + "/" + self._injections["simulation"][indices]

        def estimate_amplitude(name: str, power: int) -> Measurement:
            """The injections' `name` ** `power` is proportional to their amplitude."""
            if isinstance(snr50, UnavailableEstimate):
                return UnavailableEstimate(snr50.reason)
            log_amplitude = power * np.log(self._injections[name][indices])
            estimate = estimate_half_efficiency_amplitude(
                trials, log_amplitude, simulations, self.threshold.value, self._replicates
            )
            return estimate.exp(power)

        loud = np.flatnonzero((snr >= LOUD_SNR_RANGE[0]) & (snr <= LOUD_SNR_RANGE[1]))
        loud_efficiency = estimate_efficiency(trials.score, loud, self.threshold) if len(loud) else None
        return SearchSensitivity(
            len(indices), snr50, estimate_amplitude("h_rss", 1), estimate_amplitude("distance_kpc", -1), loud_efficiency
        )


def _compute_background_curve(table: SearchTable, operating_far_hz: float) -> Curve:
    background, points = table.background, []
    livetime_s = background.compute_effective_livetime_s(operating_far_hz)
    # Near `background.max_far_hz` the search's own trigger threshold truncates the resamples.
    max_far_hz = max(min(background.max_far_hz / 2, _MAX_PLOTTED_EVENTS / livetime_s), operating_far_hz)
    for far_hz in filter(background.can_resolve, np.geomspace(MIN_FALSE_POSITIVES / livetime_s, max_far_hz, 12)):
        threshold = background.estimate_threshold(far_hz, background.bootstrap_thresholds(far_hz))
        points.append((far_hz, threshold.value, threshold.low, threshold.high))
    return Curve(np.array(points))


def _measure_search(table: SearchTable, far_hz: float, first_replicate_row: int) -> SearchResult:
    evaluator = _SensitivityEvaluator(table, far_hz, first_replicate_row)
    all_indices = np.arange(len(table.injections["row"]))
    families = {name: evaluator.measure_sensitivity(indices) for name, indices in table.families.items()}
    averaged_snr50s = select_averaged_families({name: each.snr50 for name, each in families.items()})
    return SearchResult(
        table=table,
        far_hz=far_hz,
        threshold=evaluator.threshold.to_estimate(),
        noise_event_count=int(np.count_nonzero(table.noise_event_stat > evaluator.threshold.value)),
        overall=evaluator.measure_sensitivity(all_indices),
        families=families,
        simulations=[
            SimulationSensitivity(family, simulation, each.injection_count, each.snr50, each.d50_kpc, each.h_rss50)
            for (family, simulation), indices in table.simulations.items()
            for each in [evaluator.measure_sensitivity(indices)]
        ],
        averaged_snr50s=averaged_snr50s,
        mean_snr50=compute_mean_snr50(averaged_snr50s),
        efficiency_by_snr={
            name: curve
            for name, indices in select_plotted_groups(all_indices, table.families).items()
            if (curve := compute_snr_efficiency_curve(evaluator.get_trials(indices), evaluator.threshold))
        },
        background_curve=_compute_background_curve(table, far_hz),
    )


def measure_searches(tables: Sequence[SearchTable], far_hz: float) -> list[SearchResult]:
    """Measure several models' searches of one dataset."""
    first_replicate_row = 1 + max(int(table.injections["row"].max()) for table in tables)
    results = [_measure_search(table, far_hz, first_replicate_row) for table in tables]
    common_means = compute_common_means([result.averaged_snr50s for result in results])
    return [replace(result, common_mean=mean) for result, mean in zip(results, common_means, strict=True)]


def compare_searches(results: Sequence[SearchResult]) -> list[SearchComparison]:
    """Compare each search of one dataset with each earlier one that has the same families."""
    return [
        SearchComparison(
            result.model,
            baseline.model,
            result.dataset,
            compute_volume_ratio(result.mean_snr50, baseline.mean_snr50),
            {
                name: compute_volume_ratio(each.snr50, baseline.families[name].snr50)
                for name, each in result.families.items()
            },
        )
        for baseline, result in combinations(results, 2)
        if result.families.keys() == baseline.families.keys()
    ]
