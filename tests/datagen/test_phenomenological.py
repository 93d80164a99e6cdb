"""Each component of the phenomenological source against its definition."""

import numpy as np
import pytest
from scipy import signal

from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.sources.phenomenological import PhenomenologicalSource
from ccsn_datagen.utils.random_streams import RandomStreams
from ccsn_signal.frequency_grid import FrequencyGrid

ET_GRID = FrequencyGrid(4096, 6144, (10, 2048))
FREQUENCY_HZ = np.fft.rfftfreq(6144, 1 / 4096)
NO_BOUNCE = {"no_bounce": 1, "with_bounce": 0, "bounce_only": 0}
BOUNCE_ONLY = {"no_bounce": 0, "with_bounce": 0, "bounce_only": 1}


def synthesize_waveforms(n, grid=ET_GRID, **prior):
    """Return the drawn parameters, and Fourier transforms in strain / Hz."""
    recipe = load_registry().resolve_recipe("test1", [("phenomenological", prior)])
    waveforms = PhenomenologicalSource(recipe.phenomenological, grid).sample_waveforms(
        RandomStreams(np.arange(n, dtype=np.uint64))
    )
    return waveforms, waveforms.synthesize_spectra(np.arange(n)).astype(complex) * 1e-22


def compute_h_rss(series, rate_hz=4096):
    return np.sqrt((series**2).sum(axis=(1, 2)) / rate_hz)


def transform_to_series(spectra, rate_hz=4096):
    return np.fft.irfft(spectra) * rate_hz


@pytest.mark.parametrize(
    "grid", [ET_GRID, FrequencyGrid(8192, 16384, (10, 4096)), FrequencyGrid(4096, 20970, (20, 2048))]
)
def test_h_rss_equals_the_draw_and_lies_in_the_first_second(grid):
    waveforms, spectra = synthesize_waveforms(50, grid, mix=NO_BOUNCE)
    rate_hz = int(grid.sample_rate_hz)
    np.testing.assert_allclose(
        compute_h_rss(transform_to_series(spectra, rate_hz)[..., :rate_hz], rate_hz), waveforms.h_rss, rtol=1e-3
    )
    power = np.abs(spectra) ** 2
    assert power[..., int(2000 / grid.delta_f_hz) :].sum() < 1e-8 * power.sum()


def test_pns_line_follows_frequency_track_and_window():
    pns = {"start_hz": 100, "end_hz": 1300, "bend": 1, "fwhm_hz": 40, "onset_s": 0.1, "duration_s": 0.8}
    _, spectra = synthesize_waveforms(
        300, mix=NO_BOUNCE, h_rss=1e-22, pns=pns, sasi={"probability": 0}, broadband={"energy_share": 0}
    )
    series, time_s = transform_to_series(spectra), np.arange(6144) / 4096
    phase = 2 * np.pi * (100 * time_s + 1800 * time_s**2 / 2 - 1200 * time_s**3 / 6)
    line = (np.abs(np.fft.fft(signal.hilbert(series) * np.exp(-1j * phase))) ** 2).mean(axis=(0, 1))
    offset_hz = np.fft.fftfreq(6144, 1 / 4096)
    assert np.average(offset_hz, weights=line) == pytest.approx(0, abs=0.5)
    assert np.sqrt(8 * np.log(2) * np.average(offset_hz**2, weights=line)) == pytest.approx(40, rel=0.03)
    window = np.interp(time_s, np.linspace(0.1, 0.9, 1001), signal.windows.tukey(1001, 0.5)) ** 2
    actual = np.cumsum((series**2).mean(axis=(0, 1)))
    np.testing.assert_allclose(actual / actual[-1], np.cumsum(window) / window.sum(), atol=0.015)


@pytest.mark.parametrize(("fraction", "degrees"), [(1, 45), (1, 0), (0.5, -20), (0, 45)])
def test_stokes_parameters_match_drawn_polarization(fraction, degrees):
    _, spectra = synthesize_waveforms(
        200,
        mix=NO_BOUNCE,
        h_rss=1e-22,
        polarised_fraction=fraction,
        ellipticity_deg=degrees,
        broadband={"energy_share": 0},
    )
    plus, cross = spectra[:, 0].ravel(), spectra[:, 1].ravel()
    total = np.vdot(plus, plus).real + np.vdot(cross, cross).real
    linear, circular = 2 * np.vdot(plus, plus).real / total - 1, 2 * np.vdot(plus, cross).imag / total
    angle = np.radians(2 * degrees)
    assert (linear, circular) == pytest.approx((fraction * np.cos(angle), fraction * np.sin(angle)), abs=0.05)


def test_sasi_has_drawn_energy_fraction_and_frequency():
    sasi = {"probability": 1, "energy_share": 0.3, "frequency_hz": 120, "fwhm_hz": 15}
    _, spectra = synthesize_waveforms(
        40, mix=NO_BOUNCE, sasi=sasi, pns={"start_hz": 700}, broadband={"energy_share": 0}
    )
    power, low = (np.abs(spectra) ** 2).sum(axis=1), FREQUENCY_HZ < 300
    np.testing.assert_allclose(power[:, low].sum(axis=1) / power.sum(axis=1), 0.3, atol=0.005)
    centres_hz = power[:, low] @ FREQUENCY_HZ[low] / power[:, low].sum(axis=1)
    assert centres_hz.mean() == pytest.approx(120, abs=2)


def test_broadband_component_has_drawn_slope_and_band():
    broadband = {"energy_share": 1, "top_hz": 1200, "slope": 0.7}
    _, spectra = synthesize_waveforms(100, mix=NO_BOUNCE, h_rss=1e-22, sasi={"probability": 0}, broadband=broadband)
    power, inside = (np.abs(spectra) ** 2).mean(axis=(0, 1)), (FREQUENCY_HZ > 50) & (FREQUENCY_HZ < 1150)
    assert np.polyfit(np.log(FREQUENCY_HZ[inside]), np.log(power[inside]), 1)[0] == pytest.approx(-0.7, abs=0.03)
    assert power[FREQUENCY_HZ > 1250].sum() < 1e-4 * power.sum()


def test_bounce_is_damped_sine_in_h_plus_only():
    waveforms, spectra = synthesize_waveforms(20, mix=BOUNCE_ONLY)
    assert not spectra[:, 1].any()
    after_s = np.maximum(np.arange(6144 * 32) / (4096 * 32) - 0.02, 0)
    for i in range(20):
        fine = -np.expm1(-after_s / 5e-4) * np.exp(-after_s / waveforms.decay_s[i])
        expected = np.fft.rfft(fine * np.sin(2 * np.pi * waveforms.bounce_hz[i] * after_s))[:3073] * (
            FREQUENCY_HZ >= 10
        )
        assert np.vdot(expected, spectra[i, 0]).real > 0.9999 * np.linalg.norm(expected) * np.linalg.norm(spectra[i, 0])
    expected = waveforms.bounce_h_rss * np.sin(waveforms.inclination) ** 2
    np.testing.assert_allclose(compute_h_rss(transform_to_series(spectra)), expected, rtol=1e-3)
