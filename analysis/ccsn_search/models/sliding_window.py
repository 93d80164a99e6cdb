"""Any model that scores rows, run in overlapping windows. Every time slide scores every window again."""

import math

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ccsn_schema.utils.errors import CcsnError
from ccsn_search.models.base import Arrays, SearchModel
from ccsn_search.models.burst_parameters import estimate_burst_parameters
from ccsn_signal import StrainBlock, WhitenedBlock, whiten_block
from ccsn_training.inference import MAX_ASD_RATIO, Detector

# The papers' networks are trained on signals that start between 0.2 and 0.3 s into a row of 1.5 s.
_WINDOWS_PER_ROW = 12
_DEFAULT_SLIDE_COUNT = 10
_CALIBRATION_DURATION_S = 500
_GAUSSIAN_TRIGGER_RATE_HZ = 0.05  # the calibration then rests on 25 events, so this rate is good to about 20%
_BATCH_BYTES = 2**25
_MIN_OCTAVE_BINS_LOG2 = 6  # narrower bands would differ by the errors of their estimates


class SlidingWindowModel(SearchModel):
    """A second's `stat` is the highest score among the windows that are centred in it."""

    gate_sigma = None  # scaling one detector alone would move a loud signal into the null stream of a triangle

    def __init__(self, scorer: Detector, threshold: float = -math.inf) -> None:
        super().__init__(scorer)
        spec = scorer.spec
        duration_s = spec.samples / spec.sample_rate_hz
        self.threshold = threshold
        self.required_detectors = spec.detectors
        self.context_s = math.ceil(duration_s / 2)
        self.cluster_window_s = max(1.0, duration_s)
        self._rate_hz = round(spec.sample_rate_hz)
        window_count = math.ceil(_WINDOWS_PER_ROW / duration_s)
        centres_s = self.context_s + (np.arange(window_count) + 0.5) / window_count
        self._window_starts = np.round(centres_s * self._rate_hz - spec.samples / 2).astype(np.int64)

    def get_sample_rate(self, block: StrainBlock) -> int:
        return self._rate_hz

    def get_default_background_s(self, livetime_s: float) -> float:
        return _DEFAULT_SLIDE_COUNT * livetime_s

    def get_default_band(self) -> tuple[float, float]:
        return self.scorer.spec.band_hz or super().get_default_band()

    def check_spectra(self, blocks: list[StrainBlock], band_hz: tuple[float, float]) -> None:
        """A model that uses a triangle's null stream rejects loud signals if the channels are whitened unequally."""
        for block in blocks if self.scorer.spec.has_null_stream else ():
            whitened = whiten_block(block, self._rate_hz, band_hz)
            first, stop = np.searchsorted(whitened.frequencies_hz, whitened.band_hz)
            log_asd = np.log(whitened.psd[:, first:stop]) / 2
            octave_starts = 2 ** np.arange(_MIN_OCTAVE_BINS_LOG2, math.log2(stop - first) - 0.5).astype(int)
            octaves = np.split(log_asd - log_asd.mean(axis=0), octave_starts, axis=1)
            if (ratio := math.exp(max(np.ptp(np.median(octave, axis=1)) for octave in octaves))) > MAX_ASD_RATIO:
                raise CcsnError(
                    f"'{self.scorer.identity['name']}' needs one noise curve in {', '.join(block.detectors)}, but at "
                    f"GPS {block.start_gps:.0f} their ASDs differ by a factor of {ratio:.3g}. Use --model lvk-coherent."
                )

    def extract_features(self, whitened: WhitenedBlock) -> Arrays:
        return self._split_seconds(whitened.samples[0])

    def find_triggers(self, features: dict[str, Arrays], indices: NDArray[np.int64]) -> Arrays:
        scores = self._score_windows(features, indices)
        rows = np.flatnonzero(scores.max(axis=1) >= self.threshold)
        starts = self._window_starts[scores[rows].argmax(axis=1)]
        parameters = estimate_burst_parameters(self._gather_windows(features, indices[rows], starts), self._rate_hz)
        parameters["time_s"] += starts[:, None] / self._rate_hz - self.context_s
        return {"row": rows, "stat": scores[rows].max(axis=1), **parameters}

    def calibrate_threshold(self, band_hz: tuple[float, float]) -> float:
        generator = np.random.default_rng(0)
        sample_count = (_CALIBRATION_DURATION_S + 2 * self.context_s) * self._rate_hz
        frequencies_hz = np.fft.rfftfreq(sample_count, 1 / self._rate_hz)
        in_band = (frequencies_hz >= band_hz[0]) & (frequencies_hz < band_hz[1])
        features = {}
        for detector in self.scorer.spec.detectors:
            spectrum = np.fft.rfft(generator.standard_normal(sample_count, np.float32)) * in_band
            features[detector] = self._split_seconds(np.fft.irfft(spectrum, sample_count))
        indices = np.repeat(np.arange(_CALIBRATION_DURATION_S)[:, None], len(features), axis=1)
        maxima = np.sort(self._score_windows(features, indices).max(axis=1))
        # A fluctuation near the boundary of two seconds passes in both, but is one event.
        self.threshold = float(maxima[-round(1.5 * _GAUSSIAN_TRIGGER_RATE_HZ * _CALIBRATION_DURATION_S)])
        return self.threshold

    def _split_seconds(self, samples: NDArray[np.float32]) -> Arrays:
        return {"samples": sliding_window_view(samples, (2 * self.context_s + 1) * self._rate_hz)[:: self._rate_hz]}

    def _gather_windows(
        self, features: dict[str, Arrays], indices: NDArray[np.int64], starts: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """[n, detectors] indices and [n] first samples -> [n, detectors, samples]."""
        windows = [
            sliding_window_view(arrays["samples"], self.scorer.spec.samples, axis=1)[column, starts]
            for arrays, column in zip(features.values(), indices.T, strict=True)
        ]
        return np.stack(windows, axis=1)

    def _score_windows(self, features: dict[str, Arrays], indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """[tuples, detectors] -> [tuples, windows]."""
        window_count = len(self._window_starts)
        batch_size = max(1, _BATCH_BYTES // (4 * window_count * len(features) * self.scorer.spec.samples))
        scores = np.empty((len(indices), window_count), np.float32)
        for first in range(0, len(indices), batch_size):
            batch = indices[first : first + batch_size]
            starts = np.tile(self._window_starts, len(batch))
            windows = self._gather_windows(features, np.repeat(batch, window_count, axis=0), starts)
            flat_scores = self.scorer.score_batch(torch.from_numpy(windows)).float().cpu().numpy()
            scores[first : first + batch_size] = flat_scores.reshape(-1, window_count)
        if not np.isfinite(scores).all():
            raise CcsnError(
                f"'{self.scorer.identity['name']}' gave a score that is not finite. Leave out the loudest transients "
                "with --veto, or choose another --model."
            )
        return scores
