"""The paths of a run directory, and the reading and writing of its record. It may be untrusted."""

import re
import shutil
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from ccsn_schema.format.versioning import parse_versioned_json
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import check_size, is_temporary_name, write_atomically
from ccsn_training.runs.record import FORMAT_VERSION, RunRecord

MAX_RECORD_BYTES = 256 * 2**20


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def record_path(self) -> Path:
        return self.path / "run.json"

    @property
    def weights_path(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def checkpoint_path(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def curves_path(self) -> Path:
        return self.path / "curves.csv"

    @property
    def events_path(self) -> Path:
        return self.path / "tensorboard"

    def read_record(self) -> RunRecord:
        text = read_run_file(self.record_path, MAX_RECORD_BYTES)
        return parse_versioned_json(text, RunRecord, FORMAT_VERSION, str(self.record_path))

    def write_record(self, record: RunRecord) -> None:
        with write_atomically(self.record_path) as temporary:
            temporary.write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def copy_model(self, subdirectory: str) -> Path:
        """Copy the weights and the record into `subdirectory`, which then loads as a run of its own."""
        for path in (self.weights_path, self.record_path):
            with write_atomically(self.path / subdirectory / path.name) as temporary:
                shutil.copyfile(path, temporary)
        return self.path / subdirectory

    def remove_temporary_files(self) -> None:
        """Delete what `write_atomically` left in a process that was killed. The caller must hold the lock."""
        for path in (self.record_path, self.weights_path, self.checkpoint_path, self.curves_path):
            for temporary in self.path.glob(f".{path.name}.*"):
                if is_temporary_name(temporary.name):
                    temporary.unlink()


def resolve_local_path(path: str | PathLike[str]) -> Path:
    """The path of a run directory or a score file. Unlike a dataset, neither can be a URL."""
    if re.match(r"\w{2,}:/", str(path)):
        raise CcsnError("Runs and score files are read and written on a local disk. Give a path, and not a URL.")
    return Path(path).expanduser()


def read_run_file(path: Path, limit_bytes: int) -> bytes:
    if not path.is_file():
        raise CcsnError(f"{path} is missing, or is not a regular file. Copy the run again.")
    check_size(path.stat().st_size, limit_bytes, str(path))
    return path.read_bytes()
