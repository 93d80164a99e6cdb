"""The `datagen` command. Each subcommand imports what it needs, to keep start-up time low."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ccsn_datagen.cli.catalog import catalog
from ccsn_datagen.cli.curves import list_curves
from ccsn_datagen.cli.options import recipes_option
from ccsn_datagen.cli.publish import annotate, pack
from ccsn_datagen.cli.strain import write_strain
from ccsn_schema import __version__
from ccsn_schema.format import constants
from ccsn_schema.utils.allocator import retain_freed_memory, suspend_garbage_collection
from ccsn_schema.utils.console import (
    ErrorReportingGroup,
    escape_control_characters,
    format_size,
    print_table,
    show_progress,
)
from ccsn_schema.utils.errors import CcsnError

if TYPE_CHECKING:
    from ccsn_datagen.pipeline.generate import ShardGenerator

Command = Callable[..., Any]

_CONTAINERS = click.Choice(list(constants.SUFFIXES), case_sensitive=False)


def _add_recipe_options(command: Command) -> Command:
    command = click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change a setting.")(command)
    command = click.option("--seed", type=int, help="Another seed gives independent rows.")(command)
    command = click.option("--rows", type=int, help="The total, split among the parts.")(command)
    return recipes_option(command)


def _add_cluster_options(command: Command) -> Command:
    command = click.option("--scheduler", metavar="ADDRESS", help="Build on an existing Dask cluster.")(command)
    text = "Processes on this machine.  [default: all cores, on threads or processes]"
    return click.option("--workers", type=click.IntRange(min=1), help=text)(command)


def _parse_overrides(rows: int | None, seed: int | None, settings: tuple[str, ...]) -> list[tuple[str, Any]]:
    from ccsn_datagen.config.loader import parse_override

    flags = [(key, value) for key, value in (("rows", rows), ("seed", seed)) if value is not None]
    return [*map(parse_override, settings), *flags]


def _print_message(text: str) -> None:
    click.echo(escape_control_characters(text))


def _run_build(generator: "ShardGenerator", out: str, workers: int | None, scheduler: str | None) -> None:
    from ccsn_datagen.pipeline.build import build_dataset
    from ccsn_schema.storage.store import open_store

    if workers and scheduler:
        raise click.UsageError("Give either --workers or --scheduler.")
    retain_freed_memory()
    try:
        build_dataset(generator, open_store(out), workers, scheduler, _print_message)
    except KeyboardInterrupt:
        raise CcsnError("Interrupted. Run the same command again to resume.") from None


@click.group(cls=ErrorReportingGroup)
@click.version_option(__version__)
def main() -> None:
    """Make, check and share datasets of core-collapse supernovae in gravitational-wave data."""


main.add_command(catalog)
main.add_command(list_curves)
main.add_command(write_strain)
main.add_command(annotate)
main.add_command(pack)


@main.command("list")
@recipes_option
def list_recipes(recipes: Path | None) -> None:
    """List the recipes, with their rows and sizes."""
    from ccsn_datagen.config.loader import load_registry

    registry = load_registry(recipes)
    resolved = {name: registry.resolve_recipe(name) for name in registry.datasets}
    print_table(
        ("name", "rows", "size", "contents"),
        [
            (name, f"{r.rows:,}", format_size(r.build_manifest_template(name).nbytes), r.description)
            for name, r in resolved.items()
        ],
    )


@main.command()
@click.argument("name")
@_add_recipe_options
def show(name: str, recipes: Path | None, rows: int | None, seed: int | None, settings: tuple[str, ...]) -> None:
    """Print a recipe with every setting resolved."""
    import yaml

    from ccsn_datagen.config.loader import load_registry

    recipe = load_registry(recipes).resolve_recipe(name, _parse_overrides(rows, seed, settings))
    click.echo(
        yaml.safe_dump(recipe.as_json(), sort_keys=False, allow_unicode=True, default_flow_style=None, width=120),
        nl=False,
    )


@main.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--out", metavar="DIR", help="The dataset's own directory or s3:// URL.  [default: data/NAME]")
@_add_recipe_options
@click.option("--format", "container", type=_CONTAINERS, default="hdf5", show_default=True)
@_add_cluster_options
def build(
    names: tuple[str, ...],
    out: str | None,
    recipes: Path | None,
    rows: int | None,
    seed: int | None,
    settings: tuple[str, ...],
    container: str,
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Build datasets. Run it again to resume an interrupted build, or to repair a corrupt one.

    With several names, --out is the directory that holds one directory for each.
    """
    with suspend_garbage_collection():
        from ccsn_datagen.config.effects import check_snr_priors
        from ccsn_datagen.config.loader import load_registry
        from ccsn_datagen.pipeline.plan import plan_build

    registry = load_registry(recipes)
    resolved = [registry.resolve_recipe(name, _parse_overrides(rows, seed, settings)) for name in names]
    for name, recipe in zip(names, resolved, strict=True):
        check_snr_priors(recipe, name)  # not part of validation: `rebuild` and `strain` accept such recipes
    generators = [plan_build(name, recipe, container) for name, recipe in zip(names, resolved, strict=True)]
    for generator, recipe in zip(generators, resolved, strict=True):
        directory = out if out and len(names) == 1 else f"{(out or 'data').rstrip('/')}/{generator.plan.name}"
        _run_build(generator, directory, workers, scheduler)
        command = "train run" if recipe.is_training_pool else "train score MODEL --out FILE"
        _print_message(f"Done. Next: {command} --shards {shlex.quote(directory)}")


