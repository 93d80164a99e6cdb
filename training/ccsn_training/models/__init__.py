"""The model registry. Importing it does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from ccsn_schema.utils.errors import CcsnError, format_suggestion

if TYPE_CHECKING:
    from ccsn_training.models.base import Model
    from ccsn_training.spec import DataSpec


class BatchSizes(NamedTuple):
    """Default batch sizes of one preset. Training on a CPU must fit in 4 GB; `gpu` also applies to scoring."""

    cpu: int = 64
    gpu: int = 512
    cpu_scoring: int = 16


@dataclass(frozen=True)
class ModelEntry:
    """One line of `MODELS`.

    Attributes:
        path: ``module.Class``, relative to this package.
        summary: the description that ``train list`` prints.
        presets: the variants and their batch sizes. The first is the default.
        gpu_preset: the default on a GPU, if it is not the first.
        reference_samples: if set, CPU batch sizes shrink in proportion for rows that are longer than this.
        trained: false for a statistic that needs no training.
        supports_veto: whether ``train score --veto`` applies.
    """

    path: str
    summary: str
    presets: Mapping[str, BatchSizes] = field(default_factory=lambda: {"paper": BatchSizes()})
    gpu_preset: str | None = None
    reference_samples: int | None = None
    trained: bool = True
    supports_veto: bool = False

    def load_class(self) -> "type[Model[Any]]":
        module, _, attribute = self.path.rpartition(".")
        return getattr(import_module(f"{__name__}.{module}"), attribute)

    def get_default_preset(self, on_gpu: bool) -> str:
        return (self.gpu_preset if on_gpu else None) or next(iter(self.presets))

    def get_batch_size(self, preset: str, spec: "DataSpec", on_gpu: bool, scoring: bool = False) -> int:
        sizes = self.presets[preset]
        if on_gpu:
            return sizes.gpu
        size = sizes.cpu_scoring if scoring else sizes.cpu
        if self.reference_samples and spec.samples > self.reference_samples:
            return max(2, size * self.reference_samples // spec.samples)
        return size


_RESNET_PRESETS = {
    "small": BatchSizes(48, 192, 32),
    "pooled": BatchSizes(24, 192, 8),
    "paper": BatchSizes(3, 24, 1),
}

MODELS = {
    "cnn": ModelEntry(
        "conv1d.cnn.Cnn",
        "the supervised classifier of the CS-CAE paper",
        {"paper": BatchSizes(32, 512, 256)},
        reference_samples=6144,
    ),
    "cae": ModelEntry(
        "conv1d.cae.Cae",
        "the autoencoder of the CS-CAE paper, trained on noise alone",
        {"paper": BatchSizes(32, 512, 64)},
        reference_samples=6144,
    ),
    "cs-cae": ModelEntry(
        "conv1d.cs_cae.CsCae",
        "the contrastive self-supervised autoencoder",
        {"paper": BatchSizes(32, 512, 64)},
        reference_samples=6144,
        supports_veto=True,
    ),
    "coherent": ModelEntry(
        "coherent.model.Coherent",
        "learned power templates with a coherence test",
        {"sharp": BatchSizes(50, 200, 384)},
    ),
    "resnet": ModelEntry(
        "resnet.model.ResNet", "a ResNet on spectrograms, trained end to end", _RESNET_PRESETS, "paper"
    ),
    "supcon": ModelEntry(
        "resnet.supcon.SupCon", "a supervised contrastive ResNet encoder, then a classifier", _RESNET_PRESETS, "paper"
    ),
    "templates": ModelEntry(
        "templates.model.TemplateClassifier",
        "a classifier of the supernova mechanism, from learned power templates",
        {"standard": BatchSizes(48, 192, 8)},
        reference_samples=20970,
    ),
    "energy": ModelEntry("classical.energy.Energy", "total whitened energy", trained=False),
    "excess-power": ModelEntry(
        "classical.excess_power.ExcessPower",
        "excess power in time-frequency boxes",
        {"paper": BatchSizes(cpu_scoring=28)},
        reference_samples=6144,
        trained=False,
    ),
}

SEPARATED_DETECTOR_MODELS = {
    "coherent": ModelEntry(
        "network.model.NetworkCoherent",
        "learned power templates with a coherence test over all delays",
        {"network": BatchSizes(54, 288, 64)},
        reference_samples=6144,
    ),
}
"""Entries that replace those of `MODELS` unless the detectors are exactly one triangle, such as E1, E2 and E3."""


def get_model_entry(name: str, spec: "DataSpec") -> ModelEntry:
    """Return the entry of model `name` for the detectors of `spec`."""
    if name not in MODELS:
        raise CcsnError(f"There is no model {name!r}. {format_suggestion(name, MODELS)}")
    return MODELS[name] if spec.is_triangle else SEPARATED_DETECTOR_MODELS.get(name, MODELS[name])


def build_model(name: str, preset: str, spec: "DataSpec", seed: int = 0) -> "Model[Any]":
    """Build a trainable model with its initial weights. The caller's random state is restored."""
    import torch

    entry = get_model_entry(name, spec)
    if not entry.trained:
        raise CcsnError(f"'{name}' needs no training: `train score {name}` runs it as it is.")
    if preset not in entry.presets:
        raise CcsnError(f"'{name}' has no preset '{preset}'. Use {' or '.join(entry.presets)}.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return entry.load_class()(spec, preset)
