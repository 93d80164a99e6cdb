"""One model's scores on one dataset, and the groups of rows for which metrics are computed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from ccsn_analysis.stats.background import Background
from ccsn_analysis.stats.efficiency_fit import Trials
from ccsn_analysis.stats.estimate import Array
from ccsn_schema.dataset.scores import EXTRAS, Scores, read_scores
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Manifest
from ccsn_schema.format.model_identity import ModelIdentity
from ccsn_schema.utils.errors import CcsnError

_PARAMS = ("label", "source", "network_snr", "distance_kpc", "glitch_detector", "key", "noise_gps_start")
_POINTS_PER_REJECTED_BIN = 32
"""A figure's bin can be as narrow as the manifest's. With few points per bin, its efficiency would alias."""


@dataclass(frozen=True)
class RejectedDraws:
    """Draws that an SNR cut rejected at one distance."""

    part: int
    family: str
    distance_kpc: float
    count: float


@dataclass(frozen=True)
class SampledArrays:
    """Arrays that exist only for the rows with these keys: embeddings, or examples."""

    key: Array
    arrays: dict[str, Array]


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """Rows in order of `key`, each key once, so that two models' tables of the same rows are aligned.

    Attributes:
        model, dataset: labels that are unique in a report.
        manifest: that of the largest pooled file.
        columns: [rows, ...] arrays: `score`, parameters, `part`, `family` (an index into `family_names`) and the
            score file's optional per-row arrays.
        overlapping_noise_count: the noise rows that were dropped because they share recorded noise with others.
    """

    model: str
    dataset: str
    identity: ModelIdentity
    manifest: Manifest
    family_names: list[str]
    columns: dict[str, Array]
    rejected: list[RejectedDraws]
    embeddings: list[SampledArrays]
    examples: list[SampledArrays]
    files: list[str]
    overlapping_noise_count: int = 0

    def __len__(self) -> int:
        return len(self.columns["key"])

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def take(self, rows: Array) -> "ScoreTable":
        """Return these rows, with a proportional number of each part's rejected draws."""
        before, after = (
            np.bincount(part, minlength=len(self.manifest.parts)) for part in (self["part"], self["part"][rows])
        )
        return replace(
            self,
            columns={name: values[rows] for name, values in self.columns.items()},
            rejected=[
                replace(draws, count=draws.count * after[draws.part] / before[draws.part])
                for draws in self.rejected
                if after[draws.part]
            ],
        )

    def merge(self, other: "ScoreTable") -> "ScoreTable":
        """Return these rows and those of `other` whose keys are new."""
        new = other.take(np.flatnonzero(~np.isin(other["key"], self["key"])))
        order = np.argsort(np.r_[self["key"], new["key"]])
        return replace(
            self,
            columns={
                name: np.concatenate([values, new[name]])[order]
                for name, values in self.columns.items()
                if name in new.columns
            },
            rejected=self.rejected + new.rejected,
            embeddings=self.embeddings + other.embeddings,
            examples=self.examples + other.examples,
            files=self.files + other.files,
        )

    def get_sampled_array(self, samples: Sequence[SampledArrays], name: str) -> tuple[Array, Array]:
        """Return the rows that have the array `name`, each once, and its entries for them."""
        keys = np.concatenate([sample.key for sample in samples])
        _, rows, indices = np.intersect1d(self["key"], keys, return_indices=True)
        return rows, np.concatenate([sample.arrays[name] for sample in samples])[indices]

    def get_class_rows(self, *classes: str) -> Array:
        is_selected = np.array([name in classes for name in self.manifest.classes])
        return np.flatnonzero(is_selected[self["label"]])

    @property
    def dataset_name(self) -> str:
        """`dataset` without the qualifier that makes it unique."""
        return self.manifest.name

    @property
    def dataset_settings(self) -> dict[str, Any]:
        """What can differ between two datasets that are not pooled."""
        digests = {
            f"hash of {field}": hashlib.sha256(self.manifest.model_dump_json(include={field}).encode()).hexdigest()[:8]
            for field in ("sources", "noise_curves", "geometry")
        }
        return self.manifest.recipe | digests | {"generator revision": self.manifest.software.get("generator")}

    @property
    def row_duration_s(self) -> float:
        return self.manifest.samples / self.manifest.sample_rate_hz

    @cached_property
    def signals(self) -> Array:
        return self.get_class_rows(*self.manifest.signal_classes)

    @cached_property
    def glitches(self) -> Array:
        return self.get_class_rows(constants.GLITCH)

    @cached_property
    def noise(self) -> Background:
        return Background(self["score"], self.get_class_rows(constants.NOISE))

    @cached_property
    def families(self) -> dict[str, Array]:
        """The signal rows of each family."""
        family = self["family"][self.signals]
        return {self.family_names[index]: self.signals[family == index] for index in np.unique(family)}

    @cached_property
    def simulations(self) -> dict[tuple[str, str], Array]:
        """The signal rows of each numerical simulation, by (family, simulation)."""
        source = self["source"][self.signals]
        indices: dict[tuple[str, str], list[int]] = {}
        for index in np.unique(source[source >= 0]).tolist():
            record = self.manifest.sources[index]
            indices.setdefault((record.family, record.simulation), []).append(index)
        return {name: self.signals[np.isin(source, indices[name])] for name in sorted(indices)}

    @cached_property
    def fixed_distance_kpc(self) -> Array:
        """For each row, its part's single distance, or NaN if the part's distances vary."""
        by_part = np.full(len(self.manifest.parts), np.nan)
        for part in np.unique(self["part"][self.signals]):
            distances = self["distance_kpc"][self["part"] == part]
            if len(distances) > 1 and np.ptp(distances) <= 1e-9 * distances[0]:
                by_part[part] = distances[0]
        return by_part[self["part"]]

    @cached_property
    def distances(self) -> dict[float, Array]:
        """The signal rows at each fixed distance, in kpc."""
        fixed = self.fixed_distance_kpc[self.signals]
        return {float(value): self.signals[fixed == value] for value in np.unique(fixed[np.isfinite(fixed)])}

    @property
    def nearest_signals(self) -> tuple[float | None, Array]:
        """The smallest fixed distance and its signal rows; or None and all signal rows."""
        return next(iter(self.distances.items()), (None, self.signals))

    @property
    def has_multiple_signal_classes(self) -> bool:
        return len(self.manifest.signal_classes) > 1

    @property
    def is_classifier(self) -> bool:
        return "class_scores" in self.columns and self.has_multiple_signal_classes

    def compute_class_statistic(self, name: str) -> Array:
        """Return the evidence for one class against the rest. Log odds rank as probabilities do, without saturating."""
        scores, column = self["class_scores"].astype(float), self.manifest.classes.index(name)
        if scores.min() >= 0 and scores.max() <= 1:
            return scores[:, column]
        return np.asarray(scores[:, column] - special.logsumexp(np.delete(scores, column, axis=1), axis=1))

    def get_snr_trials(self, rows: Array) -> Trials:
        """Return `rows` with x = log(network_snr)."""
        rows = rows[self["network_snr"][rows] > 0]
        return Trials.from_unsorted(np.log(self["network_snr"][rows]), self["score"][rows], rows)

    def get_distance_trials(self, rows: Array, family: str | None) -> Trials:
        """Return those of `rows` whose distances vary (or else all), with x = -log(distance_kpc).

        The rejected draws of `family` (of all, if None) are added as misses, with indices after the table's rows.
        """
        rows = rows[self["distance_kpc"][rows] > 0]
        is_variable = np.isnan(self.fixed_distance_kpc[rows])
        rows = rows[is_variable] if is_variable.any() else rows
        parts = set(np.unique(self["part"][rows]).tolist())
        rejected = {
            row: draws
            for row, draws in enumerate(self.rejected, len(self))
            if draws.part in parts and family in (None, draws.family)
        }
        return Trials.from_unsorted(
            -np.log(np.r_[self["distance_kpc"][rows], [draws.distance_kpc for draws in rejected.values()]]),
            np.r_[self["score"][rows], np.full(len(rejected), -np.inf)],
            np.r_[rows, np.fromiter(rejected, int)],
            np.r_[np.ones(len(rows)), [draws.count for draws in rejected.values()]],
        )


