"""The input images of the spectrogram classifiers, computed on the model's device (arXiv:2601.01376, III.3)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_schema import spectrogram
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.spec import DataSpec

MAX_PIXELS = 2**26


class Pooling(NamedTuple):
    """The reduction of an image's resolution.

    Attributes:
        bins: power is averaged over this many adjacent frequency bins, before the logarithm.
        frames_per_window: frames are skipped until about this many start within one window. With three or more, the
            squared Hann windows sum to a constant, so every sample keeps the same weight.
    """

    bins: int
    frames_per_window: int


class SpectrogramImages(nn.Module):
    """Series [B, D, N], or their stored spectrograms -> log power [B, D, frequencies, frames]."""

    def __init__(self, spec: DataSpec, pooling: Pooling | None = None, augment: bool = False) -> None:
        super().__init__()
        if spec.spectrogram is None:
            raise CcsnError(
                "This model works on spectrograms, and the dataset has no settings for them. "
                "Train it on a four-detector dataset such as hlvk-train, or pass --model cs-cae."
            )
        self.settings, self.pooling, self.augment = spec.spectrogram, pooling, augment
        bins, frames = self.settings.get_image_shape(spec.samples)
        if frames < 1 or len(spec.detectors) * bins * frames > MAX_PIXELS:
            raise CcsnError(f"The images would be {bins:,} x {frames:,}; one may have 1 to {MAX_PIXELS:,} pixels.")

    def forward(self, data: Tensor) -> Tensor:
        if self.pooling:
            images = self._compute_pooled_images(data, self.pooling)
        else:
            images = data if data.ndim == 4 else spectrogram.image(data, self.settings)
        if self.augment and self.training:
            images = augment_spectrograms(images)
        return images.contiguous(memory_format=torch.channels_last)

    def _compute_pooled_images(self, data: Tensor, pooling: Pooling) -> Tensor:
        settings = self.settings
        stride = max(1, settings.window_samples // (pooling.frames_per_window * settings.hop_samples))
        if data.ndim == 4:
            power = data[..., ::stride].exp() - settings.power_floor
        else:
            power = spectrogram.compute_power(
                data, settings.model_copy(update={"hop_samples": stride * settings.hop_samples})
            )
        return (F.avg_pool2d(power.mT, (1, pooling.bins), ceil_mode=True).mT + settings.power_floor).log()


def augment_spectrograms(images: Tensor) -> Tensor:
    """Randomly permute the detectors, shift the frequencies and flip either axis, equally for all classes.

    The few neutrino-driven simulations can be memorized by their frequency content. The augmentation preserves a
    signal's duration, which generalizes to other simulations.
    """
    detector_count, bin_count = images.shape[1:3]
    shift = int(torch.randint(max(1, bin_count // 4), ()))
    flipped_axes = [axis for axis in (2, 3) if torch.rand(()) < 0.5]
    permuted = torch.stack([images[:, detector] for detector in torch.randperm(detector_count).tolist()], dim=1)
    return permuted.roll(shift, dims=2).flip(flipped_axes)
