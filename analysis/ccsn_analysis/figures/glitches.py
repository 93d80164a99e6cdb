"""The fraction of glitches above a threshold that was set on noise."""

from collections.abc import Iterator

from matplotlib.ticker import PercentFormatter

from ccsn_analysis.figures.common.captions import INTERVALS
from ccsn_analysis.figures.common.curve_panels import (
    FPR,
    WITHOUT_VETO,
    Quantity,
    Series,
    add_far_axis,
    draw_curve_panels,
)
from ccsn_analysis.figures.common.export import Plot
from ccsn_analysis.figures.common.style import (
    get_label,
)
from ccsn_analysis.metrics.evaluation import Evaluation

_MIN_LINEAR_ACCEPTANCE = 0.1
_ACCEPTANCE = Quantity("Glitches accepted", "glitch_share")
_CAPTION = (
    "Every accepted glitch is a false alarm. On the chance line a model scores glitches as it scores noise, and "
    f"below it the model rejects them. {INTERVALS}"
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        series = [
            Series(r.model, curve, note)
            for r in results
            for curve, note in (
                (r.curves.glitch_acceptance, ""),
                (r.curves.glitch_acceptance_without_veto, WITHOUT_VETO),
            )
            if curve
        ]
        if series:
            figure, records = draw_curve_panels(study, {dataset: series}, FPR, _ACCEPTANCE)
            axes, caption = figure.axes[0], _CAPTION
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            if min(each.curve.points[0, 1] for each in series) < _MIN_LINEAR_ACCEPTANCE:
                axes.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
                axes.set_yticks([0, 1e-3, 1e-2, 0.1, 1], ["0", "0.1%", "1%", "10%", "100%"])
                axes.set_ylim(-1e-4, 1.2)
                caption += " The vertical axis is logarithmic, but linear below 0.1%."
            add_far_axis(axes, results[0])
            yield Plot(f"glitches-{dataset}", f"Glitch acceptance on {get_label(dataset)}", caption, figure, records)
