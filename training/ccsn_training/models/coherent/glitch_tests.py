"""The coherent model's likelihood ratios for a glitch in one channel. See docs/models.md, Eqs. C9-C11."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training.models.common.stft import NOISE_POWER
from ccsn_training.models.common.templates import BankConfig, PowerTemplates, compute_log_prior

WINDOW_SAMPLES = 64
"""About the duration of a blip at 4096 Hz."""
NOISE_MARGIN = 8.0
"""The masked power of noise seldom exceeds twice its mean by this much."""
POWER_FLOOR = 1e-3
"""Keeps the logarithm of the local mean power finite."""


class NullStreamTest(nn.Module):
    """The log likelihood ratio of the null stream, given the signal plane, for a glitch against a signal.

    A glitch in channel d adds y to the plane along that channel's direction, and y / sqrt(2) to the null stream z3; a
    signal adds nothing to z3. With the Wiener estimate M y, the ratio sums sqrt(2) M Re(y z3*) - M^2 |y|^2 / 2.
    Only the mask M is learned. The delays between a signal's channels leak far less than y / sqrt(2), so the ratio
    falls as the signal's SNR rises. Excess power orthogonal to the channel's direction also lowers the ratio: without
    that term, the ratio would be random for a loud signal that is absent from channel d.
    """

    directions: Tensor

    def __init__(self, basis: Tensor) -> None:
        super().__init__()
        self.gains = nn.Parameter(torch.tensor([6.0, 1.0, 0.7]))
        self.by_frequency = nn.Parameter(torch.full((WINDOW_SAMPLES // 2,), -11.0))
        self.register_buffer("directions", F.normalize(basis[:2], dim=0), persistent=False)

    def forward(self, stokes: Tensor, pixels: Tensor) -> Tensor:
        """Stokes parameters [B, 4, frames, bins] and pixels [B, 3, frames, bins] -> the sums that Eq. C9 needs, [B, 6].

        They are those of M Re(z1 z3*), M Re(z2 z3*), M^2 I, M^2 Q, M^2 U and M^2.
        """
        power = stokes[:, 0]
        local_mean = F.pad(power, (1, 1, 1, 1), value=NOISE_POWER)
        local_mean = local_mean[:, :-2] + local_mean[:, 1:-1] + local_mean[:, 2:]
        local_mean = (local_mean[..., :-2] + local_mean[..., 1:-1] + local_mean[..., 2:]) / 9
        logit = self.gains[0] * (local_mean + POWER_FLOOR).log() + self.gains[1] * power.log1p() + self.by_frequency
        mask = logit.sigmoid().flatten(1)[:, None]
        cross_power = (pixels[:, :2] * pixels[:, 2:].conj()).real.flatten(2)
        terms = [mask * cross_power, mask.square() * stokes[:, :3].flatten(2), mask.square()]
        return torch.cat([term.sum(dim=2) for term in terms], dim=1)

    def compute_log_ratios(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The result of `forward` -> Eq. C10 before compression, with the learned gain and with unit gain, each [B]."""
        correlation, (i, q, u, mask_energy) = sums[:, :2] @ self.directions, sums[:, 2:].split(1, dim=1)
        x, y = self.directions
        energy = (i + q * (x**2 - y**2) + u * 2 * x * y) / 2
        penalty = F.relu(i - energy - NOISE_POWER * mask_energy - NOISE_MARGIN) / 2  # P_d, Eq. C9
        log_ratio = math.sqrt(2) * correlation - energy / 2  # R_d, Eq. C9
        return (self.gains[2] * log_ratio - penalty).logsumexp(dim=1), (log_ratio - penalty).logsumexp(dim=1)


class BlipTemplates(PowerTemplates):
    """The log Bayes factor of a blip in any one channel against noise: the more sensitive test near threshold."""

    inverse_basis: Tensor

    def __init__(self, basis: Tensor) -> None:
        super().__init__(
            BankConfig(WINDOW_SAMPLES, unpooled_bins=8, frames=5, stride_frames=1, template_count=8, stream_count=1)
        )
        self.register_buffer("inverse_basis", basis.T.clone(), persistent=False)

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> Tensor:
        """Pixels of the three streams, [B, 3, frames, bins] -> [B]: Eq. C11 before compression."""
        squares = (self.inverse_basis @ torch.view_as_real(pixels.contiguous()).flatten(2)).square_()
        power = (squares[..., ::2] + squares[..., 1::2]).view(pixels.shape)
        weight, mean, _, _ = self.compute_filters()
        log_ratios = self.correlate((power - 1) @ self.pooling, weight) + (mean + compute_log_prior([self]))
        return log_ratios.flatten(1).logsumexp(1) - math.log(3 * log_ratios.shape[2])
