"""The convolutions of the 1-D networks, on series laid out [rows, time, channels]."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.conv1d import winograd

MIN_WINOGRAD_CHANNELS = 32
"""With fewer channels in or out, Winograd's transforms cost more than they save."""


def view_as_image(series: Tensor) -> Tensor:
    """Return a channels-last view [rows, channels, 1, time], which oneDNN and cuDNN take without a copy."""
    return series.unsqueeze(1).permute(0, 3, 1, 2)


def view_as_series(image: Tensor) -> Tensor:
    """The inverse of `view_as_image`."""
    return image.permute(0, 2, 3, 1).squeeze(1)


@dataclass
class Filter:
    """`conv1d` with `weight` [out, in, taps]."""

    weight: Tensor
    bias: Tensor | None
    stride: int
    padding: int

    @property
    def prefers_winograd(self) -> bool:
        return min(self.weight.shape[:2]) >= MIN_WINOGRAD_CHANNELS

    @cached_property
    def winograd_convolution(self) -> winograd.WinogradConvolution:
        return winograd.WinogradConvolution(self.weight, self.bias, self.stride, self.padding)

    def __call__(self, series: Tensor) -> Tensor:
        if self.prefers_winograd and winograd.is_supported(series):
            return self.winograd_convolution(series)
        weight = self.weight.unsqueeze(2)
        return view_as_series(F.conv2d(view_as_image(series), weight, self.bias, (1, self.stride), (0, self.padding)))


@cache
def _build_upsampling_weights(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the map from seven taps applied after linear upsampling by two to taps applied before it.

    Returns:
        inner: [2 phases, 5 inputs, 7 taps]; output ``2n + phase`` reads inputs ``n - 2 ... n + 2``.
        ends: [2 ends, 4 outputs, 7 taps]; what the first and last input add to the four outputs
            nearest them. Upsampling repeats the end value and the padding is zero, so the quarter of
            that value which `inner` assigns beyond the end is moved to the end sample.
    """
    with torch.inference_mode(False):
        phase, source, tap = torch.meshgrid(torch.arange(2), torch.arange(5), torch.arange(7), indexing="ij")
        inner = (1 - (phase + tap - 2 * source + 0.5).abs() / 2).clamp(min=0)
        positions = torch.arange(4)[:, None] + torch.arange(7) - 3
        start = ((positions == 0).float() - (positions == -1).float()) / 4
        return inner.to(device, dtype), torch.stack([start, start.flip(0, 1)]).to(device, dtype)


class _AddToEnds(torch.autograd.Function):
    """Add [2, rows, length, channels] to a series' ends in place; slicing would copy the whole gradient."""

    @staticmethod
    def forward(ctx: Any, series: Tensor, ends: Tensor) -> Tensor:
        ctx.mark_dirty(series)
        ctx.length = length = ends.shape[2]
        series[:, :length] += ends[0]
        series[:, -length:] += ends[1]
        return series

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, torch.stack([gradient[:, : ctx.length], gradient[:, -ctx.length :]])


class UpsamplingFilter:
    """Linear upsampling by two, then `conv1d` with `weight` [out, in, 7] and padding 3.

    Both are one five-tap filter at the input's rate, whose channels are the even and odd outputs.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        inner, ends = _build_upsampling_weights(weight.device, weight.dtype)
        with torch.autocast(weight.device.type, enabled=False):
            phases = torch.einsum("pjk,oik->poij", inner, weight).flatten(0, 1)
            self.ends = torch.einsum("etk,oik->eito", ends, weight).flatten(2)
        self.inner = Filter(phases, None if bias is None else torch.cat([bias, bias]), stride=1, padding=2)

    def __call__(self, series: Tensor) -> Tensor:
        rows, length, _ = series.shape
        ends = series[:, :: length - 1].transpose(0, 1) @ self.ends
        phases: Tensor = _AddToEnds.apply(self.inner(series), ends.view(2, rows, 2, -1))
        return phases.reshape(rows, 2 * length, -1)
