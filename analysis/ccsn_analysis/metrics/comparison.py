"""Two models on the same rows, with paired intervals."""

from dataclasses import dataclass

import numpy as np

from ccsn_analysis.metrics.families import compute_mean_snr50, compute_volume_ratio
from ccsn_analysis.metrics.result import Result, measure_result
from ccsn_analysis.stats.estimate import (
    Array,
    Measurement,
    UnavailableEstimate,
    compute_proportion_difference,
    compute_ratio,
)


@dataclass(frozen=True)
class Comparison:
    """Differences and ratios of `model` to `baseline`, on the keys that both scored.

    A volume ratio above 1 favours `model`.
    """

    model: str
    baseline: str
    dataset: str
    row_count: int
    resolved_fpr: float | UnavailableEstimate
    volume_ratio: Measurement | None
    volume_ratio_by_family: dict[str, Measurement | None]
    volume_ratio_without_family: dict[str, Measurement | None]
    auc_difference: Measurement | None
    efficiency_difference: dict[float, Measurement | None]
    d50_ratio: Measurement | None
    glitch_acceptance_difference: Measurement | None
    balanced_accuracy_difference: Measurement | None


def _restrict_to_keys(result: Result, keys: Array) -> Result:
    table = result.table
    if len(keys) == len(table):
        return result
    common_rows = table.take(np.searchsorted(table["key"], keys))
    return measure_result(common_rows, list(result.operating_points), result.operating_fpr)


def _get_balanced_accuracy(result: Result) -> Measurement | None:
    return result.classification.confusion[0].balanced_accuracy if result.classification else None


def _compute_mean_without(result: Result, family: str) -> Measurement | None:
    return compute_mean_snr50({name: snr50 for name, snr50 in result.averaged_snr50s.items() if name != family})


def compare_results(model: Result, baseline: Result) -> Comparison | None:
    """Return None if the two have no row in common."""
    keys = np.intersect1d(model.table["key"], baseline.table["key"], assume_unique=True)
    if not len(keys):
        return None
    model, baseline = _restrict_to_keys(model, keys), _restrict_to_keys(baseline, keys)
    return Comparison(
        model=model.model,
        baseline=baseline.model,
        dataset=model.dataset,
        row_count=len(keys),
        resolved_fpr=model.resolved_fpr,
        volume_ratio=compute_volume_ratio(model.mean_snr50, baseline.mean_snr50),
        volume_ratio_by_family={
            name: compute_volume_ratio(detection.snr50, baseline.families[name].snr50)
            for name, detection in model.families.items()
            if name in baseline.families
        },
        volume_ratio_without_family={
            name: compute_volume_ratio(_compute_mean_without(model, name), _compute_mean_without(baseline, name))
            for name in model.averaged_snr50s
            if len(model.averaged_snr50s) > 2
        },
        auc_difference=compute_proportion_difference(model.overall.auc, baseline.overall.auc),
        efficiency_difference={
            first.fpr: compute_proportion_difference(first.efficiency, second.efficiency)
            for first, second in zip(model.overall.efficiencies, baseline.overall.efficiencies, strict=False)
        },
        d50_ratio=compute_ratio(model.overall.d50_kpc, baseline.overall.d50_kpc),
        glitch_acceptance_difference=compute_proportion_difference(
            model.operating_point.glitch_acceptance, baseline.operating_point.glitch_acceptance
        ),
        balanced_accuracy_difference=compute_proportion_difference(
            _get_balanced_accuracy(model), _get_balanced_accuracy(baseline)
        ),
    )
