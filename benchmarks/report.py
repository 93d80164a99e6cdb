"""Time and memory of `analyze report`, from a cold start, on synthetic score files with embeddings.

Usage: python -m benchmarks.report [--keep DIR] [CASE...]

The case `umap` runs the case `demo` with umap-learn in place of the project's own UMAP, twice: the second run finds
Numba's cache filled.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import measure
from ccsn_schema.utils.console import print_table
from tests.support.synthetic_scores import GLITCHES, HLVK, RANGE, TEST, make_dataset, write_score_file

MODELS = {"first": 1.5, "second": 2.5, "third": 1.2}
ONE_FAMILY = {"phenomenological": 2.0}
TWELVE_FAMILIES = {f"family-{number:02}": 1 + number / 6 for number in range(12)}
WITH_UMAP_LEARN = """
from umap import UMAP
from ccsn_analysis.cli import main
from ccsn_analysis.metrics import features

features.compute_umap = lambda points, random: UMAP(n_epochs=300, random_state=0).fit_transform(points)
main()
"""


def make_demo_datasets():
    return [
        make_dataset("test1", TEST, 2000, families=ONE_FAMILY, min_snr=5),
        make_dataset("test3", GLITCHES, 1000),
        make_dataset("range", RANGE, 1000, families=ONE_FAMILY),
    ]


CASES = {
    "demo": make_demo_datasets,
    "detection": lambda: [make_dataset("range", RANGE, 70_000, families=TWELVE_FAMILIES)],
    "classification": lambda: [make_dataset("hlvk-test", HLVK, 50_000, families=TWELVE_FAMILIES)],
    "umap": make_demo_datasets,
}


def measure_case(case, directory):
    directory.mkdir(parents=True)
    datasets = CASES[case]()
    files = [write_score_file(directory, data, *model, network=True) for data in datasets for model in MODELS.items()]
    command = ("python", "-c", WITH_UMAP_LEARN) if case == "umap" else ("analyze",)
    for name in ("demo, umap-learn", "demo, umap-learn cached") if case == "umap" else (case,):
        env = {"MPLCONFIGDIR": str(directory / name), "NUMBA_CACHE_DIR": str(directory / "numba")}
        run = measure(*command, "report", *files, "--out", directory / "report", env=env)
        yield (
            name,
            f"{len(MODELS)} x {sum(data.manifest.rows for data in datasets):,}",
            len(list(directory.glob("report/*.png"))),
            f"{run.wall_s:.1f} s",
            f"{run.cpu_s:.1f} s",
            f"{run.peak_bytes / 1e9:.2f} GB",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)}")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the score files and reports")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for case in arguments.cases for row in measure_case(case, (arguments.keep or Path(scratch)) / case)]
    print_table(("case", "models x rows", "figures", "wall", "CPU", "peak memory"), rows)


if __name__ == "__main__":
    main()
