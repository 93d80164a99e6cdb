"""Records which data a run used, and detects train-test overlap with other datasets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccsn_schema import Manifest
from ccsn_schema.format.constants import NOISE
from ccsn_schema.format.manifest import SourceRecord
from ccsn_training.runs.record import TrainedOn

type Params = Mapping[str, NDArray[Any]]
type Pools = Mapping[str, NDArray[np.int64]]

_ROW_IDENTITIES = ("key_ranges", "gps_intervals")


def describe_training_data(manifest: Manifest, params: Params, training: Pools, validation: Pools) -> TrainedOn:
    """`params` holds `key`, `label` and `source` of every row, and for recorded noise `noise_gps_start`."""

    def concatenate_rows(*sides: Pools) -> NDArray[np.int64]:
        return np.concatenate([np.empty(0, np.int64), *(rows for pools in sides for rows in pools.values())])

    def list_sources(*sides: Pools) -> list[SourceRecord]:
        return [manifest.sources[i] for i in np.unique(params["source"][concatenate_rows(*sides)]) if i >= 0]

    def list_simulations(pools: Pools) -> list[tuple[str, str]]:
        return sorted({(source.family, source.simulation) for source in list_sources(pools)})

    rows = concatenate_rows(training, validation)
    keys = np.unique(params["key"][rows[_is_generated_from_key(manifest, params)[rows]]])
    starts = params["noise_gps_start"][rows] if manifest.noise_source == "recorded" else np.empty(0)
    starts = np.unique(starts[np.isfinite(starts)])
    duration_s = manifest.samples / manifest.sample_rate_hz
    return TrainedOn(
        dataset=manifest.name,
        dataset_id=manifest.id,
        training_rows={name: len(rows) for name, rows in training.items()},
        validation_rows={name: len(rows) for name, rows in validation.items()},
        training_simulations=list_simulations(training),
        validation_simulations=list_simulations(validation),
        sources=list_sources(training, validation),
        key_ranges=_find_runs(keys, max_step=1),
        generator=manifest.software.get("generator"),
        gps_intervals=[(first, last + duration_s) for first, last in _find_runs(starts, max_step=duration_s)],
    )


def merge_row_identities(trained_on: TrainedOn, extra_noise: TrainedOn) -> TrainedOn:
    """Add the keys and the GPS time of `extra_noise`, so that scoring and the search detect overlap with them too."""
    update = {name: sorted({*getattr(trained_on, name), *getattr(extra_noise, name)}) for name in _ROW_IDENTITIES}
    return trained_on.model_copy(update=update)


def mark_training_rows(
    trained_on: TrainedOn, manifest: Manifest, params: Params, tuning_segments: Sequence[tuple[float, float]] = ()
) -> NDArray[np.bool_]:
    """`in_training`: rows generated from a key that the run used, or whose recorded noise overlaps its GPS time.

    `params` holds `key` and `label` of the rows to test, and for recorded noise `noise_gps_start`.
    The GPS intervals `tuning_segments` count as time that the run used.
    """
    keys, generator = params["key"], manifest.software.get("generator")
    marked = np.zeros(len(keys), bool)
    if None in (generator, trained_on.generator) or generator == trained_on.generator:
        firsts, lasts = np.sort(np.array(trained_on.key_ranges, np.uint64).reshape(-1, 2), axis=0).T
        in_range = np.searchsorted(firsts, keys, side="right") > np.searchsorted(lasts, keys, side="left")
        marked |= in_range & _is_generated_from_key(manifest, params)
    if manifest.noise_source == "recorded":
        starts = params["noise_gps_start"]  # NaN sorts after every interval, and so overlaps none
        ends = starts + manifest.samples / manifest.sample_rate_hz
        intervals = np.array([*trained_on.gps_intervals, *tuning_segments], float).reshape(-1, 2)
        used_starts, used_ends = np.sort(intervals, axis=0).T
        overlaps = np.searchsorted(used_starts, ends, side="left") > np.searchsorted(used_ends, starts, side="right")
        marked |= overlaps.any(axis=1)
    return marked


def mark_seen_simulations(trained_on: TrainedOn, manifest: Manifest, source: NDArray[np.int32]) -> NDArray[np.bool_]:
    """`seen_simulation`: which values of `params/source` share a simulation, split group or file with the run."""
    simulations = {*trained_on.training_simulations, *trained_on.validation_simulations}
    # A record without `sources` gives only names, so the groups of those simulations come from `manifest`.
    groups = {each.group for each in manifest.sources if (each.family, each.simulation) in simulations}
    by_content = trained_on.mark_seen_sources(manifest.sources)
    seen = [is_seen or each.group in groups for each, is_seen in zip(manifest.sources, by_content, strict=True)]
    return np.array([*seen, False])[source]


def _is_generated_from_key(manifest: Manifest, params: Params) -> NDArray[np.bool_]:
    """False for rows of recorded noise alone, whose content depends on the GPS time instead."""
    by_label = np.array([manifest.noise_source == "gaussian" or name != NOISE for name in manifest.classes])
    return by_label[params["label"]]


def _find_runs(values: NDArray[Any], max_step: float) -> list[tuple[Any, Any]]:
    """The first and last element of each run of sorted `values` whose neighbors differ by at most `max_step`."""
    if not len(values):
        return []
    breaks = np.flatnonzero(np.diff(values) > max_step)
    return list(zip(values[np.r_[0, breaks + 1]].tolist(), values[np.r_[breaks, -1]].tolist(), strict=True))
