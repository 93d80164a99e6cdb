"""Learned templates of time-frequency power, each evaluated at all times as a likelihood ratio.

docs/models.md, Eqs. C4-C7, defines the symbols. A template assumes that each cell holds a Gaussian signal of s times
the noise variance. Its log likelihood ratio is sum[w I - 2 ln(1 + s)] / 2 over pixels, with the Wiener weight
w = s / (1 + s); the factor 1/2 compensates for the overlap of the windows.

That is exact for a smooth map. Pixels overlap, so a sharp map w acts as a blurred map v, and ln(1 + s) becomes
-ln(1 - v) w / v. This is exact for a flat map and for a single pixel, holds to second order for any map, and allows
w > 1. For the strongest short maps the mean of the ratio is off by up to 25%, which the calibration absorbs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training.models.common.stft import (
    NOISE_POWER,
    build_pooling_matrix,
    compute_power,
    compute_power_covariance,
    compute_stft,
)

DETECTION_LOG_BAYES_FACTOR = 3.0
"""The approximate log Bayes factor of a signal at the detection threshold."""
LOGIT_SCALE = 3.0
"""Multiplies the templates' effective learning rate, since each template is seldom the best match."""
REFERENCE_LOG_RATIO, REFERENCE_POLARIZATION = 8.0, 3.0
"""Of a trigger near threshold: its log likelihood ratio, and the norm of its (Q, U, V) in standard deviations."""
MAX_PIXEL_WEIGHT = 1.5
MAX_LOG_POWER_STD = 1.5
"""Of the random envelope in `apply_random_envelope`."""


class BankConfig(NamedTuple):
    window_samples: int
    unpooled_bins: int  # see `build_pooling_matrix`
    frames: int  # the length of a template
    stride_frames: int
    template_count: int
    stream_count: int = 2  # the number of streams whose powers are summed


class TemplateFilters(NamedTuple):
    weight: Tensor  # [templates, frames, cells]
    mean: Tensor  # [templates], mu of Eq. C5: of the log likelihood ratio in noise
    std: Tensor  # [templates], sigma of Eq. C5
    max_weight: Tensor  # [templates], the largest blurred weight


class Calibration(NamedTuple):
    """The constants of Eq. C7, each [templates]."""

    gain: Tensor  # exp(a_1)
    polarization_gain: Tensor  # a_2
    circular_gain: Tensor  # exp(a_4)
    knee_squared: Tensor  # kappa^2
    offset: Tensor  # the terms after the logarithm


