"""Glitch morphologies that no recipe can generate, so that no model is trained on them. They are our own choice.

Each function returns a whitened waveform of any amplitude at the times `time_s`, which are centred on 0.
"""

import h5py
import numpy as np
from scipy import fft, signal

DURATION_S = 4
SNR_RANGE = (6, 300)
BAND_HZ = (24, 2000)
_PSD_DURATION_S = 256


def draw_log_uniform(generator, low, high):
    return np.exp(generator.uniform(np.log(low), np.log(high)))


def draw_whistle(generator, time_s):
    """A beat note whose frequency falls to a minimum and rises again."""
    width_s = draw_log_uniform(generator, 0.05, 0.5)
    frequency_hz = generator.uniform(50, 600) + generator.uniform(100, 600) * np.abs(time_s) / width_s
    phase = 2 * np.pi * np.cumsum(frequency_hz) * (time_s[1] - time_s[0])
    return np.sin(phase) * np.exp(-((time_s / width_s) ** 4))


def draw_tomte(generator, time_s):
    """A cusp, whose power-law spectrum gives a triangle in the time-frequency plane."""
    return np.exp(-np.abs(time_s) / draw_log_uniform(generator, 0.001, 0.02))


def draw_pulse_train(generator, time_s):
    """Two to six Ricker pulses within 1.5 s."""
    centres_s = generator.uniform(-0.75, 0.75, (generator.integers(2, 7), 1))
    squared_phase = (np.pi * draw_log_uniform(generator, 60, 600) * (time_s - centres_s)) ** 2
    return ((1 - 2 * squared_phase) * np.exp(-squared_phase)).sum(axis=0)


def draw_dropout(generator, time_s):
    """Two opposite step discontinuities."""
    return (np.abs(time_s) < draw_log_uniform(generator, 0.002, 0.3)).astype(float)


def draw_harmonic_comb(generator, time_s):
    """Three to eight harmonics that start abruptly and decay together."""
    harmonics = np.arange(1, generator.integers(4, 10))[:, None]
    cycles = harmonics * generator.uniform(40, 200) * time_s + generator.uniform(size=harmonics.shape)
    envelope = (time_s > 0) * np.exp(-np.abs(time_s) / draw_log_uniform(generator, 0.02, 0.3))
    return np.sin(2 * np.pi * cycles).sum(axis=0) * envelope


MORPHOLOGIES = (draw_whistle, draw_tomte, draw_pulse_train, draw_dropout, draw_harmonic_comb)


def add_glitches(path, mean_interval_s, generator):
    """Add a Poisson process of glitches to a GWOSC HDF5 file of stationary noise, in place."""
    with h5py.File(path, "r+") as file:
        strain = file["strain/Strain"]
        sample_rate_hz = round(1 / strain.attrs["Xspacing"])
        sample_count = DURATION_S * sample_rate_hz
        time_s = np.arange(sample_count) / sample_rate_hz - DURATION_S / 2
        frequencies_hz, psd = signal.welch(
            strain[: _PSD_DURATION_S * sample_rate_hz], sample_rate_hz, nperseg=sample_count
        )
        in_band = (frequencies_hz >= BAND_HZ[0]) & (frequencies_hz < BAND_HZ[1])
        coloring, taper = np.sqrt(psd * sample_rate_hz / 2), signal.windows.tukey(sample_count, 0.25)
        glitch_count = generator.poisson(len(strain) / sample_rate_hz / mean_interval_s)
        for first in generator.integers(len(strain) - sample_count, size=glitch_count):
            spectrum = fft.rfft(generator.choice(MORPHOLOGIES)(generator, time_s)) * in_band
            spectrum *= draw_log_uniform(generator, *SNR_RANGE) / np.linalg.norm(fft.irfft(spectrum))
            strain[first : first + sample_count] += fft.irfft(spectrum * coloring) * taper
