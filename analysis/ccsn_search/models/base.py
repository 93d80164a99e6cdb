"""What the scan needs from a model."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccsn_schema.format.model_identity import ModelIdentity
from ccsn_signal import StrainBlock, WhitenedBlock
from ccsn_signal.strain.conditioning import DEFAULT_BAND_HZ
from ccsn_training.inference import Detector

Arrays = dict[str, NDArray[Any]]


class SearchModel(ABC):
    """A model in two steps: features of each second of one detector, then triggers for tuples of seconds.

    Attributes:
        context_s: whole seconds of whitened strain that a second's features need on each side.
        cluster_window_s: of triggers this close in time, only the loudest is an event.
        gate_sigma: transients above this many standard deviations are scaled down to it; None for no gates.
        required_detectors: the detectors that must all have data; None if any two will do.
        task_seconds: the seconds of each detector in one task, whose features are held in memory.
        max_weak_stat: the `stat` below which `find_background_triggers` may omit triggers; -inf if it omits none.
    """

    context_s: int
    cluster_window_s: float
    gate_sigma: float | None
    required_detectors: tuple[str, ...] | None
    task_seconds = 1024
    max_weak_stat = -math.inf

    def __init__(self, scorer: Detector) -> None:
        self.scorer = scorer

    @abstractmethod
    def get_sample_rate(self, block: StrainBlock) -> int:
        """The sample rate at which to whiten `block`."""

    @abstractmethod
    def get_default_background_s(self, livetime_s: float) -> float:
        """The background livetime that is computed unless the user asks for another."""

    @abstractmethod
    def extract_features(self, whitened: WhitenedBlock) -> Arrays:
        """Arrays [seconds, ...] for a block of one detector, without `context_s` at each end."""

    @abstractmethod
    def find_triggers(self, features: dict[str, Arrays], indices: NDArray[np.int64]) -> Arrays:
        """The triggers among tuples of seconds; `indices` [tuples, detectors] index each detector's features.

        Returns `row` (into `indices`), `stat`, `duration_s`, `frequency_hz` and `bandwidth_hz`, each [triggers], and
        `time_s` (from the start of the second) and `snr`, each [triggers, detectors].
        """

    def find_background_triggers(
        self, features: dict[str, Arrays], indices: NDArray[np.int64], strong_only: bool
    ) -> Arrays:
        """`find_triggers` for time slides, which need only `row`, `stat` and `time_s`.

        With `strong_only`, only the triggers whose `stat` exceeds `max_weak_stat` are returned.
        """
        return self.find_triggers(features, indices)

    def group_by_site(self, detectors: tuple[str, ...]) -> list[list[str]]:
        """The groups of detectors that a time slide shifts together. The first group is not shifted."""
        return [[detector] for detector in detectors]

    def calibrate_threshold(self, band_hz: tuple[float, float]) -> float | None:
        """Set and return the `stat` that Gaussian noise passes about once in 20 s; None if the model has its own."""
        return None

    def check_spectra(self, blocks: list[StrainBlock], band_hz: tuple[float, float]) -> None:  # noqa: B027
        """Raise CcsnError if the model is not valid for the noise of `blocks`."""

    def get_default_band(self) -> tuple[float, float]:
        return DEFAULT_BAND_HZ

    def list_training_segments(self) -> list[tuple[float, float]]:
        """The GPS intervals of the recorded strain that trained or tuned the model."""
        summary = ModelIdentity.model_validate(self.scorer.identity).get_training_summary()
        return [*(summary.trained_on.gps_intervals if summary else ()), *self.scorer.model.tuning_segments]
