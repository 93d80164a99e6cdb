"""A report's directory. Only the files that an earlier report listed as its own are ever replaced or removed."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ccsn_analysis.report.metrics_json import FORMAT
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import sync_to_disk, write_atomically
from ccsn_schema.utils.output_paths import list_user_files

METRICS_FILE = "metrics.json"
PAGE_FILE = "index.html"


def list_report_files(directory: Path) -> set[str]:
    """Return the files of the report in `directory`. Refuse a directory that has other content and no report."""
    present = {name for name in list_user_files(directory) if not name.startswith(".")}
    if not present:
        return set()
    try:
        metrics = json.loads((directory / METRICS_FILE).read_bytes())
        if metrics["format"] == FORMAT:
            return present.intersection(metrics["files"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        pass
    raise CcsnError(f"{directory} holds files that are not a report, such as {min(present)}. Choose a new --out.")


def replace_report(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write every file under a temporary name first, so that a failed write leaves the earlier report unchanged.

    metrics.json, which lists the files, is renamed first: a rerun then repairs an interrupted replacement.
    """
    earlier_files = list_report_files(directory)
    for name in files.keys() - earlier_files:
        if (directory / name).exists():
            raise CcsnError(f"{directory / name} is not part of the report there. Move it, or choose a new --out.")
    with ExitStack() as pending_renames:  # It renames in reverse order on exit.
        for name in sorted(files, key=lambda name: (name == METRICS_FILE, name != PAGE_FILE)):
            temporary_path = pending_renames.enter_context(write_atomically(directory / name, durable=False))
            try:
                temporary_path.write_bytes(files[name])
                sync_to_disk(temporary_path)
            except OSError as error:
                raise CcsnError(f"Cannot write {directory / name}: {error.strerror}. No file was changed.") from None
        for name in earlier_files - files.keys():
            (directory / name).unlink()
