"""Writes the files of a run directory: the checkpoint, the best weights, the record and the curves."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from pydantic import ValidationError
from torch import nn

from ccsn_schema.format.model_identity import ValidationRecord
from ccsn_schema.utils.errors import CcsnError, convert_validation_error
from ccsn_training import distributed
from ccsn_training.engine.state import DivergenceError, TrainState
from ccsn_training.runs.directory import RunDirectory
from ccsn_training.runs.record import RunRecord, Status
from ccsn_training.runs.serialization import (
    Tensors,
    are_all_finite,
    copy_state_to_cpu,
    encode_bytes,
    load_weights,
    read_tensors,
    write_tensors,
)
from ccsn_training.runs.tracking import CurveWriter

CHECKPOINT_INTERVAL_S = 60.0
_TENSOR_GROUPS = ("model", "best", "optimizer")


@dataclass
class Checkpoint:
    """The content of checkpoint.safetensors. `best` holds the weights of the current stage's best complete epoch."""

    state: TrainState = field(default_factory=TrainState)
    model: Tensors = field(default_factory=dict)
    best: Tensors = field(default_factory=dict)
    optimizer: Tensors = field(default_factory=dict)

    def write(self, path: Path) -> None:
        tensors = {f"{group}/{key}": value for group in _TENSOR_GROUPS for key, value in getattr(self, group).items()}
        write_tensors(path, {**tensors, "progress": encode_bytes(self.state.model_dump_json().encode())})

    @classmethod
    def read(cls, path: Path) -> Self:
        tensors = read_tensors(path)
        try:
            state = TrainState.model_validate_json(tensors.get("progress", torch.empty(0)).byte().numpy().tobytes())
        except ValidationError as error:
            raise convert_validation_error(error, f"{path} is refused") from None
        groups = (
            {key.removeprefix(f"{group}/"): value for key, value in tensors.items() if key.startswith(f"{group}/")}
            for group in _TENSOR_GROUPS
        )
        return cls(state, *groups)


class CheckpointManager:
    """Every rank holds one, but only that of rank 0 writes.

    Attributes:
        state: shared with the trainer, which advances it.
        best_weights: those of the current stage; empty before its first validation.
        is_frozen: set by `freeze`.
    """

    def __init__(
        self, directory: RunDirectory, record: RunRecord, checkpoint: Checkpoint, curves: CurveWriter | None = None
    ) -> None:
        self.directory, self.record, self._curves = directory, record, curves
        self.state, self.best_weights = checkpoint.state, checkpoint.best
        self.is_frozen = False
        self._initial_weights, self._optimizer_tensors = checkpoint.model, checkpoint.optimizer
        self._is_writer = distributed.get_rank() == 0
        self._saved_at = time.monotonic()

    def restore_model(self, model: nn.Module) -> None:
        """Load the checkpoint's weights, after checking that its best weights also fit `model`."""
        for weights in (self.best_weights, self._initial_weights):
            if weights:
                load_weights(model, weights, self.directory.checkpoint_path)

    def restore_optimizer(self, optimizer: torch.optim.AdamW) -> None:
        """Load the checkpoint's step counts and moments, each in the memory layout of its parameter."""
        (group,) = optimizer.param_groups
        for index, parameter in enumerate(group["params"]):
            if f"{index}/step" not in self._optimizer_tensors:
                continue
            step = torch.zeros((), device=parameter.device if group["fused"] else "cpu")
            for name, template in (("step", step), ("exp_avg", parameter), ("exp_avg_sq", parameter)):
                value = self._optimizer_tensors.get(f"{index}/{name}")
                if value is None or value.shape != template.shape:
                    raise build_mismatch_error(self.directory)
                optimizer.state[parameter][name] = torch.empty_like(template).copy_(value)

    def advance_stage(self, model: nn.Module) -> None:
        """Start the next stage from the best weights of the current one, with no optimizer state."""
        model.load_state_dict(self.best_weights)
        self.state.stage += 1
        self.state.reset_epoch()
        self.best_weights, self._optimizer_tensors = {}, {}

    def is_checkpoint_due(self) -> bool:
        return time.monotonic() - self._saved_at > CHECKPOINT_INTERVAL_S

    def save_checkpoint(self, model: nn.Module, optimizer: torch.optim.AdamW) -> None:
        if self._is_writer and not self.is_frozen:
            states = optimizer.state_dict()["state"]
            moments = {f"{index}/{name}": value for index, state in states.items() for name, value in state.items()}
            weights = copy_state_to_cpu(model)
            _check_finite(weights)
            Checkpoint(self.state, weights, self.best_weights, moments).write(self.directory.checkpoint_path)
        self._saved_at = time.monotonic()

    def freeze(self) -> None:
        """Write no further checkpoint.

        The validation and the stages that follow an early stop only produce a usable model. They are excluded from
        the checkpoint, so that a resumed run is bit-identical to an uninterrupted one.
        """
        self.is_frozen = True

    def save_best_weights(self, weights: Tensors, point: ValidationRecord) -> None:
        _check_finite(weights)
        self.best_weights = weights
        self.record = self.record.model_copy(update={"kept": point})
        if self._is_writer:
            write_tensors(self.directory.weights_path, weights)

    def save_record(self, status: Status) -> RunRecord:
        update = {"status": status, "budget": self.state.cost, "history": self.state.history}
        self.record = self.record.model_copy(update=update)
        if self._is_writer:
            self.directory.write_record(self.record)
        if self._curves:
            self._curves.write_history(self.record.history)
        return self.record


def build_mismatch_error(directory: RunDirectory) -> CcsnError:
    return CcsnError(f"{directory.checkpoint_path} does not fit run.json. Copy the run again.")


def _check_finite(weights: Tensors) -> None:
    if not are_all_finite(weights):
        raise DivergenceError("A weight is NaN or infinite")
