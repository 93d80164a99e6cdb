"""From a recipe and its input files to a `ShardGenerator`, whose `plan` is the manifest without shard hashes."""

from collections.abc import Sequence

from pydantic import ValidationError

from ccsn_datagen.catalogs.waveform import Waveform
from ccsn_datagen.config.catalog.families import get_family
from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.injection.base import get_injection_param_specs
from ccsn_datagen.injection.factory import build_injectors
from ccsn_datagen.injection.geometry import load_geometry
from ccsn_datagen.noise import build_noise_source
from ccsn_datagen.pipeline.generate import ShardGenerator
from ccsn_datagen.pipeline.provenance import compute_dataset_id, get_software_versions
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Attribution, Credit, DetectorGeometry, Manifest, Part, Shard, SourceRecord
from ccsn_schema.utils.errors import CcsnError, convert_validation_error

_SHARD_BYTES = 64 * 2**20

_CREDITS = {
    constants.PHENOMENOLOGICAL: (
        "The four components of arXiv:2605.21310, eq. 2-3, with the ranges in the recipe.",
        "The default ranges are ccsn-forge's own, set from numerical catalogues: that paper gives none.",
    ),
    "gengli": ("Lopez et al. 2022, doi:10.1103/PhysRevD.106.023027.", "Blips of LIGO, used in every detector."),
}


def plan_build(
    name: str, recipe: Recipe, container: str = "hdf5", geometry: Sequence[DetectorGeometry] = ()
) -> ShardGenerator:
    """`geometry`, if given, replaces the geometry that the recipe's detector names resolve to on this machine."""
    template = recipe.build_manifest_template(name)
    # Shard boundaries exclude the declared parameters, so that they are the same as in datasets stored without them.
    parts = _split_into_shards(template, recipe.shard_rows, container)
    geometry = geometry or load_geometry(recipe)
    noise = build_noise_source(recipe)
    description = noise.describe_noise()
    injectors, waveforms = build_injectors(recipe, noise.grid, geometry)
    for index, part in enumerate(parts):
        params = get_injection_param_specs(injectors.get(part.name))
        parts[index] = part.model_copy(update={"params": params | description.params})

    settings = {key: value for key, value in recipe.as_json().items() if key not in Attribution.model_fields}
    sources = [SourceRecord.model_validate(waveform, from_attributes=True) for waveform in waveforms]
    dataset_id = compute_dataset_id(name, settings, sources, description.identity, geometry)
    fields = {
        "format_version": constants.FORMAT_VERSIONS[description.kind],
        "id": dataset_id,
        # Score files with one distribution_id are pooled as independent. An empty one is derived from the recipe.
        "distribution_id": "" if description.is_independent_across_seeds else dataset_id,
        "band_hz": recipe.band_hz,
        "noise_source": description.kind,
        "geometry": geometry,
        "recipe": settings,
        "software": get_software_versions(),
        "credits": [*collect_credits(recipe, waveforms), *description.credits],
        "sources": sources,
        "parts": parts,
    }
    try:
        plan = Manifest.model_validate(dict(template) | fields | description.manifest_fields)
    except ValidationError as error:
        raise convert_validation_error(error, f"Recipe '{name}'") from None
    return ShardGenerator(plan, recipe.seed, noise, injectors)


def _split_into_shards(template: Manifest, shard_rows: int | None, container: str) -> list[Part]:
    steps = [shard_rows or max(1, _SHARD_BYTES // template.get_shard_bytes(part, 1)) for part in template.parts]
    if sum(part.rows / step for part, step in zip(template.parts, steps, strict=True)) > constants.MAX_SHARDS:
        raise CcsnError(f"'{template.name}' would have over {constants.MAX_SHARDS:,} shards. Raise shard_rows.")
    parts = []
    for part, step in zip(template.parts, steps, strict=True):
        row_count, suffix = part.rows, constants.SUFFIXES[container]
        shards = [
            Shard(path=f"{part.name}/{index:05d}{suffix}", rows=min(step, row_count - first), sha256=constants.NO_HASH)
            for index, first in enumerate(range(0, row_count, step))
        ]
        parts.append(part.model_copy(update={"shards": shards}))
    return parts


def collect_credits(recipe: Recipe, waveforms: Sequence[Waveform]) -> list[Credit]:
    """Return the credits of the signal families and glitch models that the recipe draws from."""
    selected = {constants.PHENOMENOLOGICAL, *(waveform.family for waveform in waveforms)}
    names = [name for name in recipe.list_used_families() if name in selected]
    if any(part.label == constants.GLITCH and part.glitch.kind == "blip" for part in recipe.resolve_parts()):
        names.append("gengli")
    credits = []
    for name in names:
        family = None if name in _CREDITS and name not in recipe.catalogs else get_family(name, recipe.catalogs)
        credit, caveat = (family.credit, family.caveat) if family else _CREDITS[name]
        credits.append(Credit(family=name, credit=credit, caveat=caveat))
    return credits
