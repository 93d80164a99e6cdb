"""Numba kernels that pass one row through consecutive layers, so that its activations stay in the cache."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ccsn_training.models.common import simd
from ccsn_training.models.common.simd import LANE_COUNT, compile_function, load_vector, store_vector, to_unsigned
from ccsn_training.models.conv1d import folded
from ccsn_training.models.conv1d.folded import Array, LayerPlan

DEPENDENCY_CHECKSUM = simd.compute_source_checksum(folded.__file__)
FLOAT_BYTES = 4


@compile_function
def multiply_matrices(left: Array, right: Array, bias: Array, product: Array) -> None:
    """Set `product` [B, M, N] to ``left @ right + bias``, in blocks of six rows that stay in registers.

    `left` is [B, M, K], and `right` is [B, N / LANE_COUNT, K, LANE_COUNT]. The last axes of `right` and `product` must
    be contiguous. A partial block repeats its last row.
    """
    last = product.shape[1] - 1
    for batch in range(len(product)):
        for panel in range(right.shape[1]):
            column = panel * LANE_COUNT
            for row in range(0, last + 1, 6):
                r0, r1, r2 = to_unsigned(row), to_unsigned(min(row + 1, last)), to_unsigned(min(row + 2, last))
                r3, r4 = to_unsigned(min(row + 3, last)), to_unsigned(min(row + 4, last))
                r5 = to_unsigned(min(row + 5, last))
                s0 = s1 = s2 = s3 = s4 = s5 = load_vector(bias, (column,))
                for k in range(right.shape[2]):
                    weights = load_vector(right, (batch, panel, k, 0))
                    s0 += left[batch, r0, k] * weights
                    s1 += left[batch, r1, k] * weights
                    s2 += left[batch, r2, k] * weights
                    s3 += left[batch, r3, k] * weights
                    s4 += left[batch, r4, k] * weights
                    s5 += left[batch, r5, k] * weights
                store_vector(product, (batch, r0, column), s0)
                store_vector(product, (batch, r1, column), s1)
                store_vector(product, (batch, r2, column), s2)
                store_vector(product, (batch, r3, column), s3)
                store_vector(product, (batch, r4, column), s4)
                store_vector(product, (batch, r5, column), s5)


@compile_function
def view_3d(array: Array, shape: tuple[int, int, int], first_stride: int, second_stride: int) -> Array:
    """Return a view of the memory of `array`. The strides count elements, and the last one is 1."""
    return as_strided(array, shape, (FLOAT_BYTES * first_stride, FLOAT_BYTES * second_stride, FLOAT_BYTES))


@compile_function
def transform_tiles(matrix: Array, series: Array, step: int, bias: Array, tiles: Array) -> None:
    """Set ``tiles[i]`` to ``matrix @ series[i * step :][:K] + bias``, for `matrix` [M, K] and `series` [time, N]."""
    (tile_count, row_count, width), depth = tiles.shape, matrix.shape[1]
    shape = (tile_count, width // LANE_COUNT, depth, LANE_COUNT)
    strides = (FLOAT_BYTES * step * width, FLOAT_BYTES * LANE_COUNT, FLOAT_BYTES * width, FLOAT_BYTES)
    left = view_3d(matrix, (tile_count, row_count, depth), 0, depth)
    multiply_matrices(left, as_strided(series, shape, strides), bias, tiles)


@compile_function
def convolve(series: Array, layer: LayerPlan, length: int) -> Array:
    """Return the convolution [at least `length`, padded channels] of `series` [time, channels]."""
    step, point_count = layer.output_transform.shape
    tile_count, depth, width = -(-length // step), layer.stride * series.shape[1], len(layer.bias)
    padded = np.zeros((tile_count * step + layer.taps, depth), np.float32)  # a stride's phases become channels
    source, target = series.ravel(), padded.ravel()[layer.padding * series.shape[1] :]
    for index in range(len(source)):
        target[index] = source[index]
    output = np.empty((tile_count * step, width), np.float32)
    filters = as_strided(layer.filters, layer.filters.shape, layer.filters.strides)  # one layout is compiled
    if point_count == 1:
        windows = view_3d(padded, (1, length, layer.taps * depth), 0, depth)
        multiply_matrices(windows, filters, layer.bias, view_3d(output, (1, length, width), 0, width))
        return output
    zeros = np.zeros(max(depth, width), np.float32)
    points = np.empty((tile_count * point_count, depth), np.float32)
    products = np.empty((tile_count * point_count, width), np.float32)
    by_tile = view_3d(points, (tile_count, point_count, depth), point_count * depth, depth)
    transform_tiles(layer.input_transform, padded, step, zeros, by_tile)
    by_point = view_3d(points, (point_count, tile_count, depth), depth, point_count * depth)
    multiply_matrices(
        by_point, filters, zeros, view_3d(products, (point_count, tile_count, width), width, point_count * width)
    )
    by_tile = view_3d(output, (tile_count, step, width), step * width, width)
    transform_tiles(layer.output_transform, products, point_count, layer.bias, by_tile)
    return output


@compile_function
def add_end_terms(series: Array, ends: Array, output: Array, length: int) -> None:
    """Add `UpsamplingFilter.ends`, as [2, input channels, 2, channels], to the first and last two rows of `output`."""
    for end in range(len(ends)):
        for channel in range(series.shape[1]):
            value = series[end * (len(series) - 1), channel]
            for offset in range(2):
                row = to_unsigned(end * (length - 2) + offset)
                for column in range(ends.shape[3]):
                    output[row, column] += value * ends[end, channel, offset, column]


@compile_function
def apply_layer(series: Array, layer: LayerPlan) -> Array:
    """`FoldedLayer.__call__` for one row [time, channels]. NaN propagates, as it does in torch."""
    length = (len(series) + 2 * layer.padding) // layer.stride - layer.taps + 1
    output = convolve(series, layer, length)
    add_end_terms(series, layer.ends, output, length)
    pooling, floor = layer.pooling, np.float32(0 if layer.rectify else -math.inf)
    result = np.empty((length // pooling, layer.channel_count), np.float32)
    for time in range(len(result)):
        first, last = to_unsigned(time * pooling), to_unsigned((time + 1) * pooling - 1)
        for column in range(layer.channel_count):
            result[time, column] = np.maximum(np.maximum(output[first, column], output[last, column]), floor)
    return result.reshape(-1, layer.channel_count // layer.phase_count)


@simd.compile_kernel
def apply_layers(series: Array, layers: tuple[LayerPlan, ...], _checksum: int = DEPENDENCY_CHECKSUM) -> Array:
    """Float32 [time, channels] -> the output of the last of `layers`."""
    for layer in layers:
        series = apply_layer(series, layer)
    return series
