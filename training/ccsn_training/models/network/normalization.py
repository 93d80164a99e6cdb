"""Corrects whitened strain for spectral lines and for drift of the noise level. See docs/network-model.md."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.common.stft import build_sine_window, compute_power, compute_stft
from ccsn_training.models.network.detector_pairs import SAMPLE_RATE_HZ

BIN_COUNT = SAMPLE_RATE_HZ // 2
"""Spectra have bins of 1 Hz, from 0 Hz."""
CONTINUUM_BINS = 65
"""The length of the running median over frequency that separates lines from the continuum."""
LINE_FACTOR = 1.3
"""A bin is down-weighted if its PSD exceeds the continuum by more than this factor."""
RESIDUAL_LINE_SIGMA, TRANSIENT_SIGMA = 5.0, 3.0
DRIFT_BAND_EDGES_HZ = (0, 40, 64, 128, 256, 384, 512, 768, 1024, 1280, 1536, BIN_COUNT)
MEDIAN_FRAMES, DRIFT_FRAMES = 33, 65
"""The lengths, in frames of 0.5 s, of the running median that finds transients and of the running mean."""
INDEPENDENT_BIN_FRACTION = 2 / 3
"""Adjacent bins of a sine window are correlated."""
_TINY = 1e-12


class NormalizedStrain(NamedTuple):
    strain: Tensor  # [..., samples], at SAMPLE_RATE_HZ
    noise_power: Tensor  # [..., BIN_COUNT]: the mean power of the noise; 1 in the continuum, 0 outside the band
    log_asd: Tensor  # [..., BIN_COUNT]: of the continuum before whitening; constant outside the band


def build_band_mask(band_hz: tuple[float, float], device: torch.device) -> Tensor:
    """Return 1 inside `band_hz` and 0 outside, [BIN_COUNT]."""
    frequencies_hz = torch.arange(BIN_COUNT, device=device)
    return ((frequencies_hz >= band_hz[0]) & (frequencies_hz < band_hz[1])).float()


def invert_stft(pixels: Tensor) -> Tensor:
    """Invert `compute_stft` without padding: [..., frames, bins] -> [..., (frames + 1) * bins]."""
    hop = pixels.shape[-1]
    frames = torch.fft.irfft(pixels, 2 * hop) * (build_sine_window(2 * hop, pixels.device) * hop)
    return F.pad(frames[..., :hop].flatten(-2), (0, hop)) + F.pad(frames[..., hop:].flatten(-2), (hop, 0))


def resample_whitened(strain: Tensor, sample_rate_hz: float) -> Tensor:
    """Convert periodic `strain` [..., samples] to SAMPLE_RATE_HZ, preserving its power in each frequency bin."""
    if sample_rate_hz == SAMPLE_RATE_HZ:
        return strain
    sample_count = max(2, round(strain.shape[-1] * SAMPLE_RATE_HZ / sample_rate_hz))
    if not strain.numel():  # the FFT rejects an empty batch
        return strain.new_zeros(*strain.shape[:-1], sample_count)
    resampled: Tensor = torch.fft.irfft(torch.fft.rfft(strain, norm="ortho"), sample_count, norm="ortho")
    return resampled


def normalize_strain(
    whitened: Tensor,
    sample_rate_hz: int,
    frequencies_hz: NDArray[np.float64],
    psd: NDArray[np.float64],
    band_hz: tuple[float, float],
) -> NormalizedStrain:
    """Normalize one detector's `whitened` series, which lasts a whole number of seconds and was whitened by `psd`."""
    pixels = compute_stft(whitened, sample_rate_hz)
    pixels = F.pad(pixels, (0, BIN_COUNT - pixels.shape[-1]))  # [frames, BIN_COUNT]; a negative padding truncates
    power = compute_power(pixels)

    in_band = build_band_mask((band_hz[0], min(band_hz[1], sample_rate_hz / 2)), whitened.device)
    low, high = int(in_band.argmax()), BIN_COUNT - int(in_band.flip(0).argmax())
    band_psd = np.interp(np.arange(low, high), frequencies_hz, np.nan_to_num(psd, nan=1, posinf=1))
    log_psd = torch.from_numpy(np.log(band_psd.clip(min=1e-100))).to(power)
    log_continuum = _compute_running_median(log_psd, CONTINUUM_BINS)
    line_weight = (LINE_FACTOR * (log_continuum - log_psd).exp()).clamp(max=1)
    weight = F.pad(line_weight * _compute_residual_line_weight(power[:, low:high]), (low, BIN_COUNT - high))

    level, is_stationary = _estimate_drift(power, weight)
    power_gain = weight / level
    noise_power = (power * power_gain * is_stationary).sum(0) / is_stationary.sum(0).clamp(min=1)
    strain = invert_stft(pixels * power_gain.sqrt())[SAMPLE_RATE_HZ // 4 : -SAMPLE_RATE_HZ // 4]
    log_asd = F.pad(log_continuum[None] / 2, (low, BIN_COUNT - high), mode="replicate")[0]
    return NormalizedStrain(strain, noise_power, log_asd)


def _compute_running_median(values: Tensor, length: int) -> Tensor:
    """Along the last axis. Windows are shifted inwards at the ends, so that all have the same length."""
    length = min(length, values.shape[-1])
    medians = values.unfold(-1, length, 1).median(-1).values
    return F.pad(medians[None], (length // 2, (length - 1) // 2), mode="replicate")[0]


def _compute_residual_line_weight(power: Tensor) -> Tensor:
    """Down-weight lines that whitening left in `power` [frames, bins]. Returns [bins]."""
    median = power.median(0).values
    excess = median / _compute_running_median(median, CONTINUUM_BINS).clamp(min=_TINY)
    is_line = excess > 1 + RESIDUAL_LINE_SIGMA / (math.log(2) * math.sqrt(len(power)))
    return torch.where(is_line, excess**-2, 1)


def _estimate_drift(power: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the noise level, and whether a pixel is free of transients, both [frames, bins] like `power`.

    Both are constant within each drift band. Transients, gated data included, do not enter the level.
    """
    widths = torch.tensor([high - low for low, high in pairwise(DRIFT_BAND_EDGES_HZ)], device=power.device)
    band_index = torch.repeat_interleave(widths)
    band_weight = F.one_hot(band_index).T * weight  # [bands, bins]
    band_weight = band_weight / band_weight.sum(1, keepdim=True).clamp(min=_TINY)
    band_power = band_weight @ power.T  # [bands, frames]
    relative_std = (band_weight.square().sum(1, keepdim=True) / INDEPENDENT_BIN_FRACTION).sqrt()

    median = _compute_running_median(band_power, MEDIAN_FRAMES).clamp(min=_TINY)
    deviation = 3 * ((band_power / median) ** (1 / 3) - 1)  # nearly normal (Wilson and Hilferty 1931)
    is_stationary = (deviation.abs() < TRANSIENT_SIGMA * relative_std).float()

    kernel = torch.hann_window(DRIFT_FRAMES, periodic=False, device=power.device)[None, None]
    total, count = (
        F.conv1d(series[:, None], kernel, padding="same")[:, 0]
        for series in (band_power * is_stationary, is_stationary)
    )
    level = (total + median) / (count + 1)
    level = torch.maximum(level, level.median(1, keepdim=True).values / 4)  # long gates must not amplify their edges
    return level.T[:, band_index], is_stationary.T[:, band_index]
