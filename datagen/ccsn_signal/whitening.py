"""Whitening by a known PSD (arXiv:2605.21310, Eq. 4).

A whitened spectrum W is scaled so that noise has E|W|^2 = 1 in the band. Its samples are the orthonormal inverse real
FFT, so their variance is the band's fraction of the range from 0 Hz to the Nyquist frequency.
"""

import numpy as np
from numpy.typing import NDArray

from ccsn_signal.fft import Spectra
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.units import STRAIN_UNIT


def compute_whitening_filter(grid: FrequencyGrid, psd_per_hz: NDArray[np.float64]) -> Spectra:
    """Return sqrt(2 df / S(f)) in the band and 0 outside it, for the one-sided PSD S. [..., bins] -> [..., bins].

    Its product with a Fourier transform in STRAIN_UNIT / Hz is the whitened spectrum.
    """
    gain = np.zeros(psd_per_hz.shape, np.complex64)
    gain[..., grid.band] = STRAIN_UNIT * np.sqrt(2 * grid.delta_f_hz / psd_per_hz[..., grid.band])
    return gain


def convert_response_to_filter(grid: FrequencyGrid, response: NDArray[np.float64]) -> Spectra:
    """Scale a response such that whitened = irfft(response * rfft(strain)) like `compute_whitening_filter`."""
    return (STRAIN_UNIT * np.sqrt(grid.delta_f_hz * grid.sample_rate_hz) * response).astype(np.complex64)
