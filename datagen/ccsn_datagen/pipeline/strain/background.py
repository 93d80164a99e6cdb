"""The noise into which transients are injected: simulated from the recipe's curves, or recorded."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import fft

from ccsn_datagen.catalogs.curves.noise_curves import load_curve
from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.noise.recorded import open_strain, select_blocks, whiten_noise_block
from ccsn_datagen.pipeline.strain.gwosc_file import GwoscFile, split_into_files
from ccsn_datagen.utils.random_streams import RandomStreams, compute_row_keys
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.files import compute_file_sha256
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.strain.formats import Samples, open_file
from ccsn_signal.strain.segments import Segment, merge_segments, to_tuples
from ccsn_signal.strain.timeline import OUTSIDE_SEGMENTS, VETO_LIST

_CHUNK_S = 32  # divides the duration of a file
_CROSSFADE_S = 4
_GAUSSIAN_BLOCK_S = 1024
_BURST_FLAGS = ("BURST_CAT1", "BURST_CAT2", "BURST_CAT3")


class PsdBlock(NamedTuple):
    """A GPS interval, and its one-sided PSD in 1/Hz on the bins of a grid, [detectors, bins]."""

    start_gps: float
    end_gps: float
    psd_per_hz: Samples


class Background(Protocol):
    files: list[GwoscFile]
    segments: list[Segment]  # the time in which every detector can be analysed
    identity: list[Any]  # JSON that determines the distribution of the noise
    summary: str

    def generate_samples(self, file: GwoscFile) -> Iterator[Samples]:
        """Yield the file's strain in consecutive chunks."""

    def generate_psd_blocks(self, grid: FrequencyGrid) -> Iterator[PsdBlock]:
        """Yield disjoint blocks that cover `segments`, in order of time."""


class GaussianBackground:
    """Stationary noise from independent, periodic realizations joined by a power-complementary crossfade.

    The samples depend only on the seed, the detector's name and curve, and the time since the start. Outside
    `band_hz` the PSD keeps its value at the band's edge, so that whitening over a wider band never divides by zero.
    """

    summary = ""

    def __init__(self, recipe: Recipe, duration_s: int) -> None:
        self.recipe, self.sample_rate_hz = recipe, round(recipe.sample_rate_hz)
        self.start_gps = math.ceil(recipe.gps_time.bounds[0])
        self.segments: list[Segment] = [(self.start_gps, self.start_gps + duration_s)]
        spans = (GwoscFile(name, self.start_gps, duration_s, self.sample_rate_hz) for name in recipe.detectors)
        self.files = [file for span in spans for file in split_into_files(span)]
        grid = FrequencyGrid(self.sample_rate_hz, (_CHUNK_S + _CROSSFADE_S) * self.sample_rate_hz, recipe.band_hz)
        self._fft_samples = grid.fft_samples
        self._gains = {}
        self.identity: list[Any] = []
        for detector in recipe.detectors:
            curve = load_curve(recipe.noise_curves[detector], grid.delta_f_hz, grid.bins, recipe.band_hz)
            in_band = np.flatnonzero(curve.psd_per_hz)
            psd_per_hz = curve.psd_per_hz[np.arange(grid.bins).clip(in_band[0], in_band[-1])]
            self._gains[detector] = np.sqrt(psd_per_hz * self.sample_rate_hz / 2)
            self.identity.append(curve.sha256 or curve.name)

    def generate_samples(self, file: GwoscFile) -> Iterator[Samples]:
        chunk_samples, fade_samples = _CHUNK_S * self.sample_rate_hz, _CROSSFADE_S * self.sample_rate_hz
        # The Vorbis window: its square and its mirror image's sum to 1, and its sidelobes fall faster than a sine's.
        fade_in = np.sin(np.pi / 2 * np.sin(np.pi / 2 * (np.arange(fade_samples) + 0.5) / fade_samples) ** 2)
        first_chunk = round(file.start_gps - self.start_gps) // _CHUNK_S
        previous = self._synthesize_realization(file.detector, first_chunk)
        for index in range(math.ceil(file.duration_s / _CHUNK_S)):
            current = self._synthesize_realization(file.detector, first_chunk + index + 1)
            current[:fade_samples] *= fade_in
            current[:fade_samples] += previous[chunk_samples : chunk_samples + fade_samples] * fade_in[::-1]
            yield current[:chunk_samples]
            previous = current

    def generate_psd_blocks(self, grid: FrequencyGrid) -> Iterator[PsdBlock]:
        specs = (self.recipe.noise_curves[detector] for detector in self.recipe.detectors)
        psds = np.array([load_curve(spec, grid.delta_f_hz, grid.bins, grid.band_hz).psd_per_hz for spec in specs])
        for start_gps in range(self.start_gps, int(self.segments[0][1]), _GAUSSIAN_BLOCK_S):
            yield PsdBlock(start_gps, start_gps + _GAUSSIAN_BLOCK_S, psds)

    def _synthesize_realization(self, detector: str, index: int) -> Samples:
        gain = self._gains[detector]
        streams = RandomStreams(compute_row_keys(self.recipe.seed, "", f"strain noise {detector}", index, 1))
        spectrum = streams.sample_complex_normal("noise", 1, len(gain))[0, 0] * gain
        return fft.irfft(spectrum, self._fft_samples, norm="ortho", overwrite_x=True)


