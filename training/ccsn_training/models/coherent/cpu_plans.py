"""The constants of the CPU kernels, which depend only on the weights and the row length. Arrays are float32."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ccsn_training.models.common.stft import build_sine_window
from ccsn_training.models.common.templates import PowerTemplates

TILE_SIZE = 6
"""The number of matrix rows that are multiplied at once. Their accumulators fill 12 of AVX2's 16 registers."""
MAX_BLOCK_TIMES = 4 * TILE_SIZE
"""The number of template positions that are evaluated at once."""
MIN_TRANSFORM_TAPS = 8
"""Templates of fewer strides are correlated directly, because the transforms would cost more than they save."""

type Array = NDArray[Any]


class MaskConstants(NamedTuple):
    """Of the mask M in Eq. C9."""

    local_gain: float
    pixel_gain: float
    power_floor: float
    by_frequency: Array


class StftPlan(NamedTuple):
    window: Array  # [L], halved for the separation of two real series
    twiddles: Array  # [L, 2], the real and imaginary parts of exp(-2 pi i n / L)
    bit_reversal: Array  # [L + 1], the index of each frequency in the FFT's output; entry L repeats entry 0
    frame_count: int


class BankPlan(NamedTuple):
    """The correlation of Eq. C6 for one bank. Matrices are in the layout of `pack_tiles`.

    The frames of one stride form a step, which has ``stride_frames * cells`` features.
    """

    stft: StftPlan
    cell_edges: Array  # [cells + 1], in bins
    padding_frames: int
    stride_frames: int
    step_count: int  # of the padded image, which extends to the end of the last block
    time_count: int
    block_times: int
    period: int  # of the DFT along time, or 0 for a direct correlation
    input_transform: Array  # [period, steps of a block]
    weights: Array  # [products][templates, features]; for a direct correlation, [1][templates, frames * cells]
    output_transform: Array  # [block_times, period]
    calibration: Array  # [fields, templates]


def pack_tiles(matrix: Array) -> Array:
    """[..., rows, columns] -> [..., tiles, columns, TILE_SIZE], with zero rows appended to fill the last tile."""
    padded = np.pad(matrix, [(0, 0)] * (matrix.ndim - 2) + [(0, -matrix.shape[-2] % TILE_SIZE), (0, 0)])
    tiles = padded.reshape(*matrix.shape[:-2], -1, TILE_SIZE, matrix.shape[-1])
    return np.ascontiguousarray(tiles.swapaxes(-1, -2), np.float32)


def build_real_dft(period: int, sample_count: int) -> tuple[Array, Array, Array]:
    """Return a DFT's rows for the real frequencies, and the cos and sin rows of the others: [rows, sample_count]."""
    frequencies = np.arange(period // 2 + 1)
    phase, is_real = 2 * np.pi / period * np.outer(frequencies, np.arange(sample_count)), 2 * frequencies % period == 0
    return np.cos(phase[is_real]), np.cos(phase[~is_real]), np.sin(phase[~is_real])


def build_stft_plan(window_samples: int, padded_samples: int) -> StftPlan:
    phase, bit_count = 2 * np.pi / window_samples * np.arange(window_samples), window_samples.bit_length() - 1
    bit_reversal = np.arange(window_samples, dtype=np.uint32).reshape([2] * bit_count).T.ravel()
    return StftPlan(
        build_sine_window(window_samples).numpy() / 2,
        np.stack([np.cos(phase), -np.sin(phase)], axis=1, dtype=np.float32),
        np.append(bit_reversal, bit_reversal[0]),
        2 * padded_samples // window_samples,
    )


def build_bank_plan(bank: PowerTemplates, calibration: Tensor, padded_samples: int) -> BankPlan:
    config, stft = bank.config, build_stft_plan(bank.config.window_samples, padded_samples)
    stride, padding = config.stride_frames, bank.compute_padding(stft.frame_count)
    time_count, tap_count = (stft.frame_count + 2 * padding - config.frames) // stride + 1, config.frames // stride
    block_count = math.ceil(time_count / MAX_BLOCK_TIMES)
    block_times = math.ceil(time_count / block_count)
    # A single block can wrap its trailing zeros onto its leading zeros.
    period = max(block_times, block_times + tap_count - 1 - (padding // stride if block_count == 1 else 0))
    real, cos, sin = build_real_dft(period, block_times + tap_count - 1)
    weight = bank.compute_filters().weight * bank.pooling.amax(0)  # the kernels sum each cell's bins unweighted
    taps = weight.detach().numpy().reshape(config.template_count, tap_count, -1)
    if tap_count >= MIN_TRANSFORM_TAPS:  # see `cpu_kernels.correlate_block`
        weights = (np.concatenate([real, cos + sin, cos - sin, sin])[:, :tap_count] @ taps).swapaxes(0, 1)
    else:
        period, weights = 0, taps.reshape(1, len(taps), -1)
    return BankPlan(
        stft,
        np.append(0, np.count_nonzero(bank.pooling.numpy(), axis=0).cumsum()),
        padding,
        stride,
        block_count * block_times + tap_count,
        time_count,
        block_times,
        period,
        pack_tiles(np.concatenate([real, cos, sin])),
        pack_tiles(weights),
        pack_tiles(np.concatenate([real, 2 * cos, 2 * sin])[:, :block_times].T / (len(real) + 2 * len(cos))),
        calibration.detach().numpy(),
    )
