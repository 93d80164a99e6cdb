"""The synthetic glitch kinds."""

import numpy as np
import pytest
from scipy.signal import hilbert

from tests.support.generation import generate_rows, plan_recipe

KINDS = ("sine_gaussian", "scattered_light", "noise_burst", "drifting_line", "impulse")


def plan_glitches(kind, **settings):
    return plan_recipe("test3", detectors=["H1", "L1"], glitch__kind=kind, **settings)


def compute_spread(weights, values):
    """Return the weighted mean and standard deviation of `values`, for each row of `weights`."""
    mean = weights @ values / weights.sum(1)
    return mean, np.sqrt(weights @ values**2 / weights.sum(1) - mean**2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("sample_rate_hz", "band_hz"), [(4096, [20, 2048]), (1024, [24, 480])])
def test_a_glitch_has_its_stated_snr_in_one_detector_and_inside_the_band(kind, sample_rate_hz, band_hz):
    rows = generate_rows(plan_glitches(kind, sample_rate_hz=sample_rate_hz, band_hz=band_hz), "glitch", 40)
    expected_snr = np.eye(2)[rows["glitch_detector"]] * rows["network_snr"][:, None]
    np.testing.assert_allclose(np.linalg.norm(rows["signal"], axis=2), expected_snr, rtol=1e-4)
    power = np.abs(np.fft.rfft(rows["signal"].sum(1))) ** 2
    frequencies_hz = np.fft.rfftfreq(rows["signal"].shape[2], 1 / sample_rate_hz)
    assert power[:, (frequencies_hz < band_hz[0]) | (frequencies_hz >= band_hz[1])].sum() < 1e-9 * power.sum()


@pytest.mark.parametrize("kind", KINDS)
def test_a_glitch_does_not_depend_on_its_shard(kind):
    generator = plan_glitches(kind)
    whole, tail = generate_rows(generator, "glitch", 9), generate_rows(generator, "glitch", 4, first_row=5)
    np.testing.assert_allclose(tail["signal"], whole["signal"][5:], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "duration_range_s", "frequency_range_hz", "relative_bandwidth_range"),
    [
        ("sine_gaussian", (0.002, 0.05), (40, 200), (0.05, 0.4)),
        ("scattered_light", (0.15, 0.4), (25, 60), (0.1, 0.6)),
        ("noise_burst", (0.02, 0.1), (40, 250), (0.1, 0.4)),
        ("drifting_line", (0.08, 0.3), (100, 500), (0, 0.15)),
        ("impulse", (0, 0.04), (50, 350), (0.3, 1)),
    ],
)
def test_the_median_morphology_is_that_of_the_kind(
    kind, duration_range_s, frequency_range_hz, relative_bandwidth_range
):
    series = generate_rows(plan_glitches(kind), "glitch", 100)["signal"].sum(1, dtype=np.float64)
    _, duration_s = compute_spread(np.abs(hilbert(series)) ** 2, np.arange(6144) / 4096)
    frequency_hz, bandwidth_hz = compute_spread(np.abs(np.fft.rfft(series)) ** 2, np.fft.rfftfreq(6144, 1 / 4096))
    assert duration_range_s[0] < np.median(duration_s) < duration_range_s[1]
    assert frequency_range_hz[0] < np.median(frequency_hz) < frequency_range_hz[1]
    assert relative_bandwidth_range[0] < np.median(bandwidth_hz / frequency_hz) < relative_bandwidth_range[1]


def test_gengli_is_credited_only_for_blips():
    assert [credit.family for credit in plan_glitches("blip").plan.credits] == ["gengli"]
    assert not plan_glitches("impulse").plan.credits
