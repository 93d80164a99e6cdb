"""Builds a `Model` from a user's class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ccsn_schema.utils.errors import CcsnError
from ccsn_training.models import BatchSizes, ModelEntry
from ccsn_training.models.base import Model
from ccsn_training.models.custom.checks import PROBE_BUFFER, PROBE_SNRS, build_probe
from ccsn_training.models.custom.classifier import ModuleClassifier
from ccsn_training.models.custom.discovery import import_object, report_user_errors
from ccsn_training.models.custom.fingerprint import compute_code_hash
from ccsn_training.spec import DataSpec

type ModelClass = str | type[nn.Module]
"""An import path (``package.module:Class``), the name of an entry point, or the class itself."""

CUSTOM_PRESET = "default"
CUSTOM_ENTRY = ModelEntry(
    "", "the defaults of any user's model", {CUSTOM_PRESET: BatchSizes(64, 256, 64)}, reference_samples=6144
)


@dataclass(frozen=True)
class CustomModelFactory:
    """`name` is the import path or the entry point, as run.json stores it."""

    name: str
    model_class: type[nn.Module]
    code_sha256: str

    @classmethod
    def resolve(cls, reference: ModelClass) -> Self:
        """This imports code: `reference` must come from the user, or be the name of an installed entry point."""
        target = import_object(reference) if isinstance(reference, str) else reference
        if not (isinstance(target, type) and issubclass(target, nn.Module)):
            label = reference if isinstance(reference, str) else f"The model, of type {type(reference).__name__},"
            raise CcsnError(
                f"{label} is not a subclass of torch.nn.Module. Pass the class, not an instance or function."
            )
        name = reference if isinstance(reference, str) else f"{target.__module__}:{target.__qualname__}"
        with report_user_errors(f"Cannot read the code of {name}"):
            return cls(name, target, compute_code_hash(target))

    def build_model(self, spec: DataSpec, options: Mapping[str, Any], seed: int = 0) -> Model[Any]:
        """Call ``model_class(spec, **options)``. The caller's torch random state is restored."""
        arguments = ", ".join(["spec", *(f"{key}={value!r}" for key, value in options.items())])
        with torch.random.fork_rng(devices=[]), report_user_errors(f"Cannot build {self.name}({arguments})"):
            torch.default_generator.manual_seed(seed)
            network = self.model_class(spec, **options)
            model = network if isinstance(network, Model) else ModuleClassifier(spec, network)
            if any(map(is_lazy, [*model.parameters(), *model.buffers()])):
                with torch.no_grad():
                    model.eval().infer(build_probe(spec, torch.device("cpu")))
            model.register_buffer(PROBE_BUFFER, torch.zeros(len(PROBE_SNRS)))
            for key, value in model.state_dict().items():
                if not value.isfinite().all():
                    raise CcsnError(
                        f"Tensor '{key}' of {self.name} holds NaN or infinity, which a run cannot store. "
                        "Register a constant, such as an attention mask, with persistent=False."
                    )
        return model
