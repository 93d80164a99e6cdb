"""Builds a report in memory and writes it to its directory."""

from collections.abc import Sequence
from pathlib import Path

from ccsn_analysis.figures import FIGURES
from ccsn_analysis.figures.common.export import ExportedPlot, export_plot
from ccsn_analysis.figures.common.style import Appearance, apply_style
from ccsn_analysis.metrics.evaluation import Evaluation, evaluate_inputs
from ccsn_analysis.report.metrics_json import format_metrics_json
from ccsn_analysis.report.output_directory import METRICS_FILE, PAGE_FILE, list_report_files, replace_report
from ccsn_analysis.report.page import render_page
from ccsn_schema.utils.console import show_progress
from ccsn_schema.utils.output_paths import check_output_directory


def write_report(
    paths: Sequence[Path],
    output_directory: Path,
    fpr: float | None = None,
    far_hz: float | None = None,
    appearance: Appearance | None = None,
) -> Evaluation:
    check_output_directory(output_directory)
    list_report_files(output_directory)  # Refuses a directory with other content before any work is done.
    study = evaluate_inputs(paths, fpr, far_hz)
    figures: list[ExportedPlot] = []
    with apply_style(study, appearance or Appearance()), show_progress("Drawing", len(FIGURES), "types") as advance:
        for generate_plots in FIGURES:
            for plot in generate_plots(study):
                figures.append(export_plot(plot, used_stems={figure.stem for figure in figures}))
            advance(1)
    files = {name: content for figure in figures for name, content in figure.files.items()}
    files[PAGE_FILE] = render_page(study, figures).encode()
    files[METRICS_FILE] = format_metrics_json(study, sorted([*files, METRICS_FILE])).encode()
    replace_report(output_directory, files)
    return study
