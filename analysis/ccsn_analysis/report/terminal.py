"""The summaries that the command prints."""

from collections.abc import Iterator, Sequence

from ccsn_analysis.formatting import format_far
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.result import Result
from ccsn_analysis.metrics.search import SearchResult
from ccsn_analysis.report.tables.cells import format_measurement, format_percentage
from ccsn_analysis.stats.estimate import UnavailableEstimate

_SCORE_HEADER = ("dataset", "model", "AUC", "FPR", "FAR", "SNR50", "mean SNR50", "glitches accepted")
_SEARCH_HEADER = ("dataset", "model", "FAR", "family", "SNR50", "h_rss50", "D50 (kpc)", "loud signals found")


def _format_score_row(result: Result) -> list[str]:
    is_resolved = not isinstance(result.resolved_fpr, UnavailableEstimate)
    return [
        result.dataset,
        result.model,
        format_measurement(result.overall.auc).text,
        f"{result.operating_fpr:g}" if is_resolved else "too few noise rows",
        format_far(result.operating_far_hz) if is_resolved else "",
        format_measurement(result.overall.snr50).text,
        format_measurement(result.mean_snr50).text,
        format_percentage(result.operating_point.glitch_acceptance).text,
    ]


def _format_search_rows(search: SearchResult) -> Iterator[list[str]]:
    identity = [search.dataset, search.model, format_far(search.far_hz)]
    for name, family in search.families.items():
        cells = map(format_measurement, (family.snr50, family.h_rss50, family.d50_kpc))
        yield [*identity, name, *(cell.text for cell in cells), format_percentage(family.loud_efficiency).text]
    if len(search.averaged_snr50s) > 1:
        loud_efficiency = format_percentage(search.overall.loud_efficiency).text
        yield [*identity, "mean", format_measurement(search.mean_snr50).text, "", "", loud_efficiency]


def build_terminal_summaries(study: Evaluation) -> list[tuple[Sequence[str], list[list[str]]]]:
    """Return the header and rows of a table for the score files, and of one for the searches."""
    summaries = (
        (_SCORE_HEADER, [_format_score_row(result) for result in study.results]),
        (_SEARCH_HEADER, [row for search in study.searches for row in _format_search_rows(search)]),
    )
    return [(header, [[text or "-" for text in row] for row in rows]) for header, rows in summaries if rows]
