"""From the tasks' triggers to the tables of a `SearchResult`."""

from collections.abc import Sequence

import numpy as np

from ccsn_schema.format.triggers import (
    CUT_DTYPE,
    GATE_DTYPE,
    SearchRecord,
    SearchResult,
    Table,
    make_background_table,
    make_event_table,
)
from ccsn_search.clustering import find_cluster_peaks
from ccsn_search.plan import SearchPlan
from ccsn_search.scan import PARAMETER_NAMES, ScanResult
from ccsn_search.significance import compute_exclusive_far, compute_far, compute_p_value, count_louder
from ccsn_signal import Strain
from ccsn_signal.strain.segments import is_inside, merge_segments

NOT_COINCIDENT = "no other detector, or model context"


def assemble_result(
    record: SearchRecord, plan: SearchPlan, strain: Strain, scans: Sequence[tuple[int, ScanResult]]
) -> SearchResult:
    """`scans` holds every task's network index and result, in the plan's order."""
    network_weights = plan.compute_weights()
    event_parts, weight_parts, background_parts = [], [], [make_background_table(0, record.detectors)]
    for index, (network_plan, weight) in enumerate(zip(plan.networks, network_weights, strict=True)):
        detectors = network_plan.network.detectors
        parts = [scan.triggers for network_index, scan in scans if network_index == index]
        zero_lag = np.concatenate([part for part in parts if _is_zero_lag(part)])
        event_parts.append(_make_events(zero_lag, detectors, record.detectors))
        weight_parts.append(np.full(len(zero_lag), np.maximum(weight, 1.0)))
        if network_plan.shifts:
            slides = np.concatenate([part for part in parts if not _is_zero_lag(part)])
            slides = slides[
                find_cluster_peaks(slides["shift"], slides["times"][:, 0], slides["stat"], record.cluster_window_s)
            ]
            background_parts.append(make_background_table(len(slides), record.detectors))
            _copy_stat_and_times(slides, detectors, background_parts[-1])
            background_parts[-1]["weight"] = weight
            weak_weight = len(network_plan.shifts) / len(network_plan.complete_shifts)
            background_parts[-1]["weight"][slides["stat"] <= plan.max_weak_stat] *= weak_weight

    events, background = np.concatenate(event_parts), np.concatenate(background_parts)
    # Zero lag is clustered across networks, since a signal can span a change of the detector set.
    peaks = find_cluster_peaks(np.zeros(len(events), np.int32), events["time"], events["stat"], record.cluster_window_s)
    if record.on_source:
        peaks = peaks[is_inside(events["time"][peaks], 0, [record.on_source])]
    order = peaks[np.argsort(-events["stat"][peaks], kind="stable")]
    events, weights = events[order], np.concatenate(weight_parts)[order]
    background = background[np.argsort(-background["stat"], kind="stable")]
    if livetime_s := plan.background_livetime_s:
        events["far_hz"] = compute_far(events, weights, background, livetime_s)
        events["far_is_limit"] = (count_louder(events["stat"], background) == 0) & np.isfinite(weights)
        events["p_value"] = compute_p_value(events["far_hz"], plan.livetime_s)
        background_seconds = np.sort(np.concatenate([each.background_seconds for each in plan.networks]))
        events["far_exclusive_hz"], events["far_exclusive_is_limit"] = compute_exclusive_far(
            events, weights, background, livetime_s, background_seconds, record.detectors, plan.signal_half_width_s
        )
    gates = np.unique(np.concatenate([np.zeros(0, GATE_DTYPE), *(scan.gates for _, scan in scans)]))
    segments = np.array(plan.segments, np.float64)
    return SearchResult(record, events, background, segments, float(livetime_s), gates, _list_cuts(plan, strain))


def _is_zero_lag(triggers: Table) -> bool:
    return "snr" in (triggers.dtype.names or ())


def _copy_stat_and_times(triggers: Table, detectors: Sequence[str], table: Table) -> None:
    table["stat"] = triggers["stat"]
    for detector, times in zip(detectors, triggers["times"].T, strict=True):
        table[f"time_{detector}"] = times


def _make_events(triggers: Table, detectors: Sequence[str], all_detectors: Sequence[str]) -> Table:
    events = make_event_table(len(triggers), all_detectors)
    _copy_stat_and_times(triggers, detectors, events)
    events["time"] = triggers["times"][:, 0]
    network_snr = np.sqrt(np.nansum(triggers["snr"] ** 2, axis=1))
    events["snr"] = np.where(np.isnan(triggers["snr"]).all(axis=1), np.nan, network_snr)
    for detector, snr in zip(detectors, triggers["snr"].T, strict=True):
        events[f"snr_{detector}"] = snr
    for name in PARAMETER_NAMES:
        events[name] = triggers[name]
    return events


def _list_cuts(plan: SearchPlan, strain: Strain) -> Table:
    rows = [(cut.detector, cut.reason, *interval) for cut in strain.list_cuts() for interval in cut.segments]
    for detector in strain.detectors:
        networks = [each.network for each in plan.networks if detector in each.network.detectors]
        used = merge_segments(interval for network in networks for interval in network.segments)
        rows += [
            (detector, NOT_COINCIDENT, start, end) for start, end in strain.get_analysable_segments(detector) - used
        ]
    return np.array([(detector.encode(), reason.encode(), *times) for detector, reason, *times in rows], CUT_DTYPE)
