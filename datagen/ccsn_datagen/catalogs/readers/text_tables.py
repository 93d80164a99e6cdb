"""Tables of numbers in text files."""

import gzip
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ccsn_datagen.catalogs.readers.table import MAX_BYTES, Table
from ccsn_datagen.catalogs.readers.text_dialects import is_number, normalize_rows
from ccsn_schema.utils.console import format_size
from ccsn_schema.utils.errors import CcsnError

_SAMPLE_ROW_COUNT = 100
_MAX_FINAL_STEP_RATIO = 3


def read_table(path: Path, is_column_used: Sequence[bool]) -> Table:
    """Read a text file, gzipped if its name ends in .gz. The caller checks for NaN and infinity.

    `is_column_used` marks the columns that the caller needs. Any other column may hold text, and is returned as NaN.
    """
    text = _read_text(path)
    header, rows_by_line = normalize_rows(path, text, is_column_used)
    rows = list(rows_by_line.values())
    first_rows = rows[:_SAMPLE_ROW_COUNT]
    separator = next((mark for mark in ";," if 2 * sum(mark in row for row in first_rows) >= len(first_rows)), None)
    column_count = Counter(len(row.split(separator)) for row in first_rows).most_common(1)[0][0]
    unused_columns = sorted(set(range(column_count)).difference(compress(range(column_count), is_column_used)))
    try:
        converters: Any = dict.fromkeys(unused_columns, lambda cell: np.nan)
        values = np.loadtxt(rows, delimiter=separator, comments=None, ndmin=2, converters=converters)
    except ValueError as error:
        for line_number, row in rows_by_line.items():
            if problem := _find_row_error(row.split(separator), column_count, unused_columns):
                line = text.split("\n")[line_number - 1].strip()
                raise CcsnError(
                    f"{path}, line {line_number}: {problem} in {line[:80]!r}. Correct the line, or start it with # if "
                    "it is not data."
                ) from None
        raise CcsnError(f"{path} is not a table of numbers: {error}") from None
    table = Table(str(path), values, np.array(list(rows_by_line)), header)
    if column_count - 1 not in unused_columns:
        cells = [row.split(separator)[-1].strip() for row in rows[-_SAMPLE_ROW_COUNT:]]
        _check_final_number(table, cells, has_line_ending=text.count("\n") + 1 not in rows_by_line)
    return table


def _read_text(path: Path) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CcsnError(f"{path} is not a complete gzip file ({error}). Copy or compress it again.") from None
    if len(text) > MAX_BYTES:
        raise CcsnError(f"{path} holds more than {format_size(MAX_BYTES)} of text. Keep fewer rows or columns.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise CcsnError(
            f"{path}, line {line}: found binary data or UTF-16. Save the table as UTF-8 text (a gzipped file's name "
            "must end in .gz)."
        )
    return text


def _find_row_error(cells: list[str], column_count: int, unused_columns: list[int]) -> str | None:
    for column, cell in enumerate(cells):
        if column not in unused_columns and not is_number(cell):
            return f"column {column + 1} is {'not a number' if cell.strip() else 'empty'}"
    if len(cells) != column_count:
        return f"found {len(cells)} columns where the other rows have {column_count},"
    return None


def _check_final_number(table: Table, cells: list[str], *, has_line_ending: bool) -> None:
    """Reject a file whose last number appears truncated.

    `cells` are the last cells of the last column. A truncated number has a shorter exponent than all of the others, or
    differs from its predecessor by much more than any of them does. A final line ending, which an editor may have
    added to a truncated file, makes both indicators necessary.
    """
    if len(cells) < 3:
        return
    values = table.values[-len(cells) :, -1]
    *exponent_lengths, final_length = (len(cell.lower().partition("e")[2]) for cell in cells)
    *steps, final_step = abs(np.diff(np.nan_to_num(values, posinf=0, neginf=0)))
    indicators = (values[-1] and final_length < min(exponent_lengths), final_step > _MAX_FINAL_STEP_RATIO * max(steps))
    if all(indicators) if has_line_ending else any(indicators):
        table.raise_row_error(
            len(table.values) - 1,
            f"the file appears to end inside its last number, {cells[-1][:40]!r}, which follows {cells[-2][:40]!r}. "
            "Copy the file again. If the number is complete, write it like the others and end its line.",
        )
