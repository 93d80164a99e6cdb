"""The threshold for a false-alarm rate, from a time-slide background, with a block bootstrap of its error.

T² seconds of slides contain only T seconds of each detector's noise, and one glitch recurs in many slides.
The background events are therefore not independent, and the bootstrap resamples stretches of data instead.
A resample cannot contain a louder stretch than the data does, so the upper limit also uses a parametric bootstrap of
the loudest stretches. It assumes that their tail is no heavier than exponential.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ccsn_analysis.stats.background import MIN_FALSE_POSITIVES, Threshold
from ccsn_analysis.stats.estimate import TAIL_PROBABILITY, Array, Influence

BLOCK_COUNT = 50
_RESAMPLE_COUNT = 200
_TAIL_BLOCK_COUNT = 25
_MIN_LEVEL_RANK = 3
"""Fewer loud events than this in a stretch are not evidence of a glitch that recurs in the slides."""


def compute_required_livetime_s(far_hz: float) -> float:
    return MIN_FALSE_POSITIVES / far_hz


@dataclass(frozen=True)
class TimeSlideBackground:
    """The loudest background events, in order of decreasing `stat`. FAR = (weight of louder events + 1) / livetime.

    Attributes:
        stat, weight: [events].
        position: [events, detectors]: each detector's time as a fraction of the searched livetime; NaN if absent.
        livetime_s: the total livetime of the slides.
    """

    stat: Array
    weight: Array
    position: Array
    livetime_s: float

    def compute_effective_livetime_s(self, far_hz: float) -> float:
        """Return the livetime of an unweighted background that measures `far_hz` with the same variance.

        Only the weights of the events above that rate's threshold count, or else those of the loudest few.
        """
        if not len(self.weight):
            return self.livetime_s
        louder_count = _find_threshold_index(self.weight, self._compute_max_weight(far_hz))
        weight = self.weight[: max(louder_count, MIN_FALSE_POSITIVES)]
        return float(self.livetime_s * weight.sum() / np.square(weight).sum())

    @property
    def max_far_hz(self) -> float:
        """The highest rate whose threshold is among the events."""
        return float(self.weight.sum() / self.livetime_s)

    def can_resolve(self, far_hz: float) -> bool:
        return round(far_hz * self.compute_effective_livetime_s(far_hz), 6) >= MIN_FALSE_POSITIVES

    def bootstrap_thresholds(self, far_hz: float) -> Array:
        """Return 2 * _RESAMPLE_COUNT replicates of the threshold, whose percentiles are its confidence limits.

        The first half resamples BLOCK_COUNT stretches of equal livetime, weighting an event by the product of the
        multiplicities of its distinct stretches. The second half is its reflection about the estimate. The resamples
        are the same on every call, which pairs the thresholds of two searches of the same data. Each replicate above
        the median is then raised to at least the same quantile of `_simulate_tail_thresholds`.
        """
        random = np.random.default_rng(0)
        multiplicities = random.multinomial(BLOCK_COUNT, [1 / BLOCK_COUNT] * BLOCK_COUNT, _RESAMPLE_COUNT)
        resampled = np.array([self._find_threshold(far_hz, each) for each in multiplicities])
        replicates = np.r_[resampled, 2 * self._find_threshold(far_hz, np.ones(BLOCK_COUNT)) - resampled]
        upper_half = np.argsort(replicates, kind="stable")[_RESAMPLE_COUNT:]
        simulated = self._simulate_tail_thresholds(far_hz, random)
        replicates[upper_half] = np.maximum(
            replicates[upper_half], np.quantile(simulated, np.linspace(0.5, 1, _RESAMPLE_COUNT))
        )
        return replicates

    def estimate_threshold(self, far_hz: float, replicates: Array, first_row: int = 0) -> Threshold:
        """Return the threshold with the percentile interval of `replicates`, from `bootstrap_thresholds`.

        The replicates are the rows of the threshold's influence, numbered from `first_row`.
        """
        value = self._find_threshold(far_hz, np.ones(BLOCK_COUNT))
        low, high = np.quantile(replicates, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
        deviations = replicates.mean() - replicates
        influence = Influence(first_row + np.arange(len(replicates)), deviations / (np.linalg.norm(deviations) or 1))
        return Threshold(value, low, high, influence)

    @cached_property
    def _blocks(self) -> Array:
        """Each event's stretch in each detector, [events, detectors]. BLOCK_COUNT replaces an absent one."""
        return np.nan_to_num(np.minimum(self.position * BLOCK_COUNT, BLOCK_COUNT - 1), nan=BLOCK_COUNT).astype(np.int8)

    @cached_property
    def _distinct_blocks(self) -> Array:
        """`_blocks` with BLOCK_COUNT in place of an event's repeated stretches."""
        blocks = np.sort(self._blocks, axis=1)
        blocks[:, 1:][blocks[:, 1:] == blocks[:, :-1]] = BLOCK_COUNT
        return blocks

    def _compute_max_weight(self, far_hz: float) -> float:
        return round(far_hz * self.livetime_s, 6) - 1

    def _find_threshold(self, far_hz: float, multiplicities: Array) -> float:
        """Return the lowest `stat` above which every value has a rate of at most `far_hz`."""
        max_weight, factors = self._compute_max_weight(far_hz), np.append(multiplicities, 1)
        count = 2 * int(max_weight + 2)
        while True:
            weight = self.weight[:count] * factors[self._distinct_blocks[:count]].prod(axis=1)
            if weight.sum() > max_weight or count >= len(self.stat):
                return float(self.stat[_find_threshold_index(weight, max_weight)])
            count *= 4

    def _simulate_tail_thresholds(self, far_hz: float, random: np.random.Generator) -> Array:
        """Return the threshold after each of _RESAMPLE_COUNT redraws of every detector's loudest stretches.

        A stretch's level is the `stat` at which it has an average share of the events above the threshold. All its
        events shift with its level.
        """
        max_weight = self._compute_max_weight(far_hz)
        louder_count = _find_threshold_index(self.weight, max_weight)
        level_rank, count = max(louder_count // BLOCK_COUNT, _MIN_LEVEL_RANK), 4 * louder_count + 2000
        shifts = []
        for blocks in self._blocks.T:
            block_stats = (self.stat[blocks == block] for block in range(BLOCK_COUNT))
            levels = [stat[level_rank - 1] if len(stat) >= level_rank else self.stat[-1] for stat in block_stats]
            shifts.append(_draw_level_shifts(np.array(levels), random))
        thresholds = []
        for detector_shifts in zip(*shifts, strict=True):
            stat = self.stat[:count] + sum(map(np.take, detector_shifts, self._blocks[:count].T))
            order = np.argsort(-stat)
            thresholds.append(stat[order[_find_threshold_index(self.weight[order], max_weight)]])
        return np.array(thresholds)


def _find_threshold_index(weight: Array, max_weight: float) -> int:
    """Return the index of the first event at which the cumulative weight exceeds `max_weight`, or else the last."""
    return int(np.searchsorted(np.cumsum(weight[:-1]), max_weight, side="right"))


def _draw_level_shifts(levels: Array, random: np.random.Generator) -> Array:
    """Return [_RESAMPLE_COUNT, BLOCK_COUNT + 1]: redrawn minus observed `levels`, and 0 for an absent detector.

    The excesses of the upper half of the levels over their median are redrawn as order statistics of a Gumbel
    distribution, the limit for maxima of an exponential tail. Its scale matches their sum.
    """
    order = np.argsort(-levels, kind="stable")
    tail = order[:_TAIL_BLOCK_COUNT]
    excesses = levels[tail] - levels[order[_TAIL_BLOCK_COUNT]]
    draws = -np.sort(-random.gumbel(size=(_RESAMPLE_COUNT, BLOCK_COUNT)))
    drawn_excesses = draws[:, :_TAIL_BLOCK_COUNT] - draws[:, [_TAIL_BLOCK_COUNT]]
    scale = excesses.sum() / drawn_excesses.sum(axis=1).mean()
    shifts = np.zeros((_RESAMPLE_COUNT, BLOCK_COUNT + 1))
    shifts[:, tail] = scale * drawn_excesses - excesses
    return shifts
