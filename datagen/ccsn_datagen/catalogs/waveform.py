"""A prepared waveform, and the settings with which it is cropped."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

WIDEBAND_RATE_HZ = 4096.0  # h_rss describes the source, so it must not fall with a recipe's sample rate


@dataclass(frozen=True)
class CropSettings:
    """At most `keep_s` of data (None: all) from shortly before bounce, with half-cosine tapers outside the data."""

    sample_rate_hz: float
    keep_s: float | None
    lead_s: float
    tail_s: float


@dataclass(frozen=True, eq=False)
class Waveform:
    """A simulation's strain, for one observer direction or as a basis for all directions, ready to inject."""

    name: str
    family: str
    simulation: str
    group: str  # 'FAMILY/NAME'. No split divides a group.
    labels: dict[str, float | str]  # The known ones of progenitor_mass_msun, equation_of_state and rotation.
    mechanism: str
    sha256: str
    content_id: str  # The file's hash and the entry in the file; equal for copies.
    kind: str  # A key of `polarization.BASIS_KINDS`.
    basis: NDArray[np.float32]  # [k, samples]: strain at 10 kpc in STRAIN_UNIT, tapers included.
    wideband_basis: NDArray[np.float32]  # The same at WIDEBAND_RATE_HZ, or at the crop's rate if that is higher.
    notes: tuple[str, ...]  # The processing steps and assumptions that are specific to this waveform.
    warnings: tuple[str, ...]  # The notes that report discarded data.
    duration_s: float  # Of the data that was kept, without tapers.
    bounce_s: float  # From the end of the leading taper; negative if the data starts after bounce, NaN if unknown.
    steps_s: tuple[float, float, float]  # The smallest, median and largest time step of that data in its file.
