"""Unique labels for a report's models and datasets, and what distinguishes those with the same name."""

import json
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from ccsn_schema.format.model_identity import ModelIdentity
from ccsn_schema.utils.errors import CcsnError

MAX_MODELS = 20


def assign_labels(entries: Mapping[Hashable, tuple[str, str]]) -> dict[Hashable, str]:
    """Label each (name, qualifier) by its name. Equal names get their qualifier, and then a number."""
    name_counts = Counter(name for name, _ in entries.values())
    labels: dict[Hashable, str] = {}
    for key, (name, qualifier) in entries.items():
        label = stem = f"{name} ({qualifier})" if name_counts[name] > 1 and qualifier else name
        number = 1
        while label in labels.values():
            number += 1
            label = f"{stem} #{number}"
        labels[key] = label
    return labels


def assign_model_labels(models: Mapping[Hashable, tuple[str, ModelIdentity]]) -> dict[Hashable, str]:
    """Label each (name, identity). The qualifier is the start of the id, and the scoring revision where it differs."""
    if len(models) > MAX_MODELS:
        raise CcsnError(f"The inputs hold {len(models)} models; one report compares at most {MAX_MODELS}. Split them.")

    def get_qualifier(name: str, identity: ModelIdentity) -> str:
        revisions = {other.scoring_revision for other_name, other in models.values() if other_name == name}
        revision = f"revision {identity.scoring_revision}" if len(revisions) > 1 else ""
        return ", ".join(filter(None, [identity.id[:6], revision]))

    return assign_labels({key: (name, get_qualifier(name, identity)) for key, (name, identity) in models.items()})


def find_differences(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, str]]:
    """Return, for each label, its settings that are not the same under every label, as JSON text by dotted key."""
    flattened = {label: _flatten(nested) for label, nested in settings.items()}
    keys = sorted({key for each in flattened.values() for key in each})
    differing = [key for key in keys if len({each.get(key, "null") for each in flattened.values()}) > 1]
    return {label: {key: each.get(key, "null") for key in differing} for label, each in flattened.items()}


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flattened: dict[str, str] = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flattened |= _flatten(value, f"{prefix}{key}.")
        else:
            flattened[f"{prefix}{key}"] = json.dumps(value, ensure_ascii=False)
    return flattened
