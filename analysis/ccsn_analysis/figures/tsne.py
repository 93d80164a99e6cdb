"""t-SNE of each classifier's embeddings (arXiv:2601.01376, Fig. 4)."""

from collections.abc import Iterator

from matplotlib.artist import Artist

from ccsn_analysis.figures.common.captions import ARBITRARY_AXES, describe_embedded_signals
from ccsn_analysis.figures.common.export import Plot, Record
from ccsn_analysis.figures.common.layout import add_legend, create_panels, format_projection_panels
from ccsn_analysis.figures.common.style import MARKERS, NOISE_COLOR, get_class_color, get_label
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.features import compute_tsne_projection

_CAPTION = f"Compact, disjoint clusters show embeddings that separate the classes. {ARBITRARY_AXES}"


def plots(study: Evaluation) -> Iterator[Plot]:
    for dataset, results in study.datasets.items():
        projections = {result.model: each for result in results if (each := compute_tsne_projection(result.table))}
        if not projections:
            continue
        figure, grid = create_panels(list(map(get_label, projections)), aspect=0.9, min_panel_width_in=2)
        manifest = results[0].table.manifest
        colors = {name: get_class_color(index) for index, name in enumerate(manifest.signal_classes)}
        entries: dict[str, Artist] = {}
        records: list[Record] = []
        for axes, (model, projection) in zip(grid, projections.items(), strict=True):
            for index, name in enumerate(manifest.classes):
                if len(points := projection.points[projection.columns["class"] == name]):
                    color = colors.get(name, NOISE_COLOR)
                    (entries[name],) = axes.plot(*points.T, MARKERS[index % 4], color=color, mew=0, alpha=0.75)
            records += [{"model": model} | record for record in projection.to_records()]
        format_projection_panels(figure, grid, "t-SNE")
        add_legend(figure, entries)
        caption = f"{_CAPTION} {describe_embedded_signals(results[0])}"
        yield Plot(f"tsne-{dataset}", f"t-SNE of the embeddings on {get_label(dataset)}", caption, figure, records)
