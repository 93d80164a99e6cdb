"""The row indices of each batch. They depend only on the seed, epoch and step, so a run can resume at any step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ccsn_schema import Dataset
from ccsn_schema.format.constants import NOISE
from ccsn_training.data.pairing import NoisePairing
from ccsn_training.data.pools import SIGNAL_POOL, Rows, SamplingConfig
from ccsn_training.models.base import LabeledBatch

type Seed = tuple[int, ...]
type IndexSequence = Callable[[Rows], Rows]
"""Maps positions in an infinite sequence to row indices."""

_NO_ROWS = np.empty(0, np.int64)


class ShuffledIndexSequence:
    """One permutation of `rows` after another, so that no row repeats until the pool is exhausted."""

    def __init__(self, dataset: Dataset, rows: Rows, seed: Seed) -> None:
        self._row_count = len(rows)
        # Three passes are in use at a time: the first (recalibration) and the two that a batch can straddle.
        self._get_permutation = lru_cache(3)(lambda pass_index: dataset.shuffled(rows, (*seed, pass_index + 1)))

    def __call__(self, positions: Rows) -> Rows:
        pass_indices, offsets = np.divmod(positions, self._row_count)
        rows = np.empty_like(positions)
        for pass_index in np.unique(pass_indices).tolist():
            selected = pass_indices == pass_index
            rows[selected] = self._get_permutation(pass_index)[offsets[selected]]
        return rows


@dataclass(frozen=True)
class BatchIndices:
    """One rank's share of a batch.

    Attributes:
        rows: of the array that `SamplingConfig` names.
        noise_rows: the first ``len(rows)`` are added to `rows`. For generated noise these are virtual indices.
        labels: class indices, for `LabeledBatch` only.
        loss_weight: the factor that makes the mean of the ranks' losses equal the mean over all rows of the batch.
    """

    rows: Rows
    noise_rows: Rows
    labels: Rows
    loss_weight: float


class BatchSampler:
    """Epochs of at most `max_epoch_rows` signals (noise pairs, or labeled rows), which continue through the pools.

    Args:
        psd_index: of every dataset row, for recorded noise; None for Gaussian noise.
    """

    def __init__(
        self,
        dataset: Dataset,
        config: SamplingConfig,
        *,
        max_epoch_rows: int,
        batch_size: int,
        seed: Seed,
        rank: int = 0,
        world_size: int = 1,
        psd_index: NDArray[np.int32] | None = None,
    ) -> None:
        self.config, self._seed, self._rank, self._world_size = config, seed, rank, world_size
        self._classes = dataset.manifest.classes
        self._sequences: dict[str, IndexSequence] = {
            name: ShuffledIndexSequence(dataset, rows, (*seed, index))
            for index, (name, rows) in enumerate(config.pools.items())
        }
        if config.generates_noise:
            first_virtual_index = np.random.default_rng(seed).integers(2**62)
            self._sequences[NOISE] = lambda positions: first_virtual_index + positions
        self._pairing = None if psd_index is None else NoisePairing(psd_index, config.pools[NOISE])

        self.epoch_rows = min(max_epoch_rows, self._count_available_rows() or max_epoch_rows)
        bounds = [*range(0, self.epoch_rows, batch_size), self.epoch_rows]
        if len(bounds) > 2 and 2 * (bounds[-1] - bounds[-2]) < batch_size:
            bounds[-2] = (bounds[-3] + bounds[-1]) // 2  # the gradient of a very small batch has a high variance
        self._bounds = bounds
        self.batch_sizes = [stop - start for start, stop in pairwise(bounds)]

    def __len__(self) -> int:
        return len(self.batch_sizes)

    def count_rows_before(self, step: int) -> int:
        return self._bounds[step]

    def get_indices(self, epoch: int, step: int) -> BatchIndices:
        """The batch is sorted by class and distributed round-robin, so that each rank gets the class proportions."""
        positions = epoch * self.epoch_rows + np.arange(*self._bounds[step : step + 2])
        is_labeled = self.config.batch_type is LabeledBatch
        if is_labeled:
            positions = positions[np.argsort(positions % len(self.config.class_schedule), kind="stable")]
        share = positions[(self._rank + step) % self._world_size :: self._world_size]
        loss_weight = len(share) * self._world_size / len(positions)
        if not len(share):  # every rank must take part in the gradient reduction
            share = positions[:1]
        return BatchIndices(*(self.sample_labeled(share) if is_labeled else self._sample_pairs(share)), loss_weight)

    def _count_available_rows(self) -> int:
        """The length of one pass over the pools; 0 if only generated noise is used."""
        sizes = {name: len(rows) for name, rows in self.config.pools.items()}
        if self.config.batch_type is not LabeledBatch:
            return sizes.get(SIGNAL_POOL) or (max(1, sizes[NOISE] // 2) if sizes else 0)
        schedule = self.config.class_schedule
        return sum(sizes.values()) * len(schedule) // sum(name in sizes for name in schedule)

    def _sample_pairs(self, positions: Rows) -> tuple[Rows, Rows, Rows]:
        rows = self._sequences[SIGNAL_POOL](positions) if SIGNAL_POOL in self._sequences else _NO_ROWS
        if self._pairing and len(rows):
            return rows, np.concatenate(self._draw_matching_noise(self._pairing, rows, positions)), _NO_ROWS
        return rows, self._sequences[NOISE](np.concatenate([2 * positions, 2 * positions + 1])), _NO_ROWS

    def sample_labeled(self, positions: Rows) -> tuple[Rows, Rows, Rows]:
        """The rows, noise rows and labels at `positions`, which must be sorted by their slot in the class schedule."""
        schedule, adds_noise = self.config.class_schedule, self.config.adds_noise
        cycles, slots = np.divmod(positions, len(schedule))
        labels = np.array([self._classes.index(name) for name in schedule])[slots]
        rows = np.concatenate(
            [
                self._sequences[name](cycles[slots == slot] * schedule.count(name) + slot - schedule.index(name))
                for slot, name in enumerate(schedule)
                if not (adds_noise and name == NOISE)
            ]
        )
        if not adds_noise:
            return rows, _NO_ROWS, labels
        noise_rows = self._sequences[NOISE](positions)
        if self._pairing:
            noise_rows[: len(rows)] = self._draw_matching_noise(self._pairing, rows, positions)[0]
        return rows, noise_rows, labels

    def _draw_matching_noise(self, pairing: NoisePairing, rows: Rows, positions: Rows) -> tuple[Rows, Rows]:
        """Two random noise rows with the PSDs of each of `rows`; they differ unless there is only one candidate."""
        draws, gaps = np.random.default_rng((*self._seed, int(positions[0]))).integers(2**62, size=(2, len(rows)))
        gaps = 1 + gaps % np.maximum(1, pairing.count_candidates(rows) - 1)
        return pairing.select_rows(rows, draws), pairing.select_rows(rows, draws + gaps)
