"""The `templates` model, and the pretrained `hlvk-templates`."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from ccsn_schema import open_dataset
from ccsn_schema.utils.errors import CcsnError
from ccsn_training import load, train
from ccsn_training.models import build_model
from ccsn_training.runs.pretrained import list_pretrained
from scripts.cards import render_card
from tests.support.toy_data import FOUR_DETECTORS, build_dataset


@pytest.fixture(scope="module")
def rows(run, tmp_path_factory):
    """50 bounces and 50 accretion signals of SNR 1, and 100 noise rows."""
    directory = tmp_path_factory.mktemp("hlvk") / "data"
    parts = ["parts.rotational=0", "parts.neutrino=0", "parts.bounce=1", "parts.accretion=1", "parts.noise=2"]
    options = [f"--set={setting}" for setting in ("snr=1", "arrays=[strain, signal]", *parts)]
    run("datagen", "build", "hlvk-templates", "--seed=11", "--rows=200", *options, "--out", directory)
    data = open_dataset(directory)
    signal_rows = data.rows(["bounce", "accretion"])
    return SimpleNamespace(
        data=data,
        signal=data.read("signal", signal_rows),
        label=data.params()["label"][signal_rows],
        noise=data.read("strain", data.rows(["noise"])),
    )


def test_phenomenological_parts_take_the_label_of_their_mechanism(rows):
    assert [rows.data.manifest.classes[label] for label in rows.label] == 50 * ["rotational"] + 50 * ["neutrino"]


def test_delays_are_the_published_light_travel_times(rows):
    """H1 to L1, V1 and K1: 10.0, 27.3 and 25.2 ms."""
    delays_s = load("hlvk-templates").spec.compute_max_delays_s()
    np.testing.assert_allclose(delays_s, [0, 0.0100, 0.0273, 0.0252], atol=1e-4)


def test_pretrained_model_detects_as_well_as_excess_power(rows):
    strain, is_signal = np.concatenate([rows.noise + 9 * rows.signal, rows.noise]), np.arange(200) < 100
    own, peer = (load(name, like=rows.data).score(strain) for name in ("hlvk-templates", "excess-power"))
    assert roc_auc_score(is_signal, own) > roc_auc_score(is_signal, peer)
    assert np.sum(own[100:] > load("hlvk-templates").thresholds[1e-2]) <= 5


@pytest.mark.parametrize("snr", [30, 10_000])
def test_pretrained_model_finds_and_classifies_loud_signals(rows, snr):
    model = load("hlvk-templates")
    output = model.infer_batch(torch.from_numpy(rows.noise[::4] + snr * rows.signal[::4]))
    assert output.score.min() > model.thresholds[1e-3]
    assert np.mean(output.class_scores.argmax(1).numpy() == rows.label[::4]) > 0.9


def test_card_matches_json_files():
    directory = list_pretrained()["hlvk-templates"]
    assert (directory / "README.md").read_text() == render_card("hlvk-templates", directory)


def test_training_separates_classes_in_any_order(tmp_path):
    settings = FOUR_DETECTORS | {"classes": ("rotational", "noise", "neutrino")}
    data = build_dataset(tmp_path / "data", rows=40, **settings)
    directory, _ = train(tmp_path / "data", "templates", tmp_path / "run", epochs=4, batch_size=12)
    output = load(directory).infer_batch(torch.from_numpy(data.read("strain", data.rows())))
    assert np.mean(output.class_scores.argmax(1).numpy() == data.params()["label"]) > 0.95


def test_rows_shorter_than_a_window_are_refused():
    spec = load("hlvk-templates").spec.model_copy(update={"samples": 100})
    with pytest.raises(CcsnError, match="at least 256 samples"):
        build_model("templates", "standard", spec)
