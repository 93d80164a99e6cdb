"""Datasets in recorded noise, against PyCBC and against the raw strain files."""

import re
import shutil

import h5py
import numpy as np
import pytest
from scipy import signal

from ccsn_datagen import recover_psds
from ccsn_schema import CcsnError, open_dataset
from ccsn_signal.strain.formats import FileLocation
from tests.support import hash_files
from tests.support.generation import generate_rows, get_pycbc_detector, plan_recipe, synthesize_polarizations
from tests.support.servers.gwosc_server import serve_gwosc
from tests.support.strain_files import (
    BULK_GAPS,
    BULK_GLITCH_S,
    START_GPS,
    compute_model_psd,
    make_strain,
    write_bulk_file,
    write_gwosc_file,
)

RECIPES = """
datasets:
  recorded:
    extends: test1
    rows: 40
    detectors: [H1, L1]
    sample_rate_hz: 1024
    band_hz: [24, 480]
    recorded_noise: {files: strain, block_s: 32}
  pool:
    extends: recorded
    rows: 900
    split: train
    parts: {signal: {share: 1, arrays: [signal]}, noise: 2}
"""
DURATION_S = 1.5


def write_recipes(directory):
    (directory / "recipes.yaml").write_text(RECIPES)
    return directory / "recipes.yaml"


def plan_recorded(recipes, name="recorded", **settings):
    return plan_recipe(name, recipes, **settings)


def generate_all_rows(generator):
    """The arrays and parameters that all parts have, concatenated."""
    parts = [generate_rows(generator, part.name, part.rows) for part in generator.plan.parts]
    return {name: np.concatenate([part[name] for part in parts]) for name in set.intersection(*map(set, parts))}


def find_overlaps(gps_starts, intervals):
    return [(start, end) for start, end in intervals if ((gps_starts < end) & (gps_starts + DURATION_S > start)).any()]


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    """Two adjacent 128 s files per detector. The noise amplitude of the second is three times that of the first."""
    directory = tmp_path_factory.mktemp("recorded [1]")
    for seed, detector in enumerate(("H1", "L1")):
        samples = make_strain(256, seed=seed).reshape(2, -1)
        write_gwosc_file(directory / "strain", detector, samples[0], gaps=[(127, 128)])
        write_gwosc_file(directory / "strain", detector, 3 * samples[1], start_gps=START_GPS + 128)
    return write_recipes(directory)


