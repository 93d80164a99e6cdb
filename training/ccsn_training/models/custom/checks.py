"""Dry runs of a user's model, on a copy, that report a mistake before training starts or scores are written.

The *probe* is a fixed batch of strain. Its scores are saved with the weights, in the buffer `PROBE_BUFFER`, so that a
change to the class that keeps the shapes of the weights is detected too.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ccsn_schema.utils.errors import CcsnError
from ccsn_training import hardware
from ccsn_training.models.base import Batch, Model, Output
from ccsn_training.models.custom.classifier import describe_value
from ccsn_training.models.custom.discovery import report_user_errors
from ccsn_training.spec import DataSpec

PROBE_BUFFER = "probe_scores"
PROBE_SNRS = (0, 10, 30, 100, 0)
_TOLERANCE = 2e-3
"""Relative to the largest score, or to 0.01 if that is larger. It covers float32 rounding on different devices."""


def build_probe(spec: DataSpec, device: torch.device) -> Tensor:
    """White noise plus a chirp at each of `PROBE_SNRS`, [rows, detectors, samples]."""
    shape = (len(PROBE_SNRS), len(spec.detectors), spec.samples)
    noise = np.random.RandomState(0).standard_normal(shape)  # NumPy never changes this generator's stream
    time = (np.arange(spec.samples) + 0.5) / spec.samples
    chirp = np.sin(np.pi * time) ** 4 * np.cos(0.25 * np.pi * spec.samples * time**2)
    signal = np.reshape(PROBE_SNRS, (-1, 1, 1)) * chirp / np.sqrt(len(spec.detectors) * chirp @ chirp)
    return torch.tensor(noise + signal, dtype=torch.float32, device=device)


@torch.no_grad()
def compute_probe_scores(model: Model[Any], device: torch.device) -> Tensor:
    return _copy_for_scoring(model, device).infer(build_probe(model.spec, device)).score.float()


def are_scores_close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual.cpu() - expected.cpu()).abs().max() <= _TOLERANCE * expected.abs().max().clamp(min=0.01).cpu())


@torch.no_grad()
def check_inference(model: Model[Any], name: str, device: torch.device) -> None:
    """Raise `CcsnError` unless `infer` returns a valid `Output`, in which each row depends on that row alone."""
    strain = build_probe(model.spec, device)
    with report_user_errors(f"{name} failed on strain of shape {list(strain.shape)}"):
        model = _copy_for_scoring(model, device)
        output = model.infer(strain.clone())
        _check_output(model, name, output, len(strain))
        separate_scores = torch.cat([model.infer(rows.clone()).score for rows in strain.split([1, len(strain) - 1])])
    if not are_scores_close(separate_scores.float(), output.score.float()):
        raise CcsnError(
            f"In eval mode, the score that {name} gives a row is random or depends on the other rows of the batch. "
            "Check for attention or recurrent layers without batch_first=True, a reduction or reshape over axis 0, "
            "and dropout without training=self.training."
        )


def check_training_step(model: Model[Any], name: str, batch: Batch, device: torch.device, precision: str) -> None:
    """Raise `CcsnError` unless the first stage has trainable parameters, and a finite loss that depends on them."""
    with report_user_errors(f"{name} failed in a training step"):
        model = deepcopy(model).to(device)
        model.begin_stage(model.stages[0])
        parameters = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
        if not parameters:
            raise CcsnError(
                f"{name} has no trainable parameters. Assign its layers to attributes in __init__, and use "
                "torch.nn.ModuleList for a list of layers."
            )
        with hardware.get_autocast_context(device, precision):
            terms = model.loss(batch)
        if not (isinstance(terms, dict) and "loss" in terms):
            raise CcsnError(
                f'{name}.loss returned {describe_value(terms)}, but must return a dict with the key "loss".'
            )
        for key, value in terms.items():
            if not (isinstance(value, Tensor) and value.ndim == 0):
                raise CcsnError(f"{name}.loss returned {describe_value(value)} as {key!r}, not a scalar tensor.")
        if not terms["loss"].requires_grad:
            raise CcsnError(
                f"The loss of {name} has no gradient. Check for detach(), item(), NumPy or torch.no_grad()."
            )
        terms["loss"].backward()
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if not all(value.isfinite().all() for value in [*terms.values(), *gradients]):
        raise CcsnError(
            f"The loss of {name} or its gradient is NaN or infinite on the first batch. If it uses batch.params, "
            "note that a parameter is NaN in rows where it does not apply: mask those before computing the error."
        )


def _copy_for_scoring(model: Model[Any], device: torch.device) -> Model[Any]:
    model = deepcopy(model).to(device).eval().requires_grad_(False)
    model.prepare_for_scoring()
    return model


def _check_output(model: Model[Any], name: str, output: object, row_count: int) -> None:
    if not isinstance(output, Output):
        raise CcsnError(f"{name}.infer returned {describe_value(output)}, but must return a ccsn_training.Output.")
    shapes = {"score": [row_count]}
    if output.estimates is not None or model.estimate_names:
        shapes["estimates"] = [row_count, len(model.estimate_names)]
    if output.class_scores is not None:
        shapes["class_scores"] = [row_count, len(model.spec.classes)]
    if output.embedding is not None:
        shapes["embedding"] = [row_count, output.embedding.shape[-1]]
    for field, shape in shapes.items():
        value = getattr(output, field)
        if not (isinstance(value, Tensor) and list(value.shape) == shape):
            hint = ": one column for each of estimate_names" if field == "estimates" else ""
            raise CcsnError(f"{name}.infer returned {describe_value(value)} as {field}; expected shape {shape}{hint}.")
        if not value.isfinite().all():
            raise CcsnError(f"{name} returned NaN or infinity as {field} for strain of unit variance.")
