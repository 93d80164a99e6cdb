"""Converts a ResNet-50 in the layout of timm and torchvision to the encoder's state."""

from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor, nn

from ccsn_schema.utils.errors import CcsnError

FIRST_BLOCK_INDEX = 3
"""In the encoder, after the stem's convolution, ReLU and pooling."""


def convert_imagenet_weights(
    weights: Mapping[str, Tensor], encoder: nn.Module, block_counts: Sequence[int]
) -> dict[str, Tensor]:
    """Return the state of `encoder`. Each detector gets an equal share of the stem's filters, summed over colours."""
    prefixes = dict(_iterate_prefixes(block_counts))
    state = {}
    for name, initial in encoder.state_dict().items():
        prefix, _, field = name.rpartition(".")
        value = weights.get(stored_name := f"{prefixes[prefix]}.{field}")
        if value is not None and stored_name == "conv1.weight" and value.ndim == initial.ndim:
            value = (value.float().sum(1, keepdim=True) / initial.shape[1]).repeat(1, initial.shape[1], 1, 1)
        if value is None or value.shape != initial.shape or not value.isfinite().all():
            raise CcsnError(
                f"--encoder-weights needs a ResNet-50 in the layout of timm or torchvision, but its '{stored_name}' is "
                f"not a finite tensor of the shape {list(initial.shape)}."
            )
        state[name] = value
    return state


def _iterate_prefixes(block_counts: Sequence[int]) -> Iterator[tuple[str, str]]:
    """Yield the name of each convolution and batch norm in the encoder, and in the stored weights."""
    yield from (("0.0", "conv1"), ("0.1", "bn1"))
    blocks = [f"layer{level}.{block}" for level, count in enumerate(block_counts, 1) for block in range(count)]
    for index, block in enumerate(blocks, FIRST_BLOCK_INDEX):
        for position, kind in enumerate(("conv", "bn")):
            yield f"{index}.shortcut.{position}", f"{block}.downsample.{position}"
            for layer in range(3):
                yield f"{index}.branch.{2 * layer}.{position}", f"{block}.{kind}{layer + 1}"
