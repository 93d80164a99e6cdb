"""The CS-CAE's losses on latent vectors (arXiv:2605.21310, section II.2.3)."""

import torch
from torch import Tensor
from torch.nn import functional as F

TEMPERATURE = 0.1


def compute_contrastive_loss(views: Tensor) -> Tensor:
    """Eq. 13 for unit vectors [2B, features], where rows i and B + i are views of one signal."""
    index = torch.arange(len(views), device=views.device)
    similarity = (views @ views.T / TEMPERATURE).masked_fill(index[:, None] == index, -torch.inf)
    return F.cross_entropy(similarity, index.roll(len(views) // 2))


def compute_center_loss(latent: Tensor, center: Tensor) -> Tensor:
    """Eq. 14 for `latent` [rows, features]."""
    return (latent - center).square().sum(1).mean()
