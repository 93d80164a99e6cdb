"""Peak memory at a recipe's default size and at ten times it: python -m benchmarks.memory [DIRECTORY]

It needs 23 GB in DIRECTORY (default: the temporary directory). A figure is that of the command's largest process.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import measure
from ccsn_schema.utils.console import print_table

SIZES = (20_000, 200_000)


def measure_peak_bytes(rows: int, scratch: Path) -> dict[str, int]:
    data, run = scratch / "data", scratch / "run"
    commands = {
        "datagen build test2": ("datagen", "build", "test2", "--rows", rows, "--workers=2", "--out", data),
        "datagen verify": ("datagen", "verify", data),
        "train run": ("train", "run", "--shards", data, "--model=cnn", "--epochs=1", "--out", run),
        "train score": ("train", "score", run, "--shards", data, "--out", scratch / "scores.h5"),
    }
    return {name: measure(*command).peak_bytes for name, command in commands.items()}


def main() -> None:
    columns = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory(dir=next(iter(sys.argv[1:]), None)) as directory:
            columns.append(measure_peak_bytes(rows, Path(directory)))
    small, large = columns
    print_table(
        ("command", *(f"{rows:,} rows" for rows in SIZES), "growth"),
        [(k, f"{small[k] / 1e6:.0f} MB", f"{large[k] / 1e6:.0f} MB", f"{large[k] / small[k] - 1:+.0%}") for k in small],
    )


if __name__ == "__main__":
    main()
