"""Whitening, band limiting and resampling of recorded strain, in one pass through the frequency domain.

The convention is the dataset format's (arXiv:2605.21310, Eq. 4): noise is white in the band with the spectral density
of unit-variance samples and zero outside it, so the L2 norm of a whitened signal is its optimal SNR.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.strain.blocks import DEFAULT_BLOCK_DURATION_S, BlockInput, StrainBlock
from ccsn_signal.strain.formats import Samples
from ccsn_signal.strain.gating import Gate, apply_gates
from ccsn_signal.strain.psd import FFT_DURATION_S, NYQUIST_MARGIN_HZ, estimate_psd, smooth_psd
from ccsn_signal.strain.segments import is_inside
from ccsn_signal.strain.timeline import Strain

DEFAULT_BAND_HZ = (24.0, math.inf)

_MIN_BANDWIDTH_HZ = 8
_FRAME_DURATION_S = 10
_GRID_TOLERANCE = 0.02  # of a sample: the rounding error of a GPS time


@dataclass(frozen=True)
class WhitenedSegment:
    """Whitened strain, `samples` [detectors, n]. Sample times are whole multiples of 1 / sample_rate_hz."""

    detectors: tuple[str, ...]
    start_gps: float
    sample_rate_hz: int
    band_hz: tuple[float, float]
    samples: NDArray[np.float32]
    gates: list[Gate]

    @property
    def end_gps(self) -> float:
        return self.start_gps + self.samples.shape[-1] / self.sample_rate_hz

    @property
    def times(self) -> Samples:
        """The GPS time of each sample."""
        return self.start_gps + np.arange(self.samples.shape[-1]) / self.sample_rate_hz

    def get_index(self, gps: float) -> int:
        """The index of the first sample at or after `gps`."""
        return math.ceil((gps - self.start_gps) * self.sample_rate_hz - _GRID_TOLERANCE)

    def to_gwpy(self) -> Any:
        """A gwpy `TimeSeriesDict`, by detector."""
        from gwpy.timeseries import TimeSeries, TimeSeriesDict

        return TimeSeriesDict(
            (detector, TimeSeries(samples, t0=self.start_gps, sample_rate=self.sample_rate_hz, name=detector))
            for detector, samples in zip(self.detectors, self.samples, strict=True)
        )


@dataclass(frozen=True)
class WhitenedBlock(WhitenedSegment):
    """A whitened block with its `psd` [detectors, bins] in 1/Hz and its zero-phase `filter_taps` [detectors, taps]."""

    psd: Samples
    filter_taps: Samples

    @property
    def frequencies_hz(self) -> Samples:
        return np.arange(self.psd.shape[-1]) / FFT_DURATION_S

    def compute_response(self, fft_samples: int) -> Samples:
        """The filter's gain, such that whitened = irfft(gain * rfft(strain)). [detectors, fft_samples // 2 + 1]."""
        return np.stack([_compute_response(taps, fft_samples) for taps in self.filter_taps])

    def compute_effective_psd(self, fft_samples: int) -> Samples:
        """The PSD in 1/Hz that the filter whitens exactly; very large outside the band. [detectors, bins]."""
        with np.errstate(divide="ignore"):
            return 2 / (self.sample_rate_hz * self.compute_response(fft_samples) ** 2)


def whiten_strain(
    strain: Strain,
    sample_rate_hz: float | None = None,
    band_hz: tuple[float, float] = DEFAULT_BAND_HZ,
    gate_sigma: float | None = None,
    *,
    psd_duration_s: float = DEFAULT_BLOCK_DURATION_S,
    smooth: bool = True,
) -> list[WhitenedSegment]:
    """Whiten every analysable segment of `strain`, with a new PSD every `psd_duration_s`. See `whiten_block`."""
    if not isinstance(strain, Strain):
        raise CcsnError(f"whiten_strain takes the result of read_strain; found {type(strain).__name__}.")
    segments: list[list[WhitenedSegment]] = []
    previous_end = None
    for block in strain.split_blocks(psd_duration_s):
        whitened = whiten_block(block, sample_rate_hz, band_hz, gate_sigma, smooth=smooth)
        for start, end in block.segments:
            if start != previous_end:
                segments.append([])
            segments[-1].append(_crop(whitened, start, end))
            previous_end = end
    return [_concatenate(parts) for parts in segments]


