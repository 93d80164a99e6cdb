"""Every heuristic for the ways in which people, Fortran and spreadsheets write tables.

`normalize_rows` converts such text to rows that `numpy.loadtxt` reads. Ambiguous input is an error.
"""

import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from ccsn_schema.utils.errors import CcsnError

# The error values of spreadsheets and old C libraries, which must not be parsed as comments.
_ERROR_VALUE = re.compile(
    r"#(?:N/A|NV\b|DIV/0!|(?:VALUE|REF|NUM|NULL|WERT|ZAHL)!|NAME\?|#+(?=[,;\t][-\d])|(?<=\d\.#)(?:INF|IND|QNAN))"
)
_COMMENT_LINE = re.compile(r"""[ \t"']*(?:[#%!@]|//)""")
_TRAILING_COMMENT = re.compile(r"[#!].*")
_CHARACTER_MAP = str.maketrans({"D": "e", "d": "e", "\N{MINUS SIGN}": "-", '"': " ", "\x1a": " "})
_BARE_EXPONENT = re.compile(r"(\.\d+)([+-]\d{3})\b")  # Fortran omits the letter from 1.0E-100.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
_BLANK_BETWEEN_CELLS = re.compile(r"""[^\s,]\s+[^\s,]""")


def normalize_rows(path: Path, text: str, is_column_used: Sequence[bool]) -> tuple[tuple[str, ...], dict[int, str]]:
    """Return the header lines, and each data row as plain numbers and separators by its one-based line number.

    Titles and headers may precede the numbers. Comments, empty lines and repeats of those headers may occur anywhere.
    Every other line is a data row.
    """
    lines = _ERROR_VALUE.sub("n/a", text).split("\n")
    start = next((index for index, line in enumerate(lines) if _is_row(line, is_column_used)), None)
    if start is None:
        raise CcsnError(
            f"{path} holds no rows of numbers. Expected one row per line, its columns separated by spaces, tabs, "
            "commas or semicolons."
        )
    if lines[start].strip() == "0,1":
        raise CcsnError(f"{path}, line {start + 1}: '0,1' could be a header or a row. Remove it, or write '0.0,1.0'.")
    header = tuple(line.strip() for line in lines[:start] if line.strip())
    rows = _normalize_lines(path, lines, start, set(header))
    return header, {line_number: row for line_number, row in enumerate(rows, start + 1) if row}


def is_number(cell: str) -> bool:
    """Whether `numpy.loadtxt` parses `cell`."""
    try:
        float(cell)
    except ValueError:
        return False
    return cell.strip().isascii() and "_" not in cell


def _is_row(line: str, is_column_used: Sequence[bool]) -> bool:
    """Whether a line is data, even malformed data, rather than a title or a header."""
    if _COMMENT_LINE.match(line):
        return False
    text = _TRAILING_COMMENT.sub("", line)
    cells = re.findall(r'[^\s,;"]+', text)
    if len(cells) > 2 and cells == [str(column) for column in range(len(cells))]:
        return False  # The header that pandas gives unnamed columns.
    numeric = [is_number(_normalize_numbers(cell)) for cell in cells]
    if not any(numeric) or 2 * sum(numeric) > len(cells):
        return any(numeric)
    if len(cells) == len(is_column_used):
        if all(compress(numeric, is_column_used)):
            return True
        # 'n/a 1.5e-22' is a malformed row, while '15 Msun' and 'distance: 10.0' are titles.
        if 2 * sum(numeric) == len(cells) and not re.search(r"[:=]", text) and not any(map(str.isdigit, cells)):
            return True
    return numeric[0] and not re.search(r"[^\W\d]{3}", text)  # '0.0 *** ***' has no word.


def _normalize_numbers(text: str) -> str:
    """Return `text` with its numbers in Python's syntax."""
    text = text.translate(_CHARACTER_MAP)
    return _BARE_EXPONENT.sub(r"\1e\2", text) if re.search(r"-(?<=\d-)\d{3}|\+(?<=\d\+)\d{3}", text) else text


def _normalize_lines(path: Path, lines: list[str], start: int, header: set[str]) -> list[str]:
    """Return each line from `start` on as plain numbers and separators, or '' where it holds no row."""
    body = lines[start:]
    if header:
        body = ["" if line.strip() in header else line for line in body]
    text = "\n".join(body)
    if any(mark in text for mark in "#%!@/"):
        text = _TRAILING_COMMENT.sub("", "\n".join("" if _COMMENT_LINE.match(line) else line for line in body))
    if "," in text:
        first = text.partition("\n")[0]
        if ";" not in first and re.search(r'"\s*,|,\s*"', first):  # Only the commas outside quotes separate.
            parts = text.split('"')
            parts[::2] = [part.replace(",", ";") for part in parts[::2]]
            text = '"'.join(parts)
            first = text.partition("\n")[0]
        blank_separated = _BLANK_BETWEEN_CELLS.search(first) and not ("." in first and "," in first)
        if "," in text and (";" in first or blank_separated):
            text = _convert_decimal_commas(path, text, start)
    return [row.strip(" \t,;\xa0\f") for row in _normalize_numbers(text).split("\n")]


def _convert_decimal_commas(path: Path, text: str, start: int) -> str:
    """Convert the commas inside cells to decimal points, unless they are ambiguous."""
    line = start + 1 + text.count("\n", 0, text.index(","))
    with_commas = (cell for cell in re.split(r'[\s;"]+', text) if "," in cell)
    example = next(with_commas)
    if "." in text or all(map(_THOUSANDS.fullmatch, [example, *with_commas])):
        raise CcsnError(
            f"{path}, line {line}: the comma in {example[:40]!r} could be a decimal mark, a thousands separator or a "
            "column separator. Save the table with one kind of separator, decimal points and no thousands separators."
        )
    return text.replace(",", ".")
