"""`score` either keeps its false-positive rate or refuses the strain, and it accepts all valid strain."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from ccsn_schema import CcsnError, open_dataset
from ccsn_training import load

ET_MODELS = ["et-coherent", "et-cnn", "et-cnn-faint", "et-cae", "et-cs-cae", "energy", "excess-power"]


def scale_band(strain, low_hz, high_hz, gain):
    frequencies_hz = np.fft.rfftfreq(6144, 1 / 4096)
    return np.fft.irfft(
        np.fft.rfft(strain) * np.where((low_hz <= frequencies_hz) & (frequencies_hz < high_hz), gain, 1)
    )


def split_into_rows(series):
    series = np.array(series)
    return series[:, : series.shape[1] // 6144 * 6144].reshape(3, -1, 6144).swapaxes(0, 1)


@pytest.fixture(scope="module")
def whitened_by_libraries():
    from gwpy.timeseries import TimeSeries
    from pycbc.noise import noise_from_psd
    from pycbc.psd import from_string

    psd = from_string("EinsteinTelescopeP1600143", 8 * 4096 + 1, 1 / 16, 5.0)
    channels = [noise_from_psd(256 * 4096, 1 / 4096, psd, seed=seed) for seed in range(3)]

    def whiten_with_gwpy(duration_s):
        series = (TimeSeries(channel.numpy()[: duration_s * 4096], sample_rate=4096) for channel in channels)
        return split_into_rows([each.whiten(4, 2).value[4096:-4096] for each in series])

    pycbc = split_into_rows([channel[: 64 * 4096].whiten(4, 4).numpy() for channel in channels])
    return {"pycbc": pycbc, "gwpy, 32 s": whiten_with_gwpy(32), "gwpy, 256 s": whiten_with_gwpy(256)}


@pytest.fixture(scope="module")
def energy():
    """The cheapest model. The check does not depend on the model."""
    return load("energy")


@pytest.mark.parametrize("name", ET_MODELS)
def test_every_model_refuses_invalid_strain(name, et_rows, whitened_by_libraries):
    noise, model = et_rows.noise[:48], load(name)
    signals = noise + 20 * et_rows.signal[:48]
    for strain, message in [
        (whitened_by_libraries["pycbc"], r"noise level 4\d\.\d+ in E1"),
        (whitened_by_libraries["gwpy, 32 s"], r"noise level 1\.0[234]\d* in E1"),
        (1.05 * noise, r"noise level 1\.0[45]\d* in E1"),
        (signals / np.abs(signals).max((1, 2), keepdims=True), r"noise level 0\.2\d+ in E1"),
        (scale_band(noise, 1024, 4096, 0), "power from 10 to 1023 Hz.* the band 10-2048 Hz"),
    ]:
        with pytest.raises(CcsnError, match=message):
            model.score(strain)


@pytest.mark.parametrize("name", ["et-coherent", "et-cnn", "energy"])
def test_long_gwpy_strain_is_refused_or_keeps_false_positive_rate(name, et_rows, whitened_by_libraries):
    model = load(name)
    try:
        scores = model.score(whitened_by_libraries["gwpy, 256 s"])
    except CcsnError as error:
        assert "noise level 1.00" in str(error)
    else:
        assert np.mean(scores > np.quantile(model.score(et_rows.noise), 0.95)) <= 0.15


@pytest.mark.parametrize(
    ("row_count", "transform", "message"),
    [
        (4, lambda noise: 1.05 * noise, "level 1.0[456]"),
        (1, lambda noise: 1.1 * noise, "level 1.[01]"),
        (1, lambda noise: 0.93 * noise, "level 0.9"),
        (100, lambda noise: 1.01 * noise, "level 1.0[01]"),
        (100, lambda noise: 0.99 * noise, "level 0.9[89]"),
        (48, lambda noise: noise * [[1], [1.03], [1]], r"1\.0[23]\d* in E2"),
        (48, lambda noise: scale_band(noise, 0, 20, 0), "from 20 to 2047 Hz"),
        (48, lambda noise: scale_band(noise, 100, 300, 1.15), r"to 1\.1\d by octave"),
        (48, lambda noise: noise * np.where(np.arange(48) == 7, 2, 1)[:, None, None], "row 7, .* level (2|1.9)"),
        (1, lambda noise: 1e-22 * noise, "level .*e-2[23] in E1"),
        (1, lambda noise: 0 * noise, "level 0 in E1"),
    ],
)
def test_error_states_measured_level_or_band(energy, et_rows, row_count, transform, message):
    with pytest.raises(CcsnError, match=message):
        energy.score(transform(et_rows.noise[:row_count]))


def test_wrong_level_is_refused_among_loud_signals(energy, et_rows):
    strain = np.concatenate([et_rows.noise[:48], et_rows.noise[48:] + 1000 * et_rows.signal[48:]])
    with pytest.raises(CcsnError, match=r"noise level 1.0[12]"):
        energy.score(1.02 * strain)


def test_power_outside_band_is_removed(energy, et_rows):
    white = np.random.default_rng(0).standard_normal((20, 3, 6144))
    below_band = scale_band(white, 10, 4096, 0)
    for gain in (1, 3):
        scores = energy.score(et_rows.noise[:20] + gain * below_band)
        np.testing.assert_allclose(scores, energy.score(et_rows.noise[:20]), rtol=1e-5)


@pytest.mark.parametrize("snr", [0, 10, 20, 35, 60, 100, 10_000])
def test_signals_of_any_snr_and_time_are_accepted(energy, et_rows, snr):
    shifts = np.random.default_rng(0).integers(6144, size=160)
    shifted = np.array([np.roll(signal, shift, axis=1) for signal, shift in zip(et_rows.signal, shifts, strict=True)])
    for strain in (et_rows.noise + snr * et_rows.signal, et_rows.noise + snr * shifted):
        np.testing.assert_allclose(energy.score(strain), np.square(strain, dtype=float).sum((1, 2)), rtol=1e-4)


def test_repeated_and_overlapping_rows_are_accepted(energy, et_rows):
    """Such rows are not independent, so the mean of their power scatters more than their number implies."""
    for first in range(0, 48, 6):
        series = np.concatenate(et_rows.noise[first : first + 6], axis=1)
        sliding = sliding_window_view(series, 6144, axis=1)[:, ::128].swapaxes(0, 1)
        for strain in (sliding, et_rows.noise[first] + 5 * et_rows.signal):
            assert np.isfinite(energy.score(strain)).all()


def test_loud_numerical_signals_are_found_one_row_at_a_time(run, catalog_dir, et_rows, tmp_path):
    run("datagen", "build", "test2", "--rows=48", "--set=snr=10000", "--set=parts={signal: 1}", "--out", tmp_path)
    data, model = open_dataset(tmp_path), load("et-coherent")
    assert len({data.manifest.sources[index].family for index in data.params()["source"]}) == 6
    scores = [model.score(row[None])[0] for row in data.read("strain", data.rows())]
    assert min(scores) > model.score(et_rows.noise).max()
