"""One model's discrimination between signal classes (arXiv:2601.01376, section IV)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ccsn_analysis.inputs.score_table import ScoreTable
from ccsn_analysis.metrics.detection import EfficiencyAtFpr, estimate_threshold, measure_efficiency
from ccsn_analysis.stats.background import Background, estimate_proportion
from ccsn_analysis.stats.estimate import Array, Estimate, compute_weighted_sum

_MAX_HELD_OUT_SIMULATIONS = 6


@dataclass(frozen=True)
class OneVsRestTask:
    """One class, or one held-out simulation of it, against noise and the other classes at the same distance."""

    label: str
    simulation: str | None
    distance_kpc: float | None
    rows: Array
    negatives: Background


@dataclass(frozen=True)
class OneVsRestResult:
    label: str
    simulation: str | None
    distance_kpc: float | None
    row_count: int
    recall: Estimate
    auc: Estimate
    efficiencies: list[EfficiencyAtFpr]


@dataclass(frozen=True)
class Confusion:
    """Row counts by true class and by the class that scores highest. Every distance includes all noise rows."""

    distance_kpc: float | None
    counts: dict[str, dict[str, int]]
    recall: dict[str, Estimate]
    balanced_accuracy: Estimate


@dataclass(frozen=True)
class Classification:
    """`confusion` has all distances together first, and then each fixed distance."""

    confusion: list[Confusion]
    one_vs_rest: list[OneVsRestResult]


def _find_held_out_simulations(table: ScoreTable, label: str) -> dict[str, Array]:
    """Return the rows of each simulation that was not used in training, if the class has only a few simulations."""
    class_rows = table.get_class_rows(label)
    simulations = {" ".join(name): rows for name, rows in table.simulations.items() if np.isin(rows, class_rows).any()}
    if len(simulations) > _MAX_HELD_OUT_SIMULATIONS or "seen_simulation" not in table.columns:
        return {}
    return {name: rows for name, rows in simulations.items() if not table["seen_simulation"][rows].any()}


def list_one_vs_rest_tasks(table: ScoreTable) -> Iterator[OneVsRestTask]:
    groups: Sequence[tuple[float | None, Array]] = list(table.distances.items()) or [(None, table.signals)]
    for label in table.manifest.signal_classes:
        statistic, held_out = table.compute_class_statistic(label), _find_held_out_simulations(table, label)
        for distance_kpc, signals in groups:
            is_positive = table["label"][signals] == table.manifest.classes.index(label)
            negatives = Background(statistic, np.r_[table.noise.rows, signals[~is_positive]])
            for simulation, candidates in [(None, signals), *held_out.items()]:
                rows = np.intersect1d(signals[is_positive], candidates)
                if len(rows) and len(negatives):
                    yield OneVsRestTask(label, simulation, distance_kpc, rows, negatives)


def _compute_confusion(table: ScoreTable, predicted: Array, distance_kpc: float | None, signals: Array) -> Confusion:
    classes, rows = table.manifest.classes, np.r_[table.noise.rows, signals]
    counts, recall = {}, {}
    for label in np.unique(table["label"][rows]).tolist():
        class_rows = rows[table["label"][rows] == label]
        predicted_counts = np.bincount(predicted[class_rows], minlength=len(classes)).tolist()
        counts[classes[label]] = dict(zip(classes, predicted_counts, strict=True))
        recall[classes[label]] = estimate_proportion(predicted[class_rows] == label, class_rows)
    balanced_accuracy = compute_weighted_sum(list(recall.values()), [1 / len(recall)] * len(recall))
    return Confusion(distance_kpc, counts, recall, balanced_accuracy)


def _measure_task(table: ScoreTable, predicted: Array, task: OneVsRestTask, fprs: list[float]) -> OneVsRestResult:
    rows, negatives = task.rows, task.negatives
    return OneVsRestResult(
        label=task.label,
        simulation=task.simulation,
        distance_kpc=task.distance_kpc,
        row_count=len(rows),
        recall=estimate_proportion(predicted[rows] == table["label"][rows], rows),
        auc=negatives.estimate_auc(rows),
        efficiencies=[
            measure_efficiency(table, negatives, rows, estimate_threshold(negatives, fpr, "negative"), fpr)
            for fpr in fprs
        ],
    )


def measure_classification(table: ScoreTable, fprs: list[float]) -> Classification | None:
    if not (table.is_classifier and len(table.signals)):
        return None
    predicted = table["class_scores"].argmax(axis=1)
    return Classification(
        [_compute_confusion(table, predicted, *group) for group in [(None, table.signals), *table.distances.items()]],
        [_measure_task(table, predicted, task, fprs) for task in list_one_vs_rest_tasks(table)],
    )
