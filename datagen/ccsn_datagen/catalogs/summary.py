"""Summary statistics with which a user can verify that a waveform was read correctly."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ccsn_datagen.catalogs.curves.noise_curves import load_curve
from ccsn_datagen.catalogs.polarization import Floats, compute_polarization_weights
from ccsn_datagen.catalogs.waveform import CropSettings, Waveform
from ccsn_datagen.config.detectors import CurveSpec
from ccsn_signal.units import STRAIN_UNIT

SUMMARY_CROP = CropSettings(sample_rate_hz=4096, keep_s=None, lead_s=0.25, tail_s=0.25)
BAND_HZ = (10.0, 2048.0)
_MIN_DURATION_S = 8


@dataclass(frozen=True)
class WaveformSummary:
    """Statistics of a waveform at 10 kpc inside BAND_HZ, for an equatorial observer if the direction is free."""

    h_rss: float
    peak_hz: float  # Of the radiated energy, f^2 |h(f)|^2.
    snr_plus: float  # Optimal, in one ET-D interferometer with antenna factor 1.
    snr_cross: float


def compute_equatorial_strain(waveform: Waveform) -> Floats:
    """Return (h+, hx) [2, samples] at 10 kpc, from inclination pi/2 and azimuth 0."""
    strain: Floats = compute_polarization_weights(waveform.kind, np.pi / 2, 0)[0] @ waveform.basis * STRAIN_UNIT
    return strain


def summarize_waveform(waveform: Waveform) -> WaveformSummary:
    """Measure a waveform that was prepared with SUMMARY_CROP."""
    rate_hz = SUMMARY_CROP.sample_rate_hz
    samples = max(round(_MIN_DURATION_S * rate_hz), 1 << waveform.basis.shape[1].bit_length())
    psd = _load_et_psd(samples)
    frequencies_hz = np.fft.rfftfreq(samples, 1 / rate_hz)[psd > 0]
    power = abs(np.fft.rfft(compute_equatorial_strain(waveform), samples)[:, psd > 0] / rate_hz) ** 2 * (
        rate_hz / samples
    )
    snr_plus, snr_cross = np.sqrt(4 * (power / psd[psd > 0]).sum(axis=1))
    peak_hz = frequencies_hz[(frequencies_hz**2 * power.sum(axis=0)).argmax()]
    return WaveformSummary(np.sqrt(2 * power.sum()), peak_hz, snr_plus, snr_cross)


@cache
def _load_et_psd(samples: int) -> Floats:
    curve = CurveSpec(name="EinsteinTelescopeP1600143")
    return load_curve(curve, SUMMARY_CROP.sample_rate_hz / samples, samples // 2 + 1, BAND_HZ).psd_per_hz
