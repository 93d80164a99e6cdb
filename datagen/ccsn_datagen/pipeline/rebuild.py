"""Regenerating a dataset from its manifest, and comparing the result with the original."""

import glob
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from ccsn_datagen.catalogs.store import list_downloadable_families
from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.pipeline.generate import ShardGenerator
from ccsn_datagen.pipeline.plan import plan_build
from ccsn_schema.dataset.card import get_container_name
from ccsn_schema.dataset.reader import Dataset
from ccsn_schema.format.manifest import Manifest
from ccsn_schema.utils.errors import CcsnError, convert_validation_error


def plan_rebuild(manifest: Manifest, inputs_directory: Path | None = None) -> ShardGenerator:
    """`inputs_directory` replaces the original recipe file's directory, if the user's input files have moved."""
    try:
        recipe = Recipe.model_validate(manifest.recipe)
    except ValidationError as error:
        raise convert_validation_error(error, f"The recipe of '{manifest.name}' cannot be built") from None
    if inputs_directory:
        recipe = _relocate_inputs(recipe, str(inputs_directory.resolve()))
    generator = plan_build(manifest.name, recipe, get_container_name(manifest), manifest.geometry)
    _check_inputs(manifest, generator.plan, recipe)
    # Store the same parameters as the original, so that the shard hashes are comparable.
    params = {part.name: part.params for part in manifest.parts}
    parts = [part.model_copy(update={"params": params.get(part.name, {})}) for part in generator.plan.parts]
    return replace(
        generator, plan=generator.plan.model_copy(update={"parts": parts, "attribution": manifest.attribution})
    )


def _relocate_inputs(recipe: Recipe, directory: str) -> Recipe:
    old_directory = recipe.inputs_folder or directory

    def move_path(path: str | None) -> str | None:
        return path and path.replace(old_directory, directory, 1)

    def move_pattern(pattern: str) -> str:
        return pattern.replace(glob.escape(old_directory), glob.escape(directory), 1)

    catalogs = {name: s.model_copy(update={"files": move_pattern(s.files)}) for name, s in recipe.catalogs.items()}
    curves = {name: s.model_copy(update={"file": move_path(s.file)}) for name, s in recipe.noise_curves.items()}
    if noise := recipe.recorded_noise:
        files, veto = list(map(move_pattern, noise.files)), list(map(move_path, noise.veto))
        noise = noise.model_copy(update={"files": files, "veto": veto, "segments": move_path(noise.segments)})
    moved = {"catalogs": catalogs, "noise_curves": curves, "recorded_noise": noise, "inputs_folder": directory}
    return recipe.model_copy(update=moved)


def _check_inputs(original: Manifest, plan: Manifest, recipe: Recipe) -> None:
    if changed := sorted({name for name, _ in _list_input_hashes(original) ^ _list_input_hashes(plan)}):
        # Pinned files are verified by hash, so only a different split can change which of them a recipe selects.
        if all(
            name.partition("/")[0] in set(list_downloadable_families()) - recipe.catalogs.keys() for name in changed
        ):
            raise CcsnError(
                f"'{original.name}' cannot be rebuilt: it was built with an earlier train-test split, which put "
                f"near-duplicates and single-simulation families on both sides ({len(changed)} waveforms have changed "
                "side). Build the training and test datasets again with `datagen build`, and retrain."
            )
        raise CcsnError(
            f"These inputs are changed, missing or new, by their hashes in the manifest: {', '.join(changed[:10])}. "
            "Restore the original files, or give their directory with --inputs."
        )
    if original.noise_blocks and original.id != plan.id:
        raise CcsnError(
            f"The strain of '{original.name}' now gives other GPS intervals than when it was built. Restore the "
            f"original veto and segment lists, and use ccsn-forge {original.software.get('ccsn-forge')}."
        )


def _list_input_hashes(manifest: Manifest) -> set[tuple[str, str | None]]:
    return {
        *((f"{source.family}/{source.name}", source.sha256) for source in manifest.sources),
        *((f"the noise curve of {name}", curve.sha256) for curve in manifest.noise_curves for name in curve.detectors),
        *((file.name, file.sha256) for file in manifest.strain_files),
    }


def check_identical(original: Dataset, rebuilt: Dataset) -> None:
    """Shards with equal hashes are equal. The others are compared by value, since a container's bytes may change."""
    summary = f"{rebuilt.store.location} is built, but differs from {original.store.location}"
    if [(s.path, s.rows) for _, s in original.shards] != [(s.path, s.rows) for _, s in rebuilt.shards]:
        raise CcsnError(f"{summary}: it has other shards.")
    differences = []
    for index, ((part, old), (_, new)) in enumerate(zip(original.shards, rebuilt.shards, strict=True)):
        if old.sha256 != new.sha256:
            try:
                expected = original.read_shard(index)
            except CcsnError as error:
                raise CcsnError(f"{summary} in a hash, and the values cannot be compared: {error}") from None
            actual = rebuilt.read_shard(index)
            if not all(np.array_equal(expected[name], actual[name], equal_nan=True) for name in actual):
                differences.append(max(np.abs(expected[name] - actual[name]).max() for name in part.arrays))
    if differences:
        before, after = original.manifest.software, rebuilt.manifest.software
        versions = ((name, before.get(name, "unused"), after.get(name, "unused")) for name in before | after)
        changed = [f"{name} {old} -> {new}" for name, old, new in versions if old != new]
        raise CcsnError(
            f"{summary} in {len(differences)} of {len(original.shards)} shards, by at most {max(differences):.2g} "
            "(noise has unit variance). Changed software: "
            f"{', '.join(changed) or 'none, but processors can round differently'}."
        )
