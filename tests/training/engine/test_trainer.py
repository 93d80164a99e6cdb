"""Learning, early stops, divergence, and the devices and data that the loop supports."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from ccsn_schema import CcsnError
from ccsn_training import hardware, load, train
from ccsn_training.data.loader import BatchLoader
from ccsn_training.engine import checkpoint_manager, trainer
from ccsn_training.engine.checkpoint_manager import Checkpoint
from ccsn_training.engine.losses import LossAccumulator
from ccsn_training.engine.state import allocate_epochs
from ccsn_training.models.base import Stage
from ccsn_training.models.conv1d.cnn import Cnn
from tests.support.toy_data import FOUR_DETECTORS, build_dataset, read_weights

NOISE_BLOCKS = [(1e9 + 64 * index, 1e9 + 64 * (index + 1)) for index in range(5)]


def compute_auc(run_directory, dataset):
    scores = load(run_directory).score(dataset.read("strain", dataset.rows()))
    return roc_auc_score(dataset.params()["label"] > 0, scores)


def send_sigterm_at_batches(monkeypatch, batch_numbers):
    """Batches are numbered from 1 over training, recalibration and validation."""
    iterate_batches, batch_count = BatchLoader.iterate_batches, 0

    def iterate_and_signal(*arguments, **options):
        nonlocal batch_count
        for batch in iterate_batches(*arguments, **options):
            batch_count += 1
            if batch_count in batch_numbers:
                os.kill(os.getpid(), signal.SIGTERM)
            yield batch

    monkeypatch.setattr(BatchLoader, "iterate_batches", iterate_and_signal)


def test_run_learns_and_records_history_and_cost(cnn_run, independent_dataset):
    assert compute_auc(cnn_run, independent_dataset) > 0.99
    assert {path.name for path in cnn_run.iterdir()} == {
        "checkpoint.safetensors",
        "model.safetensors",
        "run.json",
        "curves.csv",
        "tensorboard",
    }
    record = json.loads((cnn_run / "run.json").read_text())
    assert (record["format_version"], record["status"]) == (1, "finished")
    assert [(point["epoch"], point["steps"]) for point in record["history"]] == [(1, 4), (2, 8), (3, 12)]
    assert record["kept"] == min(record["history"], key=lambda point: point["validation"]["loss"])
    assert (record["budget"]["signals"], record["budget"]["signal_reuse"]) == (192, 3)
    assert record["budget"]["data_wait_s"] > 0


def test_time_limit_saves_usable_model_after_one_step(toy_directory, independent_dataset, tmp_path):
    _, record = train(toy_directory, "cs-cae", tmp_path, max_minutes=1e-9, batch_size=16)
    assert (record.status, record.budget.steps, record.kept.epoch) == ("time limit", 1, 0.25)
    assert compute_auc(tmp_path, independent_dataset) > 0.9


def test_saved_noise_center_is_mean_embedding_of_noise(toy_directory, independent_dataset, tmp_path):
    train(toy_directory, "cs-cae", tmp_path, epochs=2)
    model, noise = load(tmp_path).model, independent_dataset.read("strain", independent_dataset.rows(["noise"]))
    latent = model.infer(torch.from_numpy(noise)).embedding
    assert (latent.mean(0) - model.centre).norm() < 0.5 * (latent - latent.mean(0)).norm(dim=1).mean()


@pytest.mark.parametrize(
    ("model", "dataset_options", "batch_size"),
    [
        ("cnn", {"has_noise_part": False, "band_hz": (4, 512)}, 16),
        ("cnn", {"noise_blocks": NOISE_BLOCKS}, 16),
        ("cs-cae", {"rows": 40}, 16),
        ("supcon", FOUR_DETECTORS, 64),
    ],
    ids=["generated noise", "recorded noise", "cs-cae", "supcon"],
)
def test_repeatedly_interrupted_run_ends_with_identical_weights(
    tmp_path, monkeypatch, model, dataset_options, batch_size
):
    build_dataset(tmp_path / "data", **dataset_options)
    options = {"shards": tmp_path / "data", "model": model, "epochs": 3, "batch_size": batch_size}
    _, expected = train(out=tmp_path / "expected", **options)
    send_sigterm_at_batches(monkeypatch, {1, *range(6, 70, 5)})
    interrupted_stages = set()
    while (record := train(out=tmp_path / "actual", **options)[1]).status != "finished":
        assert record.status == "interrupted"
        interrupted_stages.add(Checkpoint.read(tmp_path / "actual/checkpoint.safetensors").state.stage)
        load(tmp_path / "actual")
    assert interrupted_stages == ({0, 1} if model == "supcon" else {0})
    assert read_weights(tmp_path / "actual") == read_weights(tmp_path / "expected")
    assert [(p.training, p.validation) for p in record.history] == [
        (p.training, p.validation) for p in expected.history
    ]


def test_time_limit_runs_both_stages_and_resumes_in_the_first(four_detector_directory, tmp_path):
    _, record = train(four_detector_directory, out=tmp_path / "actual", epochs=2, max_minutes=1e-9)
    assert (record.status, [point.stage for point in record.history]) == ("time limit", ["pretrain", "classify"])
    assert (record.settings.model, record.settings.preset) == ("supcon", "small")
    for name in ("actual", "expected"):
        train(four_detector_directory, out=tmp_path / name, epochs=2)
    assert read_weights(tmp_path / "actual") == read_weights(tmp_path / "expected")
    with pytest.raises(CcsnError, match="stage 'pretrain' has run 1 epochs, but would have 8"):
        train(four_detector_directory, out=tmp_path / "expected", epochs=10)


def test_supcon_runs_the_requested_number_of_epochs(four_detector_directory, tmp_path):
    for epochs, expected_stages in ((1, ["pretrain"]), (2, ["pretrain", "classify"])):
        _, record = train(four_detector_directory, "supcon", tmp_path, epochs=epochs)
        assert (record.status, [point.stage for point in record.history]) == ("finished", expected_stages)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=4), st.integers(1, 200))
def test_stage_epochs_sum_to_the_total(weights, epochs):
    counts = allocate_epochs([Stage(share=weight / sum(weights)) for weight in weights], epochs)
    assert sum(counts) == epochs and min(counts[:epochs]) >= 1
    np.testing.assert_allclose(counts, np.array(weights) * epochs / sum(weights), atol=len(weights))


def test_learning_rate_halves_after_six_flat_epochs_across_resume(toy_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(Cnn, "loss", lambda self, batch: {"loss": 1 + 0 * self.classifier[1].bias.sum()})
    train(toy_directory, "cnn", tmp_path, epochs=4)
    _, record = train(toy_directory, "cnn", tmp_path, epochs=8)
    assert [point.learning_rate for point in record.history] == [1e-3] * 7 + [5e-4]


@pytest.mark.parametrize(("nan_step", "subject"), [(14, "The training loss"), (16, "A weight")])
def test_nan_stops_run_and_keeps_best_model(toy_directory, cnn_run, tmp_path, monkeypatch, nan_step, subject):
    step, step_count = torch.optim.AdamW.step, 0

    def step_with_nan_gradient(optimizer):
        nonlocal step_count
        step_count += 1
        if step_count == nan_step:
            optimizer.param_groups[0]["params"][-1].grad.fill_(np.nan)
        step(optimizer)

    monkeypatch.setattr(torch.optim.AdamW, "step", step_with_nan_gradient)
    monkeypatch.setattr(checkpoint_manager, "CHECKPOINT_INTERVAL_S", 0 if subject == "A weight" else 3600)
    with pytest.raises(
        CcsnError, match=rf"{subject} is NaN or infinite at step 1[56]\. The best model so far is intact"
    ):
        train(toy_directory, "cnn", tmp_path, epochs=5, batch_size=16)
    assert read_weights(tmp_path) == read_weights(cnn_run)
    assert load(tmp_path).run.status == "diverged"
    assert all(value.isfinite().all() for value in Checkpoint.read(tmp_path / "checkpoint.safetensors").model.values())


def test_resident_pools_give_identical_weights(toy_directory, cnn_run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(hardware, "get_resident_limit_bytes", lambda device: 2**30)
    caplog.set_level("INFO", "ccsn_training")
    train(toy_directory, "cnn", tmp_path, epochs=3, batch_size=16)
    assert "of rows to cpu" in caplog.text and read_weights(tmp_path) == read_weights(cnn_run)


def test_deferred_loss_reads_give_identical_weights_and_history(toy_directory, cnn_run, tmp_path, monkeypatch):
    pop_sums, batch_counts = LossAccumulator.pop_sums, []
    monkeypatch.setattr(LossAccumulator, "pop_sums", lambda self: batch_counts.append(len(self)) or pop_sums(self))
    monkeypatch.setitem(trainer.SYNC_INTERVAL_STEPS, "cpu", 3)
    _, record = train(toy_directory, "cnn", tmp_path, epochs=3, batch_size=16)
    assert batch_counts == [1, 1, 1, 1, 1] + [3, 1, 1] * 2  # four timed steps; each epoch ends with its validation
    assert read_weights(tmp_path) == read_weights(cnn_run)
    for actual, expected in zip(record.history, load(cnn_run).run.history, strict=True):
        assert actual.training == pytest.approx(expected.training)


@pytest.mark.parametrize("model", ["cs-cae", "resnet"])
def test_model_learns_from_pools_of_recorded_noise(tmp_path, model):
    options = FOUR_DETECTORS | {"detectors": ("H1", "L1"), "snr": 60}
    build_dataset(tmp_path / "data", rows=40, arrays=("signal",), noise_blocks=NOISE_BLOCKS, **options)
    _, record = train(tmp_path / "data", model, tmp_path / "run", epochs=2, batch_size=8)
    assert record.trained_on.validation_rows["noise"] == 8
    assert record.trained_on.gps_intervals[-1][1] > NOISE_BLOCKS[-1][0]
    assert compute_auc(tmp_path / "run", build_dataset(tmp_path / "test", "test", rows=20, **options)) > 0.9


def test_signals_alone_train_a_model_that_works_in_stored_noise(independent_dataset, tmp_path):
    build_dataset(tmp_path / "data", arrays=("signal",), has_noise_part=False, band_hz=(0, 512))
    _, record = train(tmp_path / "data", "cnn", tmp_path / "run", epochs=3, batch_size=16)
    assert record.trained_on.training_rows == {"signal": 64}
    assert compute_auc(tmp_path / "run", independent_dataset) > 0.99


@pytest.mark.parametrize(("model", "detectors"), [("cnn", ("H1",)), ("cae", ("H1", "L1")), ("cs-cae", tuple("ABCDE"))])
def test_model_learns_any_detectors_length_and_rate_in_bfloat16(tmp_path, model, detectors):
    options = {"rows": 20, "detectors": detectors, "samples": 201, "rate_hz": 1000.5}
    build_dataset(tmp_path / "data", **options)
    train(tmp_path / "data", model, tmp_path / "run", epochs=2, batch_size=8, precision="bfloat16")
    assert compute_auc(tmp_path / "run", build_dataset(tmp_path / "test", "test", **options)) > 0.9
