"""The `search` command."""

import re
from pathlib import Path
from typing import Any

import click

from ccsn_schema import __version__
from ccsn_schema.utils.allocator import retain_freed_memory, suspend_garbage_collection
from ccsn_schema.utils.console import ErrorReportingGroup, escape_control_characters, print_table

_LISTED_EVENT_COUNT = 5


class _DetectorListCommand(click.Command):
    """Lets --detectors take several values, as in `--detectors H1 L1`, which a click option cannot."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for argument in args:
            if expanded[-2:-1] == ["--detectors"] and re.fullmatch(r"[A-Z][A-Z0-9_]*", argument):
                expanded.append("--detectors")
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


@click.group(cls=ErrorReportingGroup)
@click.version_option(__version__)
def main() -> None:
    """Search continuous strain for core-collapse supernovae."""


@main.command("run", cls=_DetectorListCommand)
@click.argument("strain", nargs=-1)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="Directory for triggers.h5 and index.html.")
@click.option("--gwosc", nargs=2, type=float, metavar="START END", help="Download this GPS span instead of STRAIN.")
@click.option("--detectors", multiple=True, metavar="NAME...", help="Use only these detectors. [default: all]")
@click.option("--channel", "channels", multiple=True, metavar="NAME", help="Channel to read if a file has several.")
@click.option("--model", metavar="NAME", help="Built-in model or run directory. [default: lvk-coherent or et-coherent]")
@click.option("--model-class", metavar="MODULE:CLASS", help="The class of a run of your own model.")
@click.option(
    "--background", metavar="DURATION", help="Livetime of the time slides. [default: 1y; 10 slides for a row model]"
)
@click.option("--segments", metavar="FILE", help="Segment list of the time to analyse.")
@click.option("--veto", multiple=True, metavar="FILE", help="Segment or gate list of time to leave out. Repeatable.")
@click.option("--on-source", nargs=2, type=float, metavar="START END", help="List events in this GPS window only.")
@click.option("--band", nargs=2, type=float, metavar="LOW HIGH", help="Band in Hz. [default: the model's]")
@click.option("--workers", default=1, show_default=True, help="Number of local Dask worker processes.")
@click.option("--scheduler", metavar="ADDRESS", help="An existing Dask scheduler, as tcp://HOST:PORT.")
@click.option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N. [default: a GPU if there is one]")
def run_command(
    strain: tuple[str, ...], gwosc: tuple[float, float] | None, detectors: tuple[str, ...], **options: Any
) -> None:
    """Find events in STRAIN (files, directories or patterns), and measure their false-alarm rates.

    Run the same command again to resume an interrupted search.
    """
    names = list(dict.fromkeys(name for value in detectors for name in value.split(",") if name)) or None
    if bool(strain) == bool(gwosc):
        raise click.UsageError("Give either STRAIN files or --gwosc START END.")
    if gwosc and not names:
        raise click.UsageError("--gwosc needs --detectors, such as --detectors H1 L1.")

    source: object = strain
    if gwosc and names:
        from ccsn_signal import download_gwosc_strain, read_strain

        source = read_strain(download_gwosc_strain(names, *gwosc), segments=[gwosc])

    with suspend_garbage_collection():
        from ccsn_search.output_directory import PAGE_FILE
        from ccsn_search.pipeline import run_search
        from ccsn_search.report.summary import tabulate_events

    retain_freed_memory()
    result = run_search(
        source, detectors=names, log=lambda text: click.echo(escape_control_characters(text)), **options
    )
    click.echo(f"\nEvents: {len(result.events):,}")
    if len(result.events):
        print_table(*tabulate_events(result, _LISTED_EVENT_COUNT))
    click.echo(f"\nOpen {options['out'] / PAGE_FILE}")