def test_stored_snr_matches_pycbc_matched_filter_on_the_same_strain(strain_dir, tmp_path):
    """PyCBC projects each waveform, adds it to the raw strain, and filters with its own PSD estimate."""
    from pycbc.filter import highpass, matched_filter
    from pycbc.psd import interpolate, inverse_spectrum_truncation
    from pycbc.types import TimeSeries
    from pycbc.waveform.utils import apply_fseries_time_shift

    settings = {"sample_rate_hz": 4096, "band_hz": [24, 1600], "snr": 30, "min_snr": 0, "rows": 48}
    noise = {"files": str(strain_dir / "gwpy"), "block_s": 64}
    generator = plan_recorded(write_recipes(tmp_path), recorded_noise=noise, **settings)
    rows = generate_rows(generator, "signal", 24)
    recovered = np.empty((24, 2))
    for column, name in enumerate(("H1", "L1")):
        with h5py.File(next(strain_dir.glob(f"gwpy/{name}*"))) as file:
            (dataset,) = file.values()
            raw = highpass(TimeSeries(dataset[:], 1 / 4096), 15)
            first_gps = dataset.attrs["x0"]
        psd = interpolate(raw.psd(2), 1 / 8)
        psd = inverse_spectrum_truncation(psd, 2 * 4096, low_frequency_cutoff=24, trunc_method="hann")
        for row in range(24):
            (plus, cross), first_s = synthesize_polarizations(generator, "signal", rows, row)
            row_gps = rows["noise_gps_start"][row, column]
            sky, gps = (rows["ra"][row], rows["dec"][row]), row_gps + rows["start_s"][row]
            f_plus, f_cross = get_pycbc_detector(name).antenna_pattern(*sky, rows["psi"][row], gps)
            delay_s = get_pycbc_detector(name).time_delay_from_earth_center(*sky, gps)
            template = TimeSeries(f_plus * plus + f_cross * cross, 1 / 4096)
            template.resize(8 * 4096)
            first = np.clip(round((row_gps - first_gps - 3) * 4096), 0, len(raw) - 8 * 4096)
            shift_s = (row_gps - first_gps) - first / 4096 + first_s + delay_s
            injection = apply_fseries_time_shift(template.to_frequencyseries(), shift_s)
            window = np.minimum(1, np.hanning(8 * 4096) * 30) ** 2
            data = TimeSeries(raw.numpy()[first : first + 8 * 4096] * window, 1 / 4096).to_frequencyseries() + injection
            recovered[row, column] = matched_filter(injection, data, psd, 24, 1600)[0].real

    assert np.linalg.norm(recovered, axis=1).mean() == pytest.approx(30, rel=0.03)
    np.testing.assert_allclose(rows["gps_time"], rows["noise_gps_start"][:, 0] + rows["start_s"], rtol=0, atol=1e-6)
    # The same filter on the stored row sees the same noise, which needs the right GPS time and whitening.
    norms = np.linalg.norm(rows["signal"], axis=2)
    stored = np.vecdot(rows["strain"], rows["signal"]) / norms
    np.testing.assert_allclose(norms, rows["detector_snr"], rtol=0.01)
    assert np.corrcoef((stored - norms).ravel(), (recovered - norms).ravel())[0, 1] > 0.8


def test_rows_are_the_raw_strain_at_their_gps_times_whitened_by_the_recovered_psds(recipes):
    generator = plan_recorded(recipes, "pool")
    rows = generate_rows(generator, "noise", 600)
    frequencies_hz, psds = recover_psds(generator.plan)
    in_band = (frequencies_hz > 30) & (frequencies_hz < 470)
    levels = np.median(psds[..., in_band] / compute_model_psd(frequencies_hz[in_band]), axis=2)
    is_late = np.array(generator.plan.noise_blocks)[:, :1] > START_GPS + 128
    np.testing.assert_allclose(levels / np.where(is_late, 9, 1), 1, rtol=0.06)
    assert rows["strain"].var() == pytest.approx((480 - 24) / 512, rel=0.03)

    for column in range(2):
        raw = make_strain(256, seed=column)
        frequencies = np.fft.rfftfreq(len(raw), 1 / 1024)
        gain = ((frequencies >= 24) & (frequencies < 480)) / np.sqrt(512 * compute_model_psd(frequencies))
        expected = np.fft.irfft(np.fft.rfft(raw) * gain)
        for strain, gps in zip(rows["strain"][::20, column], rows["noise_gps_start"][::20, column], strict=True):
            assert np.corrcoef(strain, expected[round((gps - START_GPS) * 1024) :][:1536])[0, 1] > 0.98


def test_snr_follows_from_each_rows_own_psd(recipes):
    generator = plan_recorded(recipes, distance_kpc=10, min_snr=0)
    rows = generate_rows(generator, "signal", 20)
    frequencies_hz, psds = recover_psds(generator.plan, rows["psd_index"])
    assert len(set(rows["psd_index"])) == 8
    for row in range(20):
        polarizations, _ = synthesize_polarizations(generator, "signal", rows, row)
        for column, name in enumerate(("H1", "L1")):
            angles = (rows[key][row] for key in ("ra", "dec", "psi", "gps_time"))
            spectrum = np.fft.rfft(get_pycbc_detector(name).antenna_pattern(*angles) @ polarizations) / 1024
            expected = np.sqrt(4 * frequencies_hz[1] * np.sum(np.abs(spectrum) ** 2 / psds[row, column]))
            assert rows["detector_snr"][row, column] == pytest.approx(expected, rel=1e-3)


