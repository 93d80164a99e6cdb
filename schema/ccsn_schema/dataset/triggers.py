"""Reading and writing a search's triggers.h5."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pydantic import ValidationError

from ccsn_schema.format.triggers import (
    CUT_DTYPE,
    FORMAT_VERSION,
    GATE_DTYPE,
    TRIGGERS_FILE,
    SearchRecord,
    SearchResult,
    Table,
    make_background_table,
    make_event_table,
)
from ccsn_schema.format.versioning import check_version
from ccsn_schema.storage.hdf5 import open_untrusted
from ccsn_schema.utils.errors import CcsnError, convert_validation_error
from ccsn_schema.utils.files import write_atomically

_MAX_COMPRESSION_RATIO = 1000


def write_triggers(path: str | PathLike[str], result: SearchResult) -> None:
    """Write `result` to the file `path` atomically."""
    _check_result(result, str(path))
    buffer = io.BytesIO()  # HDF5 can crash when a write to a full disk fails
    with h5py.File(buffer, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["livetime_s"] = result.livetime_s
        file.attrs["background_livetime_s"] = float(result.background_livetime_s)
        file["record"] = result.record.model_dump_json()
        for name in ("events", "background", "segments", "gates", "cuts"):
            file[name] = getattr(result, name)
        file["time"], file["stat"] = result.events["time"], result.events["stat"]  # these three are MLGWSC-1's
        file["var"] = np.full(len(result.events), result.record.cluster_window_s / 2)
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_triggers(path: str | PathLike[str]) -> SearchResult:
    """Read and validate a trigger file, given the file or the search's directory."""
    path = Path(path, TRIGGERS_FILE) if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise CcsnError(f"{path} does not exist. `search run` writes it when it finishes.")
    with open_untrusted(path, str(path)) as file:
        check_version(np.asarray(file.attrs.get("format_version")).tolist(), FORMAT_VERSION, str(path))

        def read_dataset(name: str) -> Any:
            dataset = file.get(name)
            if not isinstance(dataset, h5py.Dataset):
                raise CcsnError(f"{path} is not a trigger file: it lacks '{name}'. `search run` writes trigger files.")
            if dataset.nbytes > dataset.id.get_storage_size() * _MAX_COMPRESSION_RATIO:
                raise CcsnError(f"{path}: '{name}' declares {dataset.nbytes:,} bytes that the file does not hold.")
            return dataset[()]

        try:
            record = SearchRecord.model_validate_json(read_dataset("record"))
        except ValidationError as error:
            raise convert_validation_error(error, f"The record in {path}") from None
        tables = {
            name: np.asarray(read_dataset(name)) for name in ("events", "background", "segments", "gates", "cuts")
        }
        result = SearchResult(
            record, **tables, background_livetime_s=np.asarray(file.attrs.get("background_livetime_s")).tolist()
        )
    _check_result(result, str(path))
    return result


def _check_result(result: SearchResult, location: str) -> None:
    detectors = result.record.detectors
    _check_columns(result.events, make_event_table(0, detectors).dtype, f"{location}: 'events'")
    _check_columns(result.background, make_background_table(0, detectors).dtype, f"{location}: 'background'")
    _check_columns(result.gates, GATE_DTYPE, f"{location}: 'gates'")
    _check_columns(result.cuts, CUT_DTYPE, f"{location}: 'cuts'")
    for name, stat in (("events", result.events["stat"]), ("background", result.background["stat"])):
        if not (np.isfinite(stat).all() and (np.diff(stat) <= 0).all()):
            raise CcsnError(f"{location}: 'stat' in '{name}' must be finite and sorted from the loudest down.")
    if not ((result.background["weight"] > 0) & (result.background["weight"] < np.inf)).all():
        raise CcsnError(f"{location}: 'weight' in 'background' must be finite and positive.")
    segments = result.segments
    if segments.shape[1:] != (2,) or segments.dtype.kind != "f" or not (np.diff(segments.ravel()) >= 0).all():
        raise CcsnError(f"{location}: 'segments' must be sorted, disjoint GPS intervals of the shape [n, 2].")
    if not (isinstance(result.background_livetime_s, int | float) and 0 <= result.background_livetime_s < np.inf):
        raise CcsnError(f"{location}: 'background_livetime_s' must be a finite, non-negative number.")


def _check_columns(table: Table, expected: np.dtype[Any], location: str) -> None:
    for name in expected.names or ():
        if table.ndim != 1 or name not in (table.dtype.names or ()) or table.dtype[name].kind != expected[name].kind:
            raise CcsnError(f"{location} must be a table with the column '{name}' of type {expected[name]}.")
