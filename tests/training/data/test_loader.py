"""Row sources and collators."""

import numpy as np
import pytest
import torch

from ccsn_schema import CcsnError, open_dataset
from ccsn_training import hardware
from ccsn_training.data.loader import TrainingData
from ccsn_training.data.pools import build_sampling_config
from ccsn_training.data.sources import DeviceRowSource, GaussianNoiseSource, ShardRowSource
from ccsn_training.models.base import LabeledBatch, NoiseBatch, SignalNoiseBatch
from tests.support.toy_data import FOUR_DETECTORS, build_dataset

CPU = torch.device("cpu")


def build_loaders(dataset, batch_type, batch_size, seed=0, device=CPU, param_names=(), **options):
    config = build_sampling_config(dataset, batch_type, **options)
    return TrainingData(dataset, config, config, None, device, param_names).build_loaders(batch_size, (seed,))


def list_batches(loader, epoch=0, first_step=0):
    batches = [vars(loaded.batch) for loaded in loader.iterate_batches(epoch, first_step, max_steps=3)]
    return [
        {name: value for name, value in batch.items() if name not in ("params", "extra_noise")} for batch in batches
    ]


def test_labeled_batch_is_balanced_signals_plus_noise(four_detector_directory):
    dataset = open_dataset(four_detector_directory)
    loader, _ = build_loaders(dataset, LabeledBatch, 12)
    indices, batch = loader.sampler.get_indices(0, 1), list_batches(loader, first_step=1)[0]
    assert batch["label"].tolist() == [1] * 4 + [2] * 4 + [0] * 4
    assert dataset.params()["label"][indices.rows].tolist() == [1] * 4 + [2] * 4
    expected = dataset.read("strain", indices.noise_rows)
    expected[:8] += dataset.read("signal", indices.rows)
    np.testing.assert_array_equal(batch["data"], expected)


@pytest.mark.parametrize("has_noise_part", [True, False])
def test_params_belong_to_the_rows_of_the_batch(tmp_path, has_noise_part):
    dataset = build_dataset(tmp_path, has_noise_part=has_noise_part, band_hz=(0, 512))
    keys = dataset.params()["key"].view(np.int64).tolist()
    for batch_type, snrs in ((LabeledBatch, [30] * 3 + [0] * 3), (SignalNoiseBatch, [30] * 6)):
        loader, _ = build_loaders(dataset, batch_type, 6, param_names=["key", "network_snr"])
        batch = next(loader.iterate_batches(0)).batch
        torch.testing.assert_close(batch.params["network_snr"], torch.tensor(snrs, dtype=torch.float32))
        rows = [keys.index(key) for key in batch.params["key"][: len(batch.signal)]]
        np.testing.assert_array_equal(batch.signal, dataset.read("signal", rows))


def test_labeled_batch_is_stored_strain_without_clean_signals(tmp_path):
    dataset = build_dataset(tmp_path, arrays=("strain",), **FOUR_DETECTORS)
    loader, _ = build_loaders(dataset, LabeledBatch, 10)
    rows, batch = loader.sampler.get_indices(0, 0).rows, list_batches(loader)[0]
    np.testing.assert_array_equal(batch["data"], dataset.read("strain", rows))
    np.testing.assert_array_equal(batch["label"], dataset.params()["label"][rows])
    with pytest.raises(CcsnError, match="needs 'signal'"):
        build_sampling_config(dataset, SignalNoiseBatch)


@pytest.mark.parametrize(
    ("batch_type", "stored_images"),
    [(NoiseBatch, False), (SignalNoiseBatch, False), (LabeledBatch, False), (LabeledBatch, True)],
)
def test_resident_pools_give_the_same_batches(four_detector_directory, monkeypatch, batch_type, stored_images):
    dataset, loaders = open_dataset(four_detector_directory), []
    monkeypatch.setattr("ccsn_training.data.sources.UPLOAD_CHUNK_BYTES", 100_000)
    for limit_bytes, source_class in ((100_000, ShardRowSource), (2**30, DeviceRowSource)):
        monkeypatch.setattr(hardware, "get_resident_limit_bytes", lambda device, limit=limit_bytes: limit)
        loaders.append(build_loaders(dataset, batch_type, 25, stored_images=stored_images)[0])
        assert isinstance(loaders[-1].sources.rows, source_class)
    for epoch in (0, 1, 0):  # the repeat would show a pool that a collator had modified
        torch.testing.assert_close(*(list_batches(loader, epoch) for loader in loaders), rtol=0, atol=0)


@pytest.mark.parametrize("limit_bytes", [0, 2**30])
def test_loader_never_reads_values_back_from_the_device(four_detector_directory, monkeypatch, limit_bytes):
    """A meta tensor has no values, so any operation that would synchronize a GPU raises."""
    monkeypatch.setattr(hardware, "get_resident_limit_bytes", lambda device: limit_bytes)
    loader, _ = build_loaders(open_dataset(four_detector_directory), LabeledBatch, 12, device=torch.device("meta"))
    assert {tensor.device.type for batch in list_batches(loader) for tensor in batch.values()} == {"meta"}


@pytest.mark.parametrize("batch_type", [NoiseBatch, SignalNoiseBatch, LabeledBatch])
def test_generated_noise_depends_only_on_seed_and_position(tmp_path, batch_type):
    dataset = build_dataset(tmp_path, arrays=("signal",), has_noise_part=False, band_hz=(10, 512))
    training, validation = build_loaders(dataset, batch_type, 8)
    resumed, reseeded = (build_loaders(dataset, batch_type, 8, seed)[0] for seed in (0, 1))
    torch.testing.assert_close(list_batches(resumed, 1, 2)[0], list_batches(training, 1)[2], rtol=0, atol=0)

    batches = [*list_batches(training), *list_batches(training, 1), *list_batches(validation), *list_batches(reseeded)]
    noise = np.concatenate([batch["noise"] if "noise" in batch else batch["data"][4:] for batch in batches])
    correlations = np.corrcoef(noise.reshape(len(noise), -1)) - np.eye(len(noise))
    assert np.abs(correlations).max() < 0.2  # 5.5 standard deviations


@pytest.mark.parametrize("duration_s", [1, 0.987])
def test_generated_noise_has_the_spectrum_of_stored_noise(run, tmp_path, duration_s):
    settings = ["sample_rate_hz=1000", "band_hz=[50, 300]", f"duration_s={duration_s}", "parts={signal: 0, noise: 1}"]
    run("datagen", "build", "test3", "--rows=600", *(f"--set={each}" for each in settings), "--out", tmp_path)
    dataset = open_dataset(tmp_path)
    source, rows = GaussianNoiseSource(dataset.manifest, CPU), dataset.rows(["noise"])
    actual, expected = (
        np.square(np.abs(np.fft.rfft(series, norm="ortho"))).mean(axis=(0, 1))
        for series in (source.materialize(source.prefetch(rows)).numpy(), dataset.read("strain", rows))
    )
    np.testing.assert_allclose(actual, expected, rtol=0.2, atol=1e-9)
    assert actual.sum() == pytest.approx(expected.sum(), rel=0.01)
