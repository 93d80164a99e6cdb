"""From search directories of known sensitivity to the numbers of a report."""

import hashlib
import json

import numpy as np
import pytest

from ccsn_analysis.cli import parse_far_hz
from ccsn_schema.utils.errors import CcsnError
from tests.support.reports import (
    compute_metrics,
    interval_contains,
    list_messages,
    list_stems,
    read_metrics,
    read_records,
)
from tests.support.synthetic_searches import (
    FAMILY_SCALES,
    H_RSS_AT_1KPC,
    RANGE_KPC,
    START_GPS,
    make_injections,
    write_injection_search,
    write_noise_search,
)

DAY_S = 86_400
YEAR_S = 365.25 * DAY_S


def write_searches(directory, model="m", background_s=100 * DAY_S, count=200, snr_scale=1.0, **strain):
    injections = make_injections(count, strain.get("seed", 0))
    return [
        write_noise_search(directory, model, background_s, **strain),
        write_injection_search(directory, model, injections, snr_scale, **strain),
    ]


def test_report_matches_true_sensitivity_and_volume_ratio(run, tmp_path):
    paths = [*write_searches(tmp_path, "baseline", count=2000, snr_scale=1.3), *write_searches(tmp_path, count=2000)]
    paths += write_searches(tmp_path, count=400, snr_scale=2, name="other", noise_id="other")
    process = run("analyze", "report", *paths, "--out", tmp_path / "report", "--far", "1/d")
    metrics = read_metrics(tmp_path / "report")
    search, [comparison] = metrics["searches"][1], metrics["search_comparisons"]
    assert (search["model"], search["dataset"], search["far_hz"]) == ("m", "mock", 1 / DAY_S)
    for name, scale in FAMILY_SCALES.items():
        family, snr50 = search["families"][name], scale * np.log(DAY_S)
        expected = {"snr50": snr50, "d50_kpc": RANGE_KPC / snr50, "h_rss50": H_RSS_AT_1KPC * snr50 / RANGE_KPC}
        for key, value in expected.items():
            assert interval_contains(family, key, value) and family[key] == pytest.approx(value, rel=0.06, abs=0)
        assert family["loud_efficiency"] == 1
    assert interval_contains(search, "snr50_geometric_mean", 0.7**0.5 * np.log(DAY_S))
    assert interval_contains(comparison, "volume_ratio", 1.3**3)
    assert [each["d50_kpc"] is not None for each in search["simulations"]] == [True] * 4
    kinds = ("snr50", "efficiency-snr", "background")
    stems = {"search-d50", *(f"search-{kind}-{name}" for kind in kinds for name in ("mock", "other"))}
    assert list_stems(tmp_path / "report") == stems
    assert {row["dataset"] for row in read_records(tmp_path / "report/search-d50.csv")} == {"mock", "other"}
    assert "1 per day" in process.stdout and list_messages(process) == []


def test_far_requires_ten_expected_background_events(tmp_path):
    paths = write_searches(tmp_path, background_s=10 * YEAR_S)
    assert compute_metrics(*paths)["searches"][0]["far_hz"] == parse_far_hz("1/y")
    with pytest.raises(CcsnError, match=r"0\.5 per year requires 20 y of background, but m on mock has 10 y"):
        compute_metrics(*paths, far_hz=parse_far_hz("1/2y"))
    with pytest.raises(CcsnError, match="Give a lower --far"):
        compute_metrics(*paths, far_hz=parse_far_hz("1/h"))


def test_default_far_is_lowest_resolved_rate(tmp_path):
    assert compute_metrics(*write_searches(tmp_path, background_s=30 * DAY_S))["searches"][0]["far_hz"] == 1 / DAY_S


@pytest.mark.parametrize("text", ["1", "1/", "0/y", "1/0s", "nan/d", "-1/y", "1/week"])
def test_invalid_far_is_refused(text):
    with pytest.raises(CcsnError, match="--far is"):
        parse_far_hz(text)


