"""Detection of a declaration that a file's own header contradicts. A header never overrides the declaration."""

import re
from math import isclose
from typing import NoReturn

from ccsn_datagen.catalogs.readers.table import Table
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_datagen.config.catalog.units import parse_length_cm
from ccsn_schema.utils.errors import CcsnError

_UNIT = r"(?:_?(?:m?s|c?m|d|r|\d*[km]pc))?"
_ROLES = {
    "time": re.compile(r"(?:t|time)(?:[-_]?(?:t_?b|pb|t_?bounce))?" + _UNIT),
    "hplus": re.compile(r"(?:(?:[dr]?_?h|a|strain)_?(?:\+|p|plus)|plus)" + _UNIT),
    "hcross": re.compile(r"(?:(?:[dr]?_?h|a|strain)_?(?:x|\N{MULTIPLICATION SIGN}|c|cross|times)|cross)" + _UNIT),
}
_COMPONENT = re.compile(r"[a-z_]*?([xyz]{2})" + _UNIT)
_MODE = re.compile(r"(?:(r)e?|(i)m?)_?h_?2_?(?:p|(m|-))?([012])")
_PROSE = {"and", "against", "in", "of", "over", "versus", "vs", "vs."}
_DISTANCE = re.compile(r"(?<![\d.])[1-9]\d{0,5}(?:\.\d+)?\s*[kM]?pc\b")
_BRACKETS = re.compile(r"\s*[\[(][^\[\]()]*[\])]")
_TIME_UNIT = re.compile(r"[\[(_/ ]\s*(m?s)(?:ec)?\s*[\])]?$")
_STRAIN_UNIT = re.compile(r"[\[(_/@ ]\s*(c?m)\s*[\])]?$")


def check_header(table: Table, spec: CatalogSpec) -> None:
    """Reject a table whose header names its columns in another order, or other units, than `spec`."""
    _check_distance(table, spec)
    for line in reversed(table.header):
        labels = _split_labels(line)
        roles = [_infer_role(label) for label in labels]
        if len(labels) == len(spec.columns) and any(roles) and not _PROSE.intersection(labels):
            for label, role, column in zip(labels, roles, spec.columns, strict=True):
                _check_label(table, spec, label, role, column)
            return
    # No line has one label per column, so only the order in which the polarisations are mentioned can be compared.
    declared = [column for column in spec.columns if column in ("hplus", "hcross")]
    mentioned = [_infer_role(word) for word in re.split(r"[\s,;:=]+", " ".join(table.header))]
    order = list(dict.fromkeys(role for role in reversed(mentioned) if role in declared))[::-1]
    if len(order) == 2 and order != declared:
        _raise_header_error(table, f"names {order[0]} before {order[1]}", f"columns is [{', '.join(spec.columns)}]")


def _check_distance(table: Table, spec: CatalogSpec) -> None:
    """Compare distances in the header with `strain_unit`; the amplitude check does not detect a factor of ten."""
    mentioned = _DISTANCE.findall(" ".join(table.header))
    if mentioned and spec.strain_unit and spec.strain_unit.endswith("pc"):
        declared_cm = parse_length_cm(spec.strain_unit)
        if not any(isclose(parse_length_cm(distance), declared_cm) for distance in mentioned):
            _raise_header_error(table, f"mentions {mentioned[0]}", f"strain_unit is {spec.strain_unit}")


def _split_labels(line: str) -> list[str]:
    """Return a header's cells, each with its unit and without its number."""
    line = re.sub(
        r"^[#%!@/\s]*(?:columns?\s*[:=])?|\"|(?<![\w.])(?:\d+\s*[:=)]|\[\d+\]|\(\d+\))\s*", "", line, flags=re.I
    )
    line = _BRACKETS.sub(lambda unit: re.sub(r"[\s,;]", "", unit[0]), line)
    separator = next((mark for mark in ";,\t" if mark in line.strip()), None)
    return [cell.strip() for cell in line.split(separator) if cell.strip()]


def _infer_role(label: str) -> str:
    """Return the column name suffix that a label denotes ('hplus', '_xy', 're_h22'), or '' if it is unclear."""
    word = re.sub(r"[\s*$\\{}'\"#.\N{MIDDLE DOT}]", "", re.split(r"[\[(/@]| at ", label)[0]).lower()
    if component := _COMPONENT.fullmatch(word):
        return f"_{component[1]}"
    if mode := _MODE.fullmatch(word):
        return f"{'re' if mode[1] else 'im'}_h2{'m' if mode[3] else ''}{mode[4]}"
    return next((role for role, pattern in _ROLES.items() if pattern.fullmatch(word)), "")


def _check_label(table: Table, spec: CatalogSpec, label: str, role: str, column: str) -> None:
    if column == "skip":
        return
    transposed = f"_{role[:0:-1]}" if role.startswith("_") else role
    if not column.endswith((role, transposed)):
        _raise_header_error(table, f"has {label!r}", f"columns has '{column}' at that position")
    unit = (_TIME_UNIT if column == "time" else _STRAIN_UNIT).search(label)
    if unit and column == "time" and unit[1] != spec.time_unit:
        _raise_header_error(table, f"has {label!r}", f"time_unit is {spec.time_unit}")
    if unit and column != "time" and spec.strain_unit and unit[1] != spec.strain_unit.strip("0123456789. "):
        _raise_header_error(table, f"has {label!r}", f"strain_unit is {spec.strain_unit}")


def _raise_header_error(table: Table, header: str, declared: str) -> NoReturn:
    raise CcsnError(
        f"{table.location}: the header {header}, but {declared}. Correct the entry under `catalogs:`, or add "
        "`check_header: false` if the header is wrong."
    )
