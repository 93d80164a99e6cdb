"""Cosine similarity of embeddings between waveform families (arXiv:2601.01376, Fig. 3)."""

from collections.abc import Iterator

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from ccsn_analysis.figures.common.captions import describe_embedded_signals
from ccsn_analysis.figures.common.export import Plot, Record
from ccsn_analysis.figures.common.layout import create_panels, is_width_narrow
from ccsn_analysis.figures.common.matrix import draw_matrix
from ccsn_analysis.figures.common.style import get_label
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.features import compute_similarity_matrix

_CAPTION = (
    "The mean cosine similarity between the embeddings of two distinct rows. White lines separate the classes. High "
    "values within a class and low ones between classes show embeddings that encode the class and not the family."
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        matrices = {result.model: matrix for result in results if (matrix := compute_similarity_matrix(result.table))}
        if not matrices:
            continue
        figure, grid = create_panels(list(map(get_label, matrices)), aspect=0.78, min_panel_width_in=3)
        min_value = min(np.nanmin(matrix.values, initial=0.9) for matrix in matrices.values())
        colormap = ScalarMappable(Normalize(min_value, 1), "viridis")
        records: list[Record] = []
        for axes, (model, matrix) in zip(grid, matrices.items(), strict=True):
            names = matrix.names
            draw_matrix(axes, matrix.values, names, names, colormap, ".2f")
            axes.label_outer()
            for boundary in np.flatnonzero(np.diff(matrix.labels)) + 0.5:
                axes.axhline(boundary, color="white")
                axes.axvline(boundary, color="white")
            records += [
                {"model": model, "family": names[i], "other_family": names[j], "cosine_similarity": float(value)}
                for (i, j), value in np.ndenumerate(matrix.values)
            ]
        location = "top" if is_width_narrow() else "right"
        figure.colorbar(colormap, ax=grid, label="Mean cosine similarity", location=location, shrink=0.8, pad=0.02)
        title, caption = (
            f"Embedding similarity on {get_label(dataset)}",
            f"{_CAPTION} {describe_embedded_signals(results[0])}",
        )
        yield Plot(f"similarity-{dataset}", title, caption, figure, records)
