"""Power templates applied to each detector of a network. See docs/models.md, "templates"."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training.models.common.templates import BankConfig, PowerTemplates
from ccsn_training.spec import DataSpec

REFERENCE_LOG_RATIO = 4.0
"""Of a signal near threshold, in one detector."""


class NetworkTemplateBank(PowerTemplates):
    """Adds the detectors' evidence for each template, allowing for unknown delays and amplitudes.

    Attributes:
        delay_steps: the largest delay of each detector from the first, in the templates' time steps.
    """

    def __init__(self, config: BankConfig, spec: DataSpec) -> None:
        super().__init__(config)
        step_s = config.stride_frames * config.window_samples / 2 / spec.sample_rate_hz
        self.delay_steps = [round(delay_s / step_s) for delay_s in spec.compute_max_delays_s()]
        detector_count = len(spec.detectors)
        self.log_cell_gain = nn.Parameter(torch.zeros(detector_count, self.pooling.shape[1]))
        self.calibration = nn.Parameter(torch.zeros(2, detector_count, 3))
        self.bias = nn.Parameter(torch.zeros(config.template_count))

    def forward(self, power: Tensor) -> tuple[Tensor, Tensor]:
        """Pixel power [B, D, frames, bins] -> log evidence and peak significance, both [B, templates]."""
        with torch.no_grad():
            weight, mean, std, max_weight = self.compute_filters()
            mean, std = mean / self.config.stream_count, std / math.sqrt(self.config.stream_count)  # of one detector
            excess = power @ self.pooling - self.pooling.sum(0)
            response = self.correlate(excess, weight)  # [B, D, times, templates]
            response = torch.stack([*map(_maximize_over_delays, response.unbind(1), self.delay_steps)], dim=1)
            significance = (response.sum(1).amax(1) / std) / math.sqrt(response.shape[1])
            features = torch.stack([torch.ones_like(std), max_weight - 0.7, (std / 3).log()])
            # A detector's gain applies to the frequencies of each template.
            cell_share = F.normalize((weight * self.pooling.sum(0)).sum(1), p=1)
        log_gain, log_odds = (self.calibration @ features)[:, :, None]  # each [D, 1, templates]
        gain = (log_gain + (self.log_cell_gain @ cell_share.T)[:, None]).exp()
        log_odds = 3 * log_odds
        # The mixture ln[(1 + e^(log_odds + ratio)) / (1 + e^log_odds)] allows a detector to miss the signal.
        evidence = F.softplus(torch.addcmul(gain * mean + log_odds, response, gain)).sum(1)
        at_reference = F.softplus(gain * REFERENCE_LOG_RATIO + log_odds).sum(0)[0]
        offset = 3 * REFERENCE_LOG_RATIO - at_reference - math.log(response.shape[2]) + self.bias
        return evidence.logsumexp(1) + offset, significance


def _maximize_over_delays(response: Tensor, delay_steps: int) -> Tensor:
    """[B, times, templates] -> the maximum within `delay_steps` of each time."""
    if not delay_steps:
        return response
    image = response[:, None].permute(0, 3, 1, 2)
    return F.max_pool2d(image, (1, 2 * delay_steps + 1), stride=1, padding=(0, delay_steps))[:, :, 0].mT
