"""The time-slide threshold against a direct count, and the intervals of searches against simulation."""

import numpy as np
import pytest
from scipy import optimize, stats

from ccsn_analysis.stats.efficiency_fit import Trials
from ccsn_analysis.stats.estimate import UnavailableEstimate
from ccsn_analysis.stats.rescaling import estimate_half_efficiency_amplitude
from ccsn_analysis.stats.time_slides import TimeSlideBackground


def estimate_threshold(background, far_hz):
    return background.estimate_threshold(far_hz, background.bootstrap_thresholds(far_hz))


@pytest.mark.parametrize("max_weight", [1, 3])
def test_threshold_separates_rates_above_and_below_far(max_weight):
    random = np.random.default_rng(0)
    stat, weight = np.sort(random.exponential(size=500))[::-1], random.integers(1, max_weight + 1, 500)
    background = TimeSlideBackground(stat, weight, random.random((500, 2)), livetime_s=1000)
    for far_hz in (0.01, 0.0305, 0.2):
        threshold = estimate_threshold(background, far_hz).value
        assert (weight[stat > threshold].sum() + 1) / 1000 <= far_hz < (weight[stat >= threshold].sum() + 1) / 1000


@pytest.mark.parametrize(
    ("distribution", "sum_distribution", "far_hz"),
    [(stats.norm, stats.norm(scale=2**0.5), 4e-3), (stats.expon, stats.gamma(2), 1e-4)],
)
def test_interval_covers_where_poisson_interval_fails_because_loud_seconds_recur_in_slides(
    distribution, sum_distribution, far_hz
):
    """Every second of one detector is paired with every second of the other, and their statistics add."""
    random, second_count, event_count = np.random.default_rng(0), 400, 3000
    true_threshold, thresholds, poisson_hits = sum_distribution.isf(far_hz), [], []
    for _ in range(50):
        stat = np.add.outer(*distribution.rvs(size=(2, second_count), random_state=random)).ravel()
        loudest = np.argpartition(-stat, event_count)[:event_count]
        loudest = loudest[np.argsort(-stat[loudest])]
        position = (np.column_stack(np.divmod(loudest, second_count)) + 0.5) / second_count
        background = TimeSlideBackground(stat[loudest], np.ones(event_count), position, len(stat))
        thresholds.append(estimate_threshold(background, far_hz))
        low_count, high_count = stats.poisson.interval(0.95, far_hz * len(stat))
        poisson_hits.append(low_count <= np.sum(stat > true_threshold) <= high_count)
    low, value, high = np.array([(each.low, each.value, each.high) for each in thresholds]).T
    assert np.mean((low <= true_threshold) & (true_threshold <= high)) >= 0.92 and np.mean(poisson_hits) < 0.4
    assert np.median(high - low) < 7 * value.std()


@pytest.mark.parametrize(("loud_weight", "expected_livetime_s"), [(1, 1e6), (4, 2.5e5)])
def test_weights_of_quieter_events_do_not_limit_resolved_rate(loud_weight, expected_livetime_s):
    weight = np.repeat([loud_weight, 1000], 500)
    background = TimeSlideBackground(-np.arange(1000.0), weight, np.zeros((1000, 2)), livetime_s=1e6)
    assert background.compute_effective_livetime_s(1e-5) == expected_livetime_s
    assert background.can_resolve(10 / expected_livetime_s) and not background.can_resolve(9 / expected_livetime_s)


def test_isolated_loud_event_does_not_widen_interval():
    random = np.random.default_rng(0)
    stat, position = np.sort(random.exponential(size=3000))[::-1], random.random((3000, 2))
    expected, actual = (
        estimate_threshold(TimeSlideBackground(each, np.ones(3000), position, 1000), 0.02)
        for each in (stat, np.r_[1000, stat[1:]])
    )
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high), abs=0.05)


def test_rescaled_amplitude_interval_covers_under_snr_prior():
    random, threshold, hits = np.random.default_rng(0), 10.0, []
    offset_distribution = stats.gamma(2, scale=0.4)  # Skewed, as the antenna response is.
    offset_quantiles = offset_distribution.ppf(np.arange(0.0005, 1, 0.001))
    expected = optimize.brentq(lambda x: stats.norm.cdf(np.exp(x - offset_quantiles) - threshold).mean() - 0.5, 0, 9)
    for _ in range(80):
        log_snr = np.sort(random.uniform(np.log(5), np.log(40), 300))
        trials = Trials.from_unsorted(log_snr, random.normal(np.exp(log_snr)), np.arange(300))
        log_amplitude = log_snr + offset_distribution.rvs(300, random)
        estimate = estimate_half_efficiency_amplitude(
            trials, log_amplitude, np.zeros(300), threshold, np.full(100, threshold)
        )
        hits.append(estimate.low <= expected <= estimate.high)
        assert estimate.high - estimate.low < 0.25
    assert np.mean(hits) >= 0.88


@pytest.mark.parametrize("waveform_count", [1, 1000])
def test_rescaled_amplitude_is_unbiased_if_loud_simulation_needs_higher_snr(waveform_count):
    """With 1,000 waveforms of each kind, none has enough injections for its own fit."""
    random, count = np.random.default_rng(0), 15_000
    is_loud = random.random(count) < 0.2
    critical_log_snr = random.normal(np.log(np.where(is_loud, 20, 10)), 0.25)
    offsets = random.normal(np.where(is_loud, -3, 0), 0.3)
    log_snr = np.sort(random.uniform(np.log(4), np.log(60), count))
    trials = Trials.from_unsorted(log_snr, log_snr - critical_log_snr, np.arange(count))
    simulations = is_loud * waveform_count + random.integers(waveform_count, size=count)
    estimate = estimate_half_efficiency_amplitude(trials, log_snr + offsets, simulations, 0, np.zeros(2))
    assert estimate.value == pytest.approx(np.median(critical_log_snr + offsets), abs=0.03)


def test_rescaling_is_unavailable_if_snrs_do_not_span_rise():
    log_snr = np.linspace(np.log(9.7), np.log(10.3), 1000)
    trials = Trials.from_unsorted(log_snr, np.random.default_rng(0).normal(np.exp(log_snr)), np.arange(1000))
    estimate = estimate_half_efficiency_amplitude(trials, log_snr, np.zeros(1000), 10, np.full(9, 10))
    assert isinstance(estimate, UnavailableEstimate)
