"""ROC curves of signals against noise (arXiv:2605.21310, Figs. 2 and 3)."""

from collections.abc import Iterator

from ccsn_analysis.figures.common.captions import INTERVALS
from ccsn_analysis.figures.common.curve_panels import FPR, TPR, Series, add_far_axis, draw_curve_panels
from ccsn_analysis.figures.common.export import Plot
from ccsn_analysis.figures.common.style import (
    get_label,
)
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.stats.estimate import Estimate

_CAPTION = (
    "The curves end at the lowest rate that the noise rows resolve. A search operates at low rates, where the models "
    f"can rank differently than by AUC. {INTERVALS}"
)


def _select_leading_series(series: list[Series]) -> list[Series]:
    """Return the curves that start in the upper half of the vertical range, if there are several and also others."""
    start_tprs = [each.curve.points[0, 1] for each in series]
    leading = [each for each, tpr in zip(series, start_tprs, strict=True) if tpr > (1 + min(start_tprs)) / 2]
    return leading if len(leading) > 1 else []


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        series = [
            Series(result.model, result.curves.roc, f"(AUC {result.overall.auc.value:.3f})")
            for result in results
            if result.curves.roc and isinstance(result.overall.auc, Estimate)
        ]
        if series:
            panels = {dataset: series}
            if leading_series := _select_leading_series(series):
                panels[f"Detail of the {len(leading_series)} best models"] = leading_series
            figure, records = draw_curve_panels(study, panels, FPR, TPR, column_count=1)
            records = [record for record in records if record["panel"] == records[0]["panel"]]
            add_far_axis(figure.axes[0], results[0])
            yield Plot(f"roc-{dataset}", f"ROC on {get_label(dataset)}", _CAPTION, figure, records)
