"""Strain files and merger times from the Gravitational Wave Open Science Center (GWOSC), cached on the disk.

$GWOSC_SERVER_URL names another server, as it does for the `gwosc` package.
"""

import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from gwosc.api import DEFAULT_URL
from gwosc.api.v2 import fetch_event_versions
from gwosc.locate import get_run_urls
from requests import RequestException
from tenacity import RetryError

from ccsn_schema.utils.console import show_progress
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import get_cache_directory, write_atomically
from ccsn_schema.utils.http import download_file
from ccsn_signal.strain.segments import Segment, merge_segments, to_tuples

_MAX_FILE_BYTES = 2**31
_MAX_SPAN_S = 400 * 86400
_MERGER_WINDOW_S = (-2.0, 1.0)  # around the merger; a lighter binary's earlier inspiral is too weak to resemble a burst


def download_gwosc_strain(
    detectors: Sequence[str], start_gps: float, end_gps: float, sample_rate_hz: int = 4096
) -> list[Path]:
    """The GWOSC files that overlap [start_gps, end_gps), downloaded unless they are cached. A file lasts 4096 s."""
    start, end = _round_span(start_gps, end_gps)
    urls = []
    for detector in detectors:

        def list_urls(detector: str = detector) -> list[str]:
            if found := get_run_urls(None, detector, start, end, sample_rate=sample_rate_hz, host=_get_host()):
                return found
            raise CcsnError(f"GWOSC has no {detector} strain at {sample_rate_hz} Hz from GPS {start} to {end}.")

        urls += _query_with_cache(f"files-{detector}-{sample_rate_hz}-{start}-{end}", list_urls)
    paths = {_get_directory() / PurePosixPath(urlsplit(url).path).name: url for url in urls}
    missing = [path for path in paths if not path.is_file()]
    with show_progress("Downloading from GWOSC", len(missing), "files") as advance:
        for path in missing:
            download_file(paths[path], path, limit_bytes=_MAX_FILE_BYTES)
            advance(1)
    return sorted(paths)


def fetch_merger_segments(start_gps: float, end_gps: float) -> list[Segment]:
    """An interval around each event of GWOSC's catalogues in [start_gps, end_gps), for use as a veto."""
    start, end = _round_span(start_gps, end_gps)
    before_s, after_s = _MERGER_WINDOW_S
    span = (math.floor(start - after_s), math.ceil(end - before_s))
    times = _query_with_cache(
        f"events-{start}-{end}",
        lambda: [event["gps"] for event in fetch_event_versions(segment=span, host=_get_host())],
    )
    return to_tuples(merge_segments((gps + before_s, gps + after_s) for gps in times))


def _get_host() -> str:
    return os.environ.get("GWOSC_SERVER_URL") or DEFAULT_URL


def _get_directory() -> Path:
    return get_cache_directory() / "gwosc"


def _round_span(start_gps: float, end_gps: float) -> tuple[int, int]:
    if not 0 <= start_gps < end_gps <= start_gps + _MAX_SPAN_S:
        raise CcsnError(
            f"A GWOSC span is two rising GPS times at most {_MAX_SPAN_S // 86400} days apart; "
            f"found {start_gps:.0f} and {end_gps:.0f}."
        )
    return math.floor(start_gps), math.ceil(end_gps)


def _query_with_cache(key: str, query: Callable[[], list[Any]]) -> list[Any]:
    """The first answer is kept, so that a later run needs no network and gives the same result."""
    path = _get_directory() / f"{key}.json"
    if not path.is_file():
        try:
            answer = query()  # the gwosc package retries timeouts and transient statuses
        except (RequestException, RetryError) as error:
            raise CcsnError(
                f"Cannot query GWOSC: {error}\nWithout a network, download the files elsewhere and give their paths."
            ) from error
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(answer))
    return json.loads(path.read_text())
