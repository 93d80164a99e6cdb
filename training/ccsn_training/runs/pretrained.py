"""The trained models that ship with the package: each is a run directory in ``weights/``."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"


def list_pretrained() -> dict[str, Path]:
    return {record.parent.name: record.parent for record in sorted(WEIGHTS_DIRECTORY.glob("*/run.json"))}
