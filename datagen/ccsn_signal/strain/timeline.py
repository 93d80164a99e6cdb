"""Which times of which detectors can be analysed, and their division into blocks."""

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise
from operator import and_
from pathlib import Path
from typing import NamedTuple, Self

from igwn_segments import segmentlist

from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.strain.blocks import DEFAULT_BLOCK_DURATION_S, EDGE_S, BlockInput, StrainBlock
from ccsn_signal.strain.psd import MIN_PSD_DURATION_S, estimate_psd, find_max_frequency
from ccsn_signal.strain.recording import Recording
from ccsn_signal.strain.segments import (
    Segment,
    SegmentSource,
    load_segments,
    merge_segments,
    pad_segments,
    to_tuples,
)

GAPS = "gaps"
OUTSIDE_SEGMENTS = "outside the segment list"
VETO_LIST = "veto list"
TOO_SHORT = f"segments under {MIN_PSD_DURATION_S} s"
FILTER_EDGES = "filter edges"

_MAX_BRIDGED_VETO_S = 16.0  # the data on both sides of a shorter veto share a PSD
_ROLL_OFF_DURATION_S = 16


class Cut(NamedTuple):
    """Time of one detector that is not analysed, and why."""

    detector: str
    reason: str
    segments: list[Segment]


class _Stretch(NamedTuple):
    """A part of a recording with enough good time for a PSD."""

    recording: Recording
    good_segments: segmentlist


