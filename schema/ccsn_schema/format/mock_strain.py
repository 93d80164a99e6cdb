"""strain.json and injections.csv, which describe the output of `datagen strain`. See docs/mock-strain.md."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ccsn_schema.format.constants import MAX_MANIFEST_BYTES
from ccsn_schema.format.manifest import Credit, DetectorGeometry, FrozenModel, Sha256
from ccsn_schema.format.versioning import parse_versioned_json
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import check_size, write_atomically

FILE_TAG = "_MOCK-"  # in the name of each strain file
STRAIN_RECORD_FILE = "strain.json"
INJECTIONS_FILE = "injections.csv"
GLITCHES_FILE = "glitches.csv"
FORMAT_VERSION = 1

# The columns of injections.csv. One more for each detector follows them: its optimal SNR, as `snr_H1`.
INJECTION_COLUMNS: dict[str, type] = {
    "time": float,  # GPS time of the largest whitened amplitude in any detector
    "start_time": float,  # GPS interval that holds the central 99% of the squared network SNR
    "end_time": float,
    "family": str,
    "simulation": str,  # this and `waveform` are empty for phenomenological signals
    "waveform": str,
    "network_snr": float,
    "h_rss": float,  # as injected: at the Earth, before the antenna response, in Hz^-1/2
    "distance_kpc": float,
    "ra": float,
    "dec": float,
    "psi": float,
    "inclination": float,
    "azimuth": float,
}
GLITCH_COLUMNS = ("time", "start_time", "end_time", "detector", "kind", "snr")
_TEXT_COLUMNS = [name for name, kind in INJECTION_COLUMNS.items() if kind is str]
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")  # a spreadsheet would evaluate such a cell


class StrainRecord(FrozenModel):
    """The content of strain.json.

    Attributes:
        name: the recipe's name.
        noise_id: a hash of what decides the distribution of the noise and glitches; not of the seed or the signals.
        segments: the GPS intervals in which every detector has usable strain.
        glitch_rate_hz: of the added glitches, in each detector.
        files: the SHA-256 hash of each file, by name.
    """

    format_version: Literal[1]
    name: str
    noise_source: Literal["gaussian", "recorded"]
    noise_id: str
    seed: int
    detectors: list[str]
    sample_rate_hz: float = Field(gt=0)
    band_hz: tuple[float, float]
    segments: list[tuple[float, float]]
    injection_count: int = 0
    glitch_rate_hz: float = 0
    geometry: list[DetectorGeometry] = Field(default_factory=list)
    credits: list[Credit] = Field(default_factory=list)
    recipe: dict[str, Any] = Field(default_factory=dict)
    software: dict[str, str] = Field(default_factory=dict)
    files: dict[str, Sha256] = Field(default_factory=dict)


def read_strain_record(path: Path) -> StrainRecord:
    check_size(path.stat().st_size, MAX_MANIFEST_BYTES, str(path))
    return parse_versioned_json(path.read_bytes(), StrainRecord, FORMAT_VERSION, str(path))


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a CSV file atomically. Text that a spreadsheet would evaluate gets a leading apostrophe."""

    def escape_cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(_ESCAPED_PREFIXES) else value

    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([escape_cell(row[name]) for name in columns] for row in rows)


def write_injections(path: Path, detectors: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write injections.csv. Each row maps `INJECTION_COLUMNS` and `snr_DETECTOR` to a value."""
    write_table(path, [*INJECTION_COLUMNS, *(f"snr_{detector}" for detector in detectors)], rows)


def read_injections(path: Path) -> dict[str, NDArray[Any]]:
    """Return each of `INJECTION_COLUMNS` and `snr_DETECTOR` as an array [injections]. Other columns are ignored."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file, restval="")
            header = reader.fieldnames or []
            if missing := [name for name in INJECTION_COLUMNS if name not in header]:
                raise CcsnError(f"{path} lacks the column '{missing[0]}'. `datagen strain` writes this file.")
            columns: dict[str, list[Any]] = {
                name: [] for name in header if name in INJECTION_COLUMNS or name.startswith("snr_")
            }
            for row in reader:
                for name, values in columns.items():
                    values.append(row[name].removeprefix("'") if name in _TEXT_COLUMNS else float(row[name]))
    except (ValueError, csv.Error) as error:
        raise CcsnError(f"{path}, line {max(reader.line_num, 1)}: {error}.") from None
    return {name: np.array(values, INJECTION_COLUMNS.get(name, float)) for name, values in columns.items()}
