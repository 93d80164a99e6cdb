"""The amplitude distribution of each signal class (arXiv:2601.01376, Fig. 9)."""

from collections.abc import Iterator

from matplotlib.artist import Artist

from ccsn_analysis.figures.common.export import Plot, Record, build_histogram_records
from ccsn_analysis.figures.common.layout import add_legend, create_panels, format_log_axis
from ccsn_analysis.figures.common.style import get_class_color, get_label
from ccsn_analysis.metrics.distributions import compute_class_histogram
from ccsn_analysis.metrics.evaluation import Evaluation

_QUANTITIES = {"peak_at_10kpc": "Peak whitened amplitude at 10 kpc (noise s.d.)", "network_snr": "Injected network SNR"}
_CAPTION = (
    "If the classes differ in amplitude, a classifier can separate them without using their morphology. A recipe "
    "that gives both one SNR distribution removes this confounder, and the SNR histograms then coincide."
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        table = max((result.table for result in results), key=len)
        if not table.has_multiple_signal_classes:
            continue
        histograms = {
            label: each for name, label in _QUANTITIES.items() if (each := compute_class_histogram(table, name))
        }
        if not histograms:
            continue
        figure, grid = create_panels([""] * len(histograms), aspect=0.62, min_panel_width_in=3)
        entries: dict[str, Artist] = {}
        records: list[Record] = []
        for axes, (quantity, histogram) in zip(grid, histograms.items(), strict=True):
            for index, (name, counts) in enumerate(histogram.counts.items()):
                fractions, edges, color = counts / max(counts.sum(), 1), histogram.edges, get_class_color(index)
                axes.stairs(fractions, edges, color=color, fill=True, alpha=0.15)
                entries[name] = axes.stairs(fractions, edges, color=color, linestyle="--" if index % 2 else "-")
                records += build_histogram_records(edges, counts, quantity=quantity, label=name)
            axes.set(xscale="log", ylabel="Fraction of the class per bin")
            axes.set_xlabel(quantity, wrap=True)
            format_log_axis(axes.xaxis)
        add_legend(figure, entries)
        yield Plot(f"amplitude-{dataset}", f"Amplitude by class in {get_label(dataset)}", _CAPTION, figure, records)
