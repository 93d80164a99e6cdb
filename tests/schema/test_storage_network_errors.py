"""HTTP and S3 failures are retried if they are transient, and otherwise reported with their real cause."""

import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

from ccsn_schema import CcsnError, open_dataset
from tests.support.servers.http_servers import handle_s3_request, serve_function
from tests.support.servers.s3 import make_s3_environment

DATASET = Path(__file__).parents[1] / "stored/format-1/dataset"
SHARD = "/noise/00000.h5"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CCSN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/shards"


@pytest.fixture
def delays_s(monkeypatch):
    """The retry delays, which are recorded instead of slept."""
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    return delays


def assert_reads_dataset(url, **options):
    expected = open_dataset(DATASET).read("strain", range(6))
    np.testing.assert_array_equal(open_dataset(url, **options).read("strain", range(6)), expected)


@pytest.mark.parametrize("status", [503, 429, None])
def test_transient_failures_are_retried_after_the_requested_delay(status, delays_s):
    failures = []

    def handle_request(handler):
        if handler.path == SHARD and len(failures) < (2 if status else 5):
            failures.append(status)
            if status:  # otherwise the connection closes without a response
                handler.reply(status, headers={"Retry-After": 7})
        else:
            handler.reply_with_file(DATASET)

    with serve_function(handle_request) as url:
        assert_reads_dataset(url)
    assert delays_s == ([7, 7] if status else [0.05, 0.1, 0.2, 0.4, 0.8])


@pytest.mark.parametrize(("status", "retry_count"), [(401, 0), (403, 0), (503, 7)])
def test_error_names_the_status_but_not_the_token(status, retry_count, delays_s):
    with serve_function(lambda handler: handler.reply(status)) as url, pytest.raises(CcsnError) as error:
        open_dataset(f"{url}/data?token=secret")
    assert f"HTTP {status}" in str(error.value) and "secret" not in str(error.value)
    assert len(delays_s) == retry_count


def test_closed_connections_give_one_message_without_the_token(delays_s):
    with serve_function(lambda handler: None) as url, pytest.raises(CcsnError, match="after 8 attempts") as error:
        open_dataset(f"{url}/data?token=secret")
    assert "secret" not in str(error.value)


def test_query_and_headers_are_sent_for_every_file(run):
    def handle_request(handler):
        is_authorized = urlsplit(handler.path).query == "token=a%2Fb" or handler.headers["Authorization"] == "Bearer c"
        handler.reply_with_file(DATASET) if is_authorized else handler.reply(403)

    with serve_function(handle_request) as url:
        output = run("datagen", "verify", f"{url}/?token=a%2Fb").stdout
        assert "6 rows" in output
        assert_reads_dataset(url, storage_options={"headers": {"Authorization": "Bearer c"}})
        with pytest.raises(CcsnError, match="'anon'"):
            open_dataset(url, storage_options={"anon": True})


def test_http_proxy_is_used(monkeypatch):
    with (
        serve_function(lambda handler: handler.reply(403)) as url,
        serve_function(lambda handler: handler.reply_with_file(DATASET)) as proxy_url,
    ):
        monkeypatch.setenv("http_proxy", proxy_url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert_reads_dataset(url)


def test_timeout_applies_to_stalls_and_not_to_the_whole_download(monkeypatch, tmp_path):
    from ccsn_schema.utils import http

    monkeypatch.setattr(http, "STALL_TIMEOUT_S", 1.0)
    requests = []

    def handle_request(handler):
        requests.append(handler.path)
        handler.reply(200, headers={"Content-Length": 100})
        if len(requests) == 1:
            handler.rfile.read(1)  # stall until the client disconnects
            return
        for _ in range(100):
            handler.wfile.write(b"x")
            time.sleep(0.015)

    with serve_function(handle_request) as url:
        http.download_file(url, tmp_path / "file", limit_bytes=100)
    assert (tmp_path / "file").read_bytes() == b"x" * 100 and len(requests) >= 2


def test_oversized_download_leaves_no_file(tmp_path):
    from ccsn_schema.utils.http import download_file

    with serve_function(lambda handler: handler.reply(200, b"x" * 101)) as url, pytest.raises(CcsnError, match="limit"):
        download_file(url, tmp_path / "file", limit_bytes=100)
    assert not list(tmp_path.iterdir())


def test_foreign_files_in_the_shard_cache_are_kept(cache_directory, monkeypatch):
    monkeypatch.setenv("CCSN_CACHE_GB", "0")
    foreign_paths = [cache_directory / name for name in ("notes.txt", "results-2026/table.csv", ".git/config")]
    for path in foreign_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    with serve_function(lambda handler: handler.reply_with_file(DATASET)) as url:
        assert_reads_dataset(url)
    assert [path.read_text() for path in foreign_paths] == ["mine"] * 3


def convert_to_s3(run, objects, conditional_put, ok):
    with serve_function(lambda handler: handle_s3_request(handler, objects, conditional_put)) as url:
        arguments = ("convert", DATASET, "--format=hdf5", "--out=s3://bucket/data")
        return run("datagen", *arguments, ok=ok, env=make_s3_environment(url))


def test_s3_server_without_conditional_writes_receives_the_dataset(run):
    objects = {}
    convert_to_s3(run, objects, lambda key: (501, "NotImplemented"), ok=True)
    assert objects[f"data{SHARD}"] == (DATASET / SHARD[1:]).read_bytes()
    assert "data/manifest.json" in objects and not [key for key in objects if "build" in key]


def test_s3_bare_412_names_the_concurrent_build(run):
    objects = {}

    def lose_race(key):
        objects[key] = b"another plan"
        return 412, "PreconditionFailed"

    assert "Another process is writing" in convert_to_s3(run, objects, lose_race, ok=False).stderr
    assert objects == {"data/build.json": b"another plan"}


def test_s3_denied_write_names_the_status(run):
    message = convert_to_s3(run, {}, lambda key: (403, "AccessDenied"), ok=False).stderr
    assert "s3://bucket/data/build.json: HTTP 403" in message and "AccessDenied" in message
