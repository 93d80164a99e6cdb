"""Detection of settings that a user changed but that cannot affect the dataset."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from ccsn_datagen.config.layers import Layer
from ccsn_datagen.config.parts import PartOverrides, ResolvedPart
from ccsn_datagen.config.phenomenological import PhenomenologicalPrior
from ccsn_datagen.config.priors import Prior
from ccsn_datagen.config.recipe import Recipe
from ccsn_schema.format import constants
from ccsn_schema.utils.errors import CcsnError, format_suggestion

KeyPath = tuple[str, ...]

# Changing one of these keys can deliberately leave an inherited setting unused.
_STRUCTURAL_KEYS = {"parts", "families", "split", "detectors", "recorded_noise"}
_NESTED_STRUCTURAL_KEYS = {"mix", "probability", "kind"}  # Within `phenomenological` and `glitch`.

_GENGLI_KEYS = ("model", "alpha", "f_high_hz")
_AMPLITUDE_KEYS = ("distance_kpc", "snr")
_SIGNAL_KEYS = (*_AMPLITUDE_KEYS, "families", "min_snr", "own_delays", "start_s", "gps_time")


def find_changed_keys(base: Mapping[str, object], layer: Layer) -> Iterator[KeyPath]:
    """Yield the path of every value in `layer` that differs from the inherited one."""
    for key, value in layer.items():
        inherited = base.get(key)
        if isinstance(value, Mapping):
            changed = find_changed_keys(inherited if isinstance(inherited, Mapping) else {}, dict(value))
            yield from ((key, *path) for path in changed)
        elif value != inherited and str(value).lower() != inherited:
            yield (key,)


def is_structural_layer(layer: Layer) -> bool:
    """Whether `layer` sets a key that decides which other settings are used."""
    nested_paths = find_changed_keys({}, {key: layer.get(key) for key in ("phenomenological", "glitch")})
    return bool(_STRUCTURAL_KEYS & layer.keys()) or any(_NESTED_STRUCTURAL_KEYS & {*path} for path in nested_paths)


def check_removed_parts(base: Layer, layer: Layer, name: str) -> None:
    """Reject an override that sets the share of a part to 0 if `base` has no such part."""
    parts = base["parts"] if isinstance(base["parts"], Mapping) else {}
    for part_name, part in layer.get("parts", {}).items():
        if part.get("share") == 0 and part_name not in parts:
            raise CcsnError(f"Recipe '{name}' has no part '{part_name}'. {format_suggestion(part_name, parts)}")


def check_effects(recipe: Recipe, changed_keys: list[KeyPath], name: str) -> None:
    """Reject a changed setting that no part uses, rather than build a dataset that ignores it."""
    parts = {part.name: part for part in recipe.resolve_parts()}
    for key, *subkeys in changed_keys:
        if key == "parts" and subkeys[1:] and subkeys[0] in parts:
            cause = _explain_unused_key(subkeys[1:], [parts[subkeys[0]]], "the part holds no")
        else:
            cause = _explain_unused_recipe_key(recipe, key, subkeys, list(parts.values()))
        if cause:
            path = ".".join(subkey for subkey in (key, *subkeys) if subkey not in Prior.model_fields)
            raise CcsnError(f"Recipe '{name}': '{path}' would have no effect, because {cause}.")
        if key == "families" and (unused := set(recipe.families) - set(recipe.list_used_families())):
            raise CcsnError(
                f"Recipe '{name}': the family '{min(unused)}' would have no effect, because no part draws from it. "
                "Remove it from families, or add a part of its class."
            )


def check_snr_priors(recipe: Recipe, name: str) -> None:
    """Reject an `snr` prior that `min_snr`, which is usually inherited, would truncate."""
    for part in recipe.resolve_parts():
        if part.is_signal and part.amplitude_prior == "snr" and (low := part.amplitude.bounds[0]) < part.min_snr:
            raise CcsnError(
                f"Recipe '{name}': the snr prior of part '{part.name}' starts at {low:g}, but min_snr = "
                f"{part.min_snr:g} would reject every draw below {part.min_snr:g}. Set min_snr to 0, or narrow snr."
            )


def _explain_unused_recipe_key(recipe: Recipe, key: str, subkeys: list[str], parts: list[ResolvedPart]) -> str | None:
    if recipe.recorded_noise:
        if key in ("noise_curves", "gps_time"):
            return "recorded_noise replaces it"
        if key == "split" or (key == "test_share" and recipe.split != "all"):
            return None
        if key == "recorded_noise" and subkeys == ["guard_s"] and recipe.split == "all":
            return "split is all"
    if key in ("noise_curves", "interferometers") and subkeys and subkeys[0] in getattr(recipe, key):
        return None if subkeys[0] in recipe.detectors else f"'{subkeys[0]}' is not in detectors"
    path = [key, *subkeys]
    if cause := _explain_unused_key(path, parts, "no part holds"):
        return cause
    inheriting = parts
    if key in PartOverrides.model_fields:
        overriding_keys = _AMPLITUDE_KEYS if key in _AMPLITUDE_KEYS else (key,)
        inheriting = [p for p in parts if all(getattr(recipe.parts[p.name], k) is None for k in overriding_keys)]
    elif key in ("phenomenological", "glitch"):
        get_value = attrgetter(".".join(subkey for subkey in path if subkey not in Prior.model_fields))
        inheriting = [part for part in parts if get_value(part) == get_value(recipe)]
    if not inheriting or _explain_unused_key(path, inheriting, ""):
        return f"every part that uses it sets its own. Change parts.NAME.{key} instead"
    return None


def _explain_unused_key(path: Sequence[str], parts: list[ResolvedPart], prefix: str) -> str | None:
    """Return `prefix` and the kind of row that the key at `path` applies to, if none of `parts` holds such rows."""
    key, *subkeys = path
    if key in _SIGNAL_KEYS:
        content, is_used = "supernovae", any(part.is_signal for part in parts)
    elif key in ("split", "keep_s", "simulations"):
        content, is_used = "catalogue waveforms", any(part.catalog_families for part in parts)
    elif key == "test_share":
        content = "catalogue waveforms with split: train or test"
        is_used = any(part.catalog_families and part.split != "all" for part in parts)
    elif key == "phenomenological":
        priors = [part.phenomenological for part in parts if constants.PHENOMENOLOGICAL in part.families]
        content = "phenomenological signals" + " with that component (see mix and sasi.probability)" * bool(priors)
        is_used = any(_is_component_drawn(prior, subkeys) for prior in priors)
    elif key == "glitch":
        kinds = {part.glitch.kind for part in parts if part.label == constants.GLITCH}
        is_for_blips = bool(subkeys) and subkeys[0] in _GENGLI_KEYS
        content, is_used = ("blip glitches", "blip" in kinds) if is_for_blips else ("glitches", bool(kinds))
    elif key == "amplitude_scale":
        content, is_used = "injections", any(part.label != constants.NOISE for part in parts)
    else:
        return None
    return None if is_used else f"{prefix} {content}"


def _is_component_drawn(prior: PhenomenologicalPrior, path: Sequence[str]) -> bool:
    """Whether any waveform has the component to which the key at `path` within `prior` belongs."""
    match path:
        case [] | ["mix", *_]:
            return True
        case ["bounce", *_]:
            return prior.mix.no_bounce < 1
        case ["sasi", key, *_] if key != "probability":
            return prior.mix.bounce_only < 1 and prior.sasi.probability > 0
    return prior.mix.bounce_only < 1
