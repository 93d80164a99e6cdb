"""A dataset directory in S3, or behind any other fsspec URL but HTTP."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from fsspec import url_to_fs
from tenacity import Retrying, retry_if_exception, stop_after_attempt

from ccsn_schema.storage.store import Buffers, RemoteStore
from ccsn_schema.utils import http
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.errors import CcsnError

_CHUNK_BYTES = 2**22
_REMOVE_THREAD_COUNT = 16
_CONFLICT, _PRECONDITION_FAILED, _NOT_IMPLEMENTED = 409, 412, 501
_PASSED_THROUGH = (CcsnError, FileExistsError, FileNotFoundError)


class FsspecStore(RemoteStore):
    """Each request is retried after a transient failure. An object is written atomically and durably."""

    def __init__(self, url: str, storage_options: dict[str, Any]) -> None:
        self._url = url.rstrip("/")
        self._storage_options = {"use_listings_cache": False, **storage_options}
        try:
            self.location = http.redact_url(self._url) if "@" in url else self._url
            url_to_fs(self._url, **self._storage_options)
        except (ValueError, ImportError) as error:
            raise CcsnError(f"Cannot open {url}: {error}") from None

    def read(self, name: str, limit_bytes: int) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._request(name, lambda filesystem, path: b"".join(_stream_file(filesystem, path, limit_bytes)))
        return None

    def download(self, name: str, target_path: Path, limit_bytes: int) -> None:
        def copy_file(filesystem: Any, path: str) -> None:
            with target_path.open("wb") as file:
                file.writelines(_stream_file(filesystem, path, limit_bytes))

        target_path.parent.mkdir(parents=True, exist_ok=True)
        self._request(name, copy_file)

    def list_names(self, directory: str = "") -> list[str]:
        try:
            paths = self._request(directory, lambda filesystem, path: filesystem.ls(path, detail=False))
        except FileNotFoundError:
            return []
        return [path.rsplit("/", 1)[-1] for path in paths if not path.endswith("/")]

    def write(self, name: str, buffers: Buffers, *, exclusive: bool = False, durable: bool = False) -> None:
        content = b"".join(buffers)
        if exclusive:
            self._request(name, partial(_create_file, content=content))
        else:
            self._request(name, lambda filesystem, path: filesystem.pipe_file(path, content))

    def remove(self, names: Iterable[str]) -> None:
        def remove_file(name: str) -> None:
            with suppress(FileNotFoundError):  # `rm` would expand [, * and ? in the URL, and match other datasets
                self._request(name, lambda filesystem, path: filesystem.rm_file(path))

        list(prefetch_map(remove_file, names, _REMOVE_THREAD_COUNT))

    def lock(self) -> AbstractContextManager[None]:
        """Object stores have no locks. The exclusive write of build.json excludes a different build."""
        return nullcontext()

    def _request[T](self, name: str, action: Callable[[Any, str], T]) -> T:
        """Run `action(filesystem, path)`. The file system is looked up each time, because a fork must not share it."""
        filesystem, root = url_to_fs(self._url, **self._storage_options)
        retrying = Retrying(
            stop=stop_after_attempt(http.ATTEMPT_COUNT),
            wait=http.BACKOFF,
            retry=retry_if_exception(_is_transient),
            reraise=True,
        )
        try:
            return retrying(action, filesystem, f"{root}/{name}")
        except _PASSED_THROUGH:
            raise
        except Exception as error:  # each backend has its own exception types
            attempts = f" after {http.ATTEMPT_COUNT} attempts" if _is_transient(error) else ""
            status_code = _get_status_code(error)
            cause = f"HTTP {status_code}: {error.__cause__}" if status_code else repr(error)
            raise CcsnError(f"Cannot access {self.location}/{name}{attempts}: {cause}") from None


def _stream_file(filesystem: Any, path: str, limit_bytes: int) -> Iterator[bytes]:
    with filesystem.open(path, "rb", cache_type="none") as file:
        yield from http.limit_chunks(iter(partial(file.read, _CHUNK_BYTES), b""), limit_bytes, path)


def _create_file(filesystem: Any, path: str, content: bytes) -> None:
    """Write `path` unless it exists with other content. Equal content is accepted, since a retry finds its own."""
    try:
        filesystem.pipe_file(path, content, mode="create")
    except OSError as error:
        status_code = _get_status_code(error)
        if not isinstance(error, FileExistsError) and status_code not in (_PRECONDITION_FAILED, _NOT_IMPLEMENTED):
            raise
        if not filesystem.exists(path):  # the server does not implement conditional writes
            filesystem.pipe_file(path, content)
        if filesystem.cat_file(path) != content:
            raise FileExistsError(path) from None


def _get_status_code(error: BaseException) -> int | None:
    """Return the HTTP status of the botocore error that s3fs translated into `error`."""
    response = getattr(error.__cause__, "response", None)
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None


def _is_transient(error: BaseException) -> bool:
    if status_code := _get_status_code(error):
        return status_code in (*http.TRANSIENT_STATUSES, _CONFLICT)
    return isinstance(error, Exception) and not isinstance(error, (*_PASSED_THROUGH, PermissionError))
