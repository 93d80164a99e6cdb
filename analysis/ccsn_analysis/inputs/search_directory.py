"""One output directory of `search run`: its triggers, and what `datagen strain` recorded about the strain."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ccsn_analysis.stats.estimate import Array
from ccsn_schema.dataset.triggers import read_triggers
from ccsn_schema.format.mock_strain import (
    INJECTIONS_FILE,
    STRAIN_RECORD_FILE,
    StrainRecord,
    read_injections,
    read_strain_record,
)
from ccsn_schema.format.triggers import TRIGGERS_FILE, SearchResult
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import compute_file_sha256

_POOLED_RECIPE_KEYS = frozenset(
    {"seed", "rows", "shard_rows", "description", "gps_time", "inputs_folder", "noise_curves", "recorded_noise"}
    | {"families", "simulations", "snr", "distance_kpc", "min_snr"}
)
"""Injections whose recipes differ only in these keys are pooled: results are by family and conditional on SNR."""


@dataclass(frozen=True, eq=False)
class SearchDirectory:
    """`strain` is None for files that `datagen strain` did not write, and `injections` for a search of noise."""

    path: Path
    triggers: SearchResult
    strain: StrainRecord | None
    injections: dict[str, Array] | None

    @property
    def has_recorded_noise(self) -> bool:
        return self.strain is None or self.strain.noise_source == "recorded"

    @property
    def model_key(self) -> Hashable:
        """Equal for searches whose ranking statistics are comparable."""
        model, settings = self.triggers.record.model, self.triggers.record.settings
        return model.name, model.id, model.scoring_revision, json.dumps(settings.get("band_hz"))

    @property
    def noise_key(self) -> Hashable:
        """Equal for the same detectors in the same distribution of simulated noise, or in any recorded noise."""
        is_unmodified = self.strain is None or (self.has_recorded_noise and not self.strain.glitch_rate_hz)
        noise_id = None if is_unmodified or self.strain is None else self.strain.noise_id
        return tuple(sorted(self.triggers.record.detectors)), noise_id

    @property
    def dataset_name(self) -> str:
        return self.strain.name if self.strain else "recorded"

    @property
    def dataset_settings(self) -> dict[str, Any]:
        """What must be equal for two searches' injections to be pooled."""
        recipe = self.strain.recipe if self.strain else {}
        settings = {key: value for key, value in recipe.items() if key not in _POOLED_RECIPE_KEYS}
        return settings | {"name": self.dataset_name, "searched detectors and noise id": self.noise_key}

    def overlaps_in_time(self, other: "SearchDirectory") -> bool:
        starts, ends = self.triggers.segments.T
        other_starts, other_ends = other.triggers.segments.T
        return bool((np.searchsorted(other_starts, ends) > np.searchsorted(other_ends, starts, side="right")).any())

    def to_livetime_s(self, gps_time: Array) -> Array:
        """Return the searched livetime that precedes each GPS time."""
        segments = self.triggers.segments
        elapsed_s = np.repeat(np.cumsum(np.r_[0, np.diff(segments).ravel()]), 2)[1:-1]
        return np.asarray(np.interp(gps_time, segments.ravel(), elapsed_s))


def read_search_directory(path: Path) -> SearchDirectory:
    if not (path / TRIGGERS_FILE).is_file():
        raise CcsnError(f"{path} is a directory without {TRIGGERS_FILE}. Give score files, runs, or finished searches.")
    triggers = read_triggers(path)
    if triggers.record.on_source or not triggers.livetime_s:
        raise CcsnError(f"{path} did not search a whole span, so it cannot measure sensitivity. Omit --on-source.")
    strain = read_strain_record(path / STRAIN_RECORD_FILE) if (path / STRAIN_RECORD_FILE).exists() else None
    has_injections = (path / INJECTIONS_FILE).exists() or bool(strain and strain.injection_count)
    injections = _match_injections(path / INJECTIONS_FILE, triggers) if has_injections else None
    expected_sha256 = strain.files.get(INJECTIONS_FILE) if strain and has_injections else None
    if expected_sha256 and compute_file_sha256(path / INJECTIONS_FILE) != expected_sha256:
        raise CcsnError(
            f"{path / INJECTIONS_FILE} differs from the file that `datagen strain` wrote, so lines or digits may be "
            "missing. Copy it again from the strain's directory."
        )
    return SearchDirectory(path, triggers, strain, injections)


def _match_injections(path: Path, triggers: SearchResult) -> dict[str, Array]:
    """Add `is_searched`, and the `event_index` (or -1) and `stat` (or -inf) of each injection's loudest event.

    An event matches an injection if it is within half a cluster window of it.
    """
    injections = read_injections(path)
    order = np.argsort(injections["start_time"], kind="stable")
    injections = {name: values[order] for name, values in injections.items()}
    for name in ("network_snr", "h_rss", "distance_kpc", "start_time", "end_time"):
        if not (np.isfinite(injections[name]) & (injections[name] > 0)).all():
            raise CcsnError(f"{path}: every '{name}' must be finite and positive.")
    margin_s = triggers.record.cluster_window_s / 2
    starts, ends = injections["start_time"] - margin_s, injections["end_time"] + margin_s
    if (starts[1:] < ends[:-1]).any():
        raise CcsnError(
            f"{path}: injections are less than the search's cluster window ({2 * margin_s:g} s) apart, so events "
            "cannot be assigned to them. Use a longer --inject-every."
        )
    events = triggers.events
    index = np.searchsorted(starts, events["time"], side="right") - 1
    matches = np.flatnonzero(events["time"] <= np.append(ends, -np.inf)[index])
    matches = matches[np.argsort(-events["stat"][matches], kind="stable")]
    detected, loudest = np.unique(index[matches], return_index=True)
    event_index = np.full(len(starts), -1)
    event_index[detected] = matches[loudest]
    stat = np.append(events["stat"], -np.inf)[event_index]
    segment_starts, segment_ends = triggers.segments.T
    segment = np.searchsorted(segment_starts, injections["start_time"], side="right") - 1
    is_searched = injections["end_time"] <= np.append(segment_ends, -np.inf)[segment]
    return injections | {"event_index": event_index, "stat": stat, "is_searched": is_searched}
