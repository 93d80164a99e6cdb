"""The networks of arXiv:2605.21310 and a ResNet-50 in plain torch: the tests' reference and the benchmark's peer."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def build_encoder(detectors: int, pool: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    widths = [detectors, 32, 64, 128, 256]
    for i, (kernel, padding) in enumerate([(16, 7), (8, 3), (8, 3), (4, 1)]):
        layers += [
            nn.Conv1d(widths[i], widths[i + 1], kernel, stride=2, padding=padding),
            nn.BatchNorm1d(widths[i + 1]),
            nn.ReLU(inplace=True),
        ]
        if pool and i < 3:
            layers.append(nn.MaxPool1d(2))
    return nn.Sequential(*layers)


def build_decoder(detectors: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    widths = [256, 128, 64, 32, detectors]
    for i in range(4):
        layers += [
            nn.Upsample(scale_factor=2, mode="linear"),
            nn.Conv1d(widths[i], widths[i + 1], 7, padding=3),
        ]
        if i < 3:
            layers += [nn.BatchNorm1d(widths[i + 1]), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class PlainCnn(nn.Module):
    def __init__(self, detectors: int = 3) -> None:
        super().__init__()
        self.encoder = build_encoder(detectors, pool=True)
        self.head = nn.Sequential(nn.Linear(256, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 2))

    def compute_logits(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x).mean(-1))

    def loss(self, signal: Tensor, noise_a: Tensor, noise_b: Tensor) -> Tensor:
        labels = torch.tensor([1, 0], device=signal.device).repeat_interleave(len(signal))
        return F.cross_entropy(self.compute_logits(torch.cat([signal + noise_a, noise_b])), labels)

    def score(self, x: Tensor) -> Tensor:
        logits = self.compute_logits(x)
        return logits[:, 1] - logits[:, 0]


class PlainCae(nn.Module):
    def __init__(self, detectors: int = 3) -> None:
        super().__init__()
        self.encoder = build_encoder(detectors, pool=False)
        self.decoder = build_decoder(detectors)

    def loss(self, signal: Tensor, noise_a: Tensor, noise_b: Tensor) -> Tensor:
        noise = torch.cat([noise_a, noise_b])
        return F.mse_loss(self.decoder(self.encoder(noise)), noise)

    def score(self, x: Tensor) -> Tensor:
        return (x - self.decoder(self.encoder(x))).square().mean((1, 2))


class PlainCsCae(PlainCae):
    center: Tensor

    def __init__(self, detectors: int = 3) -> None:
        super().__init__(detectors)
        self.embedding = nn.Linear(256, 128)
        self.projection = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128))
        self.register_buffer("center", torch.zeros(128))

    def embed(self, features: Tensor) -> Tensor:
        return F.normalize(self.embedding(features.mean(-1)))

    def loss(self, signal: Tensor, noise_a: Tensor, noise_b: Tensor) -> Tensor:
        noise = torch.cat([noise_a, noise_b])
        features = self.encoder(torch.cat([noise, signal + noise_a, signal + noise_b]))
        z, z_views = self.embed(features).chunk(2)
        if self.training:
            mean = z.detach().mean(0)
            self.center = self.center.lerp(mean, 0.01) if self.center.any() else mean
        p = F.normalize(self.projection(z_views))
        similarity = (p @ p.T / 0.1).fill_diagonal_(-torch.inf)
        partner = torch.arange(len(p), device=p.device).roll(len(signal))
        return (
            F.mse_loss(self.decoder(features[: len(noise)]), noise)
            + 0.1 * (z - self.center).square().sum(1).mean()
            + F.cross_entropy(similarity, partner)
        )

    def score(self, x: Tensor) -> Tensor:
        features = self.encoder(x)
        error = (x - self.decoder(features)).square().mean((1, 2))
        return (self.embed(features) - self.center).norm(dim=1) + 0.5 * error


class PlainBottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
        projection = nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)
        self.downsample = nn.Sequential(*projection) if inputs != 4 * width else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()


def build_resnet_50(channels: int) -> nn.Sequential:
    """Images -> 2,048 features, with the parameter names of timm and torchvision."""
    layers: dict[str, nn.Module] = {
        "conv1": nn.Conv2d(channels, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(inplace=True),
        "maxpool": nn.MaxPool2d(3, 2, 1),
    }
    for level, (inputs, width, count) in enumerate([(64, 64, 3), (256, 128, 4), (512, 256, 6), (1024, 512, 3)], 1):
        others = (PlainBottleneck(4 * width, width, 1) for _ in range(count - 1))
        layers[f"layer{level}"] = nn.Sequential(PlainBottleneck(inputs, width, min(level, 2)), *others)
    return nn.Sequential(OrderedDict(layers, pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten()))


REFERENCE_MODELS = {"cnn": PlainCnn, "cae": PlainCae, "cs-cae": PlainCsCae}
