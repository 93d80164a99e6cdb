"""Tables of the discrimination between signal classes."""

from ccsn_analysis.formatting import format_distance
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.report.tables.cells import (
    Table,
    create_table,
    format_measurement,
    format_percentage,
    get_efficiency_columns,
    get_identity_columns,
)


def build_recall_table(study: Evaluation) -> Table:
    return create_table(
        "Classification",
        "Each row is assigned to the class with the highest score. Balanced accuracy is the mean recall, so it does "
        "not depend on the class sizes.",
        (
            {
                **get_identity_columns(result),
                "Distance": format_distance(confusion.distance_kpc),
                "Balanced accuracy": format_percentage(confusion.balanced_accuracy),
                **{f"Recall of {label}": format_percentage(recall) for label, recall in confusion.recall.items()},
            }
            for result in study.results
            if result.classification
            for confusion in result.classification.confusion
        ),
    )


def build_one_vs_rest_table(study: Evaluation) -> Table:
    return create_table(
        "One class against the rest",
        "The negatives are all noise rows and the other classes at the same distance. If a fraction w of them is "
        "noise, the Neyman-Pearson bound is evaluated at FPR / w.",
        (
            {
                **get_identity_columns(result),
                "Class": each.label,
                "Held-out simulation": each.simulation or "",
                "Distance": format_distance(each.distance_kpc),
                "Recall": format_percentage(each.recall),
                "AUC": format_measurement(each.auc),
                **get_efficiency_columns(study, each.efficiencies, with_bound=True),
            }
            for result in study.results
            if result.classification
            for each in result.classification.one_vs_rest
        ),
        is_expanded=False,
    )
