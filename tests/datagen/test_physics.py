"""Generated rows against PyCBC, bilby, SciPy and closed forms."""

import sys
from unittest.mock import patch

import numpy as np
import pytest
from scipy import signal, stats

from ccsn_datagen.utils.random_streams import RandomStreams
from tests.support.generation import generate_rows, get_pycbc_detector, plan_recipe, synthesize_polarizations

SAMPLE_RATE_HZ = 4096


def compute_row_norms(rows):
    return np.sqrt(np.square(rows, dtype=float).sum(axis=(1, 2)))


def load_pycbc_psd(name, samples, low_hz):
    import pycbc.psd

    return pycbc.psd.from_string(name, samples // 2 + 1, SAMPLE_RATE_HZ / samples, low_hz)


def whiten_with_psd(strain, psd):
    """arXiv:2605.21310, Eq. 4."""
    scale = np.sqrt(SAMPLE_RATE_HZ * np.where(psd > 0, psd, np.inf) / 2)
    return np.fft.irfft(np.fft.rfft(strain) / scale, len(strain))


def project_with_pycbc(generator, part, rows, i, name, delay_s):
    from pycbc.types import TimeSeries
    from pycbc.waveform.utils import apply_fseries_time_shift

    (plus, cross), first_s = synthesize_polarizations(generator, part, rows, i)
    f_plus, f_cross = get_pycbc_detector(name).antenna_pattern(
        *(rows[key][i] for key in ("ra", "dec", "psi", "gps_time"))
    )
    strain = TimeSeries(f_plus * plus + f_cross * cross, delta_t=1 / SAMPLE_RATE_HZ)
    strain.resize(generator.plan.samples)
    return apply_fseries_time_shift(strain.to_frequencyseries(), first_s + delay_s)


@pytest.mark.parametrize("name", ["test1", "test2"])
def test_injections_and_snrs_match_a_row_by_row_pycbc_calculation(name, request):
    from pycbc.filter import sigma

    if name == "test2":
        request.getfixturevalue("catalog_dir")
    generator = plan_recipe(name, min_snr=0)
    rows = generate_rows(generator, "signal", 30)
    psd = load_pycbc_psd("EinsteinTelescopeP1600143", 6144, 10)
    for i in range(30):
        spectra = [project_with_pycbc(generator, "signal", rows, i, channel, 0) for channel in generator.plan.detectors]
        expected = np.array([whiten_with_psd(spectrum.to_timeseries().numpy(), psd.numpy()) for spectrum in spectra])
        assert np.linalg.norm(rows["signal"][i] - expected) < 1e-3 * np.linalg.norm(expected)
        snr = np.linalg.norm([sigma(spectrum, psd, low_frequency_cutoff=10) for spectrum in spectra])
        assert rows["network_snr"][i] == pytest.approx(snr, rel=1e-3)
    np.testing.assert_allclose(compute_row_norms(rows["signal"]), rows["network_snr"], rtol=1e-4)
    np.testing.assert_array_equal(np.abs(rows["signal"]).max(axis=(1, 2)), rows["peak_amplitude"])


@pytest.mark.parametrize("part", ["rotational", "neutrino"])
def test_four_detector_injections_match_pycbc_delays_and_bilby_snrs(part, catalog_dir):
    with patch.object(sys, "argv", sys.argv[:1]):
        from bilby.gw.detector import PowerSpectralDensity, get_empty_interferometer

    generator = plan_recipe("hlvk-train")
    rows, samples = generate_rows(generator, part, 6), generator.plan.samples
    virgo = load_pycbc_psd("AdVDesignSensitivityP1200087", 2 * samples, 15)
    curves = {
        "H1": PowerSpectralDensity(psd_file="aLIGO_ZERO_DET_high_P_psd.txt"),
        "L1": PowerSpectralDensity(psd_file="aLIGO_ZERO_DET_high_P_psd.txt"),
        "V1": PowerSpectralDensity(frequency_array=virgo.sample_frequencies.numpy()[:-1], psd_array=virgo.numpy()[:-1]),
        "K1": PowerSpectralDensity(psd_file="KAGRA_design_psd.txt"),
    }
    for i in range(6):
        snr_squared = 0
        for index, (name, curve) in enumerate(curves.items()):
            site = get_empty_interferometer(name)
            site.power_spectral_density = curve
            site.set_strain_data_from_zero_noise(sampling_frequency=SAMPLE_RATE_HZ, duration=samples / SAMPLE_RATE_HZ)
            delay_s = get_pycbc_detector(name).time_delay_from_earth_center(
                rows["ra"][i], rows["dec"][i], rows["gps_time"][i]
            )
            spectrum = project_with_pycbc(generator, part, rows, i, name, delay_s)
            snr_squared += site.optimal_snr_squared(spectrum.numpy()).real
            expected = whiten_with_psd(
                spectrum.to_timeseries().numpy(), np.where(site.frequency_mask, site.power_spectral_density_array, 0)
            )
            actual = rows["signal"][i, index]
            assert actual @ expected > 0.995 * np.linalg.norm(actual) * np.linalg.norm(expected)
        assert rows["network_snr"][i] == pytest.approx(np.sqrt(snr_squared), rel=0.01)
    np.testing.assert_allclose(compute_row_norms(rows["signal"]), rows["network_snr"], rtol=1e-3)


@pytest.mark.parametrize(("name", "part"), [("test2", "signal"), ("hlvk-train", "neutrino"), ("test1", "signal")])
def test_signals_are_not_truncated_or_wrapped(name, part, catalog_dir):
    clean = generate_rows(plan_recipe(name), part, 100)["signal"]
    edges = np.concatenate([clean[..., :100], clean[..., -100:]], axis=2)
    assert (compute_row_norms(edges) / compute_row_norms(clean)).max() < 0.02


def test_signals_cancel_in_null_stream_without_own_delays():
    def compute_null_fraction(clean):
        return compute_row_norms(clean.sum(axis=1, keepdims=True)) / compute_row_norms(clean)

    assert compute_null_fraction(generate_rows(plan_recipe("test1"), "signal", 50)["signal"]).max() < 1e-5
    assert (
        0.005
        < np.median(compute_null_fraction(generate_rows(plan_recipe("test1", own_delays=True), "signal", 50)["signal"]))
        < 0.15
    )


def test_noise_is_white_gaussian_and_matches_whitened_pycbc_noise():
    from pycbc.noise import frequency_noise_from_psd

    noise = generate_rows(plan_recipe("test1"), "noise", 1200)["strain"]
    assert noise.var(dtype=float) == pytest.approx(3057 / 3072, abs=1.5e-3)
    power = (np.abs(np.fft.rfft(noise, norm="ortho")) ** 2).mean(axis=(0, 1), dtype=float)
    assert max(power[:15].max(), power[-1]) < 1e-9
    assert np.abs(power[15:-1] - 1).max() < 5 / np.sqrt(3600)
    for sigmas in (3, 4, 5):
        expected = 2 * stats.norm.sf(sigmas / noise.std()) * noise.size
        assert stats.poisson.ppf(1e-4, expected) <= np.sum(np.abs(noise) > sigmas) <= stats.poisson.isf(1e-4, expected)
    assert np.abs(noise).max() > 5.2

    psd = load_pycbc_psd("EinsteinTelescopeP1600143", 6144, 10)
    pycbc_noise = [
        whiten_with_psd(frequency_noise_from_psd(psd, seed).to_timeseries().numpy(), psd.numpy())
        for seed in range(1, 40)
    ]
    assert stats.ks_2samp(np.ravel(pycbc_noise), noise[:13].ravel()).pvalue > 1e-3
    assert np.var(pycbc_noise) == pytest.approx(noise.var(), rel=0.01)


def test_normal_deviates_have_gaussian_tails():
    power = np.abs(RandomStreams(np.arange(1000, dtype=np.uint64)).sample_complex_normal("noise", 1, 20_000)) ** 2
    for level in (8, 12.5):  # 4 and 5 sigma
        expected = power.size * np.exp(-level)
        assert abs(np.sum(power > level) - expected) < 4 * np.sqrt(expected)


def test_noise_is_independent_between_rows_channels_shards_parts_seeds_and_datasets():
    generator = plan_recipe("test1")
    injected = generate_rows(generator, "signal", 20)
    sets = [
        generate_rows(generator, "noise", 20)["strain"],
        generate_rows(generator, "noise", 20, first_row=generator.plan.parts[1].shards[0].rows)["strain"],
        injected["strain"] - injected["signal"],
        generate_rows(plan_recipe("test1", seed=1), "noise", 20)["strain"],
        generate_rows(plan_recipe("train"), "noise", 20)["strain"],
    ]
    sigmas = np.corrcoef(np.concatenate(sets).reshape(-1, 6144))[np.triu_indices(300, 1)] * np.sqrt(6114)
    assert np.abs(sigmas).max() < 5.5
    assert sigmas.std() == pytest.approx(1, abs=0.02)


def test_row_depends_only_on_its_key():
    generator = plan_recipe("test1")
    whole, tail = generate_rows(generator, "signal", 40), generate_rows(generator, "signal", 7, first_row=33)
    for name, values in tail.items():
        np.testing.assert_allclose(values, whole[name][33:], rtol=1e-5, atol=1e-4)


def test_glitches_match_gengli_in_one_detector_at_the_drawn_snr():
    from gengli import glitch_generator

    rows = generate_rows(plan_recipe("test3"), "glitch", 60)
    by_channel = np.linalg.norm(rows["signal"], axis=2)
    np.testing.assert_allclose(by_channel, np.eye(3)[rows["glitch_detector"]] * rows["network_snr"][:, None], rtol=1e-4)
    assert stats.kstest(rows["network_snr"], stats.uniform(8, 22).cdf).pvalue > 1e-3
    assert rows["network_snr"].min() >= 8 and rows["network_snr"].max() <= 30
    assert set(rows["glitch_detector"]) == {0, 1, 2}
    assert (rows["strain"] - rows["signal"]).var() == pytest.approx(0.995, abs=0.01)

    seed = int(rows["key"][0] // 16 % 2**32)
    blip = glitch_generator("L1").get_glitch(16, seed=seed, alpha=0.2, fhigh=250.0)[0]
    blip = whiten_with_psd(np.pad(blip, (0, 6144 - 938)), (np.fft.rfftfreq(6144, 1 / SAMPLE_RATE_HZ) >= 10) * 1.0)
    actual = rows["signal"][0, rows["glitch_detector"][0]]
    aligned = np.roll(blip, round(rows["start_s"][0] * SAMPLE_RATE_HZ))
    assert aligned @ actual > 0.98 * np.linalg.norm(aligned) * np.linalg.norm(actual)


def test_extrinsic_parameters_follow_their_priors():
    rows = generate_rows(plan_recipe("range", families=["phenomenological"]), "signal", 1000)
    uniform = {
        "distance": np.log10(rows["distance_kpc"]) / 3,
        "ra": rows["ra"] / (2 * np.pi),
        "dec": (np.sin(rows["dec"]) + 1) / 2,
        "psi": rows["psi"] / (2 * np.pi),
        "start": (rows["start_s"] - 0.2) / 0.1,
        "inclination": (np.cos(rows["inclination"][np.isfinite(rows["inclination"])]) + 1) / 2,
    }
    for name, values in uniform.items():
        assert stats.kstest(values, "uniform").pvalue > 1e-3, name
    assert len(uniform["inclination"]) == pytest.approx(200, abs=45)


def test_snr_cut_counts_rejected_draws():
    arrays, rejected = plan_recipe("train").generate_rows("signal", 0, 1000)
    assert arrays["params/network_snr"].min() >= 8
    assert "strain" not in arrays
    bin_centres = np.repeat([np.sqrt(np.prod(entry.distance_kpc)) for entry in rejected], [e.draws for e in rejected])
    all_draws = np.log(np.concatenate([bin_centres, arrays["params/distance_kpc"]])) / np.log(200)
    assert len(bin_centres) > 100
    assert stats.kstest(all_draws, "uniform").pvalue > 1e-3


def test_families_have_equal_weight_and_unused_angles_are_nan(catalog_dir):
    generator = plan_recipe("test2", min_snr=0)
    rows = generate_rows(generator, "signal", 900)
    family = np.array([source.family for source in generator.plan.sources])[rows["source"]]
    assert stats.chisquare(np.unique(family, return_counts=True)[1], [150] * 6).pvalue > 1e-3
    assert set(family[np.isfinite(rows["inclination"])]) == {"dimmelmeier2008", "ott2013"}
    assert set(family[np.isfinite(rows["azimuth"])]) == {"ott2013"}


def test_snr_prior_determines_distance_and_zero_amplitude_gives_noise():
    rows = generate_rows(plan_recipe("test1", snr={"uniform": [10, 20]}), "signal", 40)
    at_10_kpc = generate_rows(plan_recipe("test1", distance_kpc=10, min_snr=0), "signal", 40)
    np.testing.assert_allclose(compute_row_norms(rows["signal"]), rows["network_snr"], rtol=1e-4)
    np.testing.assert_allclose(rows["network_snr"] * rows["distance_kpc"], at_10_kpc["network_snr"] * 10)
    zero_amplitude = generate_rows(plan_recipe("test1", snr={"uniform": [10, 20]}, amplitude_scale=0), "signal", 40)
    assert not zero_amplitude["signal"].any() and not zero_amplitude["network_snr"].any()
    np.testing.assert_allclose(zero_amplitude["strain"], rows["strain"] - rows["signal"], atol=1e-5)


def test_stored_spectrograms_match_scipy_stft(catalog_dir):
    rows = generate_rows(plan_recipe("spectrograms", distance_kpc=10), "rotational", 2)
    assert rows["spectrogram"].shape == (2, 4, 256, 1024)
    window = signal.get_window("hann", 510)
    *_, stft = signal.stft(rows["strain"].astype(float), window=window, nperseg=510, noverlap=490, boundary=None)
    power = np.abs(stft) ** 2 * window.sum() ** 2 / (window**2).sum()
    np.testing.assert_allclose(rows["spectrogram"], np.log(power + 0.01), atol=2e-4)


def test_signal_time_is_uniform_without_start_prior(catalog_dir):
    peaks_s = (
        np.abs(generate_rows(plan_recipe("hlvk-train"), "rotational", 60)["signal"][:, 0]).argmax(axis=1)
        / SAMPLE_RATE_HZ
    )
    assert stats.kstest(peaks_s, stats.uniform(0.35, 4.3).cdf).pvalue > 1e-3
