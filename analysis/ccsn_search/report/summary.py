"""Text for the terminal and the page."""

import math
from collections.abc import Iterator

import numpy as np

from ccsn_schema.format.triggers import SearchRecord, SearchResult, Table
from ccsn_schema.utils.durations import SECONDS_PER_UNIT
from ccsn_search.plan import SearchPlan
from ccsn_signal import Strain

_UNIT_NAMES = {"y": "years", "d": "days", "h": "hours"}
_MAX_UNREPORTED_WEIGHT = 1.1
_MIN_ARRIVAL_TIME_SNR = 4.0  # below it, the best match over the allowed delays is usually a noise fluctuation


def format_duration(duration_s: float) -> str:
    for unit, name in _UNIT_NAMES.items():
        if (count := duration_s / SECONDS_PER_UNIT[unit]) >= (1 if unit == "y" else 2):
            return f"{count:,.1f} {name}"
    return f"{round(duration_s, 0 if duration_s >= 100 else 1 if duration_s >= 10 else 2):,g} s"


def format_far(far_hz: float, is_limit: bool = False) -> str:
    return "" if math.isnan(far_hz) else f"{'< ' if is_limit else ''}1 in {format_duration(1 / far_hz)}"


def describe_plan(plan: SearchPlan, strain: Strain, bands_hz: list[tuple[float, float]]) -> str:
    """The coincident time, the lowest measurable rate, the blocks' bands, and each detector's analysable time."""
    networks = ", ".join(
        f"{' '.join(each.network.detectors)} {format_duration(abs(each.segments))}" for each in plan.networks
    )
    kind = "Analysed" if len(strain.detectors) == 1 else "Coincident"
    lines = [f"{kind} time{' on source' * bool(plan.on_source)}: {format_duration(plan.livetime_s)} ({networks})."]
    if plan.on_source and (missing := describe_missing_on_source_time(plan.on_source, plan.livetime_s)):
        lines.append(missing)
    if background_s := plan.background_livetime_s:
        limited = " More strain would allow more." if background_s < plan.requested_background_s else ""
        lines.append(
            f"Lowest measurable false-alarm rate: {format_far(1 / background_s)}, from "
            f"{max(len(each.shifts) for each in plan.networks):,} time slides.{limited}"
        )
        lines += _describe_network_limits(plan)
    elif len(strain.detectors) == 1:
        lines.append("No false-alarm rates: one detector allows no time slides.")
    elif plan.requested_background_s:
        lines.append("No false-alarm rates: there is too little time for slides outside the on-source window.")
    else:
        lines.append("No false-alarm rates: --background is 0.")
    low_hz, highs_hz = bands_hz[0][0], [high_hz for _, high_hz in bands_hz]
    lowest = f" (in some segments only to {min(highs_hz):,.0f} Hz)" if min(highs_hz) < 0.97 * max(highs_hz) else ""
    lines.append(f"Band: {low_hz:,g} to {max(highs_hz):,.0f} Hz{lowest}.")
    return "\n".join([*lines, strain.format_summary()])


def _describe_network_limits(plan: SearchPlan) -> Iterator[str]:
    """One line for each network whose events cannot reach the lowest rate of the whole search."""
    for network_plan, weight in zip(plan.networks, plan.compute_weights(), strict=True):
        subject = f"Events in {' '.join(network_plan.network.detectors)} time"
        if math.isnan(weight):
            yield f"{subject} have no false-alarm rate: it is too short for a slide."
        elif weight > _MAX_UNREPORTED_WEIGHT:
            yield (
                f"{subject} reach only {format_far(weight / plan.background_livetime_s)}, from "
                f"{len(network_plan.shifts):,} time slides. Fewer --detectors may allow more."
            )


def describe_missing_on_source_time(on_source: tuple[float, float], livetime_s: float) -> str | None:
    """None if the whole window is analysed."""
    window_s = on_source[1] - on_source[0]
    if window_s - livetime_s < 0.005:
        return None
    return (
        f"{format_duration(window_s - livetime_s)} of the on-source window of {format_duration(window_s)} cannot be "
        "analysed: a signal in that time is not found, and the p-values exclude it."
    )


def describe_training_overlap(record: SearchRecord) -> str:
    overlap_s = sum(end - start for start, end in record.training_overlap)
    return (
        f"{format_duration(overlap_s)} of this strain, from GPS {record.training_overlap[0][0]:.0f} on, also trained "
        f"or tuned '{record.model.name}'. That time is no test of the model; leave it out with --veto."
    )


def _compute_delays_s(events: Table, detectors: list[str], detector: str) -> np.ndarray:
    """The arrival time in `detector` minus that in the first detector with data; NaN if either SNR is too low."""
    snrs = np.stack([events[f"snr_{name}"] for name in detectors], axis=1)
    has_data = np.stack([np.isfinite(events[f"time_{name}"]) for name in detectors], axis=1)
    reference_snr = snrs[np.arange(len(events)), has_data.argmax(axis=1)]
    is_measured = np.minimum(reference_snr, events[f"snr_{detector}"]) >= _MIN_ARRIVAL_TIME_SNR
    return np.where(is_measured, events[f"time_{detector}"] - events["time"], np.nan)


def tabulate_events(result: SearchResult, event_count: int) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a table of the loudest events. Delays are relative to `time`."""
    detectors = result.record.detectors
    events = result.events[:event_count]

    def format_column(values: np.ndarray, format_spec: str) -> list[str]:
        return ["" if math.isnan(value) else format(value, format_spec) for value in values]

    columns = {"GPS time": format_column(events["time"], ".3f"), "stat": format_column(events["stat"], ".1f")}
    if result.background_livetime_s:
        limits = events["far_is_limit"].tolist()
        columns["false-alarm rate"] = list(map(format_far, events["far_hz"], limits))
        p_values = format_column(events["p_value"], ".2g")
        columns["p-value"] = ["< " * is_limit + text for text, is_limit in zip(p_values, limits, strict=True)]
        if result.record.on_source is None:
            columns["exclusive FAR"] = list(
                map(format_far, events["far_exclusive_hz"], events["far_exclusive_is_limit"])
            )
    columns |= {f"SNR {detector}": format_column(events[f"snr_{detector}"], ".1f") for detector in detectors}
    if result.record.stat_threshold is None:  # else a row model, whose arrival times are too coarse for a delay
        for detector in detectors[1:]:
            delays_s = _compute_delays_s(events, detectors, detector)
            columns[f"delay {detector} (ms)"] = format_column(1e3 * delays_s, ".1f")
    columns["frequency (Hz)"] = format_column(events["frequency_hz"], ".0f")
    columns["duration (ms)"] = format_column(1e3 * events["duration_s"], ".0f")
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
