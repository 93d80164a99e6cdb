"""Gap-free runs of one detector's samples, joined from the channels of many files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.strain.formats import TIME_TOLERANCE_S, Channel, Samples
from ccsn_signal.strain.segments import Segment, find_true_runs, merge_segments

_CHUNK_SAMPLES = 2**20
_MIN_CONSTANT_RUN = 16  # this many equal samples in a row are a filled gap; noise never has them
_SAMPLE_TOLERANCE = 1e-6  # of the largest sample: a float32 copy agrees with its original
_MAX_COMPARISON_S = 16
_MIN_PHASE_AGREEMENT = 0.7


@dataclass(frozen=True)
class Recording:
    """Adjacent channels of one detector at one sample rate. Every sample is finite."""

    channels: tuple[Channel, ...]

    @property
    def start_gps(self) -> float:
        return self.channels[0].start_gps

    @property
    def end_gps(self) -> float:
        return self.channels[-1].end_gps

    @property
    def sample_rate_hz(self) -> int:
        return self.channels[0].sample_rate_hz

    def crop(self, start_gps: float, end_gps: float) -> Self:
        """The part within [start_gps, end_gps), to the nearest samples. It must not be empty."""
        spans = ((channel, channel.get_index(start_gps), channel.get_index(end_gps)) for channel in self.channels)
        return type(self)(tuple(channel.crop(first, stop) for channel, first, stop in spans if stop > first))

    def read(self, start_gps: float = -np.inf, end_gps: float = np.inf) -> tuple[Samples, float]:
        """The samples within [start_gps, end_gps), and the GPS time of the first. Only that span is read."""
        part = self.crop(start_gps, end_gps)
        return np.concatenate([channel.read() for channel in part.channels]), part.start_gps


def split_at_gaps(channel: Channel, span: Segment) -> list[Channel]:
    """The parts of `channel` within `span` that hold neither non-finite samples nor runs of one value."""
    first, stop = map(channel.get_index, span)
    gaps = []
    for chunk_first in range(first, stop, _CHUNK_SAMPLES):
        # Chunks overlap, so that a constant run across a boundary has its minimum length in one of them.
        samples = channel.crop(chunk_first, min(chunk_first + _CHUNK_SAMPLES + _MIN_CONSTANT_RUN, stop)).read()
        constant_runs = find_true_runs(samples[1:] == samples[:-1]) + np.array([0, 1])
        gaps += (chunk_first + constant_runs[np.diff(constant_runs)[:, 0] >= _MIN_CONSTANT_RUN]).tolist()
        gaps += (chunk_first + find_true_runs(~np.isfinite(samples))).tolist()
    return [channel.crop(int(start), int(end)) for start, end in merge_segments([(first, stop)]) - merge_segments(gaps)]


def join_channels(channels: Iterable[Channel]) -> list[Recording]:
    """Join one detector's gap-free channels. Where they overlap they must agree, and the highest rate is kept."""
    runs: list[list[Channel]] = []
    for channel in sorted(_remove_overlaps(channels), key=lambda channel: channel.start_gps):
        previous = runs[-1][-1] if runs else None
        if (
            previous
            and previous.sample_rate_hz == channel.sample_rate_hz
            and abs(channel.start_gps - previous.end_gps) < TIME_TOLERANCE_S
        ):
            runs[-1].append(channel)
        else:
            runs.append([channel])
    return [Recording(tuple(run)) for run in runs]


def _remove_overlaps(channels: Iterable[Channel]) -> list[Channel]:
    ordered = sorted(channels, key=lambda channel: (-channel.sample_rate_hz, channel.start_gps, channel.name))
    starts, ends = np.array([(channel.start_gps, channel.end_gps) for channel in ordered]).reshape(-1, 2).T
    kept = []
    for index, channel in enumerate(ordered):
        overlap_s = np.minimum(ends[:index], channel.end_gps) - np.maximum(starts[:index], channel.start_gps)
        remaining = merge_segments([(0, channel.sample_count)])
        for other in (ordered[other_index] for other_index in np.flatnonzero(overlap_s > TIME_TOLERANCE_S)):
            _check_agreement(other, channel)
            remaining -= merge_segments([(channel.get_index(other.start_gps), channel.get_index(other.end_gps))])
        kept += [channel.crop(int(first), int(stop)) for first, stop in remaining]
    return kept


def _check_agreement(first: Channel, second: Channel) -> None:
    start, end = max(first.start_gps, second.start_gps), min(first.end_gps, second.end_gps)
    parts = [channel.crop(channel.get_index(start), channel.get_index(end)) for channel in (first, second)]
    same_grid = (
        first.sample_rate_hz == second.sample_rate_hz
        and abs(parts[0].start_gps - parts[1].start_gps) < TIME_TOLERANCE_S
    )
    if not (all(_compare_samples(*parts)) if same_grid else _have_equal_phases(*parts)):
        raise CcsnError(
            f"{first.name} and {second.name} overlap in {first.detector} from GPS {start:.3f} to {end:.3f}, but their "
            "samples disagree. Give only one of them."
        )


def _compare_samples(first: Channel, second: Channel) -> Iterator[bool]:
    sample_count = min(first.sample_count, second.sample_count)
    for index in range(0, sample_count, _CHUNK_SAMPLES):
        ours, theirs = (part.crop(index, min(index + _CHUNK_SAMPLES, sample_count)).read() for part in (first, second))
        yield bool(np.abs(ours - theirs).max() <= _SAMPLE_TOLERANCE * np.abs(ours).max())


def _have_equal_phases(first: Channel, second: Channel) -> bool:
    """Whether two channels on different sample grids have the same Fourier phases in their common band."""
    duration_s = min(_MAX_COMPARISON_S, *(part.sample_count // part.sample_rate_hz for part in (first, second)))
    if duration_s == 0:
        return True
    common_rate_hz = min(first.sample_rate_hz, second.sample_rate_hz)
    bins = np.arange(duration_s * common_rate_hz // 16, duration_s * common_rate_hz // 3)
    phase_difference = 2 * np.pi * bins / duration_s * (second.start_gps - first.start_gps)
    for sign, part in ((1, first), (-1, second)):
        samples = part.crop(0, duration_s * part.sample_rate_hz).read()
        phase_difference += sign * np.angle(np.fft.rfft(samples * np.hanning(len(samples)))[bins])
    return bool(np.cos(phase_difference).mean() > _MIN_PHASE_AGREEMENT)
