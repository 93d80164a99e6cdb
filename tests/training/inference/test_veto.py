"""The channel-consistency veto. The decoder outputs zeros, so the squared error is the power of the data."""

import pytest
import torch

from ccsn_schema.utils.errors import CcsnError
from ccsn_training.inference.veto import MAX_CHANNEL_FRACTION, ChannelConsistencyVeto, compute_channel_fraction
from ccsn_training.models.conv1d.cs_cae import CsCae
from ccsn_training.spec import EINSTEIN_TELESCOPE, DataSpec


def make_veto_model(spec):
    model = CsCae(spec).eval().requires_grad_(False)
    model.decoder.last.weight.zero_()
    model.decoder.last.bias.zero_()
    return ChannelConsistencyVeto(model)


def make_blips(pattern, snr, rows=40):
    time_s = (torch.arange(6144) - 2000) / 4096
    wave = torch.tensor(pattern)[:, None] * torch.exp(-((time_s / 0.005) ** 2)) * torch.cos(900 * time_s)
    return snr * wave / wave.norm() + torch.randn(rows, 3, 6144, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("pattern", "snr", "fraction", "vetoed"),
    [
        ([0, 1.0, 0], 20, 1, True),
        ([0, 0, 1.0], 1000, 1, True),
        ([1.0, -1, 0], 30, 1 / 2, False),  # a signal that one channel misses
        ([-1.0, 2, -1], 30, 2 / 3, False),  # the largest fraction that a signal can have
        ([-1.0, 2, -1], 1000, 2 / 3, False),
        ([1.0, 0, 0], 0, 0, False),
    ],
)
def test_channel_fraction_vetoes_only_glitches(pattern, snr, fraction, vetoed):
    actual = compute_channel_fraction(make_blips(pattern, snr).square(), 4096)
    assert actual.mean().item() == pytest.approx(fraction, abs=0.03)
    assert ((actual > MAX_CHANNEL_FRACTION) == vetoed).all()


def test_veto_ranks_glitch_last_and_keeps_original_score():
    model, strain = (
        make_veto_model(EINSTEIN_TELESCOPE),
        torch.cat([make_blips([1.0, 0, 0], 20, 1), make_blips([1.0, -1, 0], 20, 1)]),
    )
    with_veto, without_veto = model.infer(strain), model.model.infer(strain)
    assert with_veto.vetoed.tolist() == [True, False]
    assert with_veto.score.tolist() == [0, without_veto.score[1]]
    assert torch.equal(with_veto.score_without_veto, without_veto.score)


def test_veto_rejects_other_detectors():
    with pytest.raises(CcsnError, match="--veto needs the null stream"):
        make_veto_model(DataSpec(detectors=("H1", "L1", "V1"), sample_rate_hz=4096, samples=64))
