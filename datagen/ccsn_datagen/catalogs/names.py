"""What a file's path determines: its waveform's name, its simulation and its physical labels."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from ccsn_datagen.config.catalog.families import Family
from ccsn_datagen.config.catalog.spec import LABEL_PATTERNS, CatalogSpec
from ccsn_schema.utils.errors import CcsnError


def derive_waveform_names(paths: list[Path]) -> list[str]:
    """Return each file's stem or, if stems repeat, its path relative to the common parent directory."""
    stems = [path.with_suffix("") if path.suffix.lower() == ".gz" else path for path in paths]
    stems = [path.with_suffix("") if re.fullmatch(r"\.[A-Za-z]\w*", path.suffix) else path for path in stems]
    names = [path.name for path in stems]
    if len(set(names)) < len(names):
        root = os.path.commonpath([path.parent for path in paths])
        names = [path.relative_to(root).as_posix() for path in stems]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        duplicates = " and ".join(str(path) for path, other in zip(paths, names, strict=True) if other == name)
        raise CcsnError(f"{duplicates} would both be called '{name}'. Narrow `files`, or rename one.")
    return names


def find_simulation(path: Path, name: str, spec: CatalogSpec) -> str | None:
    """Return the simulation that `spec.simulations` gives a file, or None if it declares none."""
    if spec.simulations is None:
        return None
    if isinstance(spec.simulations, str):
        # The shortest and the longest match differ for '{name}_*' and s12_theta0_phi0, and only one is the simulation.
        found = []
        for pattern in ("[^/]+?", "[^/]+"):
            regex = _compile_template(spec.simulations, {"name": pattern})
            match = regex.fullmatch(_get_path_suffix(path, spec.simulations)) or regex.fullmatch(name)
            found += [match[1]] if match and match[1] not in found else []
    else:
        found = [
            simulation
            for simulation, patterns in spec.simulations.items()
            if any(
                fnmatchcase(text, pattern) for pattern in patterns for text in (_get_path_suffix(path, pattern), name)
            )
        ]
    if len(found) != 1:
        raise CcsnError(
            f"{path} matches {' and '.join(found) or 'nothing'} under `simulations`. Every file must belong to exactly "
            "one simulation. Make the pattern more specific, or list each simulation's files."
        )
    return found[0]


def parse_labels(path: Path, name: str, spec: CatalogSpec, family: Family) -> dict[str, float | str]:
    """Return the physical labels that `spec.labels` finds in a waveform's name, and those common to its family."""
    labels = dict(family.common_labels)
    if spec.labels is None:
        return labels
    regex = _compile_template(spec.labels, LABEL_PATTERNS)
    match = regex.fullmatch(name) or regex.fullmatch(_get_path_suffix(path, spec.labels))
    if not match and family.layout is None:  # The user declared the pattern.
        raise CcsnError(f"{path} does not match `labels` ({spec.labels}). Correct the pattern, or remove the key.")
    for key, text in (match.groupdict() if match else {}).items():
        labels[key] = family.label_values.get(text, float(text) if key == "progenitor_mass_msun" else text)
    return labels


def _compile_template(template: str, patterns: Mapping[str, str]) -> re.Pattern[str]:
    """Convert a glob with {placeholders} to a regular expression. `patterns` has the expression of each placeholder."""
    regex = re.escape(template).replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
    for key, pattern in patterns.items():
        regex = regex.replace(re.escape(f"{{{key}}}"), f"(?P<{key}>{pattern})")
    return re.compile(regex)


def _get_path_suffix(path: Path, pattern: str) -> str:
    """Return as many trailing components of `path` as `pattern` has."""
    return "/".join(path.parts[-1 - pattern.count("/") :])
