"""`train`: resolves the options, locks the run directory, splits the dataset and starts the trainer."""

import json
import logging
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ccsn_schema
from ccsn_schema import Dataset, open_dataset
from ccsn_schema.format.constants import NOISE
from ccsn_schema.format.model_identity import TrainingCost
from ccsn_schema.utils.console import escape_control_characters, format_size
from ccsn_schema.utils.errors import CcsnError, format_suggestion
from ccsn_schema.utils.files import lock_directory
from ccsn_schema.utils.output_paths import check_output_directory
from ccsn_training import distributed, hardware
from ccsn_training.data.extra_noise import split_noise_rows
from ccsn_training.data.loader import TrainingData
from ccsn_training.data.pools import SamplingConfig, build_sampling_config
from ccsn_training.data.split import SimulationSplit, read_split_params, split_pools
from ccsn_training.engine.checkpoint_manager import Checkpoint, CheckpointManager
from ccsn_training.engine.resume import check_same_run, load_checkpoint, read_previous_record
from ccsn_training.engine.trainer import Trainer
from ccsn_training.models import MODELS, build_model, get_model_entry
from ccsn_training.models.base import Model
from ccsn_training.models.custom.checks import check_inference, check_training_step
from ccsn_training.models.custom.discovery import get_short_name, list_installed_models
from ccsn_training.models.custom.factory import CUSTOM_ENTRY, CUSTOM_PRESET, CustomModelFactory, ModelClass
from ccsn_training.models.resnet.model import ResNet
from ccsn_training.runs.directory import RunDirectory, resolve_local_path
from ccsn_training.runs.encoder_weights import read_encoder_weights
from ccsn_training.runs.overlap import describe_training_data, merge_row_identities
from ccsn_training.runs.record import ModelCode, RunRecord, RunSettings, TrainedOn
from ccsn_training.runs.tracking import open_curve_writer
from ccsn_training.spec import DataSpec

DEFAULT_EPOCHS = 100  # arXiv:2605.21310, section II.3

log = logging.getLogger(__name__)


