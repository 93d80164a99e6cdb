"""Cropping, tapering and resampling of a table."""

import math
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import resample_poly

from ccsn_datagen.catalogs.polarization import Floats, compute_polarization_weights
from ccsn_datagen.catalogs.preparation.strain import check_amplitude, compute_strain_basis
from ccsn_datagen.catalogs.preparation.times import DURATION_RANGE_S, check_gaps, select_ordered_rows
from ccsn_datagen.catalogs.readers.headers import check_header
from ccsn_datagen.catalogs.readers.table import Table
from ccsn_datagen.catalogs.waveform import CropSettings
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_datagen.config.catalog.units import TIME_UNITS_S
from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.units import STRAIN_UNIT

BEFORE_BOUNCE_S = 0.05
FINE_RATE_HZ = 65536
_MAX_OVERSHOOT = 2.0
_MIN_ENERGY_FRACTION = 0.9


def prepare_waveform(table: Table, spec: CatalogSpec, crop: CropSettings) -> dict[str, Any]:
    """Return the fields of a Waveform that its table determines."""
    _check_cells(table, spec)
    rows, times_s, warnings = select_ordered_rows(table, spec)
    columns = {name: table.values[rows, index] for index, name in enumerate(spec.columns)}
    strain, notes = compute_strain_basis(columns, times_s, spec)
    check_amplitude(table.location, abs(strain).max(), spec)

    bounce_s = _find_bounce_s(times_s, strain, spec)
    start_s, end_s = _find_span_s(table.location, times_s, bounce_s, spec)
    keep_end_s = start_s + (crop.keep_s or math.inf)
    end_s = min(end_s, keep_end_s)
    kept = slice(np.searchsorted(times_s, start_s, "right") - 1, np.searchsorted(times_s, end_s) + 1)
    steps_s = np.diff(times_s[kept])
    check_gaps(table, rows[kept], times_s[kept])
    if len(steps_s) + 1 < len(times_s):
        fraction = _compute_energy_fraction(times_s, strain, kept)
        note = (
            f"kept {start_s:.4g} to {end_s:.4g} s of {times_s[0]:.4g} to {times_s[-1]:.4g} s "
            f"({fraction:.0%} of the energy)"
        )
        is_lossy = fraction < _MIN_ENERGY_FRACTION
        if is_lossy and spec.bounce_time is None and spec.start_time is None and end_s == keep_end_s:
            raise CcsnError(
                f"{table.location}: {note}, counting keep_s from the first row. Give bounce_time under `catalogs:`, on "
                "the file's clock."
            )
        (warnings if is_lossy else notes).append(note)
    if table.line_numbers is not None and table.line_numbers[0] > 1:
        notes.append(f"numbers start on line {table.line_numbers[0]}")
    basis = _resample_with_tapers(times_s[kept] - start_s, strain[:, kept] / STRAIN_UNIT, end_s - start_s, crop)
    if (overshoot := abs(basis).max() * STRAIN_UNIT / abs(strain).max()) > _MAX_OVERSHOOT:
        raise CcsnError(
            f"{table.location}: its time steps, from {steps_s.min():.2g} to {steps_s.max():.2g} s, change so abruptly "
            f"that the spline overshoots to {overshoot:.1f} times the peak. Save the waveform at more uniform times."
        )
    return {
        "basis": basis,
        "notes": (*warnings, *notes),
        "warnings": warnings,
        "duration_s": end_s - start_s,
        "bounce_s": bounce_s - start_s,
        "steps_s": (steps_s.min(), np.median(steps_s), steps_s.max()),
    }


def _check_cells(table: Table, spec: CatalogSpec) -> None:
    if table.values.shape[1] != len(spec.columns):
        table.raise_row_error(
            0,
            f"found {table.values.shape[1]} columns, but `columns` names {len(spec.columns)}: "
            f"[{', '.join(spec.columns)}]. Under `catalogs:`, name every column in the file's order, with 'skip' for "
            "one to ignore.",
        )
    if spec.check_header:
        check_header(table, spec)
    is_invalid = ~np.isfinite(table.values) & [name != "skip" for name in spec.columns]
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        table.raise_row_error(
            row, f"{spec.columns[column]} is {table.values[row, column]} (NaN or infinite). Correct the row."
        )


def _find_bounce_s(times_s: Floats, strain: Floats, spec: CatalogSpec) -> float:
    """Return the bounce time on the file's clock, or NaN if it is not declared."""
    if spec.bounce_time == "minimum":
        equatorial_plus = compute_polarization_weights(spec.kind, np.pi / 2, 0)[0, 0] @ strain
        return float(times_s[equatorial_plus.argmin()])
    return math.nan if spec.bounce_time is None else spec.bounce_time * TIME_UNITS_S[spec.time_unit]


def _find_span_s(location: str, times_s: Floats, bounce_s: float, spec: CatalogSpec) -> tuple[float, float]:
    """Return the start and end of the data that `spec` selects."""
    unit_s = TIME_UNITS_S[spec.time_unit]
    first_s, last_s = float(times_s[0]), float(times_s[-1])
    start_s = first_s
    if spec.start_time is not None:
        start_s = max(first_s, spec.start_time * unit_s)
    elif spec.bounce_time is not None:
        start_s = max(first_s, bounce_s - BEFORE_BOUNCE_S)
    end_s = last_s if spec.end_time is None else min(last_s, spec.end_time * unit_s)
    is_bounce_after_data = spec.bounce_time != "minimum" and bounce_s >= last_s
    if is_bounce_after_data or end_s - start_s < DURATION_RANGE_S[0]:
        raise CcsnError(
            f"{location}: its times run from {first_s / unit_s:g} to {last_s / unit_s:g} {spec.time_unit}, and "
            f"bounce_time, start_time and end_time leave no signal in that. Give them in {spec.time_unit}."
        )
    return start_s, end_s


def _compute_energy_fraction(times_s: Floats, strain: Floats, kept: slice) -> float:
    """Return the fraction of the radiated energy, the integral of (dh/dt)^2, in the rows `kept`."""
    energy = (np.diff(strain / STRAIN_UNIT) ** 2).sum(axis=0) / np.diff(times_s)
    return float(energy[kept.start : kept.stop - 1].sum() / (energy.sum() or 1))


def _resample_with_tapers(times_s: Floats, strain: Floats, duration_s: float, crop: CropSettings) -> Any:
    """Return float32 [k, samples]: a cubic spline on a fine grid, half-cosine tapers, then a low-pass decimation.

    The tapers scale the first and last values and lie outside the data, so an end offset (memory) adds no broadband
    step and none of the signal is lost.
    """
    factor = math.ceil(FINE_RATE_HZ / crop.sample_rate_hz)
    samples = math.floor((crop.lead_s + duration_s + crop.tail_s) * crop.sample_rate_hz + 1e-6)
    fine_s = np.arange(samples * factor) / (crop.sample_rate_hz * factor) - crop.lead_s
    lead, tail = fine_s[fine_s < 0], fine_s[fine_s > duration_s]
    spline = CubicSpline(times_s, strain, axis=1)
    fine = np.hstack(
        [
            np.outer(spline(0.0), np.cos(np.pi / 2 * lead / crop.lead_s) ** 2),
            spline(fine_s[len(lead) : len(fine_s) - len(tail)]),
            np.outer(spline(duration_s), np.cos(np.pi / 2 * (tail - duration_s) / crop.tail_s) ** 2),
        ]
    )
    return resample_poly(fine, 1, factor, axis=1).astype(np.float32)
