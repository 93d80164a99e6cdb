"""A size-limited local cache of remote shards, which several processes may share."""

import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ccsn_schema.storage.local_store import LocalStore
from ccsn_schema.storage.shard import ShardLayout, ShardReader
from ccsn_schema.storage.store import RemoteStore
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import get_cache_directory
from ccsn_schema.utils.hashing import compute_sha256

_DEFAULT_LIMIT_GB = 20.0
_DOWNLOAD_ATTEMPT_COUNT = 3
_DOWNLOAD_PREFIX = ".ccsn-download-"
_DOWNLOAD_EXPIRY_S = 86_400
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}-(?P<size_bytes>[0-9]+)")


def get_limit_gb() -> float:
    setting = os.environ.get("CCSN_CACHE_GB") or _DEFAULT_LIMIT_GB
    try:
        return float(setting)
    except ValueError:
        raise CcsnError(f"CCSN_CACHE_GB is {setting!r}, but must be a number of gigabytes.") from None


def fetch_shard(store: RemoteStore, layout: ShardLayout, sha256: str, *, refresh: bool) -> ShardReader:
    """Open the cached copy of a shard, after downloading it if it is absent or corrupt. The hash is always verified."""
    location = f"{store.location}/{layout.path}"
    root = get_cache_directory() / "shards"
    entry = root / f"{compute_sha256([sha256.encode(), layout.path.encode()])}-{layout.array_bytes}"
    if refresh:
        shutil.rmtree(entry, ignore_errors=True)
    for _ in range(_DOWNLOAD_ATTEMPT_COUNT):
        with suppress(CcsnError, FileNotFoundError):
            os.utime(entry)
            return layout.open(LocalStore(entry), sha256, location)
        shutil.rmtree(entry, ignore_errors=True)
        _evict_entries(entry, layout.array_bytes)
        with tempfile.TemporaryDirectory(dir=root, prefix=_DOWNLOAD_PREFIX) as directory:
            _download_shard(store, layout, Path(directory) / "entry", location)
            with suppress(OSError):  # another process has created the entry
                (Path(directory) / "entry").rename(entry)
        _evict_entries(entry, layout.array_bytes)  # concurrent downloads may have used the same free space
    return layout.open(LocalStore(entry), sha256, location)


def _download_shard(store: RemoteStore, layout: ShardLayout, directory: Path, location: str) -> None:
    for name in layout.files:
        try:
            store.download(name, directory / name, layout.limit_bytes)
        except FileNotFoundError:
            raise layout.make_missing_file_error(name, location) from None


def _evict_entries(new_entry: Path, size_bytes: int) -> None:
    """Delete expired downloads, and the least recently opened entries until `new_entry` fits. Other files are kept."""
    free_bytes = get_limit_gb() * 1e9 - size_bytes
    new_entry.parent.mkdir(parents=True, exist_ok=True)
    entries = []
    for entry in set(new_entry.parent.iterdir()) - {new_entry}:
        with suppress(FileNotFoundError):
            entries.append((entry.stat().st_mtime, entry))
    for opened_at, entry in sorted(entries, reverse=True):
        if match := _ENTRY_NAME.fullmatch(entry.name):
            free_bytes -= int(match["size_bytes"])
            is_expired = free_bytes < 0
        else:
            is_expired = entry.name.startswith(_DOWNLOAD_PREFIX) and opened_at < time.time() - _DOWNLOAD_EXPIRY_S
        if is_expired:
            shutil.rmtree(entry, ignore_errors=True)
