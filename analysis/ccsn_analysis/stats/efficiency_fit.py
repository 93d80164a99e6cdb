"""The point at which a rising efficiency curve crosses 50%, with no assumption about the curve's shape.

An isotonic fit gives an initial value. A logistic fit, quadratic and weighted to the rows near that
value (local likelihood: Loader 1999, Local Regression and Likelihood, ch. 4), refines it. Both are
conditional on x, so neither the distribution of the injections nor a cut in x biases the result.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ccsn_analysis.stats.background import Threshold
from ccsn_analysis.stats.estimate import (
    TAIL_PROBABILITY,
    Z_SCORE,
    Array,
    Estimate,
    Influence,
    Measurement,
    UnavailableEstimate,
)

_NEIGHBORHOOD_HALF_WIDTH = float(np.log(1.5))
_MIN_NEIGHBORS = 3
_MAX_STANDARD_ERROR = 1.0
_MIN_SIGNIFICANCE = 2.5
_ALTERNATIVE_EFFICIENCY = 0.85
"""The alternative to 50% in the likelihood-ratio test that gives one-sided limits."""
_RIDGE = np.diag([1e-6, 2e-3, 4e-3])
"""Weak priors that keep a fit finite when it has few rows or they separate perfectly."""


@dataclass(frozen=True)
class Trials:
    """Injections in order of `x`, the logarithm of SNR or of inverse distance. Each array is [entries].

    Attributes:
        count: the number of equal injections that an entry represents.
    """

    x: Array
    score: Array
    rows: Array
    count: Array

    @staticmethod
    def from_unsorted(x: Array, score: Array, rows: Array, count: Array | None = None) -> "Trials":
        order = np.argsort(x, kind="stable")
        return Trials(x[order], score[order], rows[order], np.ones(len(x)) if count is None else count[order])


@dataclass(frozen=True)
class _LocalFit:
    crossing: float
    standard_error: float
    influence: Influence


def estimate_half_efficiency_point(trials: Trials, threshold: Threshold) -> Measurement:
    """Estimate the x of 50% efficiency, or else its one-sided limits. Either includes the threshold's error."""
    estimate = _fit_crossing(trials, threshold)
    if isinstance(estimate, Estimate):
        return estimate
    upper_limit = _compute_upper_limit(trials.x, trials.score > threshold.high, trials.count)
    mirrored = _compute_upper_limit(-trials.x[::-1], trials.score[::-1] <= threshold.low, trials.count[::-1])
    return UnavailableEstimate(estimate.reason, None if mirrored is None else -mirrored, upper_limit)


def _compute_upper_limit(x: Array, is_detected: Array, count: Array) -> float | None:
    """Return the lowest x from which on "the efficiency is at most 50% up to here" is rejected.

    The statistic is Page's CUSUM: the largest log likelihood ratio of any window that ends at x. By Ville's
    inequality it exceeds log(1 / p) at the true crossing with a probability of at most p.
    """
    log_ratios = count * np.log(2 * np.where(is_detected, _ALTERNATIVE_EFFICIENCY, 1 - _ALTERNATIVE_EFFICIENCY))
    cumulative = np.cumsum(np.r_[0, log_ratios])
    cusum = cumulative - np.minimum.accumulate(cumulative)
    first_rejected = np.flatnonzero(cusum < -np.log(TAIL_PROBABILITY))[-1]
    return float(x[first_rejected]) if first_rejected < len(x) else None


def _fit_crossing(trials: Trials, threshold: Threshold) -> Measurement:
    initial = _bracket_crossing(trials, threshold.value)
    if isinstance(initial, UnavailableEstimate):
        return initial
    bandwidth = _select_bandwidth(trials, threshold.value, initial)
    fit = _iterate_local_fit(trials, threshold.value, initial, bandwidth)
    if fit is None or fit.standard_error > _MAX_STANDARD_ERROR or not _has_neighbors(trials, fit.crossing):
        return UnavailableEstimate("too few injections lie near 50% efficiency")
    at_low, at_high = (
        _iterate_local_fit(trials, end, _find_isotonic_crossing(trials, end)[0], bandwidth)
        for end in (threshold.low, threshold.high)
    )
    if at_low is None or at_high is None:
        return UnavailableEstimate("the threshold is too uncertain to locate 50% efficiency")
    half_width = Z_SCORE * fit.standard_error
    estimate = Estimate(fit.crossing, fit.crossing - half_width, fit.crossing + half_width, (fit.influence,))
    return threshold.propagate_error(estimate, at_low.crossing, at_high.crossing)


