"""The images, network, loss and stages of arXiv:2601.01376."""

import math

import numpy as np
import pytest
import torch
from scipy.signal import stft
from sklearn.metrics import roc_auc_score

from ccsn_schema import read_scores
from ccsn_training import load, train
from ccsn_training.engine.checkpoint_manager import Checkpoint
from ccsn_training.inference.dataset_scoring import score_dataset
from ccsn_training.models.base import LabeledBatch
from ccsn_training.models.resnet.images import Pooling, SpectrogramImages
from ccsn_training.models.resnet.model import ResNet
from ccsn_training.models.resnet.supcon import EMPTY_LABEL, KeyQueue, SupCon, compute_contrastive_loss
from ccsn_training.runs.serialization import copy_state_to_cpu
from ccsn_training.spec import DataSpec
from tests.support.toy_data import FOUR_DETECTORS, build_dataset

PAPER = DataSpec(
    detectors=("H1", "L1", "V1", "K1"),
    sample_rate_hz=4096,
    samples=20970,
    classes=("noise", "rotational", "neutrino"),
    spectrogram={"window_samples": 510, "hop_samples": 20, "power_floor": 0.01},
)


def make_noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def are_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("preset", ["paper", "pooled"])
def test_full_network_has_resnet_50_parameter_count(preset):
    """25,557,032 for three channels and 1,000 classes, as torchvision publishes it."""
    expected = 25_557_032 + 64 * 7 * 7 - (1000 - 3) * (2048 + 1)
    assert sum(parameter.numel() for parameter in ResNet(PAPER, preset).parameters()) == expected


