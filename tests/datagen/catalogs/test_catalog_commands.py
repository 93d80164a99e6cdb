"""`datagen catalog`, and the results of the example in docs/catalogs.md."""

import csv
import hashlib
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from ccsn_datagen.config.catalog.families import BUILT_IN
from ccsn_schema import open_dataset
from tests.support.manual import read_code_blocks

PAGE = Path(__file__).parents[3] / "docs" / "catalogs.md"


def test_manual_example_gives_an_efficiency_curve(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CCSN_CATALOG_DIR", str(tmp_path / "none"))
    script, recipes, commands = read_code_blocks(PAGE)[:3]
    exec(script.text, {})
    Path(recipes.file_name).write_text(recipes.text)
    checked, *_ = [run(*shlex.split(line)).stdout for line in commands.text.splitlines()]

    h_rss, peak_hz = re.search(r"s15 +s15 +\S+ +0\.600 s +10000 Hz +(\S+) +(\d+) Hz", checked).groups()
    assert float(h_rss) == pytest.approx(1e-22 * np.sqrt(0.6 * 3 / 8), rel=0.01, abs=0)
    assert 560 < int(peak_hz) < 680
    assert imread("catalog-check/mine.png").std() > 0.1
    (source,) = open_dataset("data/my-test").manifest.sources
    assert source.sha256 == hashlib.sha256(Path("waveforms/s15.dat").read_bytes()).hexdigest()
    assert json.loads(Path("report/metrics.json").read_text())["results"][0]["auc"] > 0.6
    with Path("report/efficiency-snr-my-test.csv").open() as file:
        curve = [float(row["efficiency"]) for row in csv.DictReader(file) if row["curve"] == "excess-power"]
    assert curve[0] < 0.2 and curve[-1] == 1


def test_check_overwrites_sheets_only_on_request(run, catalog_dir, tmp_path):
    (sheet := tmp_path / "mueller2012.png").write_text("a figure of the user")
    command = ("datagen", "catalog", "check", "ott2013", "mueller2012", "--out", tmp_path)
    assert "--overwrite" in run(*command, ok=False).stderr
    assert list(tmp_path.iterdir()) == [sheet] and sheet.read_text() == "a figure of the user"
    run(*command, "--overwrite")
    assert imread(sheet).std() > 0.1


def test_list_names_every_family_and_untested_layouts(run, tmp_path):
    lines = run("datagen", "catalog", "list", env={"CCSN_CATALOG_DIR": tmp_path / "none"}).stdout.splitlines()[1:13]
    assert [line.split()[0] for line in lines] == list(BUILT_IN)
    assert "0 of 136" in lines[0] and sum("untested on published files" in line for line in lines) == 4
    assert not list(tmp_path.iterdir())


def test_check_prints_reference_snrs(run, catalog_dir):
    printed = run("datagen", "catalog", "check", "mueller2012", "--no-sheets").stdout
    assert "amplitude (strain at 10 kpc) is inferred" in printed
    snrs = re.search(r"Hz +(\d+\.\d) +(\d+\.\d) ", printed).groups()
    assert [float(snr) for snr in snrs] == pytest.approx([58.5, 65.6], rel=0.02)
