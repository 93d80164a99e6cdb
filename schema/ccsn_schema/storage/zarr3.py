"""The Zarr container: one version 3 group, in which every array is a single uncompressed chunk.

Such a chunk is the array's raw bytes. So the metadata is written and compared as plain JSON: an untrusted store
never selects a codec, and a missing chunk is never read as zeros.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic_core import from_json

from ccsn_schema.format.manifest import ArraySpec
from ccsn_schema.storage.file_extent import FileExtent
from ccsn_schema.utils.errors import CcsnError

_GROUPS = ("/zarr.json", "/params/zarr.json")
_SERIES_DIMENSIONS = ("row", "detector", "sample")  # for xarray; the reader does not need them
_IMAGE_DIMENSIONS = ("row", "detector", "bin", "frame")
_GROUP: dict[str, Any] = {"zarr_format": 3, "node_type": "group"}


def _build_metadata(spec: ArraySpec) -> dict[str, Any]:
    """Return the entries of an array's zarr.json that determine how its bytes are decoded."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(spec.shape),
        "data_type": np.dtype(spec.dtype).name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(spec.shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    }


def _get_chunk_suffix(name: str, spec: ArraySpec) -> str:
    return f"/{name}/c" + "/0" * len(spec.shape)


def list_file_suffixes(specs: Mapping[str, ArraySpec]) -> list[str]:
    return [*_GROUPS, *(f"/{name}/zarr.json" for name in specs), *(_get_chunk_suffix(*item) for item in specs.items())]


def locate_arrays(
    files: Mapping[str, FileExtent], specs: Mapping[str, ArraySpec], location: str
) -> dict[str, tuple[str, int]]:
    for name, spec in specs.items():
        try:
            with files[f"/{name}/zarr.json"].open() as stream:
                actual = from_json(stream.read())
        except ValueError as error:
            raise CcsnError(f"{location}: {name}/zarr.json is not valid JSON ({error}).") from None
        for key, expected in _build_metadata(spec).items():
            value = actual.get(key) if isinstance(actual, dict) else None
            if value != expected:
                raise CcsnError(f"{location}: '{name}' has the {key} {str(value)[:200]}, but should have {expected}.")
    return {name: (_get_chunk_suffix(name, spec), 0) for name, spec in specs.items()}


def encode_files(specs: Mapping[str, ArraySpec], data: Mapping[str, memoryview]) -> dict[str, list[memoryview]]:
    documents = dict.fromkeys(_GROUPS, _GROUP)
    for name, spec in specs.items():
        dimensions = _IMAGE_DIMENSIONS if name == "spectrogram" else _SERIES_DIMENSIONS[: len(spec.shape)]
        documents[f"/{name}/zarr.json"] = _build_metadata(spec) | {"fill_value": 0, "dimension_names": dimensions}
    encoded = {suffix: [memoryview(json.dumps(document).encode())] for suffix, document in documents.items()}
    return encoded | {_get_chunk_suffix(name, spec): [data[name]] for name, spec in specs.items()}
