"""Supernovae from numerical catalogues: draw a simulation, then one of its waveforms, then an observer direction."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.catalogs.polarization import compute_polarization_weights, get_used_angles
from ccsn_datagen.catalogs.waveform import WIDEBAND_RATE_HZ, Waveform
from ccsn_datagen.sources.base import HIGH_PASS_HZ, Projection, SignalDraws, sample_isotropic_inclination
from ccsn_datagen.utils.random_streams import RandomStreams
from ccsn_signal.fft import compute_fourier_transform
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.units import STRAIN_UNIT

_CACHE_BYTES = 2**29


class BasisSpectra(NamedTuple):
    """The Fourier transforms of a waveform's k basis series."""

    components: NDArray[np.float32]  # real and imaginary parts interleaved, [k, 2 bins]
    gram_matrix: NDArray[np.float64]  # int b_i b_j dt above HIGH_PASS_HZ, [k, k]


class WaveformBank:
    """A dataset's waveforms, in the order of its manifest's `sources`. Each is transformed once, on first use."""

    def __init__(self, waveforms: Sequence[Waveform], grid: FrequencyGrid, lead_s: float) -> None:
        self.waveforms = waveforms
        self.grid = grid
        self.lead_s = lead_s
        self.length_s = np.array([waveform.basis.shape[1] for waveform in waveforms]) / grid.sample_rate_hz
        self.bounce_delay_s = np.array([waveform.bounce_s for waveform in waveforms])
        self.kinds = np.array([waveform.kind for waveform in waveforms])

    def __reduce__(self) -> tuple[Any, ...]:
        return WaveformBank, (self.waveforms, self.grid, self.lead_s)

    @cached_property
    def get_spectra(self) -> Callable[[int], BasisSpectra]:
        return lru_cache(maxsize=max(1, _CACHE_BYTES // (16 * self.grid.bins)))(self._compute_spectra)

    def _compute_spectra(self, index: int) -> BasisSpectra:
        grid, waveform = self.grid, self.waveforms[index]
        spectra = wideband = compute_fourier_transform(waveform.basis, grid.sample_rate_hz, grid.fft_samples)
        if grid.sample_rate_hz < WIDEBAND_RATE_HZ:
            fft_samples = round(WIDEBAND_RATE_HZ / grid.delta_f_hz)
            wideband = compute_fourier_transform(waveform.wideband_basis, WIDEBAND_RATE_HZ, fft_samples)
        high_passed = (
            wideband[:, math.ceil(HIGH_PASS_HZ / grid.delta_f_hz - 1e-9) :].view(np.float32).astype(np.float64)
        )
        return BasisSpectra(spectra.view(np.float32), 2 * grid.delta_f_hz * high_passed @ high_passed.T)


class NumericalSource:
    def __init__(self, bank: WaveformBank, indices: Sequence[int]) -> None:
        self.bank = bank
        grouped: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index in indices:
            grouped[bank.waveforms[index].family][bank.waveforms[index].simulation].append(index)
        self._simulations = {family: list(simulations.values()) for family, simulations in grouped.items()}

    def get_param_names(self) -> list[str]:
        return []

    def _select_waveform(self, family: str, simulation_unit: float, waveform_unit: float) -> int:
        simulations = self._simulations[family]
        indices = simulations[int(simulation_unit * len(simulations))]
        return indices[int(waveform_unit * len(indices))]

    def sample_signals(self, streams: RandomStreams, families: NDArray[np.str_]) -> SignalDraws:
        bank, units = self.bank, streams.sample_uniform("waveform", 4)
        sources = np.array(list(map(self._select_waveform, families.tolist(), units[0].tolist(), units[1].tolist())))
        angles = np.stack([sample_isotropic_inclination(units[2]), 2 * np.pi * units[3]])
        weights: dict[int, NDArray[np.float32]] = {}  # by row: from the basis to h+ and hx, [2, k]
        kinds = bank.kinds[sources]
        for kind in set(kinds.tolist()):
            rows = np.flatnonzero(kinds == kind)
            weights.update(
                zip(rows.tolist(), compute_polarization_weights(kind, *angles[:, rows]).astype(np.float32), strict=True)
            )
            angles[np.ix_(np.logical_not(get_used_angles(kind)), rows)] = np.nan

        def project(rows: slice, antenna: NDArray[np.float32]) -> Projection:
            out = np.empty((*antenna.shape[:2], 2 * bank.grid.bins), np.float32)
            squared_h_rss = np.empty(len(out))
            for index, row in enumerate(range(len(streams))[rows]):
                basis = bank.get_spectra(int(sources[row]))
                np.dot(antenna[index].dot(weights[row]), basis.components, out=out[index])  # arXiv:2601.01376, Eq. 3
                squared_h_rss[index] = np.vdot(weights[row].dot(basis.gram_matrix), weights[row])
            return Projection(out.view(np.complex64), STRAIN_UNIT * np.sqrt(squared_h_rss))

        params = {"source": sources, "inclination": angles[0], "azimuth": angles[1]}
        return SignalDraws(params, bank.lead_s, bank.length_s[sources], bank.bounce_delay_s[sources], project)
