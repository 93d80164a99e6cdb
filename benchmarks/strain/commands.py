"""Conditioning, `datagen strain` and the search, small and large, as a command and as a call in a running interpreter.

Usage: python -m benchmarks.strain.commands [SMALL_S LARGE_S]

The strain is H1 and L1 at 4096 Hz, and the files are in memory. A command's time includes its start-up, and that of
`search run` its page. Conditioning has no command of its own, so a script that reads and whitens stands in for one.
"""

import shutil
import sys
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.strain.mock_searches import run_quietly
from ccsn_datagen.cli.strain import write_strain
from ccsn_schema.utils.console import format_size, print_table
from ccsn_search import run_search
from ccsn_signal import read_strain, whiten_strain

RECIPE = "test1", "--set=detectors=[H1, L1]", "--set=noise_curves=aLIGOZeroDetHighPower"
STRAIN_OPTIONS = {
    "noise": (),
    "a signal every 10 s": ("--inject-every=10s",),
    "also a blip every 60 s": ("--inject-every=10s", "--set=parts.glitch=1"),
}
BACKGROUNDS = ("0s", "30d")
WARM_UP_S = 32
CONDITIONING_SCRIPT = "import sys; from ccsn_signal import *; whiten_strain(read_strain(sys.argv[1]))"


def list_jobs(duration_s, strain_directory, output_directory):
    """Yield each job's name, its command line, and a function that does the same work."""
    for name, options in STRAIN_OPTIONS.items():
        arguments = *RECIPE, f"--duration={duration_s}s", *options, "--out", output_directory
        command = "datagen", "strain", *arguments
        yield f"datagen strain: {name}", command, lambda arguments=arguments: run_quietly(write_strain, *arguments)
    command = "python", "-c", CONDITIONING_SCRIPT, strain_directory
    yield "conditioning", command, lambda: whiten_strain(read_strain(strain_directory))
    for background in BACKGROUNDS:
        options = {"background": background, "device": "cpu"}
        command = (
            "search",
            "run",
            strain_directory,
            "--out",
            output_directory,
            *(f"--{k}={v}" for k, v in options.items()),
        )
        yield f"search run --background {background}", command, lambda own=options: run_search(strain_directory, **own)


def measure_jobs(duration_s, is_warm_up=False):
    rows = []
    with harness.in_memory() as directory:
        strain_directory, output_directory = Path(directory, "strain"), Path(directory, "out")
        run_quietly(write_strain, *RECIPE, f"--duration={duration_s}s", "--out", strain_directory)
        for name, command, function in list_jobs(duration_s, strain_directory, output_directory):
            start_s, start_cpu_s = time.perf_counter(), time.process_time()
            function()
            times_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
            shutil.rmtree(output_directory, ignore_errors=True)
            if not is_warm_up:
                measured = harness.measure(*command)
                shutil.rmtree(output_directory, ignore_errors=True)
                cells = (f"{time_s:.2f}" for time_s in (*times_s, measured.wall_s, measured.cpu_s))
                rows.append((name, f"{duration_s:,}", *cells, format_size(measured.peak_bytes)))
    return rows


def main(durations_s):
    print(harness.hardware())
    measure_jobs(WARM_UP_S, is_warm_up=True)
    rows = [row for duration_s in durations_s for row in measure_jobs(duration_s)]
    header = "job", "strain (s)", "Python: wall (s)", "CPU (s)", "command: wall (s)", "CPU (s)", "peak memory"
    print_table(header, sorted(rows, key=lambda row: row[0]))


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [64, 7200])
