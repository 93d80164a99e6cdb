"""The `analyze` command."""

import math
from pathlib import Path

import click

from ccsn_schema.utils.allocator import suspend_garbage_collection
from ccsn_schema.utils.console import ErrorReportingGroup, escape_control_characters, print_table
from ccsn_schema.utils.durations import SECONDS_PER_UNIT, parse_duration_s
from ccsn_schema.utils.errors import CcsnError


def parse_far_hz(text: str) -> float:
    """Convert a rate such as '1/y', '0.1/d' or '1/1500s' to Hz."""
    count, _, period = (part.strip() for part in text.lower().partition("/"))
    try:
        far_hz = float(count) / parse_duration_s(f"1{period}" if period in SECONDS_PER_UNIT else period)
    except (ValueError, ZeroDivisionError, CcsnError):
        far_hz = math.nan
    if not 0 < far_hz < math.inf:
        raise CcsnError(
            f"--far is {text!r}, but must be a positive count over a duration, such as 1/y, 1/d or 1/1500s."
        )
    return far_hz


def _parse_assignments(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} must have the form {parameter.metavar}.")
    return dict(value.split("=", 1) for value in values)


@click.group(cls=ErrorReportingGroup)
@click.version_option(package_name="ccsn-forge")
def main() -> None:
    """Turn score files and searches into metrics, figures and a report."""


@main.command()
@click.argument("inputs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="SCORES_OR_SEARCH_DIRS...")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The output directory.")
@click.option(
    "--fpr",
    type=float,
    metavar="RATE",
    help="For score files: the false-positive rate per row. Default: 1e-3, or the lowest higher power of ten that the "
    "noise rows resolve.",
)
@click.option(
    "--far",
    metavar="RATE",
    help="For searches: the false-alarm rate, such as 1/d or 1/1500s. Default: 1/y, or the lowest of 0.1/d to 100/d "
    "that the backgrounds resolve.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    callback=_parse_assignments,
    metavar="NAME=TEXT",
    help="The text that figures show for a model, dataset, family or simulation.",
)
@click.option(
    "--color",
    "colors",
    multiple=True,
    callback=_parse_assignments,
    metavar="NAME=COLOR",
    help="The matplotlib colour of a model or dataset.",
)
@click.option(
    "--width",
    type=click.FloatRange(2.5, 20),
    metavar="INCHES",
    help="The width of every figure. Default: 3.4 for one panel and 7 for several.",
)
@click.option("--style", metavar="NAME_OR_FILE", help="A matplotlib style to apply over the defaults.")
def report(
    inputs: tuple[Path, ...],
    out: Path,
    fpr: float | None,
    far: str | None,
    labels: dict[str, str],
    colors: dict[str, str],
    width: float | None,
    style: str | None,
) -> None:
    """Compare the score files of `train score`, or the output directories of `search run`.

    Each search of injected strain needs a search of the same noise. A directory of `train run` adds its learning
    curves. DIR gets index.html, each figure as PNG, PDF and CSV, and metrics.json.
    An earlier report there is replaced.
    """
    far_hz = None if far is None else parse_far_hz(far)

    with suspend_garbage_collection():
        from ccsn_analysis.figures.common.style import Appearance
        from ccsn_analysis.report.output_directory import PAGE_FILE
        from ccsn_analysis.report.terminal import build_terminal_summaries
        from ccsn_analysis.report.writer import write_report

    study = write_report(inputs, out, fpr, far_hz, Appearance(labels, colors, width, style))
    for header, rows in build_terminal_summaries(study):
        print_table(header, rows)
    for alert in study.alerts:
        click.echo(escape_control_characters(f"{alert.title}: {alert.message}"), err=True)
    click.echo(f"Report: {out.resolve() / PAGE_FILE}")
