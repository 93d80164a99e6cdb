"""Conditions that invalidate a result (level `leak`) or restrict what it shows (level `note`)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ccsn_analysis.formatting import format_far, format_livetime
from ccsn_analysis.inputs.score_table import ScoreTable
from ccsn_analysis.inputs.search_table import SearchTable
from ccsn_analysis.stats.background import Background
from ccsn_analysis.stats.estimate import Array
from ccsn_analysis.stats.neyman_pearson import detect_bound_violation

_TESTED_FPRS = (0.5, 1e-1, 1e-2, 1e-3, 1e-4)
_FAINT_SNRS = (0.5, 1, 2, 4)
_SINGLE_SIMULATION_FAMILIES = ("mueller2012", "ott2013")

Level = Literal["leak", "note"]
Kind = Literal["training_data", "above_ceiling", "seen_simulation", "overlapping_split", "recorded_noise"]
_Finding = tuple[Level, Kind, str]


@dataclass(frozen=True)
class Alert:
    """`level` and `kind` are stored in metrics.json. `model` is None if the alert applies to every model."""

    level: Level
    kind: Kind
    model: str | None
    dataset: str
    message: str

    @property
    def title(self) -> str:
        return f"{self.level.capitalize()}: {f'{self.model} on ' if self.model else ''}{self.dataset}"


def find_model_alerts(table: ScoreTable) -> list[Alert]:
    findings = [*_check_training_overlap(table), *_check_bound(table)]
    return [Alert(level, kind, table.model, table.dataset, message) for level, kind, message in findings]


def find_dataset_alerts(table: ScoreTable) -> list[Alert]:
    findings = [*_check_split(table), *_check_recorded_noise(table)]
    return [Alert(level, kind, None, table.dataset, message) for level, kind, message in findings]


def find_search_alerts(table: SearchTable) -> list[Alert]:
    findings: list[_Finding] = []
    if table.training_overlap_s:
        message = (
            f"Train-test overlap: {format_livetime(table.training_overlap_s)} of the searched strain was used to train "
            "or validate the model, so these results are in-sample estimates. Search other GPS times."
        )
        findings.append(("leak", "training_data", message))
    if table.seen_injection_count:
        findings.append(_describe_seen_simulations(table.seen_injection_count, len(table.injections["row"])))
    return [Alert(level, kind, table.model, table.dataset, message) for level, kind, message in findings]


def _describe_seen_simulations(seen_count: int, signal_count: int) -> _Finding:
    message = (
        f"{seen_count:,} of the {signal_count:,} signals come from simulations in the model's training set. They do "
        "not measure generalization to other simulations."
    )
    return "note", "seen_simulation", message


def _check_training_overlap(table: ScoreTable) -> Iterator[_Finding]:
    if count := np.count_nonzero(table["in_training"]):
        message = (
            f"Train-test overlap: {count:,} of the {len(table):,} rows were used to train or validate the model, so "
            "these results are in-sample estimates. Score a dataset that is independent of its training data."
        )
        yield "leak", "training_data", message
    if "seen_simulation" in table.columns and (count := np.count_nonzero(table["seen_simulation"][table.signals])):
        yield _describe_seen_simulations(int(count), len(table.signals))


def _check_split(table: ScoreTable) -> Iterator[_Finding]:
    """Detect a test set that was split before waveforms had groups."""
    manifest = table.manifest
    parts = manifest.recipe.get("parts")
    settings = [manifest.recipe, *(parts.values() if isinstance(parts, dict) else ())]
    is_test_split = any(isinstance(each, dict) and each.get("split") == "test" for each in settings)
    if not (is_test_split and table.simulations) or any(source.has_stored_group for source in manifest.sources):
        return
    message = (
        "This test set has the split of ccsn-forge 0.1.0, which allows near-duplicates of its simulations in the "
        "training set."
    )
    if families := [name for name in _SINGLE_SIMULATION_FAMILIES if name in table.families]:
        count = sum(len(table.families[name]) for name in families)
        message += (
            f" {count:,} of its {len(table.signals):,} signals ({', '.join(families)}) come from simulations that are "
            "in both sets."
        )
    yield "note", "overlapping_split", f"{message} Build both sets again, and retrain any model that used the old one."


def _check_recorded_noise(table: ScoreTable) -> Iterator[_Finding]:
    if table.manifest.noise_source != "recorded":
        return
    message = (
        f"The thresholds come from {format_livetime(len(table.noise) * table.row_duration_s)} of recorded noise. The "
        "intervals assume independent rows, so they do not cover non-stationarity or glitches that this sample lacks. "
        "The Neyman-Pearson bound assumes Gaussian noise, and is only a reference here."
    )
    if table.overlapping_noise_count:
        message += f" {table.overlapping_noise_count:,} noise rows were excluded: they overlap others in GPS time."
    yield "note", "recorded_noise", message


def _check_bound(table: ScoreTable) -> Iterator[_Finding]:
    if not (violation := max(_find_bound_violations(table), default=None)):
        return
    _, description = violation
    if table.manifest.noise_source == "recorded":
        yield "note", "above_ceiling", f"{description} Check for label leakage, or for SNRs that the PSD understates."
    else:
        conclusion = "That is impossible in Gaussian noise, so a feature other than the signal reveals the label."
        yield "leak", "above_ceiling", f"{description} {conclusion}"


def _list_subgroups(table: ScoreTable, rows: Array) -> Iterator[tuple[str, Array]]:
    """The bound holds for any subset of injections, and a violation among faint ones is diluted by loud ones."""
    yield "", rows
    for snr in _FAINT_SNRS:
        yield f" below SNR {snr:g}", rows[table["network_snr"][rows] < snr]
    for index in np.unique(table["family"][rows]):
        yield f" from {table.family_names[index]}", rows[table["family"][rows] == index]
    for distance_kpc in table.distances:
        yield f" at {distance_kpc:g} kpc", rows[table.fixed_distance_kpc[rows] == distance_kpc]


def _find_bound_violations(table: ScoreTable) -> Iterator[tuple[float, str]]:
    """Yield each violation's effect size and description."""
    tests = {"signals": (table.noise, table.signals)}
    for label in table.manifest.signal_classes if table.is_classifier else ():
        noise = Background(table.compute_class_statistic(label), table.noise.rows)
        tests[f"{label} signals"] = noise, table.get_class_rows(label)
    for subject, (noise, signals) in tests.items():
        for subgroup, rows in _list_subgroups(table, signals):
            for fpr in filter(noise.can_resolve, _TESTED_FPRS):
                if len(rows) and (violation := detect_bound_violation(noise, rows, table["network_snr"], fpr)):
                    yield (
                        (violation.efficiency - violation.bound) * len(rows) ** 0.5,
                        f"The efficiency for {subject}{subgroup} is {violation.efficiency:.1%} at a false-positive "
                        f"rate of {fpr:g} ({format_far(fpr / table.row_duration_s)}), above the Neyman-Pearson bound "
                        f"of {violation.bound:.2%}.",
                    )
