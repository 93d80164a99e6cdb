"""Estimates with intervals on a logarithmic axis: one line for each group of signals, one marker for each series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ccsn_analysis.figures.common.curve_panels import Quantity
from ccsn_analysis.figures.common.export import Record
from ccsn_analysis.figures.common.layout import add_legend, create_panels, format_log_axis
from ccsn_analysis.figures.common.style import REFERENCE_LINE, get_label, truncate_text
from ccsn_analysis.stats.estimate import Estimate, Measurement

ARROWS = "An arrow starts at a one-sided 95% limit, where the injections do not give an estimate."
_ARROW_LENGTH_PT = 9


@dataclass(frozen=True)
class Group:
    """A line of the plot: a family, one of its simulations, or a summary of families."""

    family: str
    simulation: str = ""
    is_summary: bool = False


@dataclass(frozen=True)
class IntervalSeries:
    """`identity` holds the CSV columns that name the series."""

    label: str
    style: dict[str, Any]
    identity: dict[str, str]
    values: Mapping[Group, Measurement | None]


def _draw_measurement(axes: Axes, measurement: Measurement, y: float, style: dict[str, Any]) -> None:
    color, low, high = style["color"], measurement.low, measurement.high
    if low is not None and high is not None:
        is_estimate = isinstance(measurement, Estimate)
        axes.plot([low, high], [y, y], color=color, linewidth=1, linestyle="-" if is_estimate else ":")
    if isinstance(measurement, Estimate):
        axes.plot(measurement.value, y, **style)
        return
    for limit, direction in ((low, 1), (high, -1)):
        if limit is not None:
            arrow = {
                "arrowstyle": "<|-",
                "color": color,
                "linewidth": 0.8,
                "mutation_scale": 5,
                "shrinkA": 0,
                "shrinkB": 0,
            }
            offset = (direction * _ARROW_LENGTH_PT, 0)
            axes.annotate("", (limit, y), offset, textcoords="offset points", arrowprops=arrow)
            axes.plot(limit, y, markerfacecolor="white", markeredgewidth=0.7, zorder=4, **style)


def draw_interval_plot(
    title: str,
    series: Sequence[IntervalSeries],
    quantity: Quantity,
    reference: tuple[str, float] | None = None,
    min_group_count: int = 2,
) -> tuple[Figure, list[Record]] | None:
    """Return None if fewer than `min_group_count` groups have a value or limit. `reference` labels a vertical line."""
    shown = [
        (index, group, value)
        for index, each in enumerate(series)
        for group, value in each.values.items()
        if isinstance(value, Estimate) or (value and value.has_limit)
    ]
    if len({group for _, group, _ in shown}) < min_group_count:
        return None
    groups = sorted(
        {group for each in series for group in each.values},
        key=lambda group: (group.is_summary, group.family, group.simulation),
    )
    figure, (axes,) = create_panels([get_label(title)])
    slots = {group: [index for index, each in enumerate(series) if group in each.values] for group in groups}
    figure.set_figheight(min(0.9 + len(groups) * (0.1 + 0.055 * max(map(len, slots.values()))), 20))
    styles: list[dict[str, Any]] = [each.style | {"linestyle": "", "markersize": 3.3} for each in series]
    records: list[Record] = []
    for index, group, value in shown:
        offset = 0.75 * ((slots[group].index(index) + 0.5) / len(slots[group]) - 0.5)
        _draw_measurement(axes, value, groups.index(group) + offset, styles[index])
        names = {"family": group.family} | ({"simulation": group.simulation} if group.simulation else {})
        estimate = value.value if isinstance(value, Estimate) else None
        records.append(
            series[index].identity | names | {quantity.column: estimate, "low": value.low, "high": value.high}
        )
    entries: dict[str, Artist] = {
        each.label: Line2D([], [], **style) for each, style in zip(series, styles, strict=True)
    }
    if reference:
        entries[reference[0]] = axes.axvline(reference[1], **REFERENCE_LINE)
    axes.set(xscale="log", xmargin=0.09, ylim=(len(groups) - 0.5, -0.5))
    axes.set_yticks(range(len(groups)), [truncate_text(get_label(g.simulation or g.family), 24) for g in groups])
    axes.tick_params(axis="y", length=0)
    families = list(dict.fromkeys(group.family for group in groups))
    for position, (group, label) in enumerate(zip(groups, axes.get_yticklabels(), strict=True)):
        label.set(
            fontweight="bold" if group.is_summary else "normal", fontstyle="italic" if group.simulation else "normal"
        )
        if group.simulation:
            axes.axhline(position - 0.5, color="#DDDDDD", linewidth=0.4, zorder=0.5)
        if families.index(group.family) % 2:
            axes.axhspan(position - 0.5, position + 0.5, color="#F3F3F3", zorder=0, linewidth=0)
    axes.grid(visible=True, axis="x")
    format_log_axis(axes.xaxis)
    figure.supxlabel(quantity.label, x=0.98, horizontalalignment="right")
    add_legend(figure, entries)
    return figure, records
