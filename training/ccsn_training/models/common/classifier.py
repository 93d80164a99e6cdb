"""The base class of models that give each class a logit."""

import torch
from torch import Tensor

from ccsn_training.models.base import LabeledBatch, Model, Output
from ccsn_training.spec import DataSpec


class Classifier(Model[LabeledBatch]):
    batch_type = LabeledBatch

    is_signal_class: Tensor

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__(spec, preset)
        is_signal_class = torch.tensor([label in spec.signal_labels for label in range(len(spec.classes))])
        self.register_buffer("is_signal_class", is_signal_class, persistent=False)

    def build_output(self, logits: Tensor, embedding: Tensor) -> Output:
        """Logits [B, classes] -> an output whose score is the log odds of any supernova class against the rest."""
        logits = logits.float()
        signal = logits.masked_fill(~self.is_signal_class, -torch.inf).logsumexp(dim=1)
        score = signal - logits.masked_fill(self.is_signal_class, -torch.inf).logsumexp(dim=1)
        return Output(score, embedding=embedding.float(), class_scores=logits.log_softmax(dim=1))
