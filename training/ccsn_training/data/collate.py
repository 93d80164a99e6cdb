"""One collator per batch type. The arguments are the rows of `BatchIndices` and their parameters, on the device."""

from collections.abc import Callable

from torch import Tensor

from ccsn_training.models.base import Batch, LabeledBatch, NoiseBatch, SignalNoiseBatch


def collate_noise(rows: Tensor, noise: Tensor, labels: Tensor, params: dict[str, Tensor]) -> NoiseBatch:
    return NoiseBatch(noise)


def collate_signal_noise(rows: Tensor, noise: Tensor, labels: Tensor, params: dict[str, Tensor]) -> SignalNoiseBatch:
    return SignalNoiseBatch(rows, noise, params)


def collate_labeled(rows: Tensor, noise: Tensor, labels: Tensor, params: dict[str, Tensor]) -> LabeledBatch:
    """Add clean `rows` to the first rows of `noise`, in place. Without `noise`, `rows` are complete as stored."""
    if not len(noise):
        return LabeledBatch(rows, labels, None, params)
    noise[: len(rows)] += rows
    return LabeledBatch(noise, labels, rows, params)


COLLATORS: dict[type[Batch], Callable[[Tensor, Tensor, Tensor, dict[str, Tensor]], Batch]] = {
    NoiseBatch: collate_noise,
    SignalNoiseBatch: collate_signal_noise,
    LabeledBatch: collate_labeled,
}
