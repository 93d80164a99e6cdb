"""The table that every reader returns."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from ccsn_schema.utils.errors import CcsnError

MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class Table:
    """Numbers [rows, columns] from a file, with the location of each row for error messages."""

    location: str
    values: NDArray[np.float64]
    line_numbers: NDArray[np.int64] | None = None  # One-based, for each row of a text file.
    header: tuple[str, ...] = ()  # The lines above the first row.

    def format_row_location(self, row: int) -> str:
        """Return 'line 12' for a text file, or 'row 11' for an array."""
        return f"row {row + 1}" if self.line_numbers is None else f"line {self.line_numbers[row]}"

    def raise_row_error(self, row: int, message: str) -> NoReturn:
        raise CcsnError(f"{self.location}, {self.format_row_location(row)}: {message}")
