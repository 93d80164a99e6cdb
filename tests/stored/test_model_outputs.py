"""Pretrained models keep their scores, and stored checkpoints resume."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from ccsn_schema import open_dataset
from ccsn_training import load, train
from tests.stored.expected import load_expected

STORED_CHECKPOINT = Path(__file__).with_name("format-1") / "run-checkpoint"
SMALL_ROWS = [
    "--rows=40",
    "--set=sample_rate_hz=512",
    "--set=band_hz=[10, 256]",
    "--set=spectrogram={window_samples: 62, hop_samples: 8, power_floor: 0.01}",
]


@pytest.fixture(scope="module")
def strain(run, tmp_path_factory):
    """Six signal rows and six noise rows, [12, 3, 6144]."""
    directory = tmp_path_factory.mktemp("test1")
    run("datagen", "build", "test1", "--rows=12", "--set=snr={log_uniform: [8, 200]}", "--out", directory)
    data = open_dataset(directory)
    return data.read("strain", data.rows())


@pytest.fixture(scope="module")
def small_dataset(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    run("datagen", "build", "test1", *SMALL_ROWS, "--out", directory)
    return directory


@pytest.mark.parametrize(
    "name", ["et-coherent", "et-cnn", "et-cnn-faint", "et-cae", "et-cs-cae", "excess-power", "energy"]
)
def test_pretrained_model_keeps_scores(name, strain):
    scores = load(name, device="cpu").score(strain)
    np.testing.assert_allclose(scores, load_expected("scores", name, scores.tolist()), rtol=1e-3, atol=1e-4)


def test_stored_checkpoint_resumes(small_dataset, tmp_path):
    """The fixture is the first of two epochs of `resnet`, batch size 8."""
    shutil.copytree(STORED_CHECKPOINT, tmp_path / "run")
    _, record = train(small_dataset, "resnet", tmp_path / "run", epochs=2, batch_size=8, device="cpu")
    losses = [[point.training["loss"], point.validation["loss"]] for point in record.history]
    assert (record.status, record.budget.steps) == ("finished", 8)
    np.testing.assert_allclose(losses, load_expected("checkpoints", "resumed losses", losses), rtol=2e-3)


@pytest.mark.parametrize("model", ["cnn", "cae", "cs-cae", "coherent", "resnet", "supcon"])
def test_checkpoint_keeps_tensor_names_and_parameter_order(model, small_dataset, tmp_path):
    """Optimizer state is indexed by parameter order, so `optimizer/INDEX/exp_avg` must keep its shape."""
    train(small_dataset, model, tmp_path, epochs=2, batch_size=8, device="cpu")
    tensors = load_file(tmp_path / "checkpoint.safetensors")
    shapes = {
        name: list(value.shape)
        for name, value in sorted(tensors.items())
        if name.startswith("model/") or name.endswith("/exp_avg")
    }
    assert shapes == load_expected("checkpoints", model, shapes)
