"""D50 of each family and simulation, with all datasets, and so all networks, overlaid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ccsn_analysis.figures.common.captions import (
    describe_operating_rate,
)
from ccsn_analysis.figures.common.curve_panels import (
    Quantity,
)
from ccsn_analysis.figures.common.export import Plot
from ccsn_analysis.figures.common.interval_plot import ARROWS, Group, IntervalSeries, draw_interval_plot
from ccsn_analysis.figures.common.style import (
    get_label,
    get_model_style,
    get_series_style,
)
from ccsn_analysis.formatting import format_far
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.result import Result
from ccsn_analysis.metrics.search import SearchResult
from ccsn_analysis.stats.estimate import Estimate, Measurement

_MAX_SIMULATIONS_PER_FAMILY = 8
_MAX_OVERLAID_SERIES = 6
_CAPTION = (
    "The distance at 50% efficiency, with 95% confidence intervals, for each family and (in italics) its simulations "
    f"if it has at most {_MAX_SIMULATIONS_PER_FAMILY}. It scales with the amplitudes of the waveforms. {ARROWS}"
)


def _get_distances(result: Result | SearchResult) -> dict[Group, Measurement | None]:
    distances: dict[Group, Measurement | None] = {}
    for name, family in result.families.items():
        distances[Group(name)] = family.d50_kpc
        simulations = [each for each in result.simulations if each.family == name]
        if 1 < len(simulations) <= _MAX_SIMULATIONS_PER_FAMILY:
            distances |= {
                Group(name, each.simulation): each.d50_kpc
                for each in simulations
                if each.d50_kpc and (each.d50_kpc.low or each.d50_kpc.high)
            }
    return distances


def _plot_overlay(study: Evaluation, stem: str, results: Sequence[Result | SearchResult], rate: str) -> Iterator[Plot]:
    """Colour identifies the model and the marker the dataset. With one model, both identify the dataset."""
    datasets = list(dict.fromkeys(result.dataset for result in results))
    has_one_model = len({result.model for result in results}) == 1
    series = []
    for result in results:
        style, label = get_model_style(study, result.model), get_label(result.model)
        if len(datasets) > 1:
            dataset_style = get_series_style(result.dataset, datasets.index(result.dataset))
            style = dataset_style if has_one_model else style | {"marker": dataset_style["marker"]}
            label = get_label(result.dataset) if has_one_model else f"{label}, {get_label(result.dataset)}"
        identity = {"model": result.model, "dataset": result.dataset}
        series.append(IntervalSeries(label, style, identity, _get_distances(result)))
    title = datasets[0] if len(datasets) == 1 else results[0].model if has_one_model else ""
    quantity = Quantity(f"D50 (kpc) at {rate}", "d50_kpc")
    if drawing := draw_interval_plot(title, series, quantity, min_group_count=1 if len(series) > 1 else 2):
        yield Plot(stem, f"D50 by simulation on {', '.join(map(get_label, datasets))}", _CAPTION, *drawing)


def _plot_datasets(study: Evaluation, stem: str, results: Sequence[Result | SearchResult], rate: str) -> Iterator[Plot]:
    """Overlay all `results`. With too many, overlay only the first model's, and add one figure for each dataset."""
    datasets = list(dict.fromkeys(result.dataset for result in results))
    if len(results) <= _MAX_OVERLAID_SERIES or len(datasets) in (1, len(results)):
        yield from _plot_overlay(study, stem, results, rate)
        return
    yield from _plot_overlay(study, stem, [each for each in results if each.model == results[0].model], rate)
    for dataset in datasets:
        yield from _plot_overlay(
            study, f"{stem}-{dataset}", [each for each in results if each.dataset == dataset], rate
        )


def plots(study: Evaluation) -> Iterator[Plot]:
    by_rate: dict[str, list[Result]] = defaultdict(list)
    for result in study.results:
        if any(isinstance(family.d50_kpc, Estimate) for family in result.families.values()):
            by_rate[describe_operating_rate(result)].append(result)
    for rate, results in by_rate.items():
        yield from _plot_datasets(study, "d50", results, rate)
    if study.searches:
        yield from _plot_datasets(study, "search-d50", study.searches, f"FAR {format_far(study.searches[0].far_hz)}")
