"""Time and memory of loading waveform families, each case in a fresh process.

Usage: python -m benchmarks.catalogs
The six downloadable families are measured only if their files are in the catalogue directory.
"""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from ccsn_datagen.catalogs.store import (
    get_catalog_directory,
    list_downloadable_families,
    list_pinned_files,
    list_present_files,
)
from ccsn_schema.utils.console import print_table

ROW_COUNT = 4000


def measure_load(families, pattern):
    """Return the waveform count, wall seconds, CPU seconds and peak bytes, including the loader's imports."""
    wall, cpu = time.perf_counter(), time.process_time()
    from ccsn_datagen.catalogs.load import load_family
    from ccsn_datagen.catalogs.waveform import CropSettings
    from ccsn_datagen.config.catalog.spec import CatalogSpec

    layout = {"mechanism": "neutrino", "columns": ["time", "hplus", "hcross"], "time_unit": "s", "strain_unit": "cm"}
    declared = {"mine": CatalogSpec(files=pattern, **layout)}
    waveforms = [
        waveform for name in families for waveform in load_family(name, declared, CropSettings(4096, 1, 0.2, 0.2))
    ]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return len(waveforms), time.perf_counter() - wall, time.process_time() - cpu, peak


def write_family(directory, count):
    import numpy as np

    directory.mkdir()
    times_s = np.arange(ROW_COUNT) / 10_000
    for index in range(count):
        phase = 2 * np.pi * (200 + index / 4) * times_s
        np.savetxt(directory / f"{index}.dat", np.c_[times_s, 5 * np.cos(phase), 5 * np.sin(phase)], fmt="%.7e")


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_case(case, families, pattern="*"):
    for cache in ("cold", "warm"):
        count, wall_s, cpu_s, peak = run_in_new_process(measure_load, families, pattern)
        yield case, count, cache, f"{wall_s:.2f} s", f"{cpu_s:.2f} s", f"{peak / 1e6:.0f} MB"


def main():
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(CCSN_CATALOG_DIR=str(get_catalog_directory()), CCSN_CACHE_DIR=scratch)
        if all(
            len(list_present_files(name, {})) == len(list_pinned_files(name)) for name in list_downloadable_families()
        ):
            rows += measure_case("six real families", list_downloadable_families())
        for count in (500, 2000):
            directory = Path(scratch) / str(count)
            run_in_new_process(write_family, directory, count)
            rows += measure_case(f"text files of {ROW_COUNT:,} rows", ["mine"], f"{directory}/*.dat")
    print_table(("case", "waveforms", "cache", "wall", "CPU", "peak memory"), rows)


if __name__ == "__main__":
    main()
