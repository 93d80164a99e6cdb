"""What a search's triggers.h5 holds. See docs/search.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ccsn_schema.format.manifest import FrozenModel, Sha256
from ccsn_schema.format.model_identity import ModelIdentity

TRIGGERS_FILE = "triggers.h5"
FORMAT_VERSION = 1

Table = NDArray[Any]  # a one-dimensional structured array

GATE_DTYPE = np.dtype([("detector", "S16"), ("start", "<f8"), ("end", "<f8"), ("peak_sigma", "<f8")])
CUT_DTYPE = np.dtype([("detector", "S16"), ("reason", "S40"), ("start", "<f8"), ("end", "<f8")])

_EVENT_COLUMNS = (
    "time",
    "stat",
    "far_hz",
    "p_value",
    "far_exclusive_hz",  # against a background without this event and without every louder confident one
    "snr",
    "duration_s",
    "frequency_hz",
    "bandwidth_hz",
)


def make_event_table(row_count: int, detectors: Sequence[str]) -> Table:
    """A table of events, filled with NaN. A rate is a limit if no background event was as loud."""
    per_detector = [f"{name}_{detector}" for name in ("time", "snr") for detector in detectors]
    columns = [(name, "<f8") for name in (*_EVENT_COLUMNS, *per_detector)]
    table = np.zeros(row_count, [*columns, ("far_is_limit", "?"), ("far_exclusive_is_limit", "?")])
    for name, _ in columns:
        table[name] = np.nan
    return table


def make_background_table(row_count: int, detectors: Sequence[str]) -> Table:
    """A table of time-slide events with `weight` 1 and NaN times.

    The background's rate above a threshold is the sum of the weights above it over the background livetime. Weights
    differ from 1 only if the set of detectors changes during the search.
    """
    time_columns = [f"time_{detector}" for detector in detectors]
    table = np.zeros(row_count, [("stat", "<f8"), ("weight", "<f4"), *((name, "<f8") for name in time_columns)])
    table["weight"] = 1
    for name in time_columns:
        table[name] = np.nan
    return table


class InputFile(FrozenModel):
    name: str
    sha256: Sha256


class SearchRecord(FrozenModel):
    """The `record` dataset, as JSON.

    Attributes:
        id: a hash of everything that decides the result.
        stat_threshold: events and background are complete above it; None if they are complete at any `stat`.
        on_source: the GPS interval of the events, if the background comes from the time outside it.
        training_overlap: the GPS intervals of the search that also trained or tuned the model.
    """

    id: str = ""
    detectors: list[str] = Field(min_length=1)
    model: ModelIdentity
    settings: dict[str, Any] = Field(default_factory=dict)
    inputs: list[InputFile] = Field(default_factory=list)
    cluster_window_s: float = Field(default=1.0, gt=0)
    stat_threshold: float | None = None
    on_source: tuple[float, float] | None = None
    training_overlap: list[tuple[float, float]] = Field(default_factory=list)
    software: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class SearchResult:
    """A search's outcome. `events` and `background` are sorted from the loudest down.

    Attributes:
        segments: float64 [n, 2], the GPS intervals that were searched for `events`.
        background_livetime_s: the time that the slides add up to; 0 if there were none.
        gates: `GATE_DTYPE`, the transients that were scaled down.
        cuts: `CUT_DTYPE`, the time in the input that was not analysed.
    """

    record: SearchRecord = field(repr=False)
    events: Table
    background: Table = field(repr=False)
    segments: NDArray[np.float64] = field(repr=False)
    background_livetime_s: float
    gates: Table = field(default_factory=lambda: np.zeros(0, GATE_DTYPE), repr=False)
    cuts: Table = field(default_factory=lambda: np.zeros(0, CUT_DTYPE), repr=False)

    @property
    def livetime_s(self) -> float:
        return float(np.diff(self.segments).sum())
