"""Unvalidated recipe settings. A layer is the defaults, one entry under `datasets:`, or one `--set` option.

Each layer is normalized and has its paths resolved before it is merged over the layers that it extends.
"""

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ccsn_datagen.config.detectors import CurveSpec

Layer = dict[str, Any]

# The keys of these mappings are user-chosen names, and keep their letter case.
_NAMED_MAPPINGS = {"datasets", "catalogs", "interferometers", "simulations", "parts", "noise_curves"}
_REPLACED_KEYS = ("parts", "noise_curves")
# Setting one key of a set removes the inherited values of the others.
_EXCLUSIVE_KEYS = ({"distance_kpc", "snr"}, {"files", "gwosc"}, {"uniform", "log_uniform", "either"})


def normalize_keys(value: Any, *, has_named_keys: bool = False) -> Any:
    """Return `value` with every key of its nested mappings as a string, in lower case unless it is a name."""
    if isinstance(value, list):
        return [normalize_keys(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if has_named_keys:
        return {str(name): normalize_keys(item) for name, item in value.items()}
    normalized = {}
    for written_key, item in value.items():
        key = str(written_key).lower()
        is_named = key in _NAMED_MAPPINGS and not (key == "noise_curves" and _is_single_curve(item))
        normalized[key] = normalize_keys(item, has_named_keys=is_named)
    return normalized


def prepare_layer(layer: Layer, directory: Path) -> Layer:
    """Expand the short forms in a layer with normalized keys, and resolve its paths against `directory`."""
    layer = dict(layer)
    if isinstance(parts := layer.get("parts"), Mapping):
        layer["parts"] = {name: part if isinstance(part, Mapping) else {"share": part} for name, part in parts.items()}
    if "noise_curves" in layer:
        curves = layer["noise_curves"]
        layer["noise_curves"] = (
            resolve_paths(curves, directory, paths=["file"])
            if _is_single_curve(curves)
            else {detector: resolve_paths(curve, directory, paths=["file"]) for detector, curve in curves.items()}
        )
    if "recorded_noise" in layer:
        layer["recorded_noise"] = resolve_paths(
            layer["recorded_noise"], directory, paths=["veto", "segments"], patterns=["files"]
        )
    return layer


def resolve_paths(settings: Any, directory: Path, *, paths: Sequence[str] = (), patterns: Sequence[str] = ()) -> Any:
    """Make absolute the values of the keys in `paths` and `patterns` (globs). Invalid values are left to validation."""

    def resolve_value(value: Any, prefix: str) -> Any:
        if isinstance(value, list):
            return [resolve_value(item, prefix) for item in value]
        if type(value) not in (str, int, float) or value == "":
            return value
        return str(Path(prefix, os.path.expanduser(str(value))))  # noqa: PTH111 (pathlib raises for an unknown user)

    if not isinstance(settings, Mapping):
        return settings
    prefixes = dict.fromkeys(paths, str(directory)) | dict.fromkeys(patterns, glob.escape(str(directory)))
    return {key: resolve_value(value, prefixes[key]) if key in prefixes else value for key, value in settings.items()}


def merge_settings(base: Any, layer: Any) -> Any:
    """Merge nested mappings key by key. Any other value in `layer` replaces that in `base`."""
    if not (isinstance(base, Mapping) and isinstance(layer, Mapping)):
        return layer
    removed_keys = {key for keys in _EXCLUSIVE_KEYS if any(layer.get(k) is not None for k in keys) for key in keys}
    inherited = {key: value for key, value in base.items() if key not in removed_keys}
    return inherited | {key: merge_settings(base.get(key), value) for key, value in layer.items()}


def merge_layer(base: Layer, layer: Layer, key_depth: int = 1) -> Layer:
    """Merge `layer` over `base`. `key_depth` is the number of components in the dotted key of a `--set` option.

    `parts` and `noise_curves` are replaced whole, unless a dotted key addresses something inside them.
    """
    replaced = {key: layer[key] for key in _REPLACED_KEYS if key in layer and key_depth == 1}
    if "noise_curves" in layer and not replaced and not _is_single_curve(layer["noise_curves"]):
        base = base | {"noise_curves": _get_curves_by_detector(base)}
    return merge_settings(base, layer) | replaced


def complete_settings(settings: Layer) -> Layer:
    """Expand the short forms that depend on other keys, once every layer is merged."""
    completed = settings | {"noise_curves": _get_curves_by_detector(settings)}
    if isinstance(parts := settings["parts"], Mapping):
        completed["parts"] = {
            name: {"label": name, **part}
            | {key: merge_settings(settings[key], part[key]) for key in ("phenomenological", "glitch") if key in part}
            for name, part in parts.items()
            if part.get("share") != 0 or part["share"] is False
        }
    return completed


def _is_single_curve(curves: Any) -> bool:
    """Whether `curves` is one curve for all detectors, as opposed to a mapping from detector to curve."""
    return not isinstance(curves, Mapping) or any(str(key).lower() in CurveSpec.model_fields for key in curves)


def _get_curves_by_detector(settings: Layer) -> Any:
    curves, detectors = settings["noise_curves"], settings["detectors"]
    if not _is_single_curve(curves):
        return curves
    return dict.fromkeys(map(str, detectors), curves) if isinstance(detectors, list) and curves is not None else {}
