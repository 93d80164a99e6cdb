"""Readers for text, .npy and HDF5 tables, and for the two published file layouts that are not plain tables."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ccsn_datagen.catalogs.readers.table import MAX_BYTES, Table
from ccsn_datagen.catalogs.readers.text_tables import read_table
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_schema.utils.console import format_size
from ccsn_schema.utils.errors import CcsnError, format_suggestion

# Each reader yields (entry, table): `entry` names a waveform in a file of many, and is None in a file of one.
# A string instead of a table is the reason why the entry is omitted.
Entries = Iterator[tuple[str | None, Table | str]]


def _read_table_file(path: Path, spec: CatalogSpec) -> Entries:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        yield None, _read_npy(path, spec)
    elif spec.hdf5 is not None or suffix in (".h5", ".hdf5", ".hdf"):
        with _open_hdf5(path) as file:
            yield None, _read_hdf5_table(str(path), file, spec)
    else:
        yield None, read_table(path, [column != "skip" for column in spec.columns])


def _read_spectrum_file(path: Path, spec: CatalogSpec) -> Entries:
    """Read the real and imaginary parts of each polarisation's one-sided discrete Fourier transform."""
    table = read_table(path, [True] * 2 * len(spec.columns))
    spectra = table.values[:, 0::2] + 1j * table.values[:, 1::2]
    yield None, Table(table.location, np.fft.irfft(spectra, axis=0))


def _read_richers_database(path: Path, spec: CatalogSpec) -> Entries:
    """Read Richers et al. 2017: one group per model, and a summary in which a failed collapse has bounce time -1."""
    with _open_hdf5(path) as file:
        a_km, omega, eos, bounce_s = (
            _read_dataset(str(path), file, f"reduced_data/{name}")
            for name in ("A(km)", "omega_0(rad|s)", "EOS", "tbounce(s)")
        )
        bounces: dict[object, float] = {
            _build_richers_key(*model): time for *model, time in zip(a_km, omega, eos, bounce_s, strict=True)
        }
        for name in sorted(file["waveforms"]):
            location, group = f"{path}, {name}", file["waveforms"][name]
            match = re.fullmatch(r"A([\d.]+)w([\d.]+)_(.+)", name)
            model = _build_richers_key(*match.groups()) if match else None
            if {"A", "omega_0", "EOS"} <= set(group.attrs):
                model = _build_richers_key(*(group.attrs[key] for key in ("A", "omega_0", "EOS")))
            if model not in bounces:
                raise CcsnError(
                    f"{location}: no row of /reduced_data has its A, omega_0 and EOS. Download the file again."
                )
            if bounces[model] == -1:
                yield name, "omitted: the core failed to collapse"
            else:
                yield name, _read_columns(location, group, ("t-tb(s)", "strain*dist(cm)"))


def _build_richers_key(a_km: Any, omega: Any, eos: Any) -> tuple[int, float, str]:
    return round(float(a_km)), round(float(omega), 2), (eos.decode() if isinstance(eos, bytes) else str(eos)).strip()


CONTAINER_READERS = {"table": _read_table_file, "spectrum": _read_spectrum_file, "richers": _read_richers_database}


def _read_npy(path: Path, spec: CatalogSpec) -> Table:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise CcsnError(f"{path} is not a .npy array of numbers ({error}). Save one with numpy.save.") from None
    _check_size(str(path), array)
    return _convert_array(str(path), array, len(spec.columns))


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Any]:
    from ccsn_schema.storage.hdf5 import open_untrusted

    try:
        with open_untrusted(path, str(path)) as file:
            yield file
    except (KeyError, ValueError) as error:
        raise CcsnError(f"{path} is not the HDF5 file that was expected ({error}). Copy it again.") from None


def _list_datasets(group: Any) -> list[str]:
    names: list[str] = []
    group.visititems(lambda name, item: names.append(name) if hasattr(item, "dtype") else None)
    return names


def _read_dataset(location: str, group: Any, name: str) -> Any:
    if not hasattr(group.get(name), "dtype"):
        raise CcsnError(f"{location} has no dataset '{name}'. {format_suggestion(name, _list_datasets(group))}")
    _check_size(location, group[name])
    return np.asarray(group[name])


def _check_size(location: str, array: Any) -> None:
    if array.nbytes > MAX_BYTES:
        raise CcsnError(
            f"{location} holds more than {format_size(MAX_BYTES)} in one array. Keep fewer rows or columns."
        )


def _read_hdf5_table(location: str, file: Any, spec: CatalogSpec) -> Table:
    names = spec.hdf5
    if names is None:
        found = _list_datasets(file)
        if len(found) != 1 and not set(spec.columns) <= set(found):
            raise CcsnError(
                f"{location} holds {len(found)} datasets ({', '.join(found[:10])}). Select with `hdf5: NAME` "
                "for a table, or `hdf5: [NAME, ...]` for one dataset per column."
            )
        names = found[0] if len(found) == 1 else spec.columns
    if isinstance(names, str):
        return _convert_array(location, _read_dataset(location, file, names), len(spec.columns))
    return _read_columns(location, file, names)


def _read_columns(location: str, group: Any, names: tuple[str, ...]) -> Table:
    columns = [_read_dataset(location, group, name) for name in names]
    if not columns or any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        shapes = ", ".join(f"{name} {column.shape}" for name, column in zip(names, columns, strict=True))
        raise CcsnError(f"{location}: expected one-dimensional datasets of one length, found {shapes}.")
    table = _convert_array(location, np.column_stack(columns), len(names))
    return replace(table, header=("\t".join(name.rpartition("/")[2] for name in names),))


def _convert_array(location: str, array: Any, column_count: int) -> Table:
    """Return a table from an array [rows, columns] or [columns, rows], or from records whose fields are the columns."""
    if array.dtype.names:
        return _read_columns(location, {name: array[name] for name in array.dtype.names}, array.dtype.names)
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2) or not array.size:
        raise CcsnError(f"{location}: expected a table of real numbers, found {array.dtype} of shape {array.shape}.")
    values = np.array(array, dtype=np.float64).reshape(len(array), -1)
    return Table(location, values.T if len(values) == column_count < values.shape[1] else values)
