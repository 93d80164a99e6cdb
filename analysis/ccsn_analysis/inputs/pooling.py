"""Pooling of the score files that hold one model's scores on one distribution of rows."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from ccsn_analysis.inputs.labels import assign_labels, assign_model_labels, find_differences
from ccsn_analysis.inputs.score_table import ScoreTable, read_score_table
from ccsn_analysis.inputs.search_table import SearchTable
from ccsn_schema.format.model_identity import ModelIdentity


def load_score_tables(paths: Sequence[Path]) -> list[ScoreTable]:
    """Return one table for each model and dataset, with unique labels. Models keep the order of their first files."""
    groups: dict[tuple[Hashable, Hashable], list[ScoreTable]] = {}
    models: dict[Hashable, tuple[str, ModelIdentity]] = {}
    datasets: dict[Hashable, tuple[str, str]] = {}
    for path in paths:
        table = read_score_table(path)
        identity, dataset, has_veto = table.identity, table.manifest.distribution_id, "vetoed" in table.columns
        stated_model = (
            identity.name,
            identity.id or identity.model_dump_json(),
            identity.scoring_revision,
            str(getattr(identity, "scoring_precision", "")),
            has_veto,
        )
        variant = 0
        while any(_scores_disagree(table, other) for other in groups.get(((stated_model, variant), dataset), [])):
            variant += 1
        groups.setdefault(((stated_model, variant), dataset), []).append(table)
        suffix = "+veto" if has_veto and "veto" not in identity.name else ""
        models.setdefault((stated_model, variant), (identity.name + suffix, identity))
        datasets.setdefault(dataset, (table.manifest.name, table.manifest.id[:6]))

    model_labels, dataset_labels = assign_model_labels(models), assign_labels(datasets)
    return [
        replace(_pool_tables(groups[model, dataset]), model=model_labels[model], dataset=dataset_labels[dataset])
        for dataset in sorted(datasets, key=dataset_labels.__getitem__)
        for model in models
        if (model, dataset) in groups
    ]


def _scores_disagree(table: ScoreTable, other: ScoreTable) -> bool:
    """Return whether two files score their common rows differently. With an id, rounding errors are tolerated."""
    _, rows, other_rows = np.intersect1d(table["key"], other["key"], assume_unique=True, return_indices=True)
    median_deviation = np.median(np.abs(table["score"] - np.median(table["score"])))
    tolerance, outlier_fraction = (0.05, 0.01) if table.identity.id else (1e-4, 0)
    is_close = np.isclose(table["score"][rows], other["score"][other_rows], 1e-5, tolerance * median_deviation)
    return bool(np.count_nonzero(~is_close) > outlier_fraction * len(is_close))


def _pool_tables(tables: list[ScoreTable]) -> ScoreTable:
    pooled = reduce(ScoreTable.merge, sorted(tables, key=len, reverse=True))
    return _drop_overlapping_noise(pooled) if pooled.manifest.noise_source == "recorded" else pooled


def _drop_overlapping_noise(table: ScoreTable) -> ScoreTable:
    """Keep noise rows that are disjoint in GPS time in every detector.

    Other seeds of a recipe, and training pools, reuse the same recorded noise under other keys. Counting those rows
    as independent would resolve rates that the data cannot.
    """
    noise_rows = kept = np.sort(table.noise.rows)
    min_separation_s = table.row_duration_s - 0.5 / table.manifest.sample_rate_hz
    for start_gps in table["noise_gps_start"].T:
        disjoint, next_start_gps = [], -np.inf
        for row in kept[np.argsort(start_gps[kept], kind="stable")].tolist():
            if not start_gps[row] < next_start_gps:
                disjoint.append(row)
                next_start_gps = start_gps[row] + min_separation_s
        kept = np.array(disjoint, int)
    dropped = np.setdiff1d(noise_rows, kept)
    return replace(table.take(np.delete(np.arange(len(table)), dropped)), overlapping_noise_count=len(dropped))


def find_dataset_differences(tables: Sequence[ScoreTable | SearchTable]) -> dict[str, dict[str, str]]:
    """Return the distinguishing settings of each dataset that shares its name with another, by label."""
    by_name: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for table in tables:
        by_name[table.dataset_name][table.dataset] = table.dataset_settings
    return {
        label: differences
        for settings in by_name.values()
        if len(settings) > 1
        for label, differences in find_differences(settings).items()
    }
