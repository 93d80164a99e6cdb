"""The coherent model for separated detectors: the pretrained statistic, and its training."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import special

import ccsn_training
from ccsn_schema.format.manifest import DetectorGeometry
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.inference import DataSpec
from ccsn_training.models import build_model
from ccsn_training.models.network import candidates, scan
from ccsn_training.models.network.detector_pairs import DetectorLayout
from ccsn_training.models.network.normalization import BIN_COUNT, NormalizedStrain
from ccsn_training.models.network.scan_product import find_passing_tuples
from tests.support.generation import generate_rows, plan_recipe
from tests.support.strain_files import START_GPS, make_burst, make_strain, write_gwosc_file

RATE_HZ, DURATION_S, BAND_HZ = 4096, 34, (20, 2000)
FREQUENCIES_HZ = np.arange(2049.0)
ONE_A_DAY_STAT = 7.0
"""Above the statistic that Gaussian noise passes once a day."""
RECORDED_NOISE_RECIPE = """
datasets:
  noise:
    rows: 40
    detectors: [H1, L1]
    sample_rate_hz: 1024
    band_hz: [24, 480]
    recorded_noise: {files: strain}
    parts: {noise: 1}
"""


@pytest.fixture(scope="module")
def model():
    return ccsn_training.load("lvk-coherent", device="cpu").model


@cache
def make_noise(seed, duration_s=DURATION_S):
    return np.random.default_rng(seed).standard_normal(duration_s * RATE_HZ)


def extract_features(model, whitened, asd=1e-23):
    return model.extract_features(whitened, RATE_HZ, FREQUENCIES_HZ, np.full(2049, asd**2), BAND_HZ)


def search_zero_lag(model, features):
    record_count = len(next(iter(features.values()))["strain"])
    return model.find_triggers(features, np.arange(record_count)[:, None].repeat(len(features), 1))


def get_loudest(triggers):
    return {name: values[triggers["stat"].argmax()] for name, values in triggers.items()}


def list_all_pairs(record_count):
    return np.indices((record_count, record_count)).reshape(2, -1).T


def inject_bursts(model, bursts, frequency_hz=300, width_s=0.004):
    """Return features; `bursts` maps each detector to its burst's time and signed SNR."""
    return {
        detector: extract_features(
            model, make_noise(seed) + make_burst(DURATION_S, RATE_HZ, time_s, snr, frequency_hz, width_s)
        )
        for seed, (detector, (time_s, snr)) in enumerate(bursts.items())
    }


@pytest.fixture(scope="module")
def injections():
    """40 phenomenological signals of SNR 1 in H1 and L1, [40, 2, 6144]."""
    generator = plan_recipe("lvk-coherent", detectors=["H1", "L1"], seed=1234, snr=1, band_hz=list(BAND_HZ))
    return generate_rows(generator, "signal", 40)["signal"]


def test_log_ratios_equal_the_sum_over_a_template_s_pixels(model):
    series = torch.tensor(make_noise(0, 4)).float()
    records = scan.build_records(model.banks, NormalizedStrain(series[None], *torch.ones(2, 1, BIN_COUNT)))
    for index, bank in enumerate(model.banks):
        config, filters, step = bank.config, bank.compute_filters(), 5
        hop = config.window_samples // 2
        start = 2 * RATE_HZ + step * config.stride_frames * hop - (config.frames + 1) * hop // 2
        window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)) / np.sqrt(hop)
        frames = [series[start + frame * hop :][: 2 * hop].numpy() * window for frame in range(config.frames)]
        excess = (np.abs(np.fft.rfft(frames)[:, :hop]) ** 2 - 1) @ bank.pooling.numpy()
        expected = (filters.weight.numpy() * excess).sum((1, 2)) + filters.mean.numpy() / 2
        found = records[f"log_ratios_{index}"][1, scan.get_margin_steps(config) + step]
        np.testing.assert_allclose(found, expected, atol=0.02)


def test_all_slides_at_once_equal_one_slide_at_a_time(model):
    features = inject_bursts(model, {"H1": (10.4, 12), "L1": (20.405, -9)})
    record_count = DURATION_S - 2
    all_pairs = list_all_pairs(record_count)
    together = model.find_triggers(features, all_pairs)
    expected = {}
    for shift in range(record_count):
        shifted = {name: np.roll(values, -shift, axis=0) for name, values in features["L1"].items()}
        triggers = search_zero_lag(model, {"H1": features["H1"], "L1": shifted})
        expected |= {
            (row, (row + shift) % record_count): stat
            for row, stat in zip(triggers["row"], triggers["stat"], strict=True)
        }
    found = dict(zip(map(tuple, all_pairs[together["row"]]), together["stat"], strict=True))
    assert len(found) > 10
    assert found == pytest.approx(expected, abs=1e-3)
    assert max(found, key=found.get) == (9, 19)


