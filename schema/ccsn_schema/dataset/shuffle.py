"""A random row order that reads only a few shards at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_CONCURRENT_SHARD_COUNT = 16


def compute_shuffle_order(
    shard_indices: NDArray[np.int64], shard_counts: Sequence[int], generator: np.random.Generator
) -> NDArray[np.int64]:
    """Return a permutation of the rows in which every window holds the parts in their overall proportions.

    The shards of each part are put into random groups. Rows are shuffled within a group, the groups follow each
    other, and each part's rows are spread uniformly over the whole order.

    Args:
        shard_indices: the shard of each row, counted over all parts, [rows].
        shard_counts: the number of shards in each part.
    """
    sort_keys = np.empty(len(shard_indices))
    first_shard = 0
    for shard_count in shard_counts:
        shard_ranks = generator.permutation(shard_count)
        part_rows = np.flatnonzero((shard_indices >= first_shard) & (shard_indices < first_shard + shard_count))
        group_size = max(2, _CONCURRENT_SHARD_COUNT * len(part_rows) // max(1, len(shard_indices)))
        groups = shard_ranks[shard_indices[part_rows] - first_shard] // group_size
        order = np.argsort(groups + generator.random(len(part_rows)))
        sort_keys[part_rows[order]] = np.sort(generator.random(len(part_rows)))
        first_shard += shard_count
    return np.argsort(sort_keys)
