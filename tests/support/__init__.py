"""Helpers that several test folders share."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from ccsn_schema import open_dataset

PROGRAMS = Path(sys.executable).parent


def skip_unless_required(reason):
    """Skip a test that lacks a file or program; fail it if CCSN_REQUIRE_ALL_TESTS is set."""
    (pytest.fail if os.environ.get("CCSN_REQUIRE_ALL_TESTS") else pytest.skip)(reason)


def read_all_arrays(folder, **options):
    """Every array of every shard, in order."""
    data = open_dataset(folder, **options)
    return [data.read_shard(index) for index in range(len(data.shards))]


def assert_same_arrays(first, second):
    np.testing.assert_equal(read_all_arrays(first), read_all_arrays(second))


def hash_files(folder):
    """The hash of every file below a folder."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def recompute_hashes(folder, edit=lambda manifest: None):
    """Make all hashes fit the files again, as the author of a hostile dataset would, then edit the manifest."""

    def lines(prefix=""):
        hashes = sorted(hash_files(folder).items())
        return "".join(f"{sha}  {name}\n" for name, sha in hashes if name.startswith(prefix) and name != "SHA256SUMS")

    manifest = json.loads((folder / "manifest.json").read_text())
    for shard in (shard for part in manifest["parts"] for shard in part["shards"]):
        path = folder / shard["path"]
        content = path.read_bytes() if path.is_file() else lines(shard["path"]).encode()
        shard["sha256"] = hashlib.sha256(content).hexdigest()
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "SHA256SUMS").write_text(lines())


def flip_bit(path, position=-1000):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


def find_free_ports(count):
    """Return distinct ports: all are bound at the same time, since the kernel can assign a released port again."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def find_free_port():
    return find_free_ports(1)[0]


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


@contextmanager
def start_process(program, *arguments, **options):
    """Start a process, and kill it on exit. It receives SIGINT even in a shell's background job, which ignores it."""
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    defaults = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "text": True, "preexec_fn": restore_sigint}
    with subprocess.Popen([PROGRAMS / program, *map(str, arguments)], **defaults | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serve_http(folder, drop_every=0):
    """Serve a folder on loopback. Every `drop_every`th answer breaks off, before its headers or half way."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            turn, rest = divmod(len(requests), drop_every) if drop_every else (0, 1)
            if rest:
                super().do_GET()
            elif turn % 2 and (file := self.send_head()):
                with file:
                    content = file.read()
                    self.wfile.write(content[: len(content) // 2])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
