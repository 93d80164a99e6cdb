"""The benchmarks' peers: the papers' networks in plain torch, built on the tests' references."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tests.support.reference_models import REFERENCE_MODELS, build_resnet_50

__all__ = ["PLAIN_MODELS", "REFERENCE_MODELS"]


class PlainResNet(nn.Module):
    """The `paper` preset for the hlvk recipes. Its losses use arbitrary labels, which do not affect the time."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.head = build_resnet_50(4), nn.Linear(2048, 3)

    def compute_images(self, x: Tensor) -> Tensor:
        window = F.normalize(torch.hann_window(510, device=x.device), dim=0)
        spectra = torch.stft(x.flatten(0, 1), 510, 20, window=window, center=False, return_complex=True)
        return (spectra.abs().square() + 0.01).log().unflatten(0, x.shape[:2]).contiguous()

    def loss(self, signal: Tensor, noise_a: Tensor, noise_b: Tensor) -> Tensor:
        label = torch.arange(len(signal), device=signal.device) % 3
        return self.compute_image_loss(self.compute_images(signal + noise_a), label)

    def compute_image_loss(self, images: Tensor, label: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.encoder(images)), label)

    def score(self, x: Tensor) -> Tensor:
        logits = self.head(self.encoder(self.compute_images(x)))
        return logits[:, 1:].logsumexp(1) - logits[:, 0]


class PlainSupCon(PlainResNet):
    """The first stage: supervised MoCo."""

    def __init__(self) -> None:
        super().__init__()
        self.key_encoder = deepcopy(self.encoder).requires_grad_(False)
        self.register_buffer("keys", F.normalize(torch.randn(4096, 2048)))
        self.register_buffer("labels", torch.arange(4096) % 3)

    def compute_image_loss(self, images: Tensor, label: Tensor) -> Tensor:
        with torch.no_grad():
            for average, current in zip(self.key_encoder.parameters(), self.encoder.parameters(), strict=True):
                average.lerp_(current, 0.01)
            self.keys = torch.cat([self.keys[len(label) :], F.normalize(self.key_encoder(images))])
            self.labels = torch.cat([self.labels[len(label) :], label])
        log_probability = (F.normalize(self.encoder(images)) @ self.keys.T / 0.1).log_softmax(1)
        positive = label[:, None] == self.labels
        return -((log_probability * positive).sum(1) / positive.sum(1)).mean()


PLAIN_MODELS = REFERENCE_MODELS | {"resnet": PlainResNet, "supcon": PlainSupCon}
