"""The strain channels in a file or a Python series: detector, start, sample rate, quality flags and samples."""

import gzip
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.strain.segments import Segment, find_true_runs

Samples = NDArray[np.float64]
Flags = dict[str, list[Segment]]  # flag name -> the intervals that fail it

TIME_TOLERANCE_S = 1e-6  # GPS times in float64 have steps of 2.4e-7 s
HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")
TEXT_SUFFIXES = (".txt", ".txt.gz")
STRAIN_SUFFIXES = (*HDF5_SUFFIXES, ".gwf", *TEXT_SUFFIXES)

_DETECTOR_PATTERN = re.compile(r"(?<![A-Za-z0-9])[CEGHIKLV]\d(?![A-Za-z0-9])")
_TIME_ATTRIBUTES = (("Xstart", "Xspacing"), ("x0", "dx"), ("start_time", "delta_t"))  # GWOSC, gwpy, PyCBC
_HDF5_MASKS = {
    "quality/simple/DQmask": "quality/simple/DQShortnames",
    "quality/injections/Injmask": "quality/injections/InjShortnames",
}
FRAME_MASK_BITS = {  # frames do not name their bits
    "DQMASK": ("DATA", "CBC_CAT1", "CBC_CAT2", "CBC_CAT3", "BURST_CAT1", "BURST_CAT2", "BURST_CAT3"),
    "INJMASK": ("NO_CBC_HW_INJ", "NO_BURST_HW_INJ", "NO_DETCHAR_HW_INJ", "NO_CW_HW_INJ", "NO_STOCH_HW_INJ"),
}
_MIN_SAMPLE_RATE_HZ = 256
_MAX_SAMPLE_RATE_HZ = 65536
_DECODED_FILE_COUNT = 4  # frames and text cannot be read in part, so the last few stay in memory


@dataclass(frozen=True)
class FileLocation:
    """Where a channel's samples are. `key` is the HDF5 dataset or the frame channel."""

    path: Path
    key: str
    reader: Callable[["FileLocation", slice], NDArray[Any]]
    modified_ns: int
    frame_span: Segment | None = None

    def __getitem__(self, span: slice) -> NDArray[Any]:
        with _report_read_errors(self.path):
            if self.path.stat().st_mtime_ns != self.modified_ns:
                raise CcsnError(f"{self.path} changed after it was opened. Start again.")
            return self.reader(self, span)


@dataclass(frozen=True, eq=False)
class Channel:
    """Evenly spaced samples of one detector, from index `offset` of `source` on. Files are read on demand."""

    detector: str
    start_gps: float
    sample_rate_hz: int
    sample_count: int
    source: FileLocation | NDArray[Any]
    offset: int = 0
    flags: Flags = field(default_factory=dict)

    @property
    def end_gps(self) -> float:
        return self.start_gps + self.sample_count / self.sample_rate_hz

    @property
    def name(self) -> str:
        return str(self.source.path) if isinstance(self.source, FileLocation) else f"the {self.detector} series"

    def get_index(self, gps: float) -> int:
        """The index of the sample nearest to `gps`, within [0, sample_count]."""
        return round(min(max((gps - self.start_gps) * self.sample_rate_hz, 0), self.sample_count))

    def crop(self, first: int, stop: int) -> Self:
        """The samples [first, stop), without flags. It holds no other samples, so it is small when pickled."""
        source, offset = self.source, self.offset + first
        if isinstance(source, np.ndarray):
            source, offset = source[first:stop], 0
        start_gps = self.start_gps + first / self.sample_rate_hz
        return replace(self, start_gps=start_gps, sample_count=stop - first, source=source, offset=offset, flags={})

    def read(self) -> Samples:
        return np.asarray(self.source[self.offset : self.offset + self.sample_count], np.float64)


def open_file(path: Path, channel_names: Collection[str] = ()) -> list[Channel]:
    """The strain channels of a file; [] if it holds none. `channel_names` chooses among several of one detector."""
    with _report_read_errors(path):
        if path.name.lower().endswith(".gwf"):
            return _open_frames(path, channel_names)
        if path.name.lower().endswith(HDF5_SUFFIXES) or h5py.is_hdf5(path):
            return _open_hdf5(path, channel_names)
        return _open_text(path)


