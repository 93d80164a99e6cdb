"""Synthetic strain in the GWOSC HDF5 layout, written without the product's code."""

from pathlib import Path

import h5py
import numpy as np

START_GPS = 1_400_000_000
QUALITY_BITS = (  # nine, in another order than the seven of O1 to O3
    *("DATA", "STOCH_CAT1", "CW_CAT1", "CBC_CAT1", "CBC_CAT2", "CBC_CAT3", "BURST_CAT1", "BURST_CAT2", "BURST_CAT3"),
)
INJECTION_BITS = ("NO_CBC_HW_INJ", "NO_BURST_HW_INJ", "NO_DETCHAR_HW_INJ", "NO_CW_HW_INJ", "NO_STOCH_HW_INJ")
BULK_GAPS = ((0, 100), (1500, 1501), (3000, 3200), (3210, 3300))  # in seconds from the file's start
BULK_GLITCH_S = 2000.3


def compute_model_psd(frequencies_hz):
    """A PSD in 1/Hz like Advanced LIGO's: a seismic wall, a minimum near 100 Hz, and shot noise."""
    frequencies_hz = np.maximum(frequencies_hz, 9.0)
    return 1.6e-47 * ((25 / frequencies_hz) ** 14 + (45 / frequencies_hz) ** 4 + 1 + (frequencies_hz / 450) ** 2)


def color(whitened, sample_rate_hz):
    """Turn unit-variance white samples into strain with the model PSD. The L2 norm of a signal becomes its SNR."""
    frequencies_hz = np.fft.rfftfreq(len(whitened), 1 / sample_rate_hz)
    gain = np.sqrt(compute_model_psd(frequencies_hz) * sample_rate_hz / 2)
    return np.fft.irfft(np.fft.rfft(whitened) * gain, len(whitened))


def make_burst(duration_s, sample_rate_hz, time_s, snr, frequency_hz=150.0, width_s=0.01):
    """A whitened sine-Gaussian with the L2 norm `snr`."""
    samples = np.zeros(round(duration_s * sample_rate_hz))
    indices = np.arange(*(round((time_s + side * 6 * width_s) * sample_rate_hz) for side in (-1, 1)))
    times_s = indices / sample_rate_hz - time_s
    burst = np.exp(-((times_s / width_s) ** 2)) * np.cos(2 * np.pi * frequency_hz * times_s)
    samples[indices] = burst * snr / np.linalg.norm(burst)
    return samples


def make_strain(duration_s, sample_rate_hz=1024, seed=0, bursts=()):
    """Gaussian noise with the model PSD. Each of `bursts` is (time_s, snr), optionally with frequency_hz, width_s."""
    whitened = np.random.default_rng(seed).standard_normal(round(duration_s * sample_rate_hz))
    for burst in bursts:
        whitened += make_burst(duration_s, sample_rate_hz, *burst)
    return color(whitened, sample_rate_hz)


def write_gwosc_file(directory, detector, samples, sample_rate_hz=1024, start_gps=START_GPS, gaps=(), failed=None):
    """`gaps` become NaN with DATA unset; `failed` maps bit names to intervals. Both in seconds from `start_gps`."""
    samples = np.array(samples)
    duration_s = len(samples) // sample_rate_hz
    for start, end in gaps:
        samples[start * sample_rate_hz : end * sample_rate_hz] = np.nan
    failed = {"DATA": gaps, "NO_CW_HW_INJ": [(0, duration_s)], **(failed or {})}
    path = Path(directory) / f"{detector[0]}-{detector}_TEST-{start_gps}-{duration_s}.hdf5"
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["meta/Detector"] = detector
        file["strain/Strain"] = samples
        file["strain/Strain"].attrs.update(Xstart=start_gps, Xspacing=1 / sample_rate_hz, Npoints=len(samples))
        for prefix, bit_names in (("quality/simple/DQ", QUALITY_BITS), ("quality/injections/Inj", INJECTION_BITS)):
            mask = np.full(duration_s, 2 ** len(bit_names) - 1, np.uint32)
            for bit, name in enumerate(bit_names):
                for start, end in failed.get(name, ()):
                    mask[start:end] &= ~np.uint32(1 << bit)
            file[f"{prefix}mask"] = mask
            file[f"{prefix}mask"].attrs.update(Xstart=start_gps, Xspacing=1.0, Npoints=duration_s)
            file[f"{prefix}Shortnames"] = np.array(bit_names, "S")
    return path


def write_bulk_file(directory, detector, sample_rate_hz=1024, seed=0):
    """4096 s with `BULK_GAPS`, nine quality bits and a glitch of SNR 1000 at `BULK_GLITCH_S`."""
    samples = make_strain(4096, sample_rate_hz, seed, [(BULK_GLITCH_S, 1000)])
    return write_gwosc_file(directory, detector, samples, sample_rate_hz, gaps=BULK_GAPS)
