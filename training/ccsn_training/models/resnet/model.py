"""The end-to-end classifier of arXiv:2601.01376, section II.1: a ResNet on spectrograms, trained with cross-entropy.

The network is that of He et al. 2015 (arXiv:1512.03385).
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ccsn_training.models.base import LabeledBatch, Output
from ccsn_training.models.common.classifier import Classifier
from ccsn_training.models.resnet.imagenet import convert_imagenet_weights
from ccsn_training.models.resnet.images import Pooling, SpectrogramImages
from ccsn_training.spec import DataSpec

EXPANSION = 4


class Architecture(NamedTuple):
    width: int = 64
    block_counts: tuple[int, ...] = (3, 4, 6, 3)
    pooling: Pooling | None = None
    augment: bool = False
    global_max_pool: bool = False  # a signal fills few frames, so a maximum trains faster than ResNet's mean


ARCHITECTURES = {  # the comments give the image sizes of the hlvk recipes
    "small": Architecture(16, (1, 1), Pooling(8, 3), augment=True, global_max_pool=True),  # 32 x 128
    "pooled": Architecture(pooling=Pooling(4, 6)),  # 64 x 256
    "paper": Architecture(),  # 256 x 1024
}


class ConvBatchNorm(nn.Sequential):
    """A convolution and its batch norm."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
        super().__init__(conv, nn.BatchNorm2d(outputs))

    def fold_batch_norm(self) -> None:
        """Move the batch norm into the convolution's weights."""
        conv, norm = self
        assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        self[0], self[1] = fuse_conv_bn_eval(conv, norm), nn.Identity()


class Bottleneck(nn.Module):
    """ResNet's residual block, striding in its 3 x 3 convolution."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = EXPANSION * width
        self.branch = nn.Sequential(
            ConvBatchNorm(inputs, width, 1),
            nn.ReLU(inplace=True),
            ConvBatchNorm(width, width, 3, stride),
            nn.ReLU(inplace=True),
            ConvBatchNorm(width, outputs, 1),
        )
        keeps_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if keeps_shape else ConvBatchNorm(inputs, outputs, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        return F.relu(self.branch(maps) + self.shortcut(maps), inplace=True)


class Encoder(nn.Sequential):
    """Images [B, D, frequencies, frames] -> features [B, `feature_count`]."""

    def __init__(self, detector_count: int, architecture: Architecture) -> None:
        channels = architecture.width
        layers: list[nn.Module] = [
            ConvBatchNorm(detector_count, channels, 7, stride=2),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, stride=2, padding=1),
        ]
        for level, block_count in enumerate(architecture.block_counts):
            width = architecture.width << level
            for block in range(block_count):
                layers.append(Bottleneck(channels, width, stride=2 if level and not block else 1))
                channels = EXPANSION * width
        global_pool = nn.AdaptiveMaxPool2d(1) if architecture.global_max_pool else nn.AdaptiveAvgPool2d(1)
        super().__init__(*layers, global_pool, nn.Flatten())
        self.feature_count = channels
        self.to(memory_format=torch.channels_last)


class ResNet(Classifier):
    """ResNet-50 on full (``paper``) or pooled images (``pooled``), or a narrow, shallow ResNet (``small``)."""

    accepts_spectrograms = True

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__(spec, preset)
        architecture = ARCHITECTURES[preset]
        self.images = SpectrogramImages(spec, architecture.pooling, architecture.augment)
        self.encoder = Encoder(len(spec.detectors), architecture)
        self.classifier: nn.Module = nn.Linear(self.encoder.feature_count, len(spec.classes))

    @property
    def is_resnet_50(self) -> bool:
        return ARCHITECTURES[self.preset].block_counts == Architecture().block_counts

    def load_encoder_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Start from a ResNet-50 that was trained on ImageNet."""
        block_counts = ARCHITECTURES[self.preset].block_counts
        self.encoder.load_state_dict(convert_imagenet_weights(weights, self.encoder, block_counts))

    def loss(self, batch: LabeledBatch) -> dict[str, Tensor]:
        return self.compute_classification_loss(self.encoder(self.images(batch.data)), batch.label)

    def compute_classification_loss(self, features: Tensor, label: Tensor) -> dict[str, Tensor]:
        """The classifier's cross-entropy and accuracy on features [B, F]."""
        logits = self.classifier(features).float()
        accuracy = (logits.argmax(dim=1) == label).float().mean()
        return {"loss": F.cross_entropy(logits, label), "accuracy": accuracy}

    def infer(self, strain: Tensor) -> Output:
        features = self.encoder(self.images(strain))
        return self.build_output(self.classifier(features), features)

    def prepare_for_scoring(self) -> None:
        for module in list(self.encoder.modules()):
            if isinstance(module, ConvBatchNorm):
                module.fold_batch_norm()
