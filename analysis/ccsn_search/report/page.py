"""index.html, with embedded figures, and beside it the events as CSV and the figures as PDF and CSV."""

import base64
import csv
import io
from collections import defaultdict
from pathlib import Path

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from ccsn_schema.format.triggers import SearchResult
from ccsn_schema.utils.files import write_atomically
from ccsn_search.plan import SearchPlan
from ccsn_search.report import figures
from ccsn_search.report.summary import (
    describe_missing_on_source_time,
    describe_training_overlap,
    format_duration,
    format_far,
    tabulate_events,
)
from ccsn_signal import StrainBlock, WhitenedBlock, whiten_block

_LISTED_ROW_COUNT = 20
_PLOTTED_EVENT_COUNT = 3
_MAX_SAMPLE_RATE_HZ = 4096


@matplotlib.style.context(["default", figures.STYLE])  # importing gwpy changes the global style
def write_page(path: Path, result: SearchResult, plan: SearchPlan, band_hz: tuple[float, float]) -> None:
    """The strain of the plotted events is read and whitened again, without gates."""
    blocks = plan.blocks

    def whiten_for_plot(block: StrainBlock) -> WhitenedBlock:
        return whiten_block(block, min(block.sample_rate_hz, _MAX_SAMPLE_RATE_HZ), band_hz)

    def find_block(gps: float) -> StrainBlock:
        return min(blocks, key=lambda block: min(max(start - gps, gps - end) for start, end in block.segments))

    times = result.events["time"][:_PLOTTED_EVENT_COUNT].tolist()
    sampled = [whiten_for_plot(block) for block in plan.select_representative_blocks()]
    lost_s: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for detector, reason, start, end in result.cuts.tolist():
        lost_s[reason.decode()][detector.decode()] += end - start

    plots = {
        f"event-{number}": figures.plot_event(whiten_for_plot(find_block(gps)), gps)
        for number, gps in enumerate(times, 1)
    }
    if result.background_livetime_s:
        plots |= {"background": figures.plot_background(result), "significance": figures.plot_significance(result)}
    plots["spectra"] = figures.plot_spectra(sampled, result.record.detectors)
    _write_exports(path.parent, result, plots)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"duration": format_duration, "far": format_far}
    text = environment.get_template("page.html").render(
        result=result,
        record=result.record,
        table=tabulate_events(result, _LISTED_ROW_COUNT),
        overlap=describe_training_overlap(result.record) if result.record.training_overlap else None,
        missing_time=plan.on_source and describe_missing_on_source_time(plan.on_source, plan.livetime_s),
        event_times=times,
        images={stem: _encode_figure(plot.figure) for stem, plot in plots.items()},
        spectrum_count=len(sampled),
        lost_s={reason: totals for reason, totals in lost_s.items() if max(totals.values()) >= 0.01},
        gates=np.sort(result.gates, order="peak_sigma")[::-1][:_LISTED_ROW_COUNT].tolist(),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _write_exports(directory: Path, result: SearchResult, plots: dict[str, figures.Plot]) -> None:
    """A file that exists is kept: an earlier run of this search wrote it, or the user did."""
    files = {"events.csv": _format_csv({name: result.events[name] for name in result.events.dtype.names or ()})}
    for stem, plot in plots.items():
        pdf = io.BytesIO()
        plot.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        files[f"{stem}.pdf"] = pdf.getvalue()
        if plot.columns:
            files[f"{stem}.csv"] = _format_csv(plot.columns)
    for name, content in files.items():
        if not (directory / name).exists():
            with write_atomically(directory / name, durable=False) as temporary_path:
                temporary_path.write_bytes(content)


def _format_csv(columns: figures.Columns) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*(values.tolist() for values in columns.values()), strict=True)])
    return text.getvalue().encode()


def _encode_figure(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160, pil_kwargs={"compress_level": 3})
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
