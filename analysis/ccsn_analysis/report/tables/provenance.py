"""Tables of a report's inputs."""

from ccsn_analysis.formatting import format_livetime
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.report.tables.cells import Cell, Table, create_table, format_count, get_identity_columns


def build_dataset_difference_table(study: Evaluation) -> Table:
    return create_table(
        "Datasets with the same name",
        "These datasets differ in the settings below, so they were not pooled.",
        (
            {"Dataset": dataset, "Setting": key, "Value": value}
            for dataset, differences in study.dataset_differences.items()
            for key, value in differences.items()
        ),
    )


def build_training_cost_table(study: Evaluation) -> Table:
    return create_table(
        "Training cost",
        "A comparison of architectures is valid only between models whose training converged.",
        (
            {
                "Model": model,
                "Trained on": summary.trained_on.dataset,
                "Steps": format_count(summary.cost.steps),
                "Rows processed": format_count(summary.cost.rows),
                "Minutes": Cell(f"{summary.cost.minutes:,.1f}"),
                "Hardware": summary.cost.hardware,
            }
            for model, summary in study.training_summaries.items()
        ),
        is_expanded=False,
    )


def build_score_file_table(study: Evaluation) -> Table:
    return create_table(
        "Score files",
        "The files of one line are pooled. A row that two of them contain is counted once.",
        (
            {
                **get_identity_columns(result),
                "Model id": result.table.identity.id[:12],
                "Scoring revision": Cell(str(result.table.identity.scoring_revision)),
                "Noise": format_count(len(result.table.noise)),
                "Signals": format_count(result.overall.signal_count),
                "Glitches": format_count(len(result.table.glitches)),
                "Rejected by an SNR cut": format_count(round(sum(draws.count for draws in result.table.rejected))),
                "Files": "\n".join(result.table.files),
            }
            for result in study.results
        ),
        is_expanded=False,
    )


def build_search_directory_table(study: Evaluation) -> Table:
    return create_table(
        "Search directories",
        "The directories of one line are pooled. Injections outside the searched time are not counted as missed.",
        (
            {
                **get_identity_columns(search),
                "Model id": search.table.identity.id[:12],
                "Noise livetime": Cell(format_livetime(search.table.noise_livetime_s)),
                "Background livetime": Cell(format_livetime(search.table.background.livetime_s)),
                "Injections": format_count(search.overall.injection_count),
                "Outside the searched time": format_count(search.table.unsearched_injection_count),
                "Directories": "\n".join(search.table.directories),
            }
            for search in study.searches
        ),
        is_expanded=False,
    )
