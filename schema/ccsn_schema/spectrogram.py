"""The format's spectrogram transform (arXiv:2601.01376, Sec. III.3), for NumPy and torch arrays."""

import sys
from functools import cache
from typing import Any, cast

import numpy as np
from ducc0 import fft
from numpy.typing import NDArray

from ccsn_schema.format.manifest import Spectrogram


@cache
def get_window(length: int) -> NDArray[np.float32]:
    hann = np.hanning(length + 1)[:-1]
    return (hann / np.linalg.norm(hann)).astype(np.float32)


def compute_power[Array](series: Array, settings: Spectrogram) -> Array:
    """|STFT|^2 under a periodic Hann window, with no padding, scaled so that unit white noise has mean 1.

    float32 (..., samples) -> (..., bins, frames), as a view of an array in which the bins are adjacent.
    """
    length, hop = settings.window_samples, settings.hop_samples
    window = get_window(length)
    data: Any = series
    if isinstance(data, np.ndarray):
        frames = np.lib.stride_tricks.sliding_window_view(data, length, axis=-1)[..., ::hop, :] * window
        spectra = fft.r2c(frames, axes=(-1,))
        parts = spectra.view(spectra.real.dtype)
    else:
        torch = sys.modules["torch"]
        spectra = torch.fft.rfft(data.unfold(-1, length, hop) * data.new_tensor(window))
        parts = torch.view_as_real(spectra).flatten(-2)
    parts *= parts
    return cast(Array, (parts[..., 0::2] + parts[..., 1::2]).mT)


def image[Array](series: Array, settings: Spectrogram) -> Array:
    """ln(power + power_floor): fixed constants, never scaled image by image. (..., samples) -> (..., bins, frames)."""
    values: Any = compute_power(series, settings)
    values += settings.power_floor
    return cast(Array, np.log(values, out=values) if isinstance(values, np.ndarray) else values.log_())
