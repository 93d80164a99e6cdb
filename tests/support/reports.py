"""Access to a report's files."""

import csv
import json

import pytest

from ccsn_analysis.metrics.evaluation import evaluate_inputs
from ccsn_analysis.report.metrics_json import format_metrics_json


def compute_metrics(*paths, **rates):
    """Return the content of metrics.json, without drawing the figures."""
    return json.loads(format_metrics_json(evaluate_inputs(paths, **rates), []))


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text(), parse_constant=pytest.fail)


def read_records(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def list_stems(directory, suffix=".png"):
    return {path.stem for path in directory.glob(f"*{suffix}")}


def interval_contains(entry, name, value):
    low, high = entry[f"{name}_interval"]
    return low <= value <= high


def list_messages(process):
    """Return the lines of stderr without those of the progress log, which appear only on a slow machine."""
    return [line for line in process.stderr.splitlines() if line and not line.startswith("Drawing:")]
