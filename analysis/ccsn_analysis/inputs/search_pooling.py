"""Pairing of searches of injected strain with searches of the same noise, and pooling of both."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from ccsn_analysis.inputs.labels import assign_labels, assign_model_labels
from ccsn_analysis.inputs.search_directory import SearchDirectory, read_search_directory
from ccsn_analysis.inputs.search_table import SearchTable
from ccsn_analysis.stats.estimate import Array
from ccsn_analysis.stats.time_slides import TimeSlideBackground
from ccsn_schema.utils.errors import CcsnError

_MAX_BACKGROUND_EVENTS = 10**6
_INJECTION_COLUMNS = ("family", "simulation", "network_snr", "h_rss", "distance_kpc", "stat", "row", "is_searched")


def load_search_tables(paths: Sequence[Path]) -> list[SearchTable]:
    """Return one table for each model and dataset, with unique labels."""
    directories = [read_search_directory(path) for path in paths]
    noise_searches = [each for each in directories if each.injections is None]
    groups: dict[tuple[Hashable, Hashable], list[SearchDirectory]] = defaultdict(list)
    datasets: dict[Hashable, tuple[str, str]] = {}
    for each in directories:
        if each.injections is not None:
            dataset: Hashable = json.dumps(each.dataset_settings, sort_keys=True)
            datasets.setdefault(dataset, (each.dataset_name, "".join(each.triggers.record.detectors)))
            groups[dataset, each.model_key].append(each)
    models = {each.model_key: (each.triggers.record.model.name, each.triggers.record.model) for each in directories}
    model_labels, dataset_labels = assign_model_labels(models), assign_labels(datasets)

    tables, unused = [], list(noise_searches)
    assigned_rows: dict[bytes, range] = {}
    for (dataset, model), injected in groups.items():
        noise = _find_noise_searches(injected, noise_searches)
        unused = [each for each in unused if each not in noise]
        labels = model_labels[model], dataset_labels[dataset]
        tables.append(_build_table(*labels, noise, injected, _pool_injections(injected, assigned_rows)))
    if unused:
        raise CcsnError(
            f"{unused[0].path} is a search of noise without a matching search of injected strain. Add one with the "
            "same model, band and noise: `datagen strain --inject-every` writes such strain."
        )
    return tables


def _find_noise_searches(injected: list[SearchDirectory], candidates: list[SearchDirectory]) -> list[SearchDirectory]:
    """Return the searches with the model and noise of `injected`. Recorded noise must also overlap in GPS time."""
    noise: list[SearchDirectory] = []
    for search in injected:
        matches = [
            each
            for each in candidates
            if (each.model_key, each.noise_key) == (search.model_key, search.noise_key)
            and (not search.has_recorded_noise or each.overlaps_in_time(search))
        ]
        if not matches:
            raise CcsnError(
                f"{search.path} is a search of injected strain without a matching search of noise. Add one with the "
                "same model, band and detectors, of the same recorded files or of the same recipe without "
                "--inject-every."
            )
        noise += [each for each in matches if each not in noise]
    for each in noise:
        if not each.triggers.background_livetime_s:
            raise CcsnError(f"{each.path} has no background. Search two or more detectors, with --background.")
    for first, second in (*combinations(noise, 2), *combinations(injected, 2)):
        has_same_noise = first.injections is None and first.has_recorded_noise
        has_same_seed = (first.strain and first.strain.seed) == (second.strain and second.strain.seed)
        if (has_same_noise or has_same_seed) and first.overlaps_in_time(second):
            raise CcsnError(
                f"{first.path} and {second.path} searched the same data with the same model, so they are not "
                "independent. Give one of them, or generate the other's strain with another --seed."
            )
    return noise


def _pool_injections(injected: list[SearchDirectory], assigned_rows: dict[bytes, range]) -> dict[str, Array]:
    """Concatenate the injections. `assigned_rows` gives every search of one injections.csv the same `row` values."""
    parts: list[dict[str, Any]] = []
    for injections in filter(None, (each.injections for each in injected)):
        first_row, snr = sum(map(len, assigned_rows.values())), injections["network_snr"]
        rows = assigned_rows.setdefault(snr.tobytes(), range(first_row, first_row + len(snr)))
        parts.append(injections | {"row": np.array(rows, int)})
    return {name: np.concatenate([part[name] for part in parts]) for name in _INJECTION_COLUMNS}


def _pool_backgrounds(noise: list[SearchDirectory], min_stat: float) -> TimeSlideBackground:
    """Concatenate the events above `min_stat`. Recorded spans differ, so each is weighted by its searched time."""
    livetime_s = sum(each.triggers.livetime_s for each in noise)
    background_livetime_s = sum(each.triggers.background_livetime_s for each in noise)
    for each in noise:
        min_stat = each.triggers.background["stat"][_MAX_BACKGROUND_EVENTS:].max(initial=min_stat)
    stats, weights, positions, offset_s = [], [], [], 0.0
    for each in noise:
        triggers = each.triggers
        events = triggers.background[triggers.background["stat"] > min_stat]
        span_weight = (triggers.livetime_s / livetime_s) / (triggers.background_livetime_s / background_livetime_s)
        times = np.column_stack([events[f"time_{detector}"] for detector in sorted(triggers.record.detectors)])
        stats.append(events["stat"])
        weights.append(events["weight"].astype(float) * (span_weight if each.has_recorded_noise else 1))
        positions.append((offset_s + each.to_livetime_s(times)) / livetime_s)
        offset_s += triggers.livetime_s
    order = np.argsort(-np.concatenate(stats), kind="stable")
    stat, weight, position = (np.concatenate(parts)[order] for parts in (stats, weights, positions))
    return TimeSlideBackground(stat, weight, position, background_livetime_s)


def _build_table(
    model: str,
    dataset: str,
    noise: list[SearchDirectory],
    injected: list[SearchDirectory],
    injections: dict[str, Array],
) -> SearchTable:
    is_searched = injections.pop("is_searched")
    if not is_searched.any():
        raise CcsnError(f"No injection of {injected[0].path} lies inside the time that was searched.")
    records = [each.triggers.record for each in (*noise, *injected)]
    stat_thresholds = [record.stat_threshold for record in records if record.stat_threshold is not None]
    training_overlap = {interval for record in records for interval in record.training_overlap}
    return SearchTable(
        model=model,
        dataset=dataset,
        dataset_name=injected[0].dataset_name,
        dataset_settings=injected[0].dataset_settings,
        identity=records[0].model,
        detectors=records[0].detectors,
        credits=[credit for each in injected if each.strain for credit in each.strain.credits],
        background=_pool_backgrounds(noise, max(stat_thresholds, default=-np.inf)),
        noise_event_stat=np.concatenate([each.triggers.events["stat"] for each in noise]),
        noise_livetime_s=sum(each.triggers.livetime_s for each in noise),
        injections={name: values[is_searched] for name, values in injections.items()},
        unsearched_injection_count=int(np.count_nonzero(~is_searched)),
        training_overlap_s=sum(end - start for start, end in training_overlap),
        directories=[str(each.path) for each in (*noise, *injected)],
    )