class PowerTemplates(nn.Module):
    """Templates of one window length and duration, and their prior weights."""

    pooling: Tensor
    blur: Tensor

    def __init__(self, config: BankConfig) -> None:
        super().__init__()
        self.config = config
        self.cached_filters: TemplateFilters | None = None
        pooling = build_pooling_matrix(config.window_samples // 2, config.unpooled_bins)
        pooling[0] /= 2  # the 0 Hz bin is real, so it has half the degrees of freedom
        blur = pooling.T @ compute_power_covariance(config.window_samples) @ pooling / pooling.sum(0) / 2
        self.register_buffer("pooling", pooling, persistent=False)
        self.register_buffer("blur", blur, persistent=False)
        self.log_variance = nn.Parameter(self._sample_initial_maps().log() / LOGIT_SCALE)
        self.log_prior = nn.Parameter(torch.zeros(config.template_count))

    def _sample_initial_maps(self) -> Tensor:
        """Return random Gaussian ridges, [templates, frames, cells]."""
        frames, bin_counts = self.config.frames, self.pooling.sum(0)
        center, width, duration, slope = torch.rand(4, self.config.template_count, 1, 1)
        time = (torch.arange(frames)[:, None] + 0.5) / frames - 0.5
        offset = (torch.arange(len(bin_counts)) + 0.5) / len(bin_counts) - 0.8 * center - slope.square() * time
        maps = torch.exp(-((offset / (0.04 * 6**width)) ** 2) - (time / (0.15 * 3**duration)) ** 2) + 0.003
        return maps * 3 / (bin_counts * maps.square()).sum((1, 2), keepdim=True).sqrt()

    def compute_pixel_weights(self) -> tuple[Tensor, Tensor]:
        """Return the weights w and the blurred weights v of Eq. C4, each [templates, frames, cells]."""
        weight = MAX_PIXEL_WEIGHT * (LOGIT_SCALE * self.log_variance).sigmoid()
        padded = F.pad(weight, (0, 0, 1, 1))
        return weight, weight @ self.blur[0] + (padded[:, 2:] + padded[:, :-2]) @ self.blur[1]

    def compute_filters(self) -> TemplateFilters:
        """Return w / 2, which Eq. C6 applies, and the moments of Eq. C5."""
        if self.cached_filters:
            return self.cached_filters
        weight, blurred = self.compute_pixel_weights()
        blurred, counts = blurred.clamp(1e-6, 1 - 1e-3), self.pooling.sum(0) * self.config.stream_count / 2
        mean = (weight * (1 + torch.log1p(-blurred) / blurred)).sum(1) @ counts
        return TemplateFilters(weight / 2, mean, ((weight * blurred).sum(1) @ counts).sqrt(), blurred.amax((1, 2)))

    def compute_padding(self, frame_count: int) -> int:
        """Return the number of zero frames that Eq. C6 adds on each side of `frame_count` frames."""
        return max(self.config.frames // 3, (self.config.frames - frame_count + 1) // 2)

    def correlate(self, pooled: Tensor, weight: Tensor) -> Tensor:
        """Eq. C6: correlate `pooled` [..., frames, cells] with `weight` along time: [..., times, templates]."""
        images = pooled.flatten(0, -3)[:, None].permute(0, 3, 1, 2)
        padding = self.compute_padding(pooled.shape[-2])
        kernels = weight[:, None].permute(0, 3, 1, 2)
        sums = F.conv2d(images, kernels, stride=(1, self.config.stride_frames), padding=(0, padding))
        return sums[:, :, 0].mT.unflatten(0, pooled.shape[:-2])


class PolarizedTemplateBank(PowerTemplates):
    """Applies each template to all four Stokes parameters, so that no polarization state has to be learned."""

    def __init__(self, config: BankConfig) -> None:
        super().__init__(config)
        self.calibration = nn.Parameter(F.pad(torch.tensor([[-0.3], [0.5], [0], [-0.3], [0.5]]), (0, 2)))
        self.bias = nn.Parameter(torch.zeros(config.template_count))

    def compute_calibration(self, filters: TemplateFilters) -> Calibration:
        _, mean, std, max_weight = filters
        features = torch.stack([torch.ones_like(std), 3 * (max_weight - 0.7), 2 * (std / 4).log()])
        log_gain, polarization_gain, log_knee, log_circular_gain, bias = self.calibration @ features  # a_1 to a_5
        knee_squared, gain = (2 * std * log_knee.exp()).square(), log_gain.exp()
        # Subtracting the value at a reference trigger decouples the bias from the other calibration parameters.
        reference_norm = (knee_squared + (REFERENCE_POLARIZATION * std).square()).sqrt()
        reference = gain * (REFERENCE_LOG_RATIO - mean + polarization_gain * reference_norm)
        offset = REFERENCE_LOG_RATIO - reference + 3 * bias + 0.1 * self.bias
        return Calibration(gain, polarization_gain, log_circular_gain.exp(), knee_squared, offset)

    def forward(self, stokes: Tensor) -> Tensor:
        """Stokes parameters [B, 4, frames, bins] -> each template's log evidence E_k (Eq. C7), [B, templates].

        A polarized signal adds to (Q, U, V) in an unknown direction, so the statistic uses the norm of that vector.
        """
        with torch.no_grad():
            filters = self.compute_filters()
            pooled = stokes @ self.pooling
            pooled[:, 0] -= NOISE_POWER * self.pooling.sum(0)
            i, q, u, v = self.correlate(pooled, filters.weight).unbind(1)
            linear, circular = torch.addcmul(q.square(), u, u), v.square()
        gain, polarization_gain, circular_gain, knee_squared, offset = self.compute_calibration(filters)
        norm = (torch.addcmul(linear, circular, circular_gain) + knee_squared).sqrt()
        return (gain * torch.addcmul(i, norm, polarization_gain)).logsumexp(1) - math.log(i.shape[1]) + offset


def compute_log_prior(banks: Sequence[PowerTemplates]) -> Tensor:
    """Return the normalized log prior of all the banks' templates, concatenated."""
    return torch.cat([bank.log_prior for bank in banks]).log_softmax(0)


def compute_template_loss(
    banks: Sequence[PowerTemplates], signals: Tensor, threshold: float = DETECTION_LOG_BAYES_FACTOR
) -> tuple[Tensor, Tensor]:
    """Clean signals [S, streams, N] -> the templates' loss, and the log of each signal's threshold SNR, both [S].

    Each signal is scaled to the SNR at which its best template is expected to reach the log Bayes factor `threshold`.
    The loss is minus the log Bayes factor at that SNR, so the templates form a mixture model of signals at threshold.
    """
    signals = F.normalize(signals.flatten(1), eps=1e-30).view_as(signals)
    log_priors = compute_log_prior(banks).split([bank.config.template_count for bank in banks])
    responses, offsets = [], []
    for bank, log_prior in zip(banks, log_priors, strict=True):
        weight, mean, _, _ = bank.compute_filters()
        power = compute_power(compute_stft(signals, bank.config.window_samples)).sum(1)
        response = bank.correlate(power @ bank.pooling, weight)  # [S, times, templates]
        responses.append(response.flatten(1))
        offsets.append((mean + log_prior - math.log(response.shape[1])).repeat(response.shape[1]))
    response, offset = torch.cat(responses, dim=1), torch.cat(offsets)
    with torch.no_grad():
        snr_squared = 1 / (response / (threshold - offset)).amax(1, keepdim=True).clamp(min=1e-4)
    return -torch.addcmul(offset, response, snr_squared).logsumexp(1), snr_squared[:, 0].log() / 2


def cache_filters(model: nn.Module) -> None:
    """Compute the filters of all templates in `model` once. Its weights and device must not change afterwards."""
    for module in model.modules():
        if isinstance(module, PowerTemplates):
            module.cached_filters = module.compute_filters()


def apply_random_envelope(signals: Tensor) -> Tensor:
    """Modulate two thirds of `signals` [S, streams, N], to imitate episodic accretion.

    A smooth random process, with a correlation time of 10 to 100 ms at 4096 Hz, is added to their log power.
    """
    device, knot_count = signals.device, max(4, signals.shape[2] // 16)
    depth, log_time_scale = torch.rand(2, len(signals), 1, device=device)
    frequency = torch.fft.rfftfreq(knot_count, device=device)  # cycles per knot
    spectrum = torch.exp(-(8 * 10**log_time_scale * frequency).square() / 2)
    process = torch.fft.irfft(spectrum * torch.randn(spectrum.shape, dtype=torch.complex64, device=device), knot_count)
    log_power = MAX_LOG_POWER_STD * F.relu(1.5 * depth - 0.5) * F.layer_norm(process, (knot_count,), eps=1e-12)
    return signals * F.interpolate((log_power / 2).exp()[:, None], signals.shape[2], mode="linear")