@pytest.mark.parametrize("max_delay_samples", [43, 176])
def test_the_sparse_product_equals_the_dense_one(model, max_delay_samples):
    features = inject_bursts(model, {"H1": (10.5, 300), "L1": (20.4, 40)}).values()
    first, second = ({name: torch.tensor(values) for name, values in arrays.items()} for arrays in features)
    log_priors, record_count = scan.compute_step_log_priors(model.banks), DURATION_S - 2

    def compute_ratios(records, bank_index, radius):
        margin = scan.get_margin_steps(scan.BANK_CONFIGS[bank_index])
        log_ratios = records[f"log_ratios_{bank_index}"].numpy().astype(float)
        shifted = [np.roll(log_ratios, shift, axis=1)[:, margin:-margin] for shift in range(-radius, radius + 1)]
        return 0.1 + 0.9 * np.exp(7) * special.expit(special.logsumexp(shifted, axis=0) - np.log(len(shifted)) - 7)

    products = sum(
        np.einsum(
            "isk,jsk,k->ij",
            compute_ratios(first, index, 0),
            compute_ratios(second, index, scan.get_margin_steps(config, max_delay_samples)),
            log_priors[index].exp().numpy(),
            optimize=True,
        )
        for index, config in enumerate(scan.BANK_CONFIGS)
    )
    indices = torch.tensor(list_all_pairs(record_count))
    rows, scores = find_passing_tuples([[first], [second]], indices.T, {(0, 1): max_delay_samples}, log_priors, 0.5)[
        0, 1
    ]
    assert 64 < len(rows) < 400 and rows.tolist() == np.flatnonzero(np.log(products) > 0.5).tolist()
    np.testing.assert_allclose(scores, np.log(products).ravel()[rows], atol=1e-4)


def test_largest_delays_cover_pycbc_s_light_travel_times():
    from pycbc.detector import Detector

    for names in [*combinations(["H1", "L1", "V1", "K1"], 2), *combinations(["E1", "E2", "E3"], 2)]:
        delay_samples = Detector(names[0]).light_travel_time_to_detector(Detector(names[1])) * RATE_HZ
        assert 0.5 < DetectorLayout().get_pair(*names).max_delay_samples - delay_samples < 2.5


def test_geometry_overrides_the_names_of_moved_detectors():
    from pycbc.detector import Detector

    def make_layout(**sites):
        detectors = {name: Detector(site) for name, site in sites.items()}
        return DetectorLayout(
            [
                DetectorGeometry(name=name, location_m=each.location.tolist(), response=each.response.tolist())
                for name, each in detectors.items()
            ]
        )

    names = ["H1", "L1", "V1", "K1", "E1", "E2", "E3"]
    unmoved = make_layout(**{name: name for name in names})
    assert all(unmoved.get_pair(*pair) == DetectorLayout().get_pair(*pair) for pair in combinations(names, 2))
    assert unmoved.get_pair("H1", "L1") == (43, True)
    assert unmoved.group_by_site(["H1", "E1", "E2", "E3"]) == [["E1", "E2", "E3"], ["H1"]]
    moved = make_layout(H1="H1", L1="V1", E1="K1", E2="E2", E3="E3")
    assert moved.get_pair("H1", "L1") == moved.get_pair("E1", "E2") == (176, False)
    assert moved.group_by_site(["E1", "E2", "E3"]) == [["E2", "E3"], ["E1"]]


@pytest.mark.parametrize(("snr", "expected"), [(0, np.nan), (6, 6), (12, 12)])
def test_a_faint_detector_s_snr_is_measured_or_nan(model, snr, expected):
    features = inject_bursts(model, {"H1": (10.5, 14), "L1": (10.505, -20), "V1": (10.52, snr)})
    assert get_loudest(search_zero_lag(model, features))["snr"][2] == pytest.approx(expected, abs=2, nan_ok=True)


def test_co_located_detectors_are_one_site(model):
    silent = dict.fromkeys(["C2", "C3", "E1", "E2", "E3"], (10.5, 0))
    in_triangle = inject_bursts(model, silent | {"E1": (10.5, 15), "E2": (10.5, -15)})
    assert (search_zero_lag(model, in_triangle)["stat"] < ONE_A_DAY_STAT).all()
    event = get_loudest(search_zero_lag(model, inject_bursts(model, silent | {"C3": (10.5, 15), "E2": (10.527, 15)})))
    assert event["stat"] > ONE_A_DAY_STAT and np.isfinite(event["snr"]).tolist() == [False, True, False, True, False]
    assert event["time_s"][3] - event["time_s"][1] == pytest.approx(0.027, abs=0.001)


