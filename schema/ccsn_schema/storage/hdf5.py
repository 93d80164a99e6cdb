"""The HDF5 container: one file, in which every array is contiguous."""

import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import h5py

from ccsn_schema.format.manifest import ArraySpec
from ccsn_schema.storage.file_extent import FileExtent
from ccsn_schema.utils.errors import CcsnError

_MAX_OBJECTS = 100_000
_METADATA_BYTES_PER_ARRAY = 2**16


@contextmanager
def open_untrusted(source: Path | FileExtent, location: str) -> Iterator[h5py.File]:
    """Open a file for reading, and reject the features through which HDF5 would read other files."""
    try:
        stream = source.open("rb") if isinstance(source, Path) else source.open()
        with stream, h5py.File(stream, "r") as file:  # a stream takes no HDF5 file lock
            links: list[tuple[bytes, int]] = []

            def record_link(name: bytes, info: h5py.h5l.LinkInfo) -> bool | None:
                links.append((name, info.type))
                return len(links) > _MAX_OBJECTS or None

            if file.id.links.visit(record_link, info=True):
                raise CcsnError(f"{location} is refused: it holds over {_MAX_OBJECTS:,} objects.")
            for name, kind in links:
                if reference := _find_external_reference(file, name, kind):
                    raise CcsnError(f"{location} is refused: {name.decode(errors='replace')!r} {reference}.")
            yield file
    except (OSError, RuntimeError) as error:
        raise CcsnError(f"{location} cannot be read as HDF5: {error}") from None


def _find_external_reference(file: h5py.File, name: bytes, link_kind: int) -> str | None:
    if link_kind != h5py.h5l.TYPE_HARD:
        return "is a soft or external link"
    item = h5py.h5o.open(file.id, name)
    if isinstance(item, h5py.h5d.DatasetID):
        storage = item.get_create_plist()
        if storage.get_layout() == h5py.h5d.VIRTUAL:
            return "is a virtual dataset"
        if storage.get_external_count():
            return "uses external storage"
    return None


def list_file_suffixes(specs: Mapping[str, ArraySpec]) -> list[str]:
    return [""]


def locate_arrays(
    files: Mapping[str, FileExtent], specs: Mapping[str, ArraySpec], location: str
) -> dict[str, tuple[str, int]]:
    offsets = {}
    with open_untrusted(files[""], location) as file:
        for name, spec in specs.items():
            array = h5py.h5o.open(file.id, name.encode()) if name in file else None
            if not isinstance(array, h5py.h5d.DatasetID):
                raise CcsnError(f"{location} lacks the array '{name}'.")
            if (array.dtype.str, array.shape) != spec:
                raise CcsnError(
                    f"{location}: '{name}' has type {array.dtype.str} and shape {array.shape}, but the manifest says "
                    f"{spec.dtype} and shape {spec.shape}."
                )
            offset = array.get_offset()
            if offset is None:
                raise CcsnError(f"{location}: '{name}' is chunked, compressed or unwritten; it must be contiguous.")
            offsets[name] = ("", offset)
    return offsets


def encode_files(specs: Mapping[str, ArraySpec], data: Mapping[str, memoryview]) -> dict[str, list[memoryview]]:
    """Return the file as a list of buffers, without copying the arrays.

    HDF5 can crash on a full disk, so it writes only to memory. Passing the arrays through h5py would copy them while
    holding the GIL, which serializes the threads of a build.
    """
    template = _build_file_template(tuple(specs.items()))
    return {"": [data[piece] if isinstance(piece, str) else memoryview(piece) for piece in template]}


@lru_cache(maxsize=16)
def _build_file_template(specs: tuple[tuple[str, ArraySpec], ...]) -> list[bytes | str]:
    """Return h5py's metadata bytes in file order, with each array's name at the offset allocated for its data."""
    buffer = _SparseFile(-1, sum(spec.nbytes + _METADATA_BYTES_PER_ARRAY for _, spec in specs), flags=mmap.MAP_PRIVATE)
    extents = []
    with h5py.File(buffer, "w") as file:
        for name, spec in specs:
            # These settings determine the file's bytes, and so the hashes that a repaired shard must match.
            storage = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            storage.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            array = file.create_dataset(name, spec.shape, spec.dtype, dcpl=storage, fill_time="never")
            extents.append((array.id.get_offset(), spec.nbytes, name))
    position = 0
    pieces: list[bytes | str] = []
    for offset, nbytes, name in sorted(extents):
        pieces += [buffer[position:offset], name]
        position = offset + nbytes
    return [*pieces, buffer[position : buffer.file_size]]


class _SparseFile(mmap.mmap):
    """An in-memory file for h5py, in which only written pages occupy memory."""

    file_size = 0

    def seek(self, position: int, whence: int = os.SEEK_SET) -> None:
        super().seek(position + (self.file_size if whence == os.SEEK_END else 0))

    def truncate(self, size: int) -> None:
        self.file_size = size
