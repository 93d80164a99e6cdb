"""`read_strain`: from files, directories, patterns and series to a `Strain`."""

import glob
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ccsn_schema.utils.errors import CcsnError, format_suggestion
from ccsn_signal.strain.formats import STRAIN_SUFFIXES, Channel, FileLocation, open_file, open_series
from ccsn_signal.strain.recording import join_channels, split_at_gaps
from ccsn_signal.strain.segments import SegmentSource, load_segments, merge_segments, to_tuples
from ccsn_signal.strain.timeline import Cut, Strain

# Continuous-wave and stochastic injections run for days and do not resemble a burst, so they are no reason to cut.
DEFAULT_FLAGS = (
    "DATA",
    "BURST_CAT1",
    "BURST_CAT2",
    "BURST_CAT3",
    "NO_CBC_HW_INJ",
    "NO_BURST_HW_INJ",
    "NO_DETCHAR_HW_INJ",
)
_FORMATS = "GWOSC HDF5, GWF frames, GWOSC text, or a time series in HDF5 from gwpy or PyCBC"


def read_strain(
    paths: Any,
    detectors: Sequence[str] | None = None,
    segments: SegmentSource | None = None,
    veto: SegmentSource | None = None,
    *,
    flags: Sequence[str] = DEFAULT_FLAGS,
    channels: Collection[str] = (),
    min_sample_rate_hz: float = 0,
) -> Strain:
    """Index strain: find its gaps, join adjacent files, and apply quality flags and segment lists.

    Args:
        paths: a file, a directory (searched recursively), a pattern, a gwpy or PyCBC `TimeSeries`, a mapping from
            detectors to such series, or a list of any of these.
        detectors: the detectors to keep, in order; by default all, sorted.
        segments, veto: the time to keep and to drop, each a segment list file or (start, end) pairs in GPS seconds.
        flags: the quality and injection bits that a second must pass, in files that have them.
        channels: the channels to read from files that hold several of one detector.
        min_sample_rate_hz: files with a lower sample rate are ignored.
    """
    kept_segments = None if segments is None else load_segments(segments)
    vetoed_segments = None if veto is None else load_segments(veto)
    span = kept_segments.extent() if kept_segments else (-float("inf"), float("inf"))
    opened = list(_open_inputs(paths, channels))
    if not opened:
        raise CcsnError("No strain was given.")
    opened_names = {channel.source.key for channel in opened if isinstance(channel.source, FileLocation)}
    if absent := [name for name in channels if name not in opened_names]:
        raise CcsnError(f"No file has the channel '{absent[0]}'. {format_suggestion(absent[0], sorted(opened_names))}")
    known_flags = {*DEFAULT_FLAGS, *(name for channel in opened for name in channel.flags)}
    if unknown := [name for name in flags if name not in known_flags]:
        raise CcsnError(f"No file has the flag '{unknown[0]}'. {format_suggestion(unknown[0], sorted(known_flags))}")
    if (highest_rate_hz := max(channel.sample_rate_hz for channel in opened)) < min_sample_rate_hz:
        raise CcsnError(
            f"The band needs a sample rate of {min_sample_rate_hz:g} Hz, but the strain has {highest_rate_hz} Hz."
        )

    recordings, file_segments, exclusions, used_paths = {}, {}, [], set()
    for detector in sorted({channel.detector for channel in opened if channel.sample_rate_hz >= min_sample_rate_hz}):
        own = [
            channel
            for channel in opened
            if channel.detector == detector
            and channel.sample_rate_hz >= min_sample_rate_hz
            and (detectors is None or detector in detectors)
        ]
        recordings[detector] = join_channels(part for channel in own for part in split_at_gaps(channel, span))
        file_segments[detector] = to_tuples(merge_segments((channel.start_gps, channel.end_gps) for channel in own))
        for name in flags:
            exclusions.append(Cut(detector, name, [part for channel in own for part in channel.flags.get(name, [])]))
        used_paths |= {channel.source.path for channel in own if isinstance(channel.source, FileLocation)}
    strain = Strain(recordings, file_segments, tuple(exclusions), tuple(sorted(used_paths)))
    return strain.select(detectors, kept_segments, vetoed_segments)


def _open_inputs(source: Any, channel_names: Collection[str]) -> Iterator[Channel]:
    if isinstance(source, str | os.PathLike):
        yield from _open_path(Path(source).expanduser(), channel_names)
    elif isinstance(source, Mapping):
        yield from (open_series(series, str(detector)) for detector, series in source.items())
    elif isinstance(source, Iterable) and not hasattr(source, "dtype"):
        for item in source:
            yield from _open_inputs(item, channel_names)
    else:
        yield open_series(source)


def _open_path(path: Path, channel_names: Collection[str]) -> list[Channel]:
    """A directory or a pattern may also hold other files, such as segment lists, which are skipped."""
    if path.is_file():
        if channels := open_file(path.absolute(), channel_names):
            return channels
        raise CcsnError(f"{path} holds no strain. Expected {_FORMATS}.")
    matches = [path] if path.is_dir() else [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches:
        raise CcsnError(f"No file or directory matches {path}.")
    candidates = {
        file.absolute() for match in matches for file in (match.rglob("[!.]*") if match.is_dir() else [match])
    }
    files = sorted(file for file in candidates if file.name.lower().endswith(STRAIN_SUFFIXES) and not file.is_dir())
    if channels := [channel for file in files for channel in open_file(file, channel_names)]:
        return channels
    raise CcsnError(f"There are no strain files in {path}. Expected {_FORMATS}.")
