"""The rotation of a triangular detector's channels into the signal plane and the null stream."""

import torch
from torch import Tensor
from torch.nn import functional as F


def compute_triangle_basis(asd: Tensor | None = None) -> Tensor:
    """Return orthonormal rows [..., 3, 3]: two that span all signals, then the null stream.

    The three responses sum to zero and channel k is divided by its amplitude spectral density, so the null stream is
    the sum of the whitened channels weighted by `asd` [..., 3]. The default is three equal densities.
    """
    null = F.normalize(torch.ones(3) if asd is None else asd / asd.amax(-1, keepdim=True), dim=-1)
    second = F.normalize(torch.stack([torch.zeros_like(null[..., 0]), null[..., 2], -null[..., 1]], dim=-1), dim=-1)
    return torch.stack([torch.linalg.cross(second, null), second, null], dim=-2)
