"""The `datagen strain` command."""

import shlex
from pathlib import Path

import click

from ccsn_datagen.cli.options import recipes_option
from ccsn_schema.utils.console import escape_control_characters, format_size
from ccsn_schema.utils.durations import parse_duration_s


def _parse_duration_option(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    return None if text is None else parse_duration_s(text, option.opts[0])


@click.command("strain")
@click.argument("name")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", required=True, help="An empty or new directory.")
@click.option(
    "--duration",
    "duration_s",
    metavar="TIME",
    callback=_parse_duration_option,
    help="Such as 90s or 2h. Required unless the noise is recorded.  [default: all recorded strain]",
)
@click.option(
    "--inject-every",
    "signal_interval_s",
    metavar="TIME",
    callback=_parse_duration_option,
    help="Add the recipe's signals at this interval, and list them in injections.csv.",
)
@click.option(
    "--glitch-every",
    "glitch_interval_s",
    metavar="TIME",
    callback=_parse_duration_option,
    help="The mean interval in each detector, if the recipe has a glitch part.  [default: 60s]",
)
@recipes_option
@click.option("--seed", type=int, help="One seed gives the same noise with and without signals.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change a setting.")
def write_strain(
    name: str,
    out: Path,
    duration_s: float | None,
    signal_interval_s: float | None,
    glitch_interval_s: float | None,
    recipes: Path | None,
    seed: int | None,
    settings: tuple[str, ...],
) -> None:
    """Write continuous, unwhitened strain in the GWOSC HDF5 layout, with a recipe's noise, glitches and signals."""
    from ccsn_datagen.config.loader import load_registry, parse_override
    from ccsn_datagen.pipeline.strain.build import MockStrainBuilder, check_strain_directory

    overrides = [*map(parse_override, settings), *([] if seed is None else [("seed", seed)])]
    recipe = load_registry(recipes).resolve_recipe(name, overrides)
    check_strain_directory(out)
    builder = MockStrainBuilder(name, recipe, duration_s, signal_interval_s, glitch_interval_s)
    if summary := builder.background.summary:
        click.echo(escape_control_characters(summary))
    total_s = sum(end_gps - start_gps for start_gps, end_gps in builder.background.segments)
    click.echo(f"Writing {total_s:,.0f} s of strain to {out}: {format_size(builder.size_bytes)}.")
    record = builder.write(out)
    signals = f" with {record.injection_count:,} signals" if record.injection_count else ""
    click.echo(f"Done{signals}. Next: search run {shlex.quote(str(out))} --out DIR")
