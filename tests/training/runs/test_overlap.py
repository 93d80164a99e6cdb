"""Detection of train-test overlap by key, simulation and GPS time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccsn_schema import read_scores
from ccsn_training.runs.overlap import describe_training_data, mark_seen_simulations, mark_training_rows
from ccsn_training.runs.record import TrainedOn
from tests.support.toy_data import build_dataset


def describe_rows(dataset, rows=None, params=None):
    """The record of a run on `rows`, after a round trip through JSON."""
    rows = dataset.rows() if rows is None else rows
    trained_on = describe_training_data(dataset.manifest, params or dataset.params(), {"a": rows[1:]}, {"a": rows[:1]})
    return TrainedOn.model_validate_json(trained_on.model_dump_json())


@pytest.fixture(scope="module")
def recorded_dataset(tmp_path_factory):
    """Clean signals and noise rows of 0.25 s, in two detectors."""
    options = {"detectors": ("H1", "L1"), "arrays": ("signal",), "noise_blocks": [(1e9, 1e9 + 20)]}
    return build_dataset(tmp_path_factory.mktemp("recorded"), **options)


@given(st.sets(st.integers(0, 40), min_size=2), st.sampled_from([0, 2**63 - 20, 2**64 - 41]))
def test_key_ranges_hold_exactly_the_used_keys(independent_dataset, used_rows, first_key):
    keys = np.arange(41, dtype=np.uint64) + np.uint64(first_key)
    params = {"key": keys, "source": np.full(41, -1), "label": np.zeros(41, int)}
    trained_on = describe_rows(independent_dataset, np.array(sorted(used_rows)), params)
    assert set(np.flatnonzero(mark_training_rows(trained_on, independent_dataset.manifest, params))) == used_rows


@pytest.mark.parametrize(
    ("software", "expected"), [({"generator": "2"}, True), ({"generator": "1"}, False), ({}, True)]
)
def test_keys_count_only_for_the_same_generator_revision(tmp_path, software, expected):
    trained_on = describe_rows(build_dataset(tmp_path / "train", rows=4, software=software))
    test = build_dataset(tmp_path / "test", rows=4, software={"generator": "2"})
    assert mark_training_rows(trained_on, test.manifest, test.params()).tolist() == [expected] * 8


def test_simulation_is_recognized_by_name_group_or_file_hash(tmp_path):
    shared_file = {"sha256": "2" * 64}
    training = [("a", "1", {"group": "a/twins"}), ("a", "2", {"sha256": "1" * 64}), ("table", "1", shared_file)]
    expected = {
        ("a", "1"): ({}, True),
        ("a", "twin"): ({"group": "a/twins"}, True),
        ("renamed", "2"): ({"sha256": "1" * 64}, True),
        ("table", "2"): (shared_file, False),
        ("table", "3"): (shared_file, False),
        ("a", "3"): ({}, False),
    }
    trained_on = describe_rows(build_dataset(tmp_path / "train", simulations={"signal": training}))
    test = build_dataset(tmp_path / "test", simulations={"signal": [(*key, v[0]) for key, v in expected.items()]})
    marks = mark_seen_simulations(trained_on, test.manifest, np.array([*range(len(expected)), -1]))
    assert marks.tolist() == [*(is_seen for _, is_seen in expected.values()), False]


@given(st.sets(st.integers(0, 79), min_size=2, max_size=12))
def test_recorded_noise_is_marked_exactly_where_it_overlaps_in_time(recorded_dataset, used_rows):
    rows, params = np.array(sorted(used_rows)), recorded_dataset.params()
    starts = params["noise_gps_start"]
    expected = (np.abs(starts[..., None] - starts[rows].ravel()) < 0.25).any(axis=(1, 2))
    marks = mark_training_rows(describe_rows(recorded_dataset, rows), recorded_dataset.manifest, params)
    assert marks.tolist() == expected.tolist()


def test_keys_of_recorded_noise_rows_are_ignored(recorded_dataset, tmp_path):
    """All three datasets have the same keys, but only their signals are generated from them."""
    later = build_dataset(tmp_path / "later", arrays=("signal",), noise_blocks=[(2e9, 2e9 + 20)])
    gaussian = build_dataset(tmp_path / "gaussian")
    for training, test in ((recorded_dataset, later), (recorded_dataset, gaussian), (gaussian, later)):
        marks = mark_training_rows(describe_rows(training), test.manifest, test.params())
        assert marks.tolist() == [False] * 80 + [True] * 80


def test_pretrained_marks_are_true_for_the_current_generator(run, tmp_path):
    """et-cnn was trained on rows of generator revision 1, and et-cae on the noise rows of today's `train`."""
    run("datagen", "build", "train", "--rows=30", "--out", tmp_path / "data")
    for model, expected in (("et-cnn", False), ("et-cae", True)):
        run("train", "score", model, "--shards", tmp_path / "data", "--out", tmp_path / f"{model}.h5")
        assert read_scores(tmp_path / f"{model}.h5").extras["in_training"].tolist() == [expected] * 30
