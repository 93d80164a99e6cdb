"""The losses and statistics of arXiv:2605.21310, on cases with closed-form values."""

from math import exp, log, sqrt

import pytest
import torch

from ccsn_training.models import MODELS
from ccsn_training.models.base import SignalNoiseBatch
from ccsn_training.models.conv1d.losses import compute_center_loss, compute_contrastive_loss
from ccsn_training.spec import DataSpec

SPEC = DataSpec(detectors=("E1", "E2", "E3"), sample_rate_hz=4096, samples=128)
NOISE = torch.tensor([1.0, 3.0])[:, None, None].expand(2, 3, 128)
BATCH = SignalNoiseBatch(signal=torch.ones(1, 3, 128), noise=NOISE)


def make_constant(layer, values):
    layer.weight.data.zero_()
    layer.bias.data.zero_()
    layer.bias.data[: len(values)] = torch.tensor(values)


def test_contrastive_loss_is_equation_13():
    views = torch.tensor([[1, 0], [0, 1], [0.8, 0.6], [0, 1]])  # the pairs are rows 0, 2 and rows 1, 3
    terms = [
        exp(8) / (exp(0) + exp(8) + exp(0)),
        exp(10) / (exp(0) + exp(6) + exp(10)),
        exp(8) / (exp(8) + exp(6) + exp(6)),
        exp(10) / (exp(0) + exp(10) + exp(6)),
    ]
    assert compute_contrastive_loss(views).item() == pytest.approx(-sum(map(log, terms)) / 4, rel=1e-5)


def test_center_loss_is_equation_14():
    latent, center = torch.tensor([[1.0, 0], [0, -1]]), torch.tensor([0.5, 0.5])
    assert compute_center_loss(latent, center).item() == pytest.approx((0.5 + 2.5) / 2)


def test_cnn_loss_is_equation_6_and_its_score_the_logit_difference():
    model = MODELS["cnn"].load_class()(SPEC).eval()
    make_constant(model.classifier[1], [0.5, 2.0])
    p_signal = exp(2) / (exp(0.5) + exp(2))
    assert model.loss(BATCH)["loss"].item() == pytest.approx(-(log(p_signal) + log(1 - p_signal)) / 2)
    assert model.infer(NOISE).score.tolist() == [1.5, 1.5]


def test_cae_loss_and_score_are_equations_8_and_9():
    model = MODELS["cae"].load_class()(SPEC).eval()
    make_constant(model.decoder.last, [1.0, 1.0, 0.0])
    errors = [(0 + 0 + 1) / 3, (4 + 4 + 9) / 3]
    assert model.infer(NOISE).score.tolist() == pytest.approx(errors)
    assert model.loss(BATCH)["loss"].item() == pytest.approx(sum(errors) / 2)


def test_cs_cae_loss_and_score_are_equations_15_and_16():
    model = MODELS["cs-cae"].load_class()(SPEC).eval()
    make_constant(model.decoder.last, [0.0])
    make_constant(model.embedding, [3.0, 4.0])  # z = (0.6, 0.8, 0, ...)
    model.centre[0] = 1
    distance = sqrt(0.4**2 + 0.8**2)
    assert model.infer(NOISE).score.tolist() == pytest.approx([distance + 0.5 * 1, distance + 0.5 * 9])
    two_signals = SignalNoiseBatch(BATCH.signal.repeat(2, 1, 1), NOISE.repeat(2, 1, 1))  # four views, all alike
    assert model.loss(two_signals)["loss"].item() == pytest.approx((1 + 9) / 2 + 0.1 * distance**2 + log(3))
