"""From score files of known sensitivity to the numbers of a report."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, roc_auc_score

from ccsn_analysis.metrics.evaluation import evaluate_inputs
from ccsn_analysis.report.tables import build_tables
from ccsn_analysis.report.terminal import build_terminal_summaries
from ccsn_schema.utils.errors import CcsnError
from tests.support.reports import compute_metrics, interval_contains
from tests.support.synthetic_scores import (
    FAMILY_SCALES,
    GLITCHES,
    HLVK,
    RANGE,
    compute_scores,
    draw_noise,
    edit_manifest,
    make_dataset,
    make_network_outputs,
    write_score_file,
)

Z = stats.norm.isf(1e-3)
ONE_FAMILY = {"bounce": 1.0}


def compute_result(*paths, **options):
    (only,) = compute_metrics(*paths, **options)["results"]
    return only


def test_family_snr50_mean_worst_and_volume_ratio_match_truth(tmp_path):
    data = make_dataset("range", rows=60_000, families=FAMILY_SCALES | {"phenomenological": 9.0})
    actual = compute_metrics(
        write_score_file(tmp_path, data, "baseline", 2), write_score_file(tmp_path, data, "sensitive", 1)
    )
    sensitive, (pair,) = actual["results"][1], actual["comparisons"]
    for family, family_scale in FAMILY_SCALES.items():
        assert sensitive["families"][family]["snr50"] == pytest.approx(family_scale * Z, rel=0.04)
    assert interval_contains(sensitive, "snr50_geometric_mean", stats.gmean(list(FAMILY_SCALES.values())) * Z)
    assert (sensitive["worst_family"], sensitive["snr50_worst"]) == (
        "convection",
        sensitive["families"]["convection"]["snr50"],
    )
    assert (pair["model"], pair["baseline"]) == ("sensitive", "baseline")
    assert interval_contains(pair, "volume_ratio", 8) and interval_contains(
        pair["volume_ratio_without_family"]["bounce"], "value", 8
    )
    assert pair["auc_difference"] == pytest.approx(sensitive["auc"] - actual["results"][0]["auc"])
    assert actual["alerts"] == []


def test_mean_is_not_restricted_to_measured_families(tmp_path):
    actual = compute_result(
        write_score_file(tmp_path, make_dataset("test", rows=10_000, families={"easy": 1.0, "hard": 1e4}), "m")
    )
    assert actual["families"]["easy"]["snr50"] and actual["families"]["hard"]["snr50"] is None
    assert actual["snr50_geometric_mean"] is None and "hard" in actual["snr50_geometric_mean_withheld"]
    assert actual["worst_family"] is None


@pytest.mark.parametrize("min_snr", [0, 5])
def test_d50_counts_rejected_draws_as_missed(tmp_path, min_snr):
    data = make_dataset("test", rows=40_000, families=ONE_FAMILY, min_snr=min_snr, orientation=1.5)
    assert compute_result(write_score_file(tmp_path, data, "m", 5))["d50_kpc"] == pytest.approx(
        1000 / (5 * Z), rel=0.07
    )


def test_d50_is_unavailable_for_high_snr_cut_or_fixed_distances(tmp_path):
    actual = compute_result(write_score_file(tmp_path, make_dataset("high-min-snr", rows=10_000, min_snr=20), "m"))
    assert actual["d50_kpc"] is None and "SNR cut" in actual["d50_kpc_withheld"]
    fixed = compute_result(write_score_file(tmp_path, make_dataset("fixed", RANGE[1:], rows=1000), "m"))
    assert fixed["d50_kpc"] is None and list(fixed["distances_kpc"]) == ["10", "100", "500"]


def test_unresolved_rate_has_no_values(tmp_path):
    actual = compute_result(write_score_file(tmp_path, make_dataset("test", rows=2000), "m"))
    assert actual["operating_fpr"] == 1e-2
    assert [each["efficiency"] is None for each in actual["at_fpr"]] == [False, True, True]
    assert [each["threshold"] is None for each in actual["thresholds"]] == [False, True, True]
    assert "10,000 noise rows" in actual["at_fpr"][1]["efficiency_withheld"]


@pytest.mark.parametrize(
    ("rows", "shown", "reason"),
    [(2000, "0.01", ""), (50, "too few noise rows", "a false-positive rate of 0.001 requires 10,000 noise rows")],
)
def test_summaries_show_only_resolved_rate(tmp_path, rows, shown, reason):
    actual = evaluate_inputs([write_score_file(tmp_path, make_dataset("test", rows=rows), "m")])
    [(header, [row])] = build_terminal_summaries(actual)
    assert row[header.index("FPR")] == shown
    summary = build_tables(actual)[0]
    cell = summary.rows[0][summary.header.index("Operating FPR")]
    assert cell.reason == reason and bool(cell.text) != bool(reason)


def test_glitches_count_as_neither_signal_nor_noise(tmp_path):
    data = make_dataset("mixed", [("signal", None), *GLITCHES], rows=1000)
    score, label = compute_scores(data, 6), data.params["label"]
    actual, threshold = (
        compute_result(write_score_file(tmp_path, data, "m", score=score)),
        np.sort(score[label == 0])[-11],
    )
    assert actual["auc"] == pytest.approx(roc_auc_score(label[label < 2], score[label < 2]))
    assert actual["thresholds"][0]["threshold"] == threshold
    assert actual["at_fpr"][0]["efficiency"] == np.mean(score[label == 1] > threshold)
    assert actual["thresholds"][0]["glitch_share"] == np.mean(score[label == 2] > threshold)
    alone = compute_result(write_score_file(tmp_path, make_dataset("test3", GLITCHES), "m"))
    assert alone["auc"] is None and alone["at_fpr"] == [] and alone["glitch_auc"] > 0.99


def test_seeds_are_pooled_without_duplicate_rows(tmp_path):
    files = [
        write_score_file(tmp_path, make_dataset("test", rows=rows, seed=seed, min_snr=5), "m", 4)
        for rows, seed in [(400, 0), (700, 0), (300, 1), (700, 0)]
    ]
    pooled, distinct = compute_result(*files, files[0]), compute_result(*files[1:3])
    assert (pooled["noise_rows"], pooled["signal_rows"], pooled["operating_fpr"]) == (1000, 1000, 1e-2)
    assert pooled["d50_kpc"] and pooled | {"score_files": []} == distinct | {"score_files": []}


@pytest.mark.parametrize("change", [{"min_snr": 8}, {"own_delays": True}, {"families": ONE_FAMILY}])
def test_different_settings_or_waveforms_are_not_pooled(tmp_path, change):
    files = (
        write_score_file(tmp_path, make_dataset("test"), "m"),
        write_score_file(tmp_path, make_dataset("test", seed=1, **change), "m"),
    )
    first, second = compute_metrics(*files)["results"]
    assert first["dataset"] != second["dataset"] and first["noise_rows"] == second["noise_rows"] == 1000


def test_models_with_equal_names_are_not_pooled(tmp_path):
    data, other_seed = make_dataset("test"), make_dataset("test", seed=1)
    files = [
        write_score_file(tmp_path, data, {"name": "cnn", "id": "aaaaaaaa"}, 1),
        write_score_file(tmp_path, other_seed, {"name": "cnn", "id": "bbbbbbbb"}, 2),
        write_score_file(tmp_path, data, "mine", 1),
        write_score_file(tmp_path, data, "mine", 3),
    ]
    actual = compute_metrics(*files)
    assert [each["model"] for each in actual["results"]] == ["cnn (aaaaaa)", "cnn (bbbbbb)", "mine", "mine #2"]
    assert len(actual["comparisons"]) == 3  # the second shares no rows with the others


def test_changed_model_with_reused_id_is_not_pooled(tmp_path):
    data, model = make_dataset("test"), {"name": "m", "id": "v1"}
    rounded = compute_scores(data) + 1e-3 * draw_noise(data, 5)
    files = (
        write_score_file(tmp_path, data, model),
        write_score_file(tmp_path, data, model, score=rounded),
        write_score_file(tmp_path, data, model, 2),
    )
    assert [len(each["score_files"]) for each in compute_metrics(*files)["results"]] == [2, 1]


def test_comparison_uses_common_keys(tmp_path):
    small, large = make_dataset("test", rows=1000), make_dataset("test", rows=3000)
    (pair,) = compute_metrics(write_score_file(tmp_path, small, "a"), write_score_file(tmp_path, large, "b"))[
        "comparisons"
    ]
    assert pair["rows"] == 2000
    assert pair["auc_difference_interval"] == pytest.approx([0, 0], abs=0.003) and pair["auc_difference"] == 0


def test_bound_violation_is_detected_among_faint_signals(tmp_path):
    data = make_dataset("test", rows=5000)
    faint = (data.params["label"] == 1) & (data.params["network_snr"] < 1)
    (alert,) = compute_metrics(write_score_file(tmp_path, data, "m", score=compute_scores(data, 30) + 3 * faint))[
        "alerts"
    ]
    assert (alert["level"], alert["kind"]) == ("leak", "above_ceiling")


def test_training_rows_give_leak_and_seen_simulations_note(tmp_path):
    flags = np.arange(2000) < 7
    actual = compute_metrics(
        write_score_file(tmp_path, make_dataset("test"), "m", in_training=flags, seen_simulation=flags)
    )
    assert [(each["level"], each["kind"]) for each in actual["alerts"]] == [
        ("leak", "training_data"),
        ("note", "seen_simulation"),
    ]
    assert actual["results"][0]["in_training_rows"] == 7


def test_classification_matches_scikit_learn(tmp_path):
    data = make_dataset("hlvk", HLVK, rows=1000)
    score, label = compute_scores(data), data.params["label"]
    class_scores = make_network_outputs(data, score)["class_scores"]
    seen = data.params["source"] < 2
    actual = compute_result(write_score_file(tmp_path, data, "m", class_scores=class_scores, seen_simulation=seen))[
        "classification"
    ]
    overall, predicted = actual["confusion"][0], class_scores.argmax(axis=1)
    assert [list(row.values()) for row in overall["counts"].values()] == confusion_matrix(label, predicted).tolist()
    assert overall["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(label, predicted))

    by_task = {(each["label"], each["waveform"], each["distance_kpc"]): each for each in actual["against_rest"]}
    assert {waveform for _, waveform, _ in by_task} == {None, "sasi s15"}
    rotational, rows = by_task["rotational", None, 200], (data.params["distance_kpc"] == 200) | (label == 0)
    assert rotational["auc"] == pytest.approx(roc_auc_score(label[rows] == 1, class_scores[rows, 1]))
    snr = data.params["network_snr"][rows & (label == 1)]
    assert rotational["at_fpr"][0]["ceiling"] == pytest.approx(stats.norm.cdf(snr - stats.norm.isf(1e-2 / 0.5)).mean())


def test_bound_violation_is_detected_in_class_scores(tmp_path):
    data = make_dataset("hlvk", HLVK, rows=1000)
    class_scores = 5 * np.eye(3)[data.params["label"]] + draw_noise(data)[:, None] * [1, -1, 0.5]
    alerts = compute_metrics(write_score_file(tmp_path, data, "m", class_scores=class_scores))["alerts"]
    assert [each["kind"] for each in alerts] == ["above_ceiling"]


def test_veto_effect_on_signals_and_glitches(tmp_path):
    data = make_dataset("mixed", [("signal", 10), *GLITCHES], rows=1000)
    raw_score, row = compute_scores(data, 0.5), np.arange(3000)
    vetoed = (row < 50) | ((row >= 1000) & (row < 1900))
    with_veto = write_score_file(
        tmp_path, data, "m", score=np.where(vetoed, -99, raw_score), score_without_veto=raw_score, vetoed=vetoed
    )
    actual = compute_metrics(write_score_file(tmp_path, data, "m", score=raw_score), with_veto)["results"]
    assert [each["model"] for each in actual] == ["m", "m+veto"]
    signals, glitches = actual[1]["veto"]
    assert (signals["change"], signals["removed"]) == pytest.approx((-0.05, 0.05))
    assert (glitches["without_veto"], glitches["with_veto"]) == pytest.approx((1, 0.1))


@pytest.mark.parametrize(("name", "value"), [("key", 0), ("network_snr", np.nan)])
def test_invalid_parameters_are_refused(tmp_path, name, value):
    data = make_dataset("test")
    score = compute_scores(data)
    data.params[name][:] = value
    with pytest.raises(CcsnError, match=f"params/{name}"):
        compute_metrics(write_score_file(tmp_path, data, "m", score=score))


def test_snr_prior_gives_no_d50(tmp_path):
    actual = compute_result(write_score_file(tmp_path, make_dataset("balanced", snr={"log_uniform": [1, 100]}), "m"))
    assert actual["snr50"] and actual["d50_kpc"] is None


def test_input_paths_do_not_affect_pooling(tmp_path):
    recipes = [{"inputs_folder": home, "catalogs": {"mine": {"files": f"{home}/*.dat"}}} for home in ("/a", "/b")]
    files = [
        write_score_file(tmp_path, make_dataset("test", seed=seed, **recipe), "m")
        for seed, recipe in enumerate(recipes)
    ]
    assert compute_result(*files)["noise_rows"] == 2000


def test_zero_amplitude_signals_have_chance_auc_without_leakage(tmp_path):
    data = make_dataset("silent", rows=2000)
    data.params["network_snr"][:] = 0
    leaky = draw_noise(data) + 0.5 * data.params["label"]
    actual = compute_metrics(
        write_score_file(tmp_path, data, "honest"), write_score_file(tmp_path, data, "leaky", score=leaky)
    )
    assert interval_contains(actual["results"][0], "auc", 0.5) and actual["results"][0]["snr50"] is None
    assert [each["model"] for each in actual["alerts"]] == ["leaky"]


def test_unresolved_operating_fpr_is_null(tmp_path):
    data = make_dataset("test", rows=50)
    actual = compute_metrics(write_score_file(tmp_path, data, "a"), write_score_file(tmp_path, data, "b", 2))
    for entry in (*actual["results"], *actual["comparisons"]):
        assert entry["operating_fpr"] is None and "10,000 noise rows" in entry["operating_fpr_withheld"]


def test_false_alarm_rate_is_fpr_over_row_duration(tmp_path):
    actual = compute_result(write_score_file(tmp_path, make_dataset("test"), "m"))
    assert actual["operating_far_hz"] == actual["at_fpr"][0]["far_hz"] == pytest.approx(0.01 / 1.5)


def test_scoring_revisions_are_not_pooled(tmp_path):
    files = [
        write_score_file(tmp_path, make_dataset("test", seed=seed), {"name": "m", "id": "v1", "scoring_revision": seed})
        for seed in (1, 2)
    ]
    actual = [(each["model"], each["noise_rows"]) for each in compute_metrics(*files)["results"]]
    assert actual == [("m (v1, revision 1)", 1000), ("m (v1, revision 2)", 1000)]


def test_datasets_with_equal_names_list_their_differences(tmp_path):
    files = [write_score_file(tmp_path, make_dataset("test", glitch={"alpha": alpha}), "m") for alpha in (1, 2)]
    differences = compute_metrics(*files)["dataset_differences"].values()
    assert sorted(list(each.items()) for each in differences) == [[("glitch.alpha", "1")], [("glitch.alpha", "2")]]


def test_old_test_split_gives_overlap_alert_without_training_flags(tmp_path):
    data = make_dataset("hlvk-test", families={"ott2013": 1.0, "andresen2019": 1.0}, split="test")
    alerts = compute_metrics(write_score_file(tmp_path, data, "mine"))["alerts"]
    assert [alert["kind"] for alert in alerts] == ["overlapping_split"]
    assert f"{np.sum(data.params['source'] == 0)} of its 1,000 signals (ott2013)" in alerts[0]["message"]


def test_grouped_test_split_gives_no_alert(tmp_path):
    def add_groups(manifest):
        manifest["sources"] = [source | {"group": f"{source['family']}/s15"} for source in manifest["sources"]]

    data = edit_manifest(make_dataset("hlvk-test", split="test"), add_groups)
    assert compute_metrics(write_score_file(tmp_path, data, "mine"))["alerts"] == []


def make_recorded_dataset(seed, noise_offsets_s):
    """Return 1,000 signal rows and 1,000 consecutive noise rows, which start at `noise_offsets_s` in each detector."""

    def declare_recorded_noise(manifest):
        manifest.update(format_version=2, noise_source="recorded", noise_blocks=[(1e9, 2e9)])
        for part in manifest["parts"]:
            part["params"] = {"noise_gps_start": {"axes": ["detectors"]}, "psd_index": {"dtype": "<i4"}}

    data = edit_manifest(make_dataset("real", seed=seed), declare_recorded_noise)
    start_gps = 1.3e9 + 1.5 * np.r_[np.arange(-1000, 0), np.arange(1000)][:, None] + noise_offsets_s
    data.params.update(noise_gps_start=start_gps, psd_index=np.zeros(2000))
    return data


@pytest.mark.parametrize(
    ("offsets_s", "expected_rows"), [([1500] * 3, 2000), ([0.75] * 3, 1000), ([750] * 3, 1500), ([1500, 0, 1500], 1000)]
)
def test_pooled_recorded_noise_counts_each_gps_interval_once(tmp_path, offsets_s, expected_rows):
    datasets = make_recorded_dataset(0, [0] * 3), make_recorded_dataset(1, offsets_s)
    files = [write_score_file(tmp_path, data, model, network=model == "a") for data in datasets for model in "ab"]
    actual = compute_metrics(*files)
    for result in actual["results"]:
        assert (result["noise_rows"], result["overlapping_noise_rows"]) == (expected_rows, 2000 - expected_rows)
    assert actual["comparisons"][0]["rows"] == 2000 + expected_rows
    [alert] = actual["alerts"]
    assert alert["kind"] == "recorded_noise" and "assumes Gaussian noise" in alert["message"]
    assert ("overlap others in GPS time" in alert["message"]) == (expected_rows < 2000)


def test_bound_violation_in_recorded_noise_is_note(tmp_path):
    data = make_recorded_dataset(0, [0] * 3)
    alerts = compute_metrics(write_score_file(tmp_path, data, "m", score=draw_noise(data) + 9 * data.params["label"]))
    assert {alert["kind"]: alert["level"] for alert in alerts["alerts"]}["above_ceiling"] == "note"


@pytest.mark.parametrize("min_snr", [0, 1])
def test_d50_by_simulation_requires_no_rejected_draws(tmp_path, min_snr):
    def merge_families(manifest):
        manifest["sources"] = [each | {"family": "a", "simulation": each["family"]} for each in manifest["sources"]]

    data = edit_manifest(
        make_dataset("test", rows=10_000, families={"a": 2.0, "b": 4.0}, min_snr=min_snr), merge_families
    )
    simulations = compute_result(write_score_file(tmp_path, data, "m"))["simulations"]
    assert [each["snr50"] for each in simulations] == pytest.approx([2 * Z, 4 * Z], rel=0.06)
    expected = [None, None] if min_snr else pytest.approx([500 / Z, 250 / Z], rel=0.06)
    assert [each["d50_kpc"] for each in simulations] == expected
