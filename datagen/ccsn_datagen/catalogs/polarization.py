"""The two polarisations seen from a direction, as a linear combination of a waveform's basis series."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccsn_datagen.config.catalog.columns import COMPONENTS, MODES

Floats = NDArray[np.float64]


def _compute_polarization_weights(inclination: Floats, azimuth: Floats) -> Floats:
    """Basis (h+, hx), from the one direction that the file gives."""
    return np.tile(np.eye(2), (len(inclination), 1, 1))


def _compute_axisymmetric_weights(inclination: Floats, azimuth: Floats) -> Floats:
    """Basis (equatorial h+): h+ goes as sin^2 of the inclination and hx is zero."""
    return np.stack([np.sin(inclination) ** 2, np.zeros_like(inclination)], axis=1)[:, :, None]


def _compute_mode_weights(inclination: Floats, azimuth: Floats) -> Floats:
    """Basis (Re H2m, Im H2m for m = -2..2): h+ - i hx is the sum of H2m -2Y2m, with LAL's harmonics."""
    cos, sin = np.cos(inclination), np.sin(inclination)
    polar = np.sqrt(5 / (64 * np.pi)) * np.stack(
        [(1 - cos) ** 2, 2 * sin * (1 - cos), np.sqrt(6) * sin**2, 2 * sin * (1 + cos), (1 + cos) ** 2], axis=1
    )
    harmonics = polar * np.exp(1j * np.outer(azimuth, list(MODES)))
    weights = (harmonics[:, :, None] * [1, 1j]).reshape(len(inclination), 2 * len(MODES))
    return np.stack([weights.real, -weights.imag], axis=1)


def _compute_tensor_weights(inclination: Floats, azimuth: Floats) -> Floats:
    """Basis (the six components of A / D): h+ = (A_theta,theta - A_phi,phi) / D and hx = 2 A_theta,phi / D."""
    cos, sin = np.cos(azimuth), np.sin(azimuth)
    theta = np.stack([np.cos(inclination) * cos, np.cos(inclination) * sin, -np.sin(inclination)], axis=1)
    phi = np.stack([-sin, cos, np.zeros_like(cos)], axis=1)
    i, j = np.array([["xyz".index(axis) for axis in pair] for pair in COMPONENTS]).T
    plus = theta[:, i] * theta[:, j] - phi[:, i] * phi[:, j]
    cross = theta[:, i] * phi[:, j] + phi[:, i] * theta[:, j]
    weights: Floats = np.stack([plus, cross], axis=1) * np.where(i == j, 1.0, 2.0)
    return weights


class BasisKind(NamedTuple):
    """One kind of waveform: its weights, and whether they depend on inclination and on azimuth."""

    weights: Callable[[Floats, Floats], Floats]
    angles: tuple[bool, bool]


BASIS_KINDS = {
    "polarisations": BasisKind(_compute_polarization_weights, (False, False)),
    "axisymmetric": BasisKind(_compute_axisymmetric_weights, (True, False)),
    "modes": BasisKind(_compute_mode_weights, (True, True)),
    "tensor": BasisKind(_compute_tensor_weights, (True, True)),
}


def compute_polarization_weights(kind: str, inclination: ArrayLike, azimuth: ArrayLike) -> Floats:
    """Return [n, 2, k] such that (h+, hx) = weights @ basis, for n directions in the simulation's frame (radians)."""
    angles = np.broadcast_arrays(*(np.atleast_1d(np.asarray(angle, float)) for angle in (inclination, azimuth)))
    return BASIS_KINDS[kind].weights(*angles)


def get_used_angles(kind: str) -> tuple[bool, bool]:
    """Return whether a waveform of this kind depends on (inclination, azimuth)."""
    return BASIS_KINDS[kind].angles
