"""Checks that a command runs on its output path before it starts any work."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ccsn_schema.utils.console import format_size
from ccsn_schema.utils.errors import CcsnError

LOCK_PREFIX = ".ccsn-forge."
_SYSTEM_NAMES = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", ".directory", "lost+found"})


def exclude_system_files(names: Iterable[str]) -> list[str]:
    """Return `names`, sorted, without our lock files and the entries that operating systems create on their own."""
    return sorted(name for name in names if name not in _SYSTEM_NAMES and not name.startswith(("._", LOCK_PREFIX)))


def list_user_files(directory: Path) -> list[str]:
    """Return the names of the entries that make `directory` non-empty; none if it does not exist."""
    return exclude_system_files(path.name for path in directory.iterdir()) if directory.is_dir() else []


def find_existing_ancestor(path: Path) -> Path:
    """Return `path` if it exists, or else its nearest parent that does."""
    path = path.absolute()
    return next(candidate for candidate in (path, *path.parents) if os.path.lexists(candidate))


def check_output_directory(directory: Path) -> None:
    """Raise CcsnError unless files can be created in `directory`, which need not exist. Nothing is left behind."""
    ancestor = find_existing_ancestor(directory)
    if not ancestor.is_dir():
        raise CcsnError(f"Cannot write to {directory}: {ancestor} is not a directory.")
    try:
        tempfile.TemporaryFile(dir=ancestor).close()  # os.access is wrong on network file systems and for root
    except OSError as error:
        raise CcsnError(f"Cannot write to {directory}: {error.strerror}. Choose another output path.") from None


def check_free_space(directory: Path, required_bytes: int, advice: str) -> None:
    free_bytes = shutil.disk_usage(find_existing_ancestor(directory)).free
    if required_bytes > free_bytes:
        raise CcsnError(
            f"The output needs {format_size(required_bytes)} of disk space, but {directory} has only "
            f"{format_size(free_bytes)} free. {advice}"
        )


def check_output_file(path: Path, *, overwrite: bool = False, overwrite_option: str = "--overwrite") -> None:
    """Raise CcsnError unless `path` can be written. An existing file needs `overwrite`."""
    if path.is_dir():
        raise CcsnError(f"Cannot write {path}: it is a directory.")
    if os.path.lexists(path) and not overwrite:
        raise CcsnError(f"{path} exists. Choose another name, or pass {overwrite_option}.")
    check_output_directory(path.parent)
