"""Colours, names and matplotlib settings. The defaults suit a two-column journal and colour-blind readers."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import matplotlib.colors
import matplotlib.style
from matplotlib.font_manager import FontProperties

from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_schema.utils.console import escape_control_characters
from ccsn_schema.utils.errors import CcsnError, format_suggestion

# Okabe and Ito's palette, then four of Paul Tol's muted colours.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#332288", "#999933", "#882255", "#44AA99")
MARKERS = "osD^vPX<>*h"
NOISE_COLOR = "#9A9A9A"
GLITCH_COLOR = "#6B3E1E"
REFERENCE_LINE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.9}
_CLASS_COLORS = ("#AA3377", "#228833", "#CCBB44", "#66CCEE")
_DEFAULT_LABELS = {
    "test1": "Test I",
    "test2": "Test II",
    "test3": "Test III",
    "range": "Range set",
    "sensitivity": "Sensitivity set",
    "ligo-o4": "LIGO O4",
    "ligo-o5": "LIGO O5",
    "ce-et": "CE + ET",
    "et-2l": "ET 2L",
    "hlvk-test": "HLVK test",
    "hlvk-heldout": "HLVK held-out",
    "hlvk-unseen": "HLVK unseen",
    "hlvk-sensitivity": "HLVK sensitivity",
    "phenomenological": "Phenomenological",
}
_AUTHOR_AND_YEAR = re.compile(r"[^,;:(]{1,30}? (19|20)\d\d\b")

_FONT_SIZE_PT = 8
_RC_PARAMS = {
    "text.parse_math": False,
    "font.size": _FONT_SIZE_PT,
    "axes.titlesize": "medium",
    "figure.labelsize": "medium",
    "axes.titley": 1.0,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "axes.axisbelow": True,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.3,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 300,
    "figure.dpi": 200,
    "figure.constrained_layout.wspace": 0.04,
}


@dataclass(frozen=True)
class Appearance:
    """A user's figure settings.

    Attributes:
        labels: the text to show for the name of a model, dataset, family or simulation.
        colors: a matplotlib colour for the name of a model or dataset.
        width_in: the width of every figure; None selects one or two columns by the number of panels.
        style: a matplotlib style's name or file, applied over the defaults.
    """

    labels: Mapping[str, str] = field(default_factory=dict)
    colors: Mapping[str, str] = field(default_factory=dict)
    width_in: float | None = None
    style: str | None = None


_active_appearance: ContextVar[Appearance] = ContextVar("appearance")


def get_appearance() -> Appearance:
    return _active_appearance.get(Appearance())


def _check_appearance(appearance: Appearance, study: Evaluation) -> None:
    colorable = {*study.models, *study.runs, *(table.dataset for table in study.tables)}
    families = {family for table in study.tables for family in table.families}
    simulations = {simulation for table in study.tables for _, simulation in table.simulations}
    for option, names, known in (
        ("--label", appearance.labels, colorable | families | simulations),
        ("--color", appearance.colors, colorable),
    ):
        for name in names.keys() - known:
            raise CcsnError(f"{option}: this report has no '{name}'. {format_suggestion(name, sorted(known))}")
    for color in appearance.colors.values():
        if not matplotlib.colors.is_color_like(color):
            raise CcsnError(f"--color: '{color}' is not a matplotlib colour, such as 'navy' or '#0072B2'.")
    if (style := appearance.style) and style not in matplotlib.style.available:
        try:
            matplotlib.rc_params_from_file(style, fail_on_error=True, use_default_template=False)
        except (OSError, ValueError) as error:
            suggestion = format_suggestion(style, matplotlib.style.available)
            raise CcsnError(f"--style: '{style}' is not a valid style file ({error}) or name. {suggestion}") from None


@contextmanager
def apply_style(study: Evaluation, appearance: Appearance) -> Iterator[None]:
    """Apply `appearance` to the figures drawn in the context. The user's matplotlibrc neither applies nor changes."""
    _check_appearance(appearance, study)
    citations = {
        name: match[0] for name, each in study.credits.items() if (match := _AUTHOR_AND_YEAR.match(each.credit))
    }
    distinct = {name: text for name, text in citations.items() if list(citations.values()).count(text) == 1}
    styles: list[Any] = ["default", _RC_PARAMS, *filter(None, [appearance.style])]
    labels = {**distinct, **_DEFAULT_LABELS, **appearance.labels}
    qualified_labels = {
        f"{family} {simulation}": f"{labels.get(family, family)}, {labels.get(simulation, simulation)}"
        for table in study.tables
        for family, simulation in table.simulations
    } | {
        table.dataset: table.dataset.replace(table.dataset_name, labels[table.dataset_name], 1)
        for table in study.tables
        if table.dataset_name in labels
    }
    token = _active_appearance.set(replace(appearance, labels=qualified_labels | labels))
    try:
        with matplotlib.style.context(styles), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            yield
    finally:
        _active_appearance.reset(token)


def get_text_scale() -> float:
    """Return the factor by which the active style enlarges axis labels. Figure heights assume the default size."""
    return max(FontProperties(size=matplotlib.rcParams["axes.labelsize"]).get_size_in_points() / _FONT_SIZE_PT, 1)


def get_label(name: str) -> str:
    return get_appearance().labels.get(name, name)


def get_series_style(name: str, index: int) -> dict[str, Any]:
    return {
        "color": get_appearance().colors.get(name, COLORS[index % len(COLORS)]),
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": "-" if index < len(COLORS) else "-.",
    }


def get_model_style(study: Evaluation, model: str) -> dict[str, Any]:
    return get_series_style(model, [*study.models, *study.runs].index(model))


def get_class_color(index: int) -> str:
    return _CLASS_COLORS[index % len(_CLASS_COLORS)]


def truncate_text(text: str, max_length: int) -> str:
    """Return `text` on one line, without its middle if it is too long: equal names are qualified at the end."""
    text = " ".join(escape_control_characters(text).split())
    return text if len(text) <= max_length else f"{text[: max_length - 11]}…{text[-10:]}"
