"""Which edits change the hash of a user's class."""

import sys
from importlib import import_module

import numpy as np
import pytest

from ccsn_training.models.custom.fingerprint import compute_code_hash

HELPER_SOURCE = "GAIN = 2\nUNUSED = 3\n\ndef scale(value, offset=4):\n    return GAIN * value + offset\n"
CLASS_SOURCE = """
import hashed_helpers
from math import tanh as activation

class Base:
    widths = {"first": (5, 6)}

class Net(Base):
    def forward(self, values):
        return [activation(hashed_helpers.scale(value)) + 7 for value in values]

EPOCHS = 8
"""


@pytest.mark.parametrize("has_source_file", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "changes_hash"),
    [
        ("GAIN = 2", "GAIN = 9", True),
        ("offset=4", "offset=9", True),
        ("(5, 6)", "(5, 9)", True),
        ("+ 7", "+ 9", True),
        ("tanh", "sinh", True),
        ("UNUSED = 3", "UNUSED = 9", False),
        ("EPOCHS = 8", "EPOCHS = 9", False),
        ("class Base:", "# a comment\n\nclass Base:", False),
    ],
)
def test_hash_covers_the_definitions_that_the_class_uses(
    tmp_path, monkeypatch, has_source_file, old, new, changes_hash
):
    hashes = set()
    for index, replacement in enumerate((old, new)):
        directory, source = tmp_path / str(index), CLASS_SOURCE.replace(old, replacement)
        directory.mkdir()
        (directory / "hashed_helpers.py").write_text(HELPER_SOURCE.replace(old, replacement))
        (directory / "hashed_network.py").write_text(source)
        monkeypatch.syspath_prepend(directory)
        namespace = vars(import_module("hashed_network"))
        if not has_source_file:  # as at the interactive prompt
            exec(source, namespace := {"__name__": "interactive"})
        hashes.add(compute_code_hash(namespace["Net"]))
        del sys.modules["hashed_network"], sys.modules["hashed_helpers"]
    assert len(hashes) == 1 + changes_hash


def test_filling_a_cache_keeps_the_hash():
    class Cached:
        windows = {}  # noqa: RUF012

    expected = compute_code_hash(Cached)
    Cached.windows[8] = np.hanning(8)
    assert compute_code_hash(Cached) == expected
