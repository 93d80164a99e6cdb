"""The fast convolutions against torch's own in float64, sample by sample."""

import pytest
import torch
from torch.nn import functional as F

from ccsn_training.models.conv1d import winograd
from ccsn_training.models.conv1d.filters import Filter, UpsamplingFilter


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(winograd, "CHUNK_TILES", 8)
    torch.manual_seed(0)


def assert_matches_reference(fast, plain, length, channels, taps):
    series = torch.randn(5, length, channels, requires_grad=True)
    weight = torch.randn(48, channels, taps, requires_grad=True)
    bias = torch.randn(48).mul(10).requires_grad_()
    actual, expected = fast(series, weight, bias), plain(series.double().mT, weight.double(), bias.double()).mT
    gradient = torch.randn_like(actual)
    for value, reference in zip(
        (actual, *torch.autograd.grad(actual, (series, weight, bias), gradient)),
        (expected, *torch.autograd.grad(expected, (series, weight, bias), gradient.double())),
        strict=True,
    ):
        torch.testing.assert_close(value.double(), reference.double(), rtol=0, atol=2e-5 * reference.abs().max().item())


@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("taps", [4, 8])
@pytest.mark.parametrize("length", [2, 3, 14, 18, 45, 126])
def test_strided_filter(length, taps, channels):
    padding = taps // 2 - 1
    assert_matches_reference(
        lambda x, w, b: Filter(w, b, 2, padding)(x),
        lambda x, w, b: F.conv1d(x, w, b, 2, padding),
        length,
        channels,
        taps,
    )


@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("length", [2, 3, 6, 7, 50])
def test_upsampling_filter(length, channels):
    def apply_reference(series, weight, bias):
        return F.conv1d(F.interpolate(series, scale_factor=2, mode="linear"), weight, bias, padding=3)

    assert_matches_reference(lambda x, w, b: UpsamplingFilter(w, b)(x), apply_reference, length, channels, 7)
