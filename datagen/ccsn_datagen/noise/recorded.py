"""Noise from recorded strain, whitened block by block with each block's own PSD. See docs/recorded-noise.md."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.config.detectors import RecordedNoiseSpec
from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.noise.base import NoiseBatch, NoiseDescription
from ccsn_datagen.utils.random_streams import RandomStreams, compute_row_keys
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import RECORDED_NOISE_PARAMS, StrainFile
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import compute_file_sha256
from ccsn_signal import (
    Strain,
    StrainBlock,
    WhitenedBlock,
    download_gwosc_strain,
    fetch_merger_segments,
    read_strain,
    whiten_block,
)
from ccsn_signal.fft import Series
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.strain.blocks import EDGE_S
from ccsn_signal.strain.formats import FileLocation
from ccsn_signal.strain.psd import MIN_PSD_DURATION_S, NYQUIST_MARGIN_HZ
from ccsn_signal.whitening import convert_response_to_filter

Integers = NDArray[np.int64]

# The test side is the start of every period of GPS time, so the split does not depend on a recipe's files, band or
# vetoes. Changing the period would put existing training sets' time into new test sets.
SPLIT_PERIOD_S = 256

# A detector's noise rises towards low frequencies, so a PSD far below that of this band indicates a high-pass filter.
_REFERENCE_BAND_HZ = (60, 120)
_LOW_EDGE_WIDTH_HZ = 3
_MIN_LOW_EDGE_PSD_RATIO = 0.25


def open_strain(spec: RecordedNoiseSpec, detectors: Sequence[str]) -> Strain:
    """Index the strain of a `recorded_noise` entry, with its segment and veto lists applied."""
    if spec.gwosc:
        paths = download_gwosc_strain(detectors, *spec.gwosc)
        strain = read_strain(paths, detectors, [spec.gwosc], fetch_merger_segments(*spec.gwosc))
        return strain.select(segments=spec.segments, veto=spec.veto)
    return read_strain(spec.files, detectors, spec.segments, spec.veto)


def select_blocks(strain: Strain, recipe: Recipe) -> tuple[list[StrainBlock], str]:
    """Return the blocks on one side of the split that cover the band and hold a row, and a summary of the cuts."""
    assert recipe.recorded_noise
    spec, split, high_hz = recipe.recorded_noise, recipe.split, recipe.band_hz[1]

    def is_band_covered(block: StrainBlock) -> bool:
        return block.max_frequency_hz >= high_hz - NYQUIST_MARGIN_HZ

    summary = strain.format_summary()
    blocks = strain.split_blocks(spec.block_s)
    if excluded_blocks := [block for block in blocks if not is_band_covered(block)]:
        limit_hz = max(block.max_frequency_hz for block in excluded_blocks)
        summary += (
            f"\nband_hz ends at {high_hz:g} Hz, which excludes {_sum_duration_s(excluded_blocks):,.0f} s of strain "
            f"that is usable up to at most {limit_hz:g} Hz."
        )
    blocks = list(filter(is_band_covered, blocks))
    test_s = recipe.test_share * SPLIT_PERIOD_S
    if split == "all":
        summary += (
            "\nsplit: all uses all of this time. For a training and a test set, use split: train and split: test."
        )
    elif blocks:
        first_s, last_s = (0, test_s) if split == "test" else (test_s + spec.guard_s, SPLIT_PERIOD_S - spec.guard_s)
        summary += f"\nsplit: {split} uses the GPS times from {first_s:g} to {last_s:g} s modulo {SPLIT_PERIOD_S} s."
        intervals = [(start + first_s, start + last_s) for start in _list_period_starts(blocks) if first_s < last_s]
        side = strain.select(segments=intervals)  # PSDs also use only this side
        blocks = list(filter(is_band_covered, side.split_blocks(spec.block_s))) if side.segments else []
    if not (spec.veto or spec.gwosc):
        summary += "\nrecorded_noise has no veto list, so any merger in these files stays in the noise."
    if blocks := [block for block in blocks if len(_list_start_ranges(block, recipe.sample_rate_hz, recipe.samples))]:
        return blocks, summary
    raise CcsnError(
        f"The recorded strain gives no row of {recipe.duration_s:g} s with split: {split}. A PSD needs "
        f"{MIN_PSD_DURATION_S} s on one side of the split. Add strain, or change band_hz or test_share.\n{summary}"
    )


def whiten_noise_block(block: StrainBlock, grid: FrequencyGrid) -> WhitenedBlock:
    """Reject strain that was high-passed inside the band: its PSD would overstate the SNR of an injection."""
    whitened = whiten_block(block, grid.sample_rate_hz, grid.band_hz)
    low_hz = grid.band_hz[0]
    if low_hz < _REFERENCE_BAND_HZ[0]:
        edge_psd, reference_psd = (
            np.median(whitened.psd[:, slice(*np.searchsorted(whitened.frequencies_hz, band_hz))], axis=1)
            for band_hz in ((low_hz, low_hz + _LOW_EDGE_WIDTH_HZ), _REFERENCE_BAND_HZ)
        )
        if (ratios := edge_psd / reference_psd).min() < _MIN_LOW_EDGE_PSD_RATIO:
            raise CcsnError(
                f"The {block.detectors[ratios.argmin()]} strain at GPS {block.start_gps:.0f} appears high-passed: its "
                f"PSD at {low_hz:g} Hz is {ratios.min():.2g} times that at {_REFERENCE_BAND_HZ[0]}-"
                f"{_REFERENCE_BAND_HZ[1]} Hz. Start band_hz above the filter's cutoff, or use unfiltered strain."
            )
    return whitened


class RecordedNoise:
    """Asindicators every row to a block when constructed. Samples are read only when a shard is generated.

    A block is divided into slots, which are disjoint intervals of one row's duration. In a training pool, each
    detector's noise starts at an independent random sample of the block. Otherwise each row has a slot of its own.
    """

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.recorded_noise
        self.spec = recipe.recorded_noise
        self.seed, self.is_training_pool = recipe.seed, recipe.is_training_pool
        padding_samples = math.ceil(EDGE_S * recipe.sample_rate_hz)
        self.grid = FrequencyGrid(recipe.sample_rate_hz, recipe.samples, recipe.band_hz, padding_samples)

        strain = open_strain(self.spec, recipe.detectors)
        self.blocks, self.summary = select_blocks(strain, recipe)
        self.whiten_block(0)  # reports an unusable rate or band before the build starts
        self.signal_only_parts = {part.name for part in recipe.resolve_parts() if part.arrays == ["signal"]}
        self.row_counts = self._allocate_rows(recipe)
        hashes = dict(zip(strain.paths, prefetch_map(compute_file_sha256, strain.paths), strict=True))
        self.files = [StrainFile(name=path.name, sha256=sha256) for path, sha256 in hashes.items()]
        self.detector_hashes = _list_detector_hashes(strain, hashes)

    def describe_noise(self) -> NoiseDescription:
        # The intervals stand for the segment lists, the vetoes and the guard.
        intervals = [
            [block.start_gps, block.end_gps, block.segments, [each.good_segments for each in block.inputs.values()]]
            for block in self.blocks
        ]
        noise_blocks = [(block.start_gps, block.end_gps) for block in self.blocks]
        return NoiseDescription(
            kind="recorded",
            identity=[self.detector_hashes, self.spec.block_s, intervals],
            manifest_fields={"noise_blocks": noise_blocks, "strain_files": self.files},
            params=RECORDED_NOISE_PARAMS,
            is_independent_across_seeds=False,
            summary=self.summary,
        )

    def whiten_block(self, psd_index: int) -> WhitenedBlock:
        return whiten_noise_block(self.blocks[psd_index], self.grid)

    def select_noise(self, part_name: str, first_row: int, keys: NDArray[np.uint64]) -> Iterator[NoiseBatch]:
        """A part's rows are in order of block, so a shard reads only a few consecutive blocks."""
        boundaries = np.r_[0, np.cumsum(self.row_counts[part_name])] - first_row
        clipped = boundaries.clip(0, len(keys))
        for psd_index in np.flatnonzero(np.diff(clipped)).tolist():
            rows = slice(int(clipped[psd_index]), int(clipped[psd_index + 1]))
            is_signal_only = part_name in self.signal_only_parts
            if self.is_training_pool or is_signal_only:
                starts = self._sample_starts(psd_index, keys[rows])
            else:
                starts = self._assign_slots(psd_index, part_name)[np.r_[rows] - boundaries[psd_index]]
            whitened = self.whiten_block(psd_index)
            gps_start = _get_epoch(self.blocks[psd_index]) + starts / self.grid.sample_rate_hz
            offsets = starts + whitened.get_index(_get_epoch(self.blocks[psd_index]))
            yield NoiseBatch(
                rows,
                convert_response_to_filter(self.grid, whitened.compute_response(self.grid.fft_samples)),
                partial(_gather_rows, whitened.samples, offsets, self.grid.samples),
                gps_start[:, 0],
                {"psd_index": np.array(psd_index)} | ({} if is_signal_only else {"noise_gps_start": gps_start}),
            )

    def _allocate_rows(self, recipe: Recipe) -> dict[str, Integers]:
        """Return each part's row count in each block. Every part is spread evenly over time."""
        totals = recipe.compute_part_row_counts()
        slot_counts = np.array([len(self._list_slots(block)) for block in self.blocks])
        noisy_parts = [part for part in recipe.resolve_parts() if part.name not in self.signal_only_parts]
        required, available = sum(totals[part.name] for part in noisy_parts), int(slot_counts.sum())
        if required > available and not self.is_training_pool:
            # The margin allows for the rounding of each signal-only part's row count.
            max_rows = (available - len(self.signal_only_parts)) * recipe.rows // required
            raise CcsnError(
                f"{required:,} rows need noise, but the recorded strain gives at most {available:,} rows of "
                f"{self.grid.duration_s:g} s with split: {recipe.split}, because only a training pool may reuse noise. "
                f"Build with --rows {max_rows} or fewer, or add strain.\n{self.summary}"
            )
        counts, free_counts = {}, slot_counts
        for part in noisy_parts:
            counts[part.name] = _apportion_rows(totals[part.name], free_counts)
            if not self.is_training_pool:
                free_counts = free_counts - counts[part.name]
        # The trainer adds a signal only to noise of the same block, so signals follow the distribution of noise rows.
        noise_counts = [counts[part.name] for part in noisy_parts if part.label == constants.NOISE]
        weights = np.sum(noise_counts, axis=0) if noise_counts else slot_counts
        return counts | {name: _apportion_rows(totals[name], weights) for name in self.signal_only_parts}

    def _list_slots(self, block: StrainBlock) -> Integers:
        ranges = _list_start_ranges(block, self.grid.sample_rate_hz, self.grid.samples).tolist()
        return np.array([start for first, stop in ranges for start in range(first, stop, self.grid.samples)], np.int64)

    def _assign_slots(self, psd_index: int, part_name: str) -> Integers:
        """Return the start samples of a part's rows in a block, [rows, detectors], from a seeded permutation."""
        block = self.blocks[psd_index]
        slots = self._list_slots(block)
        streams = RandomStreams(compute_row_keys(self.seed, "", "blocks", psd_index, 1))
        shuffled = slots[streams.sample_uniform("slots", len(slots))[:, 0].argsort()]
        part_names = list(self.row_counts)  # those with noise come first
        first = sum(self.row_counts[name][psd_index] for name in part_names[: part_names.index(part_name)])
        starts = shuffled[first : first + self.row_counts[part_name][psd_index]]
        return np.repeat(starts[:, None], len(block.detectors), axis=1)

    def _sample_starts(self, psd_index: int, keys: NDArray[np.uint64]) -> Integers:
        """Return independent, uniformly distributed start samples, [rows, detectors]."""
        block = self.blocks[psd_index]
        firsts, stops = _list_start_ranges(block, self.grid.sample_rate_hz, self.grid.samples).T
        cumulative = np.cumsum(stops - firsts)
        ranks = (RandomStreams(keys).sample_uniform("noise start", len(block.detectors)).T * cumulative[-1]).astype(int)
        return ranks + (stops - cumulative)[np.searchsorted(cumulative, ranks, side="right")]


