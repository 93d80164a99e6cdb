"""A family's waveforms, prepared once and then cached by content."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ccsn_datagen.catalogs.groups import get_group
from ccsn_datagen.catalogs.names import derive_waveform_names, find_simulation, parse_labels
from ccsn_datagen.catalogs.store import fetch_family_files, get_catalog_directory, list_pinned_files
from ccsn_datagen.catalogs.waveform import WIDEBAND_RATE_HZ, CropSettings, Waveform
from ccsn_datagen.config.catalog.families import Family, get_family
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_datagen.utils.cache import Arrays, load_cached_arrays
from ccsn_schema.utils.console import escape_control_characters, show_progress
from ccsn_schema.utils.errors import CcsnError

# Increment this whenever a change to the readers or to `preparation` changes a cached array, record or check.
CACHE_REVISION = 1

_log = logging.getLogger(__name__)
_MAX_WARNINGS = 10


def load_family(name: str, declared: Mapping[str, CatalogSpec], crop: CropSettings) -> list[Waveform]:
    """Return every waveform of a built-in or declared family, in the order of its files' names.

    Data discarded from a user's files is logged as a warning, whether or not the result comes from the cache.
    """
    family = get_family(name, declared)
    spec = declared.get(name) or _build_builtin_spec(name, family)
    files = fetch_family_files(name, declared)
    paths, hashes = list(files), list(files.values())
    names = derive_waveform_names(paths)
    simulations = [find_simulation(path, stem, spec) for path, stem in zip(paths, names, strict=True)]
    records = wideband_records = _load_records(name, files, family.container, spec, crop)
    if crop.sample_rate_hz < WIDEBAND_RATE_HZ:
        wideband_crop = replace(crop, sample_rate_hz=WIDEBAND_RATE_HZ)
        wideband_records = _load_records(name, files, family.container, spec, wideband_crop)

    waveforms, warnings = [], []
    first_name_by_hash: dict[str, str] = {}
    for record, wideband_record in zip(records, wideband_records, strict=True):
        index = record["file"]
        waveform_name = record["entry"] or names[index]
        warnings += [f"{waveform_name}: {warning}" for warning in record["warnings"]]
        if "basis" not in record:
            continue
        # Without `simulations`, copies of one file count as one simulation.
        simulation = (
            record["entry"] or simulations[index] or first_name_by_hash.setdefault(hashes[index], waveform_name)
        )
        if spec.simulations is None and simulation != waveform_name:
            warnings.append(f"{waveform_name}: identical to {simulation}, so the two count as one simulation")
        waveforms.append(
            Waveform(
                name=waveform_name,
                family=name,
                simulation=simulation,
                group=get_group(name, simulation, declared),
                labels=parse_labels(paths[index], waveform_name, spec, family),
                mechanism=spec.mechanism,
                sha256=hashes[index],
                content_id=f"{hashes[index]}:{record['entry'] or spec.hdf5}",
                kind=spec.kind,
                basis=record["basis"],
                wideband_basis=wideband_record["basis"],
                notes=tuple(record["notes"]),
                warnings=tuple(record["warnings"]),
                duration_s=record["duration_s"],
                bounce_s=record["bounce_s"],
                steps_s=tuple(record["steps_s"]),
            )
        )
    if name in declared or not list_pinned_files(name):
        _log_warnings(name, warnings)
    return waveforms


def _build_builtin_spec(name: str, family: Family) -> CatalogSpec:
    if family.layout is None:
        raise CcsnError(
            f"The layout of '{name}' is unknown, and is never guessed. Get the files from {family.source}, look at "
            f"one, and declare them in a recipe file (--recipes):\n"
            f"catalogs:\n  {name}:\n    files: {get_catalog_directory() / name / '*'}\n"
            f"    mechanism: {family.mechanism}\n"
            "    columns: [...]     # time, hplus, hcross or skip, in the file's order\n"
            "    time_unit: ...     # s or ms\n"
            "    strain_unit: ...   # such as 10 kpc, or cm for strain times distance\n"
            "    bounce_time: ...   # in time_unit"
        )
    return CatalogSpec(files="*", mechanism=family.mechanism, **family.layout)


def _load_records(
    name: str, files: Mapping[Path, str], container: str, spec: CatalogSpec, crop: CropSettings
) -> list[dict[str, Any]]:
    """Return a record for each table of `files`, a mapping from path to hash. A usable table's record has a `basis`."""
    key = {
        "files": [(path.suffix, sha256) for path, sha256 in files.items()],
        "layout": [container, spec.model_dump(mode="json", exclude={"files", "credit", "simulations", "labels"})],
        "crop": asdict(crop),
        "revision": CACHE_REVISION,
    }
    arrays = load_cached_arrays(
        key, lambda: _prepare_files(name, list(files), container, spec, crop), ("numpy", "scipy")
    )
    records: list[dict[str, Any]] = json.loads(arrays["records"].tobytes())
    for record in records:
        if "shape" in record:
            record["basis"] = arrays["samples"][slice(*record["span"])].reshape(record["shape"])
    return records


def _prepare_files(name: str, paths: list[Path], container: str, spec: CatalogSpec, crop: CropSettings) -> Arrays:
    """Return all bases concatenated in `samples`, and the other fields of each waveform as JSON in `records`."""
    from ccsn_datagen.catalogs.preparation.prepare import prepare_waveform
    from ccsn_datagen.catalogs.readers.containers import CONTAINER_READERS

    records: list[dict[str, Any]] = []
    bases, offset = [], 0
    with show_progress(f"Reading {name}", len(paths), "files") as advance:
        for index, path in enumerate(paths):
            for entry, table in CONTAINER_READERS[container](path, spec):
                record: dict[str, Any] = {"warnings": [table]}
                if not isinstance(table, str):
                    record = prepare_waveform(table, spec, crop)
                    basis = record.pop("basis")
                    record |= {"shape": basis.shape, "span": (offset, offset := offset + basis.size)}
                    bases.append(basis.ravel())
                records.append({"file": index, "entry": entry, **record})
            advance(1)
    if not bases:
        raise CcsnError(f"{paths[0]} holds no usable waveform. Download it again.")
    return {"samples": np.concatenate(bases), "records": np.frombuffer(json.dumps(records).encode(), np.uint8)}


def _log_warnings(name: str, warnings: list[str]) -> None:
    for warning in warnings[:_MAX_WARNINGS]:
        _log.warning("%s", escape_control_characters(f"{name}/{warning}"))
    if len(warnings) > _MAX_WARNINGS:
        _log.warning("%s: and %d more such notes; see `datagen catalog check`", name, len(warnings) - _MAX_WARNINGS)
