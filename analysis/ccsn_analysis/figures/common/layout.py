"""Panel grids, legends and logarithmic axes."""

import textwrap
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from ccsn_analysis.figures.common.style import get_appearance, truncate_text
from ccsn_schema.utils.console import format_power_of_ten

COLUMN_WIDTH_IN = 3.4
PAGE_WIDTH_IN = 7.0
_MIN_PANEL_WIDTH_IN = 1.6
_CHARACTERS_PER_INCH = 16
_LINE_HEIGHT_IN = 0.14
_MIN_ROW_HEIGHT_IN = 1.15
_TICK_MANTISSAS = ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7), (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8))


def is_width_narrow() -> bool:
    """Return whether the requested width is too small for three panels side by side."""
    return (get_appearance().width_in or PAGE_WIDTH_IN) < 3 * _MIN_PANEL_WIDTH_IN


def _wrap_title(title: str, line_length: int) -> list[str]:
    """Wrap the first two lines of `title`, each truncated to twice `line_length`."""
    line_length = max(line_length, 15)
    lines = [truncate_text(line, 2 * line_length) for line in title.split("\n")[:2]]
    return [part for line in lines for part in textwrap.wrap(line, line_length)]


def create_panels(
    titles: Sequence[str],
    column_count: int | None = None,
    aspect: float = 0.85,
    min_panel_width_in: float = _MIN_PANEL_WIDTH_IN,
    **subplot_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Return a grid with one panel for each of `titles`. `aspect` is a panel's height over its width.

    Without `column_count`, there are as many columns of `min_panel_width_in` as the figure's width allows.
    """
    width_in = get_appearance().width_in or (COLUMN_WIDTH_IN if 1 in (len(titles), column_count) else PAGE_WIDTH_IN)
    if column_count is None:
        column_count = min({4: 2, 7: 4, 8: 4}.get(len(titles), 3), max(int(width_in / min_panel_width_in), 1))
    column_count = min(column_count, len(titles))
    row_count, panel_width_in = ceil(len(titles) / column_count), (width_in - 0.5) / column_count
    title_lines = [_wrap_title(title, int(_CHARACTERS_PER_INCH * panel_width_in)) for title in titles]
    extra_line_count = max(max(map(len, title_lines)) - 1, 0)
    row_height_in = max(aspect * panel_width_in, _MIN_ROW_HEIGHT_IN) + _LINE_HEIGHT_IN * extra_line_count
    figure = Figure((width_in, row_count * row_height_in + 0.6), layout="constrained")
    grid = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_options).flat)
    for index, axes in enumerate(grid):
        if index < len(titles):
            axes.set_title("\n".join(title_lines[index]))
        else:
            axes.remove()
            grid[index - column_count].xaxis.set_tick_params(labelbottom=True)
    return figure, grid[: len(titles)]


def set_axis_labels(figure: Figure, grid: Sequence[Axes], x_label: str, y_label: str) -> None:
    if len(grid) == 1:
        grid[0].set(xlabel=x_label, ylabel=y_label)
    else:
        figure.supxlabel(x_label)
        figure.supylabel(y_label)


def add_legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """Add a legend above the panels, where it hides no data, and make the figure taller by its height."""
    labels = [truncate_text(name, 44) for name in entries]
    for column_count in sorted({ceil(len(labels) / rows) for rows in range(1, len(labels) + 1)}, reverse=True):
        legend = figure.legend(entries.values(), labels, loc="outside upper center", ncols=column_count)
        if column_count == 1 or legend.get_window_extent().width <= figure.bbox.width:
            figure.set_figheight(figure.get_figheight() + _LINE_HEIGHT_IN * ceil(len(labels) / column_count))
            return
        legend.remove()


def format_log_axis(axis: Axis, *, as_powers: bool = False) -> None:
    """Label at least three ticks of a logarithmic axis whose limits are set, as decimals or powers of ten.

    `as_powers` selects powers of ten if every tick is one. Very small and very large ticks always have them.
    """
    low, high = sorted(axis.get_view_interval())
    locators = [ticker.LogLocator(subs=mantissas, numticks=7) for mantissas in _TICK_MANTISSAS]
    locator = next(
        (each for each in locators if 3 <= sum(low <= tick <= high for tick in each.tick_values(low, high)) <= 6),
        ticker.MaxNLocator(4),
    )
    as_powers = (as_powers and locator is locators[0]) or low < 0.005 or high > 1e5
    axis.set_major_locator(locator)
    axis.set_major_formatter(lambda x, _: format_power_of_ten(x) if as_powers and x not in (1, 10) else f"{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def format_projection_panels(figure: Figure, grid: Sequence[Axes], method: str) -> None:
    for axes in grid:
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
    set_axis_labels(figure, grid, f"{method} 1", f"{method} 2")
