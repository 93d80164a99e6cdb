"""The SNR of an event: the energy in the mask of stage 2, and the faint parts of a long signal outside it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.common.stft import compute_power, compute_stft
from ccsn_training.models.network.detector_pairs import SAMPLE_RATE_HZ
from ccsn_training.models.network.follow_up import Match, Reconstruction, Selection
from ccsn_training.models.network.scan import BANK_CONFIGS, STRAIN_MARGIN_SAMPLES

MIN_ENERGY_SIGMA, MIN_MATCHED_LOG_RATIO = 2.5, math.log(100)
"""An SNR is reported if its estimate is this significant. Noise alone passes each limit in about 1% of candidates.

The second is the log of the mean of exp(|snr|^2 / 2) over the delays, which accounts for their number.
"""
BANK_INDEX = 2
"""The bank whose pixels are summed: 16 ms by 32 Hz."""
EXTENTS_FRAMES = (2, 4, 6, 9, 13, 18, 25, 34, 46, 62)
"""How far a box may extend before the event's time, and after it."""
EDGES_BINS = (0, 2, 4, 6, 9, 13, 18, 24, 32, 42, 52, 64)
PENALTY_PER_VARIANCE, SHORT_DURATION_S = 1 / 55, 0.003
"""A box's excess energy is reduced by this times its variance in noise, which offsets taking the best of many boxes.

The penalty is multiplied by 1 + SHORT_DURATION_S / duration_s, since the mask holds nearly all of a short signal. Both
values are near the minimum of the RMS error for injections of SNR 10 to 20 in Gaussian noise.
"""
_MIN_MASK_PEAK = 1e-6


def estimate_masked_snrs(anchor: Reconstruction, matches: Sequence[Match]) -> Tensor:
    """Return each detector's SNR, [n, detectors], or NaN where its signal cannot be told from noise.

    It is the larger of two lower estimates: the root of the excess energy where the mask is above about half its peak,
    and the peak of the matched filter, which is the more precise one in a faint detector.
    """
    support = (2 * anchor.mask / anchor.mask.amax((1, 2), keepdim=True).clamp(_MIN_MASK_PEAK, 1)).clamp(max=1)
    detectors: list[Reconstruction | Match] = [anchor, *matches]
    power = torch.stack([(support * detector.power).sum((1, 2)) for detector in detectors], dim=1)
    noise_power = torch.cat([detector.noise_power for detector in detectors], dim=1)  # [n, detectors, bins]
    energy = power - (support.sum(1, keepdim=True) * noise_power).sum(2)
    energy_std = (2 * support.square().sum(1, keepdim=True) * noise_power.square()).sum(2).sqrt()
    squared_snrs = torch.where(energy > MIN_ENERGY_SIGMA * energy_std, energy, math.nan)
    for column, by_delay in enumerate((compute_power(match.snr) for match in matches), start=1):
        is_significant = (by_delay / 2).logsumexp(1) - math.log(by_delay.shape[1]) > MIN_MATCHED_LOG_RATIO
        peak = torch.where(is_significant, by_delay.amax(1) - 2, math.nan)  # noise adds 1 in each quadrature
        squared_snrs[:, column] = torch.fmax(squared_snrs[:, column], peak)
    return squared_snrs.sqrt()


def extend_snrs(detectors: Sequence[Selection], time_s: Tensor, duration_s: Tensor, masked_snrs: Tensor) -> Tensor:
    """Scale `masked_snrs` up until their squares sum to the excess energy in the best time-frequency box.

    A faint detector's own energy in a large box would be mostly noise, so all share one factor. Detectors whose SNR is
    NaN are left out. `time_s`, from the start of each record's second, `masked_snrs` and the result are [n, detectors].
    `duration_s` [n] is the standard deviation in time of the masked power.
    """
    window_samples, device = BANK_CONFIGS[BANK_INDEX].window_samples, time_s.device
    extents, edges = torch.tensor(EXTENTS_FRAMES, device=device), torch.tensor(EDGES_BINS, device=device)
    low, high = torch.triu_indices(len(edges), len(edges), offset=1, device=device)
    rows = torch.arange(len(time_s), device=device)[:, None]
    energies: list[Tensor] = []
    variances: list[Tensor] = []
    for detector, detector_time_s in zip(detectors, time_s.T, strict=True):
        power = compute_power(compute_stft(detector.gather("strain"), window_samples))  # [n, frames, bins]
        noise_power = detector.gather(f"noise_power_{BANK_INDEX}")[:, None]
        center = ((STRAIN_MARGIN_SAMPLES + detector_time_s * SAMPLE_RATE_HZ) / (window_samples // 2)).round().long()
        start, stop = ((center[:, None] + sign * extents).clamp(0, power.shape[1]) for sign in (-1, 1))
        for sums, pixels in [(energies, power - noise_power), (variances, 2 * noise_power.square().expand_as(power))]:
            cumulative = F.pad(pixels.double(), (1, 0, 1, 0)).cumsum(1).cumsum(2)
            by_band = cumulative[..., edges[high]] - cumulative[..., edges[low]]
            sums.append((by_band[rows, stop][:, None] - by_band[rows, start][:, :, None]).flatten(1))  # [n, boxes]
    is_measured = masked_snrs.isfinite()[..., None]
    energy, variance = ((torch.stack(sums, dim=1) * is_measured).sum(1) for sums in (energies, variances))
    penalty = PENALTY_PER_VARIANCE * (1 + SHORT_DURATION_S / duration_s[:, None].clamp(min=1 / SAMPLE_RATE_HZ))
    best_energy = (energy - penalty * variance).amax(1).float()
    return masked_snrs * (best_energy / masked_snrs.square().nansum(1)).clamp(min=1).sqrt()[:, None]
