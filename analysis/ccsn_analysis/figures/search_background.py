"""The threshold of each search against the false-alarm rate."""

from collections.abc import Iterator

from ccsn_analysis.figures.common.export import Plot, Record
from ccsn_analysis.figures.common.layout import add_legend, create_panels, format_log_axis, set_axis_labels
from ccsn_analysis.figures.common.style import REFERENCE_LINE, get_label, get_model_style
from ccsn_analysis.formatting import DAY_S, format_far
from ccsn_analysis.metrics.evaluation import Evaluation

_CAPTION = (
    "The ranking statistic that the time-slide background exceeds at each resolved rate. Bands are 95% intervals, "
    "which allow for louder glitches than the data contain. A steep rise towards low rates shows a tail of glitches."
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, searches in study.search_datasets.items():
        figure, grid = create_panels(
            [get_label(search.model) for search in searches], aspect=0.65, min_panel_width_in=2
        )
        records: list[Record] = []
        for axes, search in zip(grid, searches, strict=True):
            color, points = get_model_style(study, search.model)["color"], search.background_curve.points
            far_hz, threshold, low, high = points.T
            axes.fill_between(far_hz * DAY_S, low, high, color=color, alpha=0.17, linewidth=0)
            axes.plot(far_hz * DAY_S, threshold, color=color)
            line = axes.axvline(search.far_hz * DAY_S, **REFERENCE_LINE)
            axes.set_xscale("log")
            axes.grid(visible=True)
            format_log_axis(axes.xaxis)
            columns = ("far_hz", "threshold", "low", "high")
            records += [{"model": search.model} | dict(zip(columns, point, strict=True)) for point in points.tolist()]
        set_axis_labels(figure, grid, "False alarms per day", "Threshold")
        add_legend(figure, {f"FAR {format_far(searches[0].far_hz)}": line})
        yield Plot(f"search-background-{dataset}", f"Background on {get_label(dataset)}", _CAPTION, figure, records)
