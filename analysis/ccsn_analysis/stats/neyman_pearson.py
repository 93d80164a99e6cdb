"""The Neyman-Pearson bound on efficiency: that of a matched filter with the exact waveform and arrival time.

In Gaussian noise that filter's output is N(0, 1) without the signal and N(SNR, 1) with it, and no
test of the same data detects the signal more often at the same false-positive rate.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ccsn_analysis.stats.background import Background
from ccsn_analysis.stats.estimate import Array, compute_binomial_interval

_VIOLATION_TAIL_PROBABILITY = 1e-4
"""For each of the two one-sided confidence limits that `detect_bound_violation` compares."""


def compute_efficiency_bound(snr: Array, fpr: float, noise_fraction: float = 1.0) -> float:
    """Return the highest mean efficiency. If `noise_fraction` of the negatives is noise, its rate may be higher."""
    return float(special.ndtr(snr + special.ndtri(fpr / max(noise_fraction, fpr))).mean())


def compute_snr50_bound(fpr: float) -> float:
    return float(-special.ndtri(fpr))


@dataclass(frozen=True)
class BoundViolation:
    efficiency: float
    bound: float


def detect_bound_violation(noise: Background, rows: Array, snr: Array, fpr: float) -> BoundViolation | None:
    """Test whether the efficiency's lower limit exceeds the bound at the true rate's upper limit."""
    detection_count = np.count_nonzero(noise.score[rows] > noise.get_quantile(fpr))
    min_efficiency, _ = compute_binomial_interval(detection_count, len(rows), _VIOLATION_TAIL_PROBABILITY)
    _, max_fpr = compute_binomial_interval(noise.count_false_positives(fpr), len(noise), _VIOLATION_TAIL_PROBABILITY)
    if min_efficiency <= compute_efficiency_bound(snr[rows], float(max_fpr)):
        return None
    return BoundViolation(detection_count / len(rows), compute_efficiency_bound(snr[rows], fpr))
