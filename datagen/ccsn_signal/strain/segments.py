"""GPS intervals: users' segment lists, and conversions between intervals and masks."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from igwn_segments import segment, segmentlist
from numpy.typing import NDArray

from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import check_size

Segment = tuple[float, float]  # [start, end) in GPS seconds
SegmentSource = str | os.PathLike[str] | Iterable[Sequence[float] | str | os.PathLike[str]]

_GWPY_SUFFIXES = (".xml", ".xml.gz", ".json", ".h5", ".hdf5")
_MAX_LIST_BYTES = 100_000_000
_MAX_GATE_WIDTH_S = 1000.0
_DURATION_TOLERANCE_S = 0.01
_MAX_GPS = 1e10


class _Header(NamedTuple):
    delimiter: str
    column_count: int
    start_index: int
    end_index: int

    def select_cells(self, line: str) -> list[str]:
        cells = _split_cells(line, self.delimiter)
        is_complete = max(self.start_index, self.end_index) < len(cells) and not any(cells[self.column_count :])
        return [cells[self.start_index], cells[self.end_index]] if is_complete else []


def merge_segments(intervals: Iterable[Sequence[float]]) -> segmentlist:
    """Sorted, disjoint intervals that support `&`, `|`, `-` and `abs` (the total duration)."""
    return segmentlist(segment(float(start), float(end)) for start, end in intervals if end > start).coalesce()


def pad_segments(intervals: Iterable[Segment], padding_s: float) -> segmentlist:
    """Widen every interval at both ends. A negative `padding_s` narrows them and drops those that vanish."""
    return merge_segments((start - padding_s, end + padding_s) for start, end in intervals)


def to_tuples(intervals: Iterable[Sequence[float]]) -> list[Segment]:
    return [(start, end) for start, end in intervals]


def find_true_runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The [first, stop) indices of every run of True. [n] -> [runs, 2]."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def is_inside(starts: NDArray[np.float64], duration_s: float, intervals: Sequence[Segment]) -> NDArray[np.bool_]:
    """Whether each [start, start + duration_s] lies within one of the sorted, disjoint `intervals`."""
    bounds = np.array([(-np.inf, -np.inf), *intervals])
    return starts + duration_s <= bounds[np.searchsorted(bounds[:, 0], starts, side="right") - 1, 1]


def load_segments(source: SegmentSource) -> segmentlist:
    """The union of a file, or of a list of files and (start, end) pairs."""
    intervals: list[Sequence[float]] = []
    for item in [source] if isinstance(source, str | os.PathLike) else source:
        if isinstance(item, str | os.PathLike):
            intervals += read_segment_list(item)
        elif np.shape(item) == (2,) and item[0] <= item[1]:
            intervals.append(item)
        else:
            raise CcsnError(f"A segment is a pair (start, end) of GPS times with start <= end; found {item!r}.")
    return merge_segments(intervals)


def read_segment_list(path: str | os.PathLike[str]) -> list[Segment]:
    """The intervals in a text table, or in one of gwpy's segment formats (LIGO_LW XML, JSON, HDF5).

    A line of text is `start end`, `start end duration`, `index start end duration`, or a gate: `time half_width taper`.
    Under a header that names a start and an end column, other columns are ignored.
    """
    path = Path(path)
    if not path.is_file():
        raise CcsnError(f"The segment list {path} does not exist or is not a file.")
    check_size(path.stat().st_size, _MAX_LIST_BYTES, f"The segment list {path}")
    if path.name.lower().endswith(_GWPY_SUFFIXES):
        return to_tuples(merge_segments(_read_with_gwpy(path)))
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise CcsnError(f"{path} is not UTF-8 text. Save the segment list as UTF-8.") from None
    return to_tuples(merge_segments(_parse_table(text, path)))


def _read_with_gwpy(path: Path) -> list[Segment]:
    from gwpy.segments import DataQualityFlag, SegmentList

    try:
        try:
            return DataQualityFlag.read(path).active
        except (KeyError, TypeError, ValueError):  # a bare list has no flag around it
            return SegmentList.read(path)
    except Exception as error:  # each of gwpy's readers raises its own types
        raise CcsnError(f"gwpy cannot read {path} as one segment list or data-quality flag: {error}") from error


def _parse_table(text: str, path: Path) -> list[Segment]:
    intervals: list[Segment] = []
    title, header = None, None
    for line_number, line in enumerate(io.StringIO(text), start=1):
        content = line.partition("#")[0].strip()
        if not (fields := re.findall(r"[^\s,;\"'\[\]()]+", content)):
            continue
        location = f"{path}, line {line_number} ({line.strip()[:80]!r})"
        if not intervals and not any(re.match(r"[-+]?\d{5}|\d\.\d+e|\d+\.?\d*$", field, re.I) for field in fields):
            title, header = location, _parse_header(content)
        elif (interval := _parse_row(header.select_cells(content) if header else fields)) is not None:
            intervals.append(interval)
        else:
            raise CcsnError(
                f"{location}: expected `start end`, `start end duration`, `index start end duration` or "
                "`time half_width taper` in GPS seconds, with start <= end, decimal points and no thousands separators."
            )
    if title and not header and not intervals:
        raise CcsnError(f"{title}: expected `start end` in GPS seconds, but no line of the file has numbers.")
    return intervals


def _split_cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _parse_header(line: str) -> _Header | None:
    """None unless `line` names one start column and one end column."""
    delimiter = next((character for character in "\t;," if character in line), " ")
    names = _split_cells(line.lower(), delimiter)
    starts, ends = (
        [index for index, name in enumerate(names) if re.search(pattern, name)]
        for pattern in (r"(\b|_|gps)start", r"(\b|_|gps)(end|stop)")
    )
    return _Header(delimiter, len(names), starts[0], ends[0]) if len(starts) == len(ends) == 1 != len(names) else None


def _parse_row(fields: list[str]) -> Segment | None:
    try:
        numbers = [float(field) for field in fields]
    except ValueError:
        return None
    if not all(0 <= number < _MAX_GPS for number in numbers):
        return None
    match numbers:
        case [start, end] if start <= end:
            return start, end
        case [start, end, duration] | [_, start, end, duration] if math.isclose(
            end - start, duration, abs_tol=_DURATION_TOLERANCE_S
        ):
            return start, end
        case [time, half_width, taper] if max(half_width, taper) < _MAX_GATE_WIDTH_S < time:
            return time - half_width - taper, time + half_width + taper
    return None
