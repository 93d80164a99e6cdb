"""Which rows and which array of a dataset a model is trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ccsn_schema import Dataset
from ccsn_schema.format.constants import NOISE
from ccsn_schema.format.manifest import is_signal_class
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.models.base import Batch, LabeledBatch, NoiseBatch, SignalNoiseBatch

type Rows = NDArray[np.int64]
type Pools = dict[str, Rows]

SIGNAL_POOL = "signal"


@dataclass(frozen=True)
class SamplingConfig:
    """The batch type, the row indices of each pool, and the name of the shard array to read.

    Attributes:
        pools: one per class for `LabeledBatch`; otherwise noise and `SIGNAL_POOL`. Without a noise pool, Gaussian
            noise is generated on the device.
        array: ``signal`` (the ``strain`` of noise rows is added to it), ``strain`` or ``spectrogram``.
        class_weights: rows per cycle of `class_schedule`, where that is not 1.
    """

    batch_type: type[Batch]
    pools: Pools
    array: str
    class_weights: Mapping[str, int] = field(default_factory=dict)

    @property
    def adds_noise(self) -> bool:
        return self.array == "signal"

    @property
    def generates_noise(self) -> bool:
        return NOISE not in self.pools

    @property
    def class_schedule(self) -> list[str]:
        """The pool of each position in one cycle of labeled rows, noise last."""
        names = [*(name for name in self.pools if name != NOISE), NOISE]
        return [name for name in names for _ in range(self.class_weights.get(name, 1))]

    @property
    def signal_pool_rows(self) -> int:
        return sum(len(rows) for name, rows in self.pools.items() if is_signal_class(name))

    def count_signals(self, sampled_rows: int) -> int:
        """How many of `sampled_rows` signals, noise pairs or labeled rows contain a supernova."""
        schedule = self.class_schedule
        cycle_rows = len(schedule) if self.batch_type is LabeledBatch else 1
        return sampled_rows * sum(map(is_signal_class, schedule)) // cycle_rows

    def get_array_name(self, pool: str) -> str:
        return "strain" if self.adds_noise and pool == NOISE else self.array


def build_sampling_config(
    dataset: Dataset,
    batch_type: type[Batch],
    *,
    needs_signal: bool = False,
    class_weights: Mapping[str, int] | None = None,
    stored_images: bool = False,
) -> SamplingConfig:
    """Select the pools for `batch_type`, or raise `CcsnError` if the dataset lacks a class or an array."""
    manifest = dataset.manifest
    parts = [part for part in manifest.parts if part.rows]
    signal_parts = [part for part in parts if part.label in manifest.signal_classes]
    if not signal_parts and batch_type is not NoiseBatch:
        raise CcsnError(
            f"Dataset '{manifest.name}' has no signal rows, which this model needs. "
            "Train on a dataset with signals, such as train or hlvk-train."
        )
    if stored_images and (needs_signal or batch_type is not LabeledBatch):
        raise CcsnError("This model takes time series. Omit --stored-images.")

    groups = {name: [part for part in parts if part.label == name] for name in manifest.classes}
    array = "signal"
    if batch_type is not LabeledBatch:
        groups = {NOISE: groups.get(NOISE, []), SIGNAL_POOL: signal_parts if batch_type is SignalNoiseBatch else []}
    elif stored_images:
        array = "spectrogram"
    elif not needs_signal and any("signal" not in part.arrays for part in parts if part.label != NOISE):
        array = "strain"
    pools = {name: dataset.rows(part.name for part in group) for name, group in groups.items() if group}
    config = SamplingConfig(batch_type, pools, array, class_weights or {})

    for name, group in groups.items():
        for part in group:
            if config.get_array_name(name) not in part.arrays:
                raise CcsnError(
                    f"This training needs '{config.get_array_name(name)}', but part '{part.name}' of '{manifest.name}' "
                    f"holds only {', '.join(part.arrays)}. Use a dataset that stores it, or another --model."
                )
    is_gaussian = manifest.noise_source == "gaussian" and manifest.band_hz is not None
    if config.generates_noise and not (is_gaussian and config.adds_noise and NOISE in manifest.classes):
        raise CcsnError(
            f"Dataset '{manifest.name}' has no noise rows. Add a noise part: the trainer generates noise only for "
            "clean signals ('signal' arrays) of a Gaussian dataset that lists the class 'noise' and its band_hz."
        )
    return config
