"""The training summaries of run directories, for their learning curves."""

from collections.abc import Hashable, Sequence
from pathlib import Path

from pydantic import Field

from ccsn_analysis.inputs.labels import assign_labels
from ccsn_schema.format.constants import MAX_MANIFEST_BYTES
from ccsn_schema.format.model_identity import TrainingCost, TrainingSummary
from ccsn_schema.format.versioning import parse_versioned_json
from ccsn_schema.utils.files import check_size

RUN_FILE = "run.json"
_RUN_FORMAT_VERSION = 1


class _StoredRun(TrainingSummary):
    cost: TrainingCost = Field(validation_alias="budget")


def load_run_summaries(directories: Sequence[Path]) -> dict[str, TrainingSummary]:
    """Return each run's summary under the label 'run NAME', where NAME is that of its directory."""
    names: dict[Hashable, tuple[str, str]] = {
        path: (f"run {path.resolve().name}", path.resolve().parent.name) for path in directories
    }
    labels, summaries = assign_labels(names), dict[str, TrainingSummary]()
    for directory in directories:
        path = directory / RUN_FILE
        check_size(path.stat().st_size, MAX_MANIFEST_BYTES, str(path))
        summaries[labels[directory]] = parse_versioned_json(
            path.read_bytes(), _StoredRun, _RUN_FORMAT_VERSION, str(path)
        )
    return summaries