def read_score_table(path: Path) -> ScoreTable:
    scores = read_scores(path)
    manifest, snr = scores.manifest, scores.params["network_snr"]
    if not np.all(np.isfinite(snr) & (snr >= 0)):
        raise CcsnError(f"{path}: 'params/network_snr' must be finite and not negative. Write the file again.")
    _, unique_rows = np.unique(scores.params["key"], return_index=True)
    if len(unique_rows) < manifest.rows / 2:
        raise CcsnError(
            f"{path}: its {manifest.rows:,} rows have only {len(unique_rows):,} different values of 'params/key'. "
            "Each independent row needs its own key."
        )
    family_names = sorted({constants.PHENOMENOLOGICAL, *(source.family for source in manifest.sources)})
    table = ScoreTable(
        model=scores.model.name,
        dataset=manifest.name,
        identity=scores.model,
        manifest=manifest,
        family_names=family_names,
        columns=_build_columns(scores, family_names),
        rejected=_expand_rejected_bins(manifest),
        embeddings=_get_samples(scores, "embedding_rows", "embedding"),
        examples=_get_samples(scores, "example_rows", "example_strain", "example_error"),
        files=[str(path)],
    )
    return table.take(unique_rows)


def _build_columns(scores: Scores, family_names: list[str]) -> dict[str, Array]:
    parts, params = scores.manifest.parts, scores.params
    columns = {name: params[name] for name in _PARAMS if name in params}
    columns |= {name: values for name, values in scores.extras.items() if EXTRAS[name][0] == "rows"}
    columns["in_training"] = scores.get_flag("in_training")
    columns["score"] = scores.score
    columns |= {name: columns[name].astype(float) for name in ("score", "score_without_veto") if name in columns}
    columns["part"] = np.repeat(np.arange(len(parts)), [part.rows for part in parts])
    # Under an SNR prior only favourably oriented sources are distant, which would bias a fit in distance.
    has_snr_prior = np.array([part.amplitude_prior == "snr" for part in parts])
    columns["distance_kpc"] = np.where(has_snr_prior[columns["part"]], np.nan, params["distance_kpc"])
    columns["peak_at_10kpc"] = params["peak_amplitude"] * params["distance_kpc"] / 10
    source_families = [source.family for source in scores.manifest.sources] + [constants.PHENOMENOLOGICAL]
    columns["family"] = np.searchsorted(family_names, source_families)[params["source"]]
    return columns


def _get_samples(scores: Scores, rows_name: str, *names: str) -> list[SampledArrays]:
    if not {rows_name, *names} <= scores.extras.keys():
        return []
    keys = scores.params["key"][scores.extras[rows_name]]
    return [SampledArrays(keys, {name: scores.extras[name] for name in names})]


def _expand_rejected_bins(manifest: Manifest) -> list[RejectedDraws]:
    """Distribute each bin's rejected draws uniformly in the logarithm of distance."""
    parts = {part.name: index for index, part in enumerate(manifest.parts)}
    steps = (np.arange(_POINTS_PER_REJECTED_BIN) + 0.5) / _POINTS_PER_REJECTED_BIN
    return [
        RejectedDraws(parts[each.part], each.family, float(low * (high / low) ** step), each.draws / len(steps))
        for each in manifest.rejected
        for low, high in [each.distance_kpc]
        if each.draws and each.part in parts and 0 < low <= high
        for step in steps
    ]
