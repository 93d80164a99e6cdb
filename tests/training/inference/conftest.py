from types import SimpleNamespace

import pytest

from ccsn_schema import open_dataset


@pytest.fixture(scope="session")
def et_rows(run, tmp_path_factory):
    """160 clean signals of SNR 1 with true delays, 80 glitches in noise, and 160 noise rows."""
    directory = tmp_path_factory.mktemp("et") / "data"
    settings = ["snr=1", "min_snr=0", "own_delays=true", "parts={signal: 2, glitch: 1, noise: 2}"]
    options = [f"--set={setting}" for setting in settings]
    run("datagen", "build", "test1", "--seed=5", "--rows=400", *options, "--out", directory)
    data = open_dataset(directory)
    arrays = {"signal": "signal", "glitch": "strain", "noise": "strain"}
    return SimpleNamespace(**{part: data.read(array, data.rows([part])) for part, array in arrays.items()})
