"""The estimators against scikit-learn, SciPy and closed forms, and their intervals against simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.metrics import roc_auc_score, roc_curve

from ccsn_analysis.stats.background import Background, count_required_rows, estimate_efficiency, estimate_proportion
from ccsn_analysis.stats.efficiency_fit import Trials, estimate_half_efficiency_point
from ccsn_analysis.stats.estimate import Estimate, UnavailableEstimate, compute_difference, compute_weighted_sum
from ccsn_analysis.stats.neyman_pearson import compute_efficiency_bound, detect_bound_violation

SAMPLES = 3 * 6144
tied_scores = st.lists(st.integers(-4, 4), min_size=1, max_size=60)


def make_background(noise, signal):
    score = np.r_[noise, signal].astype(float)
    return Background(score, np.arange(len(noise))), np.arange(len(noise), len(score))


def estimate_snr50(noise, signal, snr, fpr):
    background, rows = make_background(noise, signal)
    estimate = estimate_half_efficiency_point(
        Trials.from_unsorted(np.log(snr), signal, rows), background.estimate_threshold(fpr)
    )
    return estimate.exp()


def draw_log_uniform(random, low, high, size):
    return np.exp(random.uniform(np.log(low), np.log(high), size))


def draw_energy(random, snr):
    return random.noncentral_chisquare(SAMPLES, np.square(snr) + 1e-12)


def solve_energy_snr50(fpr):
    return optimize.brentq(lambda snr: stats.ncx2.sf(stats.chi2.isf(fpr, SAMPLES), SAMPLES, snr**2) - 0.5, 1, 99)


def measure_coverage(run_experiment, truth, repeats=400):
    random = np.random.default_rng(1)
    estimates = [run_experiment(random) for _ in range(repeats)]
    assert all(isinstance(each, Estimate) for each in estimates)
    return np.mean([each.low <= truth <= each.high for each in estimates])


@given(tied_scores, tied_scores)
def test_auc_and_roc_match_scikit_learn_with_ties(noise, signal):
    background, rows = make_background(noise, signal)
    truth = np.arange(len(background.score)) >= len(noise)
    auc = background.estimate_auc(rows)
    assert auc.value == pytest.approx(roc_auc_score(truth, background.score))
    assert 0 <= auc.low <= auc.value <= auc.high <= 1 and auc.low < auc.high
    fprs, tprs, _ = roc_curve(truth, background.score, drop_intermediate=False)
    for fpr in (0.05, 0.1, 0.3, 0.5, 0.9):
        estimate = estimate_efficiency(background.score, rows, background.estimate_threshold(fpr))
        assert estimate.value == pytest.approx(tprs[fprs <= fpr + 1e-9].max())
        assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1


def test_proportion_interval_matches_scipy():
    for success_count in (0, 3, 40):
        estimate = estimate_proportion(np.arange(40) < success_count, np.arange(40))
        assert (estimate.low, estimate.high) == pytest.approx(tuple(stats.binomtest(success_count, 40).proportion_ci()))


def test_rate_requires_ten_false_positives():
    assert [count_required_rows(fpr) for fpr in (1e-2, 1e-3, 1e-4)] == [1000, 10_000, 100_000]
    background, _ = make_background(np.arange(10_000), [])
    assert background.can_resolve(1e-3) and not background.can_resolve(9e-4)
    assert np.sum(background.score > background.get_quantile(1e-3)) == 10


@pytest.mark.parametrize("span", [(1, 1000), (20, 1000), (5, 30)])
def test_energy_snr50_matches_closed_form_for_any_snr_range(span):
    random = np.random.default_rng(0)
    snr = draw_log_uniform(random, *span, 100_000)
    estimate = estimate_snr50(draw_energy(random, np.zeros(1_000_000)), draw_energy(random, snr), snr, 1e-3)
    assert estimate.value == pytest.approx(solve_energy_snr50(1e-3), rel=0.01)


@pytest.mark.parametrize(
    ("spans", "reason"), [([(5, 15)], "above 50%"), ([(35, 200)], "below 50%"), ([(5, 12), (50, 99)], "near 50%")]
)
def test_snr50_is_unavailable_without_bracketing_injections(spans, reason):
    random = np.random.default_rng(0)
    snr = np.concatenate([draw_log_uniform(random, *span, 2000) for span in spans])
    assert reason in estimate_snr50(draw_energy(random, np.zeros(10_000)), draw_energy(random, snr), snr, 1e-3).reason


def test_snr50_of_step_function():
    snr = draw_log_uniform(np.random.default_rng(0), 1, 100, 2000)
    assert estimate_snr50(np.linspace(0, 10.1, 1000), snr, snr, 1e-2).value == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize(("noise_rows", "signals", "snr"), [(1000, 20_000, 2.3), (20_000, 100, 2.3), (1000, 300, 4)])
def test_efficiency_interval_coverage(noise_rows, signals, snr):
    def run_experiment(random):
        background, rows = make_background(random.normal(size=noise_rows), random.normal(snr, size=signals))
        return estimate_efficiency(background.score, rows, background.estimate_threshold(1e-2))

    assert 0.93 <= measure_coverage(run_experiment, stats.norm.sf(stats.norm.isf(1e-2) - snr)) <= 0.995


def test_threshold_interval_coverage():
    def run_experiment(random):
        estimate = make_background(random.exponential(size=1000), [])[0].estimate_threshold(1e-2)
        return Estimate(estimate.value, estimate.low, estimate.high)

    assert 0.94 <= measure_coverage(run_experiment, -np.log(1e-2)) <= 0.995


@pytest.mark.parametrize(("rows", "snr"), [(50, 1), (1000, 1), (300, 3.5)])
def test_auc_interval_coverage(rows, snr):
    estimates = []

    def run_experiment(random):
        background, signals = make_background(random.normal(size=rows), random.normal(snr, size=rows))
        estimates.append(background.estimate_auc(signals))
        return estimates[-1]

    assert measure_coverage(run_experiment, stats.norm.cdf(snr / 2**0.5)) >= 0.93
    expected_width = 2 * 1.96 * np.std([each.value for each in estimates])
    assert np.mean([each.high - each.low for each in estimates]) < (2.5 if snr > 3 else 1.2) * expected_width


@pytest.mark.parametrize(("noise_rows", "signals"), [(1000, 500), (1000, 8000), (20_000, 1000)])
def test_snr50_interval_coverage(noise_rows, signals):
    def run_experiment(random):
        snr = draw_log_uniform(random, 5, 300, signals)
        return estimate_snr50(draw_energy(random, np.zeros(noise_rows)), draw_energy(random, snr), snr, 1e-2)

    assert 0.92 <= measure_coverage(run_experiment, solve_energy_snr50(1e-2), 300) <= 0.995


@pytest.mark.parametrize("measure", ["auc", "efficiency", "snr50"])
def test_paired_intervals_cover_and_are_narrower_than_unpaired(measure):
    z, gains = stats.norm.isf(1e-2), (1.0, 0.8)
    grid, ratios = np.geomspace(0.5, 10, 20_001), []
    truth = {
        "auc": lambda gain: stats.norm.cdf(gain * grid / 2**0.5).mean(),
        "efficiency": lambda gain: stats.norm.cdf(gain * grid - z).mean(),
        "snr50": lambda gain: np.log(z / gain),
    }[measure]

    def run_experiment(random):
        snr = np.r_[np.zeros(3000), draw_log_uniform(random, 0.5, 10, 1500)]
        shared, estimates = random.normal(size=len(snr)), []
        for gain in gains:
            score = gain * snr + 0.98 * shared + (1 - 0.98**2) ** 0.5 * random.normal(size=len(snr))
            background, rows = make_background(score[:3000], score[3000:])
            if measure == "snr50":
                estimates.append(estimate_snr50(score[:3000], score[3000:], snr[3000:], 1e-2).log())
            else:
                estimates.append(
                    background.estimate_auc(rows)
                    if measure == "auc"
                    else estimate_efficiency(score, rows, background.estimate_threshold(1e-2))
                )
        paired = compute_difference(*estimates)
        ratios.append((paired.high - paired.low) / np.hypot(*(each.high - each.low for each in estimates)))
        return paired

    assert 0.92 <= measure_coverage(run_experiment, truth(gains[0]) - truth(gains[1]), 300) < 1
    assert np.mean(ratios) < 0.7


def test_family_mean_interval_coverage_with_shared_threshold():
    family_scales = np.array([1, 1.5, 2, 3])

    def run_experiment(random):
        snr = draw_log_uniform(random, 1, 20, (4, 1500))
        background, rows = make_background(
            random.normal(size=1000), random.normal(snr / family_scales[:, None]).ravel()
        )
        threshold = background.estimate_threshold(1e-2)
        each = [
            estimate_half_efficiency_point(Trials.from_unsorted(np.log(x), background.score[own], own), threshold)
            for x, own in zip(snr, rows.reshape(4, -1), strict=True)
        ]
        return compute_weighted_sum(each, [0.25] * 4)

    assert 0.92 <= measure_coverage(run_experiment, np.log(family_scales * stats.norm.isf(1e-2)).mean(), 200) < 1


def test_matched_filter_reaches_bound_without_violation():
    random = np.random.default_rng(0)
    for noise_rows in [1000] * 200 + [1_000_000]:
        snr = np.r_[np.zeros(noise_rows), draw_log_uniform(random, 0.1, 5, 20_000)]
        background, rows = make_background(random.normal(size=noise_rows), random.normal(snr[noise_rows:]))
        assert detect_bound_violation(background, rows, snr, 1e-2) is None
    estimate = estimate_efficiency(background.score, rows, background.estimate_threshold(1e-2))
    assert estimate.value == pytest.approx(compute_efficiency_bound(snr[rows], 1e-2), abs=0.005)
    assert detect_bound_violation(background, rows, 0.9 * snr, 1e-2).efficiency == estimate.value


def test_bound_divides_rate_by_noise_fraction():
    assert compute_efficiency_bound(np.zeros(1), 1e-3, noise_fraction=0.5) == pytest.approx(2e-3)
    assert compute_efficiency_bound(np.zeros(1), 0.9, noise_fraction=0.5) == 1


def test_d50_interval_coverage_with_binned_rejected_draws():
    z, orientation = stats.norm.isf(1e-2), np.exp(1.2 * stats.norm.ppf(np.arange(0.0005, 1, 0.001)))
    truth = optimize.brentq(lambda x: stats.norm.cdf(np.exp(x) * orientation - z).mean() - 0.5, -5, 5)

    def run_experiment(random):
        x = random.uniform(-3, 4, 3000)
        snr = np.exp(x + 1.2 * random.normal(size=len(x)))
        kept = snr > 0.7
        draws, edges = np.histogram(x[~kept], 60)
        background, rows = make_background(
            random.normal(size=2000), np.r_[random.normal(snr[kept]), np.full(60, -np.inf)]
        )
        positions, counts = np.r_[x[kept], (edges[1:] + edges[:-1]) / 2], np.r_[np.ones(kept.sum()), draws]
        return estimate_half_efficiency_point(
            Trials.from_unsorted(positions, background.score[rows], rows, counts), background.estimate_threshold(1e-2)
        )

    assert 0.92 <= measure_coverage(run_experiment, truth, 300) <= 0.995


@pytest.mark.parametrize("snr_range", [(2.2, 30), (0.3, 2.45), (1, 6)])
def test_snr50_limits_cover_and_are_informative(snr_range):
    random, true_snr50, limits = np.random.default_rng(0), stats.norm.isf(1e-2), []
    for _ in range(300):
        snr = draw_log_uniform(random, *snr_range, 40)
        estimate = estimate_snr50(random.normal(size=3000), random.normal(snr), snr, 1e-2)
        if isinstance(estimate, UnavailableEstimate):
            limits.append((estimate.low or 0, estimate.high or np.inf))
    lows, highs = np.transpose(limits)
    assert len(limits) > 100 and np.mean(lows < true_snr50) > 0.95 and np.mean(highs > true_snr50) > 0.95
    assert np.median(np.minimum(highs / true_snr50, true_snr50 / np.maximum(lows, 1e-9))) < 2.5
