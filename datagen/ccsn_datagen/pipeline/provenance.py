"""The dataset id, and the versions of the software that generates a dataset."""

import hashlib
import json
import platform
from collections.abc import Sequence
from typing import Any

from ccsn_datagen.injection.geometry import compute_geometry_fingerprint
from ccsn_datagen.utils.libraries import get_installed_versions
from ccsn_schema.format.manifest import DetectorGeometry, SourceRecord

# Increment this whenever a recipe would give other arrays than before, so that old and new shards never mix.
GENERATOR_REVISION = 2

_LIBRARIES = ("numpy", "scipy", "ducc0", "numba", "h5py", "pycbc", "lalsuite", "bilby", "gengli", "torch")
_SOURCE_ID_FIELDS = {"name", "family", "simulation", "mechanism", "sha256"}

# The LAL geometry that a detector name stands for in a dataset id. Any other geometry is hashed explicitly.
_DEFAULT_GEOMETRY_FINGERPRINTS = {
    "E1": "303aaf5b25ec223b",
    "E2": "6a8d4ddf4aa3907c",
    "E3": "91af31d33936f085",
    "H1": "35e4933df9bc4e55",
    "L1": "4bb919f65096b268",
    "V1": "6c6269a9d633a4e3",
    "K1": "26566b459a4b116a",
}


def get_software_versions() -> dict[str, str]:
    """Return the installed versions that can change a shard's bytes."""
    from ccsn_schema import __version__

    python = ".".join(platform.python_version_tuple()[:2])
    own = {"ccsn-forge": __version__, "generator": str(GENERATOR_REVISION), "python": python}
    return own | get_installed_versions(*_LIBRARIES)


def compute_dataset_id(
    name: str,
    recipe: dict[str, Any],
    sources: Sequence[SourceRecord],
    noise_identity: list[Any],
    geometry: Sequence[DetectorGeometry],
) -> str:
    """Hash everything that determines the arrays. Input files count by their content, not by their paths."""
    excluded = ("description", "inputs_folder", "noise_curves", "recorded_noise")
    settings = {key: value for key, value in recipe.items() if key not in excluded}
    settings["catalogs"] = {
        family: {key: value for key, value in spec.items() if key not in ("files", "credit")}
        for family, spec in recipe["catalogs"].items()
    }
    source_fields = [source.model_dump(include=_SOURCE_ID_FIELDS) for source in sources]
    # The part names are listed because their order matters, and sort_keys discards it.
    content = [GENERATOR_REVISION, name, settings, list(recipe["parts"]), source_fields, noise_identity]
    for detector in geometry:
        fingerprint = compute_geometry_fingerprint(detector)
        if fingerprint != _DEFAULT_GEOMETRY_FINGERPRINTS.get(detector.name):
            content.append([detector.name, fingerprint])
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
