"""Random numbers that depend only on a row's key, and not on the worker, the shard size or the task order."""

import hashlib
import json
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

KEY_GROUP = 16
"""A part's first key is a multiple of this, so that a group of keys rarely spans two shards."""


class Distribution(Protocol):
    def compute_quantile(self, unit: NDArray[np.float64]) -> NDArray[np.float64]: ...


def compute_row_keys(seed: int, dataset: str, part: str, first_row: int, row_count: int) -> NDArray[np.uint64]:
    """Return consecutive keys [row_count], from a start that is a hash of `seed`, `dataset` and `part`."""
    start = int.from_bytes(hashlib.sha256(json.dumps([seed, dataset, part]).encode()).digest()[:8]) >> 1
    return np.arange(row_count, dtype=np.uint64) + np.uint64(start - start % KEY_GROUP + first_row)


@dataclass(frozen=True)
class RandomStreams:
    """The random streams of a set of rows: one for each `purpose` label and each attempt under an SNR cut.

    The labels determine the stored arrays, so renaming one needs a new GENERATOR_REVISION.
    """

    keys: NDArray[np.uint64]
    attempt: int = 0

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | NDArray[np.int64] | NDArray[np.bool_]) -> "RandomStreams":
        return RandomStreams(self.keys[rows], self.attempt)

    def _hash_keys(self, purpose: str, count: int) -> NDArray[np.uint64]:
        """Return 64-bit words [rows, count] from SHAKE-128, which has a low set-up cost but a low throughput."""
        label = f"/{self.attempt}/{purpose}".encode()
        streams = [hashlib.shake_128(b"%d%s" % (key, label)).digest(8 * count) for key in self.keys.tolist()]
        return np.frombuffer(b"".join(streams), "<u8").reshape(len(self), count)

    def sample_uniform(self, purpose: str, count: int) -> NDArray[np.float64]:
        """Return deviates uniform in (0, 1), [count, rows]."""
        return ((self._hash_keys(purpose, count).T >> 12) + 0.5) * 2.0**-52

    def sample_priors(self, purpose: str, *priors: Distribution) -> list[NDArray[np.float64]]:
        """Return one draw [rows] from each prior."""
        units = self.sample_uniform(purpose, len(priors))
        return [prior.compute_quantile(unit) for prior, unit in zip(priors, units, strict=True)]

    def sample_complex_normal(self, purpose: str, channels: int, bins: int) -> NDArray[np.complex64]:
        """Return circular Gaussian deviates with E|z|^2 = 1, [rows, channels, bins]."""
        from ccsn_datagen.utils.normal_deviates import fill_normal  # it imports Numba

        out = np.empty((len(self), channels, bins), np.complex64)
        fill_normal(self._hash_keys(purpose, 4).copy(), out.reshape(len(self), channels * bins).view(np.float32))
        return out
