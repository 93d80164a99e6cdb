"""A labelled matrix, as the confusion and similarity figures draw it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from ccsn_analysis.figures.common.style import get_label, truncate_text
from ccsn_analysis.stats.estimate import Array

_MAX_ANNOTATED_COLUMNS = 8


def draw_matrix(
    axes: Axes, values: Array, rows: Sequence[str], columns: Sequence[str], colormap: ScalarMappable, format_spec: str
) -> None:
    axes.pcolormesh(np.arange(len(columns)), np.arange(len(rows)), colormap.to_rgba(values))
    axes.set_xticks(
        range(len(columns)),
        [truncate_text(get_label(name), 24) for name in columns],
        rotation=45,
        ha="right",
        rotation_mode="anchor",
    )
    axes.set_yticks(range(len(rows)), [truncate_text(get_label(name), 24) for name in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if len(columns) <= _MAX_ANNOTATED_COLUMNS:
        is_dark = colormap.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
        for (row, column), value in np.ndenumerate(values):
            if np.isfinite(value):
                color = "white" if is_dark[row, column] else "black"
                size = min(7.5, 44 / len(columns))
                axes.text(column, row, format(value, format_spec), ha="center", va="center", color=color, size=size)
