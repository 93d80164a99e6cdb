"""The contrastive self-supervised autoencoder of arXiv:2605.21310, section II.2.3."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training import distributed
from ccsn_training.models.base import Output, SignalNoiseBatch
from ccsn_training.models.conv1d.autoencoder import LATENT_SIZE, Autoencoder
from ccsn_training.models.conv1d.calibration import select_median_batch
from ccsn_training.models.conv1d.losses import compute_center_loss, compute_contrastive_loss
from ccsn_training.spec import DataSpec

CENTER_WEIGHT = 0.1  # Eq. 15; the other two weights are 1
ERROR_WEIGHT = 0.5  # Eq. 16
CENTER_MOMENTUM = 0.99  # not given in the paper


class CsCae(Autoencoder[SignalNoiseBatch]):
    """Ranks a row by its latent distance from the noise centre and by its reconstruction error."""

    centre: Tensor

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__(spec, preset)
        self.projection = nn.Sequential(
            nn.Linear(LATENT_SIZE, LATENT_SIZE), nn.ReLU(), nn.Linear(LATENT_SIZE, LATENT_SIZE)
        )
        self.register_buffer("centre", torch.zeros(LATENT_SIZE))

    def loss(self, batch: SignalNoiseBatch) -> dict[str, Tensor]:
        """Eq. 15. Noise and views share one pass, so batch norm treats them alike, as it does in scoring."""
        noise = batch.noise
        views = (noise.unflatten(0, (2, -1)) + batch.signal).flatten(0, 1)  # Eq. 12
        features = self.encode(torch.cat([noise, views]))
        reconstruction = self.compute_squared_error(noise, features[: len(noise)]).mean()
        noise_latent, view_latent = self.embed(features).chunk(2)
        if self.training:
            mean = distributed.all_reduce_mean(noise_latent.mean(0))
            self.centre.copy_(torch.where(self.centre.any(), mean.lerp(self.centre, CENTER_MOMENTUM), mean))
        centre = compute_center_loss(noise_latent, self.centre)
        with torch.autocast(noise.device.type, enabled=False):
            contrastive = compute_contrastive_loss(F.normalize(self.projection(view_latent)))  # Eq. 11
        return {
            "loss": reconstruction + CENTER_WEIGHT * centre + contrastive,
            "reconstruction": reconstruction,
            "centre": centre,
            "contrastive": contrastive,
        }

    @torch.no_grad()
    def recalibrate_statistics(self, batches: Sequence[SignalNoiseBatch]) -> None:
        """Also set `centre` to the mean latent vector of noise in eval mode.

        The moving average follows each batch's own statistics, which loud signals shift. At any run length, it
        is hundreds of standard deviations from the latent vectors of noise in eval mode.
        """
        super().recalibrate_statistics(select_median_batch(batches))
        latent = torch.cat([self.embed(self.encode(batch.noise)) for batch in batches])
        self.centre.copy_(distributed.all_reduce_mean(latent.mean(0)))

    def infer(self, strain: Tensor) -> Output:
        """Eq. 16."""
        features = self.encode(strain)
        latent, error = self.embed(features), self.compute_squared_error(strain, features)
        score = (latent - self.centre).norm(dim=1) + ERROR_WEIGHT * error.mean((1, 2))
        return Output(score, latent, squared_error=error)
