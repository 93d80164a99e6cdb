"""Delays of any fraction of a sample, applied in the frequency domain."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ccsn_signal.fft import Spectra
from ccsn_signal.frequency_grid import FrequencyGrid

_FINE_BINS = 64


def compute_time_shift_factors(grid: FrequencyGrid, delay_s: NDArray[np.float64], gain: NDArray[np.float64]) -> Spectra:
    """Return gain * exp(-2 pi i f delay). [...] -> [..., bins]."""
    coarse, fine = compute_phase_ramps(grid, delay_s, gain)
    return (coarse[..., None] * fine[..., None, :]).reshape(*fine.shape[:-1], -1)[..., : grid.bins]


def compute_phase_ramps(
    grid: FrequencyGrid, delay_s: NDArray[np.float64], gain: NDArray[np.float64]
) -> tuple[Spectra, Spectra]:
    """Return a coarse and a fine ramp [..., n], whose flattened outer product is the time-shift factors.

    They need about a hundred sines per delay, and not one per bin.
    """
    cycles = delay_s[..., None] * _get_ramp_frequencies_hz(grid)
    phase = (-2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    phasors = np.empty(phase.shape, np.complex64)
    phasors.real, phasors.imag = np.cos(phase), np.sin(phase)
    return phasors[..., _FINE_BINS:].copy(), phasors[..., :_FINE_BINS] * gain[..., None].astype(np.float32)


@lru_cache
def _get_ramp_frequencies_hz(grid: FrequencyGrid) -> NDArray[np.float64]:
    return np.r_[:_FINE_BINS, : grid.bins : _FINE_BINS] * grid.delta_f_hz
