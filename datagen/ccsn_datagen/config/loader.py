"""The registry of named recipes: the built-in file, a user's file, and overrides from the command line.

A recipe is resolved in this order: parse (`strict_yaml`); normalize, resolve paths and merge (`layers`); validate
(`recipe`); reject settings without effect (`effects`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from ccsn_datagen.config.base import ConfigModel
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_datagen.config.detectors import InterferometerSpec
from ccsn_datagen.config.effects import (
    KeyPath,
    check_effects,
    check_removed_parts,
    find_changed_keys,
    is_structural_layer,
)
from ccsn_datagen.config.layers import (
    Layer,
    complete_settings,
    merge_layer,
    normalize_keys,
    prepare_layer,
    resolve_paths,
)
from ccsn_datagen.config.recipe import Recipe
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Name
from ccsn_schema.utils import strict_yaml
from ccsn_schema.utils.errors import CcsnError, convert_validation_error, format_suggestion
from ccsn_schema.utils.files import check_size

_MAX_INHERITANCE_DEPTH = 100
_MAX_KEY_DEPTH = 10


class _RecipeFile(ConfigModel):
    catalogs: dict[Name, Layer] | None = None
    interferometers: dict[Name, InterferometerSpec] | None = None
    datasets: dict[Name, Layer | None] | None = None


@dataclass(frozen=True)
class RecipeRegistry:
    defaults: Layer
    datasets: dict[str, Layer]
    catalogs: dict[str, CatalogSpec]
    directory: Path  # That of the user's file, or the working directory.

    def resolve_recipe(self, name: str, overrides: Sequence[tuple[str, Any]] = ()) -> Recipe:
        """Return the recipe `name` with each (dotted key, value) of `overrides` applied."""
        settings = self.defaults
        changed_keys: list[KeyPath] = []
        # Each step is a list of (layer, key depth) that the user wrote together.
        steps = [[(layer, 1)] for layer in self._list_layers(name)]
        steps.append([_build_override_layer(key, value) for key, value in overrides])
        for step in steps:
            if any(is_structural_layer(layer) for layer, _ in step):
                changed_keys = []
            for layer, key_depth in step:
                _check_dataset_keys(layer, name)
                if key_depth > 1:
                    check_removed_parts(settings, layer, name)
                if not layer.keys() >= self.defaults.keys() - {"interferometers"}:  # The output of `datagen show`.
                    changed_keys += find_changed_keys(settings, layer)
                settings = merge_layer(settings, layer, key_depth)
        recipe = _validate(Recipe, complete_settings(settings) | {"catalogs": self.catalogs}, f"Recipe '{name}'")
        check_effects(recipe, changed_keys, name)
        return self._remove_unused_inputs(recipe)

    def _list_layers(self, name: str) -> list[Layer]:
        """Return the layers of the recipe `name`, from its most distant ancestor to its own."""
        names: list[str] = []
        layers: list[Layer] = []
        ancestor: str | None = name
        while ancestor is not None:
            if ancestor not in self.datasets:
                context = f", which '{names[-1]}' extends" if names else ""
                suggestion = format_suggestion(ancestor, self.datasets)
                raise CcsnError(f"There is no recipe '{ancestor}'{context}. {suggestion}")
            if ancestor in names or len(names) > _MAX_INHERITANCE_DEPTH:
                raise CcsnError(
                    f"`extends` forms a cycle, or a chain of over {_MAX_INHERITANCE_DEPTH} recipes: "
                    f"{name} -> ... -> {ancestor}."
                )
            names.append(ancestor)
            layers.insert(0, {"description": "", "doi": None} | self.datasets[ancestor])
            parent = layers[0].pop("extends", None)
            ancestor = None if parent is None else str(parent)
        return layers

    def _remove_unused_inputs(self, recipe: Recipe) -> Recipe:
        """Keep only the catalogues, curves and interferometers that the recipe uses, since they enter its id."""
        catalogs = {family: self.catalogs[family] for family in recipe.list_used_families() if family in self.catalogs}
        curves = {} if recipe.recorded_noise else {name: recipe.noise_curves[name] for name in recipe.detectors}
        interferometers = {name: spec for name, spec in recipe.interferometers.items() if name in recipe.detectors}
        has_input_files = catalogs or recipe.recorded_noise or any(curve.file for curve in curves.values())
        return recipe.model_copy(
            update={
                "catalogs": catalogs,
                "noise_curves": curves,
                "interferometers": interferometers,
                "inputs_folder": str(self.directory) if has_input_files else None,
            }
        )


def load_registry(path: Path | None = None) -> RecipeRegistry:
    """Return the built-in recipes, and those of the user's file at `path`."""
    built_in = yaml.load(files("ccsn_datagen").joinpath("datasets.yaml").read_bytes(), yaml.CSafeLoader)
    directory = path.parent.resolve() if path else Path.cwd()
    user_file = _read_recipe_file(path) if path else _RecipeFile.model_construct()
    user_datasets = user_file.datasets or {}
    if name := min(built_in["datasets"].keys() & user_datasets, default=None):
        raise CcsnError(f"{path}: '{name}' is a built-in recipe. Choose another name, with `extends: {name}`.")
    interferometers = {name: spec.model_dump() for name, spec in (user_file.interferometers or {}).items()}
    return RecipeRegistry(
        prepare_layer(built_in["defaults"], directory)
        | {"interferometers": built_in["interferometers"] | interferometers},
        {name: prepare_layer(layer or {}, directory) for name, layer in (built_in["datasets"] | user_datasets).items()},
        {name: _validate_catalog(name, entry, directory) for name, entry in (user_file.catalogs or {}).items()},
        directory,
    )


