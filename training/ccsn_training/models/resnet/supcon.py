"""The supervised contrastive classifier of arXiv:2601.01376, sections II.2 and II.3.

It combines MoCo (He et al. 2019, arXiv:1911.05722) with the loss of Khosla et al. 2020 (arXiv:2004.11362).
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training import distributed
from ccsn_training.models.base import LabeledBatch, Stage
from ccsn_training.models.common.ema import update_ema_weights
from ccsn_training.models.resnet.model import ResNet
from ccsn_training.spec import DataSpec

# The paper gives none of these values.
MOMENTUM = 0.99
TEMPERATURE = 0.1
QUEUE_LENGTH = 4096

PRETRAIN = Stage("pretrain", share=0.8)
CLASSIFY = Stage("classify", share=0.2)
EMPTY_LABEL = -1


def compute_contrastive_loss(queries: Tensor, label: Tensor, keys: Tensor, key_label: Tensor) -> Tensor:
    """arXiv:2601.01376, Eq. 2, averaged over every key of the query's class (Khosla et al., Eq. 2).

    Args:
        queries: unit vectors [B, F], of classes `label` [B].
        keys: unit vectors [K, F], of classes `key_label` [K]; those with `EMPTY_LABEL` are ignored.
    """
    with torch.autocast(queries.device.type, enabled=False):
        logits = queries @ keys.T / TEMPERATURE  # [B, K]
    positive = label[:, None] == key_label
    log_normalizer = logits.masked_fill(key_label == EMPTY_LABEL, -torch.inf).logsumexp(dim=1)
    return (log_normalizer - (logits * positive).sum(dim=1) / positive.sum(dim=1)).mean()


class KeyQueue(nn.Module):
    """The newest keys and their labels, oldest first."""

    keys: Tensor
    label: Tensor

    def __init__(self, length: int, features: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(length, features))
        self.register_buffer("label", torch.full((length,), EMPTY_LABEL))

    def push(self, keys: Tensor, label: Tensor) -> None:
        """Add keys [B, F] of classes `label` [B], and drop as many of the oldest."""
        self.keys.copy_(torch.cat([self.keys, keys])[len(keys) :])
        self.label.copy_(torch.cat([self.label, label])[len(label) :])


class SupCon(ResNet):
    """An encoder trained by supervised MoCo, then frozen under a three-layer MLP.

    The MLP is also trained in the first stage, on detached features. The encoder's training is
    unchanged, and a run that stops in that stage can classify.
    """

    stages = (PRETRAIN, CLASSIFY)

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__(spec, preset)
        features = self.encoder.feature_count
        hidden = min(features, 512)
        self.classifier = nn.Sequential(
            nn.Linear(features, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden // 2),
            nn.ReLU(),
            nn.Linear(hidden // 2, len(spec.classes)),
        )
        self.key_encoder = deepcopy(self.encoder).requires_grad_(False)
        self.queue = KeyQueue(QUEUE_LENGTH, features)
        self.frozen = False

    def load_encoder_weights(self, weights: Mapping[str, Tensor]) -> None:
        super().load_encoder_weights(weights)
        self.key_encoder.load_state_dict(self.encoder.state_dict())

    def begin_stage(self, stage: Stage) -> None:
        self.frozen = stage == CLASSIFY
        self.encoder.requires_grad_(not self.frozen)

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder keeps its batch-norm statistics too."""
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def loss(self, batch: LabeledBatch) -> dict[str, Tensor]:
        """In validation the keys are the batch's own, and the queue is neither read nor written."""
        if self.frozen:
            return super().loss(batch)
        images = self.images(batch.data)
        features = self.encoder(images)
        queries = F.normalize(features.float())
        classification = self.compute_classification_loss(features.detach(), batch.label)
        if not torch.is_grad_enabled() or not self.training:
            loss = compute_contrastive_loss(queries, batch.label, queries, batch.label)
            return {"loss": loss, "contrastive": loss, "accuracy": classification["accuracy"]}

        with torch.no_grad():
            update_ema_weights(self.key_encoder, self.encoder, 1 - MOMENTUM)  # arXiv:2601.01376, Eq. 1
            keys = distributed.all_gather_rows(F.normalize(self.key_encoder(images).float()))
        key_label = distributed.all_gather_rows(batch.label)
        loss = compute_contrastive_loss(
            queries,
            batch.label,
            torch.cat([keys, self.queue.keys]),
            torch.cat([key_label, self.queue.label]),
        )
        self.queue.push(keys, key_label)
        return {
            "loss": loss + classification["loss"],
            "contrastive": loss,
            "accuracy": classification["accuracy"],
        }
