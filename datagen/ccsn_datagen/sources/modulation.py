"""Kernels for the windows and carriers of phenomenological signals. Each makes one pass over a row."""

import math

import numpy as np
from numpy.typing import NDArray

from ccsn_signal.fft import Series, Spectra
from ccsn_signal.kernels.jit import compile_helper, compile_kernel

Floats = NDArray[np.float64]

_QUARTER, _HALF = np.float32(0.25), np.float32(0.5)
_SINE_COEFFICIENTS = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(6)], np.float32)


@compile_helper
def _compute_sine(cycles: float | np.float32) -> np.float32:
    """Return sin(2 pi cycles) for |cycles| <= 1/4 in float32. Unlike `math.sin`, a Taylor series is vectorized."""
    angle = np.float32(cycles) * np.float32(2 * math.pi)
    x2, c = angle * angle, _SINE_COEFFICIENTS
    x4 = x2 * x2  # Estrin's scheme has a shorter dependency chain than Horner's
    return angle * (c[0] + c[1] * x2 + x4 * (c[2] + c[3] * x2) + x4 * x4 * (c[4] + c[5] * x2))


@compile_kernel("(f8[::1], f8[::1], f8[::1], f8, f4[:, ::1])")
def fill_tukey_windows(time_s: Floats, onset_s: Floats, duration_s: Floats, alpha: float, out: Series) -> None:
    """Set `out` [rows, samples] to windows that taper over the fraction `alpha` of each duration."""
    for row in range(len(out)):
        half_s = duration_s[row] / 2
        center_s, cycles_per_s = onset_s[row] + half_s, 0.25 / (alpha * half_s)
        for n in range(len(time_s)):
            sine = _compute_sine(min(max((half_s - abs(time_s[n] - center_s)) * cycles_per_s, 0.0), 0.25))
            out[row, n] = sine * sine


@compile_kernel("(f8[::1], f8[:, ::1], f4[:, ::1], c8[:, :, ::1], f4[:, :, ::1])")
def modulate_carriers(time_s: Floats, coefficients: Floats, window: Series, envelope: Spectra, out: Series) -> None:
    """Set `out` [rows, 2, samples] to window Re(envelope exp(2 pi i phase)).

    `coefficients` [rows, 3] multiply t, t^2 and t^3 to give the phase in cycles, which is reduced in float64.
    """
    for row in range(len(out)):
        linear, quadratic, cubic = coefficients[row, 0], coefficients[row, 1], coefficients[row, 2]
        for n in range(len(time_s)):
            cycles = ((cubic * time_s[n] + quadratic) * time_s[n] + linear) * time_s[n]
            phase = np.float32(cycles - np.rint(cycles))
            cosine = window[row, n] * _compute_sine(_QUARTER - abs(phase))
            sine = window[row, n] * _compute_sine(max(min(phase, _HALF - phase), -_HALF - phase))
            plus, cross = envelope[row, 0, n], envelope[row, 1, n]
            out[row, 0, n] = plus.real * cosine - plus.imag * sine
            out[row, 1, n] = cross.real * cosine - cross.imag * sine
