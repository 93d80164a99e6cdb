"""Joins a sampler, its row sources and a collator into an iterator of batches on the device."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccsn_schema import Dataset
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_training import distributed
from ccsn_training.data.collate import COLLATORS
from ccsn_training.data.extra_noise import NoisePool, draw_extra_noise
from ccsn_training.data.params import ParamTable, select_param_rows
from ccsn_training.data.pools import SamplingConfig
from ccsn_training.data.sampler import BatchIndices, BatchSampler, Seed
from ccsn_training.data.sources import RowSources, open_row_sources, pin_array
from ccsn_training.models.base import Batch, LabeledBatch

# arXiv:2605.21310, section II.3: 10,000 signals per epoch, split 80/20.
TRAINING_EPOCH_ROWS = 8000
VALIDATION_EPOCH_ROWS = 2000
PREFETCH_BATCHES = 2


@dataclass(frozen=True)
class LoadedBatch:
    """One rank's share of a batch.

    Attributes:
        row_count: of the whole batch, over all ranks.
        loss_weight: see `BatchIndices`.
        wait_s: how long the host was blocked on prefetching.
    """

    batch: Batch
    row_count: int
    loss_weight: float
    wait_s: float


@dataclass(frozen=True)
class BatchLoader:
    sampler: BatchSampler
    sources: RowSources
    params: ParamTable
    device: torch.device
    extra_noise: Sequence[NoisePool]
    seed: Seed

    def iterate_batches(self, epoch: int, first_step: int = 0, max_steps: int | None = None) -> Iterator[LoadedBatch]:
        """The batches of `epoch` from `first_step` on, prefetched on threads and collated on the device."""
        collate = COLLATORS[self.sampler.config.batch_type]
        steps = range(first_step, len(self.sampler))[:max_steps]
        results = prefetch_map(
            self._prefetch, (self.sampler.get_indices(epoch, step) for step in steps), depth=PREFETCH_BATCHES
        )
        for step in steps:
            started = time.monotonic()
            rows, noise, labels, params, loss_weight = next(results)
            wait_s = time.monotonic() - started
            batch = collate(
                self.sources.rows.materialize(rows),
                self.sources.noise.materialize(noise),
                labels.to(self.device, non_blocking=True),
                {name: values.to(self.device, non_blocking=True) for name, values in params.items()},
            )
            if isinstance(batch, LabeledBatch):
                seed = (*self.seed, epoch, distributed.get_rank())
                extra_noise = draw_extra_noise(self.extra_noise, step, len(labels), seed, self.device)
                batch = replace(batch, extra_noise=extra_noise)
            yield LoadedBatch(batch, self.sampler.batch_sizes[step], loss_weight, wait_s)

    def _prefetch(self, indices: BatchIndices) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor], float]:
        params = self.params.select_rows(select_param_rows(self.sampler.config, indices.rows, indices.noise_rows))
        return (
            self.sources.rows.prefetch(indices.rows),
            self.sources.noise.prefetch(indices.noise_rows),
            pin_array(indices.labels, self.device),
            {name: pin_array(values, self.device) for name, values in params.items()},
            indices.loss_weight,
        )


class TrainingData:
    """The training and validation pools of a dataset, and the row sources that they share.

    Args:
        psd_index: see `BatchSampler`.
        param_names: the stored parameters to add to each batch.
        extra_noise: the training pool and the validation pool of each further dataset of noise.
    """

    def __init__(
        self,
        dataset: Dataset,
        training: SamplingConfig,
        validation: SamplingConfig,
        psd_index: NDArray[np.int32] | None,
        device: torch.device,
        param_names: Sequence[str] = (),
        extra_noise: Sequence[tuple[NoisePool, NoisePool]] = (),
    ) -> None:
        self.training, self.validation, self.device = training, validation, device
        self._dataset, self._psd_index, self._extra_noise = dataset, psd_index, extra_noise
        self._params = ParamTable(dataset, param_names)
        self._sources = open_row_sources(dataset, (training, validation), device)

    def build_loaders(self, batch_size: int, seed: Seed) -> tuple[BatchLoader, BatchLoader]:
        """The training loader and the validation loader of this rank."""

        def build_loader(config: SamplingConfig, max_epoch_rows: int, side: int) -> BatchLoader:
            sampler = BatchSampler(
                self._dataset,
                config,
                max_epoch_rows=max_epoch_rows,
                batch_size=batch_size,
                seed=(*seed, side),
                rank=distributed.get_rank(),
                world_size=distributed.get_world_size(),
                psd_index=self._psd_index,
            )
            extra_noise = [pools[side] for pools in self._extra_noise]
            return BatchLoader(sampler, self._sources, self._params, self.device, extra_noise, (*seed, side))

        return (
            build_loader(self.training, TRAINING_EPOCH_ROWS, side=0),
            build_loader(self.validation, VALIDATION_EPOCH_ROWS, side=1),
        )