def test_gaussian_noise_passes_stage_1_about_once_in_100_s(model):
    features = {name: extract_features(model, make_noise(seed, 202)) for seed, name in enumerate(["H1", "L1"])}
    stat = model.find_triggers(features, list_all_pairs(200), with_snrs=False)["stat"]
    assert 0.004 < len(stat) / 200**2 < 0.02
    strong_stat = model.find_triggers(features, list_all_pairs(200), strong_only=True)["stat"]
    assert len(strong_stat) / 200**2 > 1 / 1000
    np.testing.assert_allclose(strong_stat, stat[stat > model.max_weak_stat], atol=1e-4)
    assert (stat > ONE_A_DAY_STAT).sum() <= 1


@pytest.mark.parametrize(
    ("second_detector", "delay_s", "time_s"), [("L1", 0.007, 10.5), ("L1", -0.009, 11.004), ("V1", 0.025, 10.99)]
)
def test_a_burst_s_time_delay_frequency_and_snr_are_recovered(model, second_detector, delay_s, time_s):
    features = inject_bursts(model, {"H1": (time_s, 14), second_detector: (time_s + delay_s, -20)})
    event = get_loudest(search_zero_lag(model, features))
    assert event["stat"] > ONE_A_DAY_STAT
    np.testing.assert_allclose(event["row"] + 1 + event["time_s"], [time_s, time_s + delay_s], atol=0.002, rtol=0)
    assert event["time_s"][1] - event["time_s"][0] == pytest.approx(delay_s, abs=0.001)
    assert event["frequency_hz"] == pytest.approx(300, rel=0.1)
    matched_filter_snrs = [
        abs(snr + make_noise(seed) @ make_burst(DURATION_S, RATE_HZ, arrival_s, 1, 300, 0.004))
        for seed, (arrival_s, snr) in enumerate([(time_s, 14), (time_s + delay_s, -20)])
    ]
    np.testing.assert_allclose(event["snr"], matched_filter_snrs, atol=1.5)


