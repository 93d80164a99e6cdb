"""The inputs of the ranking network. Each is scaled to about 1, and grows at most as the logarithm of the SNR."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.common.stft import compute_power
from ccsn_training.models.network.detector_pairs import DetectorPair
from ccsn_training.models.network.follow_up import Match, Morphology, Reconstruction, get_bin_frequencies_hz

FEATURE_COUNT = 51
LOG_BAYES_FACTOR_SCALE = 5.0
"""A log Bayes factor x enters as asinh(x / LOG_BAYES_FACTOR_SCALE)."""
SNR_PRIOR_SHRINKAGE = 0.9
"""v / (1 + v), for a Gaussian prior of variance v on each quadrature of the partner's matched-filter amplitude."""
PHASE_CONCENTRATION = 2.5
"""Of the von Mises prior on the phase between anti-aligned detectors."""
BAND_EDGES_HZ = (56, 120, 400)
_TINY = 1e-6


def compute_features(
    pair: DetectorPair,
    joint_log_bayes_factors: Tensor,
    own_log_bayes_factors: Tensor,
    log_sensitivity_ratio: Tensor,
    anchor: Reconstruction,
    partner: Match,
    morphology: Morphology,
) -> Tensor:
    """Return [n, FEATURE_COUNT]. Feature 0 is the pair's incoherent log Bayes factor.

    `joint_log_bayes_factors` is [n, banks], and `own_log_bayes_factors` is [n, 2 * banks]: anchor, then partner.
    """
    joint_total = joint_log_bayes_factors.logsumexp(1, keepdim=True)
    log_bayes_factors = [joint_total, joint_log_bayes_factors, joint_total - joint_log_bayes_factors]
    bands = _build_band_matrix(morphology.spectrum)
    shape = [
        (morphology.time_std_s / 0.02 + 0.02).log() / 2,
        (morphology.frequency_hz / 300).log(),
        (morphology.frequency_std_hz / 100 + 0.05).log(),
        2 * morphology.chirp,
        torch.full_like(morphology.chirp, math.log(len(bands) / 32) / 2),
        (anchor.noise_power.mean((1, 2)) + 0.05).log(),  # the width of the analysed band
        2 * log_sensitivity_ratio.clamp(-2, 2),
    ]
    columns = [
        torch.asinh(torch.cat([*log_bayes_factors, own_log_bayes_factors], dim=1) / LOG_BAYES_FACTOR_SCALE),
        torch.stack(shape, dim=1),
        2 * morphology.spectrum @ bands[:, 1:],
        _compute_power_features(anchor, partner, bands),
        _compute_delay_features(pair, partner),
    ]
    return torch.cat(columns, dim=1)


def _build_band_matrix(spectrum: Tensor) -> Tensor:
    """Return the 0/1 matrix [bins, 5] that sums over all bins, and over each interval of `BAND_EDGES_HZ`."""
    band_index = torch.bucketize(get_bin_frequencies_hz(spectrum), spectrum.new_tensor(BAND_EDGES_HZ))
    return F.pad(F.one_hot(band_index, len(BAND_EDGES_HZ) + 1).to(spectrum.dtype), (1, 0), value=1)


def _compute_power_features(anchor: Reconstruction, partner: Match, bands: Tensor) -> Tensor:
    """The significance of each detector's power and of their cross-power inside the mask, and their ratios."""
    mask = anchor.mask
    mask_sum, mask_square_sum = mask.sum(1), mask.square().sum(1)
    significances, peaks, energies = [], [], []
    for detector in (anchor, partner):
        masked_power, noise_power = (mask * detector.power).sum(1), detector.noise_power[:, 0]
        variance = 2 * (mask_square_sum * noise_power.square()) @ bands
        significances.append((masked_power - mask_sum * noise_power) @ bands / (variance + 1).sqrt())
        peaks.append(torch.asinh(detector.power.amax((1, 2)) / 10))
        energies.append(masked_power.sum(1) + _TINY)

    cross_spectrum = (anchor.pixels * partner.pixels.conj()).mul_(mask).sum(1)
    cross_power = cross_spectrum.sum(1, keepdim=True)
    in_phase = (cross_spectrum * cross_power.sgn().conj()).real
    cross_variance = (mask_square_sum * anchor.noise_power[:, 0] * partner.noise_power[:, 0]) @ bands
    significances.append((in_phase @ bands / (cross_variance + 1).sqrt())[:, [0, -1]])
    scalars = [
        *peaks,
        3 * cross_power[:, 0].abs() / (energies[0].sqrt() * energies[1].sqrt()),
        (energies[1] / energies[0]).log() / 2,
        torch.asinh(anchor.waveform.norm(dim=1) / 5),
        torch.asinh((mask_sum * anchor.noise_power[:, 0]).sum(1) / 10),
    ]
    return torch.cat([torch.asinh(torch.cat(significances, dim=1) / 3), torch.stack(scalars, dim=1)], dim=1)


def _compute_delay_features(pair: DetectorPair, partner: Match) -> Tensor:
    """The partner's matched-filter evidence, marginalized over the delay, and the fit of its phase and delay."""
    snr_squared = compute_power(partner.snr)
    log_ratios = SNR_PRIOR_SHRINKAGE * snr_squared / 2
    log_bayes_factor = log_ratios.logsumexp(1) - math.log(log_ratios.shape[1])
    cosine = partner.snr.real / (snr_squared + _TINY).sqrt()
    phase_log_gain = (log_ratios.softmax(1) * (-PHASE_CONCENTRATION * cosine).exp()).sum(1).log()
    scalars = [
        torch.asinh(log_bayes_factor / LOG_BAYES_FACTOR_SCALE),
        torch.asinh(snr_squared.amax(1).sqrt() / 3),
        phase_log_gain / 2 * pair.is_anti_aligned,
        torch.full_like(phase_log_gain, pair.is_anti_aligned),
        partner.delay_samples.abs() / pair.max_delay_samples,
    ]
    return torch.stack(scalars, dim=1)
