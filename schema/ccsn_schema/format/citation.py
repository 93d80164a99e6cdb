"""A dataset's metadata in the Citation File Format 1.2 and in MLCommons Croissant 1.0."""

import json
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import yaml

from ccsn_schema.format.manifest import Manifest

CITATION_FILE = "CITATION.cff"
CROISSANT_FILE = "croissant.json"

_MEDIA_TYPES = {".h5": "application/x-hdf5", ".json": "application/json", ".md": "text/markdown"}
_CROISSANT_TERMS = (
    *("citeAs", "column", "equivalentProperty", "extract", "field", "fileObject", "fileProperty", "fileSet", "format"),
    *("includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet", "references"),
    *("regex", "repeated", "replace", "samplingRate", "separator", "source", "subField", "transform"),
)
_CROISSANT_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _CROISSANT_TERMS},
}


def render_citation_file(manifest: Manifest) -> bytes:
    """An author written as "Family, Given" is a person; any other is an entity."""
    attribution = manifest.attribution
    authors = [
        {"family-names": family.strip(), "given-names": given.strip()} if given.strip() else {"name": author}
        for author in attribution.authors or ["anonymous"]
        for family, _, given in [author.partition(",")]
    ]
    request = f"cite {attribution.citation}" if attribution.citation else "cite it as below"
    document = {
        "cff-version": "1.2.0",
        "type": "dataset",
        "message": f"If you use this dataset, {request.rstrip('.')}. Also cite the sources that README.md credits.",
        "title": manifest.name,
        "abstract": _describe_dataset(manifest),
        "authors": authors,
        "version": manifest.id,
        "license": attribution.license,
        "doi": attribution.doi,
    }
    return yaml.safe_dump(_omit_empty(document), sort_keys=False, allow_unicode=True, encoding="utf-8")


def render_croissant(manifest: Manifest, files: Mapping[str, tuple[str, int]]) -> bytes:
    """`files` maps each file's path, relative to the dataset, to its SHA-256 hash and its size in bytes."""
    attribution = manifest.attribution
    document = {
        "@context": _CROISSANT_CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": manifest.name,
        "description": _describe_dataset(manifest),
        "identifier": manifest.id,
        "creator": [
            {"@type": "sc:Person" if "," in name else "sc:Organization", "name": name} for name in attribution.authors
        ],
        "license": attribution.license and f"https://spdx.org/licenses/{attribution.license}.html",
        "url": attribution.doi and f"https://doi.org/{attribution.doi}",
        "citeAs": attribution.citation,
        "distribution": [
            {
                "@type": "cr:FileObject",
                "@id": path,
                "name": path,
                "contentUrl": path,
                "contentSize": f"{size_bytes} B",
                "encodingFormat": _MEDIA_TYPES.get(PurePosixPath(path).suffix, "application/octet-stream"),
                "sha256": sha256,
            }
            for path, (sha256, size_bytes) in files.items()
        ],
    }
    return json.dumps(_omit_empty(document), indent=1).encode()


def _describe_dataset(manifest: Manifest) -> str:
    return (
        f"{manifest.recipe.get('description', '')} Whitened gravitational-wave data from ccsn-forge: {manifest.rows:,} "
        f"rows of {manifest.samples:,} samples at {manifest.sample_rate_hz:g} Hz from {', '.join(manifest.detectors)}, "
        f"in {'recorded' if manifest.noise_source == 'recorded' else 'simulated'} noise."
    ).strip()


def _omit_empty(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if value}