def whiten_block(
    block: StrainBlock,
    sample_rate_hz: float | None = None,
    band_hz: tuple[float, float] = DEFAULT_BAND_HZ,
    gate_sigma: float | None = None,
    *,
    smooth: bool = True,
) -> WhitenedBlock:
    """Read and whiten one block.

    Args:
        sample_rate_hz: of the result, a whole number; by default the lowest rate among the detectors.
        band_hz: its upper end is lowered to the block's `max_frequency_hz` and to just below the Nyquist frequency.
        gate_sigma: transients that peak above this many standard deviations are scaled down to it.
        smooth: whether to smooth the PSD's continuum and widen its lines; False gives the plain median estimate.
    """
    rate_hz = block.sample_rate_hz if sample_rate_hz is None else round(sample_rate_hz)
    if sample_rate_hz is not None and not 0 < rate_hz == sample_rate_hz:
        raise CcsnError(f"sample_rate_hz must be a positive whole number; found {sample_rate_hz:g}.")
    if gate_sigma is not None and not gate_sigma > 0:
        raise CcsnError(f"gate_sigma must be positive; found {gate_sigma:g}.")
    low_hz, high_hz = clip_band(block, band_hz, rate_hz)
    whole_second = math.floor(block.start_gps)
    first, stop = (
        math.ceil((gps - whole_second) * rate_hz - _GRID_TOLERANCE) for gps in (block.start_gps, block.end_gps)
    )
    start_gps = whole_second + first / rate_hz
    sigma = math.sqrt(2 * (high_hz - low_hz) / rate_hz)
    samples = np.empty((len(block.inputs), stop - first), np.float32)
    psds, filters, gates = [], [], []
    for whitened, (detector, block_input) in zip(samples, block.inputs.items(), strict=True):
        raw, raw_start_gps = block_input.recording.read()
        psds.append(_estimate_block_psd(raw, block_input, rate_hz, smooth))
        filters.append(_design_filter(psds[-1], rate_hz, (low_hz, high_hz)))
        offset_s = (whole_second - raw_start_gps) + first / rate_hz
        whitened[:] = _apply_filter(raw, block_input.recording.sample_rate_hz, filters[-1], offset_s, stop - first)
        if gate_sigma is not None:
            for gate_first, gate_stop, peak in apply_gates(whitened, rate_hz, gate_sigma * sigma):
                span = start_gps + gate_first / rate_hz, start_gps + gate_stop / rate_hz
                gates.append(Gate(detector, *span, peak / sigma))
    return WhitenedBlock(
        block.detectors, start_gps, rate_hz, (low_hz, high_hz), samples, gates, np.stack(psds), np.stack(filters)
    )


def clip_band(block: StrainBlock, band_hz: tuple[float, float], sample_rate_hz: int) -> tuple[float, float]:
    """The part of `band_hz` that `block` can supply at `sample_rate_hz`. Raises CcsnError if too little is left."""
    max_frequency_hz = min(block.max_frequency_hz, sample_rate_hz / 2 - NYQUIST_MARGIN_HZ)
    low_hz, high_hz = band_hz[0], min(band_hz[1], max_frequency_hz)
    if not 0 < low_hz <= high_hz - _MIN_BANDWIDTH_HZ:
        raise CcsnError(
            f"The band from {band_hz[0]:g} to {band_hz[1]:g} Hz must start above 0 and hold at least "
            f"{_MIN_BANDWIDTH_HZ} Hz below {max_frequency_hz:g} Hz, where the strain at GPS {block.start_gps:.0f} ends."
        )
    return low_hz, high_hz


