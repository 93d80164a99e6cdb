"""Terminal output that all commands share: error messages, progress bars and tables."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from ccsn_schema.utils.errors import CcsnError

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LOG_INTERVAL_S = 30.0
_CONTROL_CHARACTERS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)], "?")


class ErrorReportingGroup(click.Group):
    """A command group that reports an expected failure as one message on stderr, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        logging.basicConfig(format="%(message)s")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (CcsnError, OSError) as error:
            raise click.ClickException(escape_control_characters(str(error))) from error


def escape_control_characters(text: str) -> str:
    """Replace control characters, through which an untrusted file could send escape sequences to the terminal."""
    return text.translate(_CONTROL_CHARACTERS)


def format_size(size_bytes: float) -> str:
    """Return a size in decimal units, such as '2.2 GB'."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:,.1f} {unit}"
    return f"{size_bytes / 1e3:.1f} kB"


def format_power_of_ten(value: float) -> str:
    """Return text such as '10⁻³' or '2.5·10⁻⁴'."""
    mantissa, exponent = f"{value:.3e}".split("e")
    power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power if float(mantissa) == 1 else f"{float(mantissa):g}·{power}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print left-aligned columns. Cells are plain text, never wrapped or cut."""
    lines = [list(header), *([escape_control_characters(str(cell)) for cell in row] for row in rows)]
    widths = [max(len(cell) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


@contextmanager
def show_progress(description: str, total: float, unit: str = "rows") -> Iterator[Callable[[float], object]]:
    """Show rate and time left on stderr: a bar at a terminal, a line every 30 s in a log. Yields `advance(n)`."""
    from tqdm import tqdm

    interval_s, bar_format = (0.1, None) if sys.stderr.isatty() else (_LOG_INTERVAL_S, "{l_bar}{r_bar}\n")
    with tqdm(
        desc=escape_control_characters(description),
        total=total,
        unit=f" {unit}",
        mininterval=interval_s,
        delay=interval_s,
        bar_format=bar_format,
    ) as bar:
        yield bar.update
