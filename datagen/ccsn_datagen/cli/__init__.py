"""The `datagen` command."""

from ccsn_datagen.cli.commands import main

__all__ = ["main"]
