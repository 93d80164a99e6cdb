from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccsn_schema.format.triggers import make_background_table, make_event_table
from ccsn_search.clustering import find_cluster_peaks
from ccsn_search.models.burst_parameters import estimate_burst_parameters
from ccsn_search.significance import compute_exclusive_far, compute_far
from ccsn_search.time_slides import assign_multipliers, limit_shifts, list_shifts
from tests.support.strain_files import make_burst


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40), st.integers(0, 5)), unique_by=lambda row: row[:2]))
def test_a_cluster_peak_has_no_louder_neighbour_in_its_slide(triggers):
    expected = [
        index
        for index, (shift, time, stat) in enumerate(triggers)
        if not any(s == shift and abs(t - time) <= 4 and (v, -t) > (stat, -time) for s, t, v in triggers)
    ]
    assert sorted(find_cluster_peaks(*np.array(triggers).reshape(-1, 3).T, window_s=4)) == expected


@given(st.integers(0, 60), st.integers(2, 4))
def test_slides_use_no_pair_twice_and_none_near_zero_lag(second_count, detector_count):
    shifts = list_shifts(second_count, detector_count, min_shift=3)
    for first, second in combinations(assign_multipliers([[name] for name in "ABCD"[:detector_count]]).values(), 2):
        offsets = [(second - first) * shift % second_count for shift in shifts]
        assert len(set(offsets)) == len(offsets)
        assert all(3 <= offset <= second_count - 3 for offset in offsets)


@pytest.mark.parametrize(("background_s", "expected"), [(0, [0, 0]), (240, [2, 2]), (2000, [17, 15]), (1e9, [95, 15])])
def test_the_fewest_slides_reach_the_requested_background(background_s, expected):
    shifts = limit_shifts([list_shifts(100, 2, 3), list_shifts(20, 2, 3)], [100, 20], background_s)
    assert list(map(len, shifts)) == expected


def test_a_signal_is_removed_from_its_own_background_and_from_that_of_quieter_events():
    detectors = ["H1", "L1"]
    events = make_event_table(3, detectors)
    events["stat"] = [20, 8, 4]
    events["time"] = events["time_H1"] = events["time_L1"] = [10.5, 50.5, 70.5]
    rows = [(25, 10.4, 30), (9, 90, 10.6), (8, 20, 40), (7, 50.5, 80), (5, 70.5, 33), (1, 1, 60)]
    background = make_background_table(len(rows), detectors)
    background["stat"], background["time_H1"], background["time_L1"] = np.transpose(rows)
    weights = np.ones(3)
    np.testing.assert_allclose(compute_far(events, weights, background, 1000), np.array([2, 4, 6]) / 1000)
    far_hz, is_limit = compute_exclusive_far(events, weights, background, 1000, np.arange(100), detectors, 2)
    # The second event is not a signal, so it stays in the third's background. Each removal costs 4 of 100 seconds.
    np.testing.assert_allclose(far_hz, np.array([1, 2, 3]) / (1000 * np.array([0.96, 0.92, 0.92]) ** 2))
    assert is_limit.tolist() == [True, False, False]
    weights[0] = np.nan  # an event of a network without slides
    far_hz, is_limit = compute_exclusive_far(events, weights, background, 1000, np.arange(100), detectors, 2)
    assert np.isnan(far_hz[0]) and not is_limit[0]


def test_burst_parameters_of_a_sine_gaussian():
    windows = np.random.default_rng(0).standard_normal((1, 2, 6144))
    windows[0] += [make_burst(1.5, 4096, 0.9, 40, 600, 0.05), make_burst(1.5, 4096, 0.91, 20, 600, 0.05)]
    found = estimate_burst_parameters(windows.astype(np.float32), 4096)
    np.testing.assert_allclose(found["snr"], [[40, 20]], atol=3)
    np.testing.assert_allclose(found["time_s"], [[0.9, 0.91]], atol=0.005)
    assert found["frequency_hz"] == pytest.approx(600, abs=5) and found["duration_s"] == pytest.approx(0.025, rel=0.2)
