"""`datagen strain`, checked against gwpy and PyCBC."""

import csv
import json

import h5py
import numpy as np
import pycbc.psd
import pytest
from gwpy.timeseries import StateVector, TimeSeries
from pycbc.detector import Detector
from pycbc.filter import sigma
from pycbc.frame import read_frame
from pycbc.types import FrequencySeries
from pycbc.types import TimeSeries as PycbcTimeSeries

from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.pipeline.strain import gwosc_file
from ccsn_datagen.pipeline.strain.build import MockStrainBuilder
from ccsn_schema import CcsnError
from ccsn_schema.format.mock_strain import read_injections, read_strain_record
from ccsn_signal import read_strain
from tests.support import hash_files
from tests.support.strain_files import START_GPS, compute_model_psd, make_strain, write_gwosc_file

RATE_HZ, BAND_HZ, DURATION_S, CURVE = 1024, (20, 480), 320, "aLIGOZeroDetHighPower"
DETECTORS = ("H1", "L1")
RECIPES = f"""
datasets:
  plain:
    detectors: [H1, L1]
    noise_curves: {CURVE}
    sample_rate_hz: {RATE_HZ}
    band_hz: {list(BAND_HZ)}
  mock:
    extends: plain
    snr: {{log_uniform: [2, 300]}}
    parts: {{signal: 1, glitch: 1}}
    glitch: {{kind: sine_gaussian}}
    phenomenological:
      mix: {{no_bounce: 0, with_bounce: 0, bounce_only: 1}}
      bounce: {{frequency_hz: 150, decay_s: 0.012}}
  recorded:
    detectors: [H1, L1]
    sample_rate_hz: {RATE_HZ}
    band_hz: {list(BAND_HZ)}
    recorded_noise: {{files: input, veto: veto.txt}}
"""


