"""`analyze report` as a user runs it, and its page in a browser."""

import json
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

import ccsn_analysis
from ccsn_analysis.report.writer import write_report
from ccsn_schema.dataset.scores import read_scores
from ccsn_schema.utils.errors import CcsnError
from tests.support import PROGRAMS, hash_files
from tests.support.browser import open_page
from tests.support.reports import list_messages, list_stems, read_metrics, read_records
from tests.support.synthetic_scores import GLITCHES, HLVK, RANGE, make_dataset, write_score_file

ODD_MODEL = '=HYPERLINK("x") <img src=http://localhost/x> $\\frac{$'
ODD_DATASET = "../<script>alert(1)</script> $^$"
ODD_FAMILY = "@SUM(1,\n2) _$\\x$"


@pytest.fixture(scope="module")
def detection_report(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("detection")
    signals = make_dataset(ODD_DATASET, RANGE, families={"bounce": 1.0, ODD_FAMILY: 2.0})
    files = [
        write_score_file(directory, data, ODD_MODEL, 2, network=True)
        for data in (signals, make_dataset("test3", GLITCHES))
    ]
    files.append(write_score_file(directory, signals, "_plain", in_training=np.arange(5000) < 10))
    process = run("analyze", "report", *files, "--out", directory / "report")
    assert process.stdout.splitlines()[-1] == f"Report: {directory / 'report' / 'index.html'}"
    [alert] = list_messages(process)
    assert alert.startswith("Leak: _plain")
    return directory / "report"


def test_detection_figures_are_written_in_three_formats(detection_report):
    name = "script-alert-1-script"
    kinds = ["snr50", "efficiency-snr", "efficiency-distance", "roc", "roc-by-distance", "scores"]
    expected = {f"{kind}-{name}" for kind in kinds} | {"glitches-test3", "scores-test3", "umap", "d50"}
    (reconstruction,) = list_stems(detection_report) - expected
    assert reconstruction.startswith("reconstruction-")
    assert (
        list_stems(detection_report)
        == list_stems(detection_report, ".pdf")
        == list_stems(detection_report, ".csv")
        == {*expected, reconstruction}
    )
    metrics = read_metrics(detection_report)
    assert sorted(path.name for path in detection_report.iterdir()) == metrics["files"]
    assert [(each["model"], each["dataset"], each["auc"] is None) for each in metrics["results"]] == [
        (ODD_MODEL, ODD_DATASET, False),
        ("_plain", ODD_DATASET, False),
        (ODD_MODEL, "test3", True),
    ]


def test_roc_csv_matches_metrics(detection_report):
    first = next(
        row for row in read_records(detection_report / "roc-script-alert-1-script.csv") if row["curve"] == "_plain"
    )
    at_fpr = read_metrics(detection_report)["results"][1]["at_fpr"][0]
    assert [float(first[name]) for name in ("fpr", "tpr", "low", "high")] == pytest.approx(
        [at_fpr["fpr"], at_fpr["efficiency"], *at_fpr["efficiency_interval"]]
    )


def test_csv_cells_are_not_formulas(detection_report):
    cells = {cell for path in detection_report.glob("*.csv") for row in read_records(path) for cell in row.values()}
    assert {f"'{ODD_MODEL}", f"'{ODD_FAMILY}"} <= cells
    assert not any(cell.startswith(("=", "@", "+")) for cell in cells)


def test_page_loads_in_browser_without_errors_or_requests(detection_report, tmp_path):
    shutil.copy(detection_report / "index.html", tmp_path)
    with open_page(tmp_path / "index.html") as page:
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        text = page.inner_text("body")
        assert page.locator("script").count() == 0
    assert len(widths) == len(list_stems(detection_report)) and min(widths) > 500
    assert ODD_MODEL in text and ODD_DATASET in text and "10,000 noise rows" in text
    assert text.index("Leak: _plain") < text.index("Summary")


def test_classification_figures_are_written(run, tmp_path):
    data = make_dataset("hlvk", HLVK, rows=100, families={"bounce": 1.0, "kuroda": 2.0})
    history = [
        {
            "stage": "encoder",
            "epoch": 1,
            "minutes": 1,
            "learning_rate": 1,
            "steps": steps,
            "training": {"loss": 9 / steps},
            "validation": {"loss": 1},
        }
        for steps in (3, 9)
    ]
    budget = {"steps": 9, "rows": 12_345, "minutes": 1}
    model = {"name": "supcon", "trained_on": {"dataset": "hlvk-train"}, "budget": budget, "history": history}
    file = write_score_file(tmp_path, data, model, network=True, seen_simulation=data.params["source"] == 0)
    run("analyze", "report", file, "--out", tmp_path / "report")
    kinds = ["similarity", "tsne", "roc-by-class", "roc-by-distance", "roc-held-out", "amplitude", "confusion"]
    assert {f"{kind}-hlvk" for kind in kinds} <= list_stems(tmp_path / "report")
    assert [row["loss"] for row in read_records(tmp_path / "report" / "learning-curves.csv")] == ["3", "1", "1", "1"]
    assert "12,345" in (tmp_path / "report" / "index.html").read_text(encoding="utf-8")
    held_out = {row["panel"] for row in read_records(tmp_path / "report" / "roc-held-out-hlvk.csv")}
    assert held_out == {f"kuroda s15, {kpc} kpc" for kpc in (10, 200, 1200)}

    near = (data.params["distance_kpc"] == 10) & (data.params["source"] == 1)
    pairs = cosine_similarity(read_scores(file).extras["embedding"][near])[np.triu_indices(near.sum(), 1)]
    last = read_records(tmp_path / "report" / "similarity-hlvk.csv")[-1]
    assert (last["family"], float(last["cosine_similarity"])) == ("kuroda", pytest.approx(pairs.mean()))


def test_tables_omit_rates_that_no_dataset_resolves(tmp_path):
    write_report([write_score_file(tmp_path, make_dataset("test", rows=1000), "m")], tmp_path / "report")
    page = (tmp_path / "report" / "index.html").read_text(encoding="utf-8")
    assert "Efficiency at 10⁻²" in page and "Efficiency at 10⁻³" not in page


def test_rerun_removes_stale_figures_and_keeps_user_files(tmp_path):
    out = tmp_path / "report"
    write_report([write_score_file(tmp_path, make_dataset("old", GLITCHES, rows=100), "m")], out)
    (out / "mine.png").write_text("mine")
    write_report([write_score_file(tmp_path, make_dataset("new", GLITCHES, rows=100), "m")], out)
    assert list_stems(out) == {"glitches-new", "scores-new", "mine"}
    assert list_stems(out, ".csv") == {"glitches-new", "scores-new"}


@pytest.mark.parametrize("name", ["index.html", "metrics.json", "thesis.tex"])
def test_non_report_directory_is_refused_unchanged(tmp_path, name):
    out = tmp_path / "work"
    out.mkdir()
    (out / name).write_text('{"files": ["metrics.json"]}')
    with pytest.raises(CcsnError, match="not a report"):
        write_report([write_score_file(tmp_path, make_dataset("test"), "m")], out)
    assert [path.name for path in out.iterdir()] == [name]


@pytest.mark.parametrize("fpr", [0, 1, np.nan])
def test_invalid_fpr_is_refused(tmp_path, fpr):
    with pytest.raises(CcsnError, match="--fpr"):
        write_report([], tmp_path, fpr)


def test_invalid_score_file_gives_one_message(run, tmp_path):
    (tmp_path / "notes.h5").write_text("notes")
    process = run("analyze", "report", tmp_path / "notes.h5", "--out", tmp_path / "report", ok=False)
    assert "notes.h5" in process.stderr and not (tmp_path / "report").exists()


@pytest.mark.parametrize(("parts", "rows"), [(RANGE[:1], 50), (RANGE[-1:], 200), (RANGE, 1), (HLVK[::3][:2], 30)])
def test_degenerate_scores_produce_report(tmp_path, parts, rows):
    data = make_dataset("small", parts, rows)
    write_report([write_score_file(tmp_path, data, name, network=name == "a") for name in "ab"], tmp_path / "report")
    assert [result["snr50"] for result in read_metrics(tmp_path / "report")["results"]] == [None, None]


def test_constant_scores_have_auc_one_half(tmp_path):
    write_report([write_score_file(tmp_path, make_dataset("test", rows=100), "m", score=np.zeros(200))], tmp_path / "r")
    [result] = read_metrics(tmp_path / "r")["results"]
    assert (result["auc"], result["snr50"]) == (0.5, None)


def test_requested_fpr_is_refused_if_unresolved(run, tmp_path):
    file = write_score_file(tmp_path, make_dataset("test"), "m")
    process = run("analyze", "report", file, "--out", tmp_path / "report", "--fpr", "4.75e-8", ok=False)
    assert "per year) requires 210,526,316 noise rows" in process.stderr and "has 1,000" in process.stderr
    assert not (tmp_path / "report").exists()


def test_failed_write_leaves_earlier_report_unchanged(run, tmp_path):
    out = tmp_path / "report"
    run("analyze", "report", write_score_file(tmp_path, make_dataset("old", GLITCHES, rows=100), "m"), "--out", out)
    expected, max_file_bytes = hash_files(out), (out / "index.html").stat().st_size * 3 // 4
    file = write_score_file(tmp_path, make_dataset("new", GLITCHES, rows=100), "m")
    process = subprocess.run(
        [PROGRAMS / "analyze", "report", file, "--out", out],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
    )
    assert hash_files(out) == expected
    assert process.returncode == 1 and "File too large" in process.stderr


def test_ceilings_script_refuses_unresolved_rate(run, tmp_path):
    script = Path(ccsn_analysis.__file__).parents[2] / "scripts" / "ceilings.py"
    small, large = (write_score_file(tmp_path, make_dataset("test", rows=rows), "m") for rows in (999, 1000))
    assert "requires 1,000 noise rows" in run("python", script, small, ok=False).stderr
    assert run("python", script, large).stdout.splitlines()[1].startswith("signal")


def test_run_directory_gives_learning_curves(run, tmp_path):
    directory = Path(__file__).parents[3] / "training/ccsn_training/weights/et-cnn"
    run("analyze", "report", directory, "--out", tmp_path)
    history = json.loads((directory / "run.json").read_text())["history"]
    records = [row for row in read_records(tmp_path / "learning-curves.csv") if row["rows"] == "validation"]
    assert [float(row["loss"]) for row in records] == pytest.approx([each["validation"]["loss"] for each in history])
    assert {row["model"] for row in records} == {"run et-cnn"}
