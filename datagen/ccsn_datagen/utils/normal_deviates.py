"""Normal deviates of variance 1/2, from the SFC64 generator and a table of quantiles.

Sixteen random bits index a table of equiprobable cells. The cells beyond 3.8 sigma use 53 further bits for the exact
quantile, so the distribution is not truncated. `python -m benchmarks.generation deviates` compares this with NumPy's
`standard_normal`.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.utils.cache import Arrays, load_cached_arrays
from ccsn_signal.kernels.jit import compile_helper, compile_kernel

_CELL_COUNT, _TAIL_CELL_COUNT = 2**16, 8

State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


def fill_normal(states: NDArray[np.uint64], out: NDArray[np.float32]) -> None:
    """Fill each row of `out` [rows, count] from the SFC64 state in that row of `states` [rows, 4]."""
    _sample_rows(states, _load_quantile_table(), np.empty(out.shape[1], np.int64), out)


@cache
def _load_quantile_table() -> NDArray[np.float32]:
    """Return the median of each cell, ordered from the tails inwards, with alternating signs."""

    def compute() -> Arrays:
        from statistics import NormalDist

        probabilities = (np.arange(_CELL_COUNT // 2) + 0.5) / _CELL_COUNT
        lower = np.fromiter(map(NormalDist(0, math.sqrt(0.5)).inv_cdf, probabilities.tolist()), np.float32)
        return {"quantiles": np.stack([lower, -lower], axis=1).ravel()}

    return load_cached_arrays(["normal quantiles", _CELL_COUNT], compute)["quantiles"]


@compile_helper
def _advance_sfc64(state: State) -> tuple[np.uint64, State]:
    """Return the next output and state of Doty-Humphrey's generator, as `numpy.random.SFC64` does."""
    a, b, c, counter = state
    word = a + b + counter
    rotated = c << np.uint64(24) | c >> np.uint64(40)
    return word, (b ^ b >> np.uint64(11), c + (c << np.uint64(3)), rotated + word, counter + np.uint64(1))


@compile_helper
def _compute_tail_quantile(probability: float) -> float:
    """Solve erfc(x) / 2 = `probability` for x > 2, by Newton's method on the logarithm, to float64 precision."""
    x = math.sqrt(-math.log(probability))
    for _ in range(5):
        tail = math.erfc(x) / 2
        x += math.log(tail / probability) * tail * math.sqrt(math.pi) * math.exp(x * x)
    return x


@compile_helper
def _store_cell(
    word: np.uint64,
    lane: int,
    index: int,
    quantiles: NDArray[np.float32],
    values: NDArray[np.float32],
    tail_indices: NDArray[np.int64],
    tail_count: int,
) -> int:
    """Set `values[index]` from 16 bits of `word`, and record the index of a tail cell. Return the new `tail_count`.

    Unsigned indices save Numba's test for negative ones.
    """
    cell = word >> np.uint64(16 * lane) & np.uint64(_CELL_COUNT - 1)
    values[np.uint64(index)] = quantiles[cell]
    if cell >= np.uint64(_TAIL_CELL_COUNT):
        return tail_count
    tail_indices[np.uint64(tail_count)] = index
    return tail_count + 1


@compile_kernel("(u8[:, ::1], f4[::1], i8[::1], f4[:, ::1])")
def _sample_rows(
    states: NDArray[np.uint64],
    quantiles: NDArray[np.float32],
    tail_indices: NDArray[np.int64],
    out: NDArray[np.float32],
) -> None:
    count = out.shape[1]
    for row in range(len(out)):
        state, values = (states[row, 0], states[row, 1], states[row, 2], states[row, 3]), out[row]
        tail_count = 0
        for group in range(count // 4):
            word, state = _advance_sfc64(state)
            for lane in range(4):
                tail_count = _store_cell(word, lane, 4 * group + lane, quantiles, values, tail_indices, tail_count)
        if count % 4:
            word, state = _advance_sfc64(state)
            for lane in range(count % 4):
                tail_count = _store_cell(word, lane, count // 4 * 4 + lane, quantiles, values, tail_indices, tail_count)
        for index in tail_indices[:tail_count]:
            word, state = _advance_sfc64(state)
            probability = ((word >> np.uint64(11)) + 0.5) * 2.0**-53 * _TAIL_CELL_COUNT / 2 / _CELL_COUNT
            values[index] = math.copysign(_compute_tail_quantile(probability), values[index])
