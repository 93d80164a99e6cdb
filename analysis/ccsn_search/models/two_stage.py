"""The coherent model for separated detectors, whose first stage factorises over detectors."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ccsn_schema.format.manifest import DetectorGeometry
from ccsn_schema.utils.durations import SECONDS_PER_UNIT
from ccsn_search.models.base import Arrays, SearchModel
from ccsn_signal import StrainBlock, WhitenedBlock
from ccsn_training.inference import Detector

_MAX_SAMPLE_RATE_HZ = 4096


class TwoStageModel(SearchModel):
    context_s = 1
    cluster_window_s = 1.0
    gate_sigma = 1000.0  # a core bounce of SNR 1000 peaks at up to 500 standard deviations
    required_detectors = None
    task_seconds = 4096  # a task extracts a second's features once for this many tuples

    def __init__(self, scorer: Detector, geometry: Sequence[DetectorGeometry]) -> None:
        super().__init__(scorer)
        self._network = cast(Any, scorer.model)
        self._network.set_geometry(geometry)
        self.max_weak_stat = self._network.max_weak_stat

    def get_sample_rate(self, block: StrainBlock) -> int:
        return min(block.sample_rate_hz // 4 * 4, _MAX_SAMPLE_RATE_HZ)

    def get_default_background_s(self, livetime_s: float) -> float:
        return SECONDS_PER_UNIT["y"]

    def extract_features(self, whitened: WhitenedBlock) -> Arrays:
        return self._network.extract_features(
            whitened.samples[0], whitened.sample_rate_hz, whitened.frequencies_hz, whitened.psd[0], whitened.band_hz
        )

    def find_triggers(self, features: dict[str, Arrays], indices: NDArray[np.int64]) -> Arrays:
        return self._network.find_triggers(features, indices)

    def find_background_triggers(
        self, features: dict[str, Arrays], indices: NDArray[np.int64], strong_only: bool
    ) -> Arrays:
        return self._network.find_triggers(features, indices, strong_only, with_snrs=False)

    def group_by_site(self, detectors: tuple[str, ...]) -> list[list[str]]:
        return self._network.layout.group_by_site(detectors)
