"""Stage 2: locates a candidate, and measures two detectors' coherence inside a time-frequency mask.

The anchor is the detector with the higher Bayes factor of its own. Its masked strain is the matched filter that is
applied to its partner.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.common.stft import compute_power, compute_stft
from ccsn_training.models.common.templates import PowerTemplates
from ccsn_training.models.network.detector_pairs import SAMPLE_RATE_HZ
from ccsn_training.models.network.normalization import invert_stft
from ccsn_training.models.network.scan import (
    MIN_LOG_PROBABILITY,
    STEPS_PER_SECOND,
    STRAIN_MARGIN_SAMPLES,
    Records,
    get_step_samples,
    select_log_ratios,
    split_into_chunks,
)

POSTERIOR_RADIUS_STEPS = 2
"""The mask averages the templates within this many time steps of the best one."""
MIN_MASKED_POWER = 3.0
"""A pixel joins the mask, whatever the templates say, if the mean power of its 3 x 3 neighbourhood exceeds this."""
_TINY = 1e-6


@dataclass(frozen=True)
class Selection:
    """One record of one detector for each of n candidates."""

    records: Records
    index: Tensor  # [n]

    def select(self, rows: Tensor) -> "Selection":
        return Selection(self.records, self.index[rows])

    def gather(self, name: str) -> Tensor:
        return self.records[name][self.index]

    def gather_strain(self, start: Tensor, sample_count: int) -> Tensor:
        """Return [n, sample_count], from sample `start` [n] of each record."""
        return self.records["strain"].unfold(1, sample_count, 1)[self.index, start]


class Location(NamedTuple):
    """The result of the incoherent search over templates and time steps, for n candidates."""

    log_bayes_factors: Tensor  # [n, banks], of both detectors together
    bank_index: Tensor  # [n]
    step: Tensor  # [n], in that bank


class Reconstruction(NamedTuple):
    """The anchor's signal in one bank's pixels, for n candidates."""

    mask: Tensor  # [n, frames, bins], the Wiener weights
    pixels: Tensor  # complex [n, frames, bins]
    power: Tensor  # [n, frames, bins]
    noise_power: Tensor  # [n, 1, bins]
    waveform: Tensor  # [n, samples], the masked strain
    start: Tensor  # [n], the index of the waveform's first sample in a record's strain


class Match(NamedTuple):
    """Another detector's response to the anchor's waveform."""

    snr: Tensor  # complex [n, delays], with unit variance in each quadrature
    delay_samples: Tensor  # [n], at the peak
    pixels: Tensor  # complex [n, frames, bins], shifted by that delay
    power: Tensor
    noise_power: Tensor


def compute_joint_log_ratios(
    log_priors: Sequence[Tensor], bank_index: int, anchor: Selection, partner: Selection, max_delay_samples: int
) -> Tensor:
    """Return [n, steps, templates]: the log of the prior times both likelihood ratios, which do not saturate here."""
    delayed = select_log_ratios(partner.records, bank_index, partner.index, max_delay_samples)
    return select_log_ratios(anchor.records, bank_index, anchor.index).add_(delayed).add_(log_priors[bank_index])


def locate_candidates(
    log_priors: Sequence[Tensor], anchor: Selection, partner: Selection, max_delay_samples: int
) -> Location:
    """Sum the joint likelihood ratio over each bank's templates and time steps."""
    rows = torch.arange(len(anchor.index), device=anchor.index.device)
    log_bayes_factors, steps = [], []
    for bank_index, log_prior in enumerate(log_priors):
        peaks, sums = [], []
        for chunk in split_into_chunks(rows, STEPS_PER_SECOND[bank_index] * len(log_prior)):
            selections = anchor.select(chunk), partner.select(chunk)
            joint = compute_joint_log_ratios(log_priors, bank_index, *selections, max_delay_samples)
            peaks.append(joint.amax((1, 2), keepdim=True))
            sums.append(joint.sub_(peaks[-1]).clamp_(min=MIN_LOG_PROBABILITY).exp_() @ torch.ones_like(log_prior))
        by_step = torch.cat(sums)
        log_bayes_factors.append(by_step.sum(1).log() + torch.cat(peaks).flatten())
        steps.append(by_step.argmax(1))
    by_bank = torch.stack(log_bayes_factors, dim=1)
    best_bank = by_bank.argmax(1)
    return Location(by_bank, best_bank, torch.stack(steps, dim=1).gather(1, best_bank[:, None])[:, 0])


def reconstruct_anchor(
    banks: Sequence[PowerTemplates], bank_index: int, anchor: Selection, joint_log_ratios: Tensor, step: Tensor
) -> Reconstruction:
    """Mask the anchor's pixels by the posterior mean of the templates, and keep loud pixels outside them."""
    bank = banks[bank_index]
    config = bank.config
    steps = step[:, None] + torch.arange(-POSTERIOR_RADIUS_STEPS, POSTERIOR_RADIUS_STEPS + 1, device=step.device)
    valid_steps = steps.clamp(0, joint_log_ratios.shape[1] - 1)
    joint = joint_log_ratios[torch.arange(len(step), device=step.device)[:, None], valid_steps]
    joint = joint.masked_fill((steps != valid_steps)[..., None], -math.inf)
    posterior = joint.flatten(1).log_softmax(1).clamp(min=MIN_LOG_PROBABILITY).exp().view_as(joint)

    weight = 2 * bank.compute_filters().weight
    by_step = (posterior @ weight.flatten(1)).unflatten(2, weight.shape[1:])  # [n, steps, frames, cells]
    frame_count = config.frames + 2 * POSTERIOR_RADIUS_STEPS * config.stride_frames
    template_mask = by_step.new_zeros(len(step), frame_count, weight.shape[2])
    for index, maps in enumerate(by_step.unbind(1)):
        template_mask[:, index * config.stride_frames :][:, : config.frames] += maps
    template_mask = template_mask @ (bank.pooling > 0).T.to(weight.dtype)

    sample_count = (frame_count + 1) * config.window_samples // 2
    start = STRAIN_MARGIN_SAMPLES + step * get_step_samples(config) - sample_count // 2
    pixels = compute_stft(anchor.gather_strain(start, sample_count), config.window_samples, pad=False)
    power = compute_power(pixels)
    mask = torch.maximum(template_mask, 1 - MIN_MASKED_POWER / _average_neighbors(power))
    noise_power = anchor.gather(f"noise_power_{bank_index}")[:, None]
    return Reconstruction(mask, pixels, power, noise_power, invert_stft(pixels * mask), start)


