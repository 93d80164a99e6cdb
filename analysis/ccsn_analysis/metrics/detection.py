"""One model's detection performance on one dataset."""

from dataclasses import dataclass

import numpy as np

from ccsn_analysis.inputs.score_table import ScoreTable
from ccsn_analysis.stats.background import (
    Background,
    Threshold,
    count_required_rows,
    estimate_efficiency,
    estimate_proportion,
)
from ccsn_analysis.stats.efficiency_fit import estimate_half_efficiency_point
from ccsn_analysis.stats.estimate import Array, Estimate, Measurement, UnavailableEstimate, compute_difference
from ccsn_analysis.stats.neyman_pearson import compute_efficiency_bound

LOUD_SNR = 50.0
_MAX_EFFICIENCY_AT_SNR_CUT = 0.25


@dataclass(frozen=True)
class EfficiencyAtFpr:
    """The efficiency at one false-positive rate, and its Neyman-Pearson bound."""

    fpr: float
    efficiency: Measurement
    bound: float | None


@dataclass(frozen=True)
class Detection:
    """A group of signals against noise. SNR50, D50 and `loud_efficiency` are at the operating rate."""

    signal_count: int
    snr50: Measurement | None
    d50_kpc: Measurement | None
    auc: Measurement | None
    efficiencies: list[EfficiencyAtFpr]
    loud_efficiency: Measurement | None


@dataclass(frozen=True)
class OperatingPoint:
    fpr: float
    threshold: Measurement
    glitch_acceptance: Measurement | None


@dataclass(frozen=True)
class VetoEffect:
    """The fraction of signals or glitches that is accepted, with each score's own threshold for the operating rate.

    Attributes:
        rejected_fraction: the fraction that the veto rejects, of the rows that are accepted without it.
    """

    row_class: str
    without_veto: Estimate
    with_veto: Estimate
    change: Estimate
    rejected_fraction: Estimate | None


def estimate_threshold(negatives: Background, fpr: float, kind: str = "noise") -> Threshold | UnavailableEstimate:
    """Return the threshold for `fpr` if the negatives resolve it. `kind` names them in the reason otherwise."""
    if negatives.can_resolve(fpr):
        return negatives.estimate_threshold(fpr)
    return UnavailableEstimate(f"a false-positive rate of {fpr:g} requires {count_required_rows(fpr):,} {kind} rows")


def measure_efficiency(
    table: ScoreTable, negatives: Background, rows: Array, threshold: Threshold | UnavailableEstimate, fpr: float
) -> EfficiencyAtFpr:
    if isinstance(threshold, UnavailableEstimate):
        return EfficiencyAtFpr(fpr, threshold, None)
    bound = compute_efficiency_bound(table["network_snr"][rows], fpr, len(table.noise) / len(negatives))
    return EfficiencyAtFpr(fpr, estimate_efficiency(negatives.score, rows, threshold), bound)


class DetectionEvaluator:
    """Sets a model's thresholds from a dataset's noise rows alone, and measures the other rows against them."""

    def __init__(self, table: ScoreTable, fprs: list[float], operating_fpr: float) -> None:
        self.table = table
        self.operating_fpr = operating_fpr
        self.thresholds = {
            fpr: estimate_threshold(table.noise, fpr) for fpr in sorted({*fprs, operating_fpr}, reverse=True)
        }
        self.operating_threshold = self.thresholds[operating_fpr]

    def measure_operating_points(self) -> list[OperatingPoint]:
        return [
            OperatingPoint(
                fpr,
                threshold.to_estimate() if isinstance(threshold, Threshold) else threshold,
                self._estimate_acceptance(self.table.glitches, threshold),
            )
            for fpr, threshold in self.thresholds.items()
        ]

    def estimate_auc(self, rows: Array) -> Measurement | None:
        if not len(rows):
            return None
        noise = self.table.noise
        return noise.estimate_auc(rows) if len(noise) else UnavailableEstimate("there are no noise rows")

    def measure_detection(self, rows: Array, family: str | None = None, *, fit_crossings: bool = True) -> Detection:
        """Measure the signals `rows`, all of `family` if that is given. `fit_crossings` adds SNR50 and D50."""
        table = self.table
        if not len(rows):
            return Detection(0, None, None, None, [], None)
        return Detection(
            signal_count=len(rows),
            snr50=self.estimate_snr50(rows) if fit_crossings else None,
            d50_kpc=self.estimate_d50(rows, family) if fit_crossings else None,
            auc=self.estimate_auc(rows),
            efficiencies=[
                measure_efficiency(table, table.noise, rows, threshold, fpr)
                for fpr, threshold in self.thresholds.items()
            ],
            loud_efficiency=self._estimate_acceptance(
                rows[table["network_snr"][rows] >= LOUD_SNR], self.operating_threshold
            ),
        )

    def estimate_snr50(self, rows: Array) -> Measurement:
        if isinstance(self.operating_threshold, UnavailableEstimate):
            return self.operating_threshold
        return estimate_half_efficiency_point(self.table.get_snr_trials(rows), self.operating_threshold).exp()

    def estimate_d50(self, rows: Array, family: str | None, *, is_whole_family: bool = True) -> Measurement | None:
        trials, threshold = self.table.get_distance_trials(rows, family), self.operating_threshold
        if not len(trials.x):
            return None
        if isinstance(threshold, UnavailableEstimate):
            return threshold
        if np.isfinite(self.table.fixed_distance_kpc[trials.rows.min()]):
            return UnavailableEstimate("the signals lie at a few fixed distances")
        if trials.rows.max() >= len(self.table):
            if not is_whole_family:
                return UnavailableEstimate("the draws that the SNR cut rejected are counted by family only")
            if self._snr_cut_removed_detections(trials.rows[trials.rows < len(self.table)], threshold):
                return UnavailableEstimate("the dataset's SNR cut removed signals that this model would detect")
        return estimate_half_efficiency_point(trials, threshold).exp(-1)

    def measure_veto(self) -> list[VetoEffect]:
        table, threshold = self.table, self.operating_threshold
        if isinstance(threshold, UnavailableEstimate) or not {"score_without_veto", "vetoed"} <= table.columns.keys():
            return []
        raw_score = table["score_without_veto"]
        raw_threshold = Background(raw_score, table.noise.rows).estimate_threshold(self.operating_fpr)
        effects = []
        for row_class, rows in (("signals", table.signals), ("glitches", table.glitches)):
            if len(rows):
                before = estimate_efficiency(raw_score, rows, raw_threshold)
                after = estimate_efficiency(table["score"], rows, threshold)
                accepted = rows[raw_score[rows] > raw_threshold.value]
                rejected = estimate_proportion(table["vetoed"][accepted] != 0, accepted) if len(accepted) else None
                effects.append(VetoEffect(row_class, before, after, compute_difference(after, before), rejected))
        return effects

    def _estimate_acceptance(self, rows: Array, threshold: Threshold | UnavailableEstimate) -> Measurement | None:
        if not len(rows):
            return None
        return (
            estimate_efficiency(self.table["score"], rows, threshold) if isinstance(threshold, Threshold) else threshold
        )

    def _snr_cut_removed_detections(self, rows: Array, threshold: Threshold) -> bool:
        """Rejected draws may count as misses only if the faintest signals that the cut kept are missed too."""
        snr = self.table["network_snr"][rows]
        faintest = rows[snr <= 1.2 * snr.min()]
        efficiency = estimate_proportion(self.table["score"][faintest] > threshold.value, faintest)
        return efficiency.low > _MAX_EFFICIENCY_AT_SNR_CUT
