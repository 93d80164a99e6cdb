"""Command-line options that `datagen` and `datagen catalog` share."""

from pathlib import Path

import click

recipes_option = click.option(
    "--recipes",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Your own recipes and catalogues, added to the built-in ones.",
)
