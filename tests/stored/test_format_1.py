"""Files of format version 1, which every later release must open. They are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ccsn_schema import open_dataset, read_scores
from ccsn_training import load
from tests.support import read_all_arrays

STORED = Path(__file__).with_name("format-1")
SNR = [277.95802, 9.8039933, 19.27909, 26.896219, 0.0, 0.0]


@pytest.mark.parametrize("container", ["hdf5", "zarr"])
def test_the_dataset_opens_whole(container, run, tmp_path):
    folder = STORED / "dataset"
    if container == "zarr":
        shutil.unpack_archive(STORED / "dataset-zarr.zip", folder := tmp_path)
    assert "is sound: 6 rows" in run("datagen", "verify", folder).stdout
    data = open_dataset(folder)
    assert data.manifest.id == "eae55149ed773f30e06aa2f5a5d2835f1a891bbbd68be91384810cfe65bd24be"
    energy = np.square(data.read("strain", data.rows())).sum(axis=(1, 2))
    np.testing.assert_allclose(energy, [80750.852, 2191.7734, 2647.1353, 2949.092, 2261.3428, 2222.2036], rtol=1e-6)
    np.testing.assert_allclose(data.params()["network_snr"], SNR, rtol=1e-6)


def test_the_generator_still_makes_its_arrays(run, tmp_path):
    """If this fails on purpose, raise GENERATOR_REVISION and compare with a new dataset, stored beside the old."""
    settings = ["sample_rate_hz=512", "band_hz=[10, 256]", "parts={signal: 1, glitch: 1, noise: 1}"]
    run("datagen", "build", "test1", "--rows=6", *(f"--set={each}" for each in settings), "--out", tmp_path)
    assert open_dataset(tmp_path).manifest.id == open_dataset(STORED / "dataset").manifest.id
    for now, then in zip(read_all_arrays(tmp_path), read_all_arrays(STORED / "dataset"), strict=True):
        for name in then:
            np.testing.assert_allclose(now[name], then[name], atol=1e-3, rtol=1e-5)


def test_the_run_gives_its_scores():
    strain = np.random.RandomState(0).randn(3, 4, 512)
    strain[1, :, 200] += 12
    strain[2, :, 200:300] += 4 * np.cos(2 * np.arange(100))
    np.testing.assert_allclose(load(STORED / "run").score(strain), [-3.204168, 2.3332708, 13.588221], atol=1e-3)


def test_the_coherent_run_of_the_standard_preset_gives_its_scores():
    strain = np.random.RandomState(0).randn(3, 3, 6144)
    strain[1, :, 2000] += [30, 0, 0]
    strain[2, :, 3000] += [15, -15, 0]
    np.testing.assert_allclose(load(STORED / "run-coherent").score(strain), [-3.2371, -72.3704, 30.8504], atol=2e-3)


def test_the_score_file_opens_whole_and_makes_a_report(run, tmp_path):
    scores = read_scores(STORED / "scores.h5")
    np.testing.assert_allclose(scores.score, [29.673054, 0.61509109, 0.0, 0.0, 0.0, 0.62759405], rtol=1e-6)
    np.testing.assert_allclose(scores.params["network_snr"], SNR, rtol=1e-6)
    assert set(scores.extras) == {
        *("in_training", "seen_simulation", "score_without_veto", "vetoed", "embedding", "embedding_rows"),
        *("example_rows", "example_strain", "example_error"),
    }
    run("analyze", "report", STORED / "scores.h5", "--out", tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["results"][0]["auc"] == 0.75
