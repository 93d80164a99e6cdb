"""Every metric of one model on one dataset."""

from dataclasses import dataclass

from ccsn_analysis.inputs.score_table import ScoreTable
from ccsn_analysis.metrics.classification import Classification, measure_classification
from ccsn_analysis.metrics.curves import ScoreCurves
from ccsn_analysis.metrics.detection import Detection, DetectionEvaluator, OperatingPoint, VetoEffect
from ccsn_analysis.metrics.families import (
    CommonMean,
    SimulationSensitivity,
    compute_mean_snr50,
    find_worst_family,
    select_averaged_families,
)
from ccsn_analysis.stats.background import Threshold
from ccsn_analysis.stats.estimate import Measurement, UnavailableEstimate


@dataclass(frozen=True)
class Result:
    """The metrics of `table`.

    Attributes:
        operating_fpr: the rate of SNR50, D50 and the glitch acceptance. See also `resolved_fpr`.
        averaged_snr50s: the SNR50 of the families that enter `mean_snr50` and `worst_snr50`.
        common_mean: depends on the other models of the dataset, so the evaluation sets it.
    """

    table: ScoreTable
    operating_fpr: float
    operating_points: dict[float, OperatingPoint]
    overall: Detection
    families: dict[str, Detection]
    simulations: list[SimulationSensitivity]
    distances: dict[float, Detection]
    averaged_snr50s: dict[str, Measurement]
    mean_snr50: Measurement | None
    worst_family: str | None
    worst_snr50: Measurement | None
    glitch_auc: Measurement | None
    classification: Classification | None
    veto: list[VetoEffect]
    curves: ScoreCurves
    common_mean: CommonMean | None = None

    @property
    def model(self) -> str:
        return self.table.model

    @property
    def dataset(self) -> str:
        return self.table.dataset

    @property
    def operating_point(self) -> OperatingPoint:
        return self.operating_points[self.operating_fpr]

    @property
    def resolved_fpr(self) -> float | UnavailableEstimate:
        """`operating_fpr` if the noise rows resolve it, and otherwise the reason."""
        threshold = self.operating_point.threshold
        return threshold if isinstance(threshold, UnavailableEstimate) else self.operating_fpr

    @property
    def operating_far_hz(self) -> float:
        return self.to_far_hz(self.operating_fpr)

    def to_far_hz(self, fpr: float) -> float:
        """Return the false-alarm rate of consecutive rows that do not overlap."""
        return fpr / self.table.row_duration_s


def _measure_simulation(
    evaluator: DetectionEvaluator, family: str, simulation: str, family_detection: Detection
) -> SimulationSensitivity:
    rows = evaluator.table.simulations[family, simulation]
    if len(rows) == family_detection.signal_count:
        return SimulationSensitivity(family, simulation, len(rows), family_detection.snr50, family_detection.d50_kpc)
    d50_kpc = evaluator.estimate_d50(rows, family, is_whole_family=False)
    return SimulationSensitivity(family, simulation, len(rows), evaluator.estimate_snr50(rows), d50_kpc)


def measure_result(table: ScoreTable, fprs: list[float], operating_fpr: float) -> Result:
    evaluator = DetectionEvaluator(table, fprs, operating_fpr)
    threshold = evaluator.operating_threshold
    families = {name: evaluator.measure_detection(rows, name) for name, rows in table.families.items()}
    averaged_snr50s = select_averaged_families({name: detection.snr50 for name, detection in families.items()})
    worst_family, worst_snr50 = find_worst_family(averaged_snr50s)
    return Result(
        table=table,
        operating_fpr=operating_fpr,
        operating_points={point.fpr: point for point in evaluator.measure_operating_points()},
        overall=evaluator.measure_detection(table.signals),
        families=families,
        simulations=[_measure_simulation(evaluator, *name, families[name[0]]) for name in table.simulations],
        distances={
            distance_kpc: evaluator.measure_detection(rows, fit_crossings=False)
            for distance_kpc, rows in table.distances.items()
        },
        averaged_snr50s=averaged_snr50s,
        mean_snr50=compute_mean_snr50(averaged_snr50s),
        worst_family=worst_family,
        worst_snr50=worst_snr50,
        glitch_auc=evaluator.estimate_auc(table.glitches),
        classification=measure_classification(table, list(evaluator.thresholds)),
        veto=evaluator.measure_veto(),
        curves=ScoreCurves(table, operating_fpr, threshold if isinstance(threshold, Threshold) else None),
    )
