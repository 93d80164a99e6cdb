"""All the metrics of one report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Protocol

from ccsn_analysis.formatting import format_far
from ccsn_analysis.inputs.pooling import find_dataset_differences, load_score_tables
from ccsn_analysis.inputs.runs import RUN_FILE, load_run_summaries
from ccsn_analysis.inputs.score_table import ScoreTable
from ccsn_analysis.inputs.search_pooling import load_search_tables
from ccsn_analysis.inputs.search_table import SearchTable
from ccsn_analysis.metrics.alerts import Alert, find_dataset_alerts, find_model_alerts, find_search_alerts
from ccsn_analysis.metrics.comparison import Comparison, compare_results
from ccsn_analysis.metrics.families import compute_common_means
from ccsn_analysis.metrics.result import Result, measure_result
from ccsn_analysis.metrics.search import (
    SearchComparison,
    SearchResult,
    compare_searches,
    measure_searches,
    select_far_hz,
)
from ccsn_analysis.stats.background import MIN_FALSE_POSITIVES, count_required_rows
from ccsn_schema.format.manifest import Credit
from ccsn_schema.format.model_identity import ModelIdentity, TrainingSummary
from ccsn_schema.utils.errors import CcsnError

DEFAULT_FPR = 1e-3
_TABULATED_FPRS = (1e-2, 1e-3, 1e-4)
_FALLBACK_FPRS = (DEFAULT_FPR, 1e-2, 1e-1)


class _Labelled(Protocol):
    @property
    def model(self) -> str: ...
    @property
    def dataset(self) -> str: ...


def _group_by_dataset[T: _Labelled](items: Iterable[T]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(item.dataset, []).append(item)
    return groups


@dataclass(frozen=True)
class Evaluation:
    """What a report shows. A figure's `plots(study)` receives it.

    Attributes:
        requested_fpr: the `--fpr` that was given, or the default.
        results, comparisons: from score files.
        searches, search_comparisons: from search directories.
        dataset_differences: the distinguishing settings of datasets that have the same name, by label.
        runs: from run directories, by label.
    """

    requested_fpr: float
    alerts: list[Alert]
    results: list[Result]
    comparisons: list[Comparison]
    searches: list[SearchResult]
    search_comparisons: list[SearchComparison]
    dataset_differences: dict[str, dict[str, str]]
    runs: dict[str, TrainingSummary]

    @property
    def tables(self) -> list[ScoreTable | SearchTable]:
        return [*(result.table for result in self.results), *(search.table for search in self.searches)]

    @property
    def models(self) -> dict[str, ModelIdentity]:
        return {table.model: table.identity for table in self.tables}

    @property
    def datasets(self) -> dict[str, list[Result]]:
        return _group_by_dataset(self.results)

    @property
    def search_datasets(self) -> dict[str, list[SearchResult]]:
        return _group_by_dataset(self.searches)

    @property
    def training_summaries(self) -> dict[str, TrainingSummary]:
        summaries = {name: each for name, model in self.models.items() if (each := model.get_training_summary())}
        return summaries | self.runs

    @property
    def credits(self) -> dict[str, Credit]:
        credit_lists = [*(r.table.manifest.credits for r in self.results), *(s.table.credits for s in self.searches)]
        return {credit.family: credit for credits in credit_lists for credit in credits}

    @property
    def fprs(self) -> list[float]:
        return sorted({fpr for result in self.results for fpr in result.operating_points}, reverse=True)

    def get_model_tables(self, model: str) -> list[ScoreTable]:
        return [result.table for result in self.results if result.model == model]


def check_fpr_is_resolved(table: ScoreTable, fpr: float) -> None:
    if not table.noise.can_resolve(fpr):
        raise CcsnError(
            f"A false-positive rate of {fpr:g} ({format_far(fpr / table.row_duration_s)}) requires "
            f"{count_required_rows(fpr):,} noise rows, to have {MIN_FALSE_POSITIVES} above the threshold, but "
            f"{table.model} on {table.dataset} has {len(table.noise):,} independent ones. Build with more --rows, add "
            "the scores of another --seed, or use a higher rate."
        )


def _select_operating_fpr(tables: list[ScoreTable], requested_fpr: float | None) -> float:
    """Return the requested rate, which every table must resolve; without one, the lowest fallback that all resolve."""
    if requested_fpr is None:
        resolved = (fpr for fpr in _FALLBACK_FPRS if all(table.noise.can_resolve(fpr) for table in tables))
        return next(resolved, DEFAULT_FPR)
    for table in tables:
        check_fpr_is_resolved(table, requested_fpr)
    return requested_fpr


def _measure_dataset(tables: list[ScoreTable], operating_fpr: float) -> list[Result]:
    results = [measure_result(table, list(_TABULATED_FPRS), operating_fpr) for table in tables]
    common_means = compute_common_means([result.averaged_snr50s for result in results])
    return [replace(result, common_mean=mean) for result, mean in zip(results, common_means, strict=True)]


def evaluate_inputs(paths: Sequence[Path], fpr: float | None = None, far_hz: float | None = None) -> Evaluation:
    """Evaluate score files at `fpr` and search directories at `far_hz`. None selects a rate that they resolve."""
    if fpr is not None and not 1e-9 <= fpr <= 0.5:
        raise CcsnError(f"--fpr is {fpr:g}, but must lie between 1e-9 and 0.5. Give a rate per row, such as 1e-3.")
    paths = list({path.resolve(): path for path in paths}.values())
    runs = [path for path in paths if (path / RUN_FILE).is_file()]
    directories = [path for path in paths if path.is_dir() and path not in runs]
    score_files = [path for path in paths if not path.is_dir()]
    if fpr is not None and not score_files:
        raise CcsnError("--fpr applies to score files, and none was given. For searches, use --far.")
    if far_hz is not None and not directories:
        raise CcsnError("--far applies to search directories, and none was given. For score files, use --fpr.")
    score_tables, search_tables = load_score_tables(score_files), load_search_tables(directories)
    datasets = _group_by_dataset(score_tables)
    operating_fprs = {name: _select_operating_fpr(tables, fpr) for name, tables in datasets.items()}
    far_hz = select_far_hz(search_tables, far_hz)

    results = [_measure_dataset(tables, operating_fprs[name]) for name, tables in datasets.items()]
    searches = [measure_searches(tables, far_hz) for tables in _group_by_dataset(search_tables).values()]
    alerts = [
        *(alert for table in score_tables for alert in find_model_alerts(table)),
        *(alert for tables in datasets.values() for alert in find_dataset_alerts(max(tables, key=len))),
        *(alert for search_table in search_tables for alert in find_search_alerts(search_table)),
    ]
    pairs = (pair for group in results for pair in combinations(group, 2))
    return Evaluation(
        requested_fpr=fpr or DEFAULT_FPR,
        alerts=sorted(alerts, key=lambda alert: alert.level != "leak"),
        results=[result for group in results for result in group],
        comparisons=[comparison for baseline, result in pairs if (comparison := compare_results(result, baseline))],
        searches=[search for group in searches for search in group],
        search_comparisons=[comparison for group in searches for comparison in compare_searches(group)],
        dataset_differences=find_dataset_differences(score_tables) | find_dataset_differences(search_tables),
        runs=load_run_summaries(runs),
    )