@main.command()
@click.argument("directory", metavar="DIR")
@click.option(
    "--plot",
    type=click.Path(path_type=Path, dir_okay=False),
    is_flag=False,
    flag_value="examples.png",
    help="Draw example rows into this file.  [default: examples.png]",
)
@click.option("--overwrite", is_flag=True, help="Replace an existing --plot file.")
def info(directory: str, plot: Path | None, overwrite: bool) -> None:
    """Describe a dataset, or the progress of an unfinished build."""
    with suspend_garbage_collection():
        from ccsn_datagen.cli.info import format_dataset_summary
        from ccsn_schema.dataset import card, metadata_files
        from ccsn_schema.storage.store import open_store
        from ccsn_schema.utils.output_paths import check_output_file

    if plot:
        if plot.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise CcsnError(f"--plot {plot}: the name must end in .png, .pdf or .svg.")
        check_output_file(plot, overwrite=overwrite)
    store = open_store(directory)
    plan = None if metadata_files.is_finished(store) else metadata_files.read_plan(store)
    manifest = plan or metadata_files.read_manifest(store, verify=False)
    print_table(
        ("name", escape_control_characters(manifest.name)),
        format_dataset_summary(manifest, metadata_files.list_finished_shards(store, plan) if plan else None),
    )
    click.echo()
    print_table(card.CONTENTS_HEADER, card.build_contents_rows(manifest))
    if plot:
        from ccsn_datagen.cli.plot import plot_examples
        from ccsn_schema import open_dataset

        plot_examples(open_dataset(directory), plot)
        _print_message(f"\nExample rows: {plot}")


@main.command()
@click.argument("directory", metavar="DIR")
def verify(directory: str) -> None:
    """Check every hash, shape, type and value, and name each bad shard."""
    with suspend_garbage_collection():
        from ccsn_schema import verify_dataset

    retain_freed_memory()
    data = verify_dataset(directory)
    _print_message(f"{data.store.location} is sound: {len(data):,} rows in {len(data.shards):,} shards.")


@main.command()
@click.argument("directory", metavar="DIR")
@click.option("--format", "container", type=_CONTAINERS, required=True)
@click.option("--out", metavar="DIR", required=True, help="The copy's directory or s3:// URL.")
def convert(directory: str, container: str, out: str) -> None:
    """Copy a dataset as HDF5 or Zarr. No value changes, nor does the id."""
    with suspend_garbage_collection():
        from ccsn_schema import open_dataset
        from ccsn_schema.dataset import conversion
        from ccsn_schema.storage.store import open_store

    retain_freed_memory()
    data = open_dataset(directory)
    _print_message(
        f"Converting '{data.manifest.name}' into {out}: {len(data):,} rows, {format_size(data.manifest.nbytes)}."
    )
    with show_progress("convert", len(data)) as advance:
        conversion.convert_dataset(data, open_store(out), container, advance)
    _print_message(f"Done. Next: datagen verify {out}")


@main.command()
@click.argument("directory", metavar="DIR")
@click.option("--out", metavar="DIR", required=True, help="The new dataset's directory or s3:// URL.")
@click.option(
    "--inputs",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    help="Where your own input files are now; replaces the original recipe file's directory.",
)
@_add_cluster_options
def rebuild(directory: str, out: str, inputs: Path | None, workers: int | None, scheduler: str | None) -> None:
    """Regenerate a dataset from its manifest, and report whether the arrays are identical."""
    with suspend_garbage_collection():
        from ccsn_datagen.pipeline.rebuild import check_identical, plan_rebuild
        from ccsn_schema import open_dataset
        from ccsn_schema.dataset.metadata_files import is_finished
        from ccsn_schema.storage.store import open_store

    original = open_dataset(directory)
    if is_finished(open_store(out)):
        raise CcsnError(
            f"--out {out} already holds a finished dataset, so nothing would be regenerated. Choose a new directory, "
            "or use `datagen verify` to check the existing files."
        )
    _run_build(plan_rebuild(original.manifest, inputs), out, workers, scheduler)
    check_identical(original, open_dataset(out))
    _print_message(f"The arrays in {out} are identical to those of {directory}.")
