"""Efficiency against SNR, overall and for each family."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure

from ccsn_analysis.figures.common.captions import INTERVALS, describe_operating_rate
from ccsn_analysis.figures.common.curve_panels import Quantity, Series, draw_curve_panels, group_by_family
from ccsn_analysis.figures.common.export import Plot, Record
from ccsn_analysis.figures.common.style import (
    get_label,
)
from ccsn_analysis.formatting import format_far
from ccsn_analysis.metrics.curves import MIN_SNR, OVERFLOW_SNR
from ccsn_analysis.metrics.evaluation import Evaluation

_SNR = Quantity("Network SNR", "network_snr")
_CAPTION = (
    "The curves do not depend on an assumed source amplitude. A decline at high SNR means that a model rejects loud "
    f"signals. Signals below SNR {MIN_SNR:g} are omitted. {INTERVALS}"
)


def _draw(study: Evaluation, panels: Mapping[str, list[Series]], rate: str) -> tuple[Figure, list[Record]]:
    figure, records = draw_curve_panels(study, panels, _SNR, Quantity(f"Efficiency at {rate}", "efficiency"))
    points = np.concatenate([each.curve.points[:, 0] for series in panels.values() for each in series])
    axes = figure.axes[0]
    if points.max() == OVERFLOW_SNR:
        ticks = [tick for tick in (1, 3, 10, 30) if tick >= axes.get_xlim()[0]]
        axes.set_xticks([*ticks, OVERFLOW_SNR], [*(f"{tick:g}" for tick in ticks), f"≥{OVERFLOW_SNR:g}"])
    return figure, records


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        if panels := group_by_family(((r.model, r.curves.efficiency_by_snr) for r in results), dataset):
            title, rate = f"Efficiency against SNR on {get_label(dataset)}", describe_operating_rate(results[0])
            yield Plot(f"efficiency-snr-{dataset}", title, _CAPTION, *_draw(study, panels, rate))
    for dataset, searches in study.search_datasets.items():
        if panels := group_by_family(((search.model, search.efficiency_by_snr) for search in searches), dataset):
            title, rate = f"Search efficiency against SNR on {get_label(dataset)}", format_far(searches[0].far_hz)
            yield Plot(f"search-efficiency-snr-{dataset}", title, _CAPTION, *_draw(study, panels, f"FAR {rate}"))
