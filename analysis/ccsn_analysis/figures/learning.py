"""Learning curves."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from matplotlib.lines import Line2D

from ccsn_analysis.figures.common.export import Plot, Record
from ccsn_analysis.figures.common.layout import (
    add_legend,
    create_panels,
    set_axis_labels,
)
from ccsn_analysis.figures.common.style import (
    get_label,
    get_model_style,
)
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_schema.format.model_identity import ValidationRecord

_LINE_STYLES: dict[str, Literal["-", "--"]] = {"training": "--", "validation": "-"}
_CONTRASTIVE_STAGE = "pretrain"
"""SupCon's first stage: its training loss sums over the keys of a queue, its validation loss over those of a batch."""
_CAPTION = (
    "Values are not comparable between panels: each model and stage has its own loss, and training and validation "
    "have separate panels where they compute different losses. A validation loss that is still decreasing means that "
    "training had not converged; one that rises while the training loss falls shows overfitting."
)


def _group_comparable_splits(history: Sequence[ValidationRecord]) -> list[list[str]]:
    """Return the splits of each panel of one stage. Two splits share a panel if their losses have the same terms."""
    last = history[-1]
    if last.stage != _CONTRASTIVE_STAGE and last.training.keys() == last.validation.keys():
        return [list(_LINE_STYLES)]
    return [[split] for split in _LINE_STYLES if "loss" in getattr(last, split)]


def plots(study: Evaluation) -> Iterator[Plot]:
    stages: dict[tuple[str, str], list[ValidationRecord]] = defaultdict(list)
    for model, summary in study.training_summaries.items():
        for record in summary.history:
            stages[model, record.stage].append(record)
    stages = {key: history for key, history in stages.items() if len(history) > 1}
    panels = [(*key, splits) for key, history in stages.items() for splits in _group_comparable_splits(history)]
    if not panels:
        return
    stage_counts = Counter(model for model, _ in stages)
    titles = []
    for model, stage, splits in panels:
        qualifiers = ([stage] if stage_counts[model] > 1 else []) + (splits if len(splits) == 1 else [])
        titles.append(f"{get_label(model)}\n{', '.join(qualifiers)}".strip())
    figure, grid = create_panels(titles, aspect=0.7)
    records: list[Record] = []
    for axes, (model, stage, splits) in zip(grid, panels, strict=True):
        color = get_model_style(study, model)["color"]
        for split in splits:
            terms = {each.steps: getattr(each, split) for each in stages[model, stage]}
            losses = {steps: values["loss"] for steps, values in terms.items() if "loss" in values}
            axes.plot(list(losses), list(losses.values()), _LINE_STYLES[split], color=color)
            identity = {"model": model, "stage": stage, "rows": split}
            records += [identity | {"steps": steps, "loss": loss} for steps, loss in losses.items()]
        axes.locator_params(nbins=3, min_n_ticks=3)
        axes.grid(visible=True)
    set_axis_labels(figure, grid, "Optimizer steps", "Loss")
    add_legend(figure, {split: Line2D([], [], color="black", linestyle=style) for split, style in _LINE_STYLES.items()})
    yield Plot("learning-curves", "Learning curves", _CAPTION, figure, records)