def test_injections_outside_searched_time_are_not_missed(tmp_path):
    injections, segments = (
        make_injections(100),
        [(START_GPS + 100, START_GPS + 505.5), (START_GPS + 600, START_GPS + 900)],
    )
    injected = write_injection_search(tmp_path, "m", injections, segments=segments)
    [search] = compute_metrics(write_noise_search(tmp_path, "m", YEAR_S), injected)["searches"]
    assert (search["signals"], search["unsearched_signals"]) == (70, 30)


@pytest.mark.parametrize(("delay_s", "expected"), [(-0.7, 0), (-0.5, 1), (1.3, 1), (1.5, 0)])
def test_events_match_within_half_cluster_window(tmp_path, delay_s, expected):
    injected = write_injection_search(tmp_path, "m", make_injections(50), delay_s=delay_s)
    [search] = compute_metrics(write_noise_search(tmp_path, "m", YEAR_S), injected)["searches"]
    assert search["loud_efficiency"] == expected


def test_seeds_are_pooled_and_repeated_data_is_refused(tmp_path):
    paths = [*write_searches(tmp_path), *write_searches(tmp_path, seed=1)]
    [search] = compute_metrics(*paths, paths[0])["searches"]
    assert (search["signals"], search["background_livetime_s"], search["livetime_s"]) == (400, 200 * DAY_S, 40_000)
    for repeated in write_searches(tmp_path):
        with pytest.raises(CcsnError, match="searched the same data"):
            compute_metrics(*paths, repeated)


@pytest.mark.parametrize(("model", "strain"), [("other", {}), ("m", {"noise_id": "other"}), ("m", {"plain": True})])
def test_background_of_other_model_or_noise_is_refused(tmp_path, model, strain):
    noise = write_noise_search(tmp_path, model, YEAR_S, **strain)
    with pytest.raises(CcsnError, match="without a matching search of noise"):
        compute_metrics(noise, write_injection_search(tmp_path, "m", make_injections(50)))
    with pytest.raises(CcsnError, match="without a matching search of injected strain"):
        compute_metrics(noise)


def test_recorded_noise_is_paired_by_gps_time_and_training_overlap_is_leak(tmp_path):
    record = {"training_overlap": [(START_GPS, START_GPS + 64)]}
    injected = write_injection_search(tmp_path, "m", make_injections(50), noise_source="recorded", record=record)
    with pytest.raises(CcsnError, match="without a matching search of noise"):
        compute_metrics(write_noise_search(tmp_path, "m", YEAR_S, start_gps=1.3e9, plain=True), injected)
    [alert] = compute_metrics(write_noise_search(tmp_path, "m", YEAR_S, plain=True), injected)["alerts"]
    assert (alert["level"], alert["kind"]) == ("leak", "training_data") and "64 s" in alert["message"]


def test_searched_datasets_with_same_name_list_their_differences(tmp_path):
    paths = write_searches(tmp_path, recipe={"keep_s": 1})
    paths.append(write_injection_search(tmp_path, "m", make_injections(50), recipe={"keep_s": 2}))
    expected = {"mock (H1L1)": {"keep_s": "1"}, "mock (H1L1) #2": {"keep_s": "2"}}
    assert compute_metrics(*paths)["dataset_differences"] == expected


def test_truncated_injection_list_is_refused(tmp_path):
    paths = write_searches(tmp_path, count=50)
    injection_file, record_file = paths[1] / "injections.csv", paths[1] / "strain.json"
    files = {"injections.csv": hashlib.sha256(injection_file.read_bytes()).hexdigest()}
    record_file.write_text(json.dumps(json.loads(record_file.read_text()) | {"files": files}))
    assert compute_metrics(*paths)["searches"][0]["signals"] == 50
    injection_file.write_text("".join(injection_file.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(CcsnError, match=r"injections\.csv differs"):
        compute_metrics(*paths)


def test_search_without_background_is_refused(tmp_path):
    with pytest.raises(CcsnError, match="has no background"):
        compute_metrics(*write_searches(tmp_path, background_s=0))
