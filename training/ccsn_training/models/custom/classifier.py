"""Trains a plain `torch.nn.Module` as a binary classifier."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_schema.utils.errors import CcsnError
from ccsn_training.models.base import LabeledBatch, Model, Output
from ccsn_training.spec import DataSpec


class ModuleClassifier(Model[LabeledBatch]):
    """Binary cross-entropy of the logits of `network`: supernovae against noise and glitches."""

    batch_type = LabeledBatch
    targets: Tensor

    def __init__(self, spec: DataSpec, network: nn.Module) -> None:
        super().__init__(spec)
        self.network = network
        self.scoring_revision = getattr(network, "scoring_revision", 1)  # type: ignore[misc]
        targets = torch.tensor([float(label in spec.signal_labels) for label in range(len(spec.classes))])
        self.register_buffer("targets", targets, persistent=False)

    def loss(self, batch: LabeledBatch) -> dict[str, Tensor]:
        return {"loss": F.binary_cross_entropy_with_logits(self.infer(batch.data).score, self.targets[batch.label])}

    def infer(self, strain: Tensor) -> Output:
        logits, row_count = self.network(strain), len(strain)
        # `squeeze()` returns a scalar for a batch of one row.
        shapes = [(row_count,), (row_count, 1), *([()] if row_count == 1 else [])]
        if not (isinstance(logits, Tensor) and logits.shape in shapes and logits.is_floating_point()):
            raise CcsnError(
                f"{type(self.network).__name__}.forward returned {describe_value(logits)} for strain of shape "
                f"{list(strain.shape)}. It must return one logit per row: floats of shape [{row_count}] or "
                f"[{row_count}, 1]."
            )
        return Output(logits.reshape(row_count).float())


def describe_value(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {list(value.shape)}"
    return f"an object of type {type(value).__name__}"
