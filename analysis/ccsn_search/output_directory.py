"""A search's directory: its finished files, and the task results from which an interrupted search resumes."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ccsn_schema.dataset.triggers import read_triggers
from ccsn_schema.format.mock_strain import INJECTIONS_FILE, STRAIN_RECORD_FILE
from ccsn_schema.format.triggers import TRIGGERS_FILE, SearchResult
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import lock_directory, write_atomically
from ccsn_schema.utils.output_paths import list_user_files
from ccsn_search.scan import ScanResult

PAGE_FILE = "index.html"

_WORK_PREFIX = ".search-"


class SearchDirectory:
    """Task results are in a subdirectory that is named after the search's id, until triggers.h5 is written."""

    def __init__(self, path: Path, search_id: str) -> None:
        self.path, self._search_id = path, search_id
        self._work_path = path / f"{_WORK_PREFIX}{search_id}"

    @contextmanager
    def lock(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with lock_directory(self.path):
            yield

    def read_finished(self) -> SearchResult | None:
        """The result, if this search finished here. Raises CcsnError if the directory holds anything else."""
        names = list_user_files(self.path)
        if TRIGGERS_FILE in names:
            if (result := read_triggers(self.path)).record.id == self._search_id:
                return result
        elif not names or self._work_path.name in names:
            return None
        if TRIGGERS_FILE in names or any(name.startswith(_WORK_PREFIX) for name in names):
            raise CcsnError(
                f"{self.path} holds a search with other strain, settings or model. Choose another --out, or delete it."
            )
        raise CcsnError(f"{self.path} is not empty: it holds {names[0]}. Choose a new or empty directory for --out.")

    def read_task(self, name: str) -> ScanResult | None:
        if not (path := self._work_path / f"{name}.npz").is_file():
            return None
        with np.load(path) as arrays:
            return ScanResult(**arrays)

    def write_task(self, name: str, result: ScanResult) -> None:
        with write_atomically(self._work_path / f"{name}.npz") as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, triggers=result.triggers, gates=result.gates)

    def copy_injections(self, strain_paths: Sequence[Path]) -> None:
        """Keep the description of `datagen strain` files with the triggers, so that the strain can be deleted."""
        if len(parents := {path.parent for path in strain_paths}) == 1:
            for source in (min(parents) / name for name in (STRAIN_RECORD_FILE, INJECTIONS_FILE)):
                if source.is_file():
                    with write_atomically(self.path / source.name) as temporary_path:
                        shutil.copyfile(source, temporary_path)

    def delete_tasks(self) -> None:
        shutil.rmtree(self._work_path, ignore_errors=True)
