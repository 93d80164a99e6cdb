"""The commands that prepare a dataset for publication: `datagen annotate` and `datagen pack`."""

import shlex
from pathlib import Path

import click

from ccsn_schema.utils.console import format_size, show_progress
from ccsn_schema.utils.errors import CcsnError


@click.command()
@click.argument("directory", metavar="DIR")
@click.option("--author", "authors", multiple=True, metavar="'FAMILY, GIVEN'", help="Repeat it for each author.")
@click.option("--license", "license_id", default="", metavar="SPDX_ID", help="Such as CC-BY-4.0.")
@click.option("--doi", default="", help="The dataset's own DOI.")
@click.option("--citation", default="", help="A publication to cite.")
def annotate(directory: str, authors: tuple[str, ...], license_id: str, doi: str, citation: str) -> None:
    """Set the authors, licence, DOI or citation of a finished dataset. Its shards and id do not change."""
    from ccsn_schema.dataset.attribution import update_attribution
    from ccsn_schema.format.manifest import Attribution
    from ccsn_schema.storage.store import open_store

    changes = Attribution.from_user_input(authors, license_id, doi, citation)
    if not changes.list_entries():
        raise click.UsageError("Give at least one of --author, --license, --doi and --citation.")
    store = open_store(directory)
    with store.lock():
        update_attribution(store, changes)
    click.echo(f"Done. Next: datagen pack {shlex.quote(directory)} --out FILE.zip")


@click.command()
@click.argument("directory", metavar="DIR")
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE.zip", required=True)
@click.option("--overwrite", is_flag=True, help="Replace an existing archive.")
def pack(directory: str, out: Path, overwrite: bool) -> None:
    """Write a dataset as one zip archive, with Croissant metadata and CITATION.cff. It can be read in place."""
    from ccsn_schema import open_dataset
    from ccsn_schema.dataset.archive import pack_dataset
    from ccsn_schema.utils.output_paths import check_free_space, check_output_file

    if out.suffix.lower() != ".zip" or ":/" in str(out):
        raise CcsnError(f"--out is {out}, but must be a local path that ends in .zip.")
    check_output_file(out, overwrite=overwrite)
    data = open_dataset(directory)
    check_free_space(out.parent, data.manifest.nbytes, "Choose another --out.")
    with show_progress("pack", len(data)) as advance:
        pack_dataset(data, out, advance)
    click.echo(f"Wrote {out}: {len(data):,} rows, {format_size(out.stat().st_size)}.")
    if missing := [key for key in ("authors", "license") if not getattr(data.manifest.attribution, key)]:
        click.echo(
            f"It states no {' and no '.join(missing)}. Before publishing, run `datagen annotate` and pack again."
        )
