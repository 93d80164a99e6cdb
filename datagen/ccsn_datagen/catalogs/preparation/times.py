"""A table's time column: selection of rows with increasing times, and plausibility checks."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from ccsn_datagen.catalogs.polarization import Floats
from ccsn_datagen.catalogs.readers.table import Table
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_datagen.config.catalog.units import TIME_UNITS_S
from ccsn_schema.utils.errors import CcsnError

MIN_ROWS = 8
DURATION_RANGE_S = (5e-3, 30.0)
MAX_STEP_S = 2.5e-3

# Two rows closer than this fraction of the local median step are duplicates. A spline through both would
# magnify the small jump of a restart into a spike.
_DUPLICATE_STEP_RATIO = 0.01
# A step is a gap if it exceeds this many local median steps and is too long to resolve a supernova's oscillations.
_GAP_STEPS, _GAP_S = 10, 1e-3


def select_ordered_rows(table: Table, spec: CatalogSpec) -> tuple[NDArray[np.intp], Floats, list[str]]:
    """Return the rows to use, their strictly increasing times in seconds, and a warning for each cause of loss."""
    rows = np.arange(len(table.values))
    if len(rows) < MIN_ROWS:
        raise CcsnError(f"{table.location} has {len(rows)} rows of numbers; a waveform needs at least {MIN_ROWS}.")
    times_s = _read_times_s(table, spec)
    if times_s[0] > times_s[-1] and (np.diff(times_s) <= 0).all():
        rows = rows[::-1]
    warnings = []
    backward = np.flatnonzero(np.diff(times_s[rows]) < 0) + 1
    if spec.backward_time == "cut" and len(backward):
        first = table.format_row_location(backward[0])
        warnings.append(f"cut {len(rows) - backward[0]} rows from {first} on, where time steps back")
        rows = rows[: backward[0]]
    kept = _drop_superseded_rows(table, rows, times_s)
    if dropped := len(rows) - len(kept):
        first = table.format_row_location(np.setdiff1d(rows, kept)[0])
        warnings.append(
            f"dropped {dropped} of {len(rows)} rows, first {first}: later rows repeat or overlap their times"
        )
    _check_time_unit(table, times_s[kept], spec.time_unit)
    return kept, times_s[kept], warnings


def check_gaps(table: Table, rows: NDArray[np.intp], times_s: Floats) -> None:
    """Reject a gap among `rows`, which a spline would fill with a spurious signal."""
    steps_s = np.diff(times_s)
    if steps_s.max() > _GAP_S and len(
        gaps := np.flatnonzero(steps_s > np.maximum(_GAP_S, _GAP_STEPS * _compute_local_median_step(steps_s)))
    ):
        table.raise_row_error(
            rows[gaps[0] + 1],
            f"time jumps by {steps_s[gaps[0]]:.3g} s, where the median step is {np.median(steps_s):.3g} s. Restore the "
            "missing rows, or leave the gap out with start_time or end_time.",
        )


def _compute_local_median_step(steps_s: Floats) -> Floats:
    median_s: Floats = median_filter(steps_s, size=21, mode="mirror")
    return median_s


def _read_times_s(table: Table, spec: CatalogSpec) -> Floats:
    even_s = np.arange(len(table.values)) / (spec.sample_rate_hz or 1)
    if "time" not in spec.columns:
        return even_s
    written_s = table.values[:, spec.columns.index("time")] * TIME_UNITS_S[spec.time_unit]
    if spec.sample_rate_hz is None:
        return written_s
    even_s += written_s[0]
    steps = np.diff(written_s)
    rounding_s = steps[steps > 0].min(initial=1.0) if (steps == 0).any() else 0.0
    if len(mismatches := np.flatnonzero(abs(written_s - even_s) > max(0.5 / spec.sample_rate_hz, 1.001 * rounding_s))):
        table.raise_row_error(
            mismatches[0],
            f"the time is {written_s[mismatches[0]]:g} s, but sample_rate_hz {spec.sample_rate_hz:g} puts this row at "
            f"{even_s[mismatches[0]]:g} s. Correct sample_rate_hz or time_unit, or leave the rate out for uneven "
            "steps.",
        )
    return even_s


def _drop_superseded_rows(table: Table, rows: NDArray[np.intp], times_s: Floats) -> NDArray[np.intp]:
    """Return the rows that no later row repeats or precedes in time."""
    times_s = times_s[rows]
    steps = np.diff(times_s)
    reversals = np.flatnonzero(steps <= 0)
    reversals = reversals[(table.values[rows[reversals]] != table.values[rows[reversals + 1]]).any(axis=1)]
    if len(reversals) > max(3, len(rows) // 10):
        table.raise_row_error(
            rows[reversals[0] + 1],
            f"time fails to increase, here and {len(reversals) - 1} more times: too often for restarts. Check that "
            "`columns` has 'time' at the right position and that the rows are in order. If the times are rounded, give "
            "sample_rate_hz.",
        )
    earliest_later = np.append(np.minimum.accumulate(times_s[::-1])[::-1][1:], np.inf)
    kept = np.flatnonzero(times_s < earliest_later)
    if len(kept) < MIN_ROWS or np.ptp(times_s[kept]) < 0.5 * np.ptp(times_s):
        row = int(steps.argmin()) + 1 if len(steps) else 0
        table.raise_row_error(
            rows[row],
            f"time steps from {times_s[row - 1]:g} s to {times_s[row]:g} s, and keeping only the later rows would "
            "lose most of the waveform. Remove the wrong rows, or add `backward_time: cut` to end the waveform here.",
        )
    steps = np.diff(times_s[kept])
    if steps.min() < _DUPLICATE_STEP_RATIO * steps.max():
        kept = kept[np.append(steps >= _DUPLICATE_STEP_RATIO * _compute_local_median_step(steps), True)]
    return rows[kept]


def _check_time_unit(table: Table, times_s: Floats, unit: str) -> None:
    duration_s, step_s = times_s[-1] - times_s[0], np.median(np.diff(times_s))
    too_slow = duration_s > DURATION_RANGE_S[1] or step_s > MAX_STEP_S
    # Seconds read as milliseconds: the longest simulations would pass on duration, but not on their steps.
    too_fast = duration_s < DURATION_RANGE_S[0] or (
        duration_s < DURATION_RANGE_S[1] / 1000 and step_s < MAX_STEP_S / 1000
    )
    if too_slow or too_fast:
        likely = "ms" if too_slow else "s"
        remedy = f"time_unit is probably {likely}" if likely != unit else "Check time_unit and the position of 'time'"
        raise CcsnError(
            f"{table.location}: with time_unit {unit}, the waveform lasts {duration_s:.3g} s in steps of {step_s:.3g} "
            f"s. A supernova takes about 0.01 to 10 s, in steps of at most {MAX_STEP_S:g} s. {remedy}."
        )
