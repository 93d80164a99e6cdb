"""The page's tables, as text, in the order of the page."""

from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.report.tables import classification, comparison, detection, provenance, search
from ccsn_analysis.report.tables.cells import Table

_BUILDERS = (
    search.build_summary_table,
    search.build_family_table,
    search.build_comparison_table,
    detection.build_summary_table,
    detection.build_family_table,
    detection.build_simulation_table,
    detection.build_distance_table,
    comparison.build_difference_table,
    comparison.build_family_volume_table,
    classification.build_recall_table,
    classification.build_one_vs_rest_table,
    detection.build_veto_table,
    detection.build_threshold_table,
    provenance.build_dataset_difference_table,
    provenance.build_training_cost_table,
    provenance.build_score_file_table,
    provenance.build_search_directory_table,
)


def build_tables(study: Evaluation) -> list[Table]:
    return [table for build_table in _BUILDERS if (table := build_table(study)).rows]
