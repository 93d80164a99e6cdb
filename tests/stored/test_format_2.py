"""Files of format version 2 (recorded noise), which every later release must open. They are never regenerated.

Their noise is synthetic strain: 64 s from `tests.support.strain_files.make_strain`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ccsn_schema import open_dataset, read_scores

STORED = Path(__file__).with_name("format-2")
START_GPS = 1_400_000_000


def assert_stored_values(manifest, params):
    assert manifest.id == "a39e60a80ec31d298b223589db013ce02c1a0428cb494ae73dc6c2938d2ac954"
    assert (manifest.format_version, manifest.noise_source, manifest.band_hz) == (2, "recorded", (24, 240))
    assert np.subtract(manifest.noise_blocks, START_GPS).tolist() == [[1, 32], [32, 63]]
    assert [detector.name for detector in manifest.geometry] == ["H1", "L1"]
    assert params["psd_index"].tolist() == [0, 1, 0, 1, 0, 1]
    assert (params["noise_gps_start"].T - START_GPS).tolist() == [[8.5, 56, 29.5, 51.5, 14.5, 48.5]] * 2
    expected_snr = [[3.62331, 22.083095, 0, 13.166161, 0, 0], [10.346366, 19.610904, 17.250092, 0, 0, 0]]
    np.testing.assert_allclose(params["detector_snr"].T, expected_snr, rtol=1e-6)
    np.testing.assert_allclose(params["h_rss"], [5.4448769e-24, 5.2105639e-23, *[np.nan] * 4], rtol=1e-6)


@pytest.mark.parametrize("container", ["hdf5", "zarr"])
def test_dataset_opens_with_all_values(container, run, tmp_path):
    directory = STORED / "dataset"
    if container == "zarr":
        shutil.unpack_archive(STORED / "dataset-zarr.zip", directory := tmp_path)
    assert "6 rows" in run("datagen", "verify", directory).stdout
    data = open_dataset(directory)
    assert_stored_values(data.manifest, data.params())
    energy = np.square(data.read("strain", data.rows())).sum(axis=(1, 2))
    np.testing.assert_allclose(energy, [1457.4836, 2319.5894, 1575.7267, 1511.6721, 1320.3772, 1220.4694], rtol=1e-6)


def test_score_file_opens_with_all_values_and_gives_a_report(run, tmp_path):
    scores = read_scores(STORED / "scores.h5")
    assert_stored_values(scores.manifest, scores.params)
    np.testing.assert_allclose(scores.score, [58.170769, 248.32455, 123.25491, 81.164955, 9.539248, 8.509848], 1e-6)
    run("analyze", "report", STORED / "scores.h5", "--out", tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["results"][0]["auc"] == 1
