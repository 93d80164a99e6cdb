"""Tests whether whitened rows have the noise level and band that a model's thresholds assume.

Each channel is divided into time segments and frequency bands. In valid noise, the power summed over any set of these
cells is chi-squared. A signal or glitch can only add power, so a significant deficit is always an error. An excess is
an error only if it is distributed as no transient is: over all segments, and also in the null stream if there is one.
The tests apply to each row and to the mean of all stationary rows. docs/models.md gives their sensitivity.
"""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccsn_schema.utils.errors import CcsnError
from ccsn_training.models.common.stft import compute_power
from ccsn_training.spec import DataSpec, format_band

SEGMENT_COUNT = BAND_COUNT = 8
MIN_BAND_BINS = 4
"""The lowest of the `BAND_COUNT` bands is also tested in octaves, down to this width."""

# Significances, in standard deviations.
REFUSAL_Z = 7.0
TRANSIENT_Z = 5.0  # of one cell, for its row to count as nonstationary
NULL_STREAM_Z = 4.0  # of a uniform excess, in the null stream
REGION_Z, REGION_Z_WITHOUT_NULL_STREAM = 1.0, 2.0  # of a uniform excess, in every segment and every band
GLITCH_BIAS_Z = 0.35  # the shift of the median if a quarter of all segments hold a glitch
MEDIAN_STANDARD_ERROR = math.sqrt(math.pi / 2)

TOLERANCE_Z = 0.1
"""Errors below this fraction of one row's standard deviation are accepted in any number of rows."""
RECORDED_POWER_RATIO = 2.0
"""Recorded noise may differ from unit power by this factor overall, and by its square in one band."""
MAX_OUT_OF_BAND_POWER = 0.4
"""Per bin, relative to the band. White noise has 1, and the band's leakage in one segment is about 0.1."""
MIN_ROWS_FOR_BAND_EXCESS = 8
"""In fewer rows, a stationary excess in one band can be a signal that outlasts them."""

type Array = NDArray[np.float64]


def compute_significance(power: Array, expected: Array, row_count: float = 1) -> Array:
    """Return the normal deviate of `power`, averaged over `row_count` rows (Wilson and Hilferty 1931).

    `expected` is its mean in valid noise, which is half of its degrees of freedom in one row.
    """
    variance = 1 / (9 * expected * row_count)
    return (np.cbrt(power / expected) - 1 + variance) / np.sqrt(variance)


def _compute_segment_spectrum(in_band: NDArray[np.bool_], samples: int, segment_samples: int) -> Array:
    """Return the expected periodogram of a segment of valid noise, including its leakage across the band's edges."""
    correlation = np.fft.irfft(in_band, samples)[:segment_samples] * (1 - np.arange(segment_samples) / segment_samples)
    return 2 * np.fft.rfft(correlation).real - correlation[0]


