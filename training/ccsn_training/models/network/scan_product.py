"""Stage 1: the Bayes factor of a pair of seconds is the dot product of one vector from each site.

A site is a sequence of the records of its detectors, which all hold the same seconds.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ccsn_training.models.network import scan
from ccsn_training.models.network.scan import Records

MAX_LOG_RATIO = 7.0
"""One detector's likelihood ratio saturates at the exponential of this value."""
MIN_RATIO = 0.1
"""One detector's likelihood ratio is at least this, since a signal can be absent from it."""
LARGE_ENTRY = 0.2
"""In noise, about 1 in 300 entries of a vector exceeds this. It affects only the speed."""
_CPU_BLOCK_RECORDS, _GPU_BLOCK_RECORDS = 128, 4096
_ROUNDING_MARGIN = 1e-3


def compute_scan_vectors(
    site: Sequence[Records], index: Tensor, log_priors: Sequence[Tensor], max_delay_samples: int = 0
) -> Tensor:
    """Return the vectors [n, entries] of the records `index` [n], averaged over the detectors of `site`."""
    scales = [(log_prior / 2).exp() for log_prior in log_priors]
    scale = torch.cat([each.repeat(count) for each, count in zip(scales, scan.STEPS_PER_SECOND, strict=True)])
    gain, floor = scale * ((1 - MIN_RATIO) * math.exp(MAX_LOG_RATIO) / len(site)), scale * MIN_RATIO

    def compute_saturation(records: Records, chunk: Tensor) -> Tensor:
        banks = (scan.select_ratios(records, bank, chunk, max_delay_samples) for bank in range(len(log_priors)))
        ratios = torch.cat(list(banks), dim=1)
        return ratios.div_(ratios + math.exp(MAX_LOG_RATIO))

    vectors = scale.new_empty(len(index), len(scale))
    for chunk, output in zip(*(scan.split_into_chunks(each, len(scale)) for each in (index, vectors)), strict=True):
        saturation = compute_saturation(site[0], chunk)
        for records in site[1:]:
            saturation += compute_saturation(records, chunk)
        torch.addcmul(floor, saturation, gain, out=output)
    return vectors


class _SplitVectors(NamedTuple):
    """Vectors as the sum of their entries above `LARGE_ENTRY`, which are sparse, and of the small ones."""

    vectors: Tensor  # [n, entries]
    matrix: Tensor  # [entries, n], the transpose of `vectors` or of their small part
    small_norm: Tensor  # [n]
    large_columns: Tensor  # these three are in compressed sparse row format
    large_offsets: Tensor
    large_values: Tensor

    def multiply_large(self, matrix: Tensor) -> Tensor:
        """Return the product [n, m] of the sparse part and `matrix` [entries, m]."""
        return F.embedding_bag(
            self.large_columns, matrix, self.large_offsets, mode="sum", per_sample_weights=self.large_values
        )


def _split_vectors(vectors: Tensor, transpose_small_part: bool) -> _SplitVectors:
    rows, columns = (vectors > LARGE_ENTRY).nonzero().T.contiguous()
    large_values = vectors[rows, columns]
    vectors[rows, columns] = 0  # restored below, which is faster than a copy
    small_norm, matrix = vectors.norm(dim=1), vectors.T.clone(memory_format=torch.contiguous_format)
    vectors[rows, columns] = large_values
    if not transpose_small_part:
        matrix[columns, rows] = large_values
    offsets = torch.searchsorted(rows, torch.arange(len(vectors), device=vectors.device))
    return _SplitVectors(vectors, matrix, small_norm, columns, offsets, large_values)


class _PairProduct:
    """The dot products of two sites' records, where a tuple needs them and they can exceed `min_product`; else 0."""

    def __init__(
        self, first: _SplitVectors, first_index: Tensor, second_index: Tensor, second_count: int, min_product: float
    ) -> None:
        self.first, self.min_product = first, min_product
        self.flat_indices = torch.add(second_index, first_index, alpha=second_count)
        self.products = first.vectors.new_zeros(len(first.vectors), second_count)
        self.is_needed = torch.zeros_like(self.products, dtype=torch.bool)
        self.is_needed.view(-1).index_fill_(0, self.flat_indices, True)

    def add_block(self, second: _SplitVectors, start: int) -> None:
        """The terms with a large entry are summed, and the Cauchy-Schwarz inequality bounds the others."""
        first, block = self.first, slice(start, start + len(second.vectors))
        bound = first.multiply_large(second.matrix).addr_(first.small_norm, second.small_norm)
        bound += second.multiply_large(first.matrix).T
        pairs = ((bound > self.min_product * (1 - _ROUNDING_MARGIN)) & self.is_needed[:, block]).nonzero()
        for rows, columns in (chunk.T for chunk in scan.split_into_chunks(pairs, second.vectors.shape[1])):
            terms = first.vectors.index_select(0, rows).mul_(second.vectors.index_select(0, columns))
            self.products[rows, start + columns] = terms.sum(1)

    def find_passing_rows(self) -> tuple[Tensor, Tensor]:
        products = self.products.view(-1).index_select(0, self.flat_indices)
        rows = (products > self.min_product).nonzero()[:, 0]
        return rows, products[rows].log()


def find_passing_tuples(
    sites: Sequence[Sequence[Records]],
    indices: Sequence[Tensor],
    max_delay_samples: Mapping[tuple[int, int], int],
    log_priors: Sequence[Tensor],
    threshold: float,
) -> dict[tuple[int, int], tuple[Tensor, Tensor]]:
    """For each pair of sites in `max_delay_samples`, the tuples whose log Bayes factor exceeds `threshold`, and it.

    Tuple t is record ``indices[s][t]`` of each site s. The result equals that of the dense matrix product.
    """
    device = indices[0].device
    all_records = [torch.arange(len(site[0]["strain"]), device=device) for site in sites]
    block_records = _CPU_BLOCK_RECORDS if device.type == "cpu" else _GPU_BLOCK_RECORDS
    undelayed = {
        first: _split_vectors(
            compute_scan_vectors(sites[first], all_records[first], log_priors), transpose_small_part=False
        )
        for first in {first for first, _ in max_delay_samples}
    }
    passing: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
    for second, delay in {(second, delay) for (_, second), delay in max_delay_samples.items()}:
        second_count = len(all_records[second])
        products = {
            first: _PairProduct(vectors, indices[first], indices[second], second_count, math.exp(threshold))
            for first, vectors in undelayed.items()
            if max_delay_samples.get((first, second)) == delay
        }
        for start in range(0, second_count, block_records):
            block = all_records[second][start : start + block_records]
            delayed = _split_vectors(
                compute_scan_vectors(sites[second], block, log_priors, delay), transpose_small_part=True
            )
            for product in products.values():
                product.add_block(delayed, start)
        passing |= {(first, second): product.find_passing_rows() for first, product in products.items()}
    return passing
