"""The wheel does the main job outside the checkout."""

import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_wheel_builds_trains_scores_and_reports(run, tmp_path):
    run("hatchling", "build", "--target=wheel", "--directory", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    elsewhere = {"env": {"PYTHONPATH": tmp_path / "site", "CCSN_CATALOG_DIR": tmp_path / "none"}, "cwd": tmp_path}
    assert str(tmp_path) in run("python", "-c", "import ccsn_datagen as d; print(d.__file__)", **elsewhere).stdout
    assert "0 of 136" in run("datagen", "catalog", "list", **elsewhere).stdout.replace("/", " of ")
    run("datagen", "build", "test1", "--rows=60", **elsewhere)
    run("train", "run", "--shards=data/test1", "--model=cnn", "--epochs=1", **elsewhere)
    run("train", "score", "runs/cnn", "--shards=data/test1", "--out=scores.h5", **elsewhere)
    assert "report/index.html" in run("analyze", "report", "scores.h5", "--out=report", **elsewhere).stdout
