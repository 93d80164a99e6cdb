"""An S3 server (SeaweedFS) on loopback."""

import json
import shutil
import socket
from contextlib import contextmanager

import pytest

from tests.support import find_free_ports, skip_unless_required, start_process, wait_until


def make_s3_environment(endpoint_url):
    """Return the variables that direct every S3 client to `endpoint_url`, and to no other host."""
    return {
        "AWS_ENDPOINT_URL": endpoint_url,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def serve_s3(directory):
    """Serve the empty bucket `bucket` from `directory` and set the AWS_* variables. Yield an S3FileSystem."""
    import s3fs

    weed = shutil.which("weed") or skip_unless_required("needs SeaweedFS (`weed`, on conda-forge) on the PATH")
    directory.mkdir(parents=True, exist_ok=True)
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("master", "volume", "filer", "s3")
    port_names = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    ports = dict(zip(port_names, find_free_ports(len(port_names)), strict=True))
    flags = [
        *(f"-{name}={port}" for name, port in ports.items()),
        f"-dir={directory}",
        f"-s3.config={directory}/s3.json",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
    ]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

    with (
        pytest.MonkeyPatch.context() as patch,
        start_process(weed, "server", "-s3", *flags, cwd=directory, stderr=None),
    ):
        for name, value in make_s3_environment(f"http://127.0.0.1:{ports['s3.port']}").items():
            patch.setenv(name, value)
        wait_until(is_listening)
        filesystem = s3fs.S3FileSystem(skip_instance_cache=True)
        filesystem.mkdir("bucket")
        yield filesystem
