"""metrics.json. Every key is spelled out here, so that no rename in the code changes the file."""

import json
from collections.abc import Mapping
from typing import Any

from ccsn_analysis.metrics.classification import Classification
from ccsn_analysis.metrics.comparison import Comparison
from ccsn_analysis.metrics.detection import Detection, EfficiencyAtFpr
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.metrics.families import SimulationSensitivity
from ccsn_analysis.metrics.result import Result
from ccsn_analysis.metrics.search import SearchComparison, SearchResult, SearchSensitivity
from ccsn_analysis.stats.background import count_required_rows
from ccsn_analysis.stats.estimate import Estimate, Measurement, UnavailableEstimate
from ccsn_schema import __version__

FORMAT = "ccsn-forge report"

Json = dict[str, Any]


def format_metrics_json(study: Evaluation, files: list[str]) -> str:
    document = {
        "format": FORMAT,
        "format_version": 1,
        "software": {"ccsn-forge": __version__},
        "confidence": 0.95,
        "requested_fpr": study.requested_fpr,
        "alerts": [
            _encode(level=each.level, kind=each.kind, model=each.model, dataset=each.dataset, message=each.message)
            for each in study.alerts
        ],
        "results": list(map(_encode_result, study.results)),
        "comparisons": list(map(_encode_comparison, study.comparisons)),
        "searches": list(map(_encode_search, study.searches)),
        "search_comparisons": list(map(_encode_volume_ratios, study.search_comparisons)),
        "dataset_differences": study.dataset_differences,
        "models": {name: identity.model_dump(mode="json") for name, identity in study.models.items()},
        "files": files,
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _encode(**entries: Any) -> Json:
    """An estimate `x` becomes `x` and `x_interval`; an unavailable one null, `x_withheld` and any `x_limits`."""
    encoded: Json = {}
    for key, value in entries.items():
        if isinstance(value, Estimate):
            encoded |= {key: value.value, f"{key}_interval": [value.low, value.high]}
        elif isinstance(value, UnavailableEstimate):
            encoded |= {key: None, f"{key}_withheld": value.reason}
            if value.has_limit:
                encoded[f"{key}_limits"] = [value.low, value.high]
        else:
            encoded[key] = value
    return encoded


def _encode_mapping(measurements: Mapping[str, Measurement | None]) -> Json:
    return {key: _encode(value=value) if value else None for key, value in measurements.items()}


def _encode_efficiencies(result: Result, efficiencies: list[EfficiencyAtFpr]) -> list[Json]:
    return [
        _encode(fpr=each.fpr, far_hz=result.to_far_hz(each.fpr), efficiency=each.efficiency, ceiling=each.bound)
        for each in efficiencies
    ]


def _encode_detection(result: Result, detection: Detection) -> Json:
    return _encode(
        signal_rows=detection.signal_count,
        snr50=detection.snr50,
        auc=detection.auc,
        at_fpr=_encode_efficiencies(result, detection.efficiencies),
        d50_kpc=detection.d50_kpc,
        loud_efficiency=detection.loud_efficiency,
    )


def _encode_simulation(simulation: SimulationSensitivity) -> Json:
    return _encode(
        family=simulation.family,
        simulation=simulation.simulation,
        signals=simulation.signal_count,
        snr50=simulation.snr50,
        h_rss50=simulation.h_rss50,
        d50_kpc=simulation.d50_kpc,
    )


def _encode_family_summaries(result: Result | SearchResult) -> Json:
    return _encode(
        snr50_geometric_mean=result.mean_snr50,
        snr50_common_mean=result.common_mean and result.common_mean.snr50,
        common_families=result.common_mean and result.common_mean.families,
        simulations=list(map(_encode_simulation, result.simulations)),
    )


def _encode_classification(result: Result, classification: Classification) -> Json:
    return _encode(
        confusion=[
            _encode(
                distance_kpc=each.distance_kpc,
                counts=each.counts,
                recall=_encode_mapping(each.recall),
                balanced_accuracy=each.balanced_accuracy,
            )
            for each in classification.confusion
        ],
        against_rest=[
            _encode(
                label=each.label,
                waveform=each.simulation,
                distance_kpc=each.distance_kpc,
                rows=each.row_count,
                recall=each.recall,
                auc=each.auc,
                at_fpr=_encode_efficiencies(result, each.efficiencies),
            )
            for each in classification.one_vs_rest
        ],
    )


def _encode_result(result: Result) -> Json:
    table, fpr = result.table, result.resolved_fpr
    return _encode(
        model=result.model,
        dataset=result.dataset,
        operating_fpr=fpr,
        operating_far_hz=fpr if isinstance(fpr, UnavailableEstimate) else result.operating_far_hz,
        **_encode_detection(result, result.overall),
        **_encode_family_summaries(result),
        snr50_worst=result.worst_snr50,
        worst_family=result.worst_family,
        noise_rows=len(table.noise),
        overlapping_noise_rows=table.overlapping_noise_count,
        glitch_rows=len(table.glitches),
        in_training_rows=int(table["in_training"].sum()),
        glitch_auc=result.glitch_auc,
        thresholds=[
            _encode(
                fpr=point.fpr,
                far_hz=result.to_far_hz(point.fpr),
                noise_rows_needed=count_required_rows(point.fpr),
                threshold=point.threshold,
                glitch_share=point.glitch_acceptance,
            )
            for point in result.operating_points.values()
        ],
        families={name: _encode_detection(result, each) for name, each in result.families.items()},
        distances_kpc={f"{distance:g}": _encode_detection(result, each) for distance, each in result.distances.items()},
        classification=result.classification and _encode_classification(result, result.classification),
        veto=[
            _encode(
                rows=effect.row_class,
                without_veto=effect.without_veto,
                with_veto=effect.with_veto,
                change=effect.change,
                removed=effect.rejected_fraction,
            )
            for effect in result.veto
        ],
        score_files=table.files,
    )


def _encode_volume_ratios(comparison: Comparison | SearchComparison) -> Json:
    return _encode(
        model=comparison.model,
        baseline=comparison.baseline,
        dataset=comparison.dataset,
        volume_ratio=comparison.volume_ratio,
        volume_ratio_by_family=_encode_mapping(comparison.volume_ratio_by_family),
    )


def _encode_comparison(comparison: Comparison) -> Json:
    return _encode(
        **_encode_volume_ratios(comparison),
        rows=comparison.row_count,
        operating_fpr=comparison.resolved_fpr,
        volume_ratio_without_family=_encode_mapping(comparison.volume_ratio_without_family),
        auc_difference=comparison.auc_difference,
        efficiency_difference=_encode_mapping({f"{fpr:g}": x for fpr, x in comparison.efficiency_difference.items()}),
        d50_ratio=comparison.d50_ratio,
        glitch_share_difference=comparison.glitch_acceptance_difference,
        balanced_accuracy_difference=comparison.balanced_accuracy_difference,
    )


def _encode_sensitivity(sensitivity: SearchSensitivity) -> Json:
    return _encode(
        signals=sensitivity.injection_count,
        snr50=sensitivity.snr50,
        h_rss50=sensitivity.h_rss50,
        d50_kpc=sensitivity.d50_kpc,
        loud_efficiency=sensitivity.loud_efficiency,
    )


def _encode_search(search: SearchResult) -> Json:
    table = search.table
    return _encode(
        model=search.model,
        dataset=search.dataset,
        detectors=table.detectors,
        far_hz=search.far_hz,
        threshold=search.threshold,
        livetime_s=table.noise_livetime_s,
        background_livetime_s=table.background.livetime_s,
        noise_events=search.noise_event_count,
        expected_noise_events=search.expected_noise_event_count,
        unsearched_signals=table.unsearched_injection_count,
        **_encode_sensitivity(search.overall),
        **_encode_family_summaries(search),
        families={name: _encode_sensitivity(each) for name, each in search.families.items()},
        directories=table.directories,
    )
