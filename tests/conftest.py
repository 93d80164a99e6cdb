import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import PROGRAMS, skip_unless_required

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CCSN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def run():
    """Run an installed command. With ok=False, expect a failure with a message and no traceback."""

    def run(program, *arguments, ok=True, env=None, cwd=None, timeout=300):
        result = subprocess.run(
            [PROGRAMS / program, *map(str, arguments)],
            capture_output=True,
            text=True,
            env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
            cwd=cwd,
            timeout=timeout,
        )
        assert (result.returncode == 0) == ok, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def strain_dir():
    """The directory of recorded strain files."""
    directory = os.environ.get("CCSN_STRAIN_DIR", "")
    if not (directory and (Path(directory) / "gwosc").is_dir()):
        skip_unless_required("needs recorded strain: set CCSN_STRAIN_DIR")
    return Path(directory)


@pytest.fixture(scope="session")
def catalog_dir():
    """The folder with the real waveform files."""
    folder = os.environ.get("CCSN_CATALOG_DIR", "")
    if not (folder and (Path(folder) / "dimmelmeier2008").is_dir()):
        skip_unless_required("needs the catalogue files: set CCSN_CATALOG_DIR and run `datagen catalog fetch`")
    return Path(folder)