def test_train_and_test_are_separated_by_the_guard_interval(recipes):
    train = generate_rows(plan_recorded(recipes, "pool", recorded_noise__guard_s=20), "noise", 600)["noise_gps_start"]
    test = generate_all_rows(plan_recorded(recipes, split="test", rows=30, seed=3))["noise_gps_start"]
    assert 20 + DURATION_S <= np.abs(train.ravel() - test[:, :1]).min() < 28
    assert (test % 256 + DURATION_S).max() <= 0.25 * 256


@pytest.mark.parametrize("change", ["first file", "last file", "veto", "detectors"])
def test_split_does_not_depend_on_the_recipes_files_or_vetoes(change, recipes, tmp_path):
    (tmp_path / "veto.txt").write_text(f"{START_GPS + 150} {START_GPS + 256}\n")
    settings = {
        "first file": {"recorded_noise__files": [str(path) for path in recipes.parent.glob(f"*/*-{START_GPS}-*")]},
        "last file": {"recorded_noise__files": [str(path) for path in recipes.parent.glob(f"*/*-{START_GPS + 128}-*")]},
        "veto": {"recorded_noise__veto": str(tmp_path / "veto.txt")},
        "detectors": {"detectors": ["L1"]},
    }[change]
    test_share = 0.6 if change == "last file" else 0.25  # so that the file has time on both sides
    for train_settings, test_settings in ((settings, {}), ({}, settings)):
        train = plan_recorded(recipes, "pool", test_share=test_share, **train_settings).plan.noise_blocks
        test = plan_recorded(recipes, split="test", rows=4, test_share=test_share, **test_settings).plan.noise_blocks
        assert not any(
            start < other_end + 8 and other_start < end + 8 for start, end in train for other_start, other_end in test
        )


def test_strain_that_was_high_passed_inside_the_band_is_rejected(tmp_path):
    filtered = signal.sosfiltfilt(signal.butter(8, 30, "highpass", fs=1024, output="sos"), make_strain(32))
    write_gwosc_file(tmp_path / "strain", "H1", filtered)
    settings = {"recipes": write_recipes(tmp_path), "detectors": ["H1"], "rows": 4}
    with pytest.raises(CcsnError, match=r"H1 strain .* appears high-passed"):
        plan_recorded(**settings, band_hz=[16, 480])
    assert plan_recorded(**settings, band_hz=[35, 480]).plan.rows == 4


def test_id_depends_on_the_detector_that_a_file_name_gives(strain_dir, tmp_path):
    ids = set()
    for names in (("H1", "L1"), ("L1", "H1")):
        (directory := tmp_path / names[0] / "strain").mkdir(parents=True)
        for name, path in zip(names, sorted(strain_dir.glob("gwpy/*")), strict=True):
            shutil.copyfile(path, directory / f"{name}{path.name[2:]}")
        ids.add(plan_recorded(write_recipes(directory.parent)).plan.id)
    assert len(ids) == 2


@pytest.mark.parametrize("split", ["test", "all"])
def test_rows_outside_a_pool_never_share_noise(split, recipes):
    with pytest.raises(CcsnError, match="1,000 rows need noise") as error:
        plan_recorded(recipes, split=split, rows=1000)
    capacity = int(re.search(r"--rows (\d+) or fewer", str(error.value))[1])
    assert capacity == pytest.approx((64 if split == "test" else 256) / DURATION_S, rel=0.07)
    rows = generate_all_rows(plan_recorded(recipes, split=split, rows=capacity, parts={"signal": 1, "noise": 2}))
    np.testing.assert_array_equal(*rows["noise_gps_start"].T)
    assert np.diff(np.sort(rows["noise_gps_start"][:, 0])).min() >= DURATION_S
    signal_share = np.bincount(rows["psd_index"], rows["label"]) / np.bincount(rows["psd_index"])
    np.testing.assert_allclose(signal_share, 1 / 3, atol=0.08)  # time does not reveal the class