@pytest.fixture(scope="module")
def directory(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mock")
    (directory / "recipes.yaml").write_text(RECIPES)
    command = ("datagen", "strain", "mock", "--recipes=recipes.yaml", f"--duration={DURATION_S}s", "--glitch-every=20s")
    run(*command, "--out=glitches", cwd=directory)
    run(*command, "--inject-every=12.8s", "--out=injected", cwd=directory)
    write_strain(directory, "plain", directory / "noise", DURATION_S)
    return directory


def write_strain(directory, name, output_directory, duration_s, signal_interval_s=None, glitch_interval_s=None, **keys):
    recipe = load_registry(directory / "recipes.yaml").resolve_recipe(name, list(keys.items()))
    return MockStrainBuilder(name, recipe, duration_s, signal_interval_s, glitch_interval_s).write(output_directory)


def read_series(directory, detector):
    paths = sorted(directory.glob(f"*-{detector}_*.hdf5"))
    return TimeSeries.read(list(map(str, paths)), format="hdf5.gwosc")


def read_difference(first_directory, second_directory, detector):
    return read_series(first_directory, detector) - read_series(second_directory, detector)


def crop_around(series, time, duration_s=8):
    first = round((time - series.t0.value - duration_s / 2) * series.sample_rate.value)
    return series.value[first : first + round(duration_s * series.sample_rate.value)]


def compute_snr(series, time, psd):
    """PyCBC's optimal SNR of the 8 s around `time`, over a wider band than the recipe's."""
    return sigma(PycbcTimeSeries(crop_around(series, time), series.dt.value), psd, low_frequency_cutoff=12)


def test_gwpy_pycbc_and_read_strain_read_the_same_samples(directory):
    (path,) = (directory / "injected").glob("L-L1_*")
    series = read_series(directory / "injected", "L1")
    assert (series.t0.value, series.sample_rate.value, series.duration.value) == (START_GPS, RATE_HZ, DURATION_S)
    frame = read_frame(str(path), "L1:STRAIN", START_GPS + 10, START_GPS + 20)
    np.testing.assert_array_equal(frame.numpy(), series.crop(START_GPS + 10, START_GPS + 20).value)
    assert StateVector.read(path, format="hdf5.gwosc").boolean.value[:, :7].all()
    strain = read_strain(directory / "injected")
    assert strain.segments == [(START_GPS + 1, START_GPS + DURATION_S - 1)]
    np.testing.assert_array_equal(strain.recordings["L1"][0].read()[0], series.value)
    files = hash_files(directory / "injected")
    del files["strain.json"]
    assert read_strain_record(directory / "injected/strain.json").files == files


def test_noise_has_the_recipe_psd_and_is_stationary_and_independent(directory):
    expected = pycbc.psd.from_string(CURVE, 2 * RATE_HZ + 1, 0.25, 10).numpy()
    whitened = []
    for detector in DETECTORS:
        series = read_series(directory / "noise", detector)
        psd = series.psd(4, 2, method="welch").value
        for low_hz, high_hz in [(21, 30), (30, 100), (100, 479)]:
            bins = slice(4 * low_hz, 4 * high_hz)
            assert np.mean(psd[bins] / expected[bins]) == pytest.approx(1, abs=4 / np.sqrt(300 * (high_hz - low_hz)))
        assert np.mean(psd[4 * 485 : 4 * 510]) / expected[4 * 480] == pytest.approx(1, abs=0.05)
        assert np.mean(psd[4 * 5 : 4 * 19]) / expected[4 * 20] == pytest.approx(1, abs=0.07)
        whitened.append(series.whiten(4, 2).value[32 * RATE_HZ : -32 * RATE_HZ])
    assert abs(np.corrcoef(whitened)[0, 1]) < 0.01 and np.abs(whitened).max() < 5.5
    variance_by_second = np.reshape(whitened, (-1, 32, RATE_HZ)).var(axis=(0, 2))  # realizations join every 32 s
    np.testing.assert_allclose(variance_by_second / variance_by_second.mean(), 1, atol=0.045)


def test_signals_have_the_listed_snr_and_leave_the_noise_unchanged(directory):
    injections = read_injections(directory / "injected/injections.csv")
    assert len(injections["time"]) == 25 and injections["network_snr"].min() < 5  # no SNR cut
    assert np.all(np.abs(np.diff(injections["time"]) - 12.8) < 1.2)
    np.testing.assert_allclose(np.hypot(injections["snr_H1"], injections["snr_L1"]), injections["network_snr"], 1e-5)
    psd = pycbc.psd.from_string(CURVE, 4 * RATE_HZ + 1, 1 / 8, 10)
    for detector in DETECTORS:
        signals = read_difference(directory / "injected", directory / "glitches", detector)
        snrs = [compute_snr(signals, time, psd) for time in injections["time"][:-1]]
        np.testing.assert_allclose(snrs, injections[f"snr_{detector}"][:-1], rtol=0.005)
        assert not any(crop_around(signals, time + 6.4, 2).any() for time in injections["time"][:-1])
    records = [read_strain_record(directory / name / "strain.json") for name in ("injected", "glitches", "noise")]
    assert records[0].noise_id == records[1].noise_id != records[2].noise_id


def test_projection_agrees_with_pycbc_at_the_listed_time(directory):
    """A bounce has h+ only, so each detector holds F+ h+ after its own delay."""
    injections = read_injections(directory / "injected/injections.csv")
    signals = [read_difference(directory / "injected", directory / "glitches", name) for name in DETECTORS]
    hanford, livingston = map(Detector, DETECTORS)
    frequencies_hz = np.fft.rfftfreq(4 * RATE_HZ, 1 / RATE_HZ)
    bins = (frequencies_hz > 100) & (frequencies_hz < 200)
    for row in (dict(zip(injections, values, strict=True)) for values in zip(*injections.values(), strict=True)):
        sky = row["ra"], row["dec"]
        plus = [site.antenna_pattern(*sky, row["psi"], row["time"])[0] for site in (hanford, livingston)]
        delay_s = livingston.time_delay_from_detector(hanford, *sky, row["time"])
        series = np.array([crop_around(each, row["time"], 4) for each in signals])
        spectra = np.fft.rfft(series)[:, bins] / np.array(plus)[:, None]
        expected = np.exp(-2j * np.pi * frequencies_hz[bins] * delay_s)
        np.testing.assert_allclose(spectra[1] / spectra[0], expected, atol=0.02)
        assert np.sqrt(np.sum(series[0] ** 2) / RATE_HZ) / abs(plus[0]) / row["h_rss"] == pytest.approx(1, abs=0.03)
        assert abs(np.abs(series).max(axis=0).argmax() / RATE_HZ - 2) < 0.015
        assert row["start_time"] <= row["time"] <= row["end_time"] < row["start_time"] + 0.1


def test_glitches_have_the_stated_rate_and_the_listed_snr(directory):
    with (directory / "glitches/glitches.csv").open() as file:
        glitches = list(csv.DictReader(file))
    assert abs(len(glitches) - 32) < 3 * np.sqrt(32)
    assert json.loads((directory / "glitches/strain.json").read_text())["glitch_rate_hz"] == 1 / 20
    psd = pycbc.psd.from_string(CURVE, 4 * RATE_HZ + 1, 1 / 8, 10)
    for detector in DETECTORS:
        series = read_difference(directory / "glitches", directory / "noise", detector)
        times, snrs = np.array([(g["time"], g["snr"]) for g in glitches if g["detector"] == detector], float).T
        is_isolated = np.minimum(np.diff(times, prepend=START_GPS), np.diff(times, append=START_GPS + DURATION_S)) > 8
        assert is_isolated.sum() >= 3
        np.testing.assert_allclose([compute_snr(series, t, psd) for t in times[is_isolated]], snrs[is_isolated], 0.01)


def test_samples_depend_on_neither_file_length_nor_duration(directory, monkeypatch, tmp_path):
    monkeypatch.setattr(gwosc_file, "_FILE_DURATION_S", 32)  # the third signal spans two files
    write_strain(directory, "mock", tmp_path, 100, 12.8, 20)
    assert len(list(tmp_path.glob("*.hdf5"))) == 8
    actual, expected = (read_series(path, "H1").value[: 90 * RATE_HZ] for path in (tmp_path, directory / "injected"))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * expected.std())


