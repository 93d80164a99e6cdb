"""metrics.json keeps every key that users' scripts read."""

import json

import numpy as np

from ccsn_schema import open_dataset, write_scores
from tests.stored.expected import load_expected


def collect_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, f"{prefix}[]")}
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in collect_key_paths(item, f"{prefix}/{key}")}
    return {prefix}


def test_metrics_json_keeps_keys(run, tmp_path):
    parts = "{signal: 4, near: {share: 1, label: signal, distance_kpc: 10}, glitch: 0.03, noise: 12}"
    settings = ["sample_rate_hz=512", "band_hz=[10, 256]", "arrays=[strain]", "min_snr=0", f"parts={parts}"]
    run("datagen", "build", "test1", "--rows=8000", *(f"--set={each}" for each in settings), "--out", tmp_path / "data")
    data, random = open_dataset(tmp_path / "data"), np.random.RandomState(0)
    params = data.params()
    for name, gain in (("first", 0.4), ("second", 0.3)):
        score = gain * params["network_snr"] + random.randn(len(data))
        vetoed = random.rand(len(data)) < 0.01
        write_scores(
            tmp_path / f"{name}.h5",
            data,
            np.where(vetoed, -9, score),
            {"name": name, "id": name},
            vetoed=vetoed,
            score_without_veto=score,
            in_training=np.arange(len(data)) < 3,
            class_scores=np.eye(3)[params["label"]] + random.randn(len(data), 3),
        )
    run("analyze", "report", tmp_path / "first.h5", tmp_path / "second.h5", "--out", tmp_path / "report")
    actual = collect_key_paths(json.loads((tmp_path / "report/metrics.json").read_text()))
    assert set(load_expected("metrics-keys", "paths", sorted(actual))) - actual == set()
