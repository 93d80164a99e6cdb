"""HTTP downloads with retries. Proxies and credentials come from the environment, as `requests` defines it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import requests
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import check_size, write_atomically

ATTEMPT_COUNT = 8
BACKOFF = wait_exponential(multiplier=0.05)
STALL_TIMEOUT_S = 30.0
_MAX_RETRY_AFTER_S = 300.0
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_CHUNK_BYTES = 2**20


class HttpStatusError(CcsnError):
    """The server's last response had the error status `status_code`."""

    status_code = 0


def redact_url(url: str) -> str:
    """Return `url` without its credentials and query, for use in messages."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def read_url(url: str, limit_bytes: int, *, headers: Mapping[str, str] | None = None) -> bytes:
    """Return the body of a GET request. Failures raise CcsnError, as in `download_file`."""
    return _request_with_retries(url, b"".join, limit_bytes, headers)


def download_file(
    url: str, target_path: Path, *, limit_bytes: int, headers: Mapping[str, str] | None = None, durable: bool = True
) -> None:
    """Download `url` to `target_path` atomically.

    Dropped connections, stalls and transient statuses are retried, after the server's Retry-After if it sends one.
    There is no limit on the total time.

    Raises:
        HttpStatusError: the last response had an error status.
        CcsnError: the server cannot be reached, or the body exceeds `limit_bytes`.
    """

    def write_chunks(chunks: Iterable[bytes]) -> None:
        with write_atomically(target_path, durable=durable) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(chunks)

    _request_with_retries(url, write_chunks, limit_bytes, headers)


def limit_chunks(chunks: Iterable[bytes], limit_bytes: int, location: str) -> Iterator[bytes]:
    """Yield `chunks` until their total size exceeds `limit_bytes`, whatever size the server announced."""
    size_bytes = 0
    for chunk in chunks:
        size_bytes += len(chunk)
        check_size(size_bytes, limit_bytes, location)
        yield chunk


@cache
def _get_session(process_id: int) -> requests.Session:
    """Return the connection pool of one process. A forked child must not use its parent's sockets."""
    return requests.Session()


def _request_with_retries[T](
    url: str, consume: Callable[[Iterable[bytes]], T], limit_bytes: int, headers: Mapping[str, str] | None
) -> T:
    location = redact_url(url)

    def request_once() -> T:
        with _get_session(os.getpid()).get(url, headers=headers, stream=True, timeout=STALL_TIMEOUT_S) as response:
            response.raise_for_status()
            return consume(limit_chunks(response.iter_content(_CHUNK_BYTES), limit_bytes, location))

    retrying = Retrying(
        stop=stop_after_attempt(ATTEMPT_COUNT),
        wait=_compute_retry_delay_s,
        retry=retry_if_exception(_is_transient),
        reraise=True,
    )
    try:
        return retrying(request_once)
    except requests.RequestException as error:
        attempts = f" after {ATTEMPT_COUNT} attempts" if _is_transient(error) else ""
        if isinstance(error, requests.HTTPError) and (response := error.response) is not None:
            failure = HttpStatusError(
                f"Cannot read {location}{attempts}: HTTP {response.status_code} {response.reason}."
            )
            failure.status_code = response.status_code
            raise failure from None
        raise CcsnError(f"Cannot reach {location}{attempts}: {_describe_root_cause(error, url)}") from None


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in TRANSIENT_STATUSES
    transient = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
    return isinstance(error, transient)


def _compute_retry_delay_s(state: RetryCallState) -> float:
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    try:
        retry_after_s = 0.0 if response is None else Retry().get_retry_after(response) or 0.0
    except InvalidHeader:
        retry_after_s = 0.0
    return max(BACKOFF(state), min(retry_after_s, _MAX_RETRY_AFTER_S))


def _describe_root_cause(error: BaseException, url: str) -> str:
    """Return the innermost exception's message. The outer ones repeat the URL with its query."""
    via_proxy = " (through the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return f"{str(error).replace(url, redact_url(url)) or type(error).__name__}{via_proxy}."
