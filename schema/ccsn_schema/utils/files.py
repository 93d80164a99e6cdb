"""Local files: atomic replacement, size limits, directory locks and the cache directory."""

import errno
import hashlib
import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.output_paths import LOCK_PREFIX

if TYPE_CHECKING:
    from filelock import BaseFileLock

log = logging.getLogger(__name__)

LEASE_DURATION_S = 30.0
_FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def get_cache_directory() -> Path:
    """Return the directory for files that can be computed or downloaded again: $CCSN_CACHE_DIR, or the user's cache."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("CCSN_CACHE_DIR") or user_cache_path("ccsn-forge")).expanduser()


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_size(size_bytes: int, limit_bytes: int, location: str) -> None:
    if size_bytes > limit_bytes:
        raise CcsnError(f"{location} is refused: it is larger than its limit of {limit_bytes:,} bytes.")


def sync_to_disk(path: Path) -> None:
    """Call fsync on a file or directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def write_atomically(path: Path, *, durable: bool = True, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` on success, so that `path` is never incomplete.

    Args:
        durable: call fsync before the rename.
        temporary_directory: must be on the same file system as `path`; by default, the parent of `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = (temporary_directory or path.parent) / f".{path.name}.{secrets.token_hex(6)}.tmp"
    try:
        yield temporary_path
        if durable:
            sync_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def is_temporary_name(name: str) -> bool:
    """Whether `name` has the form of the temporary files of `write_atomically`."""
    return re.fullmatch(r"\..+\.[0-9a-f]{12}\.tmp", name) is not None


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other writers from `directory`, or raise CcsnError. A killed process does not keep the lock."""
    from filelock import Timeout

    lock_path = directory / f"{LOCK_PREFIX}lock"
    try:
        lock = _acquire_lock(lock_path)
    except Timeout:
        raise CcsnError(f"Another process is writing to {directory}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise CcsnError(f"Cannot write to {directory}: {error.strerror}. Choose another --out.") from None
    try:
        yield
    finally:
        lock_path.unlink(missing_ok=True)
        lock.release()


def _acquire_lock(lock_path: Path) -> "BaseFileLock":
    """Use flock, or a lease on file systems that lack it (Lustre, some NFS mounts).

    The holder renews its lease on a thread. A process on any host takes over one that is not renewed in time.
    """
    from filelock import FileLock, SoftFileLease

    lock: BaseFileLock = FileLock(lock_path, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED_ERRNOS:
            raise
        lease_path = lock_path.with_suffix(".lease")
        if lease_path.exists():
            log.warning("Waiting up to %g s for the lock on %s to expire.", LEASE_DURATION_S, lock_path.parent)
        lock = SoftFileLease(lease_path, lease_duration=LEASE_DURATION_S, timeout=1.5 * LEASE_DURATION_S)
        lock.acquire()
    return lock
