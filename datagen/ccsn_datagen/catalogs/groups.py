"""Assignment of waveforms to groups, which no split may divide."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ccsn_datagen.catalogs.waveform import Waveform
from ccsn_datagen.config.catalog.families import get_family
from ccsn_datagen.config.catalog.spec import CatalogSpec


def get_group(family_name: str, simulation: str, declared: Mapping[str, CatalogSpec]) -> str:
    """Return the group of a simulation as 'FAMILY/NAME'.

    A declared catalogue without `simulations` is one group, because any two of its files may show one simulation.
    """
    if family_name in declared and declared[family_name].simulations is None:
        return f"{family_name}/*"
    family = get_family(family_name, declared)
    match = re.search(family.group_pattern, simulation)
    name = match[0] if match else simulation
    return f"{family_name}/{next((names[0] for names in family.near_duplicates if name in names), name)}"


def merge_duplicate_groups(waveforms: Sequence[Waveform]) -> list[Waveform]:
    """Merge the groups that contain identical data, transitively. A merged group takes its first name in sort order."""
    parents = {waveform.group: waveform.group for waveform in waveforms}

    def find_root(group: str) -> str:
        while parents[group] != group:
            group = parents[group]
        return group

    first_groups: dict[str, str] = {}
    for waveform in waveforms:
        first_group = first_groups.setdefault(waveform.content_id, waveform.group)
        root, other_root = sorted(map(find_root, (first_group, waveform.group)))
        parents[other_root] = root
    return [replace(waveform, group=find_root(waveform.group)) for waveform in waveforms]
