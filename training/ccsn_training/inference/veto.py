"""The channel-consistency veto of arXiv:2605.21310, section III.3. The paper gives no rule, so this one is new.

The three responses of a triangular detector sum to zero. A signal can be absent from one channel, but no channel can
hold more than two thirds of its energy in any time interval. A glitch has all of its energy in one channel.
"""

from dataclasses import replace
from typing import Any, Never

import torch
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.base import Model, Output
from ccsn_training.spec import DataSpec

WINDOWS_S = (1 / 256, 1 / 128, 1 / 64, 1 / 32)
MIN_SIGNIFICANCE = 10.0
"""A row is tested only if a window exceeds its channel's median by this many robust standard deviations."""
MAX_CHANNEL_FRACTION = 0.8
"""Rows above this are vetoed. The margin above 2/3 allows for noise."""
VETOED_SCORE = 0.0
"""Lower than any score of an autoencoder."""
_MAD_PER_SIGMA = 0.6745


class ChannelConsistencyVeto(Model[Never]):
    """Wraps a model whose output has `squared_error`, and ranks the vetoed rows last."""

    def __init__(self, model: Model[Any]) -> None:
        super().__init__(model.spec, model.preset)
        self.model = model

    def check_data(self, spec: DataSpec) -> None:
        spec.check_null_stream("--veto")

    def infer(self, strain: Tensor) -> Output:
        output = self.model.infer(strain)
        assert output.squared_error is not None
        vetoed = compute_channel_fraction(output.squared_error, self.spec.sample_rate_hz) > MAX_CHANNEL_FRACTION
        score = output.score.masked_fill(vetoed, VETOED_SCORE)
        return replace(output, score=score, vetoed=vetoed, score_without_veto=output.score)

    def prepare_for_scoring(self) -> None:
        self.model.prepare_for_scoring()


def compute_channel_fraction(squared_error: Tensor, sample_rate_hz: float) -> Tensor:
    """Return the largest fraction of the excess in one channel, in the most significant window of [B, 3, N].

    The result is [B], from 1/3 to 1, or 0 for a row in which no window reaches `MIN_SIGNIFICANCE`.
    """
    excesses, stds = [], []
    for window_s in WINDOWS_S:
        width = min(max(2, round(window_s * sample_rate_hz)), squared_error.shape[2])
        energy = F.avg_pool1d(squared_error, width, max(1, width // 2), ceil_mode=True)
        excess = energy - energy.median(2, keepdim=True).values
        excesses.append(excess)
        stds.append(excess.abs().median(2, keepdim=True).values.expand_as(excess) / _MAD_PER_SIGMA)
    excess = torch.cat(excesses, dim=2)
    significance, window = (excess / torch.cat(stds, dim=2).clamp(min=1e-12)).amax(1).max(1)
    by_channel = excess.take_along_dim(window[:, None, None], dim=2).squeeze(2)
    largest = by_channel.amax(1)
    return torch.where(significance > MIN_SIGNIFICANCE, largest / by_channel.sum(1).maximum(largest), 0)
