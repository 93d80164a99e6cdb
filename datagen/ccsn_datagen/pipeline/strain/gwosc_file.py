"""Writing one detector's strain in the GWOSC HDF5 layout."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ccsn_schema.format.mock_strain import FILE_TAG
from ccsn_signal.strain.formats import FRAME_MASK_BITS, Samples
from ccsn_signal.strain.segments import Segment

SAMPLE_BYTES = 8
_FILE_DURATION_S = 4096
_QUALITY_BITS, _INJECTION_BITS = FRAME_MASK_BITS["DQMASK"], FRAME_MASK_BITS["INJMASK"]


@dataclass(frozen=True)
class GwoscFile:
    """The time span and flags of one output file. `failed_flags` maps a bit name to the intervals that fail it."""

    detector: str
    start_gps: float
    duration_s: int
    sample_rate_hz: int
    failed_flags: Mapping[str, Sequence[Segment]] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return f"{self.detector[0]}-{self.detector}{FILE_TAG}{round(self.start_gps)}-{self.duration_s}.hdf5"

    @property
    def end_gps(self) -> float:
        return self.start_gps + self.duration_s

    @property
    def sample_count(self) -> int:
        return self.duration_s * self.sample_rate_hz


def split_into_files(span: GwoscFile) -> Iterator[GwoscFile]:
    """Divide a span into files of at most 4096 s, the length of GWOSC's bulk files."""
    for offset_s in range(0, span.duration_s, _FILE_DURATION_S):
        duration_s = min(_FILE_DURATION_S, span.duration_s - offset_s)
        yield GwoscFile(span.detector, span.start_gps + offset_s, duration_s, span.sample_rate_hz, span.failed_flags)


class GwoscFileWriter:
    """Creates a file whose strain is zero, and adds samples to it.

    h5py writes only the metadata. Samples go directly to their byte offsets, because HDF5 can crash on a full disk.
    """

    def __init__(self, path: Path, file: GwoscFile, description: str) -> None:
        self.file, self.path = file, path
        with h5py.File(self.path, "w", locking=False) as hdf5:
            _write_metadata(hdf5, file, description)
            storage = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            storage.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            strain = hdf5.create_dataset("strain/Strain", (file.sample_count,), "<f8", dcpl=storage, fill_time="never")
            strain.attrs.update(_get_time_attributes(file, file.sample_rate_hz), Ylabel="Strain", Yunits="")
            self._offset_bytes = strain.id.get_offset()

    def write_samples(self, first: int, samples: Samples, *, accumulate: bool = False) -> None:
        """Set, or with `accumulate` add to, the samples from index `first` on. Those outside the file are dropped."""
        samples = samples[max(0, -first) : max(0, self.file.sample_count - first)]
        position = self._offset_bytes + max(0, first) * SAMPLE_BYTES
        with self.path.open("r+b") as stream:
            if accumulate:
                stream.seek(position)
                samples = samples + np.frombuffer(stream.read(samples.nbytes), "<f8")
            stream.seek(position)
            stream.write(np.ascontiguousarray(samples, "<f8").data)


def _write_metadata(hdf5: h5py.File, file: GwoscFile, description: str) -> None:
    hdf5.create_group("meta").update(
        Description=description,
        Detector=file.detector,
        Duration=file.duration_s,
        GPSstart=_get_start_attribute(file),
        Observatory=file.detector[0],
        Type="StrainTimeSeries",
    )
    extra_names = [name for name in file.failed_flags if name not in (*_QUALITY_BITS, *_INJECTION_BITS)]
    bit_names = {
        "quality/simple/DQ": [*_QUALITY_BITS, *(name for name in extra_names if not name.startswith("NO_"))],
        "quality/injections/Inj": [*_INJECTION_BITS, *(name for name in extra_names if name.startswith("NO_"))],
    }
    for prefix, names in bit_names.items():
        hdf5[f"{prefix}Shortnames"] = hdf5[f"{prefix}Descriptions"] = np.array([name.encode() for name in names])
        mask = hdf5.create_dataset(f"{prefix}mask", data=_encode_mask(file, names))
        mask.attrs.update(_get_time_attributes(file, 1), Bits=len(names))


def _encode_mask(file: GwoscFile, bit_names: Sequence[str]) -> NDArray[np.uint32]:
    """Return one value per second. A bit is set unless the second overlaps an interval that fails its flag."""
    mask = np.full(file.duration_s, 2 ** len(bit_names) - 1, np.uint32)
    for bit, name in enumerate(bit_names):
        for interval in file.failed_flags.get(name, ()):
            start_s, end_s = np.clip(np.subtract(interval, file.start_gps), 0, file.duration_s)
            mask[math.floor(start_s) : math.ceil(end_s)] &= ~np.uint32(1 << bit)
    return mask


def _get_start_attribute(file: GwoscFile) -> float:
    """GWOSC stores an integer. Recorded samples that are not on the GPS second need a float."""
    return int(file.start_gps) if float(file.start_gps).is_integer() else file.start_gps


def _get_time_attributes(file: GwoscFile, sample_rate_hz: int) -> dict[str, Any]:
    return {
        "Npoints": file.duration_s * sample_rate_hz,
        "Xlabel": "GPS time",
        "Xspacing": 1 / sample_rate_hz,
        "Xstart": _get_start_attribute(file),
        "Xunits": "second",
    }
