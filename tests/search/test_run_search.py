import logging

import numpy as np
import pytest
from scipy import stats

from ccsn_schema import CcsnError
from ccsn_search import run_search, time_slides
from ccsn_search.models.two_stage import TwoStageModel
from ccsn_search.report.summary import tabulate_events
from ccsn_signal import read_strain, whiten_block
from ccsn_training import load, train
from tests.support.strain_files import START_GPS, make_strain, write_gwosc_file
from tests.support.toy_data import build_dataset
from tests.support.user_models import NETWORK_SOURCE

SIGNAL_S = 40.3


def write_network(directory, duration_s, bursts, sample_rate_hz=1024, **options):
    """`bursts` maps each detector to its bursts."""
    for detector, own_bursts in bursts.items():
        samples = make_strain(duration_s, sample_rate_hz, list(detector.encode()), own_bursts)
        write_gwosc_file(directory, detector, samples, sample_rate_hz, **options)
    return directory


@pytest.fixture(scope="module")
def strain_directory(tmp_path_factory):
    """Two segments of H1 and L1, with a signal in both and a glitch of SNR 5000 in L1."""
    bursts = {"H1": [(SIGNAL_S, 20)], "L1": [(SIGNAL_S + 0.005, 15), (80.6, 5000)]}
    return write_network(tmp_path_factory.mktemp("strain"), 110, bursts, gaps=[(60, 65)])


@pytest.fixture(scope="module")
def result(strain_directory):
    return run_search(strain_directory)


def test_a_signal_is_louder_than_the_background_and_a_glitch_is_not(result):
    assert (result.segments - START_GPS).tolist() == [[2, 58], [67, 108]]
    assert (result.livetime_s, result.background_livetime_s) == (97, 97 * 92)
    signal = result.events[0]
    assert signal["time"] == pytest.approx(START_GPS + SIGNAL_S, abs=0.02) and signal["far_exclusive_is_limit"]
    assert signal["frequency_hz"] == pytest.approx(150, rel=0.2) and signal["snr"] == pytest.approx(25, rel=0.2)
    assert (result.events["p_value"][np.abs(result.events["time"] - START_GPS - 80.6) < 2] > 0.02).all()
    ((detector, start, end, _),) = result.gates
    assert detector == b"L1" and start < START_GPS + 80.6 < end
    for event in result.events:
        far_hz = (np.sum(result.background["stat"] >= event["stat"]) + 1) / result.background_livetime_s
        assert (event["far_hz"], event["p_value"]) == pytest.approx((far_hz, 1 - np.exp(-97 * far_hz)))


