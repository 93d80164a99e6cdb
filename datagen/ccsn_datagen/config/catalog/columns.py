"""The column names that a catalogue may declare, and the kind of data that each set of them makes."""

from collections.abc import Sequence

from ccsn_schema.utils.errors import format_suggestion

COMPONENTS = ("xx", "xy", "xz", "yy", "yz", "zz")
MODES = {-2: "h2m2", -1: "h2m1", 0: "h20", 1: "h21", 2: "h22"}

# How many times each tensor is differentiated to give the strain amplitude; the first one present is used.
TENSOR_DERIVATIVES = {"a": 0, "qddot": 0, "qdot": 1, "q": 2}

# For each quantity: its required columns, and its optional ones.
_QUANTITIES: dict[str, tuple[list[str], list[str]]] = {
    "polarisations": (["hplus"], ["hcross"]),
    "modes": (
        ["re_h20", "re_h21", "im_h21", "re_h22", "im_h22"],
        ["im_h20", "re_h2m1", "im_h2m1", "re_h2m2", "im_h2m2"],
    ),
    **{
        tensor: ([f"{tensor}_{pair}" for pair in COMPONENTS], [f"{tensor}_{pair}" for pair in ("yx", "zx", "zy")])
        for tensor in TENSOR_DERIVATIVES
    },
}


def infer_quantity(columns: Sequence[str]) -> str:
    """Return 'polarisations', 'modes' or a key of TENSOR_DERIVATIVES. Raise ValueError for any other columns."""
    known = [name for required, optional in _QUANTITIES.values() for name in (*required, *optional)]
    for column in columns:
        if column not in (*known, "time", "skip"):
            raise ValueError(f"unknown column '{column}'. {format_suggestion(column, ['time', 'skip', *known])}")
        if column != "skip" and columns.count(column) > 1:
            raise ValueError(f"'{column}' is named twice. Use 'skip' for a column to ignore.")
    found = [name for name, (required, optional) in _QUANTITIES.items() if {*required, *optional} & {*columns}]
    if not found:
        raise ValueError("no column holds strain. Name at least 'hplus'.")
    if len(found) > 1 and not all(name.startswith("q") for name in found):
        raise ValueError(f"these mix two kinds of data ({found[0]} and {found[1]}). Mark one kind 'skip'.")
    required, optional = _QUANTITIES[found[0]]
    extra = [name for name in optional if name != "im_h20"]
    expected = required + extra if {*extra} & {*columns} else required
    if missing := [name for name in expected if name not in columns]:
        raise ValueError(f"this kind of data also needs {', '.join(missing)}.")
    return found[0]
