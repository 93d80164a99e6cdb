"""`train`: its options, what it resumes or refuses, and its effect on the caller's torch settings."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

from ccsn_schema import CcsnError
from ccsn_schema.utils.files import lock_directory
from ccsn_training import hardware, load, train
from ccsn_training.models import MODELS, BatchSizes
from ccsn_training.models.conv1d.cnn import Cnn
from tests.support import flip_bit, hash_files
from tests.support.toy_data import build_dataset, read_weights


def test_more_epochs_resume_and_keep_finished_model(toy_directory, cnn_run, tmp_path):
    train(toy_directory, "cnn", tmp_path, epochs=1, batch_size=16)
    first_weights = read_weights(tmp_path)
    train(toy_directory, "cnn", tmp_path, epochs=3, batch_size=16)
    assert read_weights(tmp_path) == read_weights(cnn_run) != first_weights == read_weights(tmp_path / "epochs-1")
    assert load(tmp_path / "epochs-1").run.epochs == 1


@pytest.mark.parametrize("rates", [(None, 0.001), (0.001, None)])
def test_explicit_default_learning_rate_is_the_same_run(toy_directory, cnn_run, tmp_path, rates):
    for epochs, rate in zip((2, 3), rates, strict=True):
        train(toy_directory, "cnn", tmp_path, epochs=epochs, batch_size=16, learning_rate=rate)
    assert read_weights(tmp_path) == read_weights(cnn_run)


def test_run_with_gpu_defaults_resumes_on_cpu(four_detector_directory, tmp_path, monkeypatch):
    """The first call passes explicitly what a GPU would have defaulted to."""
    presets = {"paper": BatchSizes(cpu=3), "small": BatchSizes(cpu=48, gpu=192)}
    monkeypatch.setitem(MODELS, "resnet", replace(MODELS["resnet"], presets=presets, gpu_preset="small"))
    _, first = train(four_detector_directory, "resnet", tmp_path, epochs=1, preset="small", batch_size=192)
    _, resumed = train(four_detector_directory, "resnet", tmp_path, epochs=2, device="cpu")
    assert (resumed.settings, resumed.budget.steps) == (first.settings, 2)


def test_other_runs_and_datasets_are_never_overwritten(toy_directory, independent_dataset, cnn_run, tmp_path):
    directory = shutil.copytree(cnn_run, tmp_path / "run")
    options = {"shards": toy_directory, "model": "cnn", "out": directory, "epochs": 3, "batch_size": 16}
    assert train(**options)[1].status == "finished"
    for change, message in [
        ({"seed": 1}, "--seed 0, not 1"),
        ({"model": "cae"}, "--model cnn, not cae"),
        ({"learning_rate": 0.01}, "--learning-rate 0.001, not 0.01"),
        ({"batch_size": None}, "--batch-size 16, not 32"),
        ({"shards": independent_dataset.store.location}, "dataset 'toy'"),
        ({"epochs": 2}, "has run 3 epochs, but would have 2"),
        ({"out": toy_directory}, "holds a dataset"),
    ]:
        with pytest.raises(CcsnError, match=message):
            train(**options | change)
    with lock_directory(directory), pytest.raises(CcsnError, match="Another process"):
        train(**options | {"epochs": 4})
    assert hash_files(directory) == hash_files(cnn_run)
    (directory / "checkpoint.safetensors").unlink()
    with pytest.raises(CcsnError, match="no checkpoint"):
        train(**options | {"epochs": 4})


def test_user_files_in_run_directory_are_kept(toy_directory, tmp_path):
    for name in (".lock", ".run.json.backup.tmp", "notes.txt"):
        (tmp_path / name).write_text(name)
    expected = hash_files(tmp_path)
    train(toy_directory, "cnn", tmp_path, max_minutes=1e-9)
    assert expected.items() <= hash_files(tmp_path).items()


def test_single_simulation_needs_the_option_only_to_start(tmp_path):
    build_dataset(tmp_path / "data", rows=20, simulations={"signal": [("a", "1")]})
    with pytest.raises(CcsnError, match="--allow-shared-simulations"):
        train(tmp_path / "data", "cnn", tmp_path / "run", epochs=1)
    _, first = train(tmp_path / "data", "cnn", tmp_path / "run", epochs=1, allow_shared_simulations=True)
    assert first.trained_on.training_simulations == first.trained_on.validation_simulations == [("a", "1")]
    assert train(tmp_path / "data", "cnn", tmp_path / "run", epochs=2)[1].trained_on == first.trained_on


def test_resume_refuses_a_split_that_it_cannot_reproduce(toy_directory, cnn_run, tmp_path):
    path = shutil.copytree(cnn_run, tmp_path / "run") / "run.json"
    record = json.loads(path.read_text())
    record["trained_on"]["training_rows"]["signal"] -= 1
    path.write_text(json.dumps(record))
    with pytest.raises(CcsnError, match="lists the training rows"):
        train(toy_directory, "cnn", path.parent, epochs=4, batch_size=16)


def test_damaged_shard_stops_training_and_releases_directory(toy_directory, tmp_path):
    flip_bit(shutil.copytree(toy_directory, tmp_path / "data") / "noise/00001.h5")
    with pytest.raises(CcsnError, match=r"noise/00001\.h5 is damaged"):
        train(tmp_path / "data", "cnn", tmp_path / "run")
    assert train(toy_directory, "cae", tmp_path / "run", epochs=1)[1].status == "finished"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "cscae"}, "Did you mean 'cs-cae'"),
        ({"model": "energy"}, "needs no training"),
        ({"model": "resnet"}, "spectrograms"),
        ({"preset": "small"}, "no preset 'small'"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"precision": "half"}, "no precision"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"out": "s3://bucket/run"}, "not a URL"),
        ({"out": __file__}, "is not a directory"),
        ({"epochs": 0}, "epochs is 0"),
        ({"max_minutes": 0}, "max_minutes is 0"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_invalid_options_are_refused_before_writing(toy_directory, tmp_path, options, message):
    with pytest.raises(CcsnError, match=message):
        train(toy_directory, **{"out": tmp_path / "run"} | options)
    assert not (tmp_path / "run").exists()


def get_torch_settings():
    backends = torch.backends
    scopes = (backends, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul)
    return {
        "dtype": torch.get_default_dtype(),
        "device": torch.get_default_device().type,
        "autocast": torch.is_autocast_enabled("cpu"),
        "gradients": torch.is_grad_enabled(),
        "precisions": {index: scope.fp32_precision for index, scope in enumerate(scopes)},
        "random state": torch.get_rng_state().tolist(),
    }


@contextmanager
def use_unusual_torch_settings():
    torch.set_default_dtype(torch.float64)
    torch.backends.fp32_precision = "tf32"
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    try:
        with torch.device("meta"), torch.autocast("cpu"), torch.inference_mode():
            yield
    finally:
        torch.set_default_dtype(torch.float32)
        torch.backends.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


def test_train_ignores_and_restores_callers_torch_settings(toy_directory, cnn_run, tmp_path, monkeypatch):
    loss, precisions = Cnn.loss, set()

    def record_precisions(model, batch):
        precisions.update(get_torch_settings()["precisions"].values())
        return loss(model, batch)

    monkeypatch.setattr(Cnn, "loss", record_precisions)
    with use_unusual_torch_settings():
        expected = get_torch_settings()
        train(toy_directory, "cnn", tmp_path, epochs=3, batch_size=16)
        assert get_torch_settings() == expected
    assert precisions == {"ieee"} and read_weights(tmp_path) == read_weights(cnn_run)


def test_gpu_settings_are_restored_after_out_of_memory(monkeypatch):
    """The CUDA runtime is stubbed."""
    monkeypatch.setattr(torch.cuda, "device", lambda device: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
    with use_unusual_torch_settings():
        expected = get_torch_settings()
        with pytest.raises(CcsnError, match="cuda:0 ran out of"), hardware.use_torch_settings(torch.device("cuda:0")):
            assert torch.backends.cudnn.benchmark and torch.backends.cudnn.conv.fp32_precision == "ieee"
            raise torch.OutOfMemoryError
        assert get_torch_settings() == expected and not torch.backends.cudnn.benchmark
