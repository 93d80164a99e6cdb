"""A noise curve in a table of frequency against ASD or PSD, and the checks that every curve must pass."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.catalogs.readers.table import Table
from ccsn_datagen.catalogs.readers.text_tables import read_table
from ccsn_schema.utils.errors import CcsnError

Floats = NDArray[np.float64]

# The range of a ground-based detector's lowest ASD, in 1/sqrt(Hz). The corresponding PSD lies far outside it.
MIN_ASD_RANGE = (1e-27, 1e-17)
_EDGE_TOLERANCE = 1e-6  # The relative amount by which a rounded frequency may miss the edge of the band.


def read_tabulated_psd(path: Path, is_asd: bool, column: int | None, frequencies_hz: Floats) -> Floats:
    """Return the PSD in 1/Hz at increasing `frequencies_hz`, interpolated in log-log and never extrapolated."""
    table = read_table(path, [True, *[False] * ((column or 2) - 2), True])
    column_count = table.values.shape[1]
    if column_count < (column or 2) or (column_count > 2 and column is None):
        table.raise_row_error(
            0,
            f"found {column_count} columns, expected {column or 2}: frequency in Hz first, then the curve. In a wider "
            "table, say which is the curve with `column: N`, counting from 1.",
        )
    _check_header(table)
    rows = _select_band_rows(table, frequencies_hz[0], frequencies_hz[-1])
    table_hz, values = table.values[rows, 0], table.values[rows, (column or 2) - 1]
    if len(invalid := np.flatnonzero(~(np.isfinite(values) & (values > 0) & (table_hz > 0)))):
        table.raise_row_error(
            rows[invalid[0]],
            f"the curve is {values[invalid[0]]:g} at {table_hz[invalid[0]]:g} Hz, so it does not cover the band. It "
            f"must be positive and finite from {frequencies_hz[0]:g} to {frequencies_hz[-1]:g} Hz. Correct it, or "
            "narrow the band.",
        )
    declared, other = ("an ASD", "psd") if is_asd else ("a PSD", "asd")
    if MIN_ASD_RANGE[0] <= values.min() ** (0.5 if is_asd else 1) <= MIN_ASD_RANGE[1]:
        raise CcsnError(
            f"{path} is declared as {declared}, but its lowest value, {values.min():.2g}, is that of a detector's "
            f"{other.upper()}. Write kind: {other}."
        )
    log_psd = np.interp(np.log(frequencies_hz), np.log(table_hz), np.log(values) * (2 if is_asd else 1))
    psd: Floats = np.exp(log_psd)
    check_level(str(path), frequencies_hz, psd)
    return psd


def check_band_coverage(location: str, table_hz: tuple[float, float], band_hz: tuple[float, float]) -> None:
    """Reject a table that ends inside the band."""
    if table_hz[0] > band_hz[0] * (1 + _EDGE_TOLERANCE) or table_hz[1] < band_hz[1] * (1 - _EDGE_TOLERANCE):
        raise CcsnError(
            f"{location} runs from {table_hz[0]:g} to {table_hz[1]:g} Hz and does not cover the band, {band_hz[0]:g} "
            f"to {band_hz[1]:g} Hz. Narrow band_hz or choose a wider curve; none is extrapolated."
        )


def check_level(location: str, frequencies_hz: Floats, psd: Floats) -> None:
    """Reject a PSD with missing values in the band, or whose level is implausible for strain noise."""
    if len(missing_hz := frequencies_hz[~(np.isfinite(psd) & (psd > 0))]):
        raise CcsnError(
            f"{location} does not cover the band: it has no value at {len(missing_hz)} frequencies from "
            f"{missing_hz[0]:g} to {missing_hz[-1]:g} Hz. Narrow the band or choose another curve."
        )
    if not MIN_ASD_RANGE[0] <= (min_asd := np.sqrt(psd.min())) <= MIN_ASD_RANGE[1]:
        raise CcsnError(
            f"{location} has a lowest ASD of {min_asd:.2g} in the band; expected {MIN_ASD_RANGE[0]:g} to "
            f"{MIN_ASD_RANGE[1]:g} per sqrt(Hz). Give unscaled strain noise, as an ASD or a PSD."
        )


def _check_header(table: Table) -> None:
    """Reject a header that names a quantity or unit that the level check cannot distinguish from an ASD in hertz."""
    other = re.search(
        r"characteristic[ _]strain|\bh_?(c|n|char)\b|rad/s|[\[(_]khz\b|\bm/(sqrt|rt|\N{SQUARE ROOT})",
        table.header[-1] if table.header else "",
        re.IGNORECASE,
    )
    if other:
        raise CcsnError(
            f"{table.location}: the header has {other[0]!r}. Expected frequency in Hz against strain ASD in "
            "1/sqrt(Hz) or PSD in 1/Hz. Convert the table, or correct its header."
        )


def _select_band_rows(table: Table, low_hz: float, high_hz: float) -> NDArray[np.intp]:
    """Return the rows that bracket the band, by increasing frequency."""
    written_hz = table.values[:, 0]
    if len(invalid := np.flatnonzero(~np.isfinite(written_hz))):
        table.raise_row_error(
            invalid[0], f"the frequency is {written_hz[invalid[0]]} (NaN or infinite). Correct the row."
        )
    if written_hz.max() < 1e-6:
        table.raise_row_error(
            0, f"the first column holds {written_hz[0]:g}. Expected frequency in Hz first, then the curve."
        )
    rows = np.arange(len(written_hz))[:: 1 if written_hz[0] <= written_hz[-1] else -1]
    table_hz = written_hz[rows]
    if len(unordered := np.flatnonzero(np.diff(table_hz) < 0)):
        table.raise_row_error(
            rows[unordered[0] + 1],
            f"{table_hz[unordered[0] + 1]:g} Hz is out of order, next to {table_hz[unordered[0]]:g} Hz. Keep one "
            "curve in the file, sorted by frequency.",
        )
    check_band_coverage(table.location, (table_hz[0], table_hz[-1]), (low_hz, high_hz))
    first = np.searchsorted(table_hz, low_hz * (1 + _EDGE_TOLERANCE), "right") - 1
    last = np.searchsorted(table_hz, high_hz * (1 - _EDGE_TOLERANCE))
    return rows[first : last + 1]
