"""The source of a user's module, which tests write to a directory of their own."""

NETWORK_SOURCE = """
import torch
from torch import nn

KERNEL_SAMPLES = 9


def compute_energy(features):
    return features.square().mean(2).log()


class Net(nn.Module):
    def __init__(self, spec, width=8):
        super().__init__()
        self.filters = nn.Conv1d(len(spec.detectors), width, KERNEL_SAMPLES)
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.1), nn.Linear(width, 1))
        self.unused = nn.Linear(1, 1)

    def forward(self, strain):
        return self.head(compute_energy(self.filters(strain)))
"""
