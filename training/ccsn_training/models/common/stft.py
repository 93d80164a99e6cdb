"""The short-time Fourier transform of the power templates, and Stokes parameters. See docs/models.md, Eqs. C2-C3."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

NOISE_POWER = 2.0
"""The mean of Stokes I in noise: 1 for each of the two streams."""


def build_sine_window(window_samples: int, device: torch.device | None = None) -> Tensor:
    """Return a sine window of unit energy. At 50% overlap, the squared windows sum to a constant."""
    phase = (torch.arange(window_samples, device=device) + 0.5) * (math.pi / window_samples)
    return phase.sin() * math.sqrt(2 / window_samples)


def compute_stft(series: Tensor, window_samples: int, pad: bool = True) -> Tensor:
    """Eq. C2: [..., N] -> complex [..., frames, window_samples / 2], with E|z|^2 = 1 in white noise."""
    padded = F.pad(series, (window_samples // 4, window_samples // 4)) if pad else series
    frames = padded.unfold(-1, window_samples, window_samples // 2)
    return torch.fft.rfft(frames * build_sine_window(window_samples, series.device))[..., :-1]


def compute_power(pixels: Tensor) -> Tensor:
    """Return |z|^2 of complex `pixels`."""
    return torch.addcmul(pixels.real.square(), pixels.imag, pixels.imag)


def compute_power_covariance(window_samples: int) -> Tensor:
    """Return the covariance of two pixels' powers in noise, in one frame and in adjacent frames: [2, bins, bins]."""
    window, hop = build_sine_window(window_samples), window_samples // 2
    products = torch.stack([window.square(), F.pad(window[hop:] * window[:hop], (0, hop))])
    by_offset, bins = torch.fft.fft(products).abs().square(), torch.arange(hop)
    return by_offset[:, bins[:, None] - bins] + by_offset[:, bins[:, None] + bins]  # the second: negative frequencies


def compute_stokes_parameters(pixels: Tensor) -> Tensor:
    """Eq. C3: [B, 2 or more, frames, bins] -> I, Q, U and V of the first two streams, [B, 4, frames, bins]."""
    real, imag = pixels[:, :2].real.contiguous(), pixels[:, :2].imag.contiguous()
    first, second = torch.addcmul(real.square(), imag, imag).unbind(1)
    u = torch.addcmul(real[:, 0] * real[:, 1], imag[:, 0], imag[:, 1]).mul_(2)
    v = torch.addcmul(imag[:, 0] * real[:, 1], real[:, 0], imag[:, 1], value=-1).mul_(2)
    return torch.stack([first + second, first - second, u, v], dim=1)


def build_pooling_matrix(bin_count: int, unpooled_bins: int) -> Tensor:
    """Return the 0/1 matrix [bins, cells] that sums frequency bins into cells.

    Each of the first `unpooled_bins` bins is a cell, and each octave above them has ``unpooled_bins / 2`` cells.
    """
    edges = list(range(unpooled_bins + 1))
    while edges[-1] < bin_count:
        edges.append(edges[-1] + 2 ** (edges[-1] // unpooled_bins).bit_length())
    return torch.eye(len(edges) - 1).repeat_interleave(torch.tensor(edges).diff(), dim=0)