def parse_override(text: str) -> tuple[str, Any]:
    """Split the text of a `--set` option into its dotted key and its parsed YAML value."""
    key, separator, value = text.partition("=")
    if not separator:
        raise CcsnError(f"--set {text}: expected KEY=VALUE, such as min_snr=8.")
    return key.strip(), strict_yaml.load_yaml(value, f"--set {key}")


def _build_override_layer(dotted_key: str, value: Any) -> tuple[Layer, int]:
    """Return the layer of one override, and its key's depth. Its paths are relative to the working directory."""
    keys = dotted_key.split(".", _MAX_KEY_DEPTH)
    nested = reduce(lambda inner, key: {key: inner}, reversed(keys), value)
    return prepare_layer(normalize_keys(nested), Path.cwd()), len(keys)


def _read_recipe_file(path: Path) -> _RecipeFile:
    if not path.is_file():
        raise CcsnError(f"There is no recipe file {path}.")
    check_size(path.stat().st_size, strict_yaml.MAX_BYTES, str(path))
    document = strict_yaml.load_yaml(path.read_bytes(), str(path))
    if not isinstance(document, dict):
        raise CcsnError(f"{path} should hold a mapping with `datasets:`, `catalogs:` or `interferometers:`.")
    return _validate(_RecipeFile, normalize_keys(document), str(path))


def _validate_catalog(name: str, entry: Layer, directory: Path) -> CatalogSpec:
    if name == constants.PHENOMENOLOGICAL:
        raise CcsnError(f"A catalogue cannot be called '{name}': that is the built-in source.")
    return _validate(CatalogSpec, resolve_paths(entry, directory, patterns=["files"]), f"Catalogue '{name}'")


def _check_dataset_keys(layer: Layer, name: str) -> None:
    for key in ("catalogs", "inputs_folder"):
        if layer.get(key):
            raise CcsnError(f"Recipe '{name}': '{key}' is not a dataset's key. Put `catalogs:` beside `datasets:`.")


def _validate[Model: BaseModel](model: type[Model], settings: Layer, location: str) -> Model:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        raise convert_validation_error(error, location) from None
