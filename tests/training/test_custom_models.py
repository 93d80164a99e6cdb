"""A user's own class: training, resuming, loading, and the messages for mistakes in it."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from ccsn_schema import CcsnError, open_dataset, read_scores
from ccsn_training import LabeledBatch, Model, Output, SignalNoiseBatch, load, train
from ccsn_training.inference.dataset_scoring import score_dataset
from tests.support.toy_data import build_dataset, read_weights
from tests.support.user_models import NETWORK_SOURCE

OPTIONS = {"epochs": 2, "batch_size": 16, "learning_rate": 0.02}


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Enter `tmp_path`. Return a function that writes user_network.py there, with one replacement, and unloads it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_source(old="", new=""):
        assert old in NETWORK_SOURCE
        Path("user_network.py").write_text(NETWORK_SOURCE.replace(old, new))
        sys.modules.pop("user_network", None)

    write_source()
    yield write_source
    sys.modules.pop("user_network", None)


@pytest.fixture
def custom_run(write_module, toy_directory):
    return train(toy_directory, "user_network:Net", **OPTIONS)[0]


def test_commands_train_and_score_module_in_working_directory(run, write_module, toy_directory, independent_dataset):
    Path("base.yaml").write_text("model: user_network:Net\nepochs: 50\nlearning-rate: 2e-2\nmodel_options: {width: 3}")
    arguments = ["--config", "base.yaml", "--shards", toy_directory, "--epochs", "4", "--batch-size", "16"]
    hint = run("train", "run", *arguments, "--model-option", "width=6").stdout.partition("then ")[2]
    record = json.loads(Path("runs/Net/run.json").read_text())
    assert (record["epochs"], record["settings"]["learning_rate"]) == (4, 0.02)
    assert record["settings"]["model_options"] == {"width": 6}

    Path("data").mkdir()
    Path("data/TEST").symlink_to(independent_dataset.store.location)
    run(*shlex.split(hint))
    scores = read_scores("scores/Net-TEST.h5")
    assert scores.model.name == "Net" and not scores.get_flag("in_training").any()
    assert roc_auc_score(scores.params["label"], scores.score) > 0.95


def test_run_resumes_with_identical_weights_and_marks_overlap(custom_run, toy_directory):
    train(toy_directory, "user_network:Net", "resumed", max_minutes=1e-9, **OPTIONS)
    train(toy_directory, "user_network:Net", "resumed", **OPTIONS)
    assert read_weights(Path("resumed")) == read_weights(custom_run)
    score_dataset(load(custom_run, model_class="user_network:Net"), open_dataset(toy_directory), Path("scores.h5"))
    assert read_scores("scores.h5").get_flag("in_training").all()
    with pytest.raises(CcsnError, match=r"--model-option \{\}, not \{'width': 4\}"):
        train(toy_directory, "user_network:Net", model_options={"width": 4}, **OPTIONS)


@pytest.mark.parametrize("has_code_entry", [True, False])
def test_loading_never_imports_code_that_the_run_names(custom_run, write_module, has_code_entry):
    write_module("import torch", "open('imported', 'w').close()\nimport torch")
    record = json.loads((custom_run / "run.json").read_text())
    (custom_run / "run.json").write_text(json.dumps(record | ({} if has_code_entry else {"code": None})))
    with pytest.raises(CcsnError, match="never imports" if has_code_entry else "There is no model"):
        load(custom_run)
    assert not Path("imported").exists() and "user_network" not in sys.modules


def test_entry_point_is_listed_trained_and_loaded_by_name(run, write_module, toy_directory, tmp_path, monkeypatch):
    metadata_directory = tmp_path / "user_network-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: user-network\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[ccsn_forge.models]\nmy-net = user_network:Net\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "train run --model my-net" in run("python", "-m", "ccsn_training", "list").stdout
    directory, _ = train(toy_directory, "my-net", **OPTIONS)
    assert directory == Path("runs/my-net") and load(directory).identity["name"] == "my-net"


@pytest.mark.parametrize(
    ("old", "new", "is_same_code"),
    [
        ("class Net(nn.Module):", "def unrelated(): pass\n\n\nclass Net(nn.Module):  # a comment", True),
        (".mean(2)", ".mean(-1)", False),
        ("Dropout(0.1)", "Dropout(0.3)", False),
    ],
)
def test_identity_and_resuming_depend_on_code(custom_run, write_module, toy_directory, old, new, is_same_code):
    original_id = load(custom_run, model_class="user_network:Net").identity["id"]
    write_module(old, new)
    assert (load(custom_run, model_class="user_network:Net").identity["id"] == original_id) == is_same_code
    if is_same_code:
        assert train(toy_directory, "user_network:Net", **OPTIONS)[1].status == "finished"
    else:
        with pytest.raises(CcsnError, match="code of user_network:Net has changed"):
            train(toy_directory, "user_network:Net", **OPTIONS)


def test_changed_architecture_is_refused(custom_run, write_module):
    write_module("SAMPLES = 9", "SAMPLES = 7")
    with pytest.raises(CcsnError, match=r"'network.filters.weight' is .*\[8, 3, 9\] in the file, but .*\[8, 3, 7\]"):
        load(custom_run, model_class="user_network:Net")
    write_module(".square()", ".abs()")
    with pytest.raises(CcsnError, match="gives other scores"):
        load(custom_run, model_class="user_network:Net")
    sys.modules["user_network"].Net.scoring_revision = 2
    assert load(custom_run, model_class="user_network:Net").identity["scoring_revision"] == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import torch\n", "import no_such_library\n", r"Cannot import .*'no_such_library'.*user_network.py, line 2\)"),
        ("KERNEL_SAMPLES = 9", "KERNEL_SAMPLES = = 9", r"SyntaxError.*line 5"),
        ("class Net(", "class Other(", "has no attribute 'Net'"),
        ("Net(nn.Module)", "Net", "not a subclass of torch.nn.Module"),
        ("self, spec, width=8", "self", r"Cannot build user_network:Net\(spec\): TypeError"),
        ("Linear(width, 1)", "Linear(width, 2)", r"shape \[5, 2\].*one logit per row"),
        ("Linear(width, 1)", "Linear(99, 1)", r"failed on strain of shape \[5, 3, 256\]: RuntimeError.*line 20"),
        ("self.filters(strain)", "self.filters(strain - strain.mean(0))", "depends on the other rows"),
        ("(strain)))", "(strain))).detach()", "no gradient"),
        ("self.unused = nn.Linear(1, 1)", "self.requires_grad_(False)", "no trainable parameters"),
        ("self.unused = nn.Linear(1, 1)", "self.register_buffer('mask', torch.zeros(1).log())", "persistent=False"),
    ],
)
def test_mistake_in_class_gets_one_message_and_writes_no_run(write_module, toy_directory, old, new, message):
    write_module(old, new)
    with pytest.raises(CcsnError, match=message) as error:
        train(toy_directory, "user_network:Net", **OPTIONS)
    assert "\n" not in str(error.value) and not list(Path().glob("runs/*/*"))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("user_network.py:Net", {}, "networks.small:Net"),
        ("user_network.Net", {}, "package.module:Class"),
        ("cnnn", {}, "Did you mean 'cnn'"),
        (nn.Identity(), {}, "not an instance"),
        ("cnn", {"model_options": {"width": 1}}, "takes no --model-option"),
        ("user_network:Net", {"model_options": {"width": object()}}, "must be JSON"),
        ("user_network:Net", {"preset": "small"}, "Only built-in"),
        ("user_network:Net", {"stored_images": True}, "takes time series"),
    ],
)
def test_invalid_model_argument_is_refused(write_module, toy_directory, model, options, message):
    with pytest.raises(CcsnError, match=message):
        train(toy_directory, model, **options)


def test_built_in_run_takes_no_class(cnn_run):
    with pytest.raises(CcsnError, match="takes no model class"):
        load(cnn_run, model_class=nn.Identity)


class LazyEnergy(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.head = nn.LazyLinear(1)

    def forward(self, strain):
        return self.head(strain.square().mean(2)).squeeze()


def test_glitches_are_negatives_and_lazy_layers_are_seeded(tmp_path):
    build_dataset(tmp_path / "data", rows=20, classes=("noise", "signal", "glitch"))
    runs = [train(tmp_path / "data", LazyEnergy, tmp_path / name, epochs=1)[0] for name in "ab"]
    assert read_weights(runs[0]) == read_weights(runs[1])
    model, strain = load(runs[0], model_class=LazyEnergy).model, torch.ones(3, 3, 256)
    logit = model.infer(strain).score[0]
    expected = -(logit.sigmoid().log() + 2 * (1 - logit.sigmoid()).log()) / 3
    torch.testing.assert_close(model.loss(LabeledBatch(strain, torch.arange(3)))["loss"], expected)


class FrameAttention(nn.Module):
    def __init__(self, spec, batch_first):
        super().__init__()
        self.layer, self.head = nn.TransformerEncoderLayer(16, 2, 16, batch_first=batch_first), nn.Linear(16, 1)

    def forward(self, strain):
        return self.head(self.layer(strain.reshape(len(strain), -1, 16)).mean(1))


def test_attention_over_the_batch_axis_is_refused(toy_directory, tmp_path):
    with pytest.raises(CcsnError, match="batch_first=True"):
        train(toy_directory, FrameAttention, tmp_path, epochs=1, model_options={"batch_first": False})
    _, record = train(toy_directory, FrameAttention, tmp_path, epochs=1, model_options={"batch_first": True})
    assert record.status == "finished"


class SnrRegressor(Model[SignalNoiseBatch]):
    required_params = ("network_snr",)
    estimate_names = ("network_snr",)

    def __init__(self, spec):
        super().__init__(spec)
        self.gain = nn.Parameter(torch.tensor(0.5))

    def infer(self, strain):
        snr = self.gain * (strain.square().sum((1, 2)) - strain[0].numel()).relu().sqrt()
        return Output(snr, estimates=snr[:, None])

    def loss(self, batch):
        estimate = self.infer(batch.signal + batch.noise[: len(batch.signal)]).score
        return {"loss": (estimate - batch.params["network_snr"]).square().mean()}


def test_regression_of_stored_parameter_reaches_score_file(toy_directory, independent_dataset, tmp_path):
    train(toy_directory, SnrRegressor, tmp_path / "run", epochs=6, batch_size=8, learning_rate=0.05)
    score_dataset(load(tmp_path / "run", model_class=SnrRegressor), independent_dataset, tmp_path / "scores.h5")
    scores = read_scores(tmp_path / "scores.h5")
    assert scores.model.estimate_names == ["network_snr"]
    assert np.median(scores.extras["estimates"][scores.params["label"] == 1, 0]) == pytest.approx(30, abs=1.5)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"required_params": ("network_snrs",)}, "no parameter 'network_snrs'. Did you mean 'network_snr'"),
        ({"estimate_names": ()}, "one column for each of estimate_names"),
        ({"infer": lambda self, strain: strain.sum((1, 2))}, "must return a ccsn_training.Output"),
        ({"loss": lambda self, batch: self.gain}, 'dict with the key "loss"'),
        ({"loss": lambda self, batch: {"loss": self.gain * batch.params["network_snr"]}}, "not a scalar"),
        (
            {"required_params": ("ra",), "loss": lambda self, batch: {"loss": self.gain * batch.params["ra"].sum()}},
            "mask those",
        ),
    ],
)
def test_mistake_in_model_subclass_gets_one_message(toy_directory, tmp_path, members, message):
    with pytest.raises(CcsnError, match=message):
        train(toy_directory, type("Broken", (SnrRegressor,), members), tmp_path, epochs=1)
