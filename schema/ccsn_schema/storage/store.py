"""The interface to a dataset's directory, wherever it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NoReturn

from ccsn_schema.storage.file_extent import FileExtent
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import check_size

Buffers = Sequence[bytes | memoryview]


class Store(ABC):
    """A directory whose files are named by relative paths. The defaults are those of a read-only store.

    Attributes:
        location: the path or URL for messages, without credentials.
    """

    location: str

    @abstractmethod
    def read(self, name: str, limit_bytes: int) -> bytes | None:
        """Return the content of a file, or None if it does not exist."""

    def list_names(self, directory: str = "") -> list[str]:
        """Return the names of the entries in `directory`; none if it does not exist or cannot be listed."""
        return []

    def write(self, name: str, buffers: Buffers, *, exclusive: bool = False, durable: bool = False) -> None:
        """Write a file atomically. With `exclusive`, raise FileExistsError instead of replacing one."""
        self._reject_write()

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of these files that exist, and the scratch directory if it is then empty."""
        self._reject_write()

    def lock(self) -> AbstractContextManager[None]:
        """Exclude other writers, where the store supports it."""
        self._reject_write()

    def sync_to_disk(self, names: Iterable[str]) -> None:  # noqa: B027
        """Make written files durable, where `write` alone does not."""

    def check_free_space(self, required_bytes: int) -> None:  # noqa: B027
        """Raise CcsnError if the store is known to have less free space."""

    def _reject_write(self) -> NoReturn:
        raise CcsnError(f"Cannot write to {self.location}: it is read-only. Use a directory or an s3:// URL.")


class SeekableStore(Store):
    """A store whose shards are read in place."""

    @abstractmethod
    def get_extent(self, name: str) -> FileExtent | None:
        """Return where a file's bytes are, or None if it does not exist."""

    def read(self, name: str, limit_bytes: int) -> bytes | None:
        if (extent := self.get_extent(name)) is None:
            return None
        check_size(extent.size_bytes, limit_bytes, f"{self.location}/{name}")
        with extent.open() as stream:
            return stream.read(extent.size_bytes)


class RemoteStore(Store):
    """A store whose shards are read through the shard cache."""

    @abstractmethod
    def download(self, name: str, target_path: Path, limit_bytes: int) -> None:
        """Copy a file to a local path, or raise FileNotFoundError."""


def open_store(location: str | PathLike[str], storage_options: dict[str, Any] | None = None) -> Store:
    """Open a directory, a zip archive or a URL. Only the backend that it needs is imported."""
    text = fspath(location).removeprefix("file://")
    if "://" in text and "::" not in text and text.partition("?")[0].lower().endswith(".zip"):
        raise CcsnError("A zip archive is read from a local disk only. Download it first.")
    if text.lower().startswith(("http://", "https://")):
        from ccsn_schema.storage.http_store import HttpStore

        return HttpStore(text, storage_options or {})
    if "://" in text:
        from ccsn_schema.storage.fsspec_store import FsspecStore

        return FsspecStore(text, storage_options or {})
    path = Path(text).expanduser()
    if path.is_file():
        from ccsn_schema.storage.zip_store import ZipStore

        return ZipStore(path)
    from ccsn_schema.storage.local_store import LocalStore

    return LocalStore(path)
