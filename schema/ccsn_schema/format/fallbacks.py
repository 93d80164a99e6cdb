"""Manifest fields that older files do not store, derived from the `recipe` that they do store."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal

_NON_DISTRIBUTION_KEYS = ("seed", "rows", "shard_rows", "description", "inputs_folder", "noise_curves")


def infer_amplitude_prior(recipe: Mapping[str, Any], part_name: str) -> Literal["snr", "distance"]:
    """Return which of `snr` and `distance_kpc` a signal part draws. The part's own setting takes precedence."""
    parts = recipe.get("parts")
    part = parts.get(part_name) if isinstance(parts, dict) else None
    settings = part if isinstance(part, dict) and (part.get("snr") or part.get("distance_kpc")) else recipe
    return "snr" if settings.get("snr") else "distance"


def infer_band_hz(recipe: Mapping[str, Any]) -> tuple[float, float] | None:
    match recipe.get("band_hz"):
        case [int() | float() as low_hz, int() | float() as high_hz]:
            return float(low_hz), float(high_hz)
    return None


def infer_distribution_id(manifest: Mapping[str, Any]) -> str:
    """Hash everything in a dumped manifest but the seed, the size and file paths.

    Input files count by the hashes in `sources` and `noise_curves`. Without a recipe, the dataset's own id counts.
    """
    excluded = ("id", "distribution_id", "attribution", "recipe", "software", "credits", "parts", "rejected")
    inputs = {key: value for key, value in manifest.items() if key not in excluded}
    settings = {key: value for key, value in manifest["recipe"].items() if key not in _NON_DISTRIBUTION_KEYS}
    if isinstance(catalogs := settings.get("catalogs"), dict):
        settings["catalogs"] = {
            family: spec | dict.fromkeys(("files", "credit")) if isinstance(spec, dict) else spec
            for family, spec in catalogs.items()
        }
    parts = [(part["name"], part["label"]) for part in manifest["parts"]]
    content = [inputs, parts, settings or manifest["id"], manifest["software"].get("generator")]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
