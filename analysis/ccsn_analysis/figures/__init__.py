"""The figures, in the order of the page. Each module's `plots(study)` yields those that the inputs allow."""

from collections.abc import Callable, Iterator
from importlib import import_module

from ccsn_analysis.figures.common.export import Plot
from ccsn_analysis.metrics.evaluation import Evaluation

FIGURES: tuple[Callable[[Evaluation], Iterator[Plot]], ...] = tuple(
    import_module(f"{__name__}.{module}").plots
    for module in (
        "snr50",
        "d50",
        "efficiency_snr",
        "search_background",
        "roc",
        "efficiency_distance",
        "roc_distance",
        "roc_class",
        "confusion",
        "glitches",
        "histogram",
        "umap",
        "reconstruction",
        "similarity",
        "tsne",
        "amplitude",
        "learning",
    )
)
