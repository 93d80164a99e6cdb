"""The 80/20 split (arXiv:2605.21310, section II.3). Validation shares no key, split group or GPS time with training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccsn_schema import Dataset, Manifest
from ccsn_schema.format.constants import NOISE
from ccsn_schema.format.model_identity import compute_content_keys
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.data.pairing import NoisePairing
from ccsn_training.data.pools import Pools, Rows, SamplingConfig

VALIDATION_FRACTION = 0.2
GUARD_S = 4.0
"""Recorded time left unused between training and validation: twice the length of the whitening filter."""

type Params = Mapping[str, NDArray[Any]]
type Mask = NDArray[np.bool_]
type Simulation = tuple[str, str]


class SimulationSplit(NamedTuple):
    """The (family, simulation) pairs on each side of a split."""

    training: set[Simulation]
    validation: set[Simulation]


def read_split_params(dataset: Dataset) -> Params:
    """The parameters that `split_pools` needs. This opens every shard, and so verifies its hash."""
    recorded = ["noise_gps_start", "psd_index"] if dataset.manifest.noise_source == "recorded" else []
    return dataset.params(["key", "label", "source", *recorded])


def split_pools(
    manifest: Manifest,
    params: Params,
    config: SamplingConfig,
    seed: int,
    *,
    allow_shared_simulations: bool = False,
    recorded_split: SimulationSplit | None = None,
) -> tuple[Pools, Pools]:
    """Divide each of `config.pools` into training rows and validation rows.

    Args:
        allow_shared_simulations: split a pool that has only one group by row, instead of raising `CcsnError`.
        recorded_split: that of the run being resumed, to use instead of a new random choice.
    """
    rng = np.random.default_rng(seed)
    groups = _map_simulations_to_groups(manifest)
    simulations = sorted(groups)
    indices = {simulation: index for index, simulation in enumerate(simulations)}
    row_simulation = np.array([*(indices[s.family, s.simulation] for s in manifest.sources), -1])[params["source"]]
    can_train, can_validate = _split_by_time(manifest, params, config)

    is_held_out = np.zeros(manifest.rows, bool)
    group_is_held_out: dict[str, bool] = {}
    for name, rows in config.pools.items():
        by_key = rows[row_simulation[rows] < 0]
        present = [simulations[index] for index in rng.permutation(np.setdiff1d(row_simulation[rows], -1))]
        if recorded_split:
            is_shared = bool(recorded_split.training & recorded_split.validation & set(present))
            held_out = [] if is_shared else [each for each in present if each not in recorded_split.training]
        else:
            eligible = set(row_simulation[rows[can_validate[rows]]].tolist())
            candidates = [(each[0], groups[each]) for each in present if indices[each] in eligible]
            _assign_groups(group_is_held_out, {groups[each] for each in present}, candidates, not len(by_key))
            held_out = [each for each in present if group_is_held_out[groups[each]]]
        is_held_out[rows] = np.isin(row_simulation[rows], [indices[each] for each in held_out])

        if not len(by_key) and not held_out:
            if not (allow_shared_simulations or recorded_split):
                raise CcsnError(
                    f"The {name} rows of '{manifest.name}' have no simulation left for validation (group "
                    f"'{groups[present[0]]}' is needed for training). Add simulations, declare the catalogue's "
                    "`simulations`, or pass --allow-shared-simulations to validate on a training simulation."
                )
            by_key = rows
        keys = np.unique(params["key"][by_key[can_train[by_key] & can_validate[by_key]]])
        held_out_keys = rng.permutation(keys)[: max(1, round(VALIDATION_FRACTION * len(keys)))]
        is_held_out[by_key] = np.isin(params["key"][by_key], held_out_keys) | ~can_train[by_key]

    is_training, is_validation = ~is_held_out & can_train, is_held_out & can_validate
    if recorded_split:
        is_validation &= np.array([*(each in recorded_split.validation for each in simulations), True])[row_simulation]
    training = {name: rows[is_training[rows]] for name, rows in config.pools.items()}
    for rows in training.values():  # a key may recur in another simulation or pool
        is_validation &= ~np.isin(params["key"], params["key"][rows])
    validation = {name: rows[is_validation[rows]] for name, rows in config.pools.items()}
    for name, rows in config.pools.items():
        if not (len(training[name]) and len(validation[name])):
            is_recorded = manifest.noise_source == "recorded"
            raise CcsnError(
                f"Dataset '{manifest.name}' has {len(rows):,} {name} rows, too few to split: {len(training[name]):,} "
                f"for training and {len(validation[name]):,} for validation. Build it with more --rows"
                + (f", or more recorded time: a guard of {GUARD_S:g} s separates the two." if is_recorded else ".")
            )
    return training, validation


def _map_simulations_to_groups(manifest: Manifest) -> dict[Simulation, str]:
    """`SourceRecord.group`, except that groups which share a waveform are merged into the first of them."""
    merged = {source.group: source.group for source in manifest.sources}
    by_content: dict[tuple[str, str], str] = {}
    for source, content_key in zip(manifest.sources, compute_content_keys(manifest.sources), strict=True):
        first, current = merged[by_content.setdefault(content_key, source.group)], merged[source.group]
        if first != current:
            merged = {group: first if target == current else target for group, target in merged.items()}
    return {(source.family, source.simulation): merged[source.group] for source in manifest.sources}


def _assign_groups(
    is_held_out: dict[str, bool], groups: set[str], candidates: Sequence[tuple[str, str]], needs_validation_group: bool
) -> None:
    """Add the `groups` of one pool to `is_held_out`, which holds the assignments of earlier pools.

    A fifth of each family's `candidates`, (family, group) pairs in random order, is held out, so a family of one or two
    groups stays in training. If none is and `needs_validation_group`, one of the largest family is held out.
    """
    by_family = defaultdict(list)
    for family, group in dict.fromkeys(candidates):
        if group not in is_held_out:
            by_family[family].append(group)
    chosen = {group for each in by_family.values() for group in each[: round(VALIDATION_FRACTION * len(each))]}
    if needs_validation_group and len(groups) > 1 and not chosen and not any(map(is_held_out.get, groups)):
        chosen = set(max(by_family.values(), key=len, default=[])[:1])
    is_held_out.update({group: group in chosen for group in groups - is_held_out.keys()})


def _split_by_time(manifest: Manifest, params: Params, config: SamplingConfig) -> tuple[Mask, Mask]:
    """Which rows can be used for training, and which for validation; with Gaussian noise, all for both.

    Recorded noise is divided at one GPS time, with validation after it. A clean signal can be used on each side that
    has noise of its `psd_index`.
    """
    if manifest.noise_source == "gaussian":
        return np.ones(manifest.rows, bool), np.ones(manifest.rows, bool)
    rows: Rows = config.pools[NOISE] if config.adds_noise else np.concatenate(list(config.pools.values()))
    starts = params["noise_gps_start"][rows]
    first_s = starts.min(axis=1)
    last_s = starts.max(axis=1) + manifest.samples / manifest.sample_rate_hz + GUARD_S
    # Rows that straddle the boundary are lost, so take the boundary that keeps the most rows at the 80/20 ratio.
    boundaries = np.sort(first_s)
    training_counts = np.searchsorted(np.sort(last_s), boundaries, side="right")
    validation_counts = len(rows) - np.searchsorted(boundaries, boundaries, side="left")
    usable = np.minimum(training_counts / (1 - VALIDATION_FRACTION), validation_counts / VALIDATION_FRACTION)
    boundary = boundaries[usable.argmax()]

    def mark_usable(side_rows: Rows) -> Mask:
        mask = np.zeros(manifest.rows, bool)
        if config.adds_noise:
            mask = NoisePairing(params["psd_index"], side_rows).count_candidates(np.arange(manifest.rows)) > 0
            mask[rows] = False
        mask[side_rows] = True
        return mask

    return mark_usable(rows[last_s <= boundary]), mark_usable(rows[first_s >= boundary])