def test_computed_and_stored_images_match_scipy():
    series = make_noise(1, 4, 20970)
    spectra = stft(series.double().numpy(), window="hann", nperseg=510, noverlap=490, boundary=None, padded=False)[2]
    power = np.abs(spectra) ** 2 * 255**2 / (510 * 3 / 8)
    full = SpectrogramImages(PAPER)(series)
    assert full.shape == (1, 4, 256, 1024)
    np.testing.assert_allclose(full, np.log(power + 0.01), atol=1e-3)
    for preset, bins, stride in [("small", 8, 8), ("pooled", 4, 4)]:
        pooled = np.log(power[..., ::stride].reshape(1, 4, 256 // bins, bins, 1024 // stride).mean(3) + 0.01)
        for data in (series, full):
            np.testing.assert_allclose(ResNet(PAPER, preset).eval().images(data), pooled, atol=1e-3)


def test_pooled_energy_is_independent_of_click_time():
    clicks = torch.zeros(32, 1, 20970)
    clicks[range(32), 0, range(9000, 9320, 10)] = 1000
    energy = SpectrogramImages(PAPER, Pooling(8, 3))(clicks).exp().sum((1, 2, 3))
    assert energy.max() / energy.min() < 1.05


def test_contrastive_loss_matches_closed_form():
    keys = torch.tensor([[1.0, 0.0], [0.6, 0.8], [0.0, 1.0], [0.0, 0.0]])
    loss = compute_contrastive_loss(torch.eye(2), torch.tensor([0, 1]), keys, torch.tensor([0, 0, 1, EMPTY_LABEL]))
    first = math.log(math.exp(10) + math.exp(6) + 1) - (10 + 6) / 2
    second = math.log(1 + math.exp(8) + math.exp(10)) - 10
    assert loss.item() == pytest.approx((first + second) / 2, rel=1e-6)


def test_queue_is_first_in_first_out():
    queue = KeyQueue(5, 1)
    for labels, expected in [
        ([1, 2, 3], [EMPTY_LABEL, EMPTY_LABEL, 1, 2, 3]),
        ([4, 5, 6], [2, 3, 4, 5, 6]),
        ([7, 8, 9, 10, 11, 12], [8, 9, 10, 11, 12]),
    ]:
        queue.push(torch.tensor(labels)[:, None].float(), torch.tensor(labels))
        assert queue.label.tolist() == expected
        assert queue.keys[:, 0].tolist() == [max(label, 0) for label in expected]


def test_only_training_updates_key_encoder_and_queue():
    model, batch = SupCon(PAPER, "small"), LabeledBatch(make_noise(3, 4, 20970), torch.tensor([2, 0, 1]))
    query, key = next(model.encoder.parameters()), next(model.key_encoder.parameters())
    query.data.fill_(3.0)
    key.data.fill_(1.0)
    losses = model.loss(batch)
    torch.testing.assert_close(key, torch.full_like(key, 0.99 * 1 + 0.01 * 3))
    assert model.queue.label[-4:].tolist() == [EMPTY_LABEL, 2, 0, 1]
    torch.testing.assert_close(model.queue.keys[-3:].norm(dim=1), torch.ones(3))
    gradients = [torch.autograd.grad(losses[name], query, retain_graph=True)[0] for name in ("loss", "contrastive")]
    assert torch.equal(*gradients)

    before, queue = copy_state_to_cpu(model), copy_state_to_cpu(model.queue)
    model.eval().loss(batch)
    assert are_equal(copy_state_to_cpu(model), before)
    model.recalibrate_statistics([batch])
    assert are_equal(copy_state_to_cpu(model.queue), queue)


def test_second_stage_changes_only_classifier(four_detector_directory, tmp_path, monkeypatch):
    begin_stage, starts = SupCon.begin_stage, []
    monkeypatch.setattr(
        SupCon, "begin_stage", lambda self, stage: (starts.append(copy_state_to_cpu(self)), begin_stage(self, stage))
    )
    train(four_detector_directory, "supcon", tmp_path, epochs=2)
    end = Checkpoint.read(tmp_path / "checkpoint.safetensors")

    def find_changed_modules(first, second):
        return {name.partition(".")[0] for name in first if not torch.equal(first[name], second[name])}

    assert find_changed_modules(*starts) == {"encoder", "key_encoder", "queue", "classifier"}
    assert find_changed_modules(starts[1], end.model) == find_changed_modules(starts[1], end.best) == {"classifier"}


def test_batch_norm_folding_preserves_outputs():
    model, series = ResNet(PAPER, "small"), make_noise(3, 4, 20970)
    model.recalibrate_statistics([LabeledBatch(series, torch.arange(3))])
    before = model.infer(series)
    model.prepare_for_scoring()
    torch.testing.assert_close(vars(model.infer(series)), vars(before), atol=1e-4, rtol=1e-4)


def test_stored_images_give_same_loss_as_series(tmp_path):
    build_dataset(tmp_path / "data", rows=30, arrays=("strain", "spectrogram"), **FOUR_DETECTORS)
    computed, stored = (
        train(tmp_path / "data", "resnet", tmp_path / str(flag), epochs=1, stored_images=flag)[1].kept
        for flag in (False, True)
    )
    assert stored.training["loss"] == pytest.approx(computed.training["loss"], rel=1e-3)


def test_full_network_has_nonzero_gradients(tmp_path):
    data = build_dataset(tmp_path / "data", rows=3, **FOUR_DETECTORS)
    model = ResNet(DataSpec.from_manifest(data.manifest))
    model.loss(LabeledBatch(torch.from_numpy(data.read("strain", [0, 3, 6])), torch.arange(3)))["loss"].backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


@pytest.mark.parametrize("snr", [30, 0])
@pytest.mark.parametrize("model", ["resnet", "supcon"])
def test_classes_are_learned_only_from_signal(tmp_path, model, snr):
    build_dataset(tmp_path / "train", "train", snr=snr, **FOUR_DETECTORS)
    test = build_dataset(tmp_path / "test", "test", rows=150, snr=snr, **FOUR_DETECTORS)
    train(tmp_path / "train", model, tmp_path / "run", epochs=6, batch_size=24)
    score_dataset(load(tmp_path / "run"), test, tmp_path / "scores.h5")
    scores = read_scores(tmp_path / "scores.h5")
    label, classes = scores.params["label"], scores.extras["class_scores"]
    np.testing.assert_allclose(scores.score, np.logaddexp(classes[:, 1], classes[:, 2]) - classes[:, 0], atol=1e-4)
    aucs = [roc_auc_score(label == i, classes[:, i]) for i in range(3)]
    assert aucs == pytest.approx([1 if snr else 0.5] * 3, abs=0.03 if snr else 0.1)  # 3.5 standard errors
