"""Tables of detection performance on score files."""

from ccsn_analysis.formatting import format_distance, format_far
from ccsn_analysis.metrics.detection import LOUD_SNR, Detection
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.result import Result
from ccsn_analysis.metrics.search import SearchResult
from ccsn_analysis.report.tables.cells import (
    Cell,
    Row,
    Table,
    create_table,
    format_count,
    format_measurement,
    format_percentage,
    get_efficiency_columns,
    get_flagged_identity_columns,
    get_identity_columns,
    get_mean_columns,
)
from ccsn_analysis.stats.estimate import UnavailableEstimate
from ccsn_schema.utils.console import format_power_of_ten


def _get_detection_columns(study: Evaluation, detection: Detection, *, with_bound: bool = False) -> Row:
    return {
        "SNR50": format_measurement(detection.snr50),
        "AUC": format_measurement(detection.auc),
        **get_efficiency_columns(study, detection.efficiencies, with_bound=with_bound),
        "D50 (kpc)": format_measurement(detection.d50_kpc),
    }


def _format_operating_rate(result: Result) -> Cell:
    if isinstance(fpr := result.resolved_fpr, UnavailableEstimate):
        return Cell(reason=fpr.reason)
    return Cell(format_power_of_ten(fpr), format_far(result.operating_far_hz), is_number=False)


def build_summary_table(study: Evaluation) -> Table:
    return create_table(
        "Summary",
        "Each estimate has its 95% confidence interval below it. SNR50, the network SNR at 50% efficiency, does not "
        "depend on the assumed source amplitude; AUC, efficiency and D50, the distance at 50% efficiency, do. SNR50, "
        "D50 and the glitch acceptance are at the operating false-positive rate (FPR). Means are geometric and, like "
        "the worst family, are over the numerical families. The common families have an SNR50 for every model;"
        " metrics.json names them.",
        (
            {
                **get_flagged_identity_columns(study, result),
                "Operating FPR": _format_operating_rate(result),
                "SNR50": Cell(),
                **get_mean_columns(result),
                "SNR50, worst family": format_measurement(
                    result.worst_snr50 if len(result.families) > 1 else None, note=f"\n{result.worst_family}"
                ),
                **_get_detection_columns(study, result.overall),
                "Glitches accepted": format_percentage(result.operating_point.glitch_acceptance),
            }
            for result in study.results
        ),
        is_expanded=True,
    )


def build_family_table(study: Evaluation) -> Table:
    return create_table(
        "By family",
        "The same metrics for each waveform family, and its efficiency at high SNR.",
        (
            {
                "Dataset": result.dataset,
                "Family": family,
                "Model": result.model,
                "Signals": format_count(detection.signal_count),
                **_get_detection_columns(study, detection),
                f"Efficiency at SNR ≥ {LOUD_SNR:g}": format_percentage(detection.loud_efficiency),
            }
            for results in study.datasets.values()
            for family in sorted({name for result in results for name in result.families})
            for result in results
            if len(result.families) > 1 and (detection := result.families.get(family))
        ),
    )


def build_simulation_table(study: Evaluation) -> Table:
    results: list[Result | SearchResult] = [*study.searches, *study.results]
    return create_table(
        "By simulation",
        "The simulations with enough injections for an estimate of SNR50. metrics.json lists all.",
        (
            {
                **get_identity_columns(result),
                "Family": each.family,
                "Simulation": each.simulation,
                "Signals": format_count(each.signal_count),
                "SNR50": format_measurement(each.snr50),
                "h_rss50 (1/√Hz)": format_measurement(each.h_rss50),
                "D50 (kpc)": format_measurement(each.d50_kpc),
            }
            for result in results
            for each in result.simulations
            if not isinstance(each.snr50, UnavailableEstimate)
        ),
        is_expanded=False,
    )


def build_distance_table(study: Evaluation) -> Table:
    return create_table(
        "By distance",
        "Signals at a fixed distance against noise, with the Neyman-Pearson bound.",
        (
            {
                **get_identity_columns(result),
                "Distance": format_distance(distance_kpc),
                "Signals": format_count(detection.signal_count),
                **_get_detection_columns(study, detection, with_bound=True),
            }
            for result in study.results
            for distance_kpc, detection in result.distances.items()
        ),
        is_expanded=False,
    )


def build_veto_table(study: Evaluation) -> Table:
    return create_table(
        "Channel-consistency veto",
        "The fractions accepted at the operating FPR, with each score's threshold set on the same noise rows. The "
        "last column is the fraction that the veto rejects, of the rows that are accepted without it.",
        (
            {
                **get_identity_columns(result),
                "Rows": effect.row_class,
                "Without veto": format_percentage(effect.without_veto),
                "With veto": format_percentage(effect.with_veto),
                "Change": format_percentage(effect.change, "+"),
                "Rejected": format_percentage(effect.rejected_fraction),
            }
            for result in study.results
            for effect in result.veto
        ),
    )


def build_threshold_table(study: Evaluation) -> Table:
    return create_table(
        "Thresholds",
        "A row is a detection if its score is above the threshold, which is set on the dataset's noise rows alone. "
        "Glitch AUC ranks glitches against noise: at 0.5 or below, they score no higher than noise.",
        (
            {
                **get_identity_columns(result),
                "FPR": format_power_of_ten(point.fpr),
                "False-alarm rate": format_far(result.to_far_hz(point.fpr)),
                "Threshold": format_measurement(point.threshold),
                "Glitches accepted": format_percentage(point.glitch_acceptance),
                "Glitch AUC": format_measurement(result.glitch_auc if index == 0 else None),
            }
            for result in study.results
            for index, point in enumerate(result.operating_points.values())
        ),
        is_expanded=False,
    )
