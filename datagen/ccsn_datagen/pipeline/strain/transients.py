"""Signals and glitches at given GPS times, as unwhitened strain from the dataset generator's injectors."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.injection.factory import build_injectors
from ccsn_datagen.pipeline.strain.background import PsdBlock
from ccsn_datagen.sources.base import REFERENCE_KPC
from ccsn_datagen.utils.random_streams import RandomStreams, compute_row_keys
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import DetectorGeometry, Manifest
from ccsn_signal.fft import Series, Spectra, irfft
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.strain.formats import Samples
from ccsn_signal.strain.segments import Segment, pad_segments
from ccsn_signal.time_shift import compute_time_shift_factors
from ccsn_signal.units import STRAIN_UNIT
from ccsn_signal.whitening import compute_whitening_filter

JITTER_S = 1.0  # so that signals do not keep one phase relative to the GPS second
_TAPER_S = 2  # at each end of a transient, where only the ringing of the band's edges remains
_SEGMENT_MARGIN_S = 2.0  # a search crops the ends of a segment
_TAIL_FRACTION = 0.005

Times = NDArray[np.float64]


class Schedule(NamedTuple):
    """The GPS time of each transient's row and its random-stream key, for one part, in order of time."""

    gps_start: Times
    keys: NDArray[np.uint64]


@dataclass(frozen=True)
class Transient:
    """A signal or glitch.

    Attributes:
        spectra: its Fourier transform in STRAIN_UNIT / Hz, [detectors, bins], over `duration_s` from `start_gps`.
        record: its row in injections.csv or glitches.csv.
    """

    start_gps: float
    duration_s: int
    spectra: Spectra
    record: dict[str, Any]

    def synthesize(self, detector_index: int, origin_gps: float, sample_rate_hz: int) -> tuple[int, Samples]:
        """Return tapered strain on the sample grid that starts at `origin_gps`, and the index of its first sample."""
        offset = (self.start_gps - origin_gps) * sample_rate_hz
        first = math.floor(offset)
        spectrum = self.spectra[detector_index].astype(np.complex128)
        delay_cycles = (offset - first) / sample_rate_hz / self.duration_s * np.arange(len(spectrum))
        spectrum *= STRAIN_UNIT * sample_rate_hz * np.exp(-2j * np.pi * delay_cycles)
        samples = fft.irfft(spectrum, self.duration_s * sample_rate_hz)
        taper = np.hanning(2 * _TAPER_S * sample_rate_hz)[: _TAPER_S * sample_rate_hz]
        samples[: len(taper)] *= taper
        samples[-len(taper) :] *= taper[::-1]
        return first, samples


