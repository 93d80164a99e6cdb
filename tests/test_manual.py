"""Every code block of the README, the manual and the model cards runs, in page order and at a reduced size."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import PROGRAMS, find_free_port, serve_http
from tests.support.manual import read_code_blocks, write_executable, write_wrappers

ROOT = Path(__file__).parents[1]
PAGES = {
    "README": ROOT / "README.md",
    **{path.stem: path for path in sorted(ROOT.glob("docs/*.md"))},
    **{f"card-{path.parent.name}": path for path in sorted(ROOT.glob("training/ccsn_training/weights/*/README.md"))},
}
LOOPBACK_SCHEDULER = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def replace_remote_services(text, directory, stack):
    """Start a loopback server for each remote service that `text` names, and return `text` with its address."""
    if "https://example.org/datasets" in text:
        url, _ = stack.enter_context(serve_http(directory / "data"))
        text = text.replace("https://example.org/datasets", url)
    if "s3://bucket" in text:
        from tests.support.servers.s3 import serve_s3

        (directory / "s3-server").mkdir()
        stack.enter_context(serve_s3(directory / "s3-server"))
    if "tcp://HOST:PORT" in text:
        from distributed import LocalCluster

        cluster = stack.enter_context(LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK_SCHEDULER))
        text = text.replace("tcp://HOST:PORT", cluster.scheduler_address).replace("/shared/", "shared/")
    return text.replace("SLURMCluster(", f"SLURMCluster(scheduler_options={LOOPBACK_SCHEDULER}, ")


@pytest.fixture(scope="module")
def wrapper_directory(tmp_path_factory):
    """Wrappers that reduce sizes, a mock Slurm, and a `make` that runs `demo` and checks other targets."""
    directory = tmp_path_factory.mktemp("bin")
    write_wrappers(directory)
    write_executable(directory / "sbatch", 'bash -n "$1" && echo "Submitted batch job 1"')
    write_executable(directory / "scancel", "")
    write_executable(
        directory / "make",
        f'PATH="{os.environ["PATH"]}"\n'
        f'[ "$1" = demo ] && exec make -f "{ROOT}/Makefile" --assume-old=install BIN="{directory}" demo\n'
        f'exec make -C "{ROOT}" --dry-run "$@"',
    )
    return directory


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if read_code_blocks(path)])
def test_code_blocks_run(page, wrapper_directory, catalog_dir, strain_dir, tmp_path):
    (tmp_path / "strain").symlink_to(strain_dir)
    search_path = os.pathsep.join(map(str, [wrapper_directory, PROGRAMS, os.environ["PATH"]]))
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {"PATH": search_path, "PET_MASTER_PORT": str(find_free_port()), "GLOO_SOCKET_IFNAME": loopback}
    for block in read_code_blocks(PAGES[page]):
        if block.file_name:
            (tmp_path / block.file_name).write_text(block.text)
            continue
        assert block.language in ("sh", "python", "text", "math"), f'Add a language or title="FILE" to:\n{block.text}'
        if block.language not in ("sh", "python"):
            continue
        with ExitStack() as stack:
            script = tmp_path / f"example.{'py' if block.language == 'python' else 'sh'}"
            script.write_text(re.sub(r"\bepochs=\d+", "epochs=1", replace_remote_services(block.text, tmp_path, stack)))
            result = subprocess.run(
                [*([sys.executable] if block.language == "python" else ["bash", "-e"]), script],
                cwd=tmp_path,
                env=os.environ | environment,
                input="\n",
                capture_output=True,
                text=True,
                timeout=600,
            )
        assert result.returncode == 0 and "Traceback" not in result.stderr, block.text + result.stdout + result.stderr
