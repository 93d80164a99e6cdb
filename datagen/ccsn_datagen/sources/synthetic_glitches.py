"""Analytic models of the glitch kinds that gengli lacks, in the whitened domain and at an arbitrary amplitude.

The parameter ranges are our choice. They are wider than the published glitch classes, and are not fitted to data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.utils.random_streams import RandomStreams

FloatArray = NDArray[np.float64]

_LOWEST_HZ = 20.0
_TAPER_FRACTION = 0.4


def _map_to_log_range(unit: FloatArray, low: float | FloatArray, high: float | FloatArray) -> FloatArray:
    return low * (high / low) ** unit


@dataclass(frozen=True)
class GlitchSynthesizer:
    """Makes one glitch [rows, sample_count] for each row of `streams`, with its frequency inside `band_hz`."""

    streams: RandomStreams
    sample_count: int
    sample_rate_hz: float
    band_hz: tuple[float, float]

    @cached_property
    def times_s(self) -> FloatArray:
        """[rows, sample_count], from each glitch's centre, which lies in the middle 40% of the series."""
        center = self.sample_count * (0.3 + 0.4 * self.streams.sample_uniform("glitch time", 1).T)
        return (np.arange(self.sample_count) - center) / self.sample_rate_hz

    def synthesize(self, kind: str) -> NDArray[np.float32]:
        from scipy.signal.windows import tukey  # importing scipy.signal would double the start-up of every build

        return (_GENERATORS[kind](self) * tukey(self.sample_count, _TAPER_FRACTION)).astype(np.float32)

    def make_sine_gaussians(self) -> FloatArray:
        """Quality factors of 1 to 30."""
        frequency_unit, quality_unit, phase_unit = self._draw_uniform(3)
        cycles = self._map_to_frequency_hz(frequency_unit) * self.times_s
        envelope = np.exp(-2 * (np.pi * cycles / _map_to_log_range(quality_unit, 1, 30)) ** 2)
        return envelope * np.cos(2 * np.pi * (cycles + phase_unit))

    def make_scattered_light(self) -> FloatArray:
        """Arches of 0.7 to 4 s that peak at 1.2 to 3.5 times the band's lower edge, with two weaker harmonics."""
        peak_unit, period_unit, decay_unit, phase_unit = self._draw_uniform(4)
        peak_hz = self._get_frequency_range_hz()[0] * _map_to_log_range(peak_unit, 1.2, 3.5)
        period_s = _map_to_log_range(period_unit, 0.7, 4)
        cycles = peak_hz * period_s / np.pi * np.sin(np.pi * self.times_s / period_s)
        harmonics = np.arange(1, 4)[:, None, None]
        amplitudes = (0.7 * decay_unit) ** (harmonics - 1)
        series: FloatArray = (amplitudes * np.cos(2 * np.pi * harmonics * (cycles + phase_unit))).sum(axis=0)
        return series

    def make_noise_bursts(self) -> FloatArray:
        """Gaussian noise with a relative bandwidth of 0.1 to 0.8, under a Gaussian envelope of 10 to 400 ms."""
        frequency_unit, width_unit, duration_unit = self._draw_uniform(3)
        spectra = self._compute_log_normal_spectra(frequency_unit, _map_to_log_range(width_unit, 0.1, 0.8))
        noise = self.streams.sample_complex_normal("glitch noise", 1, spectra.shape[1])[:, 0]
        envelope = np.exp(-((self.times_s / _map_to_log_range(duration_unit, 0.01, 0.4)) ** 2) / 2)
        return envelope * np.fft.irfft(spectra * noise, self.sample_count)

    def make_drifting_lines(self) -> FloatArray:
        """Tones that drift by 1 to 3,000 Hz/s, under a Gaussian envelope of 50 ms to 1 s. Fast ones are whistles."""
        frequency_unit, drift_unit, sign_unit, duration_unit, phase_unit = self._draw_uniform(5)
        frequency_hz = _map_to_log_range(frequency_unit, *self._get_frequency_range_hz())
        drift_hz_per_s = np.sign(sign_unit - 0.5) * _map_to_log_range(drift_unit, 1, 3000)
        envelope = np.exp(-((self.times_s / _map_to_log_range(duration_unit, 0.05, 1)) ** 2) / 2)
        cycles = (frequency_hz + drift_hz_per_s * self.times_s / 2) * self.times_s
        return envelope * np.cos(2 * np.pi * (cycles + phase_unit))

    def make_impulses(self) -> FloatArray:
        """Broadband pulses with up to 20 ms of dispersion, and a narrow notch whose ringing mimics whitening."""
        frequency_unit, width_unit, dispersion_unit, notch_unit, phase_unit = self._draw_uniform(5)
        frequencies_hz = np.fft.rfftfreq(self.sample_count, 1 / self.sample_rate_hz)
        spectra = self._compute_log_normal_spectra(frequency_unit, _map_to_log_range(width_unit, 0.3, 1.5))
        spectra *= 1 - np.exp(-(((frequencies_hz - self._map_to_frequency_hz(notch_unit)) / 2) ** 2))
        dispersion_cycles = (2 * dispersion_unit - 1) ** 3 * np.log1p(frequencies_hz / 50)
        cycles = phase_unit + dispersion_cycles + frequencies_hz * self.times_s[:, :1]
        return np.fft.irfft(spectra * np.exp(2j * np.pi * cycles), self.sample_count)

    def _draw_uniform(self, count: int) -> FloatArray:
        """[count, rows, 1]."""
        return self.streams.sample_uniform("glitch shape", count)[..., None]

    def _get_frequency_range_hz(self) -> tuple[float, float]:
        high_hz = 0.9 * min(self.band_hz[1], self.sample_rate_hz / 2)
        return min(max(self.band_hz[0], _LOWEST_HZ), high_hz), high_hz

    def _map_to_frequency_hz(self, unit: FloatArray) -> FloatArray:
        """Half of the values lie in the lowest third of the band's octaves, since most recorded glitches are low."""
        return _map_to_log_range(unit**1.6, *self._get_frequency_range_hz())

    def _compute_log_normal_spectra(self, frequency_unit: FloatArray, log_width: FloatArray) -> FloatArray:
        frequencies_hz = np.fft.rfftfreq(self.sample_count, 1 / self.sample_rate_hz).clip(min=1e-3)
        return np.exp(-((np.log(frequencies_hz / self._map_to_frequency_hz(frequency_unit)) / log_width) ** 2) / 2)


_GENERATORS: dict[str, Callable[[GlitchSynthesizer], FloatArray]] = {
    "sine_gaussian": GlitchSynthesizer.make_sine_gaussians,
    "scattered_light": GlitchSynthesizer.make_scattered_light,
    "noise_burst": GlitchSynthesizer.make_noise_bursts,
    "drifting_line": GlitchSynthesizer.make_drifting_lines,
    "impulse": GlitchSynthesizer.make_impulses,
}
