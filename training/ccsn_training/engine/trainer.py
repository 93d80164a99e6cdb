"""The training loop of every model: AdamW with a plateau schedule (arXiv:2605.21310, section II.3), stage by stage."""

import logging
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ccsn_schema.format.model_identity import ValidationRecord
from ccsn_training import distributed, hardware
from ccsn_training.data.loader import BatchLoader, TrainingData
from ccsn_training.engine.checkpoint_manager import CheckpointManager, build_mismatch_error
from ccsn_training.engine.losses import LossAccumulator, apply_loss_weight
from ccsn_training.engine.progress import ProgressReporter
from ccsn_training.engine.signals import InterruptHandler
from ccsn_training.engine.state import DivergenceError, allocate_epochs
from ccsn_training.engine.time_limit import TimeLimit
from ccsn_training.engine.validator import Validator
from ccsn_training.models.base import Model, Stage
from ccsn_training.runs.record import RunRecord, Status
from ccsn_training.runs.serialization import copy_state_to_cpu

PLATEAU_FACTOR = 0.5
SHORT_VALIDATION_BATCHES = 2
SYNC_INTERVAL_STEPS = {"cpu": 1, "cuda": 16}
"""How often the losses are read, by device type. Nothing else in an epoch waits for the device."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageContext:
    """The objects created for each stage. `network` is the model, wrapped if there are several ranks."""

    stage: Stage
    network: nn.Module
    optimizer: torch.optim.AdamW
    scheduler: ReduceLROnPlateau
    loader: BatchLoader
    validator: Validator
    time_limit: TimeLimit


class Trainer:
    """Advances a run from its checkpoint to its last epoch, its deadline or an interruption."""

    def __init__(self, model: Model[Any], data: TrainingData, checkpoints: CheckpointManager) -> None:
        self.model, self.data, self.checkpoints = model, data, checkpoints
        self.state, self.settings, self.device = checkpoints.state, checkpoints.record.settings, data.device
        self._interrupts = InterruptHandler()
        self._cost_updated_at = time.monotonic()
        checkpoints.restore_model(model)
        model.to(self.device)

    def train(self, deadline: float) -> RunRecord:
        """Train until `deadline` (on the clock of `time.monotonic`) at the latest."""
        self._save_record("running")
        try:
            with self._interrupts.install():
                return self._save_record(self._train_stages(deadline))
        except DivergenceError as error:
            self._save_record("diverged")
            directory = self.checkpoints.directory
            saved = "The best model so far is intact" if directory.weights_path.exists() else "No model was saved yet"
            raise DivergenceError(
                f"{error} at step {self.state.cost.steps:,}. {saved} in {directory.path}. "
                "Check the data with `datagen verify`, or train with a lower --learning-rate."
            ) from None

    def _train_stages(self, deadline: float) -> Status:
        """The stages divide the remaining time in proportion to `Stage.share`."""
        epoch_counts = allocate_epochs(self.model.stages, self.checkpoints.record.epochs)
        while True:
            index = self.state.stage
            stage = self.model.stages[index]
            later_share = sum(each.share for i, each in enumerate(self.model.stages) if i > index and epoch_counts[i])
            now = time.monotonic()
            stage_deadline = now + (deadline - now) * stage.share / (stage.share + later_share)
            self._train_stage(self._begin_stage(stage, stage_deadline), epoch_counts[index])
            if not later_share and not self.checkpoints.is_frozen:
                return "finished"
            if self._is_interrupted():
                return "interrupted"
            if not later_share:
                return "time limit"
            self.checkpoints.advance_stage(self.model)

    def _begin_stage(self, stage: Stage, deadline: float) -> StageContext:
        self.model.begin_stage(stage)
        self.model.train()
        loader, validation_loader = self.data.build_loaders(
            self.settings.batch_size, (self.settings.seed, self.state.stage)
        )
        if self.state.step > len(loader.sampler):
            raise build_mismatch_error(self.checkpoints.directory)
        optimizer = torch.optim.AdamW(
            [parameter for parameter in self.model.parameters() if parameter.requires_grad],
            lr=self.settings.learning_rate or stage.learning_rate,
            weight_decay=stage.weight_decay,
            fused=self.device.type == "cuda" or None,
        )
        self.checkpoints.restore_optimizer(optimizer)
        scheduler = ReduceLROnPlateau(optimizer, factor=PLATEAU_FACTOR, patience=stage.patience)
        for point in self.state.get_stage_history(stage):
            scheduler.step(point.validation["loss"])
        if best_point := self.state.get_best_point(stage):  # an early stop may have saved other weights
            self.checkpoints.save_best_weights(self.checkpoints.best_weights, best_point)
        network: nn.Module = self.model
        if distributed.get_world_size() > 1:
            is_custom = self.checkpoints.record.code is not None
            network = DistributedDataParallel(self.model, find_unused_parameters=is_custom)
        validator = Validator(loader, validation_loader, self.settings)
        return StageContext(stage, network, optimizer, scheduler, loader, validator, TimeLimit(deadline))

    def _train_stage(self, context: StageContext, epoch_count: int) -> None:
        state, sampler = self.state, context.loader.sampler
        remaining_epochs = epoch_count - self._count_epochs(context)
        remaining_rows = remaining_epochs * sampler.epoch_rows - sampler.count_rows_before(state.step)
        deadline = context.time_limit.deadline
        with ProgressReporter(context.stage.name, sampler.epoch_rows, remaining_rows, deadline) as progress:
            must_stop = False
            while remaining_epochs > 0 and not must_stop:
                must_stop = self._train_epoch(context, progress)
                point = self._validate(context) if state.step == len(sampler) else None
                if point is None:
                    break
                context.scheduler.step(point.validation["loss"])
                state.reset_epoch()
                remaining_epochs -= 1
                # On a GPU, writing a checkpoint can take as long as an epoch.
                if self.device.type == "cpu" or not remaining_epochs or self.checkpoints.is_checkpoint_due():
                    self._save_checkpoint(context)
                must_stop = must_stop or distributed.all_reduce_any(context.time_limit.is_reached())
            if remaining_epochs > 0:
                self._stop_early(context)

    def _stop_early(self, context: StageContext) -> None:
        """Save the checkpoint, and then make sure that the run directory holds a usable model."""
        self._save_checkpoint(context)
        self.checkpoints.freeze()
        if not self.checkpoints.best_weights:
            self._validate(context, SHORT_VALIDATION_BATCHES)
        elif self.state.step:
            self._validate(context)

    def _train_epoch(self, context: StageContext, progress: ProgressReporter) -> bool:
        """Run the epoch's remaining steps. Return True, possibly before the last one, if the run must stop."""
        state, cost, step_count = self.state, self.state.cost, len(context.loader.sampler)
        epoch, accumulator = self._count_epochs(context), LossAccumulator("training")
        sync_interval = SYNC_INTERVAL_STEPS[self.device.type]
        started = time.monotonic()
        for loaded in context.loader.iterate_batches(epoch, state.step):
            self._seed_generators(epoch)
            with hardware.get_autocast_context(self.device, self.settings.precision):
                terms = context.network(loaded.batch)
            apply_loss_weight(terms["loss"], loaded).backward()
            context.optimizer.step()
            context.optimizer.zero_grad()
            accumulator.add_batch(terms, loaded)
            state.step += 1
            cost.steps += 1
            cost.rows += loaded.row_count

            must_stop = distributed.all_reduce_any(self._interrupts.is_interrupted or context.time_limit.is_reached())
            if must_stop or state.step == step_count or len(accumulator) >= sync_interval or progress.is_timing:
                for name, total in accumulator.pop_sums().items():
                    state.loss_sums[name] = state.loss_sums.get(name, 0.0) + total
            context.time_limit.step_s = step_s = time.monotonic() - started
            cost.training_s += step_s
            cost.data_wait_s += loaded.wait_s
            progress.record_step(loaded.row_count, step_s)
            if must_stop:
                return True
            if not len(accumulator) and self.checkpoints.is_checkpoint_due():
                self._save_checkpoint(context)
            started = time.monotonic()
        return False

    def _validate(self, context: StageContext, max_batches: int | None = None) -> ValidationRecord | None:
        """Append a point to the history, and save the model if it is the stage's best.

        An interruption cancels a full validation (the result is None), but not one limited by `max_batches`.
        """
        state, sampler, started = self.state, context.loader.sampler, time.monotonic()
        epoch, trained_rows = self._count_epochs(context), sampler.count_rows_before(state.step)
        self._seed_generators(epoch)
        result = context.validator.validate(
            self.model, state.cost.steps, max_batches, lambda: max_batches is None and self._is_interrupted()
        )
        if result is None:
            return None
        context.time_limit.validation_s = time.monotonic() - started
        state.cost.validation_s += context.time_limit.validation_s
        state.cost.data_wait_s += result.data_wait_s
        self._update_cost()
        point = ValidationRecord(
            stage=context.stage.name,
            epoch=epoch + trained_rows / sampler.epoch_rows,
            steps=state.cost.steps,
            minutes=state.cost.minutes,
            learning_rate=context.optimizer.param_groups[0]["lr"],
            training={name: total / trained_rows for name, total in state.loss_sums.items()},
            validation=result.losses,
        )
        state.history.append(point)
        if is_best := state.get_best_point(context.stage) is point:
            self.checkpoints.save_best_weights(copy_state_to_cpu(result.model), point)
        self._save_record("running")
        terms = ", ".join(f"{name} {value:.4g}" for name, value in point.validation.items())
        log.info(
            "%s epoch %.4g: training loss %.4g; validation %s%s",
            *(point.stage, point.epoch, point.training["loss"], terms, " (best)" if is_best else ""),
        )
        return point

    def _count_epochs(self, context: StageContext) -> int:
        """The number of completed epochs of the stage."""
        return len(self.state.get_stage_history(context.stage))

    def _is_interrupted(self) -> bool:
        return distributed.all_reduce_any(self._interrupts.is_interrupted)

    def _seed_generators(self, epoch: int) -> None:
        """Seed dropout and augmentation from the position in the run, so that no generator state needs saving."""
        position = (self.state.stage, epoch, self.state.step, distributed.get_rank())
        seed = int(np.random.SeedSequence(self.settings.seed, spawn_key=position).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _update_cost(self) -> None:
        cost, now = self.state.cost, time.monotonic()
        cost.minutes += (now - self._cost_updated_at) / 60
        self._cost_updated_at = now
        cost.hardware = hardware.describe_hardware(self.device)
        cost.signals = self.data.training.count_signals(cost.rows)
        cost.signal_reuse = cost.signals / max(1, self.data.training.signal_pool_rows)

    def _save_checkpoint(self, context: StageContext) -> None:
        self._update_cost()
        self.checkpoints.save_checkpoint(self.model, context.optimizer)

    def _save_record(self, status: Status) -> RunRecord:
        self._update_cost()
        return self.checkpoints.save_record(status)