def test_another_seed_gives_other_noise_of_the_same_distribution(directory, tmp_path):
    record = write_strain(directory, "plain", tmp_path, 32, seed=1)
    assert record.noise_id == read_strain_record(directory / "noise/strain.json").noise_id
    first, second = (
        np.diff(read_series(path, "H1").value[: 32 * RATE_HZ], 2) for path in (tmp_path, directory / "noise")
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


@pytest.fixture(scope="module")
def recorded_directory(directory):
    """H1 at 2048 Hz with a gap and failed flags, L1 at 1024 Hz, and a veto."""
    failed = {"BURST_CAT2": [(150, 153)], "CBC_CAT1": [(10, 20)], "STOCH_CAT1": [(30, 31)]}
    write_gwosc_file(directory / "input", "H1", make_strain(256, 2048, 1), 2048, gaps=[(100, 110)], failed=failed)
    write_gwosc_file(directory / "input", "L1", make_strain(256, 1024, 2), 1024)
    (directory / "veto.txt").write_text(f"{START_GPS + 200.5} {START_GPS + 204}\n")
    return directory


def read_failed_seconds(directory, detector, flag):
    seconds = []
    for path in sorted(directory.glob(f"*-{detector}_*.hdf5")):
        with h5py.File(path) as file:
            prefix = "quality/injections/Inj" if flag.startswith("NO_") else "quality/simple/DQ"
            bit = file[f"{prefix}Shortnames"][:].tolist().index(flag.encode())
            is_failed = file[f"{prefix}mask"][:] >> bit & 1 == 0
            seconds += (np.flatnonzero(is_failed) + file["meta/GPSstart"][()] - START_GPS).tolist()
    return seconds


def test_injection_into_recorded_strain_keeps_samples_and_masks(recorded_directory, run, tmp_path):
    arguments = ("recorded", "--recipes=recipes.yaml", "--inject-every=14s", "--out", tmp_path)
    run("datagen", "strain", *arguments, cwd=recorded_directory)
    assert read_failed_seconds(tmp_path, "H1", "CBC_CAT1") == list(range(10, 20))
    assert read_failed_seconds(tmp_path, "H1", "STOCH_CAT1") == [30]
    assert read_failed_seconds(tmp_path, "H1", "BURST_CAT2") == [150, 151, 152, 200, 201, 202, 203]
    assert len(read_failed_seconds(tmp_path, "H1", "NO_CW_HW_INJ")) == 246
    injections = read_injections(tmp_path / "injections.csv")
    segments = np.array(read_strain(tmp_path).segments)
    assert len(injections["time"]) >= 14
    assert all(((segments[:, 0] + 1 < t) & (t < segments[:, 1] - 1)).any() for t in injections["time"])
    for detector, rate_hz in (("H1", 2048), ("L1", 1024)):
        with h5py.File(next(recorded_directory.glob(f"input/*-{detector}_*"))) as file:
            original = file["strain/Strain"][:]
        paths = sorted(map(str, tmp_path.glob(f"*-{detector}_*.hdf5")))
        signals = TimeSeries.read(paths, format="hdf5.gwosc", gap="pad", pad=np.nan)
        signals.value[:] -= original
        times = injections["time"][:-1]
        assert not any(
            np.nan_to_num(crop_around(signals, t + 7, 1)).any() for t in times[np.diff(injections["time"]) < 16]
        )
        signals.value[:] = np.nan_to_num(signals.value)
        psd = FrequencySeries(compute_model_psd(np.arange(4 * rate_hz + 1) / 8), 1 / 8)
        ratios = [compute_snr(signals, time, psd) for time in times] / injections[f"snr_{detector}"][:-1]
        assert np.abs(ratios - 1).max() < 0.08 and abs(ratios.mean() - 1) < 0.03
        power = np.abs(np.fft.rfft(signals.value)) ** 2
        assert power[256 * 485 :].sum() < 1e-8 * power.sum()


def test_recorded_strain_follows_split_and_duration(recorded_directory, tmp_path):
    for split in ("train", "test"):
        write_strain(recorded_directory, "recorded", tmp_path / split, None, split=split)
    train, test = (read_strain(tmp_path / split).file_segments["L1"] for split in ("train", "test"))
    assert test[0][0] == START_GPS and test[-1][1] + 8 <= train[0][0] and train[-1][1] == START_GPS + 256 - 8
    record = write_strain(recorded_directory, "recorded", tmp_path / "short", 30, 5)
    assert record.segments == [(START_GPS + 1, START_GPS + 31)]
    assert read_injections(tmp_path / "short/injections.csv")["time"].max() < START_GPS + 31


@pytest.mark.parametrize(
    ("name", "arguments", "keys", "message"),
    [
        ("plain", (None,), {}, "needs --duration"),
        ("plain", (0,), {}, "from 1s to 1y"),
        ("plain", (1e9,), {}, "from 1s to 1y"),
        ("plain", (3e7,), {"sample_rate_hz": 65536}, "TB of disk space"),
        ("plain", (60,), {"sample_rate_hz": 1022}, "no prime factor"),
        ("plain", (60, 2), {}, "signals would overlap below 2.5 s"),
        ("plain", (4, 10), {}, "too short for a signal"),
        ("plain", (60, None, 10), {}, "needs a glitch part"),
        ("mock", (60, None, 0), {}, "at least 1 s"),
        ("test3", (60, 10), {}, "needs a recipe with a signal part"),
    ],
)
def test_invalid_request_is_rejected_before_writing(name, arguments, keys, message, directory, tmp_path):
    with pytest.raises(CcsnError, match=message):
        write_strain(directory, name, tmp_path / "out", *arguments, **keys)
    assert not (tmp_path / "out").exists()


def test_non_empty_directory_is_refused(directory, run):
    expected = hash_files(directory / "noise")
    message = run("datagen", "strain", "test1", "--duration=10s", "--out", directory / "noise", ok=False).stderr
    assert "is not empty" in message and hash_files(directory / "noise") == expected


def test_failed_run_leaves_no_strain(directory, monkeypatch, tmp_path):
    def fail_write(*arguments):
        with pytest.raises(CcsnError, match="no strain files"):  # the state that kill -9 would leave
            read_strain(tmp_path)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(MockStrainBuilder, "_add_transient", fail_write)
    with pytest.raises(OSError, match="No space"):
        write_strain(directory, "plain", tmp_path, 32, 10)
    assert not list(tmp_path.iterdir())
