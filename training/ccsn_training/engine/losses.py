"""Accumulates loss terms on the device, so that reading them synchronizes it once for many batches."""

import numpy as np
import torch
from torch import Tensor

from ccsn_training import distributed
from ccsn_training.data.loader import LoadedBatch
from ccsn_training.engine.state import DivergenceError


class LossAccumulator:
    """`phase` ("training" or "validation") names the loss in the message of a `DivergenceError`."""

    def __init__(self, phase: str) -> None:
        self._phase = phase
        self._terms: list[dict[str, Tensor]] = []
        self._row_counts: list[int] = []

    def __len__(self) -> int:
        return len(self._terms)

    def add_batch(self, terms: dict[str, Tensor], loaded: LoadedBatch) -> None:
        """`terms` are means over this rank's rows of the batch."""
        self._terms.append({name: apply_loss_weight(value.detach().float(), loaded) for name, value in terms.items()})
        self._row_counts.append(loaded.row_count)

    def pop_sums(self) -> dict[str, float]:
        """Each term summed over the rows of all ranks since the last call. This synchronizes the device."""
        terms, row_counts, self._terms, self._row_counts = self._terms, self._row_counts, [], []
        names = list(terms[0])
        means = torch.stack([each[name] for each in terms for name in names]).view(len(terms), -1)
        sums = np.array(row_counts) @ distributed.all_reduce_mean(means).cpu().double().numpy()
        if not np.isfinite(sums).all():
            raise DivergenceError(f"The {self._phase} loss is NaN or infinite")
        return dict(zip(names, sums.tolist(), strict=True))


def apply_loss_weight(loss: Tensor, loaded: LoadedBatch) -> Tensor:
    return loss if loaded.loss_weight == 1 else loaded.loss_weight * loss
