"""Loading of a run, a pretrained model or a statistic that needs no training."""

import hashlib
from os import PathLike
from typing import Any

import torch

import ccsn_schema
from ccsn_schema import Dataset, Manifest
from ccsn_schema.utils.errors import CcsnError, format_suggestion
from ccsn_training import hardware
from ccsn_training.inference.custom_loading import load_custom_model
from ccsn_training.inference.scorer import Detector
from ccsn_training.inference.thresholds import read_thresholds
from ccsn_training.inference.veto import ChannelConsistencyVeto
from ccsn_training.models import MODELS, build_model, get_model_entry
from ccsn_training.models.base import Model
from ccsn_training.models.coherent.migration import StandardCoherent
from ccsn_training.models.custom.discovery import get_short_name
from ccsn_training.models.custom.factory import CUSTOM_ENTRY, CUSTOM_PRESET, ModelClass
from ccsn_training.runs.directory import RunDirectory, resolve_local_path
from ccsn_training.runs.pretrained import list_pretrained
from ccsn_training.runs.record import RunRecord
from ccsn_training.runs.serialization import compute_checksum, load_weights, read_tensors
from ccsn_training.spec import EINSTEIN_TELESCOPE, DataSpec


def load(
    model: str | PathLike[str],
    *,
    device: str | None = None,
    precision: str = "float32",
    veto: bool = False,
    like: Dataset | None = None,
    spec: DataSpec | None = None,
    model_class: ModelClass | None = None,
) -> Detector:
    """Load a run directory, a pretrained model or a statistic that needs no training.

    A statistic is built for the data of `like`, by default that of the ET recipes. A trained model that is not valid
    for the data of `like` is refused. `spec` replaces `like` for data that is not a dataset, and refuses nothing.

    A run of a user's model needs `model_class`, unless it names an installed entry point: no code that a run names is
    imported.
    """
    torch_device = hardware.choose_device(device)
    hardware.check_precision(torch_device, precision)
    statistics = [name for name, entry in MODELS.items() if not entry.trained]
    builtin_names = [*list_pretrained(), *statistics]
    name = model if isinstance(model, str) and model in builtin_names else None
    directory = RunDirectory(resolve_local_path(model))
    if name and directory.record_path.exists():
        raise CcsnError(f"'{name}' is both a built-in name and a run directory here. Write ./{name} for the run.")
    if not name and not directory.record_path.exists():
        hint = format_suggestion(str(model), builtin_names)
        if model in MODELS:
            hint = f"Train it with `train run --model {model}`, then pass its directory, runs/{model}."
        raise CcsnError(f"'{model}' is neither a run directory (it has no run.json) nor a built-in name. {hint}")

    data_spec = DataSpec.from_manifest(like.manifest) if like else spec
    with hardware.use_torch_settings(torch_device):
        if name and name not in statistics:
            directory = RunDirectory(list_pretrained()[name])
        run = None if name in statistics else directory.read_record()
        if model_class and not (run and run.code):
            raise CcsnError(f"'{model}' is a built-in model or a run of one, so it takes no model class.")
        if run:
            network, identity = _load_run(directory, run, data_spec, model_class, torch_device)
            identity["name"] = name or get_short_name(run.settings.model)
        else:
            network = MODELS[str(name)].load_class()(data_spec or EINSTEIN_TELESCOPE)
            identity = {"name": name, "id": f"{name}-{ccsn_schema.__version__}", "model": name}
        is_custom = bool(run and run.code)
        entry = CUSTOM_ENTRY if is_custom else get_model_entry(identity["model"], network.spec)
        if veto:
            if not entry.supports_veto:
                raise CcsnError(f"'{identity['model']}' has no channel-consistency veto; cs-cae has. Leave out --veto.")
            network = ChannelConsistencyVeto(network)
            identity |= {"name": f"{identity['name']}+veto", "id": f"{identity['id']}+veto"}
        if like:
            check_dataset(network, like.manifest)
        revision = sum(module.scoring_revision for module in network.modules() if isinstance(module, Model))
        details = {"veto": veto, "scoring_precision": precision, "scoring_revision": revision}
        preset = CUSTOM_PRESET if is_custom else network.preset
        batch_size = entry.get_batch_size(preset, network.spec, torch_device.type == "cuda", scoring=True)
        detector = Detector(network, run, identity | details, torch_device, precision, batch_size)
    if run and name and precision == "float32" and network.spec == run.data:
        detector.thresholds = read_thresholds(list_pretrained()[name], identity["id"], revision)
    return detector


def check_dataset(model: Model[Any], manifest: Manifest) -> None:
    """Raise `CcsnError` unless `model` is valid for the data that `manifest` describes."""
    spec = DataSpec.from_manifest(manifest)
    if mismatch := model.spec.find_mismatch(spec):
        raise CcsnError(
            f"The model takes {mismatch[0]}, but '{manifest.name}' has {mismatch[1]}. "
            "Score a dataset like the one it was trained on, or train a model on this kind."
        )
    model.check_data(spec)


def _load_run(
    directory: RunDirectory,
    run: RunRecord,
    data_spec: DataSpec | None,
    model_class: ModelClass | None,
    device: torch.device,
) -> tuple[Model[Any], dict[str, Any]]:
    """Return the run's model and the model's identity."""
    if not directory.weights_path.exists():
        raise CcsnError(f"{directory.path} has no {directory.weights_path.name}. Run its `train run` again to get one.")
    weights = read_tensors(directory.weights_path)
    identity = {"id": compute_checksum(weights).hex(), **run.settings.model_dump(), "status": run.status}
    identity |= run.build_summary().to_identity_fields()
    if run.code:
        network, code_sha256 = load_custom_model(directory, run, weights, model_class, device)
        identity["id"] = hashlib.sha256(f"{identity['id']} {code_sha256}".encode()).hexdigest()
        return network, identity | {"code_sha256": code_sha256, "estimate_names": list(network.estimate_names)}
    name, preset, spec = run.settings.model, run.settings.preset, run.data
    entry = get_model_entry(name, spec)
    if data_spec and entry.load_class().accepts_any_spec and get_model_entry(name, data_spec) is entry:
        spec = data_spec
    network = StandardCoherent(spec) if (name, preset) == ("coherent", "standard") else build_model(name, preset, spec)
    load_weights(network, weights, directory.weights_path)
    return network, identity
