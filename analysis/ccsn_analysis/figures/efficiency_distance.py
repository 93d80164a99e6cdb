"""Efficiency against distance, overall and for each family (arXiv:2605.21310, Fig. 4)."""

from collections.abc import Iterator

from ccsn_analysis.figures.common.captions import INTERVALS, describe_operating_rate
from ccsn_analysis.figures.common.curve_panels import Quantity, draw_curve_panels, group_by_family
from ccsn_analysis.figures.common.export import Plot
from ccsn_analysis.figures.common.style import (
    get_label,
)
from ccsn_analysis.metrics.evaluation import Evaluation

_MIN_POINTS = 4
"""A line through fewer distances would imply a shape that was not measured."""
_DISTANCE = Quantity("Distance (kpc)", "distance_kpc")
_CAPTION = f"The distances scale with the amplitudes of the waveforms. {INTERVALS}"
_SNR_CUT = (
    " Draws that the dataset's SNR cut rejected count as missed, also in the bound, so the curves are lower limits."
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        panels = group_by_family(((r.model, r.curves.efficiency_by_distance) for r in results), dataset)
        if any(len(each.curve.points) >= _MIN_POINTS for series in panels.values() for each in series):
            efficiency = Quantity(f"Efficiency at {describe_operating_rate(results[0])}", "efficiency")
            yield Plot(
                f"efficiency-distance-{dataset}",
                f"Efficiency against distance on {get_label(dataset)}",
                _CAPTION + (_SNR_CUT if results[0].table.rejected else ""),
                *draw_curve_panels(study, panels, _DISTANCE, efficiency),
            )