def open_series(series: Any, detector: str | None = None) -> Channel:
    """A gwpy or PyCBC `TimeSeries`. `detector` may be a channel name, and defaults to the series' own."""
    if hasattr(series, "delta_t"):
        start_gps, spacing_s, samples = float(series.start_time), series.delta_t, series.numpy()
    elif hasattr(series, "dt"):
        start_gps, spacing_s, samples = series.t0.to_value("s"), series.dt.to_value("s"), series.value
    else:
        raise CcsnError(f"Expected a path, or a gwpy or PyCBC TimeSeries; found {type(series).__name__}.")
    names = [str(name) for name in (getattr(series, "channel", None), getattr(series, "name", None)) if name]
    detector = detector.partition(":")[0] if detector else _find_detector(names)
    if detector is None:
        raise CcsnError("The series does not name its detector. Pass a mapping, such as {'H1': series}.")
    rate_hz = _get_sample_rate(spacing_s, f"The {detector} series")
    return Channel(detector, _snap_to_grid(start_gps, rate_hz), rate_hz, len(samples), samples)


@contextmanager
def _report_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, KeyError, RuntimeError, ValueError) as error:
        raise CcsnError(f"Cannot read strain from {path}: {error}") from error


def _find_detector(names: Sequence[str]) -> str | None:
    """The detector in the first of `names` that is a channel name or mentions exactly one."""
    for name in names:
        if match := re.search(r"(?:^|/)([A-Za-z][\w-]*):", name):
            return match[1]
        if len(detectors := set(_DETECTOR_PATTERN.findall(name))) == 1:
            return detectors.pop()
    return None


def _require_detector(path: Path, *names: str) -> str:
    if detector := _find_detector([*names, path.name.replace(":", "_")]):
        return detector
    raise CcsnError(f"{path} does not name its detector. Put the detector in the file name, as in H1-{path.name}.")


def _get_sample_rate(spacing_s: float, name: object) -> int:
    rate_hz = 1 / spacing_s if spacing_s > 0 else 0.0
    if not _MIN_SAMPLE_RATE_HZ <= rate_hz <= _MAX_SAMPLE_RATE_HZ or abs(rate_hz - round(rate_hz)) > 1e-6:
        raise CcsnError(
            f"{name} has a sample rate of {rate_hz:.10g} Hz; expected a whole number from {_MIN_SAMPLE_RATE_HZ} to "
            f"{_MAX_SAMPLE_RATE_HZ}."
        )
    return round(rate_hz)


def _snap_to_grid(gps: float, rate_hz: int) -> float:
    """Undo the rounding error of a start time that is meant to be a whole number of samples."""
    nearest = gps // 1 + round(gps % 1 * rate_hz) / rate_hz
    return float(nearest if abs(nearest - gps) < TIME_TOLERANCE_S else gps)


def _decode_mask(mask: NDArray[Any], start_gps: float, spacing_s: float, bit_names: Sequence[str]) -> Flags:
    """A set bit means that the second passes the flag."""
    bits = np.nan_to_num(mask).astype(np.int64)
    return {
        name: [(start, end) for start, end in (start_gps + spacing_s * find_true_runs(bits >> bit & 1 == 0)).tolist()]
        for bit, name in enumerate(bit_names)
    }


def _select_channels(path: Path, names: Sequence[str], requested: Collection[str]) -> list[str]:
    """The requested channels, else those named as strain, else all; at most one for each detector."""
    selected = (
        [name for name in names if name in requested]
        or [name for name in names if re.search("strain|hoft", name, re.IGNORECASE)]
        or list(names)
    )
    prefixes = [name.partition(":")[0] for name in selected if ":" in name]
    if len(set(prefixes)) < len(prefixes):
        raise CcsnError(
            f"{path} has several channels of one detector: {', '.join(selected[:10])}. "
            "Choose with `channels` (--channel on the command line)."
        )
    return selected