def test_the_background_equals_a_slide_by_slide_calculation(strain_directory, result, monkeypatch):
    model = load("lvk-coherent").model
    parts, seconds = {"H1": [], "L1": []}, []
    for block in read_strain(strain_directory).split_blocks():
        whitened = whiten_block(block, gate_sigma=1000)
        seconds += range(int(block.start_gps) + 1, int(block.end_gps) - 1)
        for own, samples, psd in zip(parts.values(), whitened.samples, whitened.psd, strict=True):
            own.append(model.extract_features(samples, 1024, whitened.frequencies_hz, psd, whitened.band_hz))
    features = {
        detector: {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for detector, own in parts.items()
    }
    expected = []
    for shift in range(3, len(seconds) - 2):
        indices = np.stack([np.arange(len(seconds)), np.roll(np.arange(len(seconds)), -shift)], axis=1)
        found = model.find_triggers(features, indices)
        triggers = np.column_stack([found["stat"], np.array(seconds)[indices[found["row"]]] + found["time_s"]])
        expected += [row for row in triggers if row[0] == triggers[abs(triggers[:, 1] - row[1]) <= 1, 0].max()]
    expected = np.array(sorted(expected, key=lambda row: tuple(row[1:].round(3))))
    assert len(expected) > 50

    monkeypatch.setattr(TwoStageModel, "task_seconds", 39)  # a boundary next to the signal
    monkeypatch.setattr(time_slides, "TASK_SHIFTS", 40)
    for background in (result.background, run_search(strain_directory).background):
        rows = sorted(background[["stat", "time_H1", "time_L1"]].tolist(), key=lambda row: tuple(np.round(row[1:], 3)))
        np.testing.assert_allclose(rows, expected, rtol=0, atol=2e-3)


def test_later_slides_omit_only_weak_events_and_the_first_slides_stand_for_them(strain_directory, result, monkeypatch):
    monkeypatch.setattr(time_slides, "COMPLETE_BACKGROUND_S", 97 * 23)
    found, max_weak_stat = run_search(strain_directory), load("lvk-coherent").model.max_weak_stat
    strong, expected = (each.background[each.background["stat"] > max_weak_stat] for each in (found, result))
    assert len(expected) > 10 and (strong["weight"] == 1).all()
    np.testing.assert_allclose(strong["stat"], expected["stat"], atol=1e-3)
    assert set(found.background["weight"][len(strong) :]) == {92 / 23}
    assert found.background["weight"].sum() == pytest.approx(len(result.background), rel=0.2)


def test_slides_keep_co_located_detectors_together(tmp_path):
    write_network(tmp_path, 44, {"C2": [(20.5, 30)], "C3": [], "E1": [], "E2": [(30.5, 30)], "E3": []})
    found = run_search(tmp_path)
    assert found.background_livetime_s == 40 * 16 and len(found.background) > 10
    shifts = {
        name: np.round(found.background[f"time_{name}"] - found.background["time_E1"]) % 40
        for name in found.record.detectors
    }
    assert not shifts["E2"].any() and not shifts["E3"].any()
    assert (shifts["C2"] >= 3).all() and (shifts["C2"] + shifts["C3"] == 40).all()


def test_dask_workers_give_the_same_result(strain_directory, result):
    distributed = run_search(strain_directory, workers=2)
    assert distributed.record == result.record
    for table in ("events", "background"):
        for name in getattr(result, table).dtype.names:
            np.testing.assert_allclose(getattr(distributed, table)[name], getattr(result, table)[name], 0, 1e-3)


def test_an_on_source_window_is_kept_out_of_the_background(strain_directory, result):
    window = (START_GPS + 35.5, START_GPS + 45.5)
    found = run_search(strain_directory, on_source=window, background="1h")
    assert found.livetime_s == 10 and found.background_livetime_s == 82 * 44
    assert found.events["stat"][0] == pytest.approx(result.events["stat"][0], abs=1e-3)
    assert ((found.events["time"] >= window[0]) & (found.events["time"] <= window[1])).all()
    assert found.events["p_value"][0] == pytest.approx(1 - np.exp(-10 / (82 * 44)))
    for name in ("time_H1", "time_L1"):
        assert (np.abs(found.background[name] - np.mean(window)) > 6).all()


def test_unanalysed_on_source_time_is_reported(strain_directory, tmp_path):
    messages, window = [], (START_GPS + 55, START_GPS + 70)
    found = run_search(strain_directory, out=tmp_path, on_source=window, background="0s", log=messages.append)
    expected = "9 s of the on-source window of 15 s cannot be analysed"
    assert found.livetime_s == 6 and expected in messages[0] and expected in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize("options", [{"detectors": ["H1"]}, {"background": "0s"}])
def test_events_without_slides_have_no_rate(strain_directory, options, tmp_path):
    messages = []
    found = run_search(strain_directory, out=tmp_path, log=messages.append, **options)
    assert found.events["time"][0] == pytest.approx(START_GPS + SIGNAL_S, abs=0.05)
    assert np.isnan(found.events["far_hz"]).all() and len(found.background) == found.background_livetime_s == 0
    assert "No false-alarm rates" in messages[0] and "no false-alarm rate" in (tmp_path / "index.html").read_text()


def test_a_third_detector_is_used_while_it_has_data(strain_directory, result, tmp_path):
    write_gwosc_file(tmp_path, "V1", make_strain(30, seed=3), start_gps=START_GPS + 25)
    messages = []
    found = run_search([strain_directory, tmp_path], log=messages.append)
    assert f"Events in H1 L1 V1 time reach only 1 in {97 * 9} s" in messages[0] and "in H1 L1 time" not in messages[0]
    assert found.livetime_s == result.livetime_s and np.isfinite(found.events["time_V1"][0])
    header, (row,) = tabulate_events(found, 1)
    cells = dict(zip(header, row, strict=True))
    assert cells["delay L1 (ms)"] and not cells["delay V1 (ms)"]  # V1 holds noise only
    has_virgo = np.isfinite(found.background["time_V1"])
    # 26 s of three detectors allow 9 slides, and 71 s of two allow 66. The weights equalize their slide counts.
    assert found.background_livetime_s == 26 * 9 + 71 * 66
    for selected, slide_count in ((has_virgo, 9), (~has_virgo, 66)):
        expected = found.background_livetime_s / (97 * slide_count)
        np.testing.assert_allclose(np.unique(found.background["weight"][selected]), [expected], rtol=1e-6)


def test_a_signal_at_a_change_of_the_detector_set_is_one_event(tmp_path):
    write_network(tmp_path, 60, {"H1": [(30, 30)], "L1": [(30.005, 25)]})
    write_gwosc_file(tmp_path, "V1", make_strain(32, seed=3))  # analysable until 30 s
    found = run_search(tmp_path, background="0s")
    assert np.sum(np.abs(found.events["time"] - START_GPS - 30) < 1) == 1


def test_the_spectra_include_a_detector_with_little_data(tmp_path):
    (strain := tmp_path / "strain").mkdir()
    write_network(strain, 160, {"H1": [], "L1": []}, gaps=[(30, 32), (62, 64), (94, 96), (126, 128)])
    write_gwosc_file(strain, "V1", make_strain(62, seed=3), gaps=[(0, 32)])
    run_search(strain, background="0s", out=tmp_path / "out")
    assert np.isfinite(np.genfromtxt(tmp_path / "out/spectra.csv", delimiter=",", names=True)["asd_V1"]).any()


def test_event_counts_in_glitchy_noise_match_their_rates(tmp_path):
    generator = np.random.default_rng(1)
    glitches = {
        detector: generator.uniform([5, 5, 40, 0.003], [1495, 60, 400, 0.1], (50, 4)).tolist()
        for detector in ("H1", "L1")
    }
    found = run_search(write_network(tmp_path, 1500, glitches), background="16h")
    expected_counts = found.events["far_hz"] * found.livetime_s
    assert len(found.events) >= 10
    for expected in (0.1, 1, 3, 10):
        low, high = stats.poisson.interval(0.999, expected)
        assert low <= np.sum(expected_counts <= expected) <= high


def test_a_row_model_searches_a_triangle_in_sliding_windows(tmp_path):
    amplitudes = {"E1": 25, "E2": -10, "E3": -15}  # their sum, the null stream, is zero
    write_network(tmp_path, 34, {name: [(20.4, snr, 700, 0.02)] for name, snr in amplitudes.items()}, 4096)
    found = run_search(tmp_path, background="90s")
    assert found.record.model.name == "et-coherent" and found.background_livetime_s == 90
    assert (found.events["stat"] >= found.record.stat_threshold).all()
    signal = found.events[0]
    assert signal["time"] == pytest.approx(START_GPS + 20.4, abs=0.01) and signal["far_exclusive_is_limit"]
    np.testing.assert_allclose([signal[f"snr_{name}"] for name in amplitudes], [25, 10, 15], atol=3)
    assert not any(name.startswith("delay") for name in tabulate_events(found, 1)[0])


def test_a_null_stream_model_refuses_channels_with_different_noise_curves(tmp_path):
    for seed, (detector, scale) in enumerate({"E1": 1, "E2": 1, "E3": 2}.items()):
        write_gwosc_file(tmp_path, detector, scale * make_strain(30, seed=seed))
    with pytest.raises(CcsnError, match="needs one noise curve in E1, E2, E3"):
        run_search(tmp_path)
    assert run_search(tmp_path, model="lvk-coherent").background_livetime_s > 0


def test_a_run_of_a_user_model_needs_its_class(strain_directory, tmp_path, monkeypatch):
    (tmp_path / "search_network.py").write_text(NETWORK_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    build_dataset(tmp_path / "data", detectors=("H1", "L1"), samples=1024, rate_hz=1024)
    run_directory = train(tmp_path / "data", "search_network:Net", tmp_path / "run", epochs=1, batch_size=16)[0]
    with pytest.raises(CcsnError, match="--model-class"):
        run_search(strain_directory, model=run_directory)
    found = run_search(strain_directory, model=run_directory, model_class="search_network:Net")
    assert (found.record.model.name, found.livetime_s, found.background_livetime_s) == ("Net", 97, 970)


def test_time_that_tuned_the_model_is_reported(tmp_path, caplog):
    start, _ = load("lvk-coherent").model.tuning_segments[0]
    write_network(tmp_path, 30, {"H1": [], "L1": []}, start_gps=start - 10)
    with caplog.at_level(logging.WARNING):
        found = run_search(tmp_path, background="0s")
    assert found.record.training_overlap == [(start, start + 18)] and "18 s of this strain" in caplog.text


def test_bad_options_are_named_and_nothing_is_written(strain_directory, tmp_path):
    cases = {
        "--background is '5 weeks'": {"background": "5 weeks"},
        "at most 200y": {"background": "1e6y"},
        "--on-source needs GPS times START < END": {"on_source": (5, 4)},
        "None of the on-source window": {"on_source": (START_GPS + 59, START_GPS + 66)},
        "--band needs 0 < LOW < HIGH": {"band": (100, 50)},
        "no strain for V1": {"detectors": ["H1", "V1"]},
        "needs E1, E2, E3": {"model": "et-cnn"},
        "Did you mean 'lvk-coherent'": {"model": "lvk-coherant"},
        "(?s)no time to search.*veto list": {"veto": [(START_GPS + 10, START_GPS + 100)]},
        "below 508 Hz": {"band": (600, 900)},
    }
    for message, options in cases.items():
        with pytest.raises(CcsnError, match=message):
            run_search(strain_directory, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
