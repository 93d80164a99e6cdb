"""Tables of paired comparisons between models on score files."""

from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.report.tables.cells import (
    Table,
    create_table,
    format_measurement,
    format_percentage,
    get_efficiency_heading,
)


def build_difference_table(study: Evaluation) -> Table:
    return create_table(
        "Paired differences",
        "Model minus baseline, on the rows that both scored. The volume ratio is the cubed inverse ratio of their mean "
        "SNR50: above 1, the model surveys a larger volume. If an interval includes 0, or 1 for a ratio, the "
        "difference is not significant at the 5% level.",
        (
            {
                "Dataset": each.dataset,
                "Model": each.model,
                "Baseline": each.baseline,
                "Volume ratio": format_measurement(each.volume_ratio),
                "AUC": format_measurement(each.auc_difference, sign="+"),
                **{
                    get_efficiency_heading(fpr): format_percentage(each.efficiency_difference.get(fpr), "+")
                    for fpr in study.fprs
                },
                "D50 ratio": format_measurement(each.d50_ratio),
                "Glitches accepted": format_percentage(each.glitch_acceptance_difference, "+"),
                "Balanced accuracy": format_percentage(each.balanced_accuracy_difference, "+"),
            }
            for each in study.comparisons
        ),
    )


def build_family_volume_table(study: Evaluation) -> Table:
    return create_table(
        "Volume ratios by family",
        "The paired volume ratio for one family, and for the mean of all the others.",
        (
            {
                "Dataset": each.dataset,
                "Model": each.model,
                "Baseline": each.baseline,
                "Family": family,
                "This family": format_measurement(ratio),
                "Other families": format_measurement(each.volume_ratio_without_family.get(family)),
            }
            for each in study.comparisons
            for family, ratio in each.volume_ratio_by_family.items()
            if len(each.volume_ratio_by_family) > 1
        ),
        is_expanded=False,
    )
