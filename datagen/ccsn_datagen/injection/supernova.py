"""From a signal source to whitened detector spectra: sky position, distance, arrival time and the SNR cut."""

import itertools
import math
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.config.parts import ResolvedPart
from ccsn_datagen.injection.base import DETECTOR_SNR_PARAM, Chunk, Columns, RejectionCounts, split_into_chunks
from ccsn_datagen.injection.geometry import DetectorNetwork
from ccsn_datagen.sources.base import REFERENCE_KPC, SignalDraws, SignalSource
from ccsn_datagen.utils.random_streams import RandomStreams
from ccsn_schema.format.manifest import ParamSpec
from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.antenna import Floats
from ccsn_signal.fft import Spectra
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.kernels.jit import compile_helper, compile_kernel
from ccsn_signal.snr import compute_squared_snr
from ccsn_signal.time_shift import compute_phase_ramps

EDGE_MARGIN_S = 0.1  # free at both ends of a row without a `start_s` prior, for the whitening filter's ringing
_DISTANCE_BINS_PER_DECADE = 20
_MIN_REJECTIONS_BEFORE_ERROR = 20_000
_MIN_ACCEPTANCE_RATE = 1e-3


@dataclass(frozen=True)
class SupernovaInjector:
    part: ResolvedPart
    grid: FrequencyGrid
    network: DetectorNetwork
    sources: Mapping[str, SignalSource]  # by family

    def get_param_specs(self) -> dict[str, ParamSpec]:
        intrinsic = [name for source in self.sources.values() for name in source.get_param_names()]
        return DETECTOR_SNR_PARAM | dict.fromkeys(["bounce_s", "h_rss", *intrinsic], ParamSpec())

    def inject(
        self,
        keys: NDArray[np.uint64],
        whitening_filter: Spectra,
        gps_start: Floats | None,
        params: Columns,
        rejected: RejectionCounts,
    ) -> Iterator[Chunk]:
        """A row below `min_snr` is redrawn entirely, including its family, so that the cut is the only selection."""
        family_names = np.array(list(self.sources))
        is_pending = np.ones(len(keys), bool)
        rejected_count = 0
        for attempt in itertools.count():
            pending = np.flatnonzero(is_pending)
            if not len(pending):
                return
            if rejected_count > max(_MIN_REJECTIONS_BEFORE_ERROR, (len(keys) - len(pending)) / _MIN_ACCEPTANCE_RATE):
                remedy = "raise snr" if self.part.amplitude_prior == "snr" else "lower distance_kpc"
                raise CcsnError(
                    f"Part '{self.part.name}': fewer than 1 in {1 / _MIN_ACCEPTANCE_RATE:,.0f} draws reach min_snr = "
                    f"{self.part.min_snr:g}. Lower min_snr, or {remedy}."
                )
            streams = RandomStreams(keys[pending], attempt)
            families = family_names[(streams.sample_uniform("family", 1)[0] * len(family_names)).astype(int)]
            for source in dict.fromkeys(self.sources.values()):
                mask = np.isin(families, [name for name, each in self.sources.items() if each is source])
                if not mask.any():
                    continue
                rows = pending[mask]
                row_times = None if gps_start is None else gps_start[rows]
                drawn, accepted = yield from self._project_signals(
                    source, streams[mask], families[mask], rows, whitening_filter, row_times
                )
                for name, values in drawn.items():
                    params[name][rows[accepted]] = values[accepted]
                is_pending[rows[accepted]] = False
                distance_bins = map(self._find_distance_bin, drawn["distance_kpc"][~accepted].tolist())
                rejected.update(zip(families[mask][~accepted].tolist(), distance_bins, strict=True))
                rejected_count += int((~accepted).sum())

    def _project_signals(
        self,
        source: SignalSource,
        streams: RandomStreams,
        families: NDArray[np.str_],
        rows: NDArray[np.int64],
        whitening_filter: Spectra,
        gps_start: Floats | None,
    ) -> Generator[Chunk, None, tuple[Columns, NDArray[np.bool_]]]:
        """Make one draw per row, and yield those that pass the SNR cut. Return all parameters, and which passed."""
        part = self.part
        signals = source.sample_signals(streams, families)
        ra_unit, dec_unit, psi_unit, gps_unit, start_unit, amplitude_unit = streams.sample_uniform("placement", 6)
        start_s = self._sample_start_s(signals, start_unit)
        sky = {
            "ra": 2 * np.pi * ra_unit,
            "dec": np.arcsin(2 * dec_unit - 1),
            "psi": 2 * np.pi * psi_unit,
            "gps_time": part.gps_time.compute_quantile(gps_unit) if gps_start is None else gps_start + start_s,
        }
        antenna, delays_s = self.network.compute_response(**sky)
        if not self.network.max_delay_s:
            delays_s = delays_s[:, :1]  # one set of phase factors serves all detectors
        shift_s = (start_s - signals.lead_s)[:, None] + delays_s

        snr = part.amplitude.compute_quantile(amplitude_unit)
        distance_kpc = snr.copy()  # whichever of the two the prior does not draw is overwritten below
        h_rss, squared_snr = np.empty(len(rows)), np.empty(antenna.shape[:2])  # at REFERENCE_KPC
        for chunk in split_into_chunks(len(rows), self.grid):
            spectra, h_rss[chunk] = signals.project(chunk, antenna[chunk].astype(np.float32))
            spectra *= whitening_filter
            squared_snr[chunk] = compute_squared_snr(spectra)
            unit_snr_kpc = REFERENCE_KPC * np.sqrt(squared_snr[chunk].sum(axis=1))  # the distance for an SNR of 1
            if part.amplitude_prior == "snr":
                distance_kpc[chunk] = unit_snr_kpc / snr[chunk]
            else:
                snr[chunk] = unit_snr_kpc / distance_kpc[chunk]
            if not np.all(distance_kpc[chunk] > 0):
                raise CcsnError(f"A waveform of {families[chunk][unit_snr_kpc.argmin()]} has no power inside band_hz.")
            passed = chunk.start + np.flatnonzero(snr[chunk] >= part.min_snr)
            if len(passed):
                gain = part.amplitude_scale * REFERENCE_KPC / distance_kpc[passed]  # arXiv:2601.01376, Eq. 5
                ramps = compute_phase_ramps(self.grid, shift_s[passed], gain[:, None])
                shifted = np.empty((len(passed), *spectra.shape[1:]), np.complex64)
                _apply_phase_ramps(spectra, passed - chunk.start, *ramps, shifted)
                yield rows[passed], shifted

        drawn = {
            "start_s": start_s,
            "bounce_s": start_s + signals.bounce_delay_s,
            "h_rss": h_rss,
            "distance_kpc": distance_kpc,
            "network_snr": snr * part.amplitude_scale,
            "detector_snr": np.sqrt(squared_snr) * (part.amplitude_scale * REFERENCE_KPC / distance_kpc)[:, None],
        }
        return sky | drawn | signals.params, snr >= part.min_snr

    def _sample_start_s(self, signals: SignalDraws, unit: Floats) -> Floats:
        """Without a `start_s` prior, the time is uniform over the range in which the whole waveform fits."""
        if self.part.start_s != "uniform":
            return self.part.start_s.compute_quantile(unit)
        slack_s = self.grid.duration_s - signals.length_s - 2 * EDGE_MARGIN_S
        return EDGE_MARGIN_S + signals.lead_s + slack_s * unit

    def _find_distance_bin(self, distance_kpc: float) -> tuple[float, float]:
        """Return the logarithmic bin of a distance, clipped to the prior's range. A fixed distance is its own bin."""
        index = math.floor(math.log10(distance_kpc) * _DISTANCE_BINS_PER_DECADE)
        low, high = self.part.amplitude.bounds if self.part.amplitude_prior == "distance" else (0, math.inf)
        lower_edge, upper_edge = (10 ** (edge / _DISTANCE_BINS_PER_DECADE) for edge in (index, index + 1))
        return max(low, lower_edge), min(high, upper_edge)


@compile_helper
def _multiply_complex(first: complex, second: complex) -> complex:
    """Unlike Numba's own product, this has no branch for infinities, so a loop over it is vectorized."""
    real = first.real * second.real - first.imag * second.imag
    return complex(real, first.real * second.imag + first.imag * second.real)


@compile_kernel("(c8[:, :, ::1], i8[::1], c8[:, :, ::1], c8[:, :, ::1], c8[:, :, ::1])")
def _apply_phase_ramps(spectra: Spectra, rows: NDArray[np.int64], coarse: Spectra, fine: Spectra, out: Spectra) -> None:
    """Set `out` to `spectra[rows]` times the ramps' outer product. Ramps are [rows, detectors or 1, n]."""
    step = fine.shape[2]
    for index in range(len(rows)):
        for detector in range(out.shape[1]):
            ramp = min(detector, fine.shape[1] - 1)
            for block in range(coarse.shape[2]):
                source = spectra[rows[index], detector, block * step : (block + 1) * step]
                target, factor = out[index, detector, block * step :], coarse[index, ramp, block]
                for k in range(len(source)):
                    target[k] = _multiply_complex(source[k], _multiply_complex(factor, fine[index, ramp, k]))
