"""Orthonormal single-precision FFTs along the last axis, from ducc0, which is twice as fast as NumPy or SciPy."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ducc0 import fft
from numpy.typing import NDArray

Series = NDArray[np.float32]
Spectra = NDArray[np.complex64]

# With 16 or more series per call, ducc0's SIMD buffers exceed the CPU cache and it is four times slower.
_SERIES_PER_CALL = 8


def find_fast_length(samples: float) -> int:
    """Return the smallest even length of at least `samples` that has no prime factor above 5."""
    return next(n for n in itertools.count(2 * math.ceil(samples / 2 - 1e-9), 2) if pow(30, 32, n) == 0)


def _apply_transform(
    transform: Callable[..., object], values: NDArray[Any], length: int, dtype: type, out: NDArray[Any] | None = None
) -> NDArray[Any]:
    inputs = values.reshape(-1, values.shape[-1])
    out = np.empty((len(inputs), length), dtype) if out is None else out.reshape(-1, length, copy=False)
    for first in range(0, len(inputs), _SERIES_PER_CALL):
        chunk = slice(first, first + _SERIES_PER_CALL)
        transform(inputs[chunk], axes=(1,), inorm=1, out=out[chunk])
    return out.reshape(*values.shape[:-1], length)


def _pad_with_zeros(values: NDArray[Any], length: int) -> NDArray[Any]:
    out = np.empty((*values.shape[:-1], length), values.dtype)
    out[..., : values.shape[-1]] = values[..., :length]
    out[..., values.shape[-1] :] = 0
    return out


def irfft(spectra: Spectra, samples: int, out: Series | None = None) -> Series:
    """Inverse real FFT, [..., samples // 2 + 1] -> [..., samples]."""
    return _apply_transform(partial(fft.c2r, lastsize=samples, forward=False), spectra, samples, np.float32, out)


def ifft(spectra: Spectra, samples: int) -> Spectra:
    """Inverse FFT after zero padding, [..., bins] -> [..., samples]."""
    return _apply_transform(partial(fft.c2c, forward=False), _pad_with_zeros(spectra, samples), samples, np.complex64)


def compute_fourier_transform(series: Series, sample_rate_hz: float, length: int) -> Spectra:
    """Return the continuous transform, dt * DFT, after zero padding. [..., samples] -> [..., length // 2 + 1]."""
    spectra = _apply_transform(fft.r2c, _pad_with_zeros(series, length), length // 2 + 1, np.complex64)
    spectra.view(np.float32)[...] *= math.sqrt(length) / sample_rate_hz
    return spectra
