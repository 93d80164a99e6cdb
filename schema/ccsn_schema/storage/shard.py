"""One shard in either container: encoding, hashing and reading rows.

Both containers store each array as contiguous raw bytes, so one reader serves both.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ccsn_schema.format import constants
from ccsn_schema.format.manifest import ArraySpec
from ccsn_schema.storage import hdf5, zarr3
from ccsn_schema.storage.file_extent import FileExtent
from ccsn_schema.storage.store import SeekableStore
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import check_size
from ccsn_schema.utils.hashing import compute_sha256, format_checksums

_MAX_OVERHEAD_BYTES = 2**24  # what a file may hold beyond the declared arrays

ArraySpecs = Mapping[str, ArraySpec]


class Container(Protocol):
    """A file format for shards. Each file of a shard is named by the suffix that follows the shard's path."""

    def list_file_suffixes(self, specs: ArraySpecs) -> list[str]: ...

    def locate_arrays(
        self, files: Mapping[str, FileExtent], specs: ArraySpecs, location: str
    ) -> dict[str, tuple[str, int]]:
        """Check the dtype and shape of each array, and return its file's suffix and its byte offset in that file."""

    def encode_files(self, specs: ArraySpecs, data: Mapping[str, memoryview]) -> dict[str, list[memoryview]]:
        """Return the buffers that make up each file, by suffix."""


@dataclass(frozen=True)
class ShardLayout:
    """A shard's path inside its dataset, and the arrays that it must hold.

    Attributes:
        has_unknown_arrays: the manifest declares further arrays, whose size this release cannot compute.
        unknown_file_hashes: the files of unknown arrays in a Zarr shard. They are never read, but enter its hash.
    """

    path: str
    specs: dict[str, ArraySpec]
    has_unknown_arrays: bool = False
    unknown_file_hashes: dict[str, str] = field(default_factory=dict)

    @property
    def container(self) -> Container:
        return zarr3 if self.path.endswith(constants.SUFFIXES["zarr"]) else hdf5

    @property
    def files(self) -> list[str]:
        return [self.path + suffix for suffix in self.container.list_file_suffixes(self.specs)]

    @property
    def array_bytes(self) -> int:
        return sum(spec.nbytes for spec in self.specs.values())

    @property
    def limit_bytes(self) -> int:
        return (constants.MAX_SHARD_BYTES if self.has_unknown_arrays else self.array_bytes) + _MAX_OVERHEAD_BYTES

    def combine_hashes(self, file_hashes: Mapping[str, str]) -> str:
        """Return the shard's hash: that of its file (HDF5), or of its lines in SHA256SUMS (Zarr)."""
        if self.path in file_hashes:
            return file_hashes[self.path]
        return compute_sha256([format_checksums({**self.unknown_file_hashes, **file_hashes})])

    def encode_files(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, list[memoryview]]:
        """Return each file of the shard as a list of buffers, by path."""
        actual = {name: (values.dtype.str, values.shape) for name, values in arrays.items()}
        if actual != self.specs:
            raise ValueError(f"{self.path} must hold {self.specs}, not {actual}")
        data = {name: np.ascontiguousarray(values).data.cast("B") for name, values in arrays.items()}
        files = self.container.encode_files(self.specs, data)
        return {self.path + suffix: buffers for suffix, buffers in files.items()}

    def open(self, store: SeekableStore, sha256: str | None, location: str) -> "ShardReader":
        """Verify the shard's hash (unless `sha256` is None), dtypes and shapes."""
        files = {}
        for name in self.files:
            if (extent := store.get_extent(name)) is None:
                raise self.make_missing_file_error(name, location)
            check_size(extent.size_bytes, self.limit_bytes, location)
            files[name] = extent
        modified_ns = {extent.path: extent.path.stat().st_mtime_ns for extent in files.values()}
        file_hashes = ((name, compute_sha256(extent.read_blocks())) for name, extent in files.items())
        if sha256 and self.combine_hashes(dict(file_hashes)) != sha256:
            raise CcsnError(f"{location} is damaged: it does not match its SHA-256 hash. Copy or build it again.")
        files = {name.removeprefix(self.path): extent for name, extent in files.items()}
        extents = {}
        for name, (suffix, offset) in self.container.locate_arrays(files, self.specs, location).items():
            if offset + self.specs[name].nbytes > files[suffix].size_bytes:
                raise CcsnError(f"{location} is truncated. Copy or build it again.")
            extents[name] = files[suffix].path, files[suffix].offset + offset
        return ShardReader(self.specs, extents, modified_ns, location)

    def make_missing_file_error(self, name: str, location: str) -> CcsnError:
        detail = "" if name == self.path else f" its file {name.removeprefix(self.path + '/')}"
        return CcsnError(f"{location} is missing{detail}. Copy or build it again.")


@dataclass(frozen=True)
class ShardReader:
    """Reads rows directly into the caller's arrays. It keeps no file open, so threads and forks may share it.

    A read raises FileNotFoundError if a file is not the one that was verified, as judged by its `modified_ns`.
    """

    specs: dict[str, ArraySpec]
    extents: dict[str, tuple[Path, int]]
    modified_ns: dict[Path, int]
    location: str

    def read(self, name: str) -> NDArray[Any]:
        """Return a whole array."""
        dtype, shape = self.specs[name]
        out = np.empty(shape, dtype)
        self._read_runs(name, [(0, out)])
        return out

    def read_all(self) -> dict[str, NDArray[Any]]:
        return {name: self.read(name) for name in self.specs}

    def read_rows(
        self, rows: NDArray[np.int64], out: Mapping[str, NDArray[Any]], out_indices: NDArray[np.int64]
    ) -> None:
        """Set `out[name][out_indices] = array[rows]` for each name in `out`."""
        for name, values in out.items():
            if name.startswith("params/"):
                values[out_indices] = self.read(name)[rows]
            else:
                breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(out_indices) != 1)) + 1
                runs = pairwise([0, *breaks.tolist(), len(rows)])
                self._read_runs(
                    name, ((int(rows[i]), values[out_indices[i] : out_indices[j - 1] + 1]) for i, j in runs)
                )

    def _read_runs(self, name: str, runs: Iterable[tuple[int, NDArray[Any]]]) -> None:
        """For each (first_row, target) in `runs`, fill `target` with consecutive rows, usually in one system call."""
        path, offset = self.extents[name]
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if os.fstat(descriptor).st_mtime_ns != self.modified_ns[path]:
                raise FileNotFoundError(f"{self.location} was replaced after it was opened")
            for first_row, target in runs:
                remaining, position = target.data.cast("B"), offset + first_row * (target.nbytes // len(target))
                while remaining:
                    byte_count = os.preadv(descriptor, [remaining], position)
                    if not byte_count:
                        raise CcsnError(f"{self.location} is truncated. Copy or build it again.")
                    remaining, position = remaining[byte_count:], position + byte_count
        finally:
            os.close(descriptor)
