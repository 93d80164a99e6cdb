"""Time, duration, frequency and SNR of a burst, from its excess power. For models that give only a score."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage, special

from ccsn_search.models.base import Arrays

_FRAME_S = 1 / 32
_SMOOTHING_PIXELS = 3
_INDEPENDENT_PIXEL_COUNT = 4  # in a neighbourhood of one detector; adjacent pixels are correlated
_FALSE_SELECTION_PROBABILITY = 1e-6
_MIN_SHARE_OF_PEAK = 1e-3  # keeps the spectral leakage of a very loud burst out of the moments


def estimate_burst_parameters(windows: NDArray[np.float32], sample_rate_hz: int) -> Arrays:
    """Moments of the pixels whose neighbourhood has significant power, or else of the loudest neighbourhood.

    `windows` is whitened strain [n, detectors, samples]. Duration and bandwidth are standard deviations. The SNR
    counts the selected pixels only, so it is too low for a faint, extended signal.
    """
    hop = max(1, min(round(_FRAME_S * sample_rate_hz), windows.shape[-1]) // 2)
    taper = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)).astype(np.float32)  # overlapping squares sum to 1
    frames = sliding_window_view(windows, 2 * hop, axis=-1)[..., ::hop, :]
    excess = np.abs(fft.rfft(frames * taper)) ** 2 / hop - 1  # [n, detectors, times, frequencies]
    smoothed = ndimage.uniform_filter(excess.mean(axis=1), _SMOOTHING_PIXELS, mode="constant", axes=(1, 2))
    peak = smoothed.max(axis=(1, 2), keepdims=True)
    shape = _INDEPENDENT_PIXEL_COUNT * windows.shape[1]
    noise_threshold = special.gammainccinv(shape, _FALSE_SELECTION_PROBABILITY) / shape - 1
    is_selected = smoothed >= np.minimum(np.maximum(noise_threshold, _MIN_SHARE_OF_PEAK * peak), peak)
    excess *= is_selected[:, None]
    weights = np.maximum(excess, 0, dtype=np.float64) + 1e-9 * is_selected[:, None]
    times_s = hop * np.arange(1, frames.shape[-2] + 1) / sample_rate_hz
    _, duration_s = _compute_moments(times_s, weights.sum(axis=(1, 3)))
    frequency_hz, bandwidth_hz = _compute_moments(fft.rfftfreq(2 * hop, 1 / sample_rate_hz), weights.sum(axis=(1, 2)))
    return {
        "time_s": _compute_moments(times_s, weights.sum(axis=3))[0],
        "snr": np.sqrt(np.maximum(excess.sum(axis=(2, 3)), 0)),
        "duration_s": duration_s,
        "frequency_hz": frequency_hz,
        "bandwidth_hz": bandwidth_hz,
    }


def _compute_moments(
    values: NDArray[np.float64], weights: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The weighted mean and standard deviation of `values` [m], for each row of `weights` [..., m]."""
    weights = weights / weights.sum(axis=-1, keepdims=True)
    mean = weights @ values
    return mean, np.sqrt(np.maximum(weights @ values**2 - mean**2, 0))
