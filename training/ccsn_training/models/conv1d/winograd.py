"""A 1-D convolution with as few as a third of the multiplications, in float32, for CPUs.

Winograd's minimal filtering (Lavin and Gray 2016, arXiv:1509.09308) divides a series into tiles and computes each as
``A [(G w) * (B x)]``: ten products give ``11 - k`` outputs of a k-tap filter. Summed over channels, the products are
ten matrix multiplications. B and A, including padding and stride, are sparse matrices along time, which
`embedding_bag` multiplies efficiently by a dense matrix. ``python -m benchmarks.kernels`` measures the gain.

Series are [rows, time, channels].
"""

from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

# With infinity, the interpolation points. Their symmetry keeps the rounding error below 4e-6 of the largest output.
FINITE_POINTS = (0, 3 / 4, -3 / 4, 4 / 3, -4 / 3, 2 / 5, -2 / 5, 5 / 2, -5 / 2)
POINT_COUNT = len(FINITE_POINTS) + 1

CHUNK_TILES = 2400
"""Per thread: enough to amortize the calls, and few enough to stay in cache between the three steps."""

type Side = Literal["input", "output"]


def is_supported(series: Tensor) -> bool:
    """Return whether `series` is float32 on a CPU, outside autocast. Lower precision amplifies rounding errors."""
    return series.is_cpu and series.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


@cache
def _build_vandermonde(term_count: int) -> NDArray[np.float64]:
    """Return the map [POINT_COUNT, term_count] from a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(FINITE_POINTS, term_count, increasing=True), np.eye(term_count)[-1]])


def build_transforms(taps: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return B [POINT_COUNT, POINT_COUNT] and A [outputs per tile, POINT_COUNT] for a filter of `taps` taps."""
    return np.linalg.inv(_build_vandermonde(POINT_COUNT)).T, _build_vandermonde(POINT_COUNT + 1 - taps).T


class Tiling(NamedTuple):
    """The geometry of one convolution. `taps` is the filter's length in strides."""

    input_length: int
    taps: int
    stride: int
    padding: int

    @property
    def output_length(self) -> int:
        return (self.input_length + 2 * self.padding) // self.stride - self.taps + 1

    @property
    def outputs_per_tile(self) -> int:
        return POINT_COUNT + 1 - self.taps

    @property
    def tiles_per_row(self) -> int:
        return -(-self.output_length // self.outputs_per_tile)

    def count_chunks(self, row_count: int) -> int:
        return max(1, round(row_count * self.tiles_per_row / (CHUNK_TILES * torch.get_num_threads())))


@lru_cache(maxsize=256)
def _build_sparse_transform(tiling: Tiling, row_count: int, side: Side, to_points: bool) -> tuple[Tensor, ...]:
    """Return B or A for `row_count` rows, as compressed sparse rows: column indices, row offsets and values.

    It maps samples to points, ordered by (point, row, tile, phase), or with ``to_points=False`` is the transpose.
    """
    input_transform, output_transform = build_transforms(tiling.taps)
    if side == "input":
        matrix, length, phase_count, padding = input_transform, tiling.input_length, tiling.stride, tiling.padding
    else:
        matrix, length, phase_count, padding = output_transform.T, tiling.output_length, 1, 0
    point, offset = np.nonzero(np.abs(matrix) > 1e-9)
    row, tile, entry, phase = np.ix_(*map(range, (row_count, tiling.tiles_per_row, len(point), phase_count)))
    time = (tile * tiling.outputs_per_tile + offset[entry]) * phase_count + phase - padding
    is_inside, point_index, sample_index, value = np.broadcast_arrays(
        (time >= 0) & (time < length),
        ((point[entry] * row_count + row) * tiling.tiles_per_row + tile) * phase_count + phase,
        row * length + time,
        matrix[point, offset][entry],
    )
    target, source = (point_index, sample_index) if to_points else (sample_index, point_index)
    target_count = row_count * (tiling.tiles_per_row * POINT_COUNT * phase_count if to_points else length)
    order = np.argsort(target[is_inside], kind="stable")
    counts = np.bincount(target[is_inside], minlength=target_count)
    with torch.inference_mode(False):
        return (
            torch.from_numpy(source[is_inside][order].astype(np.int32)),
            torch.from_numpy((counts.cumsum() - counts).astype(np.int32)),
            torch.from_numpy(value[is_inside][order].astype(np.float32)),
        )


def _multiply_sparse(sparse: tuple[Tensor, ...], dense: Tensor) -> Tensor:
    columns, offsets, values = sparse
    return F.embedding_bag(columns, dense, offsets, mode="sum", per_sample_weights=values)


def _transform_to_points(series: Tensor, tiling: Tiling, side: Side) -> Tensor:
    """[rows, time, channels] -> [POINT_COUNT, tiles, phases * channels]."""
    points = _multiply_sparse(_build_sparse_transform(tiling, len(series), side, True), series.flatten(0, 1))
    return points.view(POINT_COUNT, len(series) * tiling.tiles_per_row, -1)


def _transform_from_points(points: Tensor, tiling: Tiling, side: Side, channel_count: int) -> Tensor:
    """The transpose of `_transform_to_points`."""
    row_count = points.shape[1] // tiling.tiles_per_row
    series = _multiply_sparse(_build_sparse_transform(tiling, row_count, side, False), points.view(-1, channel_count))
    return series.view(row_count, -1, channel_count)


class _WinogradFunction(torch.autograd.Function):
    """`filters` is G w, [POINT_COUNT, phases * input channels, output channels]."""

    @staticmethod
    def forward(ctx: Any, series: Tensor, filters: Tensor, bias: Tensor, tiling: Tiling) -> Tensor:
        ctx.save_for_backward(series, filters)
        ctx.tiling, chunk_count = tiling, tiling.count_chunks(len(series))
        output = series.new_empty(len(series), tiling.output_length, len(bias))
        for x, y in zip(series.chunk(chunk_count), output.chunk(chunk_count), strict=True):
            products = _transform_to_points(x, tiling, "input").bmm(filters)
            torch.add(_transform_from_points(products, tiling, "output", len(bias)), bias, out=y)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (series, filters), tiling = ctx.saved_tensors, ctx.tiling
        series_gradient, filter_gradient = torch.empty_like(series), torch.zeros_like(filters)
        chunk_count = tiling.count_chunks(len(series))
        chunks = (tensor.chunk(chunk_count) for tensor in (series, gradient.contiguous(), series_gradient))
        for x, dy, dx in zip(*chunks, strict=True):
            points = _transform_to_points(dy, tiling, "output")
            dx.copy_(_transform_from_points(points.bmm(filters.mT), tiling, "input", x.shape[2]))
            filter_gradient.baddbmm_(_transform_to_points(x, tiling, "input").mT, points)
        return series_gradient, filter_gradient, gradient.sum((0, 1)) if ctx.needs_input_grad[2] else None, None


class WinogradConvolution:
    """`conv1d` with a `weight` [out, in, taps] whose number of taps is a multiple of `stride`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> None:
        taps = weight.unflatten(2, (-1, stride)).permute(2, 3, 1, 0).flatten(1, 2)  # phases become input channels
        self.filters = torch.einsum("pt,tio->pio", weight.new_tensor(_build_vandermonde(len(taps))), taps).contiguous()
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias
        self.geometry = (len(taps), stride, padding)

    def __call__(self, series: Tensor) -> Tensor:
        tiling = Tiling(series.shape[1], *self.geometry)
        return _WinogradFunction.apply(series.contiguous(), self.filters, self.bias, tiling)
