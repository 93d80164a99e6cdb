"""Which noise rows a clean signal may be added to: those that were whitened by the same PSDs."""

import numpy as np
from numpy.typing import NDArray

from ccsn_schema import Dataset
from ccsn_schema.format.constants import NOISE
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.data.pools import Rows


class NoisePairing:
    """`noise_rows` grouped by `psd_index`, which is given for every row of the dataset."""

    def __init__(self, psd_index: NDArray[np.int32], noise_rows: Rows) -> None:
        self._psd_index = psd_index
        self._noise_rows = noise_rows[np.argsort(psd_index[noise_rows], kind="stable")]
        self._noise_psd_index = psd_index[self._noise_rows]

    def count_candidates(self, signal_rows: Rows) -> Rows:
        """The number of noise rows with the `psd_index` of each signal row."""
        return self._search(signal_rows, offset=1) - self._search(signal_rows)

    def select_rows(self, signal_rows: Rows, draws: Rows) -> Rows:
        """For each signal row, candidate number `draws` modulo the number of its candidates."""
        counts = self.count_candidates(signal_rows)
        if not counts.all():
            row = signal_rows[counts == 0][0]
            raise CcsnError(
                f"Row {row:,} is a clean signal with psd_index {self._psd_index[row]}, but no noise row has that "
                "psd_index. Build the dataset with more noise rows, or store 'strain' for its signals."
            )
        return self._noise_rows[self._search(signal_rows) + draws % counts]

    def _search(self, signal_rows: Rows, offset: int = 0) -> Rows:
        return np.searchsorted(self._noise_psd_index, self._psd_index[signal_rows] + offset)


def select_noise_rows(dataset: Dataset, signal_rows: Rows) -> Rows:
    """A fixed noise row for each clean signal, for scoring. Call it once: it may read a parameter of every shard."""
    is_recorded = dataset.manifest.noise_source == "recorded"
    psd_index = dataset.params(["psd_index"])["psd_index"] if is_recorded else np.zeros(len(dataset), np.int32)
    parts = [part.name for part in dataset.manifest.parts if part.label == NOISE and "strain" in part.arrays]
    return NoisePairing(psd_index, dataset.rows(parts)).select_rows(signal_rows, signal_rows)
