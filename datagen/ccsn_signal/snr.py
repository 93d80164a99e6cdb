"""The optimal signal-to-noise ratio (SNR) and the root-sum-square amplitude of spectra."""

import numpy as np
from numpy.typing import NDArray

from ccsn_signal.fft import Spectra


def compute_energy(spectra: Spectra) -> NDArray[np.float64]:
    """Return sum |X|^2 over the last axis. [..., bins] -> [...]."""
    components = spectra.view(np.float32)
    return np.vecdot(components, components).astype(np.float64)


def compute_squared_snr(whitened: Spectra) -> NDArray[np.float64]:
    """Return the squared optimal SNR, 4 int |h(f)|^2 / S(f) df = 2 sum |W|^2. [..., bins] -> [...].

    It equals the sum of the squared whitened samples. The squared network SNR is its sum over detectors.
    """
    return 2 * compute_energy(whitened)


def compute_squared_h_rss(spectra: Spectra, delta_f_hz: float) -> NDArray[np.float64]:
    """Return int (h+^2 + hx^2) dt from Fourier transforms, by Parseval's theorem. [rows, ..., bins] -> [rows]."""
    return 2 * delta_f_hz * compute_energy(spectra).reshape(len(spectra), -1).sum(axis=1)