def test_pool_pairs_different_times_within_one_block(recipes):
    generator = plan_recorded(recipes, "pool")
    noise, signals = generate_rows(generator, "noise", 600), generate_rows(generator, "signal", 300)
    blocks = np.array(generator.plan.noise_blocks)
    starts, ends = blocks[noise["psd_index"]].T[..., None]
    assert ((starts <= noise["noise_gps_start"]) & (noise["noise_gps_start"] + DURATION_S <= ends)).all()
    assert np.median(np.abs(np.diff(noise["noise_gps_start"]))) > 5
    assert np.isnan(signals["noise_gps_start"]).all()
    assert set(signals["psd_index"]) == set(noise["psd_index"])
    starts, ends = blocks[signals["psd_index"]].T
    assert ((starts < signals["gps_time"]) & (signals["gps_time"] < ends)).all()


def test_veto_keeps_a_transient_out_of_every_row(tmp_path):
    for seed, detector in enumerate(("H1", "L1")):
        write_gwosc_file(tmp_path / "strain", detector, make_strain(32, seed=seed, bursts=[(15.2, 200)]))
    (tmp_path / "mergers.txt").write_text(f"{START_GPS + 15} {START_GPS + 15.5}\n")
    settings = {"name": "pool", "split": "all", "recipes": write_recipes(tmp_path)}
    assert np.abs(generate_rows(plan_recorded(**settings), "noise", 600)["strain"]).max() > 20
    vetoed = plan_recorded(**settings, recorded_noise__veto=str(tmp_path / "mergers.txt"))
    assert np.abs(generate_rows(vetoed, "noise", 600)["strain"]).max() < 6
    assert vetoed.plan.id != plan_recorded(**settings).plan.id


def test_bulk_file_gives_finite_rows_that_avoid_every_gap(tmp_path):
    write_bulk_file(tmp_path / "strain", "H1")
    generator = plan_recorded(
        write_recipes(tmp_path), detectors=["H1"], rows=2400, parts={"signal": 1, "glitch": 0.2, "noise": 23}
    )
    rows = generate_all_rows(generator)
    starts = rows["noise_gps_start"][:, 0] - START_GPS
    assert np.isfinite(rows["strain"]).all()
    assert not find_overlaps(starts, [(start - 1, end + 1) for start, end in BULK_GAPS])
    is_quiet = (rows["label"] == 0) & (np.abs(starts + DURATION_S / 2 - BULK_GLITCH_S) > 2)
    np.testing.assert_allclose(rows["strain"][is_quiet].var(axis=(1, 2)), (480 - 24) / 512, rtol=0.2)
    assert np.abs(rows["strain"][is_quiet]).max() < 6.5


def test_shard_reads_only_its_own_blocks(recipes, monkeypatch):
    generator, sample_counts, read_span = plan_recorded(recipes, "pool"), [], FileLocation.__getitem__

    def record_read(location, span):
        sample_counts.append(span.stop - span.start)
        return read_span(location, span)

    monkeypatch.setattr(FileLocation, "__getitem__", record_read)
    generate_rows(generator, "noise", 10)
    assert sum(sample_counts) == 2 * 34 * 1024


