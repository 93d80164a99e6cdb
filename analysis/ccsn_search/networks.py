"""The whole GPS seconds that a search analyses, divided by the set of detectors that has data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from operator import and_

import numpy as np
from igwn_segments import segmentlist
from numpy.typing import NDArray

from ccsn_search.models.base import SearchModel
from ccsn_signal import Strain, StrainBlock
from ccsn_signal.strain.segments import Segment, merge_segments, pad_segments, to_tuples

_MIN_BLOCK_S = 8  # with its context; a model estimates the noise level from each block


@dataclass(frozen=True)
class Network:
    """The seconds in which exactly `detectors` are analysed. Each block has the model's context at both ends."""

    detectors: tuple[str, ...]
    blocks: list[StrainBlock]

    @property
    def segments(self) -> segmentlist:
        return merge_segments(interval for block in self.blocks for interval in block.segments)


def list_seconds(segments: list[Segment]) -> NDArray[np.int64]:
    """The GPS start of every second in intervals with whole-second bounds."""
    return np.concatenate([np.zeros(0, np.int64), *(np.arange(int(start), int(end)) for start, end in segments)])


def find_networks(strain: Strain, model: SearchModel) -> list[Network]:
    """Give each second to the largest set of detectors that can analyse it."""
    analysable = {
        detector: merge_segments(
            (math.ceil(start), math.floor(end))
            for start, end in pad_segments(strain.get_analysable_segments(detector), -model.context_s)
        )
        for detector in strain.detectors
    }
    networks = []
    assigned = segmentlist()
    for detectors in _list_detector_sets(strain.detectors, model):
        coincident = reduce(and_, (analysable[detector] for detector in detectors))
        if not coincident - assigned:
            continue
        # Blocks are cut before the assigned time is removed, so that a short remainder still has a long block.
        blocks = [
            replace(block, segments=to_tuples(unassigned))
            for block in strain.select(detectors).split_blocks(within=coincident, padding_s=model.context_s)
            if block.end_gps - block.start_gps >= _MIN_BLOCK_S
            and (unassigned := merge_segments(block.segments) - assigned)
        ]
        if blocks:
            networks.append(Network(detectors, blocks))
            assigned |= networks[-1].segments
    return networks


def _list_detector_sets(detectors: tuple[str, ...], model: SearchModel) -> Iterator[tuple[str, ...]]:
    yield detectors
    if model.required_detectors is None:
        for size in range(len(detectors) - 1, 1, -1):
            yield from combinations(detectors, size)