class RecordedBackground:
    """The recipe's recorded strain at its own sample rate: all that is read to condition the selected blocks."""

    def __init__(self, recipe: Recipe, duration_s: int | None) -> None:
        assert recipe.recorded_noise
        self.recipe = recipe
        self.strain = open_strain(recipe.recorded_noise, recipe.detectors)
        self.blocks, self.summary = select_blocks(self.strain, recipe)
        segments = merge_segments(segment for block in self.blocks for segment in block.segments)
        end_gps = math.inf if duration_s is None else _find_end_gps(to_tuples(segments), duration_s)
        self.blocks = [block for block in self.blocks if block.start_gps < end_gps]
        self.files = [file for detector in recipe.detectors for file in self._plan_files(detector)]
        self.segments = to_tuples(segments & merge_segments([(0, end_gps)]))
        hashes = sorted(prefetch_map(compute_file_sha256, self.strain.paths))
        cuts = [cut for cut in self.strain.exclusions if cut.reason in (OUTSIDE_SEGMENTS, VETO_LIST)]
        self.identity = [hashes, cuts, recipe.split, recipe.test_share]

    def generate_samples(self, file: GwoscFile) -> Iterator[Samples]:
        recordings = self.strain.recordings[file.detector]
        recording = next(each for each in recordings if each.end_gps > file.start_gps + 0.5)
        for offset_s in range(0, file.duration_s, _CHUNK_S):
            start_gps = file.start_gps + offset_s
            yield recording.read(start_gps, min(start_gps + _CHUNK_S, file.end_gps))[0]

    def generate_psd_blocks(self, grid: FrequencyGrid) -> Iterator[PsdBlock]:
        frequencies_hz = np.arange(grid.bins) * grid.delta_f_hz
        for block in self.blocks:
            whitened = whiten_noise_block(block, grid)
            psds = [np.interp(frequencies_hz, whitened.frequencies_hz, psd) for psd in whitened.psd]
            yield PsdBlock(block.start_gps, block.end_gps, np.array(psds))

    def _plan_files(self, detector: str) -> Iterator[GwoscFile]:
        """Yield a file for each gap-free run of whole seconds."""
        inputs = [block.inputs[detector].recording for block in self.blocks]
        used = merge_segments((each.start_gps, each.end_gps) for each in inputs)
        failed_flags = self._collect_failed_flags(detector)
        for recording in self.strain.recordings[detector]:
            for start_gps, end_gps in used & merge_segments([(recording.start_gps, recording.end_gps)]):
                if end_gps - start_gps < 2:
                    continue
                first_gps = recording.crop(math.ceil(start_gps), math.inf).start_gps
                span = GwoscFile(detector, first_gps, math.floor(end_gps - first_gps), recording.sample_rate_hz)
                yield from split_into_files(replace(span, failed_flags=failed_flags))

    def _collect_failed_flags(self, detector: str) -> dict[str, list[Segment]]:
        """Return the input files' flags. Time that the recipe's lists exclude also fails the burst flags."""
        failed: dict[str, list[Segment]] = {}
        for channel in (channel for path in self.strain.paths for channel in open_file(path)):
            for name, intervals in channel.flags.items() if channel.detector == detector else ():
                failed.setdefault(name, []).extend(intervals)
        for cut in self.strain.exclusions:
            for name in _BURST_FLAGS if cut.reason in (OUTSIDE_SEGMENTS, VETO_LIST) else ():
                failed.setdefault(name, []).extend(cut.segments)
        return failed


def _find_end_gps(segments: list[Segment], duration_s: float) -> float:
    """Return the GPS time at which `segments` have accumulated `duration_s`; infinity if they never do."""
    for start_gps, end_gps in segments:
        if duration_s <= end_gps - start_gps:
            return start_gps + duration_s
        duration_s -= end_gps - start_gps
    return math.inf
