"""Every name that the manual shows to users."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import h5py
import pytest
import yaml

import ccsn_schema
import ccsn_training

ROOT = Path(__file__).parents[2]
STORED = Path(__file__).with_name("format-1")

OPTIONS = {
    "datagen": "--version",
    "datagen list": "--recipes",
    "datagen show": "--recipes --rows --seed --set",
    "datagen build": "--rows --seed --set --out --recipes --workers --scheduler --format",
    "datagen info": "--plot",
    "datagen verify": "--help",
    "datagen convert": "--format --out",
    "datagen rebuild": "--out --inputs --workers --scheduler",
    "datagen catalog list": "--recipes",
    "datagen catalog fetch": "--recipes",
    "datagen catalog check": "--recipes --out --sheets --no-sheets",
    "train": "--version",
    "train list": "--help",
    "train run": "--shards --model --out --epochs --max-minutes --batch-size --seed --device --preset --precision "
    "--learning-rate --stored-images",
    "train score": "--shards --out --precision --veto --overwrite --batch-size --device",
    "analyze": "--version",
    "analyze report": "--out --fpr",
    "python -m ccsn_training run": "--shards",
}
PYTHON_NAMES = {
    "ccsn_schema:open_dataset": "location storage_options",
    "ccsn_schema:Dataset.batches": "arrays parts shuffle",
    "ccsn_schema:Dataset.read": "array rows",
    "ccsn_schema:Dataset.params": "",
    "ccsn_schema:Dataset.shuffled": "seed",
    "ccsn_schema:Dataset.__len__": "",
    "ccsn_schema:Dataset.__getitem__": "",
    "ccsn_schema:write_scores": "path data score model",
    "ccsn_schema:read_scores": "path",
    "ccsn_schema:CcsnError.__init__": "",
    "ccsn_schema:Manifest": "",
    "ccsn_schema.spectrogram:image": "series",
    "ccsn_training:load": "device precision veto like",
    "ccsn_training:train": "shards model out epochs batch_size max_minutes seed device preset precision "
    "learning_rate stored_images",
    "ccsn_training:Detector.score": "strain",
    "ccsn_training.models.base:Model.loss": "batch",
    "ccsn_training.models.base:Model.infer": "strain",
    "ccsn_analysis.figures.roc:plots": "",
}
RECIPES = """train test1 test2 test3 range coherent sensitivity hlvk-train hlvk-balanced hlvk-test hlvk-heldout
    hlvk-unseen spectrograms"""
MODELS = """coherent cnn cae cs-cae energy excess-power resnet supcon et-coherent et-cnn et-cae et-cs-cae
    et-cnn-faint"""
FAMILIES = """dimmelmeier2008 andresen2019 kuroda2016 mueller2012 ott2013 vartanyan2023 richers2017 radice2019
    powell2020 powell2019 abdikamalov2014 mezzacappa2020"""
CATALOG_KEYS = """files mechanism columns time_unit strain_unit quadrupole_unit bounce_time start_time end_time
    simulations axisymmetric sample_rate_hz backward_time hdf5 check_header credit"""
PATHS = """datasets.yaml datagen/ccsn_datagen/catalogs/pinned.tsv training/ccsn_training/weights/et-coherent/README.md
    benchmarks/plain_models.py benchmarks/peers.py benchmarks/generation.py benchmarks/models.py
    benchmarks/commands.py benchmarks/report.py benchmarks/catalogs.py benchmarks/memory.py"""


def collect_keys(value):
    if isinstance(value, dict):
        return set(value).union(*map(collect_keys, value.values()))
    return set().union(*map(collect_keys, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize("command", OPTIONS)
def test_command_keeps_options(command, run):
    assert set(OPTIONS[command].split()) <= set(run(*command.split(), "--help").stdout.split())


@pytest.mark.parametrize("name", PYTHON_NAMES)
def test_python_name_keeps_parameters(name):
    module, _, attributes = name.partition(":")
    value = import_module(module)
    for attribute in attributes.split("."):
        value = getattr(value, attribute)
    assert set(PYTHON_NAMES[name].split()) <= set(inspect.signature(value).parameters)


def test_extension_points_exist():
    from ccsn_analysis.figures import FIGURES
    from ccsn_analysis.figures.roc import Plot
    from ccsn_training.models import MODELS

    assert FIGURES and inspect.isclass(Plot) and "cnn" in MODELS


@pytest.mark.parametrize(
    ("command", "names"), [("datagen list", RECIPES), ("train list", MODELS), ("datagen catalog list", FAMILIES)]
)
def test_listing_keeps_names(command, names, run):
    assert set(names.split()) <= set(run(*command.split()).stdout.split())


def test_paths_and_make_targets_exist():
    assert [path for path in PATHS.split() if not (ROOT / path).exists()] == []
    targets = {line.partition(":")[0] for line in (ROOT / "Makefile").read_text().splitlines()}
    assert {"demo", "test", "bench", "reproduce", "reproduce-paper2"} <= targets


def test_recipe_keeps_keys(run, tmp_path):
    catalog = "{files: '*.dat', mechanism: neutrino, columns: [time, hplus, hcross], time_unit: s, strain_unit: cm}"
    (tmp_path / "r.yaml").write_text(
        f"catalogs: {{mine: {catalog}}}\ndatasets: {{own: {{extends: test1, families: mine}}}}"
    )
    shown = yaml.safe_load(run("datagen", "show", "own", "--recipes", tmp_path / "r.yaml").stdout)
    stored = ccsn_schema.open_dataset(STORED / "dataset").manifest.recipe
    assert collect_keys(stored) | set(CATALOG_KEYS.split()) <= collect_keys(shown)


def test_written_files_keep_stored_keys(run, tmp_path):
    """A new dataset, run and score file hold every key of the format 1 fixtures."""
    settings = ["sample_rate_hz=512", "band_hz=[10, 256]", "parts={signal: 9, glitch: 1, noise: 9}"]
    run("datagen", "build", "test1", "--rows=38", *(f"--set={each}" for each in settings), "--out", tmp_path / "data")
    directory, _ = ccsn_training.train(tmp_path / "data", "cs-cae", tmp_path / "run", epochs=1)
    run("train", "score", directory, "--veto", "--shards", tmp_path / "data", "--out", tmp_path / "scores.h5")

    pretrained = ROOT / "training/ccsn_training/weights/et-cs-cae"
    for new, old in (
        (tmp_path / "data/manifest.json", STORED / "dataset/manifest.json"),
        (directory / "run.json", pretrained / "run.json"),
    ):
        assert collect_keys(json.loads(old.read_text())) <= collect_keys(json.loads(new.read_text()))
    for new, old in (("data/signal/00000.h5", "dataset/signal/00000.h5"), ("scores.h5", "scores.h5")):
        with h5py.File(tmp_path / new) as new_file, h5py.File(STORED / old) as old_file:
            assert set(old_file) <= set(new_file) and set(old_file["params"]) <= set(new_file["params"])
    assert {"README.md", "SHA256SUMS", "manifest.json"} <= {path.name for path in (tmp_path / "data").iterdir()}
    assert {"run.json", "model.safetensors", "checkpoint.safetensors"} <= {path.name for path in directory.iterdir()}
    assert {"score", "params", "manifest", "model", "extras"} <= set(
        vars(ccsn_schema.read_scores(tmp_path / "scores.h5"))
    )
