"""Tables of the sensitivity of searches."""

from ccsn_analysis.formatting import format_far
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.search import LOUD_SNR_RANGE
from ccsn_analysis.report.tables.cells import (
    Cell,
    Table,
    create_table,
    format_count,
    format_measurement,
    format_percentage,
    get_flagged_identity_columns,
    get_identity_columns,
    get_mean_columns,
)

_LOUD_HEADING = "Efficiency at SNR {:,g} to {:,g}".format(*LOUD_SNR_RANGE)


def build_summary_table(study: Evaluation) -> Table:
    return create_table(
        "Search summary",
        "Each estimate has its 95% confidence interval below it. SNR50 is the network SNR at 50% efficiency, at the "
        "false-alarm rate (FAR). Means are geometric, over the numerical families. The last column compares the "
        "zero-lag events above the threshold in the search of noise with the number that the FAR predicts.",
        (
            {
                **get_flagged_identity_columns(study, search),
                "Network": ", ".join(search.table.detectors),
                "FAR": format_far(search.far_hz),
                "Threshold": format_measurement(search.threshold),
                "SNR50": format_measurement(search.overall.snr50),
                **get_mean_columns(search),
                _LOUD_HEADING: format_percentage(search.overall.loud_efficiency),
                "Noise events": Cell(
                    f"{search.noise_event_count:,}", f"{search.expected_noise_event_count:.2g} expected"
                ),
            }
            for search in study.searches
        ),
        is_expanded=True,
    )


def build_family_table(study: Evaluation) -> Table:
    return create_table(
        "Search sensitivity by family",
        "The network SNR, the root-sum-square strain amplitude at the Earth (h_rss) and the distance at 50% "
        "efficiency, over the injected sky positions, orientations and simulations.",
        (
            {
                **get_identity_columns(search),
                "Family": name,
                "Signals": format_count(family.injection_count),
                "SNR50": format_measurement(family.snr50),
                "h_rss50 (1/√Hz)": format_measurement(family.h_rss50),
                "D50 (kpc)": format_measurement(family.d50_kpc),
                _LOUD_HEADING: format_percentage(family.loud_efficiency),
            }
            for search in study.searches
            for name, family in search.families.items()
        ),
    )


def build_comparison_table(study: Evaluation) -> Table:
    return create_table(
        "Search volume ratios",
        "The cubed inverse ratio of two searches' SNR50: above 1, the model surveys a larger volume than the baseline.",
        (
            {
                "Dataset": each.dataset,
                "Model": each.model,
                "Baseline": each.baseline,
                "Mean of families": format_measurement(each.volume_ratio),
                **{f"Only {name}": format_measurement(ratio) for name, ratio in each.volume_ratio_by_family.items()},
            }
            for each in study.search_comparisons
        ),
    )
