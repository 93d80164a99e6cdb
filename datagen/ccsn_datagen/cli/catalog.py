"""`datagen catalog`: list, fetch and check waveform families."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ccsn_datagen.cli.options import recipes_option
from ccsn_schema.utils.console import escape_control_characters, print_table, show_progress

if TYPE_CHECKING:
    from ccsn_datagen.catalogs.waveform import Waveform
    from ccsn_datagen.config.catalog.spec import CatalogSpec

_families_argument = click.argument("families", nargs=-1, metavar="[FAMILY]...")


@click.group()
def catalog() -> None:
    """List, fetch and check waveform catalogues."""


@catalog.command("list")
@recipes_option
def list_families(recipes: Path | None) -> None:
    """Show every family, its files, its credit and what is uncertain about it."""
    from ccsn_datagen.catalogs.store import get_catalog_directory, list_pinned_files, list_present_files
    from ccsn_datagen.config.catalog.families import BUILT_IN, get_family

    declared = _load_declared_catalogs(recipes)
    families = {name: get_family(name, declared) for name in [*BUILT_IN, *declared]}
    rows = []
    for name, family in families.items():
        files = str(len(list_present_files(name, declared)))
        if name in declared:
            layout = "declared"
        elif pinned := list_pinned_files(name):
            layout, files = "tested on published files", f"{files} of {len(pinned)}"
        else:
            layout = "untested on published files" if family.layout else "unknown"
        rows.append((name, family.mechanism, files, layout, family.credit))
    print_table(("family", "mechanism", "files", "layout", "credit"), rows)
    click.echo()
    for name, family in families.items():
        if remarks := f"{family.caveat} {family.source and f'Files: {family.source}'}".strip():
            click.echo(f"{name}: {remarks}")
    click.echo(f"\nFiles go in {get_catalog_directory() / 'FAMILY'}. Tested families are downloaded on first use.")


@catalog.command("fetch")
@_families_argument
@recipes_option
def fetch_families(families: tuple[str, ...], recipes: Path | None) -> None:
    """Download families (default: all that can be) and check their hashes."""
    from ccsn_datagen.catalogs.store import fetch_family_files, list_downloadable_families

    declared = _load_declared_catalogs(recipes)
    for name in families or list_downloadable_families():
        files = list(fetch_family_files(name, declared))
        click.echo(escape_control_characters(f"{name}: {len(files)} file{'s' * (len(files) > 1)} in {files[0].parent}"))
    click.echo(f"Next: datagen catalog check {' '.join(families)}".rstrip() + (f" --recipes {recipes}" * bool(recipes)))


@catalog.command("check")
@_families_argument
@recipes_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="catalog-check",
    show_default=True,
    help="The directory for the contact sheets.",
)
@click.option("--sheets/--no-sheets", default=True, help="Draw contact sheets (default), or only print the summaries.")
@click.option("--overwrite", is_flag=True, help="Replace existing contact sheets.")
def check_families(families: tuple[str, ...], recipes: Path | None, out: Path, sheets: bool, overwrite: bool) -> None:
    """Read families, then summarise and plot each waveform.

    With no FAMILY: those that --recipes declares, or else the built-in ones that have files or can be downloaded.
    """
    from ccsn_datagen.catalogs.load import load_family
    from ccsn_datagen.catalogs.plotting import assign_sheets
    from ccsn_datagen.catalogs.store import list_pinned_files, list_present_files
    from ccsn_datagen.catalogs.summary import SUMMARY_CROP
    from ccsn_datagen.config.catalog.families import BUILT_IN, get_family
    from ccsn_schema.utils.output_paths import check_output_file

    declared = _load_declared_catalogs(recipes)
    available = [
        name
        for name, family in BUILT_IN.items()
        if family.layout and (list_pinned_files(name) or list_present_files(name, {}))
    ]
    loaded = {name: load_family(name, declared, SUMMARY_CROP) for name in families or declared or available}
    sheets_by_family = {name: assign_sheets(waveforms, out) if sheets else {} for name, waveforms in loaded.items()}
    for path in chain.from_iterable(sheets_by_family.values()):
        check_output_file(path, overwrite=overwrite)
    for name, waveforms in loaded.items():
        family = get_family(name, declared)
        click.echo(f"{name} ({family.mechanism}, {waveforms[0].kind}). {family.caveat}".rstrip())
        _print_summaries(waveforms)
        if sheets:
            _write_contact_sheets(sheets_by_family[name])
        click.echo()
    click.echo(
        "At 10 kpc over 10-2048 Hz, for an equatorial observer if the direction is free. Peak: of the radiated "
        "energy.\nSNRs are optimal, for one polarisation in one ET-D interferometer with antenna factor 1.\n"
        "Every waveform was also splined, tapered outside its data, low-passed and resampled to 4096 Hz."
    )


def _load_declared_catalogs(recipes: Path | None) -> Mapping[str, "CatalogSpec"]:
    if recipes is None:
        return {}
    from ccsn_datagen.config.loader import load_registry

    return load_registry(recipes).catalogs


def _print_summaries(waveforms: list["Waveform"]) -> None:
    from ccsn_datagen.catalogs.summary import summarize_waveform

    rows = []
    for waveform in waveforms:
        summary = summarize_waveform(waveform)
        shortest_s, step_s, longest_s = waveform.steps_s
        rows.append(
            (
                waveform.name,
                waveform.simulation,
                waveform.group.partition("/")[2],
                f"{waveform.duration_s:.3f} s",
                f"{1 / step_s:.0f} Hz{', uneven' if longest_s - shortest_s > 0.02 * step_s else ''}",
                f"{summary.h_rss:.2e}",
                f"{summary.peak_hz:.0f} Hz",
                f"{summary.snr_plus:.1f}",
                f"{summary.snr_cross:.1f}",
                "; ".join(waveform.notes),
            )
        )
    print_table(
        ("waveform", "simulation", "group", "duration", "sampling", "h_rss", "peak", "SNR +", "SNR x", "notes"), rows
    )


def _write_contact_sheets(sheets: Mapping[Path, Sequence["Waveform"]]) -> None:
    from ccsn_datagen.catalogs.plotting import write_sheet

    with show_progress("Drawing", sum(map(len, sheets.values())), "waveforms") as advance:
        for path, waveforms in sheets.items():
            write_sheet(waveforms, path)
            advance(len(waveforms))
    first_path, *other_paths = sheets
    click.echo(f"Contact sheet: {first_path}" + (f" to {other_paths[-1].name}" if other_paths else ""))
