"""The choice of the batch that sets batch norm's statistics for scoring."""

from collections.abc import Sequence

from ccsn_training.models.base import SignalNoiseBatch


def select_median_batch(batches: Sequence[SignalNoiseBatch]) -> list[SignalNoiseBatch]:
    """Return the batch of median signal norm, as a list.

    The loudest signal dominates a batch's statistics, so their mean over batches is typical of no batch.
    """
    middle = len(batches) // 2
    return sorted(batches, key=lambda batch: float(batch.signal.norm()))[middle : middle + 1]
