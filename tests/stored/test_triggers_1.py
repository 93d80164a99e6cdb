"""A trigger file of format version 1, from synthetic strain, which every later release must open."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from ccsn_schema import CcsnError, read_triggers, write_triggers

STORED = Path(__file__).with_name("triggers-1") / "triggers.h5"


def test_the_trigger_file_opens_whole_and_survives_a_round_trip(tmp_path):
    write_triggers(tmp_path / "triggers.h5", read_triggers(STORED))
    for result in (read_triggers(STORED), read_triggers(tmp_path)):
        assert (result.record.detectors, result.record.model.name) == (["H1", "L1"], "lvk-coherent")
        assert (result.livetime_s, result.background_livetime_s) == (97, 8924)
        assert (len(result.events), len(result.background), len(result.gates), len(result.cuts)) == (3, 346, 1, 18)
        expected = (1400000040.301234, 13.232569694519043, 1 / 8924)
        np.testing.assert_allclose(result.events[["time", "stat", "far_hz"]][0].tolist(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.attrs.update(format_version=2), "Upgrade ccsn-forge"),
        (lambda file: file.attrs.update(background_livetime_s=np.nan), "background_livetime_s"),
        (lambda file: file.pop("events"), "lacks 'events'"),
        (lambda file: file.update(background=file.pop("background")[()][::-1]), "sorted from the loudest down"),
        (lambda file: file.update(events=file.pop("events")["time"]), "must be a table"),
        (lambda file: file["background"].__setitem__("weight", -1), "'weight' in 'background' must be finite"),
    ],
)
def test_a_damaged_or_newer_trigger_file_is_refused(edit, message, tmp_path):
    with h5py.File(shutil.copy(STORED, tmp_path), "r+") as file:
        edit(file)
    with pytest.raises(CcsnError, match=message):
        read_triggers(tmp_path)
