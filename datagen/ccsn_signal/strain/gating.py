"""Gates: very loud transients in whitened strain are scaled down, so that they cannot swamp what follows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccsn_signal.strain.segments import find_true_runs, pad_segments

_PADDING_S = 0.125
_TAPER_S = 0.25


class Gate(NamedTuple):
    detector: str
    start_gps: float
    end_gps: float
    peak_sigma: float


def apply_gates(samples: NDArray[np.float32], sample_rate_hz: int, threshold: float) -> list[tuple[int, int, float]]:
    """Scale each transient above `threshold` down to it, in place. Returns each gate's (first, stop, peak).

    A transient is scaled and not zeroed, because a nearby supernova is such a transient too and must still be found.
    """
    magnitude = np.abs(samples)
    taper_count = round(_TAPER_S * sample_rate_hz)
    gates = []
    for start, end in pad_segments(find_true_runs(magnitude > threshold).tolist(), _PADDING_S * sample_rate_hz):
        first, stop = max(int(start), 0), min(int(end), len(samples))
        peak = float(magnitude[first:stop].max())
        indices = np.arange(max(first - taper_count, 0), min(stop + taper_count, len(samples)))
        distance = np.maximum(np.maximum(first - indices, indices - stop + 1), 0) / taper_count
        samples[indices] *= (threshold / peak) ** (np.cos(np.pi / 2 * distance) ** 2)
        gates.append((first, stop, peak))
    return gates
