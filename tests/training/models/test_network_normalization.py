"""The correction of whitened strain for lines and drift, and the constants of detector pairs."""

from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.signal import resample, welch

from ccsn_training.models.network.detector_pairs import MAX_DELAY_SAMPLES, DetectorLayout
from ccsn_training.models.network.normalization import normalize_strain
from tests.support.generation import get_pycbc_detector
from tests.support.strain_files import make_burst

RATE_HZ, DURATION_S = 4096, 64
FREQUENCIES_HZ = np.arange(0, 2048.5, 0.5)
TIMES_S = np.arange(DURATION_S * RATE_HZ) / RATE_HZ
FLAT_PSD = np.full(len(FREQUENCIES_HZ), 1e-46)


@pytest.fixture
def noise():
    return np.random.default_rng(0).standard_normal(len(TIMES_S))


def normalize(series, psd=FLAT_PSD, sample_rate_hz=RATE_HZ, band_hz=(20, 2000)):
    data = normalize_strain(torch.tensor(series).float(), sample_rate_hz, FREQUENCIES_HZ, psd, band_hz)
    return data._replace(strain=data.strain.numpy(), noise_power=data.noise_power.numpy())


def compute_power_spectrum(series):
    """Return bins of 1 Hz, which are 1 for white noise of unit variance."""
    return welch(series[RATE_HZ:-RATE_HZ], RATE_HZ, nperseg=RATE_HZ)[1] * RATE_HZ / 2


def test_stationary_noise_is_unchanged_inside_the_band(noise):
    data = normalize(noise)
    assert np.corrcoef(data.strain, noise)[0, 1] > 0.975  # the band holds 96.7% of the variance
    assert compute_power_spectrum(data.strain)[30:1990].mean() == pytest.approx(1, abs=0.005)
    assert data.noise_power[20:2000].mean() == pytest.approx(1, abs=0.005)
    assert not data.noise_power[:20].any() and not data.noise_power[2000:].any()


def test_drift_and_a_wrong_scale_are_removed(noise):
    strain = normalize(3 * noise * (1 + 0.15 * np.sin(2 * np.pi * TIMES_S / 120))).strain
    np.testing.assert_allclose(strain.reshape(8, -1).var(1), 1980 / 2048, rtol=0.08)


@pytest.mark.parametrize("transient", ["loud burst", "gate"])
def test_transients_do_not_change_the_noise_level(noise, transient):
    changed = noise + make_burst(DURATION_S, RATE_HZ, 30.5, 1000, 300, 0.002)
    if transient == "gate":
        changed = np.where(abs(TIMES_S - 30.5) < 1, 0, noise)
    is_far = abs(TIMES_S - 30.5) > 2
    data, expected = normalize(changed), normalize(noise)
    assert data.strain[is_far].var() == pytest.approx(expected.strain[is_far].var(), rel=0.004)
    assert data.noise_power[100:500].mean() == pytest.approx(expected.noise_power[100:500].mean(), rel=0.004)


def test_lines_are_suppressed_whether_or_not_the_psd_shows_them(noise):
    psd = np.where(abs(FREQUENCIES_HZ - 500) < 5, 1e-42, FLAT_PSD)
    data = normalize(noise + 0.3 * np.sin(2 * np.pi * 331 * TIMES_S), psd)
    spectrum = compute_power_spectrum(data.strain)
    assert spectrum[330:333].max() < 1 and spectrum[498:503].max() < 0.02
    assert data.noise_power[498:503].max() < 0.001
    assert spectrum[260:320].mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("sample_rate_hz", [1024, 16384])
def test_the_sample_rate_does_not_matter(noise, sample_rate_hz):
    expected = normalize(noise, band_hz=(20, 480)).strain
    strain = normalize(resample(noise, DURATION_S * sample_rate_hz), FLAT_PSD, sample_rate_hz, (20, 480)).strain
    assert np.std((strain - expected)[RATE_HZ:-RATE_HZ]) < 0.03 * expected.std()


@pytest.mark.parametrize(("first", "second"), list(combinations(["H1", "L1", "V1", "K1", "E1", "E2"], 2)))
def test_delays_cover_the_light_travel_time(first, second):
    expected = get_pycbc_detector(first).light_travel_time_to_detector(get_pycbc_detector(second)) * RATE_HZ
    pair = DetectorLayout().get_pair(first, second)
    assert pair == DetectorLayout().get_pair(second, first)
    assert expected < pair.max_delay_samples <= MAX_DELAY_SAMPLES
    if not second.startswith("E"):
        assert pair.max_delay_samples < expected + 3
