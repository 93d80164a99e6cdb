"""Time slides, and their division into tasks.

A network's seconds are numbered in order of time, across segments. The slide with shift s takes second (i + k s) mod N
of each site, whose multiplier k is 0, 1, -1, 2 and so on. Every slide has the livetime N; small shifts come first.
"""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ccsn_search.networks import Network
from ccsn_signal import StrainBlock

TASK_SHIFTS = 2048  # for two or three sites; with the model's `task_seconds`, it bounds the features in memory
COMPLETE_BACKGROUND_S = 300_000
"""Slides beyond this livetime may omit weak triggers, of which it holds about 2,000."""


@dataclass(frozen=True)
class ScanTask:
    """Some seconds of some slides. Second i of slide `shifts[j]` is `seconds[detector][i + offsets[detector][j]]`."""

    name: str
    network_index: int
    shifts: range
    second_count: int
    seconds: dict[str, NDArray[np.int64]]
    offsets: dict[str, NDArray[np.int64]]
    blocks: list[StrainBlock]
    strong_only: bool

    @property
    def livetime_s(self) -> int:
        return self.second_count * len(self.shifts)


def assign_multipliers(sites: list[list[str]]) -> dict[str, int]:
    """Each detector's k. Alternating signs minimize the number of seconds whose features a task needs."""
    return {name: (index + 1) // 2 * (1 if index % 2 else -1) for index, site in enumerate(sites) for name in site}


def list_shifts(second_count: int, site_count: int, min_shift: int) -> range:
    """Every shift that keeps all sites `min_shift` seconds apart, and uses no pair of their seconds twice."""
    if site_count < 2:
        return range(0)
    return range(min_shift, (second_count - min_shift) // (site_count - 1) + 1)


def count_complete_slides(second_count: int) -> int:
    return math.ceil(COMPLETE_BACKGROUND_S / max(1, second_count))


def limit_shifts(shifts: list[range], second_counts: list[int], background_s: float) -> list[range]:
    """The fewest slides whose livetime reaches `background_s`: the same number in each network that has as many."""

    def compute_livetime(slide_count: int) -> int:
        return sum(len(each[:slide_count]) * count for each, count in zip(shifts, second_counts, strict=True))

    slide_count = bisect.bisect_left(range(max(map(len, shifts))), background_s, key=compute_livetime)
    return [each[:slide_count] for each in shifts]


def split_tasks(
    network: Network,
    network_index: int,
    multipliers: dict[str, int],
    seconds: NDArray[np.int64],
    positions: range,
    shifts: range,
    strong_only: bool = False,
) -> Iterator[ScanTask]:
    """The tasks for those of `positions` that index `seconds`. Consecutive tasks share most of their blocks."""
    first, second_count = positions.start, min(positions.stop, len(seconds)) - positions.start
    block_starts = np.array([block.segments[0][0] for block in network.blocks])
    shift_count = TASK_SHIFTS // max(1, *multipliers.values())
    for index in range(0, len(shifts) if second_count > 0 else 0, shift_count):
        part = shifts[index : index + shift_count]
        task_seconds, offsets = {}, {}
        for detector in network.detectors:
            starts = first + multipliers[detector] * np.array(part)
            task_seconds[detector] = seconds[np.arange(starts.min(), starts.max() + second_count) % len(seconds)]
            offsets[detector] = starts - starts.min()
        used = np.unique(np.searchsorted(block_starts, np.concatenate(list(task_seconds.values())), "right") - 1)
        name = f"{network_index}-{first}-{second_count}-{part[0]}-{len(part)}"
        blocks = [network.blocks[each] for each in used]
        yield ScanTask(name, network_index, part, second_count, task_seconds, offsets, blocks, strong_only)
