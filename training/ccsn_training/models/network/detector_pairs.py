"""What the statistic knows about a pair of detectors: its largest delay, its alignment and its sites."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ccsn_schema.format.manifest import DetectorGeometry
from ccsn_training.spec import EARTH_DIAMETER_M, ET_DETECTORS, MAX_BASELINE_ERROR_M, SPEED_OF_LIGHT_M_PER_S

SAMPLE_RATE_HZ = 4096
"""The rate at which the statistic is computed. All other rates are converted to it."""

_LIGHT_TRAVEL_TIME_S = {
    ("H1", "L1"): 0.01001,
    ("H1", "V1"): 0.02729,
    ("L1", "V1"): 0.02645,
    ("H1", "K1"): 0.02516,
    ("K1", "L1"): 0.03246,
    ("K1", "V1"): 0.02920,
} | dict.fromkeys(combinations(ET_DETECTORS, 2), 0.0)
_ANTI_ALIGNED_PAIR = ("H1", "L1")
_MAX_ANTI_ALIGNED_OVERLAP = -0.4
"""The inner product of the response tensors is -0.45 for H1 and L1, and -0.5 for exactly opposite responses."""


def _convert_delay_to_samples(delay_s: float) -> int:
    return int(delay_s * SAMPLE_RATE_HZ) + 2


MAX_DELAY_SAMPLES = _convert_delay_to_samples(EARTH_DIAMETER_M / SPEED_OF_LIGHT_M_PER_S)


class DetectorPair(NamedTuple):
    max_delay_samples: int
    is_anti_aligned: bool  # whether a signal usually has opposite signs in the two detectors


class DetectorLayout:
    """Identifies detectors by name, since recorded strain has nothing else, unless `geometry` contradicts the name."""

    def __init__(self, geometry: Sequence[DetectorGeometry] = ()) -> None:
        self._geometry = {detector.name: detector for detector in geometry}

    def get_pair(self, first: str, second: str) -> DetectorPair:
        """Detectors that are unknown or moved may be anywhere on Earth."""
        names = (min(first, second), max(first, second))
        delay_s, is_anti_aligned = _LIGHT_TRAVEL_TIME_S.get(names), names == _ANTI_ALIGNED_PAIR
        if delay_s is not None and first in self._geometry and second in self._geometry:
            one, other = self._geometry[first], self._geometry[second]
            is_anti_aligned &= bool(np.vdot(one.response, other.response) < _MAX_ANTI_ALIGNED_OVERLAP)
            baseline_m = math.dist(one.location_m, other.location_m)
            if abs(baseline_m - delay_s * SPEED_OF_LIGHT_M_PER_S) > MAX_BASELINE_ERROR_M:
                delay_s = None
        if delay_s is None:
            return DetectorPair(MAX_DELAY_SAMPLES, False)
        return DetectorPair(_convert_delay_to_samples(delay_s), is_anti_aligned)

    def group_by_site(self, detectors: Sequence[str]) -> list[list[str]]:
        """Group co-located detectors, largest site first. Their noise may be correlated, so they are no coincidence.

        If there is only one site, each of its detectors is a group, and their noise is assumed to be independent.
        """
        pairs = combinations([name for name in detectors if name in ET_DETECTORS], 2)
        colocated = {
            name for pair in pairs if self.get_pair(*pair).max_delay_samples < MAX_DELAY_SAMPLES for name in pair
        }
        site = [name for name in detectors if name in colocated]
        separated = [[name] for name in detectors if name not in colocated]
        return [site, *separated] if site and separated else [[name] for name in detectors]
