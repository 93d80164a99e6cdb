"""Thresholds, efficiencies and AUC, all measured against one sample of negatives."""

from dataclasses import dataclass
from math import ceil, floor

import numpy as np
from scipy import special

from ccsn_analysis.stats.estimate import (
    TAIL_PROBABILITY,
    Z_SCORE,
    Array,
    Estimate,
    Influence,
    compute_binomial_interval,
)

MIN_FALSE_POSITIVES = 10
"""A rate is resolved if this many negatives lie above its threshold."""


def count_required_rows(fpr: float) -> int:
    return ceil(round(MIN_FALSE_POSITIVES / fpr, 6))


@dataclass(frozen=True)
class Threshold:
    """A score above `value` is a detection. `low` and `high` are the ends of the quantile's 95% interval.

    Attributes:
        rate_influence: the influence on the true false-positive rate of `value`, normalized to unit variance.
    """

    value: float
    low: float
    high: float
    rate_influence: Influence

    def to_estimate(self) -> Estimate:
        return Estimate(self.value, self.low, self.high)

    def propagate_error(self, estimate: Estimate, value_at_low: float, value_at_high: float) -> Estimate:
        """Widen the interval of `estimate`, given its values at the two ends of this threshold's interval."""
        shifts = np.array([value_at_low, value_at_high]) - estimate.value
        scale = np.float32((value_at_low - value_at_high) / (2 * Z_SCORE))
        return estimate.add_error(shifts, Influence(self.rate_influence.rows, scale * self.rate_influence.values))


class Background:
    """The negatives: the rows whose detection is a false positive. Every `rows` argument indexes `score`."""

    def __init__(self, score: Array, rows: Array) -> None:
        self.score = score
        self.rows = rows[np.argsort(score[rows], kind="stable")]
        self.sorted_scores = score[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def can_resolve(self, fpr: float) -> bool:
        return len(self) >= count_required_rows(fpr)

    def count_false_positives(self, fpr: float) -> int:
        """Return how many negatives may lie above the threshold."""
        return min(floor(round(fpr * len(self), 6)), len(self) - 1)

    def get_quantile(self, fpr: float) -> float:
        """Return the lowest score that a fraction of at most `fpr` of the negatives exceeds."""
        return float(self.sorted_scores[-1 - self.count_false_positives(fpr)])

    def estimate_threshold(self, fpr: float) -> Threshold:
        """Return the sample quantile, with the order statistics that bound the true one."""
        count, value = len(self), self.get_quantile(fpr)
        min_rank, max_rank = (special.bdtrik(tail, count, fpr) for tail in (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY))
        influence = (self.sorted_scores <= value).astype(np.float32)
        influence -= influence.mean()
        return Threshold(
            value,
            float(self.sorted_scores[-1 - min(ceil(max_rank), count - 1)]),
            float(self.sorted_scores[-1 - floor(min_rank)]),
            Influence(self.rows, influence / (np.linalg.norm(influence) or 1)),
        )

    def estimate_auc(self, rows: Array) -> Estimate:
        """Estimate the probability that one of `rows` scores above a negative. A tie counts as one half.

        The variance (DeLong et al. 1988, Biometrics 44, 837) sets the number of trials of a
        binomial interval, which stays inside [0, 1] and keeps a width under perfect separation.
        """
        rows = rows[np.argsort(self.score[rows])]
        positives = self.score[rows]
        positive_placements = _compute_placements(self.sorted_scores, positives)
        negative_placements = 1 - _compute_placements(positives, self.sorted_scores)
        auc = float(positive_placements.mean())
        influence = (
            Influence(rows, ((positive_placements - auc) / len(rows)).astype(np.float32)),
            Influence(self.rows, ((negative_placements - auc) / len(self)).astype(np.float32)),
        )
        variance = sum(float(np.square(part.values, dtype=float).sum()) for part in influence)
        smaller_count = min(len(rows), len(self))
        # One pseudo-observation with the worst placement accounts for the tails that were not sampled.
        variance += (max(auc, 1 - auc) / smaller_count) ** 2 / 2
        trial_count = max(auc * (1 - auc) / variance, smaller_count)
        low, high = compute_binomial_interval(auc * trial_count, trial_count)
        return Estimate(auc, float(low), float(high), influence)


def _compute_placements(sorted_sample: Array, values: Array) -> Array:
    """Return the fraction of `sorted_sample` below each of `values`. A tie counts as one half."""
    left, right = (np.searchsorted(sorted_sample, values, side=side) for side in ("left", "right"))
    return np.asarray((left + right) / (2 * len(sorted_sample)))


def estimate_proportion(is_success: Array, rows: Array, extra_failures: float = 0) -> Estimate:
    """Estimate the fraction of successes among `rows`, each with its entry in `is_success`, and `extra_failures`."""
    success_count, trial_count = np.count_nonzero(is_success), len(rows) + extra_failures
    proportion = success_count / trial_count
    low, high = compute_binomial_interval(success_count, trial_count)
    influence = Influence(rows, ((is_success - proportion) / trial_count).astype(np.float32))
    return Estimate(proportion, float(low), float(high), (influence,))


def estimate_efficiency(score: Array, rows: Array, threshold: Threshold, extra_misses: float = 0) -> Estimate:
    """Estimate the fraction of `rows` that is detected. The interval includes the threshold's error."""
    scores, trial_count = score[rows], len(rows) + extra_misses
    at_low, at_high = (np.count_nonzero(scores > end) / trial_count for end in (threshold.low, threshold.high))
    efficiency = estimate_proportion(scores > threshold.value, rows, extra_misses)
    return threshold.propagate_error(efficiency, at_low, at_high).clip_interval(0, 1)
