"""The interface between a source of supernova waveforms and the injector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.utils.random_streams import RandomStreams
from ccsn_signal.fft import Spectra

REFERENCE_KPC = 10.0
HIGH_PASS_HZ = 10.0  # h_rss excludes lower frequencies, where gravitational-wave memory would dominate


class Projection(NamedTuple):
    """Signals at REFERENCE_KPC, with the first sample of the leading taper at time 0."""

    spectra: Spectra  # Fourier transforms of F+ h+ + Fx hx in STRAIN_UNIT / Hz, [rows, detectors, bins]
    h_rss: NDArray[np.float64]  # in strain / sqrt(Hz), before the antenna response, [rows]


@dataclass(frozen=True)
class SignalDraws:
    """Supernovae whose parameters are drawn. Spectra are computed on demand, in chunks that fit the CPU cache."""

    params: dict[str, NDArray[np.generic]]  # each [rows]
    lead_s: float  # from the first sample to the waveform's start
    length_s: NDArray[np.float64]  # [rows], including both tapers
    bounce_delay_s: NDArray[np.float64]  # [rows], from the waveform's start to core bounce; NaN without a bounce
    project: Callable[[slice, NDArray[np.float32]], Projection]  # (rows, antenna patterns [len(rows), detectors, 2])


class SignalSource(Protocol):
    def get_param_names(self) -> list[str]:
        """Return the keys of `SignalDraws.params` that the format does not require of every part."""

    def sample_signals(self, streams: RandomStreams, families: NDArray[np.str_]) -> SignalDraws:
        """Draw one supernova per row, from the family given for that row."""


def sample_isotropic_inclination(unit: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert deviates uniform in (0, 1) to polar angles of isotropic directions."""
    return np.arccos(1 - 2 * unit)
