"""The stored per-row parameters that a model or a user's training loop requires."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccsn_schema import Dataset
from ccsn_schema.format.constants import NOISE
from ccsn_training.data.pools import Rows, SamplingConfig
from ccsn_training.models.base import LabeledBatch

_GENERATED_NOISE_ROW = -1
_GPS_PARAMS = ("gps_time", "noise_gps_start")


class ParamTable:
    """The parameters `names` of every row, in host memory, followed by their values for generated noise.

    Floats become float32, except GPS times, which that would round to 128 s. Integers become int64.
    """

    def __init__(self, dataset: Dataset, names: Iterable[str]) -> None:
        names = [names] if isinstance(names, str) else list(names)
        noise_params = dataset.manifest.allocate_params(1)
        noise_params["label"][:] = dataset.manifest.classes.index(NOISE)
        self._columns = {}
        for name, values in (dataset.params(names) if names else {}).items():
            dtype = np.int64 if values.dtype.kind != "f" else np.float64 if name in _GPS_PARAMS else np.float32
            self._columns[name] = np.concatenate([values, noise_params[name]]).astype(dtype)

    def select_rows(self, rows: Rows) -> dict[str, NDArray[Any]]:
        return {name: values[rows] for name, values in self._columns.items()}


def select_param_rows(config: SamplingConfig, rows: Rows, noise_rows: Rows) -> Rows:
    """The rows whose parameters describe a batch: `rows`, then for a `LabeledBatch` those that are only noise."""
    noise_only = noise_rows[len(rows) :] if config.batch_type is LabeledBatch else noise_rows[:0]
    return np.concatenate(
        [rows, np.full_like(noise_only, _GENERATED_NOISE_ROW) if config.generates_noise else noise_only]
    )
