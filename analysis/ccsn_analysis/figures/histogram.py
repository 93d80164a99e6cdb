"""The distributions of the detection statistic, with the threshold (arXiv:2605.21310, Fig. 6)."""

from collections.abc import Iterator

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ccsn_analysis.figures.common.captions import describe_operating_rate
from ccsn_analysis.figures.common.export import Plot, Record, build_histogram_records
from ccsn_analysis.figures.common.layout import add_legend, create_panels, format_log_axis, set_axis_labels
from ccsn_analysis.figures.common.style import GLITCH_COLOR, NOISE_COLOR, REFERENCE_LINE, get_class_color, get_label
from ccsn_analysis.metrics.distributions import (
    MAX_STANDARD_SCORE,
    MIN_STANDARD_SCORE,
    ScoreHistogram,
    compress_standard_score,
    compute_score_histogram,
)
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.stats.estimate import Estimate

_CAPTION = (
    "Rows to the right of the threshold are detections. Each score is standardized with the median and the robust "
    "standard deviation (0.74 times the interquartile range) of its noise rows. The axis is linear near 0 and "
    "logarithmic far from it."
)


def _set_ticks(axes: Axes, histogram: ScoreHistogram) -> None:
    ticks: dict[float, str] = {tick: str(tick) for tick in (-10, 0, 10, 100)}
    if histogram.edges[-1] < 100 and histogram.edges[0] > -100:
        ticks[3] = "3"
    ticks |= {MIN_STANDARD_SCORE: f"≤{MIN_STANDARD_SCORE}"} if histogram.has_underflow else {-100: "-100"}
    ticks |= {MAX_STANDARD_SCORE: f"≥{MAX_STANDARD_SCORE}"} if histogram.has_overflow else {1000: "1000"}
    if histogram.vetoed_standard_score is not None:
        ticks = {tick: label for tick, label in ticks.items() if tick >= 0} | {
            histogram.vetoed_standard_score: "vetoed"
        }
    labels = [label.replace("-", "\N{MINUS SIGN}") for label in ticks.values()]
    axes.set_xticks(compress_standard_score(np.array(list(ticks))), labels)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        thresholds = [(r, value.value) for r in results if isinstance(value := r.operating_point.threshold, Estimate)]
        if not thresholds:
            continue
        titles = [get_label(result.model) for result, _ in thresholds]
        figure, grid = create_panels(titles, aspect=0.8 if len(titles) == 3 or len(titles) > 4 else 0.6, sharey=True)
        entries: dict[str, Artist] = {}
        records: list[Record] = []
        for axes, (result, threshold) in zip(grid, thresholds, strict=True):
            histogram = compute_score_histogram(result.table)
            edges, score_edges = (
                compress_standard_score(histogram.edges),
                histogram.median + histogram.scale * histogram.edges,
            )
            for name, counts in histogram.counts.items():
                color = {"noise": NOISE_COLOR, "glitches": GLITCH_COLOR}.get(name, get_class_color(0))
                style = {"fill": True, "linewidth": 0} if name == "noise" else {"linewidth": 1.1}
                entries[name] = axes.stairs(counts / counts.sum(), edges, color=color, **style)
                records += build_histogram_records(
                    score_edges, counts, model=result.model, rows=name, threshold=threshold
                )
            position = float(compress_standard_score((threshold - histogram.median) / histogram.scale))
            entries[f"threshold, {describe_operating_rate(result)}"] = axes.axvline(position, **REFERENCE_LINE)
            _set_ticks(axes, histogram)
            min_fraction = min(0.5 / len(result.table.noise), 0.005)
            axes.set(yscale="log", ylim=(min_fraction, 1.3), xlim=(edges[0] - 0.1, edges[-1] + 0.1))
        format_log_axis(grid[0].yaxis, as_powers=True)
        set_axis_labels(figure, grid, "Standardized score", "Fraction of rows per bin")
        add_legend(figure, entries)
        yield Plot(f"scores-{dataset}", f"Score distributions on {get_label(dataset)}", _CAPTION, figure, records)
