import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from ccsn_schema import CcsnError, open_dataset
from ccsn_training import MixingDataset
from tests.support.toy_data import build_dataset

NOISE_BLOCKS = [(1000 * index, 1000 * index + 100) for index in range(5)]


def find_stored_rows(dataset, items):
    """The signal row (by its key; -1 for none) and the noise row (by its samples) that each item is the sum of."""
    keys, noise_rows = dataset.params()["key"].view(np.int64).tolist(), dataset.rows("noise")
    noise, pairs = dataset.read("strain", noise_rows), []
    for item in items:
        signal_row = keys.index(item["key"]) if item["target"] else -1
        residual = item["strain"].numpy() - (dataset.read("signal", [signal_row])[0] if item["target"] else 0)
        (noise_row,) = noise_rows[np.abs(noise - residual).max(axis=(1, 2)) < 1e-5]
        pairs.append((signal_row, noise_row))
    return np.array(pairs).T


def test_items_are_balanced_sums_from_one_side_of_the_split(toy_directory):
    dataset, used_rows = open_dataset(toy_directory), []
    for split, signal_count in (("training", 64), ("validation", 16)):
        items = list(MixingDataset(toy_directory, split, params=["key", "network_snr"]))
        assert [(item["label"], item["target"], item["network_snr"]) for item in items] == [
            (1, 1, 30),
            (0, 0, 0),
        ] * signal_count
        signal_rows, noise_rows = find_stored_rows(dataset, items)
        assert len(set(signal_rows) - {-1}) == signal_count
        used_rows.append({*signal_rows, *noise_rows} - {-1})
    assert not used_rows[0] & used_rows[1]


def test_signal_gets_recorded_noise_of_its_psd_index(tmp_path):
    dataset = build_dataset(tmp_path, noise_blocks=NOISE_BLOCKS, arrays=("signal",))
    params, times = dataset.params(), []
    for split in ("training", "validation"):
        items = list(MixingDataset(tmp_path, split, params=["key", "psd_index", "noise_gps_start"]))
        _, noise_rows = find_stored_rows(dataset, items)
        assert [item["psd_index"] for item in items] == params["psd_index"][noise_rows].tolist()
        np.testing.assert_array_equal(items[-1]["noise_gps_start"], params["noise_gps_start"][noise_rows[-1]])
        times.append(params["noise_gps_start"][noise_rows])
    assert times[0].max() + 4 < times[1].min()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_generated_noise_differs_across_workers_and_epochs_and_follows_the_seed(tmp_path, persistent_workers):
    build_dataset(tmp_path, rows=20, has_noise_part=False, band_hz=(0, 512))

    def read_two_epochs(split):
        dataset = pickle.loads(pickle.dumps(MixingDataset(tmp_path, split)))
        options = {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": persistent_workers}
        loader = DataLoader(dataset, 4, generator=torch.Generator().manual_seed(0), **options)
        return torch.cat([batch["strain"][batch["target"] == 0] for _ in range(2) for batch in loader])

    noise = read_two_epochs("training")
    assert len(noise.unique(dim=0)) == len(noise) == 32 and noise.std() == pytest.approx(1, abs=0.03)
    assert torch.equal(noise, read_two_epochs("training"))
    assert torch.equal(*read_two_epochs("validation").chunk(2))


def test_stored_strain_is_used_as_it_is(tmp_path):
    dataset = build_dataset(tmp_path, rows=10, arrays=("strain",))
    keys = dataset.params()["key"].view(np.int64).tolist()
    items = list(MixingDataset(tmp_path, params=["key"]))
    expected = dataset.read("strain", [keys.index(item["key"]) for item in items])
    np.testing.assert_array_equal([item["strain"] for item in items], expected)
    with pytest.raises(CcsnError, match="must be 'training' or 'validation'"):
        MixingDataset(tmp_path, "test")
