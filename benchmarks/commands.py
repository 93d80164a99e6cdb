"""Every command and Python entry point on a small and a large input: python -m benchmarks.commands [--scale X]

Caches are warm. Short commands are the best of five.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import in_memory, measure
from ccsn_schema import open_dataset
from ccsn_schema.utils.console import print_table

PLANNING_SCRIPT = """
from ccsn_datagen.pipeline.plan import plan_build
from ccsn_datagen.config.loader import load_registry
plan = plan_build("train", load_registry().resolve_recipe("train", [("rows", 3_000_000)])).plan
plan.model_dump_json(indent=1)
"""
STARTUP_COMMANDS = [(program, "--help") for program in ("datagen", "train", "analyze")]
STARTUP_COMMANDS += [
    ("datagen", "list"),
    ("train", "list"),
    ("datagen", "catalog", "list"),
    ("datagen", "show", "test2"),
]


def measure_fastest(*command: object, repeats: int = 5, output: Path | None = None) -> str:
    runs = []
    for _ in range(repeats):
        if output:
            shutil.rmtree(output, ignore_errors=True)
        runs.append(measure(*command))
    return f"{min(runs).wall_s:.2f} s, {min(runs).peak_bytes / 1e6:.0f} MB"


def measure_reading(directory: Path) -> dict[str, str]:
    """From Python. The first pass checks each shard's hash; the later ones are served from the page cache."""
    start = time.perf_counter()
    data = open_dataset(directory)
    times = {"open_dataset": f"{time.perf_counter() - start:.3f} s"}
    rates = []
    for seed in range(4):
        start = time.perf_counter()
        nbytes = sum(batch["strain"].nbytes for batch in data.batches(256, shuffle=True, seed=seed))
        rates.append(nbytes / (time.perf_counter() - start) / 1e9)
    start = time.perf_counter()
    data.params()
    times["params()"] = f"{time.perf_counter() - start:.3f} s"
    return times | {
        "shuffled batches, first pass": f"{rates[0]:.1f} GB/s",
        "shuffled batches, later": f"{np.median(rates[1:]):.1f} GB/s",
    }


def measure_dataset_commands(rows: int, container: str, scratch: Path) -> dict[str, str]:
    data, copy, repeats = scratch / "data", scratch / "copy", 5 if rows < 1000 else 1
    scores = scratch / "scores/energy.h5"
    other_container = "zarr" if container == "hdf5" else "hdf5"
    build = ("datagen", "build", "test2", "--rows", rows, "--seed", rows, "--format", container, "--out", data)
    return {
        "datagen build test2": measure_fastest(*build, repeats=repeats, output=data),
        "datagen info": measure_fastest("datagen", "info", data),
        "datagen verify": measure_fastest("datagen", "verify", data, repeats=repeats),
        "datagen convert": measure_fastest(
            "datagen", "convert", data, "--format", other_container, "--out", copy, repeats=1, output=copy
        ),
        "datagen rebuild": measure_fastest("datagen", "rebuild", data, "--out", copy, repeats=1, output=copy),
        "train score energy": measure_fastest(
            "train", "score", "energy", "--shards", data, "--out", scores, repeats=1, output=scores.parent
        ),
        "analyze report": measure_fastest("analyze", "report", scores, "--out", copy, repeats=1, output=copy),
        **measure_reading(data),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the large input")
    large = round(20_000 * parser.parse_args().scale)
    lines = [(" ".join(command), measure_fastest(*command)) for command in STARTUP_COMMANDS]
    print_table(
        ("command", "time, peak memory"),
        [*lines, ("planning 3,000,000 rows", measure_fastest("python", "-c", PLANNING_SCRIPT))],
    )
    print()
    columns = {}
    for rows, container in ((100, "hdf5"), (large, "hdf5"), (large, "zarr")):
        with in_memory() as directory:
            columns[f"{rows:,} rows, {container}"] = measure_dataset_commands(rows, container, Path(directory))
    steps = next(iter(columns.values()))
    print_table(("step", *columns), [(step, *(column[step] for column in columns.values())) for step in steps])


if __name__ == "__main__":
    main()
