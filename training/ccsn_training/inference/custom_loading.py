"""Loading of a run of a user's model."""

from typing import Any

import torch

from ccsn_schema.utils.errors import CcsnError
from ccsn_training.models.base import Model
from ccsn_training.models.custom.checks import PROBE_BUFFER, are_scores_close, check_inference, compute_probe_scores
from ccsn_training.models.custom.discovery import list_installed_models
from ccsn_training.models.custom.factory import CustomModelFactory, ModelClass
from ccsn_training.runs.directory import RunDirectory
from ccsn_training.runs.record import RunRecord
from ccsn_training.runs.serialization import Tensors, load_weights


def load_custom_model(
    directory: RunDirectory, run: RunRecord, weights: Tensors, model_class: ModelClass | None, device: torch.device
) -> tuple[Model[Any], str]:
    """Return the model and the hash of its current code, which must give the scores that it gave in training."""
    assert run.code is not None
    if not model_class and run.settings.model not in list_installed_models():
        raise CcsnError(
            f"{directory.path} is a run of {run.settings.model[:200]}, and loading a run never imports code that it "
            "names. If you trust that code, pass its class: `--model package.module:Class` to `train score`, "
            "`--model-class` to `search run`, or `model_class=` in Python."
        )
    factory = CustomModelFactory.resolve(model_class or run.settings.model)
    model = factory.build_model(run.data, run.settings.model_options)
    load_weights(model, weights, directory.weights_path)
    check_inference(model, factory.name, device)
    is_same_revision = model.scoring_revision == run.code.scoring_revision
    if is_same_revision and not are_scores_close(compute_probe_scores(model, device), weights[PROBE_BUFFER]):
        raise CcsnError(
            f"With the weights in {directory.path}, {factory.name} gives other scores than the class that was trained "
            "gave, so its code has changed. Restore the code, or train a new run. If the change is intended for these "
            "weights, increment the class attribute scoring_revision (default 1)."
        )
    return model, factory.code_sha256
