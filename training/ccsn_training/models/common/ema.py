"""Exponential moving averages of weights."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def update_ema_weights(average: nn.Module, current: nn.Module, rate: Tensor | float) -> None:
    """Move each parameter of `average` the fraction `rate` towards that of `current`."""
    for averaged, latest in zip(average.parameters(), current.parameters(), strict=True):
        averaged.lerp_(latest, rate)