def _estimate_block_psd(raw: Samples, block_input: BlockInput, rate_hz: int, smooth: bool) -> Samples:
    """The PSD up to the Nyquist frequency of `rate_hz`; infinite above that of the recording."""
    recording = block_input.recording
    starts = recording.start_gps + np.arange(len(raw) // recording.sample_rate_hz, dtype=np.float64)
    is_usable = is_inside(starts, FFT_DURATION_S, block_input.good_segments)
    estimate, periodogram_count = estimate_psd(raw, recording.sample_rate_hz, is_usable)
    psd = np.full(FFT_DURATION_S * rate_hz // 2 + 1, np.inf)
    estimate = estimate[: len(psd)]
    psd[: len(estimate)] = smooth_psd(estimate, periodogram_count) if smooth else estimate
    return psd


def _design_filter(psd: Samples, rate_hz: int, band_hz: tuple[float, float]) -> Samples:
    """The inverse ASD as a Hann-windowed filter as long as the PSD's FFT. Lag zero is in the middle."""
    band = slice(*(math.ceil(frequency_hz * FFT_DURATION_S) for frequency_hz in band_hz))
    gain = np.zeros(len(psd))
    gain[band] = np.sqrt(2 / (rate_hz * psd[band]))
    taps = fft.fftshift(fft.irfft(gain))
    return taps * np.hanning(len(taps) + 1)[:-1]


def _compute_response(taps: Samples, fft_samples: int) -> Samples:
    lags = np.arange(len(taps)) - len(taps) // 2
    return fft.rfft(np.bincount(lags % fft_samples, taps, fft_samples), overwrite_x=True).real


def _apply_filter(
    raw: Samples, raw_rate_hz: int, taps: Samples, offset_s: float, sample_count: int
) -> NDArray[np.float32]:
    """Filter `raw` by overlap-save, and sample the result at the filter's rate from `offset_s` after its start on."""
    rate_hz = len(taps) // FFT_DURATION_S
    step_s = _FRAME_DURATION_S - FFT_DURATION_S
    frame_count = math.ceil(sample_count / (step_s * rate_hz))
    nearest = round(offset_s * raw_rate_hz)
    first = nearest - FFT_DURATION_S * raw_rate_hz // 2  # rounding can make it -1, where the filter is zero
    padded = np.zeros((frame_count * step_s + FFT_DURATION_S) * raw_rate_hz)
    available = raw[max(first, 0) : first + len(padded)]
    padded[max(-first, 0) :][: len(available)] = available
    frames = sliding_window_view(padded, _FRAME_DURATION_S * raw_rate_hz)[:: step_s * raw_rate_hz]

    bins = np.arange(_FRAME_DURATION_S * min(rate_hz, raw_rate_hz) // 2 + 1)
    gain = _compute_response(taps * (rate_hz / raw_rate_hz), _FRAME_DURATION_S * rate_hz)[bins]
    if advance_s := offset_s - nearest / raw_rate_hz:
        gain = gain * np.exp(2j * np.pi * advance_s / _FRAME_DURATION_S * bins)
    spectra = np.multiply(fft.rfft(frames)[:, : len(bins)], gain, out=np.empty((frame_count, len(bins)), np.complex64))
    filtered = fft.irfft(spectra, _FRAME_DURATION_S * rate_hz, overwrite_x=True)
    return filtered[:, len(taps) // 2 : -len(taps) // 2].ravel()[:sample_count]


def _crop(whitened: WhitenedSegment, start_gps: float, end_gps: float) -> WhitenedSegment:
    first, stop = whitened.get_index(start_gps), whitened.get_index(end_gps)
    return WhitenedSegment(
        whitened.detectors,
        whitened.start_gps + first / whitened.sample_rate_hz,
        whitened.sample_rate_hz,
        whitened.band_hz,
        whitened.samples[:, first:stop],
        [gate for gate in whitened.gates if gate.start_gps < end_gps and gate.end_gps > start_gps],
    )


def _concatenate(parts: list[WhitenedSegment]) -> WhitenedSegment:
    first = parts[0]
    samples = np.concatenate([part.samples for part in parts], axis=-1)
    gates = [gate for part in parts for gate in part.gates]
    return WhitenedSegment(first.detectors, first.start_gps, first.sample_rate_hz, first.band_hz, samples, gates)
