"""One class, or one held-out simulation, against the rest (arXiv:2601.01376, Figs. 5, 6 and 8)."""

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

_NEGATIVES = (
    "The negatives are all noise rows and the other classes at the same distance. If a fraction w of them is noise, "
    f"the bound is evaluated at FPR / w. {INTERVALS}"
)
_BY_CLASS = ("roc-by-class", "Each class", "A curve far below that of signal against noise shows confusion of classes.")
_HELD_OUT = (
    "roc-held-out",
    "Each held-out simulation",
    "None of these simulations is in the training set. A curve that is lower at small distances than at large ones "
    "shows a classification by amplitude.",
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        by_class: dict[str, list[Series]] = defaultdict(list)
        held_out: dict[str, list[Series]] = defaultdict(list)
        for result in results:
            for task, curve in result.curves.one_vs_rest_rocs:
                title = f"{task.simulation or task.label}\n{format_distance(task.distance_kpc)}"
                (held_out if task.simulation else by_class)[title].append(Series(result.model, curve))
        distance_count = len(results[0].table.distances)
        column_count = distance_count if 2 <= distance_count <= 4 else None
        for (name, subject, caption), panels in ((_BY_CLASS, by_class), (_HELD_OUT, held_out)):
            if panels:
                sorted_panels = dict(sorted(panels.items(), key=lambda item: item[0].rpartition("\n")[0]))
                yield Plot(
                    f"{name}-{dataset}",
                    f"{subject} against the rest on {get_label(dataset)}",
                    f"{caption} {_NEGATIVES} {describe_fpr_conversion(results[0])}",
                    *draw_curve_panels(study, sorted_panels, FPR, TPR, column_count),
                )
