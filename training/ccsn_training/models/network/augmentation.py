"""Turns a training batch into continuous strain of one detector pair, in a random band and with random spectra."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.common.templates import apply_random_envelope
from ccsn_training.models.network.detector_pairs import SAMPLE_RATE_HZ, DetectorPair
from ccsn_training.models.network.normalization import BIN_COUNT, NormalizedStrain, build_band_mask

LOW_EDGE_RANGE_HZ = (16.0, 36.0)
HIGH_EDGE_RANGES_HZ = ((1500.0, 2048.0), (400.0, 1100.0))
NARROW_BAND_PROBABILITY = 0.2
KNOT_FREQUENCIES_HZ = (16, 45, 128, 362, 1024, 2048)
"""Random spectra are linear in log frequency between these."""
SIGNAL_TILT_STD = 0.35
"""Of a signal's log amplitude at each knot: it stands for noise curves other than the dataset's."""
NOISE_DRIFT_STD = (0.15, 0.05, 0.012, 0.008, 0.008, 0.008)
"""Of the noise's log amplitude at each knot, from row to row: what normalization leaves of a drifting PSD."""
ASD_SHAPE_STD = 0.08
ASD_LEVEL_STDS, UNEQUAL_DETECTOR_PROBABILITY = (0.12, 0.55), 0.3
BURST_LOG_AMPLITUDE_STD, BURST_PHASE_STD = 0.25, 0.5
MAX_BAND_GAIN = 20.0
"""A row that lies outside the band stays faint, instead of having its leakage amplified."""


class TrainingStrain(NamedTuple):
    """Two detectors' strain. After a margin of 1 s come the slots, one for each transient, and then noise alone."""

    data: NormalizedStrain  # its log_asd is not used
    log_asd: Tensor  # [2, seconds, BIN_COUNT]
    slot_seconds: int


def draw_band_masks(count: int, data_band_hz: tuple[float, float], device: torch.device) -> Tensor:
    """Return [count, BIN_COUNT]. A band that would leave nothing of `data_band_hz` is replaced by it."""
    low_unit, high_unit, narrow_unit = torch.rand(3, count, 1, device=device)
    full_hz, narrow_hz = (low + (high - low) * high_unit for low, high in HIGH_EDGE_RANGES_HZ)
    low_hz = LOW_EDGE_RANGE_HZ[0] + (LOW_EDGE_RANGE_HZ[1] - LOW_EDGE_RANGE_HZ[0]) * low_unit
    high_hz = torch.where(narrow_unit < NARROW_BAND_PROBABILITY, narrow_hz, full_hz)
    frequencies_hz, data_mask = torch.arange(BIN_COUNT, device=device), build_band_mask(data_band_hz, device)
    masks = data_mask * ((frequencies_hz >= low_hz) & (frequencies_hz < high_hz))
    return torch.where(masks.any(1, keepdim=True), masks, data_mask)


def _interpolate_knots(values: Tensor) -> Tensor:
    """[..., knots] -> [..., BIN_COUNT]."""
    log_knots = values.new_tensor(KNOT_FREQUENCIES_HZ).log()
    log_frequencies = torch.arange(BIN_COUNT, device=values.device).clamp(min=1).log()
    ramps = ((log_frequencies - log_knots[:-1, None]) / log_knots.diff()[:, None]).clamp(0, 1)
    return values[..., :1] + values.diff() @ ramps


def _draw_knots(*shape: int, device: torch.device) -> Tensor:
    return torch.randn(*shape, len(KNOT_FREQUENCIES_HZ), device=device)