def _find_isotonic_crossing(trials: Trials, threshold: float) -> tuple[float, int]:
    """Return the x at which the isotonic fit passes one half, and the number of entries below it."""
    cumulative = np.cumsum(np.r_[0, trials.count * ((trials.score > threshold) - 0.5)])
    index = int(cumulative.argmin())
    return float(trials.x[max(index - 1, 0) : index + 1].mean()), index


def _bracket_crossing(trials: Trials, threshold: float) -> float | UnavailableEstimate:
    """Return the isotonic crossing if a sign test shows efficiencies on both sides of 50%."""
    if trials.count.sum() < 2 * _MIN_SIGNIFICANCE**2:
        return UnavailableEstimate("there are too few injections")
    crossing, index = _find_isotonic_crossing(trials, threshold)
    signed_counts = trials.count * np.where(trials.score > threshold, 1, -1)
    for side, sign, direction in ((slice(index, None), 1, "above"), (slice(index), -1, "below")):
        if sign * signed_counts[side].sum() < _MIN_SIGNIFICANCE * np.sqrt(max(trials.count[side].sum(), 1)):
            return UnavailableEstimate(f"the efficiency is nowhere significantly {direction} 50% in these injections")
    return crossing


def _has_neighbors(trials: Trials, x: float) -> bool:
    edges = np.searchsorted(trials.x, [x - _NEIGHBORHOOD_HALF_WIDTH, x, x + _NEIGHBORHOOD_HALF_WIDTH])
    return bool(np.diff(edges).min() >= _MIN_NEIGHBORS)


def _select_bandwidth(trials: Trials, threshold: float, center: float) -> float:
    """Return a half-width that spans the rise. It shrinks with the sample size, to keep bias below the variance."""
    distance = np.abs(trials.x - center)
    is_discordant = (trials.score > threshold) != (trials.x > center)
    # For a logistic curve of slope b, such rows lie a median 0.88 / b from the center.
    scale = float(np.median(distance[is_discordant])) if is_discordant.any() else 0.0
    shrinkage = (15 / max(trials.count[is_discordant].sum(), 15)) ** (1 / 4.5)
    return float(max(6 * scale * shrinkage, np.sort(distance)[:30][-1], 0.05))


def _iterate_local_fit(trials: Trials, threshold: float, center: float, bandwidth: float) -> _LocalFit | None:
    """Move the kernel until it is centered on the crossing that it gives."""
    for _ in range(20):
        fit = _fit_local_logistic(trials, threshold, center, bandwidth)
        if fit is None:
            return None
        if abs(fit.crossing - center) < 0.02 * fit.standard_error:
            return fit
        center += float(np.clip(fit.crossing - center, -bandwidth / 4, bandwidth / 4))
    return None


def _fit_local_logistic(trials: Trials, threshold: float, center: float, bandwidth: float) -> _LocalFit | None:
    """Fit by Newton's method under a tricube kernel. Return None unless the fitted curve rises."""
    window = slice(*np.searchsorted(trials.x, [center - bandwidth, center + bandwidth]))
    u, count = (trials.x[window] - center) / bandwidth, trials.count[window]
    is_detected = trials.score[window] > threshold
    design = np.stack([np.ones_like(u), u, u * u])
    weighted_design = design * (1 - np.abs(u) ** 3) ** 3
    beta = np.zeros(3)
    for _ in range(40):
        probability = special.expit(beta @ design)
        variance = count * probability * (1 - probability)
        inverse_hessian = np.linalg.inv((weighted_design * variance) @ design.T + _RIDGE)
        step = inverse_hessian @ (weighted_design @ (count * (is_detected - probability)) - _RIDGE @ beta)
        beta += step
        if np.abs(step).max() < 1e-4:
            break
    slope = float(beta[1] / bandwidth)
    if slope <= 0:
        return None
    gradient = -(inverse_hessian[0] @ weighted_design) / slope
    return _LocalFit(
        center - float(beta[0]) / slope,
        float(np.sqrt(gradient**2 @ variance)),
        Influence(trials.rows[window], gradient * (is_detected - probability) * np.sqrt(count)),
    )
