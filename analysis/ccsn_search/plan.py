"""The plan of a search: the seconds at zero lag and the time slides of each network."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from igwn_segments import segmentlist
from numpy.typing import NDArray

from ccsn_schema.utils.durations import SECONDS_PER_UNIT
from ccsn_schema.utils.errors import CcsnError
from ccsn_search.models.base import SearchModel
from ccsn_search.networks import Network, find_networks, list_seconds
from ccsn_search.time_slides import (
    ScanTask,
    assign_multipliers,
    count_complete_slides,
    limit_shifts,
    list_shifts,
    split_tasks,
)
from ccsn_signal import Strain, StrainBlock
from ccsn_signal.strain.segments import Segment, merge_segments

MAX_BACKGROUND_S = 200 * SECONDS_PER_UNIT["y"]  # the background's events are held in memory

_ZERO_LAG = range(1)


@dataclass(frozen=True)
class NetworkPlan:
    """Events in `segments` come from the triggers of `zero_lag_seconds`. Slides use `background_seconds`.

    Only `complete_shifts`, the first of `shifts`, keep the triggers whose `stat` is at most the plan's `max_weak_stat`.
    """

    network: Network
    segments: segmentlist
    zero_lag_seconds: NDArray[np.int64]
    background_seconds: NDArray[np.int64]
    shifts: range
    complete_shifts: range
    shift_multipliers: dict[str, int]

    @property
    def background_livetime_s(self) -> int:
        return len(self.background_seconds) * len(self.shifts)


@dataclass(frozen=True)
class SearchPlan:
    """`signal_half_width_s` is the largest offset from a signal's time at which it causes triggers."""

    networks: list[NetworkPlan]
    signal_half_width_s: float
    requested_background_s: float
    on_source: Segment | None
    task_seconds: int
    max_weak_stat: float

    @property
    def blocks(self) -> list[StrainBlock]:
        """The blocks of all networks, sorted by time."""
        blocks = (block for plan in self.networks for block in plan.network.blocks)
        return sorted(blocks, key=lambda block: block.segments[0])

    def select_representative_blocks(self) -> list[StrainBlock]:
        """The first, the middle and the last block, and the first that holds each detector."""
        blocks = self.blocks
        first_index = {name: index for index, block in reversed(list(enumerate(blocks))) for name in block.detectors}
        return [blocks[index] for index in sorted({0, len(blocks) // 2, len(blocks) - 1, *first_index.values()})]

    @property
    def segments(self) -> segmentlist:
        return merge_segments(interval for plan in self.networks for interval in plan.segments)

    @property
    def livetime_s(self) -> float:
        return abs(self.segments)

    @property
    def background_livetime_s(self) -> int:
        return sum(plan.background_livetime_s for plan in self.networks)

    def compute_weights(self) -> list[float]:
        """Each network's background event weight: its fraction of the livetime over its fraction of the slides'."""
        return [
            abs(plan.segments) * self.background_livetime_s / (self.livetime_s * plan.background_livetime_s)
            if plan.background_livetime_s
            else math.nan
            for plan in self.networks
        ]

    def generate_tasks(self) -> Iterator[ScanTask]:
        for index, plan in enumerate(self.networks):
            split = partial(split_tasks, plan.network, index, plan.shift_multipliers)
            later_shifts = plan.shifts[len(plan.complete_shifts) :]
            for first in range(0, max(len(plan.zero_lag_seconds), len(plan.background_seconds)), self.task_seconds):
                positions = range(first, first + self.task_seconds)
                yield from split(plan.zero_lag_seconds, positions, _ZERO_LAG)
                yield from split(plan.background_seconds, positions, plan.complete_shifts)
                yield from split(plan.background_seconds, positions, later_shifts, strong_only=True)


def plan_search(
    strain: Strain, model: SearchModel, background_s: float | None, on_source: Segment | None
) -> SearchPlan:
    """With `on_source`, events come from that GPS interval only, and the background from the time outside it."""
    networks = find_networks(strain, model)
    if not networks:
        raise CcsnError(
            f"There is no time to search in {', '.join(strain.detectors)}. The detectors need data at the same time, "
            f"and each needs 16 s without a gap.\n{strain.format_summary()}"
        )
    half_width_s = 2 * model.cluster_window_s
    window, padded_window, excluded = ~segmentlist(), ~segmentlist(), segmentlist()
    if on_source is not None:
        start, end = on_source
        window = merge_segments([on_source])
        padded_window = excluded = merge_segments([(math.floor(start - half_width_s), math.ceil(end + half_width_s))])
        if not any(network.segments & window for network in networks):
            first, last = merge_segments(part for network in networks for part in network.segments).extent()
            raise CcsnError(
                f"None of the on-source window from GPS {start:.3f} to {end:.3f} can be analysed. The analysable time "
                f"is between {first:.0f} and {last:.0f}.\n{strain.format_summary()}"
            )
        networks = [network for network in networks if network.segments & window]

    background_seconds = [list_seconds(network.segments - excluded) for network in networks]
    second_counts = [len(seconds) for seconds in background_seconds]
    shifts = [
        list_shifts(count, len(model.group_by_site(network.detectors)), math.ceil(half_width_s) + 1)
        for network, count in zip(networks, second_counts, strict=True)
    ]
    if background_s is None:
        background_s = model.get_default_background_s(sum(second_counts))
    plans = [
        NetworkPlan(
            network,
            network.segments & window,
            list_seconds(network.segments & padded_window),
            seconds,
            limited,
            limited[: count_complete_slides(len(seconds))] if math.isfinite(model.max_weak_stat) else limited,
            assign_multipliers(model.group_by_site(network.detectors)),
        )
        for network, seconds, limited in zip(
            networks, background_seconds, limit_shifts(shifts, second_counts, background_s), strict=True
        )
    ]
    return SearchPlan(plans, half_width_s, background_s, on_source, model.task_seconds, model.max_weak_stat)
