"""Clusters triggers into events."""

import numpy as np
from numpy.typing import NDArray


def find_cluster_peaks(
    shifts: NDArray[np.int32], times: NDArray[np.float64], stats: NDArray[np.float32], window_s: float
) -> NDArray[np.intp]:
    """The indices of the triggers with no louder one of their slide within `window_s`. Of equals, the first."""
    order = np.lexsort((times, shifts))
    shifts, times, stats = shifts[order], times[order], stats[order]
    is_peak = np.ones(len(order), bool)
    for lag in range(1, len(order)):
        is_near = (shifts[lag:] == shifts[:-lag]) & (times[lag:] - times[:-lag] <= window_s)
        if not is_near.any():
            break
        is_later_louder = stats[lag:] > stats[:-lag]
        is_peak[:-lag] &= ~(is_near & is_later_louder)
        is_peak[lag:] &= ~(is_near & ~is_later_louder)
    return order[is_peak]
