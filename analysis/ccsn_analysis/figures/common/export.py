"""A drawn figure and its numbers, as PNG, PDF and CSV."""

import csv
import io
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from matplotlib.figure import Figure

from ccsn_analysis.figures.common.style import get_text_scale
from ccsn_analysis.stats.estimate import Array

Record = Mapping[str, object]


@dataclass(frozen=True)
class Plot:
    """A figure. `name` becomes the stem of its files, and each of `records` a line of its CSV file."""

    name: str
    title: str
    caption: str
    figure: Figure
    records: Sequence[Record]


@dataclass(frozen=True)
class ExportedPlot:
    stem: str
    title: str
    caption: str
    width_in: float
    files: dict[str, bytes]


def build_histogram_records(edges: Array, counts: Array, **labels: object) -> list[Record]:
    bins = zip(pairwise(edges.tolist()), counts.tolist(), strict=True)
    return [{**labels, "bin_low": low, "bin_high": high, "count": count} for (low, high), count in bins]


def export_plot(plot: Plot, used_stems: Container[str]) -> ExportedPlot:
    stem = base = re.sub(r"[^a-z0-9]+", "-", plot.name.lower())[:80].strip("-")
    number = 1
    while stem in used_stems:
        number += 1
        stem = f"{base}-{number}"
    png, pdf = io.BytesIO(), io.BytesIO()
    figure = plot.figure
    figure.set_figheight(figure.get_figheight() * get_text_scale())
    if engine := figure.get_layout_engine():  # Compute the layout once for both formats.
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(png, format="png", dpi="figure", pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    files = {f"{stem}.png": png.getvalue(), f"{stem}.pdf": pdf.getvalue(), f"{stem}.csv": _format_csv(plot.records)}
    return ExportedPlot(stem, plot.title, plot.caption, figure.get_figwidth(), files)


def _format_cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from evaluating a name as a formula."""
    if isinstance(value, str):
        return f"'{value}" if re.match(r"[\t\r]|\s*[=+\-@]", value) else value
    return f"{value:.9g}" if isinstance(value, float) else value


def _format_csv(records: Sequence[Record]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for record in records for name in record)))
    writer.writeheader()
    writer.writerows({name: _format_cell(value) for name, value in record.items()} for record in records)
    return text.getvalue().encode()
