"""Measures the validation loss of a copy of the model, after recomputing its running statistics."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch

from ccsn_training import distributed, hardware
from ccsn_training.data.loader import BatchLoader
from ccsn_training.engine.losses import LossAccumulator
from ccsn_training.models.base import Model
from ccsn_training.models.custom.checks import PROBE_BUFFER, compute_probe_scores
from ccsn_training.runs.record import RunSettings

RECALIBRATION_ROWS = 512
MAX_RECALIBRATION_BATCHES = 16
STEPS_PER_RECALIBRATION_BATCH = 4
"""Keeps the recalibration of a very short run cheaper than its training."""


@dataclass(frozen=True)
class ValidationResult:
    """`model` is the recalibrated copy, and `losses` are its means over the validation rows."""

    model: Model[Any]
    losses: dict[str, float]
    data_wait_s: float


@dataclass(frozen=True)
class Validator:
    """Uses the batches of epoch 0 every time, so that the losses of different epochs are comparable."""

    training_loader: BatchLoader
    validation_loader: BatchLoader
    settings: RunSettings

    @torch.no_grad()
    def validate(
        self, model: Model[Any], trained_steps: int, max_batches: int | None, is_cancelled: Callable[[], bool]
    ) -> ValidationResult | None:
        """Return None as soon as `is_cancelled`, which must give the same answer on all ranks."""
        if is_cancelled():
            return None
        model = deepcopy(model).eval()
        recalibration_batches = min(
            MAX_RECALIBRATION_BATCHES,
            1 + trained_steps // STEPS_PER_RECALIBRATION_BATCH,
            math.ceil(RECALIBRATION_ROWS / self.settings.batch_size),
        )
        accumulator, row_count = LossAccumulator("validation"), 0
        with hardware.get_autocast_context(self.training_loader.device, self.settings.precision):
            data_wait_s = self._recalibrate(model, recalibration_batches)
            for loaded in self.validation_loader.iterate_batches(0, max_steps=max_batches):
                if is_cancelled():
                    return None
                accumulator.add_batch(model.loss(loaded.batch), loaded)
                row_count += loaded.row_count
                data_wait_s += loaded.wait_s
        if hasattr(model, PROBE_BUFFER):
            model.get_buffer(PROBE_BUFFER).copy_(compute_probe_scores(model, self.training_loader.device))
        losses = {name: total / row_count for name, total in accumulator.pop_sums().items()}
        return ValidationResult(model, losses, data_wait_s)

    def _recalibrate(self, model: Model[Any], batch_count: int) -> float:
        """Return the time spent waiting for data."""
        batches = list(self.training_loader.iterate_batches(0, max_steps=batch_count))
        model.recalibrate_statistics([loaded.batch for loaded in batches])
        distributed.broadcast_buffers(model)
        return sum(loaded.wait_s for loaded in batches)
