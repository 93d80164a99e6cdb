"""One model's background and injections in one kind of strain."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ccsn_analysis.stats.estimate import Array
from ccsn_analysis.stats.time_slides import TimeSlideBackground
from ccsn_schema.format.manifest import Credit
from ccsn_schema.format.model_identity import ModelIdentity


@dataclass(frozen=True, eq=False)
class SearchTable:
    """Pooled searches of noise and of injected strain.

    Attributes:
        model, dataset: labels that are unique in a report.
        dataset_name, dataset_settings: see `SearchDirectory`.
        noise_event_stat: the zero-lag events of the searches of noise, which cover `noise_livetime_s`.
        injections: the columns of injections.csv for those inside the searched time, with `stat` (-inf if no event
            matches) and `row`, which is equal for the same injection in two tables.
        unsearched_injection_count: the injections outside the searched time.
    """

    model: str
    dataset: str
    dataset_name: str
    dataset_settings: dict[str, Any]
    identity: ModelIdentity
    detectors: list[str]
    credits: list[Credit]
    background: TimeSlideBackground
    noise_event_stat: Array
    noise_livetime_s: float
    injections: dict[str, Array]
    unsearched_injection_count: int
    training_overlap_s: float
    directories: list[str]

    @cached_property
    def families(self) -> dict[str, Array]:
        """The indices of each family's injections."""
        family = self.injections["family"]
        return {name: np.flatnonzero(family == name) for name in np.unique(family).tolist()}

    @cached_property
    def simulations(self) -> dict[tuple[str, str], Array]:
        """The indices of each numerical simulation's injections, by (family, simulation)."""
        simulation = self.injections["simulation"]
        return {
            (family, name): indices[simulation[indices] == name]
            for family, indices in self.families.items()
            for name in np.unique(simulation[indices]).tolist()
            if name
        }

    @property
    def seen_injection_count(self) -> int:
        """The injections of simulations that the model was trained on."""
        summary = self.identity.get_training_summary()
        seen = {(source.family, source.simulation) for source in summary.trained_on.sources} if summary else set()
        return sum(len(indices) for name, indices in self.simulations.items() if name in seen)