def _list_start_ranges(block: StrainBlock, sample_rate_hz: float, row_samples: int) -> Integers:
    """Return the [first, stop) ranges of samples since the block's epoch at which a row can start. [ranges, 2]."""
    bounds = (np.array(block.segments) - _get_epoch(block)) * sample_rate_hz
    ranges = np.stack([np.ceil(bounds[:, 0]), np.floor(bounds[:, 1]) - row_samples + 1], axis=1)
    return ranges[ranges[:, 1] > ranges[:, 0]].astype(np.int64)


def _get_epoch(block: StrainBlock) -> int:
    """Return the GPS second from which the block's samples are counted."""
    return math.floor(block.start_gps)


def _sum_duration_s(blocks: Sequence[StrainBlock]) -> float:
    return sum(end - start for block in blocks for start, end in block.segments)


def _list_period_starts(blocks: Sequence[StrainBlock]) -> list[int]:
    """Return the GPS start of every split period that a block overlaps."""
    bounds = (np.array([(block.start_gps, block.end_gps) for block in blocks]) // SPLIT_PERIOD_S).astype(int).tolist()
    return sorted({index * SPLIT_PERIOD_S for first, last in bounds for index in range(first, last + 1)})


def _list_detector_hashes(strain: Strain, hashes: Mapping[Path, str]) -> dict[str, list[str]]:
    """Return the hashes of each detector's files. Some formats name the detector only in the file name."""
    sources = {
        detector: [channel.source for recording in recordings for channel in recording.channels]
        for detector, recordings in strain.recordings.items()
    }
    return {
        detector: list(dict.fromkeys(hashes[each.path] for each in locations if isinstance(each, FileLocation)))
        for detector, locations in sources.items()
    }


def _apportion_rows(total: int, weights: Integers) -> Integers:
    """Divide `total` in proportion to `weights`. No count exceeds its weight if `total` is at most their sum."""
    cumulative = np.r_[0, np.cumsum(weights)]
    return np.diff((total * cumulative + cumulative[-1] // 2) // cumulative[-1])


def _gather_rows(samples: Series, offsets: Integers, sample_count: int, rows: Integers, out: Series | None) -> Series:
    """Copy the rows that start at `offsets` [rows, detectors] from `samples` [detectors, n]."""
    windows = np.lib.stride_tricks.sliding_window_view(samples, sample_count, axis=1)
    return windows[np.arange(len(samples)), offsets[rows]]
