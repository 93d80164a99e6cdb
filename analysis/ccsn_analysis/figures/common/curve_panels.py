"""Panels of curves with intervals, one curve for each model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from ccsn_analysis.figures.common.export import Record
from ccsn_analysis.figures.common.layout import (
    add_legend,
    create_panels,
    format_log_axis,
    is_width_narrow,
    set_axis_labels,
)
from ccsn_analysis.figures.common.style import REFERENCE_LINE, get_label, get_model_style, truncate_text
from ccsn_analysis.formatting import DAY_S
from ccsn_analysis.metrics.curves import Curve
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.result import Result
from ccsn_analysis.stats.estimate import Array

WITHOUT_VETO = "(no veto)"
_BOUND = "Neyman-Pearson bound"
_CHANCE = "chance"
_REFERENCE_STYLES: dict[str, dict[str, Any]] = {
    _BOUND: REFERENCE_LINE,
    _CHANCE: {"color": "#777777", "linestyle": ":", "linewidth": 0.9},
}
_MAX_BANDS = 2
"""More bands than this hide each other, so they are drawn as error bars."""
_MAX_BAR_OFFSET_PT = 1.4
"""Error bars at the same x are shifted apart, by less than a marker's radius."""
_ROC_MARKER_STEP = 8


@dataclass(frozen=True)
class Series:
    model: str
    curve: Curve
    note: str = ""


@dataclass(frozen=True)
class Quantity:
    """An axis label, and the name of its CSV column."""

    label: str
    column: str


FPR = Quantity("False-positive rate", "fpr")
TPR = Quantity("True-positive rate", "tpr")


def group_by_family(curves: Iterable[tuple[str, Mapping[str | None, Curve]]], dataset: str) -> dict[str, list[Series]]:
    """Turn each (model, its curves by family) into panels by title."""
    panels: dict[str | None, list[Series]] = {}
    for model, by_family in curves:
        for family, curve in by_family.items():
            panels.setdefault(family, []).append(Series(model, curve))
    overall_title = "All families" if len(panels) > 1 else dataset
    return {family or overall_title: series for family, series in panels.items()}


def _draw_series(axes: Axes, study: Evaluation, series: Sequence[Series], is_roc: bool) -> dict[str, Artist]:
    lines: dict[str, Artist] = {}
    for index, each in enumerate(series):
        style, name = get_model_style(study, each.model), get_label(each.model)
        if each.note == WITHOUT_VETO:
            style.update(linestyle=(0, (1.5, 1)), markerfacecolor="white")
            name = name.removesuffix("+veto")
        x, y, low, high = each.curve.points.T
        marked = slice(index % _ROC_MARKER_STEP, None, _ROC_MARKER_STEP) if is_roc else slice(None)
        if len(series) <= _MAX_BANDS:
            axes.fill_between(x, low, high, color=style["color"], alpha=0.17, linewidth=0)
        else:
            bars = axes.vlines(x[marked], low[marked], high[marked], color=style["color"], linewidth=0.6)
            offset_pt = 0 if is_roc else _MAX_BAR_OFFSET_PT * (2 * index / (len(series) - 1) - 1)
            bars.set_transform(offset_copy(axes.transData, axes.get_figure(root=True), offset_pt, units="points"))
        label = f"{truncate_text(name, 30)} {each.note}".strip()
        (lines[label],) = axes.plot(x, y, markevery=marked, **style)
    return lines


def _compute_log_limits(values: Array) -> tuple[float, float]:
    """Return the range of `values` with a margin. A wide range is extended to nearby powers of ten, for its ticks."""
    low, high = np.log10([values.min(), values.max()]).tolist()
    reach = 0.12 * (high - low)
    low, high = floor(low) if low % 1 < reach else low, ceil(high) if -high % 1 < reach else high
    margin = max(0.025 * (high - low), 0.02)
    return 10 ** (low - margin), 10 ** (high + margin)


def draw_curve_panels(
    study: Evaluation, panels: Mapping[str, Sequence[Series]], x: Quantity, y: Quantity, column_count: int | None = None
) -> tuple[Figure, list[Record]]:
    """Draw fractions against a logarithmic x, with one panel for each title in `panels`.

    The horizontal range is that of the curves. The vertical range of ROC curves is that of their intervals, in
    each panel separately if there is room for its tick labels.
    """
    titles = ["\n".join(map(get_label, title.split("\n"))) for title in panels]
    shares_y = y is not TPR or (is_width_narrow() and column_count != 1)
    all_series = [each for series in panels.values() for each in series]
    figure, grid = create_panels(
        titles, column_count, 0.7 if len(panels) in (1, 2, 4) else 0.9, sharex=True, sharey=shares_y
    )
    model_lines: dict[str, Artist] = {}
    reference_lines: dict[str, Artist] = {}
    records: list[Record] = []
    for axes, (title, series) in zip(grid, panels.items(), strict=True):
        y_min = min(each.curve.points[:, 2].min() for each in (all_series if shares_y else series)) if y is TPR else 0
        axes.set(xscale="log", ylim=(y_min - 0.03 * (1 - y_min), 1 + 0.03 * (1 - y_min)))
        axes.grid(visible=True)
        model_lines |= _draw_series(axes, study, series, x is FPR)
        panel, columns = title.replace("\n", ", "), (x.column, y.column, "low", "high")
        for each in series:
            identity = {"panel": panel, "curve": each.model, "note": each.note}
            records += [identity | dict(zip(columns, point, strict=True)) for point in each.curve.points.tolist()]
        widest = min((each.curve for each in series), key=lambda curve: curve.points[0, 0])
        references = {_BOUND: widest.bound, _CHANCE: widest.points[:, [0, 0]] if x is FPR else None}
        for name, points in references.items():
            if points is not None:
                (reference_lines[name],) = axes.plot(*points.T, **_REFERENCE_STYLES[name])
                records += [{"panel": panel, "curve": name, x.column: a, y.column: b} for a, b in points.tolist()]
    x_values = np.concatenate([each.curve.points[:, 0] for each in all_series])
    grid[0].set_xlim(_compute_log_limits(x_values))
    format_log_axis(grid[0].xaxis, as_powers=x is FPR)
    set_axis_labels(figure, grid, x.label, y.label)
    add_legend(figure, model_lines | reference_lines)
    return figure, records


def add_far_axis(axes: Axes, result: Result) -> None:
    """Replace the title of a panel of false-positive rates by a second axis, in false alarms per day."""
    scale = result.to_far_hz(1) * DAY_S
    axes.set_title("")
    far_axes = axes.secondary_xaxis("top", (lambda fpr: np.multiply(fpr, scale), lambda far: np.divide(far, scale)))
    far_axes.set(xlabel="False alarms per day", xlim=np.multiply(axes.get_xlim(), scale))
    format_log_axis(far_axes.xaxis)
