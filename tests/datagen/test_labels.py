"""Physical labels against the waveforms that they describe."""

import numpy as np
import pytest

from tests.support.generation import generate_rows, plan_recipe, synthesize_polarizations

BOUNCE_ONLY = {"no_bounce": 0, "with_bounce": 0, "bounce_only": 1}
POLARIZATION_KEYS = ("polarised_fraction", "ellipticity_deg")  # one prior, drawn separately for PNS and SASI


@pytest.mark.parametrize(("name", "part"), [("test1", "signal"), ("test2", "signal"), ("test3", "glitch")])
def test_detector_snr_is_the_norm_of_each_whitened_series(name, part, catalog_dir):
    generator = plan_recipe(name, amplitude_scale=0.5)
    rows = generate_rows(generator, part, 16)
    np.testing.assert_allclose(rows["detector_snr"], np.linalg.norm(rows["signal"], axis=2), rtol=1e-4)
    assert not generate_rows(generator, "noise", 2)["detector_snr"].any()


@pytest.mark.parametrize("name", ["test1", "test2"])
def test_h_rss_is_that_of_the_polarizations_at_10_kpc_above_10_hz(name, catalog_dir):
    generator = plan_recipe(name, min_snr=0)
    rows = generate_rows(generator, "signal", 40)
    for index in range(40):
        polarizations, _ = synthesize_polarizations(generator, "signal", rows, index)
        spectra = np.fft.rfft(polarizations.astype(float), 6144) * (np.fft.rfftfreq(6144, 1 / 4096) >= 10)
        expected = np.sqrt(np.square(np.fft.irfft(spectra)).sum() / 4096) * rows["distance_kpc"][index] / 10
        assert rows["h_rss"][index] == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.parametrize("settings", [{}, {"families": ["kuroda2016"]}])
def test_h_rss_does_not_depend_on_the_sample_rate(settings, catalog_dir):
    expected, actual = (
        generate_rows(plan_recipe("test1", min_snr=0, **settings, **row_format), "signal", 20)["h_rss"]
        for row_format in ({}, {"sample_rate_hz": 1024, "band_hz": [24, 480]})
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.parametrize("settings", [{"families": ["dimmelmeier2008"]}, {"phenomenological__mix": BOUNCE_ONLY}])
def test_bounce_time_is_at_the_peak_of_a_bounce_signal(settings, catalog_dir):
    rows = generate_rows(plan_recipe("test1", **settings), "signal", 30)
    peak_s = np.square(rows["signal"]).sum(axis=1).argmax(axis=1) / 4096
    assert np.median(np.abs(peak_s - rows["bounce_s"])) < 2e-3


def test_intrinsic_parameters_reproduce_the_waveform_when_fixed():
    """A recipe with each prior fixed at a row's label gives that row again, so no draw is missing or misnamed."""
    generator = plan_recipe("test1", min_snr=0)
    rows = generate_rows(generator, "signal", 60)
    has_bounce, has_pns, has_sasi = (
        np.isfinite(rows[f"{key}_hz"]) for key in ("bounce_frequency", "pns_end", "sasi_fwhm")
    )
    assert (has_bounce | has_pns).all() and (has_pns | ~has_sasi).all() and not has_sasi[has_pns].all()
    np.testing.assert_array_equal(np.isfinite(rows["bounce_s"]), has_bounce)
    np.testing.assert_allclose(rows["h_rss"][~has_bounce], rows["stochastic_h_rss"][~has_bounce], rtol=1e-3)

    without_sasi, with_sasi = int((has_bounce & has_pns & ~has_sasi).argmax()), int(has_sasi.argmax())
    for index, shared_from in ((without_sasi, "pns"), (with_sasi, None)):
        prior = {}
        for name in generator.plan.get_part("signal").params.keys() - {"bounce_s", "detector_snr", "h_rss"}:
            component, _, key = name.partition("_")
            if np.isfinite(value := float(rows[name][index])):
                if component == "stochastic" or (component == shared_from and key in POLARIZATION_KEYS):
                    prior[key] = value
                elif key not in POLARIZATION_KEYS:
                    prior.setdefault(component, {})[key] = value
        fixed = generate_rows(plan_recipe("test1", min_snr=0, phenomenological=prior), "signal", 1, first_row=index)
        assert np.linalg.norm(fixed["signal"] - rows["signal"][index]) < 1e-3 * np.linalg.norm(fixed["signal"])
