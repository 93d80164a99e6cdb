"""A number with its 95% confidence interval, and the arithmetic that combines such numbers.

Errors are combined by the method of variance estimates recovery (MOVER: Newcombe 1998, Stat. Med.
17, 2635; Zou and Donner 2008, Stat. Med. 27, 1693), which keeps an interval's asymmetry.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import exp, log
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]

TAIL_PROBABILITY = 0.025
Z_SCORE = float(-special.ndtri(TAIL_PROBABILITY))


@dataclass(frozen=True)
class Influence:
    """The empirical influence of each of `rows` on an estimate. Rows that two estimates share correlate them."""

    rows: Array
    values: Array


@dataclass(frozen=True)
class Estimate:
    """A value and the ends of its 95% confidence interval."""

    value: float
    low: float
    high: float
    influence: tuple[Influence, ...] = field(default=(), repr=False, compare=False)

    def exp(self, power: float = 1.0) -> "Estimate":
        """Return exp(power * x), for an estimate that was made on a logarithmic scale."""
        low, high = sorted([exp(power * self.low), exp(power * self.high)])
        influence = tuple(Influence(part.rows, power * part.values) for part in self.influence)
        return Estimate(exp(power * self.value), low, high, influence)

    def log(self) -> "Estimate":
        """Invert `exp`, which leaves the influence on the logarithmic scale."""
        return replace(self, value=log(self.value), low=log(self.low), high=log(self.high))

    def clip_interval(self, low: float, high: float) -> "Estimate":
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def add_error(self, shifts: Array, influence: Influence) -> "Estimate":
        """Add an independent error in quadrature, given as the shifts at the two ends of its own interval."""
        return Estimate(
            self.value,
            self.value - float(np.hypot(self.value - self.low, min(shifts.min(), 0))),
            self.value + float(np.hypot(self.high - self.value, max(shifts.max(), 0))),
            (*self.influence, influence),
        )


@dataclass(frozen=True)
class UnavailableEstimate:
    """Replaces an estimate that the data cannot support. `low` and `high` are one-sided 95% limits, if any exist."""

    reason: str
    low: float | None = None
    high: float | None = None

    @property
    def has_limit(self) -> bool:
        return self.low is not None or self.high is not None

    def exp(self, power: float = 1.0) -> "UnavailableEstimate":
        limits = [None if limit is None else exp(power * limit) for limit in (self.low, self.high)]
        return UnavailableEstimate(self.reason, *(limits if power > 0 else reversed(limits)))


Measurement = Estimate | UnavailableEstimate


def compute_binomial_interval(
    success_count: Any, trial_count: Any, tail_probability: float = TAIL_PROBABILITY
) -> tuple[Array, Array]:
    """Return the Clopper-Pearson limits, each of which excludes the true value with at most `tail_probability`."""
    failure_count = trial_count - success_count
    return (
        np.where(success_count > 0, special.betaincinv(success_count, failure_count + 1, tail_probability), 0.0),
        np.where(failure_count > 0, special.betaincinv(success_count + 1, failure_count, 1 - tail_probability), 1.0),
    )


def compute_weighted_sum(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Return a linear combination of estimates whose influences use the same row indices."""
    row_count = 1 + max(int(part.rows.max(initial=0)) for estimate in estimates for part in estimate.influence)
    influences = np.zeros((len(estimates), row_count), np.float32)
    for influence, estimate, weight in zip(influences, estimates, weights, strict=True):
        for part in estimate.influence:
            np.add.at(influence, part.rows, np.multiply(part.values, weight, dtype=np.float32))
    covariance = (influences @ influences.T).astype(float)
    standard_errors = np.sqrt(np.diag(covariance))
    standard_errors[standard_errors < 1e-12] = np.inf
    correlation = covariance / np.outer(standard_errors, standard_errors)
    np.fill_diagonal(correlation, 1.0)

    terms = np.array([[each.low, each.value, each.high] for each in estimates]) * np.array(weights)[:, None]
    value = float(terms[:, 1].sum())
    lower_errors, upper_errors = terms[:, 1] - terms.min(axis=1), terms.max(axis=1) - terms[:, 1]
    total_influence = influences.sum(axis=0)
    rows = np.flatnonzero(total_influence)
    return Estimate(
        value,
        value - float(np.sqrt(max(lower_errors @ correlation @ lower_errors, 0))),
        value + float(np.sqrt(max(upper_errors @ correlation @ upper_errors, 0))),
        (Influence(rows, total_influence[rows]),),
    )


def compute_difference(first: Estimate, second: Estimate) -> Estimate:
    """Return first - second, with the paired interval."""
    return replace(compute_weighted_sum([first, second], [1, -1]), influence=())


def compute_ratio(first: Measurement | None, second: Measurement | None, power: float = 1.0) -> Measurement | None:
    """Return (first / second) ** power, with the paired interval."""
    if isinstance(first, Estimate) and isinstance(second, Estimate):
        return compute_difference(first.log(), second.log()).exp(power)
    return _propagate_unavailable(first, second)


def compute_proportion_difference(first: Measurement | None, second: Measurement | None) -> Measurement | None:
    """Return first - second for two quantities in [0, 1], with the paired interval."""
    if isinstance(first, Estimate) and isinstance(second, Estimate):
        return compute_difference(first, second).clip_interval(-1, 1)
    return _propagate_unavailable(first, second)


def _propagate_unavailable(*operands: Measurement | None) -> UnavailableEstimate | None:
    """Return None if an operand does not apply; otherwise the first unavailable operand's reason, without limits."""
    if None in operands:
        return None
    return next(UnavailableEstimate(each.reason) for each in operands if isinstance(each, UnavailableEstimate))


def compute_geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    return compute_weighted_sum([each.log() for each in estimates], [1 / len(estimates)] * len(estimates)).exp()
