"""ROC curves at fixed distances (arXiv:2605.21310, Fig. 5; arXiv:2601.01376, Fig. 7)."""

from collections import defaultdict
from collections.abc import Iterator

from ccsn_analysis.figures.common.captions import (
    INTERVALS,
    describe_fpr_conversion,
)
from ccsn_analysis.figures.common.curve_panels import FPR, TPR, Series, draw_curve_panels
from ccsn_analysis.figures.common.export import Plot
from ccsn_analysis.figures.common.style import (
    get_label,
)
from ccsn_analysis.formatting import format_distance
from ccsn_analysis.metrics.evaluation import Evaluation

_CAPTION = (
    "Signals of every class against noise. Where the bound lies on the chance line, no method can detect the "
    f"signals. {INTERVALS}"
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        panels: dict[str, list[Series]] = defaultdict(list)
        for result in results:
            for distance_kpc, curve in result.curves.roc_by_distance.items():
                panels[format_distance(distance_kpc)].append(Series(result.model, curve))
        if panels:
            yield Plot(
                f"roc-by-distance-{dataset}",
                f"ROC by distance on {get_label(dataset)}",
                f"{_CAPTION} {describe_fpr_conversion(results[0])}",
                *draw_curve_panels(study, panels, FPR, TPR),
            )
