"""Each shipped model keeps its sensitivity and its stored thresholds, and its card states them."""

import pickle

import numpy as np
import pytest
import torch

from ccsn_training import load
from ccsn_training.runs.pretrained import WEIGHTS_DIRECTORY, list_pretrained
from scripts.cards import render_card

# An SNR at which the model's efficiency is above 80%, at a false-positive rate of 1e-2.
DETECTION_SNR = {"et-coherent": 12, "et-cnn-faint": 17, "et-cnn": 16, "et-cs-cae": 18, "et-cae": 95}


def test_et_models_are_shipped_and_small():
    assert {name for name in list_pretrained() if name.startswith("et-")} == set(DETECTION_SNR)
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.rglob("*") if path.is_file()) < 15e6


@pytest.mark.parametrize("name", DETECTION_SNR)
def test_card_matches_json_files(name):
    directory = list_pretrained()[name]
    assert (directory / "README.md").read_text() == render_card(name, directory)


@pytest.mark.parametrize(("name", "snr"), DETECTION_SNR.items())
def test_threshold_gives_efficiency_and_false_positive_rate(name, snr, et_rows):
    model = load(name)
    assert np.mean(model.score(et_rows.noise + snr * et_rows.signal) > model.thresholds[1e-2]) > 0.75
    assert np.sum(model.score(et_rows.noise) > model.thresholds[1e-2]) <= 7


def test_thresholds_are_absent_where_they_were_not_measured():
    assert load("et-cs-cae", veto=True).thresholds == load("et-cnn", precision="bfloat16").thresholds == {}


@pytest.mark.parametrize("name", [*DETECTION_SNR, "excess-power"])
def test_loud_signals_are_found_and_used_model_can_be_pickled(name, et_rows):
    model, strain = load(name), et_rows.noise[:4] + 10_000 * et_rows.signal[:4]
    scores = np.concatenate([model.score(row[None]) for row in strain])
    assert scores.min() > model.score(et_rows.noise[:16]).max()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).score(strain), scores, rtol=1e-3)


@pytest.mark.parametrize("name", ["et-coherent", "et-cnn", "excess-power"])
def test_scoring_ignores_and_restores_torch_settings(name, et_rows):
    expected, rng_state = load(name).score(et_rows.noise[:2]), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            np.testing.assert_array_equal(load(name).score(et_rows.noise[:2]), expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_coherent_efficiency_rises_with_snr_and_loud_glitches_are_rejected(et_rows):
    model, noise = load("et-coherent"), et_rows.noise
    threshold = model.thresholds[1e-3]
    efficiency = [np.mean(model.score(noise + snr * et_rows.signal) > threshold) for snr in (8, 12, 20, 50, 1e3, 1e4)]
    assert efficiency == sorted(efficiency) and efficiency[3:] == [1, 1, 1]
    assert np.sum(model.score(et_rows.glitch) > threshold) <= 1
    impulse = np.zeros_like(noise[:3])
    impulse[[0, 1, 2], [0, 1, 2], 2000] = 1
    assert all((model.score(noise[:3] + snr * impulse) < threshold).all() for snr in (20, 1000, 100_000))


@pytest.mark.parametrize(("frequency_hz", "width_s"), [(800, 0.003), (300, 0.05)])
def test_coherent_rejects_faint_sine_gaussian_glitches(frequency_hz, width_s, et_rows):
    model, time_s = load("et-coherent"), (np.arange(6144) - 2000) / 4096
    tone = np.exp(-((time_s / width_s) ** 2)) * np.cos(2 * np.pi * frequency_hz * time_s)
    glitches = np.tile(np.eye(3), (10, 1))[..., None] * 15 * tone / np.linalg.norm(tone)
    assert np.sum(model.score(et_rows.noise[:30] + glitches) > model.thresholds[1e-3]) <= 1
