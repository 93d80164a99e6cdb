"""Recipes, mock strain, searches and reports: the steps that the search benchmarks share."""

import argparse
import contextlib
import io
import json
import os
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import yaml

from ccsn_analysis.cli import main as analyze
from ccsn_datagen.cli.strain import write_strain
from ccsn_schema.dataset.triggers import write_triggers
from ccsn_schema.format.mock_strain import STRAIN_RECORD_FILE
from ccsn_schema.format.triggers import TRIGGERS_FILE
from ccsn_schema.utils.allocator import retain_freed_memory
from ccsn_search import run_search
from ccsn_search.output_directory import SearchDirectory
from ccsn_training.models.network.model import TUNING_SEGMENTS

FAMILIES = ("dimmelmeier2008", "andresen2019", "kuroda2016", "vartanyan2023")
MERGER_VETO_S = 1.5
TRAINING_GLITCH_KINDS = ("blip", "sine_gaussian", "scattered_light", "noise_burst", "drifting_line", "impulse")


def create_parser(description, seed, has_background=True):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="a directory for the searches and reports; a second run resumes")
    parser.add_argument("--families", default=",".join(FAMILIES), help="separated by commas")
    parser.add_argument("--seed", type=int, default=seed)
    parser.add_argument("--device", default="cpu")
    if has_background:
        parser.add_argument("--workers", type=int, default=1, help="the processes of each search of noise")
    return parser


class Workspace:
    """The directory of a benchmark. Every step runs in this process, and a finished step is not repeated."""

    def __init__(self, directory, arguments):
        self.directory, self.arguments = directory, arguments
        self.families = arguments.families.split(",")
        self._recipes_file = _write_recipes(directory)

    def generate_strain(self, name, recipe, seed, *options):
        """Run `datagen strain`, and return its output directory."""
        output_directory = self.directory / name
        if not (output_directory / STRAIN_RECORD_FILE).exists():
            families = f"--set=families=[{self.arguments.families}]"
            options = "--recipes", self._recipes_file, "--out", output_directory, "--seed", seed, families, *options
            run_quietly(write_strain, recipe, *options)
        return output_directory

    def search_strain(self, name, strain_directory, model, background):
        """Return the search's output directory. Only a search with slides is long enough to need resuming."""
        output_directory = self.directory / name
        options = {"model": model, "background": background, "device": self.arguments.device}
        if self.has_search(name):
            return output_directory
        if background == "0s":
            return save_search(run_search(strain_directory, **options), strain_directory, output_directory)
        run_search(strain_directory, out=output_directory, workers=self.arguments.workers, **options)
        return output_directory

    def generate_and_search(self, name, model, background, recipe, seed, *options):
        """`generate_strain`, then `search_strain`. The strain is deleted."""
        if not self.has_search(name):
            strain_directory = self.generate_strain(f"{name}-strain", recipe, seed, *options)
            self.search_strain(name, strain_directory, model, background)
            shutil.rmtree(strain_directory)
        return self.directory / name

    def has_search(self, name):
        return (self.directory / name / TRIGGERS_FILE).exists()

    def search_with_offset(self, strain_directory, model, background, offset_s):
        """Return the result of a search in which the strain and flags of L1 are `offset_s` later."""
        with tempfile.TemporaryDirectory() as directory:
            shutil.copytree(strain_directory, directory, dirs_exist_ok=True)
            for path in Path(directory).glob("L-L1_*"):
                with h5py.File(path, "r+") as file:
                    for name in ("strain/Strain", "quality/simple/DQmask", "quality/injections/Injmask"):
                        file[name].attrs["Xstart"] += offset_s
            return run_search(directory, model=model, background=background, device=self.arguments.device)

    def compute_metrics(self, name, searches, far):
        """Run `analyze report` at the false-alarm rate `far`, and return its metrics.json."""
        output_directory = self.directory / f"{name}-{far.replace('/', '-')}"
        shutil.rmtree(output_directory, ignore_errors=True)
        run_quietly(analyze, "report", *searches, "--far", far, "--out", output_directory)
        return json.loads((output_directory / "metrics.json").read_text())


@contextlib.contextmanager
def open_workspace(arguments):
    retain_freed_memory()  # as the commands do
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.keep or Path(temporary_directory)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        yield Workspace(directory, arguments)


def save_search(result, strain_directory, output_directory):
    """Write the files of `search run` that `analyze report` reads."""
    output_directory.mkdir(parents=True, exist_ok=True)
    SearchDirectory(output_directory, result.record.id).copy_injections(list(strain_directory.iterdir()))
    write_triggers(output_directory / TRIGGERS_FILE, result)
    return output_directory


def format_estimate(entry, key):
    if entry[key] is None:
        return f"none ({entry[f'{key}_withheld']})"
    return "{:.3g} ({:.3g} to {:.3g})".format(entry[key], *entry[f"{key}_interval"])


def run_quietly(command, *arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        command.main(list(map(str, arguments)), standalone_mode=False)


def _write_recipes(directory):
    glitch_parts = {kind: {"share": 1, "label": "glitch", "glitch": {"kind": kind}} for kind in TRAINING_GLITCH_KINDS}
    recipes = {
        "gaussian": {"extends": "ligo-o4"},
        "synthetic-glitches": {
            "extends": "ligo-o4",
            "glitch": {"snr": {"log_uniform": [6, 100]}},
            "parts": {"signal": 1, **glitch_parts},
        },
    }
    if strain_directory := os.environ.get("CCSN_STRAIN_DIR"):
        recipes |= _make_recorded_recipes(Path(strain_directory), directory)
    path = directory / "recipes.yaml"
    path.write_text(yaml.safe_dump({"datasets": recipes}))
    return path


def _make_recorded_recipes(strain_directory, directory):
    """Return the recipes that read `strain_directory`, and write the veto lists that they name into `directory`."""
    merger_times = np.loadtxt(strain_directory / "events.tsv", skiprows=1, usecols=1)
    np.savetxt(directory / "mergers.txt", merger_times[:, None] + [-MERGER_VETO_S, MERGER_VETO_S], "%.2f")
    np.savetxt(directory / "tuning.txt", TUNING_SEGMENTS, "%d")

    def make_recipe(subdirectories, **settings):
        files = [str(strain_directory / name) for name in subdirectories]
        recorded_noise = {"files": files, "veto": ["mergers.txt", "tuning.txt"]}
        return {"detectors": ["H1", "L1"], "recorded_noise": recorded_noise, **settings}

    virgo_asd = {"file": str(strain_directory / "auxiliary" / "O3-V1_sensitivity_strain_asd.txt"), "kind": "asd"}
    return {
        "with-weak-virgo": {
            "extends": "ligo-o4",
            "detectors": ["H1", "L1", "V1"],
            "noise_curves": dict.fromkeys(("H1", "L1"), "aLIGO_O4_high_asd.txt") | {"V1": virgo_asd},
        },
        "recorded": make_recipe(["gwosc", "gwpy"], band_hz=[24, 1600]),
        "real-glitches": make_recipe(["low-band"], sample_rate_hz=1024, band_hz=[24, 480]),
    }
