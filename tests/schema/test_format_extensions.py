"""Declared parameters, unknown arrays, recorded noise, and the fallbacks for older files."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from pydantic import ValidationError

from ccsn_schema import CcsnError, open_dataset, read_scores, write_scores
from ccsn_schema.dataset.conversion import convert_dataset
from ccsn_schema.dataset.verification import find_metadata_errors, find_shard_errors
from ccsn_schema.format.manifest import RECORDED_NOISE_PARAMS, ParamSpec, SourceRecord
from ccsn_schema.format.mock_strain import INJECTION_COLUMNS, read_injections, write_injections
from ccsn_schema.format.model_identity import DatasetReference, ModelIdentity
from ccsn_schema.storage.store import open_store
from ccsn_schema.utils.durations import parse_duration_s
from tests.support import read_all_arrays, recompute_hashes
from tests.support.schema_data import make_plan, write_random_dataset

STORED = Path(__file__).parents[1] / "stored/format-1"
SIGNAL_PARAMS = {"detector_snr": ParamSpec(axes=("detectors",)), "mode": ParamSpec(dtype="<i4")}
RECORDED = {"format_version": 2, "noise_source": "recorded", "noise_blocks": [(1000, 1064)]}
CONTAINER_PAIRS = pytest.mark.parametrize(("container", "other"), [("hdf5", "zarr"), ("zarr", "hdf5")])


def find_errors(data):
    return [error for error in find_shard_errors(data, range(len(data.shards))) if error] + find_metadata_errors(data)


@CONTAINER_PAIRS
def test_declared_params_survive_reading_conversion_and_scoring(container, other, tmp_path):
    written = write_random_dataset(tmp_path / "a", make_plan(container, [3, 1], [2], params=(SIGNAL_PARAMS, {})))
    convert_dataset(open_dataset(tmp_path / "a"), open_store(tmp_path / "b"), other, str)
    data = open_dataset(tmp_path / "b")
    snr = np.concatenate([*(arrays["params/detector_snr"] for arrays in written[:2]), np.full((2, 2), np.nan)])
    np.testing.assert_array_equal(data.params()["detector_snr"], snr)
    batch = data.read_batch([5, 3, 0])
    np.testing.assert_array_equal(batch["detector_snr"], snr[[5, 3, 0]])
    assert batch["mode"].tolist() == [-1, written[1]["params/mode"][0], written[0]["params/mode"][0]]
    assert not find_errors(data)
    write_scores(tmp_path / "scores.h5", data, np.arange(6.0), "mine")
    np.testing.assert_equal(read_scores(tmp_path / "scores.h5").params, data.params())


@CONTAINER_PAIRS
def test_unknown_arrays_are_ignored_by_readers_and_refused_by_conversion(container, other, tmp_path):
    directory = tmp_path / "data"
    written = write_random_dataset(directory, make_plan(container, [3], [2]))
    unknown = {"wavelet": np.ones(2**22 + 2**18, "f4"), "params/sky_map": np.ones((3, 12))}
    if container == "hdf5":
        with h5py.File(directory / "signal/00000.h5", "a") as file:
            file.update(unknown)
    else:
        for name, values in unknown.items():
            zarr.create_array(directory / "signal/00000.zarr" / name, data=values)
    declared = {"arrays": ["strain", "signal", "wavelet"], "params": {"sky_map": {"axes": ["pixels"]}}}
    recompute_hashes(directory, lambda manifest: manifest["parts"][0].update(declared))
    np.testing.assert_equal(read_all_arrays(directory), written)
    assert not find_errors(open_dataset(directory))
    with pytest.raises(CcsnError, match="unknown array 'wavelet'"):
        convert_dataset(open_dataset(directory), open_store(tmp_path / "copy"), other, str)


def test_stored_manifest_that_lists_an_unknown_array_opens(tmp_path):
    directory = shutil.copytree(STORED / "dataset", tmp_path / "data")
    recompute_hashes(directory, lambda manifest: manifest["parts"][0]["arrays"].append("wavelet"))
    assert open_dataset(directory).read("strain", [0]).shape == (1, 3, 768)


def test_recorded_noise_is_version_2_and_credited(tmp_path):
    write_random_dataset(tmp_path / "d", make_plan("hdf5", [1], [1], params=[RECORDED_NOISE_PARAMS] * 2, **RECORDED))
    card = (tmp_path / "d/README.md").read_text()
    assert "noise is recorded" in card and "GWOSC" in card and "Gaussian" not in card
    write_scores(tmp_path / "scores.h5", open_dataset(tmp_path / "d"), [0.0, 1.0], "mine")
    with h5py.File(tmp_path / "scores.h5") as file:
        assert file.attrs["format_version"] == 2
    with h5py.File(tmp_path / "d/noise/00000.h5", "a") as file:
        file["params/psd_index"][0] = 1
    recompute_hashes(tmp_path / "d")
    (error,) = find_errors(open_dataset(tmp_path / "d"))
    assert "'params/psd_index' holds values outside 0 to 0" in error


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (RECORDED | {"format_version": 1}, "needs format_version 2"),
        (RECORDED | {"noise_blocks": []}, "needs noise_blocks"),
        (RECORDED, "must declare the parameters"),
        ({"params": ({"key": ParamSpec()}, {})}, "'key' is reserved"),
        ({"params": ({"../x": ParamSpec()}, {})}, "should match pattern"),
        ({"params": ({"x": ParamSpec()}, {"x": ParamSpec(dtype="<i4")})}, "different dtypes"),
        ({"geometry": [{"name": "H1", "location_m": [0] * 3, "response": [[0] * 3] * 3}]}, "geometry must list"),
    ],
)
def test_inconsistent_manifest_is_rejected(fields, message):
    with pytest.raises(ValidationError, match=message):
        make_plan("hdf5", [1], [1], **fields)


def test_version_1_files_get_fallback_values():
    scores = read_scores(STORED / "scores.h5")
    manifest = scores.manifest
    assert (manifest.band_hz, manifest.noise_source, manifest.geometry) == ((10, 256), "gaussian", [])
    assert manifest.signal_classes == ["signal"] and scores.model.scoring_revision == 0
    assert [part.amplitude_prior for part in manifest.parts] == ["distance", None, None]


def test_amplitude_prior_of_a_part_overrides_that_of_the_recipe():
    recipes = [{"snr": 5}, {"snr": 5, "parts": {"signal": {"distance_kpc": 1}}}, {"parts": {"signal": {"snr": 5}}}]
    priors = [make_plan("hdf5", [1], [1], recipe=recipe).parts[0].amplitude_prior for recipe in recipes]
    assert priors == ["snr", "distance", "snr"]


def test_distribution_id_ignores_seed_size_and_container():
    first = make_plan("hdf5", [1], [1], recipe={"seed": 1, "rows": 2, "min_snr": 5})
    assert make_plan("zarr", [4], [4], recipe={"seed": 2, "min_snr": 5}).distribution_id == first.distribution_id
    assert make_plan("hdf5", [1], [1], recipe={"seed": 1, "min_snr": 6}).distribution_id != first.distribution_id


def make_source(family, name, file_digit, **fields):
    return SourceRecord(name=name, family=family, simulation=name, mechanism="", sha256=file_digit * 64, **fields)


def test_fallback_group_is_not_stored():
    for fields, group in [({}, "a/s15"), ({"group": "a/twins"}, "a/twins")]:
        source = SourceRecord.model_validate_json(make_source("a", "s15", "1", **fields).model_dump_json())
        assert (source.group, source.has_stored_group) == (group, bool(fields))


def test_seen_sources_match_by_group_or_by_file_content():
    seen = [make_source("a", "s15", "1"), make_source("archive", "A1", "2"), make_source("archive", "A2", "2")]
    candidates = [
        make_source("a", "twin", "3", group="a/s15"),
        make_source("renamed", "copy", "1"),
        make_source("mine", "a1", "2"),
        make_source("archive", "A3", "2"),
        make_source("a", "s20", "4"),
    ]
    assert DatasetReference(dataset="", sources=seen).mark_seen_sources(candidates) == [True] * 3 + [False] * 2


def test_training_summary_round_trips_under_the_stored_keys():
    identity = read_scores(STORED / "scores.h5").model
    summary = identity.get_training_summary()
    assert summary.cost.steps == identity.budget["steps"] and len(summary.history) == len(identity.history)
    fields = json.loads(json.dumps(summary.to_identity_fields()))
    assert ModelIdentity(name="mine", **fields).get_training_summary() == summary
    assert ModelIdentity(name="mine", history="see the paper").get_training_summary() is None


def test_injection_table_round_trips_and_keeps_text_inert(tmp_path):
    path = tmp_path / "injections.csv"
    row = dict.fromkeys([*INJECTION_COLUMNS, "snr_H1"], 1e9 + 1 / 3) | {"azimuth": np.nan}
    row |= {"family": "=1+1", "simulation": 'a,"b"\nü', "waveform": ""}
    write_injections(path, ["H1"], [row])
    assert ",'=1+1," in path.read_text()
    np.testing.assert_equal({name: values[0] for name, values in read_injections(path).items()}, row)
    path.write_text(path.read_text().replace("nan", "n/a"))
    with pytest.raises(CcsnError, match="line 3"):
        read_injections(path)


def test_durations_need_a_number_and_a_unit():
    assert [parse_duration_s(text) for text in ("0s", "1.5h", "30d", "10y")] == [0, 5400, 2_592_000, 315_576_000]
    for text in ("90", "-1s", "nans", "2m", ""):
        with pytest.raises(CcsnError, match="--duration is"):
            parse_duration_s(text, "--duration")
