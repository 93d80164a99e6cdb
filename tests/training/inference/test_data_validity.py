"""A dataset is scored only by a model that is valid for its band, noise curves, geometry and noise source."""

import json

import numpy as np
import pytest

from ccsn_schema import CcsnError, open_dataset, read_scores
from ccsn_training import load, train

DETECTOR_RECIPES = """
interferometers:
  MY1: {latitude_deg: 44, longitude_deg: -113, x_arm_azimuth_deg: %d, y_arm_azimuth_deg: %d}
datasets:
  own: {extends: test1, detectors: [H1, MY1], sample_rate_hz: 512, band_hz: [10, 256], rows: 20}
"""


def build_test1(run, directory, *settings, row_count=4):
    run("datagen", "build", "test1", f"--rows={row_count}", *(f"--set={each}" for each in settings), "--out", directory)
    return open_dataset(directory)


def format_curves(directory, asd_factors):
    """Return the recipe setting for ET-D with each channel's ASD multiplied by its factor."""
    from pycbc.psd import from_string

    psd = from_string("EinsteinTelescopeP1600143", 4201, 0.5, 5.0)
    curves = {}
    for detector, factor in zip(("E1", "E2", "E3"), asd_factors, strict=True):
        path = directory / f"{detector}.txt"
        np.savetxt(path, np.c_[psd.sample_frequencies, factor * np.sqrt(psd.numpy())][10:-1])
        curves[detector] = {"file": str(path), "kind": "asd"}
    return f"noise_curves={json.dumps(curves)}"


@pytest.fixture(scope="module")
def unequal_directory(run, tmp_path_factory):
    """Signals of SNR 100 and noise, with E3's ASD ten times higher."""
    directory = tmp_path_factory.mktemp("unequal")
    build_test1(run, directory / "data", format_curves(directory, [1, 1, 10]), "snr=100", row_count=40)
    return directory / "data"


def test_other_band_is_refused(run, tmp_path):
    data = build_test1(run, tmp_path / "data", "band_hz=[10, 1024]")
    result = run("train", "score", "et-cnn", "--shards", tmp_path / "data", "--out", tmp_path / "s.h5", ok=False)
    assert "the band 10-2048 Hz, but 'test1' has the band 10-1024 Hz" in result.stderr
    assert load("energy", like=data).score(data.read("strain", data.rows())).shape == (4,)


@pytest.mark.parametrize("name", ["et-coherent", "et-cnn", "et-cnn-faint", "et-cae", "et-cs-cae"])
def test_unequal_curves_are_refused(name, unequal_directory):
    with pytest.raises(CcsnError, match=r"noise curves .* factor of 10"):
        load(name, like=open_dataset(unequal_directory))


def test_coherent_refuses_training_on_unequal_curves(unequal_directory, tmp_path):
    with pytest.raises(CcsnError, match=r"null stream .* factor of up to 10"):
        train(unequal_directory, "coherent", tmp_path / "coherent", epochs=1)


def test_excess_power_weights_null_stream_by_curves(unequal_directory):
    """The score must not depend on the one combination of the channels that holds no signal."""
    data = open_dataset(unequal_directory)
    model, noise = load("excess-power", like=data), data.read("strain", data.rows(["noise"]))
    signal = data.read("signal", data.rows(["signal"]))
    null = np.array([1, 1, 10]) / np.sqrt(102)
    np.testing.assert_allclose(null @ signal, 0, atol=1e-3)
    other_null_stream = null[:, None] * (null @ (noise[::-1] - noise))[:, None]
    np.testing.assert_allclose(model.score(noise + other_null_stream), model.score(noise), atol=1e-3)


def test_common_factor_of_curves_is_accepted(run, tmp_path):
    data = build_test1(run, tmp_path / "data", format_curves(tmp_path, [3, 3, 3]))
    assert load("et-coherent", like=data).score(data.read("strain", data.rows())).shape == (4,)


def test_other_geometry_is_refused(run, tmp_path):
    for name, azimuth_deg in [("first", 45), ("rotated", 90)]:
        (tmp_path / "recipes.yaml").write_text(DETECTOR_RECIPES % (azimuth_deg, azimuth_deg + 90))
        run("datagen", "build", "own", "--recipes", tmp_path / "recipes.yaml", "--out", tmp_path / name)
    directory, record = train(tmp_path / "first", "cnn", tmp_path / "run", epochs=1)
    assert record.data.band_hz == (10, 256) and list(record.data.noise_curves) == ["H1", "MY1"]
    assert load(directory, like=open_dataset(tmp_path / "first")).spec == record.data
    with pytest.raises(CcsnError, match="another geometry"):
        load(directory, like=open_dataset(tmp_path / "rotated"))


def test_shipped_models_mark_only_their_training_rows(run, tmp_path):
    """et-cae was trained on today's noise rows of `train`, and et-cnn on those of an earlier generator."""
    run("datagen", "build", "train", "--rows=30", "--out", tmp_path / "data")
    for name, expected in [("et-cnn", 0), ("et-cae", 30)]:
        run("train", "score", name, "--shards", tmp_path / "data", "--out", tmp_path / f"{name}.h5")
        assert read_scores(tmp_path / f"{name}.h5").extras["in_training"].sum() == expected


def test_recorded_noise_is_scored_with_its_lines_and_glitches(run, strain_dir, tmp_path):
    settings = ["detectors=[H1, L1]", "sample_rate_hz=1024", "band_hz=[24, 480]"]
    recorded = f"recorded_noise={{files: {strain_dir / 'low-band'}}}"
    data = build_test1(run, tmp_path / "recorded", *settings, recorded, "parts={signal: 1, noise: 9}", row_count=400)
    strain, model = data.read("strain", data.rows()), load("excess-power", like=data)
    run("train", "score", "excess-power", "--shards", tmp_path / "recorded", "--out", tmp_path / "scores.h5")
    scores = read_scores(tmp_path / "scores.h5")
    np.testing.assert_equal(scores.params, data.params())
    np.testing.assert_allclose(model.score(strain), scores.score, rtol=1e-3, atol=1e-3)
    assert all(np.isfinite(model.score(row[None])) for row in strain[::5])
    for factor, message in [(45, "level 4"), (0.25, "level 0.2")]:
        with pytest.raises(CcsnError, match=message):
            model.score(factor * strain)

    build_test1(run, tmp_path / "gaussian", *settings, row_count=20)
    directory, _ = train(tmp_path / "gaussian", "cnn", tmp_path / "run", epochs=1)
    with pytest.raises(CcsnError, match=r"takes Gaussian noise .* has recorded noise"):
        load(directory, like=data)