@dataclass(frozen=True)
class Strain:
    """The strain of several detectors, as `read_strain` returns it. Samples stay in their files until needed."""

    recordings: dict[str, list[Recording]] = field(repr=False)
    file_segments: dict[str, list[Segment]] = field(repr=False)  # all the time in the files, gaps included
    exclusions: tuple[Cut, ...] = field(repr=False)  # by flags and lists; they may overlap
    paths: tuple[Path, ...]

    @property
    def detectors(self) -> tuple[str, ...]:
        return tuple(self.recordings)

    @property
    def segments(self) -> list[Segment]:
        """The intervals in which every detector can be analysed."""
        return to_tuples(reduce(and_, map(self.get_analysable_segments, self.detectors)))

    def select(
        self,
        detectors: Sequence[str] | None = None,
        segments: SegmentSource | None = None,
        veto: SegmentSource | None = None,
    ) -> Self:
        """Only these detectors, in this order, and only the time inside `segments` and outside `veto`."""
        detectors = self.detectors if detectors is None else detectors
        if missing := [detector for detector in detectors if detector not in self.recordings]:
            raise CcsnError(
                f"There is no strain for {', '.join(missing)}: the input holds {', '.join(self.detectors)}."
            )
        lists = {}
        if segments is not None:
            lists[OUTSIDE_SEGMENTS] = to_tuples(~load_segments(segments))
        if veto is not None:
            lists[VETO_LIST] = to_tuples(load_segments(veto))
        cuts = [Cut(detector, reason, intervals) for detector in detectors for reason, intervals in lists.items()]
        return replace(
            self,
            recordings={detector: self.recordings[detector] for detector in detectors},
            exclusions=(*cuts, *self.exclusions),
        )

    def get_good_segments(self, detector: str) -> segmentlist:
        """The recorded time of `detector` that passes every flag and list."""
        excluded = (interval for cut in self.exclusions if cut.detector == detector for interval in cut.segments)
        return self._get_recorded_segments(detector) - merge_segments(excluded)

    def get_analysable_segments(self, detector: str) -> segmentlist:
        """The good time of `detector` that has a PSD, less the filter's edge at each gap and veto."""
        stretches = self._stretches[detector]
        return merge_segments(part for stretch in stretches for part in pad_segments(stretch.good_segments, -EDGE_S))

    def list_cuts(self) -> list[Cut]:
        """All time in the files that is not analysable. Each interval is counted under its first reason only."""
        cuts = []
        for detector in self.detectors:
            with_psd = (part for stretch in self._stretches[detector] for part in stretch.good_segments)
            exclusions = [(cut.reason, cut.segments) for cut in self.exclusions if cut.detector == detector]
            reasons = [
                *(exclusion for exclusion in exclusions if exclusion[0] == OUTSIDE_SEGMENTS),
                (GAPS, ~self._get_recorded_segments(detector)),
                *exclusions,
                (TOO_SHORT, ~merge_segments(with_psd)),
                (FILTER_EDGES, ~self.get_analysable_segments(detector)),
            ]
            remaining = merge_segments(self.file_segments[detector])
            lost: dict[str, list[Segment]] = {}
            for reason, intervals in reasons:
                removed = remaining & merge_segments(intervals)
                remaining -= removed
                lost.setdefault(reason, []).extend(to_tuples(removed))
            cuts += [Cut(detector, reason, sorted(intervals)) for reason, intervals in lost.items() if intervals]
        return cuts

    def format_summary(self) -> str:
        """One line for each detector: the time in its files, the time lost to each cause, and what is left."""
        cuts = [cut for cut in self.list_cuts() if abs(merge_segments(cut.segments)) >= 0.01]
        lines = []
        for detector in self.detectors:
            losses = [f"{cut.reason} {_format_total(cut.segments)}" for cut in cuts if cut.detector == detector]
            lines.append(
                f"{detector}: {_format_total(self.get_analysable_segments(detector))} analysable of "
                f"{_format_total(self.file_segments[detector])} (lost: {', '.join(losses)})"
            )
        return "\n".join(lines)

    def split_blocks(
        self,
        duration_s: float = DEFAULT_BLOCK_DURATION_S,
        within: Iterable[Segment] | None = None,
        padding_s: float = 0,
    ) -> list[StrainBlock]:
        """Divide `segments` into blocks of at most `duration_s`, in order of time.

        A block's PSD comes from the `duration_s` around it. `within` restricts the blocks, but not their PSD data.
        Blocks reach `padding_s` beyond their segments, which `within` must leave room for.
        """
        if not duration_s >= MIN_PSD_DURATION_S:
            raise CcsnError(f"A block must last at least {MIN_PSD_DURATION_S} s for its PSD; found {duration_s:g} s.")
        segments = merge_segments(self.segments)
        if not segments:
            raise CcsnError(
                f"No time can be analysed in {' and '.join(self.detectors)}: a PSD needs {MIN_PSD_DURATION_S} s "
                f"without a gap, and the detectors must have data at the same time.\n{self.format_summary()}"
            )
        if within is not None:
            segments &= merge_segments(within)
        extents = [
            merge_segments(
                (stretch.recording.start_gps + EDGE_S, stretch.recording.end_gps - EDGE_S) for stretch in stretches
            )
            for stretches in self._stretches.values()
        ]
        spans = reduce(and_, extents) & _bridge_vetoes(segments, _MAX_BRIDGED_VETO_S + 2 * EDGE_S)
        parts = (segments & merge_segments([span]) for span in spans)
        return [block for part in parts if part for block in self._split_span(part, duration_s, padding_s)]

    def _split_span(self, segments: segmentlist, duration_s: float, padding_s: float) -> Iterator[StrainBlock]:
        start, end = segments.extent()
        stretches = {
            detector: candidates[bisect.bisect(candidates, start, key=lambda stretch: stretch.recording.start_gps) - 1]
            for detector, candidates in self._stretches.items()
        }
        max_frequency_hz = min(_measure_max_frequency(stretch.recording) for stretch in stretches.values())
        block_count = math.ceil((end - start) / duration_s)
        boundaries = [float(round(start + (end - start) * index / block_count)) for index in range(1, block_count)]
        for block_span in pairwise([start, *boundaries, end]):
            if analysable := segments & merge_segments([block_span]):
                padded = (block_span[0] - padding_s, block_span[1] + padding_s)
                inputs = {name: _crop_input(stretch, padded, duration_s) for name, stretch in stretches.items()}
                yield StrainBlock(*padded, to_tuples(analysable), max_frequency_hz, inputs)

    def _get_recorded_segments(self, detector: str) -> segmentlist:
        return merge_segments((recording.start_gps, recording.end_gps) for recording in self.recordings[detector])

    @cached_property
    def _stretches(self) -> dict[str, list[_Stretch]]:
        stretches: dict[str, list[_Stretch]] = {}
        for detector, recordings in self.recordings.items():
            good_segments = self.get_good_segments(detector)
            stretches[detector] = []
            for recording in recordings:
                recorded = good_segments & merge_segments([(recording.start_gps, recording.end_gps)])
                for span in _bridge_vetoes(recorded, _MAX_BRIDGED_VETO_S):
                    if abs(good := recorded & merge_segments([span])) >= MIN_PSD_DURATION_S:
                        cropped = recording.crop(*span)
                        extent = merge_segments([(cropped.start_gps, cropped.end_gps)])
                        stretches[detector].append(_Stretch(cropped, good & extent))
        return stretches


def _bridge_vetoes(segments: segmentlist, max_veto_s: float) -> segmentlist:
    spans: list[list[float]] = []
    for start, end in segments:
        if spans and start - spans[-1][1] <= max_veto_s:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    return merge_segments(spans)


def _crop_input(stretch: _Stretch, block_span: Segment, duration_s: float) -> BlockInput:
    """The data around a block: centred on it where the stretch allows."""
    recording = stretch.recording
    length_s = max(duration_s, block_span[1] - block_span[0]) + 2 * EDGE_S
    start = max(min((sum(block_span) - length_s) / 2, recording.end_gps - length_s), recording.start_gps)
    span = (start, start + length_s)
    return BlockInput(recording.crop(*span), to_tuples(stretch.good_segments & merge_segments([span])))


def _measure_max_frequency(recording: Recording) -> float:
    samples, _ = recording.read(end_gps=recording.start_gps + _ROLL_OFF_DURATION_S)
    return find_max_frequency(estimate_psd(samples, recording.sample_rate_hz)[0], recording.sample_rate_hz)


def _format_total(intervals: Iterable[Segment]) -> str:
    return f"{round(sum(end - start for start, end in intervals), 2):,.10g} s"