@pytest.mark.parametrize(("snr", "min_found_count"), [(16, 34), (100, 39), (10_000, 39)])
def test_supernovae_are_found_with_their_snr(model, injections, snr, min_found_count):
    spacing_s = 5
    strain = np.stack([make_noise(seed, 202) for seed in range(2)])
    strain[:, RATE_HZ:-RATE_HZ].reshape(2, 40, -1)[..., 7000:13144] += snr * injections.swapaxes(0, 1)
    features = {"H1": extract_features(model, strain[0]), "L1": extract_features(model, strain[1])}
    triggers = search_zero_lag(model, features)
    found = [index for index in np.argsort(triggers["stat"]) if triggers["stat"][index] > ONE_A_DAY_STAT]
    loudest = list({triggers["row"][index] // spacing_s: index for index in found}.values())
    assert len(loudest) >= min_found_count
    assert np.median(np.sqrt(np.nansum(triggers["snr"][loudest] ** 2, axis=1))) == pytest.approx(snr, rel=0.07)


def test_noise_around_a_short_signal_does_not_inflate_its_snr(model):
    """In Gaussian noise a matched filter's SNR has a standard deviation of 1."""
    burst = make_burst(5, RATE_HZ, 2.5, 12 / np.sqrt(2), 300, 0.004)
    signals = np.pad(np.tile(burst, 40), RATE_HZ)
    features = {"H1": extract_features(model, make_noise(0, 202) + signals)}
    features["L1"] = extract_features(model, make_noise(1, 202) - signals)
    triggers = search_zero_lag(model, features)
    snrs = np.sqrt(np.nansum(triggers["snr"][triggers["row"] % 5 == 2] ** 2, axis=1))
    assert len(snrs) == 40 and np.sqrt(np.mean((snrs - 12) ** 2)) < 1.6


@pytest.mark.parametrize("snr", [10, 50, 1000, 1e6])
@pytest.mark.parametrize(("frequency_hz", "width_s"), [(40, 0.2), (100, 0.005), (700, 0.002)])
def test_a_glitch_in_one_detector_is_not_significant(model, snr, frequency_hz, width_s):
    features = inject_bursts(model, {"H1": (10.5, snr), "L1": (10.5, 0)}, frequency_hz, width_s)
    assert (model.find_triggers(features, list_all_pairs(DURATION_S - 2))["stat"] < ONE_A_DAY_STAT).all()


def test_a_weak_third_detector_changes_nothing_and_a_strong_one_adds_evidence(model):
    features = inject_bursts(model, {"H1": (10.5, 7), "L1": (10.505, -7), "V1": (10.52, 7)})
    pair = {name: features[name] for name in ("H1", "L1")}
    expected = get_loudest(search_zero_lag(model, pair))["stat"]
    glitchy = make_noise(2) + make_burst(DURATION_S, RATE_HZ, 10.49, 100)
    for whitened in (make_noise(2), glitchy):
        with_weak = search_zero_lag(model, pair | {"V1": extract_features(model, whitened, asd=1e-21)})
        assert get_loudest(with_weak)["stat"] == pytest.approx(expected, abs=0.7)
    event = get_loudest(search_zero_lag(model, features))
    assert event["stat"] > expected + 1
    np.testing.assert_allclose(event["time_s"], [0.5, 0.505, 0.52], atol=0.003)


def test_one_detector_gives_triggers(model):
    event = get_loudest(search_zero_lag(model, inject_bursts(model, {"H1": (10.5, 15)})))
    assert event["row"] + 1 + event["time_s"] == pytest.approx([10.5], abs=0.002)
    assert event["snr"] == pytest.approx([15], abs=3)


def test_a_row_gets_the_statistic_of_the_search(model, injections):
    rows = np.random.default_rng(0).standard_normal((3, 2, 8192)) + np.pad(
        14 * injections[:3], [(0, 0)] * 2 + [(0, 2048)]
    )
    spec = DataSpec(detectors=("H1", "L1"), sample_rate_hz=RATE_HZ, samples=8192)
    scores = ccsn_training.load("lvk-coherent", spec=spec, device="cpu").score(rows.astype(np.float32))
    for row, score in zip(torch.tensor(rows).float(), scores, strict=True):
        series = torch.cat([row[:, RATE_HZ:], row, row[:, :RATE_HZ]], dim=1)
        records = {
            name: scan.build_records(model.banks, NormalizedStrain(series[index, None], *torch.ones(2, 1, BIN_COUNT)))
            for index, name in enumerate(spec.detectors)
        }
        zero_lag = torch.tensor([[0, 0], [1, 1]])
        found = candidates.NetworkSearch(model.banks, model.ranking, model.layout, records, zero_lag).rank_all_tuples()
        assert score == pytest.approx(float(found["stat"].max()), abs=1e-3)


def test_unusable_data_is_refused(model):
    with pytest.raises(CcsnError, match="only H1"):
        build_model("coherent", "network", DataSpec(detectors=("H1",), sample_rate_hz=RATE_HZ, samples=6144))
    with pytest.raises(CcsnError, match="band is 2040-4000 Hz"):
        model.extract_features(np.zeros(8 * 8192), 8192, FREQUENCIES_HZ, np.ones(2049), (2040, 4000))


def test_train_run_trains_it_at_another_rate_and_the_run_scores_another_network(run, tmp_path):
    settings = ["detectors=[H1, V1]", "sample_rate_hz=2048", "band_hz=[24, 1000]", "parts.blip=0"]
    options = [argument for setting in settings for argument in ("--set", setting)]
    run("datagen", "build", "lvk-coherent", "--rows", 210, "--out", tmp_path / "data", *options)
    for seed, detector in enumerate(["H1", "L1"]):
        write_gwosc_file(tmp_path / "strain", detector, make_strain(64, 1024, seed), 1024)
    (tmp_path / "noise.yaml").write_text(RECORDED_NOISE_RECIPE)
    run("datagen", "build", "noise", "--recipes", tmp_path / "noise.yaml", "--out", tmp_path / "noise")
    arguments = ["--model", "coherent", "--epochs", 4, "--batch-size", 27, "--out", tmp_path / "run"]
    run("train", "run", "--shards", tmp_path / "data", "--extra-noise", tmp_path / "noise", *arguments)
    record = ccsn_training.load(tmp_path / "run", device="cpu").run
    intervals_s = np.array(record.trained_on.gps_intervals) - START_GPS
    assert intervals_s.min() >= 1 and intervals_s.max() <= 63 and np.diff(intervals_s).sum() > 40
    with pytest.raises(CcsnError, match=r"different run \(--extra-noise"):
        ccsn_training.train(tmp_path / "data", "coherent", tmp_path / "run", epochs=4, batch_size=27)
    for model, noise, message in [("cnn", "noise", "Omit it for cnn"), ("coherent", "data", "needs noise rows")]:
        with pytest.raises(CcsnError, match=message):
            ccsn_training.train(tmp_path / "data", model, tmp_path / "refused", extra_noise=[tmp_path / noise])
    spec = DataSpec(detectors=("H1", "L1", "K1"), sample_rate_hz=RATE_HZ, samples=8192)
    rows = np.random.default_rng(0).standard_normal((20, 3, 8192))
    rows[:10] += make_burst(2, RATE_HZ, 1, 15, 300)
    scores = ccsn_training.load(tmp_path / "run", spec=spec, device="cpu").score(rows.astype(np.float32))
    assert scores[:10].min() > scores[10:].max()