def test_workers_give_identical_files_and_rebuild_checks_the_inputs(recipes, run, tmp_path):
    inputs = shutil.copytree(recipes.parent, tmp_path / "inputs")
    (inputs / "veto.txt").write_text(f"{START_GPS + 50} {START_GPS + 51}\n")
    build = ("datagen", "build", "recorded", "--recipes", inputs / "recipes.yaml", "--set=shard_rows=3")
    build += (f"--set=recorded_noise.veto={inputs / 'veto.txt'}",)
    assert "gaps 1 s" in run(*build, "--workers=1", "--out", tmp_path / "one").stdout
    run(*build, "--workers=2", "--out", tmp_path / "two")
    assert hash_files(tmp_path / "two") == hash_files(tmp_path / "one")
    assert open_dataset(tmp_path / "one").manifest.format_version == 2
    assert "recorded: " in run("datagen", "info", tmp_path / "one").stdout

    moved = inputs.rename(tmp_path / "moved")
    rebuild = ("datagen", "rebuild", tmp_path / "one", "--inputs", moved, "--out")
    assert "identical" in run(*rebuild, tmp_path / "again").stdout
    (moved / "veto.txt").write_text(f"{START_GPS + 60} {START_GPS + 61}\n")
    assert "other GPS intervals" in run(*rebuild, tmp_path / "other", ok=False).stderr
    changed = write_gwosc_file(moved / "strain", "L1", make_strain(128, seed=5), start_gps=START_GPS + 128)
    assert changed.name in run(*rebuild, tmp_path / "other", ok=False).stderr


def test_id_depends_on_file_content_and_seeds_are_not_pooled(recipes, tmp_path):
    plan = plan_recorded(recipes).plan
    copy = shutil.copytree(recipes.parent, tmp_path / "copy") / "recipes.yaml"
    assert plan_recorded(copy).plan.id == plan.id
    assert plan_recorded(copy, seed=1).plan.distribution_id != plan.distribution_id
    write_gwosc_file(copy.parent / "strain", "L1", make_strain(128, seed=5), start_gps=START_GPS + 128)
    assert plan_recorded(copy).plan.id != plan.id


@pytest.mark.parametrize(("sample_rate_hz", "high_hz", "block_count"), [(1024, 480, 20), (4096, 1600, 7)])
def test_overlapping_files_of_mixed_rates_are_whitened(sample_rate_hz, high_hz, block_count, strain_dir, tmp_path):
    noise = {"files": str(strain_dir), "block_s": 64}
    settings = {"sample_rate_hz": sample_rate_hz, "band_hz": [24, high_hz], "rows": 150, "parts": {"noise": 1}}
    rows = generate_all_rows(plan_recorded(write_recipes(tmp_path), recorded_noise=noise, **settings))
    assert len(set(rows["psd_index"])) >= block_count
    assert np.diff(np.sort(rows["noise_gps_start"][:, 0])).min() >= DURATION_S
    assert np.median(rows["strain"].var(axis=2)) == pytest.approx(2 * (high_hz - 24) / sample_rate_hz, rel=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_rate_hz": 4096, "band_hz": [24, 1600]}, "usable up to at most 508 Hz"),
        ({"detectors": ["H1", "V1"]}, "no strain for V1"),
        ({"split": "test", "test_share": 0.01}, "gives no row"),
    ],
)
def test_unusable_strain_is_rejected_with_its_cause(settings, message, recipes):
    with pytest.raises(CcsnError, match=message):
        plan_recorded(recipes, **settings)


def test_gwosc_download_is_cropped_to_its_span_and_vetoes_catalogue_mergers(recipes, tmp_path, monkeypatch):
    monkeypatch.setenv("CCSN_CACHE_DIR", str(tmp_path / "cache"))
    with serve_gwosc(recipes.parent / "strain", [START_GPS + 40.5]) as (address, _):
        monkeypatch.setenv("GWOSC_SERVER_URL", address)
        generator = plan_recorded(
            recipes, "pool", split="all", recorded_noise={"gwosc": [START_GPS + 10, START_GPS + 70]}
        )
    starts = generate_rows(generator, "noise", 600)["noise_gps_start"] - START_GPS
    assert not find_overlaps(starts, [(0, 10), (38.5, 41.5), (70, 256)])
    assert len(find_overlaps(starts, [(11, 12), (36, 37), (43, 44), (68, 69)])) == 4
