"""Tables and the formatting of their cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import floor, log10
from typing import Literal

from ccsn_analysis.metrics.detection import EfficiencyAtFpr
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.result import Result
from ccsn_analysis.metrics.search import SearchResult
from ccsn_analysis.stats.estimate import Measurement, UnavailableEstimate
from ccsn_schema.utils.console import format_power_of_ten

_MAX_EXPANDED_ROWS = 24
_EFFICIENCY_HEADING_PREFIX = "Efficiency at "


@dataclass(frozen=True)
class Cell:
    """`detail` is shown below `text`. `reason` says why there is no estimate."""

    text: str = ""
    detail: str = ""
    reason: str = ""
    is_number: bool = True


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    is_expanded: bool

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(cell.reason for row in self.rows for cell in row if cell.reason))


Row = dict[str, Cell | str]


def create_table(title: str, caption: str, rows: Iterable[Row], is_expanded: bool | None = None) -> Table:
    """Omit empty columns, and efficiency columns without any estimate. By default, a short table is expanded."""
    cells = [{k: v if isinstance(v, Cell) else Cell(v, is_number=False) for k, v in row.items()} for row in rows]
    filled = {
        name
        for row in cells
        for name, cell in row.items()
        if cell.text or (cell.reason and not name.startswith(_EFFICIENCY_HEADING_PREFIX))
    }
    header = [name for name in dict.fromkeys(name for row in cells for name in row) if name in filled]
    is_expanded = len(cells) <= _MAX_EXPANDED_ROWS if is_expanded is None else is_expanded
    return Table(title, caption, header, [[row.get(name, Cell()) for name in header] for row in cells], is_expanded)


def format_measurement(
    measurement: Measurement | None, unit: Literal["", "%"] = "", sign: Literal["", "+"] = "", note: str = ""
) -> Cell:
    """Round to two significant digits of the interval's width."""
    if measurement is None:
        return Cell()
    if isinstance(measurement, UnavailableEstimate):
        limits = ((">", measurement.low), ("<", measurement.high))
        text = ", ".join(f"{relation}{limit:.3g}" for relation, limit in limits if limit is not None)
        return Cell(text, reason=measurement.reason)
    value, low, high = (x * (100 if unit else 1) for x in (measurement.value, measurement.low, measurement.high))
    digits = max(0, 1 - floor(log10(high - low))) if high > low else 3
    if digits <= 8 and abs(value) < 1e8:
        spec = f"{sign}.{digits}f"
    else:
        spec = f"{sign}.2e" if abs(value) < 1e-8 else f"{sign}.5g"
    return Cell(f"{value:{spec}}{unit}", f"{low:{spec}} to {high:{spec}}{note}")


def format_percentage(measurement: Measurement | None, sign: Literal["", "+"] = "") -> Cell:
    return format_measurement(measurement, "%", sign)


def format_count(count: int) -> Cell:
    return Cell(f"{count:,}")


def get_identity_columns(result: Result | SearchResult) -> Row:
    return {"Dataset": result.dataset, "Model": result.model}


def get_flagged_identity_columns(study: Evaluation, result: Result | SearchResult) -> Row:
    """As `get_identity_columns`, with a mark below the model if the result has a leak alert."""
    has_leak = any((a.level, a.model, a.dataset) == ("leak", result.model, result.dataset) for a in study.alerts)
    return get_identity_columns(result) | {"Model": Cell(result.model, "LEAK" if has_leak else "", is_number=False)}


def get_mean_columns(result: Result | SearchResult) -> Row:
    """Return the mean over all families, and that over the common ones if they are fewer."""
    common = result.common_mean
    has_common_mean = common and 0 < len(common.families) < len(result.averaged_snr50s)
    return {
        "SNR50, mean of families": format_measurement(result.mean_snr50 if len(result.families) > 1 else None),
        "SNR50, mean of common families": format_measurement(
            common.snr50, note=f"\n{len(common.families)} of {len(result.averaged_snr50s)} families"
        )
        if common and has_common_mean
        else Cell(),
    }


def get_efficiency_heading(fpr: float) -> str:
    return f"{_EFFICIENCY_HEADING_PREFIX}{format_power_of_ten(fpr)}"


def get_efficiency_columns(study: Evaluation, efficiencies: list[EfficiencyAtFpr], *, with_bound: bool = False) -> Row:
    cells: Row = {get_efficiency_heading(fpr): Cell() for fpr in study.fprs}
    for each in efficiencies:
        note = f"\nbound {100 * each.bound:.3g}%" if with_bound and each.bound is not None else ""
        cells[get_efficiency_heading(each.fpr)] = format_measurement(each.efficiency, "%", note=note)
    return cells
