"""Arithmetic on log likelihood ratios."""

import torch
from torch import Tensor

COMPRESSION_KNEE = 30.0


def compress_log_ratio(log_ratio: Tensor) -> Tensor:
    """Return ``30 asinh(log_ratio / 30)``: linear near 0, logarithmic above 30, to limit high-SNR rows' gradients."""
    return COMPRESSION_KNEE * torch.asinh(log_ratio / COMPRESSION_KNEE)


def compute_soft_maximum(values: Tensor, temperature: Tensor | float) -> Tensor:
    """[B, n] -> [B]: ``T ln sum exp(values / T)``. At T = 1, this is the log of a sum of likelihood ratios."""
    return temperature * (values / temperature).logsumexp(1)


def combine_log_odds(signal_to_noise: Tensor, glitch_to_signal: Tensor) -> Tensor:
    """Return ln[P(signal) / (P(noise) + P(glitch))] from the two pairwise log odds."""
    return -torch.logaddexp(-signal_to_noise, glitch_to_signal)
