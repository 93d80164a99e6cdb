"""UMAP of each model's embeddings of noise, glitches and signals (arXiv:2605.21310, Fig. 7)."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.lines import Line2D

from ccsn_analysis.figures.common.captions import ARBITRARY_AXES
from ccsn_analysis.figures.common.export import Plot, Record
from ccsn_analysis.figures.common.layout import add_legend, create_panels, format_log_axis, format_projection_panels
from ccsn_analysis.figures.common.style import GLITCH_COLOR, NOISE_COLOR, get_label
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.features import compute_umap_projection
from ccsn_schema.format import constants

_GLITCH_STYLES = (("^", GLITCH_COLOR), ("s", "#CC6633"), ("X", "#E8A33D"))
_CAPTION = (
    "A stratified sample of rows from all datasets. Faint signals are expected to lie among the noise. Glitches that "
    f"form their own clusters, one for each channel, are separable from signals. {ARBITRARY_AXES}"
)


def plots(study: Evaluation) -> Iterator[Plot]:
    projections = {
        model: each for model in study.models if (each := compute_umap_projection(study.get_model_tables(model)))
    }
    if not projections:
        return
    figure, grid = create_panels(list(map(get_label, projections)), aspect=0.82)
    colormap = ScalarMappable(LogNorm(3, 300), ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 64))))
    entries: dict[str, Artist] = {}
    records: list[Record] = []
    for axes, (model, projection) in zip(grid, projections.items(), strict=True):
        kinds, snr = projection.columns["kind"], projection.columns["network_snr"]
        styles = {constants.NOISE: ("o", NOISE_COLOR), "signal": ("o", "#2171B5")}
        glitch_kinds = sorted(set(kinds) - styles.keys())
        styles |= {kind: _GLITCH_STYLES[index % len(_GLITCH_STYLES)] for index, kind in enumerate(glitch_kinds)}
        for kind, (marker, color) in styles.items():
            if (is_kind := kinds == kind).any():
                colors = colormap.to_rgba(np.maximum(snr[is_kind], 3)) if kind == "signal" else color
                x, y = projection.points[is_kind].T
                axes.scatter(x, y, s=6, marker=marker, color=colors, linewidths=0, alpha=0.85)
                entries[kind] = Line2D([], [], marker=marker, color=color, linestyle="", markersize=4)
        records += [{"model": model} | record for record in projection.to_records()]
    format_projection_panels(figure, grid, "UMAP")
    if "signal" in entries:
        colorbar = figure.colorbar(
            colormap, ax=grid, label="Network SNR of signals", extend="both", shrink=0.8, pad=0.02
        )
        format_log_axis(colorbar.ax.yaxis)
    add_legend(figure, entries)
    yield Plot("umap", "UMAP of the embeddings", _CAPTION, figure, records)
