"""The division of pools into training and validation rows."""

import numpy as np
import pytest

from ccsn_schema import CcsnError, open_dataset
from ccsn_training.data.pools import build_sampling_config
from ccsn_training.data.split import GUARD_S, SimulationSplit, read_split_params, split_pools
from ccsn_training.models.base import LabeledBatch
from ccsn_training.runs.overlap import describe_training_data
from tests.support.toy_data import build_dataset


def split_dataset(dataset, seed=0, params=None, **options):
    config = build_sampling_config(dataset, LabeledBatch)
    return split_pools(dataset.manifest, params or read_split_params(dataset), config, seed, **options)


def describe_split(dataset, seed=0, **options):
    return describe_training_data(dataset.manifest, dataset.params(), *split_dataset(dataset, seed, **options))


def list_simulations(**counts):
    return [(family, f"s{index}") for family, count in counts.items() for index in range(count)]


def test_rows_without_simulation_are_split_80_20(toy_directory):
    training, validation = split_dataset(open_dataset(toy_directory))
    for name in ("signal", "noise"):
        assert (len(training[name]), len(validation[name])) == (64, 16)
        assert not set(training[name]) & set(validation[name])


@pytest.mark.parametrize(
    ("counts", "expected_families"),
    [
        ({"a": 10}, ["a", "a"]),
        ({"a": 5, "b": 2, "c": 1}, ["a"]),
        ({"a": 1, "b": 2}, ["b"]),
        ({"a": 3, "b": 4}, ["a", "b"]),
    ],
)
def test_validation_takes_whole_simulations_from_large_families(tmp_path, counts, expected_families):
    dataset = build_dataset(tmp_path, rows=120, simulations={"signal": list_simulations(**counts)})
    for seed in range(5):
        used = describe_split(dataset, seed)
        assert [family for family, _ in used.validation_simulations] == expected_families
        assert sorted(used.training_simulations + used.validation_simulations) == sorted(list_simulations(**counts))


@pytest.mark.parametrize("relation", ["same group", "same file", "two classes"])
def test_related_simulations_stay_on_one_side(tmp_path, relation):
    def make_entry(side, index):
        if relation == "same file":
            return side, f"s{index}", {"sha256": f"{index:064}"}
        return "a", f"s{index}{side}", {"group": f"a/{index}"}

    left, right = ([make_entry(side, index) for index in range(5)] for side in "xy")
    simulations = {"near": left, "far": right} if relation == "two classes" else {"near": left + right}
    dataset = build_dataset(tmp_path, rows=120, classes=("noise", *simulations), simulations=simulations)
    for seed in range(8):
        used = describe_split(dataset, seed)
        training, validation = (
            {name[:2] for _, name in side} for side in (used.training_simulations, used.validation_simulations)
        )
        assert validation and not training & validation


def test_groups_that_share_a_file_stay_on_one_side(tmp_path):
    """Family b holds a copy of each file of family a, in one group with a second simulation."""
    entries = [
        (family, f"s{index}{suffix}", {"group": f"{family}/{index}", "sha256": f"{index + offset:064}"})
        for family, suffix, offset in (("a", "", 0), ("b", "copy", 0), ("b", "variant", 5))
        for index in range(5)
    ]
    dataset = build_dataset(tmp_path, rows=120, simulations={"signal": entries})
    for seed in range(8):
        used = describe_split(dataset, seed)
        training, validation = (
            {name[:2] for _, name in side} for side in (used.training_simulations, used.validation_simulations)
        )
        assert validation and not training & validation


@pytest.mark.parametrize("simulation_count", [1, 3])
def test_single_group_is_split_only_if_allowed(tmp_path, simulation_count):
    entries = [(*entry, {"group": "a/*"}) for entry in list_simulations(a=simulation_count)]
    dataset = build_dataset(tmp_path, simulations={"signal": entries})
    with pytest.raises(CcsnError, match=r"group 'a/\*'.*--allow-shared-simulations"):
        split_dataset(dataset)
    training, validation = split_dataset(dataset, allow_shared_simulations=True)
    assert (len(training["signal"]), len(validation["signal"])) == (64, 16)


@pytest.mark.parametrize(("simulation_count", "noise_blocks"), [(1, ()), (10, ()), (30, [(0, 99), (200, 299)])])
def test_recorded_split_is_reproduced_after_groups_change(tmp_path, simulation_count, noise_blocks):
    entries = list_simulations(a=simulation_count)
    original, regrouped = (
        build_dataset(tmp_path / name, simulations={"signal": each}, arrays=("signal",), noise_blocks=noise_blocks)
        for name, each in (("original", entries), ("regrouped", [(*entry, {"group": "a/*"}) for entry in entries]))
    )
    used = describe_split(original, allow_shared_simulations=True)
    recorded_split = SimulationSplit(set(used.training_simulations), set(used.validation_simulations))
    np.testing.assert_equal(
        split_dataset(regrouped, recorded_split=recorded_split), split_dataset(original, allow_shared_simulations=True)
    )


def test_validation_excludes_keys_of_training_rows(toy_directory):
    dataset = open_dataset(toy_directory)
    params = dataset.params() | {"key": np.arange(len(dataset), dtype=np.uint64) % 80}
    training, validation = (
        set(params["key"][np.concatenate(list(pools.values()))]) for pools in split_dataset(dataset, params=params)
    )
    assert validation and not training & validation


@pytest.mark.parametrize("options", [{"rows": 1}, {"noise_blocks": [(0, GUARD_S)]}])
def test_too_few_rows_are_refused(tmp_path, options):
    with pytest.raises(CcsnError, match="too few to split"):
        split_dataset(build_dataset(tmp_path, **options))


@pytest.mark.parametrize("arrays", [("signal",), ("strain",), ("strain", "signal")])
@pytest.mark.parametrize("block_count", [1, 3, 10])
def test_recorded_noise_is_split_by_time_with_guard(tmp_path, block_count, arrays):
    blocks = [(1e9 + 64 * index, 1e9 + 64 * (index + 1)) for index in range(block_count)]
    dataset = build_dataset(
        tmp_path,
        rows=300,
        detectors=("H1", "L1"),
        arrays=arrays,
        noise_blocks=blocks,
        simulations={"signal": list_simulations(a=5)},
    )
    params, (training, validation) = dataset.params(), split_dataset(dataset)
    timed_pools = ["noise"] if "signal" in arrays else ["noise", "signal"]
    training_starts, validation_starts = (
        np.concatenate([params["noise_gps_start"][pools[name]] for name in timed_pools])
        for pools in (training, validation)
    )
    assert validation_starts.min() - (training_starts.max() + 0.25) >= GUARD_S
    assert len(validation["noise"]) / len(training["noise"]) == pytest.approx(0.25, abs=0.07)
    assert not set(params["source"][training["signal"]]) & set(params["source"][validation["signal"]])
    if "signal" in arrays:
        for pools in (training, validation):
            assert set(params["psd_index"][pools["signal"]]) <= set(params["psd_index"][pools["noise"]])
