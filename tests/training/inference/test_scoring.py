"""`load(...).score`, score files, and untrusted run directories."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import torch

from ccsn_schema import CcsnError, open_dataset, read_scores
from ccsn_training import load, train
from ccsn_training.inference.dataset_scoring import score_dataset
from ccsn_training.runs import pretrained
from ccsn_training.runs.serialization import read_tensors, write_tensors
from tests.support.toy_data import build_dataset


def score_to_file(detector, data, out):
    score_dataset(detector, data, out)
    return read_scores(out)


def test_score_accepts_any_float_array_and_rows_are_independent(cnn_run, independent_dataset):
    model, strain = load(cnn_run), independent_dataset.read("strain", independent_dataset.rows())
    scores = model.score(strain)
    assert (scores.dtype, scores.shape, model.score(strain[:0]).shape) == (np.float32, (160,), (0,))
    read_only = strain.copy()
    read_only.flags.writeable = False
    for same in (torch.tensor(strain, requires_grad=True), strain.astype(">f8"), np.asfortranarray(strain), read_only):
        np.testing.assert_array_equal(model.score(same), scores)
    np.testing.assert_allclose(model.score(strain[::-7]), scores[::-7], atol=1e-4)


def test_recorded_noise_that_tuned_the_model_is_marked(tmp_path):
    start, _ = load("lvk-coherent").model.tuning_segments[0]
    options = {"detectors": ("H1", "L1"), "samples": 1024, "rate_hz": 1024, "noise_blocks": [(start - 20, start + 20)]}
    data = build_dataset(tmp_path / "data", rows=12, **options)
    scores = score_to_file(load("lvk-coherent", like=data), data, tmp_path / "scores.h5")
    is_noise = scores.params["label"] == data.manifest.classes.index("noise")
    expected = scores.params["noise_gps_start"][is_noise].max(axis=1) + 1 > start
    assert expected.any() and not expected.all()
    np.testing.assert_array_equal(scores.extras["in_training"][is_noise], expected)


def test_score_rejects_invalid_arrays(cnn_run):
    model, strain = load(cnn_run), np.random.default_rng(0).standard_normal((40, 3, 256))
    nonfinite = strain.copy()
    nonfinite[37, 1, 5] = np.inf
    for invalid, message in [
        (strain[0], r"strain\[None\]"),
        (strain[:, :2], r"takes \[n, 3, 256\]"),
        (strain.astype(complex), "should be float32"),
        (nonfinite, "Row 37 holds NaN or infinity"),
    ]:
        with pytest.raises(CcsnError, match=message):
            model.score(invalid)


def test_score_file_has_all_rows_in_order(cnn_run, independent_dataset, tmp_path):
    model = load(cnn_run)
    scores = score_to_file(model, independent_dataset, tmp_path / "scores.h5")
    np.testing.assert_allclose(
        scores.score, model.score(independent_dataset.read("strain", independent_dataset.rows())), atol=1e-5
    )
    np.testing.assert_equal(scores.params, independent_dataset.params())
    assert not scores.extras["in_training"].any()
    embedding = model.infer(torch.from_numpy(independent_dataset.read("strain", scores.extras["embedding_rows"])))[
        "embedding"
    ]
    np.testing.assert_allclose(scores.extras["embedding"], embedding, atol=1e-4)
    assert (scores.model.name, scores.model.budget["steps"], scores.extras["embedding"].shape) == (
        "cnn",
        12,
        (160, 128),
    )


def test_training_rows_are_marked_in_larger_dataset(cnn_run, tmp_path):
    larger = build_dataset(tmp_path / "data", "toy", rows=100)
    marked = score_to_file(load(cnn_run), larger, tmp_path / "scores.h5").extras["in_training"]
    assert marked.tolist() == 2 * ([True] * 80 + [False] * 20)


def test_training_simulations_are_marked(tmp_path):
    build_dataset(tmp_path / "train", rows=30, simulations={"signal": [("a", "1"), ("a", "2")]})
    test = build_dataset(tmp_path / "test", "test", simulations={"signal": [("b", "1"), ("a", "3"), ("a", "2")]})
    train(tmp_path / "train", "cnn", tmp_path / "run", epochs=1)
    scores = score_to_file(load(tmp_path / "run"), test, tmp_path / "scores.h5")
    np.testing.assert_array_equal(scores.extras["seen_simulation"], scores.params["source"] == 2)


def test_clean_signals_are_scored_in_noise(tmp_path):
    pool = build_dataset(tmp_path / "pool", arrays=("signal",))
    model = load("energy", like=pool)
    noise, signal = pool.read("strain", pool.rows(["noise"])), pool.read("signal", pool.rows(["signal"]))
    expected = model.score(np.concatenate([noise, noise + signal]))
    np.testing.assert_allclose(score_to_file(model, pool, tmp_path / "energy.h5").score, expected, rtol=1e-5)
    train(tmp_path / "pool", "cae", tmp_path / "run", epochs=1)
    assert score_to_file(load(tmp_path / "run"), pool, tmp_path / "cae.h5").extras["in_training"].all()


def test_veto_and_examples_are_stored(toy_directory, independent_dataset, tmp_path, monkeypatch):
    train(toy_directory, "cs-cae", tmp_path / "run", epochs=1)
    unvetoed = score_to_file(load(tmp_path / "run"), independent_dataset, tmp_path / "unvetoed.h5")
    np.testing.assert_array_equal(
        unvetoed.extras["example_strain"], independent_dataset.read("strain", unvetoed.extras["example_rows"])
    )
    assert unvetoed.extras["example_error"].shape == (4, 3, 256)

    model, strain = load(tmp_path / "run", veto=True), independent_dataset.read("strain", independent_dataset.rows())
    strain[0, 1, 100:110] += 40
    assert model.score(strain[:1]) < unvetoed.score.min()
    vetoed = score_to_file(model, independent_dataset, tmp_path / "veto.h5")
    np.testing.assert_array_equal(vetoed.extras["score_without_veto"], unvetoed.score)
    np.testing.assert_array_equal(vetoed.score, np.where(vetoed.extras["vetoed"], 0, unvetoed.score))


@pytest.mark.parametrize("change", [{"detectors": ("E2", "E1", "E3")}, {"rate_hz": 2048}, {"samples": 512}])
def test_other_shape_is_refused(cnn_run, tmp_path, change):
    with pytest.raises(CcsnError, match="takes E1 E2 E3, 256 samples at 1024 Hz, but"):
        score_dataset(load(cnn_run), build_dataset(tmp_path / "data", rows=2, **change), tmp_path / "scores.h5")
    assert not (tmp_path / "scores.h5").exists()


def test_nan_error_names_row(cnn_run, tmp_path):
    with pytest.raises(CcsnError, match="Row 5 holds NaN"):
        score_dataset(load(cnn_run), build_dataset(tmp_path / "data", has_nan=True), tmp_path / "scores.h5")


def test_other_scores_are_not_overwritten(cnn_run, toy_directory, independent_dataset, tmp_path):
    model, out = load(cnn_run), tmp_path / "scores.h5"
    score_dataset(model, independent_dataset, out)
    before = out.read_bytes()
    score_dataset(model, independent_dataset, out)
    for other, data in [
        (model, open_dataset(toy_directory)),
        (load("energy", like=independent_dataset), independent_dataset),
    ]:
        with pytest.raises(CcsnError, match="holds other scores"):
            score_dataset(other, data, out)
    assert out.read_bytes() == before
    score_dataset(model, open_dataset(toy_directory), out, overwrite=True)
    assert read_scores(out).manifest.name == "toy"


def test_pretrained_names_resolve_to_run_directories(cnn_run, tmp_path, monkeypatch):
    shutil.copytree(cnn_run, tmp_path / "et-toy", ignore=shutil.ignore_patterns("checkpoint*"))
    monkeypatch.setattr(pretrained, "WEIGHTS_DIRECTORY", tmp_path)
    assert load("et-toy").identity == load(cnn_run).identity | {"name": "et-toy"}
    for name, options, message in [
        ("et-tyo", {}, "Did you mean 'et-toy'"),
        ("cs-cae", {}, "train run --model cs-cae"),
        ("et-toy", {"veto": True}, "no channel-consistency veto"),
    ]:
        with pytest.raises(CcsnError, match=message):
            load(name, **options)


def test_scores_of_other_scoring_revision_are_not_reused(independent_dataset, tmp_path, monkeypatch):
    first = score_to_file(load("energy", like=independent_dataset), independent_dataset, tmp_path / "scores.h5")
    monkeypatch.setattr(type(load("energy").model), "scoring_revision", 2, raising=False)
    with pytest.raises(CcsnError, match="scoring_revision 1 instead of 2"):
        score_dataset(load("energy", like=independent_dataset), independent_dataset, tmp_path / "scores.h5")
    assert first.model.scoring_revision == 1


def test_unwritable_output_is_refused_before_scoring(independent_dataset, tmp_path, monkeypatch):
    """The permission error is mocked, because root can write to a read-only directory."""

    def deny_access(*arguments, **options):
        raise PermissionError(13, "Permission denied")

    model = load("energy", like=independent_dataset)
    monkeypatch.setattr(model, "infer", lambda *arguments: pytest.fail("scoring has started"))
    monkeypatch.setattr("tempfile.TemporaryFile", deny_access)
    with pytest.raises(CcsnError, match="Permission denied"):
        score_dataset(model, independent_dataset, tmp_path / "scores.h5")


def test_noise_that_contradicts_manifest_is_refused(tmp_path):
    data = build_dataset(tmp_path / "data", samples=1024)
    read = data.read
    data.read = lambda array, rows, out: np.multiply(read(array, rows), 1.05, out=out)
    with pytest.raises(CcsnError, match=r"The noise of 'toy' has the noise level 1\.0[45]"):
        score_dataset(load("energy", like=data), data, tmp_path / "scores.h5")


def test_recorded_pool_pairs_by_psd_index_and_marks_gps_overlap(tmp_path):
    blocks = [(1000.0 + 100 * index, 1064.0 + 100 * index) for index in range(6)]
    pool = build_dataset(tmp_path / "pool", rows=40, arrays=("signal",), noise_blocks=blocks[:5])
    scores, psd_index = (
        score_to_file(load("energy", like=pool), pool, tmp_path / "energy.h5"),
        pool.params()["psd_index"],
    )
    noise, signal = pool.read("strain", pool.rows(["noise"])), pool.read("signal", pool.rows(["signal"]))
    energies = np.square(signal[:, None] + noise).sum((2, 3))
    paired = np.abs(energies - scores.score[40:, None]).argmin(1)
    np.testing.assert_array_equal(psd_index[paired], psd_index[40:])

    directory, record = train(tmp_path / "pool", "cnn", tmp_path / "run", epochs=1)
    test = build_dataset(tmp_path / "test", "test", noise_blocks=blocks[4:])
    scores = score_to_file(load(directory), test, tmp_path / "cnn.h5")
    starts, (used_starts, used_ends) = (
        scores.params["noise_gps_start"][..., None],
        np.transpose(record.trained_on.gps_intervals),
    )
    expected = ((starts < used_ends) & (starts + 0.25 > used_starts)).any((1, 2))
    assert expected.any() and not expected.all()
    np.testing.assert_array_equal(scores.extras["in_training"], expected)


def edit_record(section, **changes):
    def edit(directory):
        record = json.loads((directory / "run.json").read_text())
        (record[section] if section else record).update(changes)
        (directory / "run.json").write_text(json.dumps(record))

    return edit


def edit_bytes(name, change):
    return lambda directory: (directory / name).write_bytes(change((directory / name).read_bytes()))


def write_nan_weights(directory):
    tensors = read_tensors(directory / "model.safetensors")
    tensors["hidden.0.bias"][0] = np.nan
    write_tensors(directory / "model.safetensors", tensors)


def replace_weights_with_pipe(directory):
    (directory / "model.safetensors").unlink()
    os.mkfifo(directory / "model.safetensors")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (edit_record(None, format_version=2), "Upgrade"),
        (edit_record("settings", model="os.system"), "There is no model"),
        (edit_record("settings", model="cae"), "does not fit"),
        (edit_record("data", samples=10**12), "samples"),
        (edit_record("data", detectors=["E1"] * 10**5), "detectors"),
        (edit_bytes("run.json", lambda text: b"[" * 10**5), "not valid JSON"),
        (
            edit_bytes("model.safetensors", lambda data: data[:-100]),
            "is not a safetensors file|not a valid safetensors",
        ),
        (edit_bytes("model.safetensors", lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:]), "checksum"),
        (lambda directory: torch.save({}, directory / "model.safetensors"), "not a safetensors file"),
        (lambda directory: os.truncate(directory / "run.json", 2**30), "larger than its limit"),
        (write_nan_weights, "NaN"),
        (replace_weights_with_pipe, "not a regular file"),
    ],
)
def test_invalid_run_is_refused(cnn_run, tmp_path, corrupt, message):
    directory = shutil.copytree(cnn_run, tmp_path / "run")
    corrupt(directory)
    with pytest.raises(CcsnError) as error:
        load(directory)
    assert re.search(message, str(error.value).replace(str(directory), ""))