def train(
    shards: str | PathLike[str],
    model: ModelClass | None = None,
    out: str | PathLike[str] | None = None,
    *,
    epochs: int = DEFAULT_EPOCHS,
    batch_size: int | None = None,
    max_minutes: float | None = None,
    seed: int = 0,
    device: str | None = None,
    preset: str | None = None,
    encoder_weights: str | PathLike[str] | None = None,
    precision: str = "float32",
    learning_rate: float | None = None,
    stored_images: bool = False,
    allow_shared_simulations: bool = False,
    model_options: Mapping[str, Any] | None = None,
    extra_noise: Sequence[str | PathLike[str]] = (),
) -> tuple[Path, RunRecord]:
    """Start or resume a run, as ``train run`` does. Return its directory and its record.

    Args:
        model: a name from ``train list``, ``package.module:Class`` or a subclass of `torch.nn.Module`.
        model_options: keyword arguments for the constructor of a user's class; the values must be JSON.
        extra_noise: datasets whose noise rows replace the noise of some batches, if the model accepts them.
    """
    amounts = {"epochs": epochs, "batch_size": batch_size, "max_minutes": max_minutes, "learning_rate": learning_rate}
    for name, amount in amounts.items():
        if amount is not None and not 0 < amount < math.inf:
            raise CcsnError(f"{name} is {amount}, but must be a finite number above 0.")
    if seed < 0:
        raise CcsnError(f"seed is {seed}, but must be at least 0.")
    deadline = time.monotonic() + 60 * (max_minutes or math.inf)
    torch_device = hardware.choose_device(device)
    hardware.check_precision(torch_device, precision)
    dataset = open_dataset(shards)
    noise_datasets = [open_dataset(location) for location in extra_noise]
    spec = DataSpec.from_manifest(dataset.manifest)
    model = model or ("supcon" if len(spec.signal_labels) > 1 and spec.spectrogram else "cs-cae")
    model_options = _validate_model_options(model_options or {})

    with (
        hardware.use_torch_settings(torch_device),
        torch.inference_mode(False),  # also enables gradients
        distributed.init_process_group(torch_device),
        ExitStack() as stack,
    ):
        factory = _resolve_custom_model(model, preset, model_options)
        name = factory.name if factory else str(model)
        directory = RunDirectory(resolve_local_path(out or f"runs/{get_short_name(name)}"))
        network, default_batch_size = _build_model(
            factory or name, preset, model_options, spec, seed, torch_device, directory
        )
        if (batch_size := batch_size or default_batch_size) < (world_size := distributed.get_world_size()):
            raise CcsnError(f"--batch-size is {batch_size}, but must be at least the number of ranks, {world_size}.")
        code = ModelCode(sha256=factory.code_sha256, scoring_revision=network.scoring_revision) if factory else None
        settings = RunSettings(
            model=name,
            preset=CUSTOM_PRESET if factory else network.preset,
            batch_size=batch_size,
            seed=seed,
            precision=precision,
            learning_rate=learning_rate,
            stored_images=stored_images,
            encoder_weights=None if encoder_weights is None else str(encoder_weights),
            model_options=model_options,
            extra_noise=[each.manifest.id for each in noise_datasets],
        )
        if settings.encoder_weights is not None:
            _initialize_encoder(network, settings.encoder_weights, directory)
        if noise_datasets and not network.accepts_extra_noise:
            raise CcsnError(f"Only `coherent` on separated detectors takes --extra-noise. Omit it for {name}.")
        if stored_images and factory and not network.accepts_spectrograms:
            raise CcsnError(f"{name} takes time series. Omit --stored-images.")
        config = build_sampling_config(
            dataset,
            network.batch_type,
            needs_signal=network.needs_signal,
            class_weights=network.class_weights,
            stored_images=stored_images,
        )
        _lock_run_directory(directory, stack)
        with distributed.propagate_rank_errors():
            checkpoint = Checkpoint()
            if previous := read_previous_record(directory):  # again, now that no other process can change it
                check_same_run(directory, previous, settings, code, dataset.manifest, network.stages)
                if previous.status == "finished" and previous.epochs == epochs:
                    log.info("This run is already finished.")
                    return directory.path, previous
                checkpoint = load_checkpoint(directory, previous, network.stages, epochs)

        data, trained_on = _prepare_data(
            dataset,
            noise_datasets,
            config,
            network.required_params,
            seed,
            allow_shared_simulations,
            previous,
            torch_device,
        )
        if factory:
            loader, _ = data.build_loaders(batch_size, (seed, 0))
            batch = next(loader.iterate_batches(0, max_steps=1)).batch
            check_training_step(network, name, batch, torch_device, precision)
        record = RunRecord(
            format_version=1,
            status="running",
            settings=settings,
            epochs=epochs,
            data=spec,
            software={"ccsn-forge": ccsn_schema.__version__, "torch": torch.__version__, "numpy": np.__version__},
            budget=TrainingCost(),
            kept=previous.kept if previous else None,
            history=[],
            trained_on=trained_on,
            code=code,
        )
        curves = None
        with distributed.propagate_rank_errors():
            if distributed.get_rank() == 0:
                curves = stack.enter_context(open_curve_writer(directory, checkpoint.state.cost.minutes))
        _log_plan(record, config, torch_device)
        checkpoints = CheckpointManager(directory, record, checkpoint, curves)
        return directory.path, Trainer(network, data, checkpoints).train(deadline)