def _split_into_bands(bins: list[int]) -> list[NDArray[np.int64]]:
    """Return `BAND_COUNT` equal parts of `bins`, followed by the lower octaves of the first part."""
    bands = np.array_split(np.array(bins, int), BAND_COUNT)
    octave_count = (len(bands[0]) // MIN_BAND_BINS).bit_length() - 1
    edges = [0, *(len(bands[0]) >> octave for octave in range(octave_count, 0, -1))]
    return [*bands, *(bands[0][start:stop] for start, stop in pairwise(edges))]


class NoiseCheck:
    """The tests for rows of one `DataSpec`. Rows with fewer than `BAND_COUNT` bins per segment are not tested."""

    def __init__(self, spec: DataSpec) -> None:
        self.spec, self.has_null_stream = spec, spec.has_null_stream
        self.frequencies_hz = np.fft.rfftfreq(spec.samples, 1 / spec.sample_rate_hz)
        low_hz, high_hz = spec.band_hz or (0, math.inf)
        self.in_band = torch.from_numpy((low_hz <= self.frequencies_hz) & (self.frequencies_hz < high_hz))
        self.segment_samples = max(1, spec.samples // SEGMENT_COUNT)
        bin_power = _compute_segment_spectrum(self.in_band.numpy(), spec.samples, self.segment_samples)
        bins = [index for index in range(1, (self.segment_samples + 1) // 2) if bin_power[index] > 0.5]
        self.is_applicable = len(bins) >= BAND_COUNT
        indices = np.arange(len(bin_power))
        membership = np.stack([np.isin(indices, band) for band in _split_into_bands(bins)], axis=1)
        self.expected = bin_power @ membership
        is_empty, is_low = bin_power < MAX_OUT_OF_BAND_POWER / 2, indices < min(bins, default=0)
        averages = np.stack([is_empty & is_low, is_empty & ~is_low, ~is_empty], axis=1)  # below, above and in the band
        pooling = np.concatenate([membership, averages / np.maximum(1, averages.sum(0))], axis=1)
        self.pooling = torch.from_numpy(pooling.T.repeat(2, axis=1)).float()  # for real and imaginary parts

    def limit_band(self, strain: Tensor, needs_filter: NDArray[np.bool_]) -> Tensor:
        """Zero the frequencies outside the band, in the rows of [B, D, N] that `needs_filter` selects."""
        if not needs_filter.any():
            return strain
        filtered = torch.fft.irfft(torch.fft.rfft(strain) * self.in_band.to(strain.device), strain.shape[2])
        return torch.where(torch.from_numpy(needs_filter).to(strain.device)[:, None, None], filtered, strain)

    def check_rows(
        self, iterate_batches: Callable[[], Iterable[Tensor]], subject: str = "The strain"
    ) -> NDArray[np.bool_]:
        """Raise `CcsnError` unless the batches hold valid noise, and return which rows need `limit_band`.

        The batches are iterated again only if a test fails.
        """
        if not self.is_applicable:
            return np.zeros(sum(map(len, iterate_batches())), bool)
        cell_batches, filter_masks = [], []
        for batch in iterate_batches():
            cells, needs_filter = self._measure_cells(batch)
            if needs_filter.any():
                cells, _ = self._measure_cells(self.limit_band(batch, needs_filter))
            cell_batches.append(cells)
            filter_masks.append(needs_filter)
        cells = np.asfortranarray(np.concatenate(cell_batches))  # so that sums over the short axes vectorize over rows
        self._check_cells(cells, iterate_batches, subject)
        return np.concatenate(filter_masks)

    def _check_cells(self, cells: Array, iterate_batches: Callable[[], Iterable[Tensor]], subject: str) -> None:
        is_stationary = self._find_stationary_rows(cells)
        stationary, is_invalid = np.asfortranarray(cells[is_stationary]), np.zeros(len(cells), bool)
        if self.spec.noise_source == "gaussian":  # single rows of recorded noise may be gated or nonstationary
            is_invalid = self._find_deficits(cells, 1) | (is_stationary & self._find_uniform_excesses(cells, 1))
        if is_invalid.any():
            subject += f", first in row {is_invalid.argmax():,},"
            raise self._build_error(
                subject, _compute_mean_spectrum(iterate_batches(), is_invalid), int(is_invalid.sum())
            )
        if len(stationary) and self._is_mean_invalid(stationary, len(stationary)):
            spectrum = _compute_mean_spectrum(iterate_batches(), is_stationary)
            if self._is_mean_invalid(stationary, min(len(stationary), self._estimate_independent_rows(spectrum))):
                raise self._build_error(subject, spectrum, len(stationary))

    def _measure_cells(self, strain: Tensor) -> tuple[Array, NDArray[np.bool_]]:
        """[B, D, N] -> power [B, channels, segments, bands], and which rows have power outside the band.

        The channels are the detectors, then the null stream if there is one.
        """
        segments = strain[..., : SEGMENT_COUNT * self.segment_samples].unflatten(2, (SEGMENT_COUNT, -1))
        spectra = torch.view_as_real(torch.fft.rfft(segments)).flatten(3)
        null = [self._pool_power(spectra.sum(1, keepdim=True)) / 3] if self.has_null_stream else []
        power = torch.cat([self._pool_power(spectra), *null], dim=1).cpu().double().numpy()
        power = np.where(np.isfinite(power), power / self.segment_samples + 1e-6, np.nan)  # NaN fails no test
        below, above, inside = np.moveaxis(power[..., -3:].mean(2), 2, 0)
        return power[..., :-3], (np.maximum(below, above) > MAX_OUT_OF_BAND_POWER * np.maximum(1, inside)).any(1)

    def _pool_power(self, spectra: Tensor) -> Tensor:
        """[..., 2 * bins] -> [..., bands + 3]; overwrites `spectra`. MKL is twice as fast in this operand order."""
        power = self.pooling.to(spectra.device) @ spectra.square_().flatten(0, -2).T
        return power.T.unflatten(0, spectra.shape[:-1])

    def _find_stationary_rows(self, cells: Array) -> NDArray[np.bool_]:
        """Return which rows have no segment that deviates from its band's mean over time, whatever that mean is."""
        detector_count = len(self.spec.detectors)
        power, expected = cells[:, :detector_count].sum(1), detector_count * self.expected
        deviation = compute_significance(expected * power / power.mean(1, keepdims=True), expected)
        return np.abs(deviation).max((1, 2)) < TRANSIENT_Z

    def _is_mean_invalid(self, cells: Array, row_count: float) -> bool:
        mean = cells.mean(0, keepdims=True)
        is_invalid = self._find_deficits(mean, row_count) | self._find_uniform_excesses(mean, row_count)
        return bool(is_invalid[0]) or self._has_band_excess(cells, row_count)

    def _group_detectors(self, cells: Array) -> tuple[Array, Array]:
        """Return the power of each detector and of their sum, [rows, D + 1, segments, bands], and its mean in noise."""
        detector_count = len(self.spec.detectors)
        power = cells[:, :detector_count]
        sizes = np.array([1] * detector_count + [detector_count])[:, None, None]
        grouped = np.concatenate([power, power.sum(1, keepdims=True)], axis=1)
        return grouped, np.broadcast_to(sizes * self.expected, grouped.shape[1:])[None]

    @property
    def _power_ratio(self) -> float:
        return RECORDED_POWER_RATIO if self.spec.noise_source == "recorded" else 1

    def _find_deficits(self, cells: Array, row_count: float) -> NDArray[np.bool_]:
        """Return which rows of `cells` have too little power in a band or in total."""
        power, expected = (each.sum(2) for each in self._group_detectors(cells))
        threshold = -REFUSAL_Z - TOLERANCE_Z * math.sqrt(row_count)
        by_band = compute_significance(power * self._power_ratio**2, expected, row_count)
        if not self.spec.band_hz:  # any band may be empty, but not all
            return (by_band[..., :BAND_COUNT].max(2) < threshold).any(1)
        power, expected = power[..., :BAND_COUNT].sum(2), expected[..., :BAND_COUNT].sum(2)
        total = compute_significance(power * self._power_ratio, expected, row_count)
        return (np.minimum(total, by_band.min(2)) < threshold).any(1)

    def _find_uniform_excesses(self, cells: Array, row_count: float) -> NDArray[np.bool_]:
        """Return which rows of `cells` have an excess that is present in every segment and every band."""
        power, expected = (each[..., :BAND_COUNT] for each in self._group_detectors(cells / self._power_ratio))
        total, by_segment, by_band = (
            compute_significance(power.sum(axes), expected.sum(axes), row_count) for axes in ((2, 3), 3, 2)
        )
        regions = np.concatenate([by_segment, by_band], axis=2)
        region_z = REGION_Z if self.has_null_stream else REGION_Z_WITHOUT_NULL_STREAM
        is_uniform = regions.min(2) > np.maximum(region_z, regions.mean(2) / 4)
        is_excess = (is_uniform & (total > REFUSAL_Z + TOLERANCE_Z * math.sqrt(row_count))).any(1)
        if self.has_null_stream:
            null_power = cells[:, -1, :, :BAND_COUNT].sum((1, 2))
            is_excess &= compute_significance(null_power, expected[:, 0].sum((1, 2)), row_count) > NULL_STREAM_Z
        return is_excess

    def _has_band_excess(self, cells: Array, row_count: float) -> bool:
        """Return whether one band has an excess that transients in the rows cannot explain."""
        if row_count < MIN_ROWS_FOR_BAND_EXCESS:
            return False
        # Each row's quietest segment. If the row has one without a transient, the median is at most 0.
        power, expected = self._group_detectors(cells)
        quietest = np.median(power.min(2), axis=0) / self._power_ratio**2
        significance = compute_significance(quietest, expected[0, :, 0]).max() * math.sqrt(row_count)
        if self.has_null_stream:  # it holds only glitches, which shift the median of all segments very little
            median = compute_significance(np.median(cells[:, -1], axis=(0, 1)), self.expected).max()
            significance = max(significance, (median - GLITCH_BIAS_Z) * math.sqrt(SEGMENT_COUNT * row_count))
        return bool(significance / MEDIAN_STANDARD_ERROR > REFUSAL_Z)

    def _estimate_independent_rows(self, spectrum: Array) -> float:
        """Infer from the scatter of a mean `spectrum` [D, bins] how many independent rows it averages.

        Overlapping rows, or injections into the same noise, count for less. For two means a and b of n exponential
        variables, (a - b) / (a + b) has the variance 1 / (2 n + 1).
        """
        power = spectrum[:, self.in_band.numpy()] + np.finfo(float).tiny
        first, second = power[:, :-4], power[:, 4:]  # closer bins are correlated if the rows overlap
        return max(1, (1 / max(np.square((first - second) / (first + second)).mean(), 1e-12) - 1) / 2)

    def _build_error(self, subject: str, spectrum: Array, row_count: int) -> CcsnError:
        spectrum, frequencies_hz = spectrum[:, self.in_band.numpy()], self.frequencies_hz[self.in_band.numpy()]
        levels = zip(self.spec.detectors, np.sqrt(spectrum.mean(1)), strict=True)
        mean = spectrum.mean(0)
        occupied_hz = frequencies_hz[mean > mean.mean() / 10]
        octaves = np.split(mean, np.unique(len(mean) >> np.arange(1, 8)))
        octave_levels = [np.sqrt(octave.mean()) for octave in octaves if len(octave)]
        expected_band = f" in {format_band(self.spec.band_hz)}" if self.spec.band_hz else ""
        occupied = f", with power from {occupied_hz[0]:.0f} to {occupied_hz[-1]:.0f} Hz" if len(occupied_hz) else ""
        return CcsnError(
            f"{subject} has the noise level {', '.join(f'{level:.4g} in {name}' for name, level in levels)} "
            f"({min(octave_levels):.3g} to {max(octave_levels):.3g} by octave){occupied}, measured on {row_count:,} "
            f"row{'s' * (row_count != 1)}. The model is valid only for the level 1{expected_band}. Whiten by the exact "
            "noise curve, as `datagen build` does. If the spectrum is estimated, use `search run`, or call "
            "`score_batch` and measure thresholds on your own noise."
        )


def _compute_mean_spectrum(batches: Iterable[Tensor], is_selected: NDArray[np.bool_]) -> Array:
    """Return the mean periodogram [D, bins] of the selected rows, in float64, where raw strain does not underflow."""
    total, start = torch.zeros((), dtype=torch.float64), 0
    for batch in batches:
        rows = batch.cpu()[torch.from_numpy(is_selected[start : start + len(batch)])]
        if len(rows):
            total = total + compute_power(torch.fft.rfft(rows.double(), norm="ortho")).sum(0)
        start += len(batch)
    return total.numpy() / is_selected.sum()