def _apply_filter(series: Tensor, gain: Tensor) -> Tensor:
    """Filter periodic `series` [..., samples] by `gain` [..., BIN_COUNT], which may be complex."""
    sample_count = series.shape[-1]
    bins = torch.arange(sample_count // 2 + 1, device=series.device) * SAMPLE_RATE_HZ // sample_count
    filtered: Tensor = torch.fft.irfft(torch.fft.rfft(series) * gain[..., bins.clamp(max=BIN_COUNT - 1)], sample_count)
    return filtered


def _compute_snr(signals: Tensor) -> Tensor:
    """[S, detectors, samples] -> [S, 1, 1]."""
    return signals.square().sum((1, 2), keepdim=True).sqrt()


def augment_signals(signals: Tensor, gain: Tensor) -> Tensor:
    """Give `signals` [S, detectors, samples] a random envelope and tilt, filter them by `gain`, and keep their SNR."""
    tilt = _interpolate_knots(SIGNAL_TILT_STD * _draw_knots(len(signals), 1, device=signals.device)).exp()
    modulated = apply_random_envelope(signals)
    filtered = _apply_filter(modulated, gain * tilt)
    snr = torch.maximum(_compute_snr(filtered), _compute_snr(modulated) / MAX_BAND_GAIN)
    return filtered * (_compute_snr(signals) / snr.clamp(min=1e-20))


def project_transients(signals: Tensor, is_glitch: Tensor, detectors: list[int], pair: DetectorPair) -> Tensor:
    """Return `signals` [S, all detectors, samples] in two `detectors`, at their network SNR. Glitches become bursts."""
    selected = signals[:, detectors]
    if not len(signals):
        return selected
    selected = selected * (_compute_snr(signals) / _compute_snr(selected).clamp(min=1e-20))
    return torch.where(is_glitch[:, None, None], _make_coherent_bursts(signals.sum(1), pair), selected)


def _make_coherent_bursts(glitches: Tensor, pair: DetectorPair) -> Tensor:
    """Copy `glitches` [G, samples] into two detectors, with a random delay, phase and amplitude: [G, 2, samples].

    At zero lag they count as signals, so that a glitch is rejected for its incoherence and not for its shape alone.
    """
    count, sample_count = glitches.shape
    delay_unit, phase_unit = 2 * torch.rand(2, count, 1, device=glitches.device) - 1
    phase_normal, amplitude_normal = torch.randn(2, count, 1, device=glitches.device)
    phase = math.pi + BURST_PHASE_STD * phase_normal if pair.is_anti_aligned else math.pi * phase_unit
    cycles_per_sample = torch.fft.rfftfreq(sample_count, device=glitches.device)
    phase = phase + 2 * math.pi * cycles_per_sample * delay_unit * (pair.max_delay_samples - 1)
    copies = torch.fft.irfft(torch.fft.rfft(glitches) * torch.polar(torch.ones_like(phase), phase), sample_count)
    amplitude = (BURST_LOG_AMPLITUDE_STD * amplitude_normal).exp()
    return torch.stack([glitches * amplitude, copies / amplitude], dim=1)


def build_training_strain(
    transients: Tensor, noise_seconds: int, noise: Tensor, data_band_hz: tuple[float, float]
) -> TrainingStrain:
    """Add `transients` [S, 2, samples] to the joined rows of `noise`, and append `noise_seconds` of noise alone.

    Each transient keeps its network SNR, gets detectors of random sensitivity, and starts at a random time in its slot.
    """
    device, (transient_count, _, sample_count) = noise.device, transients.shape
    slot_seconds = math.ceil(sample_count / SAMPLE_RATE_HZ + 0.25)
    slot_samples = slot_seconds * SAMPLE_RATE_HZ
    second_count = transient_count * slot_seconds + noise_seconds
    band_mask = draw_band_masks(1, data_band_hz, device)[0]

    is_unequal = torch.rand(2, transient_count + noise_seconds, 1, device=device) < UNEQUAL_DETECTOR_PROBABILITY
    level_std = torch.where(is_unequal, ASD_LEVEL_STDS[1], ASD_LEVEL_STDS[0])
    knots = level_std * torch.randn_like(level_std) + ASD_SHAPE_STD * _draw_knots(*is_unequal.shape[:2], device=device)
    slot_log_asd, noise_log_asd = _interpolate_knots(knots).split([transient_count, noise_seconds], dim=1)
    log_asd = torch.cat([slot_log_asd.repeat_interleave(slot_seconds, 1), noise_log_asd], dim=1)

    drift = _interpolate_knots(noise.new_tensor(NOISE_DRIFT_STD) * _draw_knots(*noise.shape[:2], device=device)).exp()
    noise_by_detector = _apply_filter(noise, band_mask * drift).transpose(0, 1).flatten()
    noise_by_detector = noise_by_detector[: len(noise_by_detector) // 2 * 2].view(2, -1)
    total_samples = (second_count + 2) * SAMPLE_RATE_HZ
    offset = int(torch.randint(SAMPLE_RATE_HZ, ()))
    repeat_count = math.ceil((total_samples + offset) / noise_by_detector.shape[1])
    strain = noise_by_detector.repeat(1, repeat_count)[:, offset : offset + total_samples]

    if transient_count:
        transients = augment_signals(transients, band_mask * (-slot_log_asd.transpose(0, 1)).exp())
        slack = slot_samples - sample_count
        starts = torch.randint(slack + 1, (transient_count,), device=device)
        windows = F.pad(transients, (slack, slack)).unfold(2, slot_samples, 1)
        slots = windows[torch.arange(transient_count, device=device), :, starts].transpose(0, 1).flatten(1)
        strain[:, SAMPLE_RATE_HZ : SAMPLE_RATE_HZ + slots.shape[1]] += slots
    noise_power = band_mask.expand(2, -1)
    return TrainingStrain(NormalizedStrain(strain, noise_power, torch.zeros_like(noise_power)), log_asd, slot_seconds)
