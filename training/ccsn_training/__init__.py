"""Training and scoring: shards -> models -> scores. See docs/training.md.

The public names are imported on first access, so that a command that needs none of them starts without torch.
"""

from typing import TYPE_CHECKING

from ccsn_schema.utils.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from ccsn_training.api import train
    from ccsn_training.data.mixing_dataset import MixingDataset
    from ccsn_training.inference.loading import load
    from ccsn_training.inference.scorer import Detector
    from ccsn_training.models.base import LabeledBatch, Model, NoiseBatch, Output, SignalNoiseBatch, Stage
    from ccsn_training.spec import DataSpec

__all__ = [
    "DataSpec",
    "Detector",
    "LabeledBatch",
    "MixingDataset",
    "Model",
    "NoiseBatch",
    "Output",
    "SignalNoiseBatch",
    "Stage",
    "load",
    "train",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "DataSpec": "spec",
        "Detector": "inference.scorer",
        "MixingDataset": "data.mixing_dataset",
        "load": "inference.loading",
        "train": "api",
    }
    | dict.fromkeys(["LabeledBatch", "Model", "NoiseBatch", "Output", "SignalNoiseBatch", "Stage"], "models.base"),
)
