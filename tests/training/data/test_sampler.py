"""Pools, epochs, ranks and the pairing of signals with noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccsn_schema import CcsnError, open_dataset
from ccsn_training.data.pairing import select_noise_rows
from ccsn_training.data.pools import build_sampling_config
from ccsn_training.data.sampler import BatchSampler
from ccsn_training.models.base import LabeledBatch, NoiseBatch, SignalNoiseBatch
from tests.support.toy_data import build_dataset

BLOCKS = [(1000.0 + 100 * index, 1064.0 + 100 * index) for index in range(5)]


def build_sampler(dataset, batch_type, max_epoch_rows, batch_size, class_weights=None, **options):
    config = build_sampling_config(dataset, batch_type, class_weights=class_weights)
    return BatchSampler(dataset, config, max_epoch_rows=max_epoch_rows, batch_size=batch_size, seed=(0,), **options)


def list_indices(sampler, epoch_count=1):
    return [sampler.get_indices(epoch, step) for epoch in range(epoch_count) for step in range(len(sampler))]


@pytest.fixture(scope="module")
def glitch_dataset(tmp_path_factory):
    return build_dataset(tmp_path_factory.mktemp("glitch"), rows=400, classes=("noise", "signal", "glitch"), samples=16)


def test_epochs_repeat_no_row_until_pool_is_exhausted(toy_directory):
    dataset = open_dataset(toy_directory)
    batches = list_indices(build_sampler(dataset, SignalNoiseBatch, 32, 8), epoch_count=5)
    first_pass, second_pass = np.concatenate([batch.rows for batch in batches]).reshape(2, 80)
    assert sorted(first_pass) == sorted(second_pass) == dataset.rows(["signal"]).tolist()
    assert first_pass.tolist() != second_pass.tolist()
    assert sorted(np.concatenate([batch.noise_rows for batch in batches[:5]])) == dataset.rows(["noise"]).tolist()
    assert len({pair for batch in batches for pair in zip(batch.rows, batch.noise_rows, strict=False)}) > 150


@given(st.integers(1, 100), st.integers(1, 100))
def test_last_batch_has_at_least_half_the_batch_size(toy_directory, max_epoch_rows, batch_size):
    sizes = build_sampler(open_dataset(toy_directory), SignalNoiseBatch, max_epoch_rows, batch_size).batch_sizes
    assert sum(sizes) == min(max_epoch_rows, 80)
    assert max(sizes) <= batch_size and min(sizes) >= min(sum(sizes), batch_size // 2)


@given(st.sampled_from([NoiseBatch, SignalNoiseBatch, LabeledBatch]), st.integers(1, 60), st.integers(1, 9))
def test_ranks_partition_each_batch(glitch_dataset, batch_type, batch_size, world_size):
    def sample(**options):
        return list_indices(build_sampler(glitch_dataset, batch_type, 70, batch_size, **options))

    by_rank = [sample(rank=rank, world_size=world_size) for rank in range(world_size)]
    for expected, *shares in zip(sample(), *by_rank, strict=True):
        assert all(len(share.noise_rows) for share in shares)
        assert np.mean([share.loss_weight for share in shares]) == pytest.approx(1)
        for field in ("rows", "noise_rows", "labels"):
            actual = np.concatenate([getattr(share, field) for share in shares if share.loss_weight])
            assert sorted(actual) == sorted(getattr(expected, field))


@pytest.mark.parametrize("batch_size", [50, 20])
def test_four_ranks_get_every_row_and_the_class_proportions(glitch_dataset, batch_size):
    weights, total_counts = {"noise": 4, "signal": 5}, np.zeros(3, int)
    for rank in range(4):
        sampler = build_sampler(glitch_dataset, LabeledBatch, 400, batch_size, weights, rank=rank, world_size=4)
        for indices in list_indices(sampler):
            counts = np.bincount(indices.labels, minlength=3)
            assert np.abs(counts - np.array([0.4, 0.5, 0.1]) * batch_size / 4).max() < 1
            total_counts += counts
    assert total_counts.tolist() == [160, 200, 40]


def test_sampler_applies_class_weights_without_replacement(four_detector_directory):
    dataset = open_dataset(four_detector_directory)
    batches = list_indices(build_sampler(dataset, LabeledBatch, 78, 13, {"neutrino": 3, "noise": 2}))
    rows, labels = (np.concatenate([getattr(batch, field) for batch in batches]) for field in ("rows", "labels"))
    assert np.bincount(labels).tolist() == [26, 13, 39]
    assert dataset.params()["label"][rows].tolist() == labels[labels > 0].tolist()
    assert len(set(rows)) == 52


def test_glitches_are_not_pooled_as_signals(tmp_path):
    dataset = build_dataset(tmp_path, classes=("noise", "glitch"))
    assert list(build_sampling_config(dataset, NoiseBatch).pools) == ["noise"]
    with pytest.raises(CcsnError, match="no signal rows"):
        build_sampling_config(dataset, SignalNoiseBatch)


@pytest.mark.parametrize("batch_type", [SignalNoiseBatch, LabeledBatch])
def test_signal_is_paired_with_noise_of_its_psd_index(tmp_path, batch_type):
    dataset = build_dataset(tmp_path, arrays=("signal",), noise_blocks=BLOCKS)
    psd_index, used_noise_rows = dataset.params()["psd_index"], set()
    for indices in list_indices(build_sampler(dataset, batch_type, 80, 16, psd_index=psd_index), epoch_count=10):
        copy_count = 2 if batch_type is SignalNoiseBatch else 1
        noise_rows = indices.noise_rows[: copy_count * len(indices.rows)].reshape(copy_count, -1)
        assert (psd_index[noise_rows] == psd_index[indices.rows]).all()
        assert (noise_rows[0] != noise_rows[1:]).all()
        used_noise_rows.update(noise_rows.ravel())
    assert len(used_noise_rows) > 75 and used_noise_rows <= set(dataset.rows(["noise"]))


def test_scoring_pairs_signal_with_noise_of_its_psd_index(tmp_path):
    dataset = build_dataset(tmp_path, rows=33, arrays=("signal",), noise_blocks=BLOCKS)
    params, signal_rows = dataset.params(), dataset.rows(["signal"])
    noise_rows = select_noise_rows(dataset, signal_rows)
    assert params["psd_index"][noise_rows].tolist() == params["psd_index"][signal_rows].tolist()
    assert not params["label"][noise_rows].any()


def test_recorded_signals_without_noise_are_refused(tmp_path):
    dataset = build_dataset(tmp_path, arrays=("signal",), noise_blocks=BLOCKS, has_noise_part=False, band_hz=(10, 500))
    with pytest.raises(CcsnError, match="has no noise rows"):
        build_sampling_config(dataset, SignalNoiseBatch)
    with pytest.raises(CcsnError, match="no noise row has that psd_index"):
        select_noise_rows(dataset, dataset.rows())
