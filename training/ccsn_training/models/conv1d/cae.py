"""The autoencoder baseline of arXiv:2605.21310, section II.2.2."""

from torch import Tensor

from ccsn_training.models.base import NoiseBatch, Output
from ccsn_training.models.conv1d.autoencoder import Autoencoder
from ccsn_training.spec import DataSpec


class Cae(Autoencoder[NoiseBatch]):
    """Learns to reconstruct noise, and ranks rows by their reconstruction error."""

    batch_type = NoiseBatch

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__(spec, preset)
        self.embedding.requires_grad_(False)  # the loss does not depend on it, so it stays a random projection

    def loss(self, batch: NoiseBatch) -> dict[str, Tensor]:
        """Eq. 8, as a mean over samples."""
        return {"loss": self.compute_squared_error(batch.noise, self.encode(batch.noise)).mean()}

    def infer(self, strain: Tensor) -> Output:
        """Eq. 9."""
        features = self.encode(strain)
        error = self.compute_squared_error(strain, features)
        return Output(error.mean((1, 2)), self.embed(features), squared_error=error)
