"""The interface between an injector and the shard generator."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ccsn_schema.format.manifest import ParamSpec
from ccsn_signal.fft import Spectra
from ccsn_signal.frequency_grid import FrequencyGrid

Columns = dict[str, NDArray[Any]]
Chunk = tuple[NDArray[np.int64], Spectra]  # indices into `keys`, and the whitened spectra [rows, detectors, bins]
RejectionCounts = Counter[tuple[str, tuple[float, float]]]  # by family and distance bin

DETECTOR_SNR_PARAM = {"detector_snr": ParamSpec(axes=("detectors",))}

_CHUNK_SAMPLES = 3 * 2**16


class Injector(Protocol):
    def get_param_specs(self) -> dict[str, ParamSpec]:
        """Return the per-row parameters that `inject` sets in addition to those of every part."""

    def inject(
        self,
        keys: NDArray[np.uint64],
        whitening_filter: Spectra,
        gps_start: NDArray[np.float64] | None,
        params: Columns,
        rejected: RejectionCounts,
    ) -> Iterator[Chunk]:
        """Yield each row once, in any order.

        Args:
            keys: the rows' random-stream keys, [rows].
            whitening_filter: [detectors, bins], as `ccsn_signal.whitening` defines it.
            gps_start: the GPS time of each row's first sample; with None, times are drawn from the recipe's prior.
            params: output arrays [rows, ...], complete once the iterator is exhausted.
            rejected: incremented for each draw that an SNR cut rejects.
        """


def get_injection_param_specs(injector: Injector | None) -> dict[str, ParamSpec]:
    """A part without an injector holds noise, whose `detector_snr` is 0."""
    return injector.get_param_specs() if injector else DETECTOR_SNR_PARAM


def split_into_chunks(row_count: int, grid: FrequencyGrid) -> Iterator[slice]:
    """Yield row ranges that fit the CPU cache and amortize Python's overhead, in multiples of the SIMD width 4."""
    step = max(1, _CHUNK_SAMPLES // grid.fft_samples // 4 * 4, 4 * (grid.fft_samples < _CHUNK_SAMPLES))
    return (slice(first, min(first + step, row_count)) for first in range(0, row_count, step))
