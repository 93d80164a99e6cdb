"""Selection of each part's waveforms, and the train-test split by group.

A group is a set of waveforms that must stay on one side of any split: the observer directions of one simulation,
near-duplicate simulations, and identical files.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ccsn_datagen.catalogs.groups import merge_duplicate_groups
from ccsn_datagen.catalogs.load import load_family
from ccsn_datagen.catalogs.waveform import CropSettings, Waveform
from ccsn_datagen.config.recipe import Recipe
from ccsn_schema.utils.errors import CcsnError, format_suggestion

_log = logging.getLogger(__name__)


def select_part_waveforms(recipe: Recipe, crop: CropSettings) -> dict[str, list[Waveform]]:
    """Return the catalogue waveforms that each part can draw, by part name. Parts share the same objects."""
    parts = recipe.resolve_parts()
    families = dict.fromkeys(family for part in parts for family in part.catalog_families)
    waveforms = merge_duplicate_groups([w for family in families for w in load_family(family, recipe.catalogs, crop)])
    requested = {pattern: _find_matching_waveforms(waveforms, pattern) for pattern in recipe.simulations or ()}
    allowed = set().union(*requested.values()) if requested else set(waveforms)

    selected: dict[str, list[Waveform]] = {}
    omitted_families = set()
    for part in parts:
        selected[part.name] = []
        for family in part.catalog_families:
            members = [waveform for waveform in waveforms if waveform.family == family]
            if part.split != "all":
                _check_groups_are_family_local(members, waveforms)
            side = select_split(members, part.split, recipe.test_share)
            if not side and allowed.intersection(members):
                omitted_families.add(family)
            selected[part.name] += [waveform for waveform in side if waveform in allowed]

    used = {waveform for part_waveforms in selected.values() for waveform in part_waveforms}
    for pattern, matches in requested.items():
        if used.isdisjoint(matches):
            raise CcsnError(f"simulations: '{pattern}' is on the other side of the split. Use split: all to select it.")
    omission = f"omits {', '.join(sorted(omitted_families))}: a family with one simulation is used for training only"
    for part in parts:
        if part.catalog_families and part.catalog_families == part.families and not selected[part.name]:
            if requested:
                raise CcsnError(
                    f"simulations selects no waveform for the part '{part.name}'. Add one, or remove the part."
                )
            raise CcsnError(
                f"Part '{part.name}' has no waveform with split: test, which {omission}. Use split: all if no model "
                "was trained on it."
            )
    if omitted_families:
        _log.warning("split: test %s.", omission)
    return selected


def _find_matching_waveforms(waveforms: Sequence[Waveform], pattern: str) -> set[Waveform]:
    """Return the waveforms whose name or simulation, optionally prefixed with 'FAMILY/', matches the glob `pattern`."""
    waveforms_by_name = defaultdict(set)
    for waveform in waveforms:
        for name in (waveform.simulation, waveform.name):
            waveforms_by_name[name].add(waveform)
            waveforms_by_name[f"{waveform.family}/{name}"].add(waveform)
    names = [pattern] if pattern in waveforms_by_name else [n for n in waveforms_by_name if fnmatchcase(n, pattern)]
    if not names:
        raise CcsnError(
            f"simulations: '{pattern}' is in none of the recipe's families. "
            f"{format_suggestion(pattern, waveforms_by_name)} `datagen catalog check` lists the names."
        )
    return set().union(*(waveforms_by_name[name] for name in names))


def select_split(waveforms: Sequence[Waveform], split: str, test_share: float) -> list[Waveform]:
    """Return one family's waveforms on one side of the split. The training side always has at least one group.

    Groups are ranked by the hash of their names, so the split depends on neither the seed nor the other families.
    """
    if split == "all":
        return list(waveforms)
    groups = sorted({w.group for w in waveforms}, key=lambda g: hashlib.sha256(g.partition("/")[2].encode()).digest())
    test_groups = set(groups[: min(max(1, round(test_share * len(groups))), len(groups) - 1)])
    return [waveform for waveform in waveforms if (waveform.group in test_groups) == (split == "test")]


def _check_groups_are_family_local(members: Sequence[Waveform], waveforms: Sequence[Waveform]) -> None:
    """Families are split independently, so a group that spans two families could fall on both sides."""
    family, groups = members[0].family, {waveform.group for waveform in members}
    for other in waveforms:
        if other.family != family and other.group in groups:
            raise CcsnError(
                f"Families '{family}' and '{other.family}' contain an identical file (group {other.group}), so a split "
                "could put it on both sides. Remove the file from one family."
            )
