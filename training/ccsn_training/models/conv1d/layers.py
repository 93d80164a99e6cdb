"""The encoder and decoder of arXiv:2605.21310, section II.2, on series laid out [rows, time, channels]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training.models.conv1d.filters import Filter, UpsamplingFilter, view_as_image, view_as_series
from ccsn_training.models.conv1d.folded import FoldedLayer, FoldedNetwork

WIDTHS = (32, 64, 128, 256)
KERNELS = (16, 8, 8, 4)

MakeFilter = Callable[[Tensor, Tensor | None], Filter | UpsamplingFilter]


def to_channels_last(strain: Tensor, length: int) -> Tensor:
    """[rows, detectors, samples] -> [rows, time, detectors], zero-padded to at least `length`."""
    padding = length - strain.shape[2]
    return (F.pad(strain, (0, padding)) if padding > 0 else strain).mT.contiguous()


class Block(nn.Module):
    """Convolution, batch norm, ReLU and optional max pooling. The norm would cancel a bias, so there is none."""

    def __init__(self, inputs: int, outputs: int, taps: int, make_filter: MakeFilter, pool: bool = False) -> None:
        super().__init__()
        self.weight = nn.Conv1d(inputs, outputs, taps, bias=False).weight
        self.norm = nn.BatchNorm2d(outputs)
        self.make_filter = make_filter
        self.pool = pool

    def fold(self) -> FoldedLayer:
        """Return the layer that equals this block in eval mode."""
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        convolution = self.make_filter(self.weight * scale[:, None, None], norm.bias - scale * norm.running_mean)
        return FoldedLayer(convolution, self.pool, rectify=True)

    def forward(self, series: Tensor) -> Tensor:
        if not self.training:
            return self.fold()(series)
        image = self.norm(view_as_image(self.make_filter(self.weight, None)(series)))
        return view_as_series(F.max_pool2d(image, (1, 2)) if self.pool else image).relu()


class Encoder(nn.Sequential):
    """[rows, time, detectors] -> [rows, time / 16, 256]; the CNN's pooling divides time by 8 more."""

    folded: FoldedNetwork | None = None

    def __init__(self, detector_count: int, pool: bool) -> None:
        super().__init__()
        for inputs, outputs, taps in zip((detector_count, *WIDTHS[:-1]), WIDTHS, KERNELS, strict=True):
            make_filter = partial(Filter, stride=2, padding=taps // 2 - 1)
            self.append(Block(inputs, outputs, taps, make_filter, pool and outputs != WIDTHS[-1]))

    def forward(self, series: Tensor) -> Tensor:
        if self.folded and not self.training:
            return self.folded(series)
        for block in self:
            series = block(series)
        return series

    @torch.no_grad()
    def prepare_for_scoring(self) -> None:
        self.folded = FoldedNetwork(_fold_blocks(self))


class Decoder(nn.Module):
    """[rows, time / 16, 256] -> [rows, time, detectors]."""

    folded: FoldedNetwork | None = None

    def __init__(self, detector_count: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width, width // 2, 7, UpsamplingFilter) for width in WIDTHS[:0:-1]))
        self.last = nn.Conv1d(WIDTHS[0], detector_count, 7)

    def forward(self, features: Tensor) -> Tensor:
        if self.folded and not self.training:
            return self.folded(features)
        return self._build_last_layer()(self.blocks(features))

    @torch.no_grad()
    def prepare_for_scoring(self) -> None:
        self.folded = FoldedNetwork([*_fold_blocks(self.blocks), self._build_last_layer()])

    def _build_last_layer(self) -> FoldedLayer:
        return FoldedLayer(UpsamplingFilter(self.last.weight, self.last.bias), pool=False, rectify=False)


def _fold_blocks(blocks: nn.Sequential) -> list[FoldedLayer]:
    return [block.fold() for block in blocks if isinstance(block, Block)]