def _decode_text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _open_hdf5(path: Path, requested: Collection[str]) -> list[Channel]:
    with h5py.File(path, "r") as file:
        timings: dict[str, tuple[float, float]] = {}

        def collect_timing(key: str, node: Any) -> None:
            is_series = isinstance(node, h5py.Dataset) and node.ndim == 1 and node.dtype.kind == "f"
            if is_series and node.attrs.get("xunit", "s") == "s" and key not in _HDF5_MASKS:
                for start, spacing in _TIME_ATTRIBUTES:
                    if start in node.attrs and spacing in node.attrs:
                        timings[key] = float(node.attrs[start]), float(node.attrs[spacing])

        file.visititems(collect_timing)
        channels = []
        for key in _select_channels(path, list(timings), requested):
            start_gps, spacing_s = timings[key]
            if "meta/Detector" in file:
                detector = _decode_text(file["meta/Detector"][()])
            else:
                detector = _require_detector(path, key, _decode_text(file[key].attrs.get("channel", "")))
            flags: Flags = {}
            for mask_key, names_key in _HDF5_MASKS.items():
                if mask_key in file:
                    mask, bit_names = file[mask_key], [_decode_text(name) for name in file[names_key][()]]
                    timing = float(mask.attrs.get("Xstart", start_gps)), float(mask.attrs.get("Xspacing", 1))
                    flags |= _decode_mask(mask[()], *timing, bit_names)
            location = FileLocation(path, key, _read_hdf5, path.stat().st_mtime_ns)
            rate_hz = _get_sample_rate(spacing_s, path)
            channels.append(
                Channel(detector, _snap_to_grid(start_gps, rate_hz), rate_hz, len(file[key]), location, flags=flags)
            )
        return channels


def _read_hdf5(location: FileLocation, span: slice) -> NDArray[Any]:
    with h5py.File(location.path, "r") as file:
        return file[location.key][span]


def _open_frames(path: Path, requested: Collection[str]) -> list[Channel]:
    from gwpy.io import gwf

    names = gwf.get_channel_names(str(path))
    channels = []
    for name in _select_channels(path, [name for name in names if not name.endswith("MASK")], requested):
        for start, end in gwf.data_segments([str(path)], name):
            location = FileLocation(path, name, _read_frames, path.stat().st_mtime_ns, (float(start), float(end)))
            channel = open_series(_decode_frames(location), _require_detector(path, name))
            flags: Flags = {}
            for suffix, bit_names in FRAME_MASK_BITS.items():
                if (mask_name := name.removesuffix("STRAIN") + suffix) in names:
                    mask = _decode_frames.__wrapped__(replace(location, key=mask_name))
                    flags |= _decode_mask(mask.value, mask.t0.value, mask.dt.value, bit_names)
            channels.append(replace(channel, source=location, flags=flags))
    return channels


@lru_cache(_DECODED_FILE_COUNT)
def _decode_frames(location: FileLocation) -> Any:
    from gwpy.timeseries import TimeSeries

    start, end = location.frame_span or (None, None)
    return TimeSeries.read(str(location.path), location.key, start=start, end=end, format="gwf")


def _read_frames(location: FileLocation, span: slice) -> NDArray[Any]:
    return _decode_frames(location).value[span]


def _open_text(path: Path) -> list[Channel]:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        header = file.read(1024).decode(errors="replace")
    rate = re.search(r"(\d+) samples per second", header)
    timing = re.search(r"starting GPS ([\d.]+) duration ([\d.]+)", header)
    if not (rate and timing):
        return []
    location = FileLocation(path, "", _read_text, path.stat().st_mtime_ns)
    rate_hz, sample_count = _get_sample_rate(1 / max(int(rate[1]), 1), path), len(_decode_text_samples(location))
    if sample_count != (expected_count := round(float(timing[2]) * rate_hz)):
        raise CcsnError(f"{path} has {sample_count:,} samples, but its header implies {expected_count:,}.")
    detector = _require_detector(path, *re.findall(r"for (\w\d)\b", header))
    return [Channel(detector, float(timing[1]), rate_hz, sample_count, location)]


@lru_cache(_DECODED_FILE_COUNT)
def _decode_text_samples(location: FileLocation) -> Samples:
    return np.loadtxt(location.path, encoding="utf-8-sig", ndmin=1)


def _read_text(location: FileLocation, span: slice) -> Samples:
    return _decode_text_samples(location)[span]
