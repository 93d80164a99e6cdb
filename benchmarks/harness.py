"""Timing whole commands, each in a process of its own."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

PROGRAMS = Path(sys.executable).parent

# A child inherits its parent's peak memory, so a small process stands between the benchmark and the command.
_LAUNCHER = """
import json, os, sys, time
cores = int(sys.argv[1])
if cores:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
print()
print(json.dumps([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024]))
sys.exit(bool(status))
"""


class Measured(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_bytes: int  # of the largest process
    stdout: str


def measure(program: str | Path, *arguments: object, cores: int = 0, env: dict[str, str] | None = None) -> Measured:
    """Run an installed program (`python` is one), on `cores` cores if that is given. It must succeed."""
    command = [sys.executable, "-Sc", _LAUNCHER, str(cores), str(PROGRAMS / program), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    if result.returncode:
        sys.exit(f"{' '.join(command[4:])} failed:\n{result.stdout}{result.stderr}")
    stdout, _, figures = result.stdout.rstrip().rpartition("\n")
    return Measured(*json.loads(figures), stdout)


def in_memory() -> tempfile.TemporaryDirectory[str]:
    """A scratch folder that takes the disk out of a measurement."""
    return tempfile.TemporaryDirectory(dir="/dev/shm")


def hardware() -> str:
    model = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    return f"{model.partition(': ')[2]}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}"