class TransientGenerator:
    """Draws the transients of a recipe's parts, with each detector's own arrival time and with no SNR cut."""

    def __init__(self, name: str, recipe: Recipe, geometry: Sequence[DetectorGeometry]) -> None:
        overrides = {"min_snr": 0, "own_delays": True}
        parts = {part_name: part.model_copy(update=overrides) for part_name, part in recipe.parts.items()}
        self.name, self.recipe = name, recipe.model_copy(update={"parts": parts})
        # A whole number of seconds has a whole number of samples at any file's sample rate.
        self.duration_s = fft.next_fast_len(math.ceil(recipe.duration_s) + 2 * _TAPER_S, real=True)
        padding_samples = self.duration_s * round(recipe.sample_rate_hz) - recipe.samples
        self.grid = FrequencyGrid(recipe.sample_rate_hz, recipe.samples, recipe.band_hz, padding_samples)
        self.injectors, self.waveforms = build_injectors(self.recipe, self.grid, geometry)
        self._template: Manifest = self.recipe.build_manifest_template(name)

    def schedule_signals(self, segments: Sequence[Segment], interval_s: float) -> dict[str, Schedule]:
        """Place one signal in the middle of every `interval_s` of usable time, with a random offset."""
        usable = self._list_usable_segments(segments)
        count = math.floor(np.sum(np.diff(usable)) / interval_s + 0.5)
        streams = RandomStreams(compute_row_keys(self.recipe.seed, self.name, "strain signal times", 0, count))
        jitter_s = JITTER_S * (streams.sample_uniform("jitter", 1)[0] - 0.5)
        part_names = [part.name for part in self.recipe.resolve_parts() if part.is_signal]
        livetimes_s = (np.arange(count) + 0.5) * interval_s + jitter_s
        return self._assign_parts(self.name, part_names, streams, livetimes_s, usable)

    def schedule_glitches(self, segments: Sequence[Segment], interval_s: float) -> dict[str, Schedule]:
        """Place glitches as a Poisson process with the mean interval `interval_s` in each detector."""
        usable = self._list_usable_segments(segments)
        network_interval_s = interval_s / len(self.recipe.detectors)
        mean_count = np.sum(np.diff(usable)) / network_interval_s
        max_count = math.ceil(mean_count + 10 * math.sqrt(mean_count)) + 20
        streams = RandomStreams(compute_row_keys(self.recipe.seed, "", "strain glitch times", 0, max_count))
        livetimes_s = np.cumsum(-network_interval_s * np.log(streams.sample_uniform("interval", 1)[0]))
        part_names = [name for name, part in self.recipe.parts.items() if part.label == constants.GLITCH]
        return self._assign_parts("", part_names, streams, livetimes_s, usable)

    def generate_transients(self, part_name: str, schedule: Schedule, block: PsdBlock) -> Iterator[Transient]:
        """Yield the transients of `schedule` whose rows start in `block`, in any order."""
        selection = slice(*np.searchsorted(schedule.gps_start, [block.start_gps, block.end_gps]))
        gps_start, keys = schedule.gps_start[selection], schedule.keys[selection]
        if not len(keys):
            return
        injector = self.injectors[part_name]
        part = self._template.get_part(part_name).model_copy(update={"params": injector.get_param_specs()})
        params = self._template.allocate_params(len(keys), part)
        whitening_filter = compute_whitening_filter(self.grid, block.psd_per_hz)
        coloring = np.divide(1, whitening_filter, out=np.zeros_like(whitening_filter), where=whitening_filter != 0)
        lead_s = (self.duration_s - self.recipe.duration_s) / 2
        centering = compute_time_shift_factors(self.grid, np.array(lead_s), np.array(1.0))
        chunks = list(injector.inject(keys, whitening_filter, gps_start, params, Counter()))  # this completes `params`
        for rows, spectra in chunks:
            for row, whitened in zip(rows.tolist(), spectra * centering, strict=True):
                start_gps = gps_start[row] - lead_s
                record = self._measure_times(irfft(whitened, self.grid.fft_samples), start_gps)
                record |= self._describe_row(part_name, {name: values[row].tolist() for name, values in params.items()})
                yield Transient(start_gps, self.duration_s, whitened * coloring, record)

    def _list_usable_segments(self, segments: Sequence[Segment]) -> Times:
        """Return the intervals in which a row may start, [intervals, 2]."""
        half_row_s = self.recipe.duration_s / 2
        return np.array(pad_segments(segments, -_SEGMENT_MARGIN_S - half_row_s)).reshape(-1, 2) - half_row_s

    def _assign_parts(
        self, recipe_name: str, part_names: list[str], streams: RandomStreams, livetimes_s: Times, usable: Times
    ) -> dict[str, Schedule]:
        """Convert times counted within `usable` to GPS, and draw each one's part in proportion to the shares."""
        cumulative_s = np.cumsum(usable[:, 1] - usable[:, 0])
        segment_indices = np.searchsorted(cumulative_s, livetimes_s)
        is_inside = segment_indices < len(usable)
        gps_start = livetimes_s[is_inside] + (usable[:, 1] - cumulative_s)[segment_indices[is_inside]]
        shares = np.cumsum([self.recipe.parts[name].share for name in part_names])
        part_indices = np.searchsorted(shares, streams[is_inside].sample_uniform("part", 1)[0] * shares[-1])
        schedules = {}
        for index, name in enumerate(part_names):
            times = gps_start[part_indices == index]
            # The prefix keeps these keys apart from those of the recipe's datasets, on which a model may be trained.
            keys = compute_row_keys(self.recipe.seed, recipe_name, f"strain {name}", 0, len(times))
            schedules[name] = Schedule(times, keys)
        return schedules

    def _measure_times(self, whitened: Series, start_gps: float) -> dict[str, Any]:
        """Return the GPS times of the peak and of the central 99% of the squared SNR. `whitened` is [detectors, n]."""
        power = np.square(whitened)
        cumulative = np.cumsum(power.sum(axis=0), dtype=np.float64)
        first, last = np.searchsorted(cumulative, np.array([_TAIL_FRACTION, 1 - _TAIL_FRACTION]) * cumulative[-1])
        indices = {"time": power.max(axis=0).argmax(), "start_time": first, "end_time": last + 1}
        return {name: float(start_gps + index / self.grid.sample_rate_hz) for name, index in indices.items()}

    def _describe_row(self, part_name: str, params: dict[str, Any]) -> dict[str, Any]:
        detectors = self.recipe.detectors
        if params["glitch_detector"] >= 0:
            kind = self.recipe.resolve_part(part_name).glitch.kind
            return {"detector": detectors[params["glitch_detector"]], "kind": kind, "snr": params["network_snr"]}
        waveform = self.waveforms[params["source"]] if params["source"] >= 0 else None
        distance_kpc = params["distance_kpc"] / self.recipe.amplitude_scale
        return {
            "family": waveform.family if waveform else constants.PHENOMENOLOGICAL,
            "simulation": waveform.simulation if waveform else "",
            "waveform": waveform.name if waveform else "",
            "h_rss": params["h_rss"] * REFERENCE_KPC / distance_kpc,
            "distance_kpc": distance_kpc,
            **{name: params[name] for name in ("network_snr", "ra", "dec", "psi", "inclination", "azimuth")},
            **{f"snr_{name}": snr for name, snr in zip(detectors, params["detector_snr"], strict=True)},
        }
