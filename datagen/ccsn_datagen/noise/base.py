"""The interface between a source of whitened noise and the shard generator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from ccsn_schema.format.manifest import Credit, ParamSpec
from ccsn_signal.fft import Series, Spectra
from ccsn_signal.frequency_grid import FrequencyGrid


@dataclass(frozen=True)
class NoiseBatch:
    """Consecutive rows that are whitened by the same PSDs.

    Attributes:
        rows: their indices in the shard.
        whitening_filter: [detectors, bins], as `ccsn_signal.whitening` defines it.
        read_noise: (indices in the batch, optional output buffer) -> whitened noise [rows, detectors, samples].
        gps_start: the GPS time of each row's first sample, or None if the noise has no time.
        params: the values of the source's declared parameters.
    """

    rows: slice
    whitening_filter: Spectra
    read_noise: Callable[[NDArray[np.int64], Series | None], Series]
    gps_start: NDArray[np.float64] | None = None
    params: dict[str, NDArray[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class NoiseDescription:
    """A noise source's contribution to the manifest.

    Attributes:
        kind: "gaussian" for stationary Gaussian noise of the manifest's `noise_curves`, which a trainer may draw
            itself. Any other noise is "recorded", and needs `noise_blocks` and RECORDED_NOISE_PARAMS.
        identity: JSON data that identifies the source's inputs by content. It enters the dataset id.
        manifest_fields: values of manifest fields.
        params: the per-row parameters that every part declares.
        is_independent_across_seeds: False if builds that differ only in `seed` share noise.
        summary: printed before a build starts.
    """

    kind: Literal["gaussian", "recorded"]
    identity: list[Any]
    manifest_fields: dict[str, Any]
    params: dict[str, ParamSpec] = field(default_factory=dict)
    credits: list[Credit] = field(default_factory=list)
    is_independent_across_seeds: bool = True
    summary: str = ""


class NoiseSource(Protocol):
    """Constructed from a recipe, and pickled to the workers."""

    grid: FrequencyGrid

    def describe_noise(self) -> NoiseDescription: ...

    def select_noise(self, part_name: str, first_row: int, keys: NDArray[np.uint64]) -> Iterator[NoiseBatch]:
        """Partition the rows of a part from `first_row` on, which have these `keys`, into batches."""
