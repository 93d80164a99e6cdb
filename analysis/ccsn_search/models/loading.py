"""Choosing and loading the model of a search."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ccsn_schema.format.constants import MAX_DETECTORS
from ccsn_schema.format.mock_strain import STRAIN_RECORD_FILE
from ccsn_schema.utils.errors import CcsnError
from ccsn_search.models.base import SearchModel
from ccsn_search.models.geometry import read_geometry
from ccsn_search.models.sliding_window import SlidingWindowModel
from ccsn_search.models.two_stage import TwoStageModel
from ccsn_signal import Strain
from ccsn_training.inference import DataSpec, load

_TRIANGLE_DETECTORS = {"E1", "E2", "E3"}
_STATISTIC_SAMPLE_RATE_HZ = 4096  # the window of a statistic that needs no training: that of the built-in recipes
_STATISTIC_SAMPLES = 6144


@dataclass(frozen=True)
class ModelReference:
    """What a process needs to load the model: a built-in name or a run's directory, and the search's choices."""

    name: str
    data: DataSpec = field(hash=False)  # the strain's detectors and their geometry, with the window of a statistic
    model_class: str | None = None
    device: str | None = None
    threshold: float | None = None

    @classmethod
    def resolve(
        cls, name: str | os.PathLike[str] | None, strain: Strain, model_class: str | None, device: str | None
    ) -> Self:
        """A run's directory is made absolute, since a worker has another working directory."""
        if len(strain.detectors) > MAX_DETECTORS:
            raise CcsnError(f"The strain has {len(strain.detectors)} detectors; the limit is {MAX_DETECTORS}.")
        data = DataSpec(
            detectors=strain.detectors,
            sample_rate_hz=_STATISTIC_SAMPLE_RATE_HZ,
            samples=_STATISTIC_SAMPLES,
            noise_source="recorded",
            geometry=read_geometry(strain),
        )
        name = name or (
            "et-coherent" if set(data.detectors) == _TRIANGLE_DETECTORS and data.is_triangle else "lvk-coherent"
        )
        is_path = Path(name, "run.json").is_file()
        return cls(str(Path(name).absolute()) if is_path else str(name), data, model_class, device)

    def load(self) -> SearchModel:
        scorer = load(self.name, device=self.device, model_class=self.model_class)
        if scorer.run is None:  # a statistic that needs no training is built for the search's detectors
            scorer = load(self.name, device=self.device, spec=self.data)
        if hasattr(scorer.model, "find_triggers"):
            return TwoStageModel(scorer, self.data.geometry)
        self._check_geometry(scorer.spec)
        return SlidingWindowModel(scorer, -math.inf if self.threshold is None else self.threshold)

    def _check_geometry(self, spec: DataSpec) -> None:
        by_name = {detector.name: detector for detector in self.data.geometry}
        if by_name.keys() >= set(spec.detectors):
            actual = spec.model_copy(update={"geometry": tuple(by_name[name] for name in spec.detectors)})
            if spec.find_mismatch(actual) or spec.is_triangle != actual.is_triangle:
                raise CcsnError(
                    f"'{self.name}' was trained on another geometry of {', '.join(spec.detectors)} than "
                    f"{STRAIN_RECORD_FILE} gives. Use --model lvk-coherent."
                )
