"""The layers shared by the two autoencoders of arXiv:2605.21310, sections II.2.2 and II.2.3."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training.models.base import Model
from ccsn_training.models.conv1d.layers import WIDTHS, Decoder, Encoder, to_channels_last
from ccsn_training.spec import DataSpec

LATENT_SIZE = 128


class Autoencoder[BatchT](Model[BatchT]):
    """The decoder reads the encoder's feature map; the latent vector is a side branch."""

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__(spec, preset)
        self.encoder = Encoder(len(spec.detectors), pool=False)
        self.embedding = nn.Linear(WIDTHS[-1], LATENT_SIZE)
        self.decoder = Decoder(len(spec.detectors))

    def encode(self, strain: Tensor) -> Tensor:
        """[B, D, N] -> [B, N / 16, 256]. N is zero-padded to a multiple of 16, so every sample is reconstructed."""
        features: Tensor = self.encoder(to_channels_last(strain, 16 * max(2, -(-strain.shape[2] // 16))))
        return features

    def embed(self, features: Tensor) -> Tensor:
        """Eq. 10: the unit vector z, [B, 128], in float32."""
        with torch.autocast(features.device.type, enabled=False):
            return F.normalize(self.embedding(features.mean(1, dtype=torch.float32)))

    def compute_squared_error(self, strain: Tensor, features: Tensor) -> Tensor:
        """[B, D, N]: the squared error of Eq. 7. Its mean is Eq. 8 over a batch and Eq. 9 over a row."""
        reconstruction: Tensor = self.decoder(features)[:, : strain.shape[2]].mT
        return (strain - reconstruction).square()

    def prepare_for_scoring(self) -> None:
        self.encoder.prepare_for_scoring()
        self.decoder.prepare_for_scoring()
