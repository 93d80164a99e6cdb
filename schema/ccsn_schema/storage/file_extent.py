"""A byte range of a local file: a whole file, or an uncompressed member of an archive."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_BLOCK_BYTES = 2**20


class FileExtent(NamedTuple):
    path: Path
    offset: int
    size_bytes: int

    def open(self) -> io.BufferedReader:
        """Return a stream of these bytes alone, whose position 0 is `offset`."""
        return io.BufferedReader(_ExtentStream(self))

    def read_blocks(self) -> Iterator[memoryview]:
        """Yield these bytes in blocks that fit the CPU cache. Each block overwrites the one before."""
        buffer = memoryview(bytearray(min(self.size_bytes, _BLOCK_BYTES)))
        with self.open() as stream:
            while byte_count := stream.readinto(buffer):
                yield buffer[:byte_count]


class _ExtentStream(io.RawIOBase):
    def __init__(self, extent: FileExtent) -> None:
        self._extent, self._position = extent, 0
        self._descriptor = os.open(extent.path, os.O_RDONLY)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._extent.size_bytes}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(0, self._extent.size_bytes - self._position)]
        byte_count = os.preadv(self._descriptor, [target], self._extent.offset + self._position) if target else 0
        self._position += byte_count
        return byte_count

    def close(self) -> None:
        if not self.closed and hasattr(self, "_descriptor"):  # a failed __init__ is also finalized
            os.close(self._descriptor)
        super().close()
