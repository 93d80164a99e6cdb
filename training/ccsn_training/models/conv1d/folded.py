"""Layers whose batch norm is folded into their weights, as they are for scoring."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.common.threads import run_on_threads
from ccsn_training.models.conv1d import winograd
from ccsn_training.models.conv1d.filters import Filter, UpsamplingFilter

type Array = NDArray[Any]


class LayerPlan(NamedTuple):
    """The constants of a `FoldedLayer` for `cpu_kernels`. A direct convolution has one point and 1 x 1 transforms."""

    filters: Array  # [points, panels, depth, lanes]: the output channels, zero-padded to panels of one vector
    bias: Array  # [panels * lanes]
    input_transform: Array  # [points, points]
    output_transform: Array  # [outputs per tile, points]
    ends: Array  # [2 or 0, input channels, 2, channel_count]
    channel_count: int
    phase_count: int  # the number of output samples that share those channels
    taps: int  # in strides
    stride: int
    padding: int
    pooling: int
    rectify: bool


class FoldedLayer(NamedTuple):
    """A convolution, optional max pooling by two and an optional ReLU, on series [rows, time, channels]."""

    convolution: Filter | UpsamplingFilter
    pool: bool
    rectify: bool

    def __call__(self, series: Tensor) -> Tensor:
        series = self.convolution(series)
        if self.pool:
            series = series[:, :-1:2].maximum(series[:, 1::2])
        return series.relu_() if self.rectify else series

    @property
    def inner_filter(self) -> Filter:
        return self.convolution.inner if isinstance(self.convolution, UpsamplingFilter) else self.convolution

    def build_plan(self, lane_count: int) -> LayerPlan:
        inner, ends, phase_count = self.inner_filter, torch.empty(0, 0, 2, 0), 1
        if isinstance(self.convolution, UpsamplingFilter):
            ends, phase_count = self.convolution.ends.unflatten(2, (2, -1)), 2
        assert inner.bias is not None
        channel_count, input_count, tap_count = inner.weight.shape
        if inner.prefers_winograd and input_count % lane_count == 0:
            filters = inner.winograd_convolution.filters
            transforms = winograd.build_transforms(tap_count // inner.stride)
        else:
            filters, transforms = inner.weight.permute(2, 1, 0).flatten(0, 1)[None], (np.ones((1, 1)),) * 2
        surplus = (0, -channel_count % lane_count)
        panels = F.pad(filters, surplus).unflatten(2, (-1, lane_count)).transpose(1, 2)
        return LayerPlan(
            filters=panels.contiguous().numpy(),
            bias=F.pad(inner.bias, surplus).numpy(),
            input_transform=np.ascontiguousarray(transforms[0], np.float32),
            output_transform=np.ascontiguousarray(transforms[1], np.float32),
            ends=ends.contiguous().numpy(),
            channel_count=channel_count,
            phase_count=phase_count,
            taps=tap_count // inner.stride,
            stride=inner.stride,
            padding=inner.padding,
            pooling=2 if self.pool else 1,
            rectify=self.rectify,
        )


class FoldedNetwork:
    """Consecutive layers. In float32 on a CPU, unless a gradient is needed, each thread processes whole rows."""

    def __init__(self, layers: Sequence[FoldedLayer]) -> None:
        self.layers = layers

    def __call__(self, series: Tensor) -> Tensor:
        is_valid = series.shape[2] == self.layers[0].inner_filter.weight.shape[1]  # the kernel checks no bounds
        if is_valid and winograd.is_supported(series) and not series.requires_grad:
            return self._apply_kernel(series)
        for layer in self.layers:
            series = layer(series)
        return series

    @cached_property
    def _plans(self) -> tuple[LayerPlan, ...]:
        from ccsn_training.models.common.simd import LANE_COUNT

        return tuple(layer.build_plan(LANE_COUNT) for layer in self.layers)

    def _apply_kernel(self, series: Tensor) -> Tensor:
        from ccsn_training.models.conv1d.cpu_kernels import apply_layers  # importing Numba takes 0.4 s

        rows, plans = series.contiguous().numpy(), self._plans
        length = rows.shape[1]
        for plan in plans:
            length = winograd.Tiling(length, plan.taps, plan.stride, plan.padding).output_length
            length = length // plan.pooling * plan.phase_count
        outputs = np.empty((len(rows), length, plans[-1].channel_count // plans[-1].phase_count), np.float32)

        def process_row(index: int) -> None:
            outputs[index] = apply_layers(rows[index], plans)

        run_on_threads(process_row, range(len(rows)))
        return torch.from_numpy(outputs)
