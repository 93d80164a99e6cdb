"""A torch `Dataset` for users who keep their own training loop."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from ccsn_schema import open_dataset
from ccsn_schema.format.constants import NOISE
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.data.collate import collate_labeled
from ccsn_training.data.pairing import NoisePairing
from ccsn_training.data.params import ParamTable, select_param_rows
from ccsn_training.data.pools import build_sampling_config
from ccsn_training.data.sampler import BatchSampler
from ccsn_training.data.sources import open_row_sources
from ccsn_training.data.split import read_split_params, split_pools
from ccsn_training.models.base import LabeledBatch
from ccsn_training.spec import DataSpec

_SPLITS = ("training", "validation")


class MixingDataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """One side of the trainer's split, with equally many items of each class and noise added to each clean signal.

    An item has `strain` [detectors, samples], `label` (an index into ``spec.classes``), `target` (1.0 for a supernova,
    else 0.0) and each of `params`. A training item gets new noise on each access, drawn with torch's global generator,
    which a DataLoader seeds for each worker and epoch. A validation item never changes.

    Args:
        split: "training" or "validation".
        seed: determines the split, as for ``train run``. Use the same one for both sides.
        params: the names of stored parameters to add to each item.
    """

    def __init__(
        self,
        shards: str | PathLike[str],
        split: str = "training",
        *,
        seed: int = 0,
        params: Iterable[str] = (),
        allow_shared_simulations: bool = False,
    ) -> None:
        if split not in _SPLITS:
            raise CcsnError(f"split is {split!r}, but must be {' or '.join(map(repr, _SPLITS))}.")
        dataset, side = open_dataset(shards), _SPLITS.index(split)
        self.spec, self.split = DataSpec.from_manifest(dataset.manifest), split
        config, split_params = build_sampling_config(dataset, LabeledBatch), read_split_params(dataset)
        self._params = ParamTable(dataset, params)
        pools = split_pools(
            dataset.manifest, split_params, config, seed, allow_shared_simulations=allow_shared_simulations
        )[side]
        self._config = config = replace(config, pools=pools)
        self._sources = open_row_sources(dataset, [config], torch.device("cpu"))

        psd_index = split_params.get("psd_index")
        sampler = BatchSampler(dataset, config, max_epoch_rows=1, batch_size=1, seed=(seed, side), psd_index=psd_index)
        # Enough cycles of the class schedule to use each row, except the noise that is drawn on access.
        cycle_count = max(len(rows) for name, rows in pools.items() if not (config.adds_noise and name == NOISE))
        positions = np.arange(cycle_count * len(config.class_schedule)).reshape(cycle_count, -1).T.ravel()
        self._rows, self._noise_rows, self._labels = sampler.sample_labeled(positions)
        self._offsets = np.argsort(positions)
        self._pairing = None
        if not config.generates_noise:
            self._pairing = NoisePairing(
                np.zeros(len(dataset), np.int32) if psd_index is None else psd_index, pools[NOISE]
            )

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        offset = self._offsets[index]
        rows, noise_rows, labels = (each[offset : offset + 1] for each in (self._rows, self._noise_rows, self._labels))
        if self.split == "training" and len(noise_rows):
            draws = torch.randint(2**62, (1,), device="cpu").numpy()
            noise_rows = self._pairing.select_rows(noise_rows, draws) if self._pairing else draws
        sources, params = self._sources, self._params.select_rows(select_param_rows(self._config, rows, noise_rows))
        batch = collate_labeled(
            sources.rows.materialize(sources.rows.prefetch(rows)),
            sources.noise.materialize(sources.noise.prefetch(noise_rows)),
            torch.tensor(labels, device="cpu"),
            {name: torch.from_numpy(values) for name, values in params.items()},
        )
        target = torch.tensor([labels[0] in self.spec.signal_labels], dtype=torch.float32, device="cpu")
        item = {**batch.params, "strain": batch.data, "label": batch.label, "target": target}
        return {name: values[0] for name, values in item.items()}
