"""False-alarm rates and p-values from a time-slide background, as in Usman et al. 2016 (arXiv:1508.02357).

Both tables are sorted by descending `stat`. Each event counts as one more background event, whose weight is its entry
of `weights`, so that no rate is lower than the background can measure.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ccsn_schema.format.triggers import Table

Floats = NDArray[np.float64]


def count_louder(stats: Floats, background: Table) -> NDArray[np.intp]:
    """The number of background events that are at least as loud as each of `stats`."""
    return np.searchsorted(-background["stat"], -stats, side="right")


def compute_far(events: Table, weights: Floats, background: Table, background_livetime_s: float) -> Floats:
    """(louder background events + 1) / background livetime, in Hz."""
    cumulative = np.r_[0, np.cumsum(background["weight"], dtype=np.float64)]
    return (cumulative[count_louder(events["stat"], background)] + weights) / background_livetime_s


def compute_p_value(far_hz: Floats, livetime_s: float) -> Floats:
    """The probability that noise gives at least one event as loud in `livetime_s`."""
    return -np.expm1(-livetime_s * far_hz)


def compute_exclusive_far(
    events: Table,
    weights: Floats,
    background: Table,
    background_livetime_s: float,
    background_seconds: NDArray[np.int64],
    detectors: Sequence[str],
    half_width_s: float,
) -> tuple[Floats, NDArray[np.bool_]]:
    """Each event's rate against a background without the data within `half_width_s` of it, and whether it is a limit.

    A signal raises the background, since the slides pair it with noise. An event that is then louder than the whole
    background is treated as a signal, and stays removed for all quieter events. `background_seconds` are the sorted
    GPS seconds of the slides, whose livetime decreases with each removal.
    """
    neighbours = _find_neighbours(events["time"], background, detectors, half_width_s)
    louder_counts = count_louder(events["stat"], background)
    bounds = np.searchsorted(background_seconds, events["time"][:, None] - 0.5 + [-half_width_s, half_width_s])
    removed_fractions = np.diff(bounds)[:, 0] / len(background_seconds)
    detector_counts = sum(np.isfinite(events[f"time_{detector}"]) for detector in detectors)

    remaining = background["weight"].astype(np.float64)
    signal_count = checked_count = 0
    for own, louder_count in zip(neighbours, louder_counts, strict=True):
        if not np.isin(checked_count + np.flatnonzero(remaining[checked_count:louder_count]), own).all():
            break
        remaining[own] = 0
        signal_count, checked_count = signal_count + 1, louder_count

    louder_weights = np.r_[0, np.cumsum(remaining)][louder_counts]
    louder_weights -= [remaining[own[own < count]].sum() for own, count in zip(neighbours, louder_counts, strict=True)]
    earlier_fractions = np.r_[0, np.cumsum(removed_fractions)][np.minimum(np.arange(len(events)), signal_count)]
    kept_fractions = 1 - earlier_fractions - removed_fractions
    livetimes_s = background_livetime_s * np.where(kept_fractions > 0, kept_fractions, np.nan) ** detector_counts
    far_hz = (louder_weights + weights) / livetimes_s
    return far_hz, np.isclose(louder_weights, 0) & np.isfinite(far_hz)


def _find_neighbours(
    times: Floats, background: Table, detectors: Sequence[str], half_width_s: float
) -> list[NDArray[np.intp]]:
    """For each of `times`, the background events that use data within `half_width_s` of it in any detector."""
    neighbours = [np.zeros(0, np.intp)] * len(times)
    for detector in detectors:
        order = np.argsort(background[f"time_{detector}"])
        bounds = np.searchsorted(background[f"time_{detector}"][order], times[:, None] + [-half_width_s, half_width_s])
        neighbours = [np.union1d(own, order[first:stop]) for own, (first, stop) in zip(neighbours, bounds, strict=True)]
    return neighbours
