"""Decides whether the content of a run directory is the requested run, and where that run continues."""

import logging
from collections.abc import Sequence

from ccsn_schema import Manifest
from ccsn_schema.format import constants
from ccsn_schema.utils.errors import CcsnError
from ccsn_training import distributed
from ccsn_training.engine.checkpoint_manager import Checkpoint, build_mismatch_error
from ccsn_training.engine.state import allocate_epochs
from ccsn_training.models.base import Stage
from ccsn_training.runs.directory import RunDirectory
from ccsn_training.runs.record import ModelCode, RunRecord, RunSettings

log = logging.getLogger(__name__)


def read_previous_record(directory: RunDirectory) -> RunRecord | None:
    """The record of the run in `directory`, if it has saved any weights. Other content raises `CcsnError`."""
    if (directory.path / constants.MANIFEST).exists():
        raise CcsnError(f"{directory.path} holds a dataset. Choose another --out for the run.")
    has_weights = directory.weights_path.exists() or directory.checkpoint_path.exists()
    if not directory.record_path.exists():
        if has_weights:
            raise CcsnError(f"{directory.path} holds weights, but no run.json. Choose another --out.")
        return None
    record = directory.read_record()
    return record if has_weights else None


def check_same_run(
    directory: RunDirectory,
    previous: RunRecord,
    settings: RunSettings,
    code: ModelCode | None,
    manifest: Manifest,
    stages: Sequence[Stage],
) -> None:
    """Raise `CcsnError` unless `previous` has the same dataset, `code` and effective `settings`."""

    def get_effective_values(settings: RunSettings) -> dict[str, object]:
        rates = dict.fromkeys(settings.learning_rate or stage.learning_rate for stage in stages)
        return settings.model_dump() | {
            "learning_rate": " then ".join(map(str, rates)),
            "encoder_weights": settings.encoder_weights,
            "model_options": settings.model_options,
            "extra_noise": [dataset_id[:12] for dataset_id in settings.extra_noise],
        }

    stored, requested = get_effective_values(previous.settings), get_effective_values(settings)
    differences = [
        f"--{name.replace('_', '-').replace('options', 'option')} {stored[name]}, not {value}"
        for name, value in requested.items()
        if stored[name] != value
    ]
    if (used := previous.trained_on).dataset_id != manifest.id:
        differences.append(f"dataset '{used.dataset}' {used.dataset_id[:12]}, not '{manifest.name}' {manifest.id[:12]}")
    if differences:
        raise CcsnError(
            f"{directory.path} holds a different run ({'; '.join(differences)}). "
            "Choose another --out, or repeat that run's options to resume it."
        )
    if previous.code != code:
        raise CcsnError(
            f"The code of {settings.model} has changed since the run in {directory.path} began. "
            "Choose another --out, or restore the code to resume that run."
        )


def load_checkpoint(directory: RunDirectory, previous: RunRecord, stages: Sequence[Stage], epochs: int) -> Checkpoint:
    """`epochs` may differ from that of `previous`, if a run of `epochs` would have passed through the checkpoint."""
    if not directory.checkpoint_path.exists():
        if previous.status == "running":
            return Checkpoint()
        raise CcsnError(f"{directory.path} holds a model, but no checkpoint to resume from. Choose another --out.")
    checkpoint = Checkpoint.read(directory.checkpoint_path)
    state = checkpoint.state
    if state.stage >= len(stages) or any("loss" not in point.validation for point in state.history):
        raise build_mismatch_error(directory)
    if epochs != previous.epochs:
        for index, expected in enumerate(allocate_epochs(stages, epochs)[: state.stage + 1]):
            is_current = index == state.stage
            started = len(state.get_stage_history(stages[index])) + (is_current and state.step > 0)
            if started > expected or (started < expected and not is_current):
                raise CcsnError(
                    f"Cannot resume {directory.path} with --epochs {epochs}: stage '{stages[index].name}' has run "
                    f"{started} epochs, but would have {expected}. Pass --epochs {previous.epochs}, or another --out."
                )
    if previous.status == "finished" and distributed.get_rank() == 0:
        log.info("The finished model is kept in %s.", directory.copy_model(f"epochs-{previous.epochs}"))
    log.info("Resuming after step %s.", f"{state.cost.steps:,}")
    return checkpoint
