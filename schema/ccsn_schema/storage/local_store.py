"""A dataset directory on a local or network file system."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ccsn_schema.format import constants
from ccsn_schema.storage.file_extent import FileExtent
from ccsn_schema.storage.store import Buffers, SeekableStore
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import lock_directory, sync_to_disk, write_atomically
from ccsn_schema.utils.output_paths import check_free_space, check_output_directory


class LocalStore(SeekableStore):
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self.root = root.resolve()

    def resolve_path(self, name: str) -> Path:
        """Return the file's real path. A symbolic link that leaves the directory is rejected."""
        path = (self.root / name).resolve()
        if not path.is_relative_to(self.root):
            raise CcsnError(f"{self.location}/{name} is refused: it is a link that leads outside the dataset.")
        return path

    def get_extent(self, name: str) -> FileExtent | None:
        path = self.resolve_path(name)
        return FileExtent(path, 0, path.stat().st_size) if path.is_file() else None

    def list_names(self, directory: str = "") -> list[str]:
        path = self.resolve_path(directory)
        return [entry.name for entry in path.iterdir()] if path.is_dir() else []

    def write(self, name: str, buffers: Buffers, *, exclusive: bool = False, durable: bool = False) -> None:
        path, scratch_directory = self.resolve_path(name), self.resolve_path(constants.SCRATCH)
        if exclusive and path.exists():  # `lock` excludes other writers between this test and the write
            raise FileExistsError(name)
        try:
            scratch_directory.mkdir(parents=True, exist_ok=True)
            with (
                write_atomically(path, durable=durable, temporary_directory=scratch_directory) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                file.writelines(buffers)
        except OSError as error:
            raise CcsnError(
                f"Cannot write {self.location}/{name}: {error.strerror}. Fix that and run the command again to resume."
            ) from None

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):  # it is absent, or holds a user's files
            (self.root / constants.SCRATCH).rmdir()

    @contextmanager
    def lock(self) -> Iterator[None]:
        is_new = not self.root.exists()
        if is_new:
            check_output_directory(self.root)
            self.root.mkdir(parents=True, exist_ok=True)
        try:
            with lock_directory(self.root):
                yield
        finally:
            if is_new:
                with suppress(OSError):  # it is not empty
                    self.root.rmdir()

    def sync_to_disk(self, names: Iterable[str]) -> None:
        paths = [self.root / name for name in names]
        for path in (*paths, *{path.parent for path in paths}):
            sync_to_disk(path)

    def check_free_space(self, required_bytes: int) -> None:
        check_free_space(self.root, required_bytes, "Free some, lower --rows, or choose another --out.")
