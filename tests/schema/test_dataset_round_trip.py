"""Round trips through the writer and the reader, and the format as other libraries see it."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from ccsn_schema import CcsnError, open_dataset, read_scores, spectrogram, write_scores
from ccsn_schema.dataset.conversion import convert_dataset
from ccsn_schema.format.manifest import Credit, SourceRecord, Spectrogram, parse_manifest
from ccsn_schema.storage.store import open_store
from tests.support import hash_files, read_all_arrays, recompute_hashes
from tests.support.schema_data import make_plan, write_dataset, write_random_dataset

CONTAINERS = st.sampled_from(["hdf5", "zarr"])
SHARD_ROWS = st.lists(st.integers(1, 6), min_size=1, max_size=3)


@given(CONTAINERS, SHARD_ROWS, SHARD_ROWS, st.integers(1, 4), st.integers(1, 3000), st.data())
def test_shards_round_trip_and_open_with_h5py_or_zarr(container, signals, noises, detectors, samples, data):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name) / "d"
        written = write_random_dataset(directory, make_plan(container, signals, noises, detectors, samples))
        np.testing.assert_equal(read_all_arrays(directory), written)
        dataset = open_dataset(directory)
        path = directory / dataset.shards[0][1].path
        group = h5py.File(path) if container == "hdf5" else zarr.open_group(path, mode="r")
        np.testing.assert_equal({name: group[name][:] for name in written[0]}, written[0])

        rows = data.draw(st.lists(st.integers(0, len(dataset) - 1), max_size=12))
        for name, values in dataset.read_batch(rows).items():
            key = name if name == "strain" else f"params/{name}"
            np.testing.assert_array_equal(values, np.concatenate([arrays[key] for arrays in written])[rows])


@given(
    CONTAINERS,
    SHARD_ROWS,
    st.text(),
    st.recursive(st.text() | st.floats(allow_nan=False, allow_infinity=False), st.lists),
)
def test_manifests_round_trip(container, sizes, text, setting):
    source = SourceRecord(name=text, family=text, simulation=text, mechanism="neutrino", sha256="a" * 64)
    manifest = make_plan(container, sizes, sizes, name=text, recipe={text: setting}, sources=[source])
    assert parse_manifest(manifest.model_dump_json(), "it") == manifest


@pytest.mark.parametrize("container", ["hdf5", "zarr"])
def test_reader_accepts_shards_written_by_h5py_or_zarr(container, tmp_path):
    written = write_random_dataset(tmp_path, make_plan(container, [3], [2]))
    if container == "hdf5":
        with h5py.File(tmp_path / "signal/00000.h5", "w") as file:
            file.update(written[0])
    else:
        group = zarr.open_group(tmp_path / "signal/00000.zarr", mode="w")
        for name, values in written[0].items():
            group.create_array(
                name, data=values, chunks=values.shape, compressors=None, config={"write_empty_chunks": True}
            )
    recompute_hashes(tmp_path)
    np.testing.assert_equal(read_all_arrays(tmp_path), written)


@pytest.mark.parametrize(("container", "other"), [("hdf5", "zarr"), ("zarr", "hdf5")])
def test_conversion_round_trip_is_byte_identical(container, other, tmp_path):
    written = write_random_dataset(tmp_path / "a", make_plan(container, [3, 1], [2]))
    convert_dataset(open_dataset(tmp_path / "a"), open_store(tmp_path / "b"), other, str)
    convert_dataset(open_dataset(tmp_path / "b"), open_store(tmp_path / "c"), container, str)
    np.testing.assert_equal(read_all_arrays(tmp_path / "b"), written)
    assert open_dataset(tmp_path / "b").manifest.id == "an id"
    assert hash_files(tmp_path / "c") == hash_files(tmp_path / "a")
    checked = subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd=tmp_path / "b", capture_output=True, check=True)
    assert checked.stdout.count(b": OK") == len(hash_files(tmp_path / "b")) - 1
    with pytest.raises(CcsnError, match="another format"):
        convert_dataset(open_dataset(tmp_path / "a"), open_store(tmp_path / "a"), other, str)


def test_shards_are_encoded_as_in_the_stored_dataset(tmp_path):
    stored = open_dataset(Path(__file__).parents[1] / "stored/format-1/dataset")
    convert_dataset(stored, open_store(tmp_path), "hdf5", str)
    assert [shard for _, shard in open_dataset(tmp_path).shards] == [shard for _, shard in stored.shards]


def test_shuffle_is_a_stratified_permutation_with_shard_locality(tmp_path):
    write_random_dataset(tmp_path, make_plan("hdf5", [20] * 40, [20] * 80))
    data = open_dataset(tmp_path)
    order = data.shuffled(seed=1)
    assert sorted(order) == list(range(2400))
    assert list(order) == list(data.shuffled(seed=1)) != list(data.shuffled(seed=2))
    for window in order.reshape(-1, 200):
        assert np.mean(window < 800) == pytest.approx(1 / 3, abs=0.12)
        assert len(set(window // 20)) <= 32
    batches = list(data.batches(70, shuffle=True, seed=1))
    np.testing.assert_array_equal(np.concatenate([batch["strain"] for batch in batches]), data.read("strain", order))
    assert {label for batch in data.batches(parts=["noise"]) for label in batch["label"]} == {0}


def test_invalid_array_parameter_part_or_row_is_rejected(tmp_path):
    write_random_dataset(tmp_path, make_plan("hdf5", [2], [2]))
    data = open_dataset(tmp_path)
    with pytest.raises(CcsnError, match="Part 'noise' of 'tiny' has no 'signal'"):
        data.read("signal", [3])
    with pytest.raises(CcsnError, match="Did you mean 'network_snr'"):
        data.params(["networksnr"])
    with pytest.raises(CcsnError, match="Did you mean 'noise'"):
        data.rows(["nois"])
    for rows in ([4], [-1], [True, False], [0.5]):
        with pytest.raises(IndexError):
            data.read("strain", rows)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_with_two_workers_yields_each_row_once(start, tmp_path):
    from torch.utils.data import DataLoader

    write_random_dataset(tmp_path, make_plan("zarr", [5, 5], [5, 4]))
    data = open_dataset(tmp_path)
    order = data.shuffled(seed=0)
    batches = list(DataLoader(data, batch_size=4, sampler=order, num_workers=2, multiprocessing_context=start))
    np.testing.assert_array_equal(np.concatenate([batch["strain"] for batch in batches]), data.read("strain", order))
    np.testing.assert_array_equal(
        np.concatenate([batch["key"] for batch in batches]), data.params()["key"][order].view(np.int64)
    )


def test_spectrogram_agrees_between_numpy_and_torch():
    import torch

    settings = Spectrogram(window_samples=510, hop_samples=20, power_floor=0.01)
    series = np.random.default_rng(0).standard_normal((2, 20970), np.float32)
    image = spectrogram.image(series, settings)
    assert (image.shape, image.dtype) == ((2, 256, 1024), np.float32)
    np.testing.assert_allclose(spectrogram.image(torch.from_numpy(series), settings), image, atol=1e-4)
    assert spectrogram.compute_power(series, settings).mean() == pytest.approx(1, abs=0.02)


def test_card_escapes_user_text(tmp_path):
    text = "<script>x</script> | ![a](http://b) ```\n# heading"
    credits = [Credit(family="mine", credit=text, caveat=text)]
    write_random_dataset(
        tmp_path, make_plan("hdf5", [1], [1], name=text, recipe={"description": text}, credits=credits)
    )
    prose, recipe = (tmp_path / "README.md").read_text().split("```json")
    assert "<script>" not in prose and "![a]" not in prose and "\n# heading" not in prose
    assert json.loads(recipe.removesuffix("```\n")) == {"description": text}


def test_score_files_round_trip_and_reject_invalid_arrays(tmp_path):
    write_random_dataset(tmp_path / "d", make_plan("hdf5", [3], [2]))
    data, path = open_dataset(tmp_path / "d"), tmp_path / "s.h5"
    write_scores(path, data, np.arange(5.0), {"name": "mine", "epochs": 3}, in_training=[1, 0, 0, 0, 0])
    scores = read_scores(path)
    np.testing.assert_equal(scores.params, data.params())
    assert list(scores.score) == [0, 1, 2, 3, 4] and scores.manifest == data.manifest and scores.model.epochs == 3
    assert (scores.get_flag("in_training").sum(), scores.get_flag("vetoed").sum()) == (1, 0)
    for message, score, extras in [
        ("exists", np.arange(5.0), {"overwrite": False}),
        ("5 rows", np.arange(4.0), {}),
        ("NaN", np.full(5, np.nan), {}),
        ("Did you mean 'embedding'", np.arange(5.0), {"embeddings": np.zeros((5, 2))}),
        ("from 0 to 4", np.arange(5.0), {"embedding": np.zeros((1, 2)), "embedding_rows": [5]}),
    ]:
        with pytest.raises(CcsnError, match=message):
            write_scores(path, data, score, "mine", **{"overwrite": True, **extras})
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(CcsnError, match="Upgrade"):
        read_scores(path)
    with pytest.raises(CcsnError, match="not a score file"):
        read_scores(tmp_path / "d/noise/00000.h5")


def test_shuffled_rejects_a_boolean_mask(tmp_path):
    write_random_dataset(tmp_path, make_plan("hdf5", [3], [3]))
    data = open_dataset(tmp_path)
    with pytest.raises(IndexError, match="flatnonzero converts a boolean mask"):
        data.shuffled(data.params()["label"] == 1)


@pytest.mark.parametrize("container", ["hdf5", "zarr"])
def test_open_dataset_never_reads_another_one_that_replaced_it(tmp_path, container):
    directory, plan = tmp_path / "data", make_plan(container, [3], [3])
    written = write_random_dataset(directory, plan)
    data = open_dataset(directory)
    expected = data.read("strain", [0, 1, 2])

    shutil.rmtree(directory)
    write_random_dataset(directory, plan)
    assert np.array_equal(data.read("strain", [0, 1, 2]), expected)

    shutil.rmtree(directory)
    write_dataset(open_store(directory), plan, lambda task: written[task.shard_index] | {"strain": -expected})
    with pytest.raises(CcsnError, match="does not match its SHA-256 hash"):
        data.read("strain", [0, 1, 2])
