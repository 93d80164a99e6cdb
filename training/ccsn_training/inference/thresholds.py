"""thresholds.json: the measured detection thresholds of a pretrained model."""

from pathlib import Path

from ccsn_schema.format.manifest import FrozenModel

THRESHOLDS_FILE = "thresholds.json"


class Threshold(FrozenModel):
    fpr: float
    threshold: float


class ThresholdTable(FrozenModel):
    """Thresholds from `noise_rows` noise rows of `dataset`. A detection is a score above the threshold.

    They hold for the weights `model_id`, at `scoring_revision`, in float32.
    """

    model_id: str
    scoring_revision: int
    dataset: str
    noise_rows: int
    thresholds: list[Threshold]


def read_thresholds(directory: Path, model_id: str, scoring_revision: int) -> dict[float, float]:
    """Return the threshold for each false-positive rate, or nothing if `directory` has none for this model."""
    path = directory / THRESHOLDS_FILE
    table = ThresholdTable.model_validate_json(path.read_bytes()) if path.exists() else None
    if not table or (table.model_id, table.scoring_revision) != (model_id, scoring_revision):
        return {}
    return {entry.fpr: entry.threshold for entry in table.thresholds}