def _average_neighbors(power: Tensor) -> Tensor:
    padded = F.pad(power, (1, 1, 1, 1), value=1)
    summed = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (summed[..., :-2] + summed[..., 1:-1] + summed[..., 2:]) / 9


def match_detector(anchor: Reconstruction, bank_index: int, other: Selection, max_delay_samples: int) -> Match:
    """Filter another detector's strain with the anchor's waveform, at every delay and phase."""
    sample_count = anchor.waveform.shape[1]
    padded_count = sample_count + 2 * max_delay_samples
    fft_length = next_fast_len(padded_count, real=True)
    excerpt = other.gather_strain(anchor.start - max_delay_samples, padded_count)
    template = F.normalize(anchor.waveform, dim=1, eps=_TINY)
    cross_spectrum = torch.fft.rfft(excerpt, fft_length) * torch.fft.rfft(template, fft_length).conj()
    snr = 2 * torch.fft.ifft(cross_spectrum, fft_length)[:, : 2 * max_delay_samples + 1]
    peak = compute_power(snr).argmax(1)
    aligned = excerpt.unfold(1, sample_count, 1)[torch.arange(len(peak), device=peak.device), peak]
    pixels = compute_stft(aligned, 2 * anchor.mask.shape[2], pad=False)
    noise_power = other.gather(f"noise_power_{bank_index}")[:, None]
    return Match(snr, peak - max_delay_samples, pixels, compute_power(pixels), noise_power)


class Morphology(NamedTuple):
    """Moments of the anchor's masked power, for n candidates."""

    time_s: Tensor  # from the start of the record's second
    time_std_s: Tensor
    frequency_hz: Tensor
    frequency_std_hz: Tensor
    chirp: Tensor  # the correlation coefficient of time and frequency
    spectrum: Tensor  # [n, bins], normalized to a sum of 1


def measure_morphology(anchor: Reconstruction) -> Morphology:
    _, frame_count, bin_count = anchor.mask.shape
    energy = anchor.mask.square() * anchor.power + _TINY**2
    energy /= energy.sum((1, 2), keepdim=True)
    spectrum = energy.sum(1)
    times_s = torch.arange(1, frame_count + 1, device=energy.device) * (bin_count / SAMPLE_RATE_HZ)
    frequencies_hz = get_bin_frequencies_hz(spectrum)
    time_s, time_std_s = _compute_moments(energy.sum(2), times_s)
    frequency_hz, frequency_std_hz = _compute_moments(spectrum, frequencies_hz)
    covariance = ((energy @ frequencies_hz) * (times_s - time_s[:, None])).sum(1)
    chirp = covariance / (time_std_s * frequency_std_hz + 1e-3)
    start_s = (anchor.start - STRAIN_MARGIN_SAMPLES) / SAMPLE_RATE_HZ
    return Morphology(start_s + time_s, time_std_s, frequency_hz, frequency_std_hz, chirp, spectrum)


def get_bin_frequencies_hz(spectrum: Tensor) -> Tensor:
    """The 0 Hz bin is assigned the centre of its positive half."""
    bin_count = spectrum.shape[-1]
    return torch.arange(bin_count, device=spectrum.device).clamp(min=0.25) * (SAMPLE_RATE_HZ / 2 / bin_count)


def _compute_moments(distribution: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    mean = distribution @ values
    return mean, (distribution * (values - mean[:, None]).square()).sum(1).sqrt()


def compute_log_sensitivity_ratio(spectrum: Tensor, anchor_log_asd: Tensor, other_log_asd: Tensor) -> Tensor:
    """Return the log of another detector's SNR over the anchor's, for equal strain with the given `spectrum`."""
    difference = (anchor_log_asd - other_log_asd)[:, :: anchor_log_asd.shape[1] // spectrum.shape[1]]
    return (spectrum * difference).sum(1)


def compute_third_detector_log_gain(anchor: Reconstruction, match: Match, log_sensitivity_ratio: Tensor) -> Tensor:
    """Return the log Bayes factor of a detector outside the pair. It tends to 0 as the detector gets weaker.

    The prior gives half of its weight to no signal, and half to a signal of half the amplitude that the anchor and the
    sensitivities predict, since the anchor is the louder detector by selection. The cap of 4 keeps a glitch in this
    detector from dominating.
    """
    recovered_snr_squared = (anchor.mask.clamp(max=1).square() * anchor.power).sum((1, 2))
    variance = (recovered_snr_squared * (2 * log_sensitivity_ratio.clamp(max=0)).exp() / 8)[:, None]
    log_ratios = variance / (1 + variance) * compute_power(match.snr) / 2 - variance.log1p()
    log_bayes_factor = log_ratios.logsumexp(1) - math.log(log_ratios.shape[1])
    return (F.softplus(log_bayes_factor) - math.log(2)).clamp(max=4)
