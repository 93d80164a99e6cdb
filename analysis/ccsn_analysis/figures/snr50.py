"""SNR50 of each model for each family."""

from collections.abc import Iterator, Sequence

from ccsn_analysis.figures.common.captions import describe_operating_rate
from ccsn_analysis.figures.common.curve_panels import Quantity
from ccsn_analysis.figures.common.export import Plot
from ccsn_analysis.figures.common.interval_plot import ARROWS, Group, IntervalSeries, draw_interval_plot
from ccsn_analysis.figures.common.style import get_label, get_model_style
from ccsn_analysis.formatting import format_far
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.result import Result
from ccsn_analysis.metrics.search import SearchResult
from ccsn_analysis.stats.neyman_pearson import compute_snr50_bound

_CAPTION = (
    "The network SNR at 50% efficiency, with 95% confidence intervals. Range is proportional to its inverse. The mean "
    f"is geometric, over the numerical families. {ARROWS}"
)


def _build_series(study: Evaluation, result: Result | SearchResult, has_common_mean: bool) -> IntervalSeries:
    values = {Group(name): family.snr50 for name, family in result.families.items()}
    if len(result.averaged_snr50s) > 1:
        values[Group("Mean", is_summary=True)] = result.mean_snr50
    if has_common_mean and result.common_mean:
        values[Group(f"Mean of {len(result.common_mean.families)} common", is_summary=True)] = result.common_mean.snr50
    return IntervalSeries(
        get_label(result.model), get_model_style(study, result.model), {"model": result.model}, values
    )


def _plot_dataset(
    study: Evaluation, stem: str, results: Sequence[Result | SearchResult], rate: str, bound: float | None
) -> Iterator[Plot]:
    dataset, common_mean, caption = results[0].dataset, results[0].common_mean, _CAPTION
    common_families = common_mean.families if common_mean else []
    has_common_mean = 1 < len(common_families) < len(results[0].averaged_snr50s)
    if has_common_mean:
        names = ", ".join(map(get_label, common_families))
        caption += f" The common families are those with an estimate for every model: {names}."
    series = [_build_series(study, result, has_common_mean) for result in results]
    reference = ("Neyman-Pearson bound", bound) if bound else None
    if drawing := draw_interval_plot(dataset, series, Quantity(f"SNR50 at {rate}", "snr50"), reference):
        yield Plot(f"{stem}-{dataset}", f"SNR50 by family on {get_label(dataset)}", caption, *drawing)


def plots(study: Evaluation) -> Iterator[Plot]:
    for results in study.datasets.values():
        bound = compute_snr50_bound(results[0].operating_fpr)
        yield from _plot_dataset(study, "snr50", results, describe_operating_rate(results[0]), bound)
    for searches in study.search_datasets.values():
        yield from _plot_dataset(study, "search-snr50", searches, f"FAR {format_far(searches[0].far_hz)}", None)
