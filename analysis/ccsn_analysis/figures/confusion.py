"""Confusion matrices."""

from collections.abc import Iterator

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from ccsn_analysis.figures.common.export import Plot, Record
from ccsn_analysis.figures.common.layout import create_panels, is_width_narrow, set_axis_labels
from ccsn_analysis.figures.common.matrix import draw_matrix
from ccsn_analysis.figures.common.style import get_label
from ccsn_analysis.formatting import format_distance
from ccsn_analysis.metrics.evaluation import Evaluation

_CAPTION = (
    "The fraction of each true class that is assigned to each class, by the highest class score. The diagonal is "
    "the recall. Signals too faint to detect are assigned to noise."
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        matrices = [
            (result.model, confusion)
            for result in results
            if result.classification
            for confusion in result.classification.confusion[1:] or result.classification.confusion
        ]
        if not matrices:
            continue
        if is_width_narrow():  # Then a row is one distance.
            matrices.sort(key=lambda matrix: matrix[1].distance_kpc or 0)
        titles = [f"{get_label(model)}\n{format_distance(confusion.distance_kpc)}" for model, confusion in matrices]
        figure, grid = create_panels(titles, aspect=0.9)
        classes, colormap = results[0].table.manifest.classes, ScalarMappable(Normalize(0, 1), "Blues")
        records: list[Record] = []
        for axes, (model, confusion) in zip(grid, matrices, strict=True):
            counts = np.array([list(row.values()) for row in confusion.counts.values()])
            draw_matrix(
                axes, counts / counts.sum(axis=1, keepdims=True), list(confusion.counts), classes, colormap, ".1%"
            )
            axes.label_outer()
            identity = {"model": model, "distance_kpc": confusion.distance_kpc}
            records += [
                identity | {"true": true_class, "predicted": predicted_class, "rows": count}
                for true_class, row in confusion.counts.items()
                for predicted_class, count in row.items()
            ]
        set_axis_labels(figure, grid, "Predicted class", "True class")
        yield Plot(f"confusion-{dataset}", f"Confusion matrices on {get_label(dataset)}", _CAPTION, figure, records)