def _validate_model_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` after a JSON round trip, with lists for tuples."""
    try:
        return json.loads(json.dumps(dict(options), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise CcsnError(f"model_options must be JSON values, which run.json can store: {error}.") from None


def _resolve_custom_model(
    model: ModelClass, preset: str | None, model_options: Mapping[str, Any]
) -> CustomModelFactory | None:
    """Return None for a built-in model."""
    if isinstance(model, str) and model in MODELS:
        if model_options:
            raise CcsnError(f"'{model}' takes no --model-option; only your own class does.")
        return None
    if (
        isinstance(model, str)
        and re.fullmatch(r"[\w-]+", model)
        and model not in (installed := list_installed_models())
    ):
        raise CcsnError(
            f"There is no model {model!r}. {format_suggestion(model, [*MODELS, *installed])} "
            "For your own class, write package.module:Class."
        )
    if preset:
        raise CcsnError("Only built-in models have a --preset. Pass arguments to your class with --model-option.")
    return CustomModelFactory.resolve(model)


def _build_model(
    source: str | CustomModelFactory,
    preset: str | None,
    model_options: Mapping[str, Any],
    spec: DataSpec,
    seed: int,
    device: torch.device,
    directory: RunDirectory,
) -> tuple[Model[Any], int]:
    """The model and its default batch size. A run that began with another device's defaults keeps those."""
    previous = read_previous_record(directory)

    def resolve_default[T](setting: str, get_default: Callable[[bool], T]) -> T:
        on_gpu = device.type == "cuda"
        other_default = get_default(not on_gpu)
        return (
            other_default if previous and getattr(previous.settings, setting) == other_default else get_default(on_gpu)
        )

    if isinstance(source, CustomModelFactory):
        model = source.build_model(spec, model_options, seed)
        check_inference(model, source.name, device)
        return model, resolve_default("batch_size", partial(CUSTOM_ENTRY.get_batch_size, CUSTOM_PRESET, spec))
    entry = get_model_entry(source, spec)
    preset = preset or resolve_default("preset", entry.get_default_preset)
    model = build_model(source, preset, spec, seed)
    return model, resolve_default("batch_size", partial(entry.get_batch_size, preset, spec))


def _initialize_encoder(model: Model[Any], source: str, directory: RunDirectory) -> None:
    """Load the weights that `source` names, unless a checkpoint is going to replace them."""
    if not (isinstance(model, ResNet) and model.is_resnet_50):
        raise CcsnError("--encoder-weights needs a ResNet-50: --model resnet or supcon, with --preset pooled or paper.")
    if not directory.checkpoint_path.exists():
        model.load_encoder_weights(read_encoder_weights(source))


def _lock_run_directory(directory: RunDirectory, stack: ExitStack) -> None:
    """Rank 0 creates `directory`, and holds its lock until `stack` closes."""
    with distributed.propagate_rank_errors():
        if distributed.get_rank() == 0:
            check_output_directory(directory.path)
            directory.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_directory(directory.path))
            directory.remove_temporary_files()


def _prepare_data(
    dataset: Dataset,
    noise_datasets: Sequence[Dataset],
    config: SamplingConfig,
    param_names: Sequence[str],
    seed: int,
    allow_shared_simulations: bool,
    previous: RunRecord | None,
    device: torch.device,
) -> tuple[TrainingData, TrainedOn]:
    """Split the pools, as `previous` did if there is one, and open their row sources."""
    manifest = dataset.manifest
    log.info("Checking %s in %s shards.", format_size(manifest.nbytes), f"{len(dataset.shards):,}")
    params = read_split_params(dataset)
    recorded = previous.trained_on if previous else None
    simulations = None
    if recorded:
        simulations = SimulationSplit(set(recorded.training_simulations), set(recorded.validation_simulations))
    training, validation = split_pools(
        manifest, params, config, seed, allow_shared_simulations=allow_shared_simulations, recorded_split=simulations
    )
    trained_on = describe_training_data(manifest, params, training, validation)
    if recorded and recorded.training_rows != trained_on.training_rows:
        raise CcsnError(
            f"Cannot resume: run.json lists the training rows {recorded.training_rows}, but its split of "
            f"'{manifest.name}' gives {trained_on.training_rows}. Choose another --out."
        )
    extra_noise = [split_noise_rows(each, seed) for each in noise_datasets]
    for pools in extra_noise:
        noise_dataset, sides = pools[0].dataset, [{NOISE: pool.rows} for pool in pools]
        used = describe_training_data(noise_dataset.manifest, read_split_params(noise_dataset), *sides)
        trained_on = merge_row_identities(trained_on, used)
    configs = replace(config, pools=training), replace(config, pools=validation)
    return TrainingData(dataset, *configs, params.get("psd_index"), device, param_names, extra_noise), trained_on


def _log_plan(record: RunRecord, config: SamplingConfig, device: torch.device) -> None:
    settings, rows = record.settings, record.trained_on
    pools = [f"{count:,} + {rows.validation_rows[name]:,} {name}" for name, count in rows.training_rows.items()]
    if config.generates_noise:
        pools.append("Gaussian noise generated for each batch")
    log.info(
        "Training %s (%s preset, batches of %d) on %s. Rows for training + validation: %s.",
        *(settings.model, settings.preset, settings.batch_size, hardware.describe_hardware(device)),
        escape_control_characters(", ".join(pools)),
    )
