"""The supervised classifier of arXiv:2605.21310, section II.2.1."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training.models.base import Model, Output, SignalNoiseBatch
from ccsn_training.models.conv1d.calibration import select_median_batch
from ccsn_training.models.conv1d.layers import WIDTHS, Encoder, to_channels_last
from ccsn_training.spec import DataSpec

MIN_SAMPLES = 128
"""The encoder's total stride. A shorter series is zero-padded."""


class Cnn(Model[SignalNoiseBatch]):
    """Signal in noise against noise alone, ranked by the logit difference, which does not saturate as Eq. 5 does."""

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__(spec, preset)
        self.encoder = Encoder(len(spec.detectors), pool=True)
        self.hidden = nn.Sequential(nn.Linear(WIDTHS[-1], 128), nn.ReLU())
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(128, 2))

    def _embed_and_classify(self, strain: Tensor) -> tuple[Tensor, Tensor]:
        pooled = self.encoder(to_channels_last(strain, MIN_SAMPLES)).mean(1, dtype=torch.float32)
        with torch.autocast(strain.device.type, enabled=False):  # bfloat16 logits would tie many rows
            embedding = self.hidden(pooled)
            return embedding, self.classifier(embedding)

    def loss(self, batch: SignalNoiseBatch) -> dict[str, Tensor]:
        """Eq. 6, on each signal in its first noise row and on its second noise row alone."""
        first, second = batch.noise.chunk(2)
        _, logits = self._embed_and_classify(torch.cat([first + batch.signal, second]))
        is_signal = torch.arange(len(logits), device=logits.device) < len(first)
        return {"loss": F.cross_entropy(logits, is_signal.long())}

    def recalibrate_statistics(self, batches: Sequence[SignalNoiseBatch]) -> None:
        super().recalibrate_statistics(select_median_batch(batches))

    def infer(self, strain: Tensor) -> Output:
        """The log odds of Eq. 5."""
        embedding, logits = self._embed_and_classify(strain)
        return Output(logits[:, 1] - logits[:, 0], embedding)

    def prepare_for_scoring(self) -> None:
        self.encoder.prepare_for_scoring()
