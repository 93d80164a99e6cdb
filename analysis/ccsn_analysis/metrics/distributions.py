"""Descriptive summaries of a score table: histograms, and examples of the reconstruction error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ccsn_analysis.formatting import format_distance
from ccsn_analysis.inputs.score_table import ScoreTable
from ccsn_analysis.stats.estimate import Array

SMOOTHING_S = 0.01
MIN_STANDARD_SCORE, MAX_STANDARD_SCORE = -300, 3000
"""Standardized scores outside this range go to the underflow and overflow bins."""
_LINEAR_SCALE = 3.0
_NORMAL_STD_PER_IQR = 0.74


@dataclass(frozen=True)
class Histogram:
    """`edges` is [bins + 1], and each group's counts are [bins]."""

    edges: Array
    counts: dict[str, Array]


@dataclass(frozen=True)
class ScoreHistogram(Histogram):
    """Bins of equal width in `compress_standard_score((score - median) / scale)`; `edges` are standardized scores."""

    median: float
    scale: float
    has_underflow: bool
    has_overflow: bool
    vetoed_standard_score: float | None


@dataclass(frozen=True)
class ReconstructionExample:
    """`strain` and the smoothed squared `error` are [detectors, samples]."""

    detectors: list[str]
    sample_rate_hz: float
    snr: float
    strain: Array
    error: Array


def compress_standard_score(standard_score: Array | float) -> Array:
    """Clip to the histogram's range, and map to a scale that is linear near 0 and logarithmic far from it."""
    return np.arcsinh(np.clip(standard_score, MIN_STANDARD_SCORE, MAX_STANDARD_SCORE) / _LINEAR_SCALE)


def compute_score_histogram(table: ScoreTable) -> ScoreHistogram:
    """Count noise, the nearest signals and glitches, standardized by the noise's median and interquartile range."""
    noise_scores = table.columns.get("score_without_veto", table["score"])[table.noise.rows]
    lower, median, upper = np.quantile(noise_scores, [0.25, 0.5, 0.75])
    scale = _NORMAL_STD_PER_IQR * (upper - lower) or table["score"].std() or 1.0
    distance_kpc, signals = table.nearest_signals
    signal_name = "signals" if distance_kpc is None else f"{format_distance(distance_kpc)} signals"
    groups = {"noise": table.noise.rows, signal_name: signals, "glitches": table.glitches}
    standard_scores = (table["score"] - median) / scale
    counted = standard_scores[np.concatenate(list(groups.values()))]
    low, high = compress_standard_score(np.array([counted.min(), counted.max()]))
    edges, positions = np.linspace(min(low, -1.3), max(high, 2), 46), compress_standard_score(standard_scores)
    vetoed_scores = standard_scores[np.flatnonzero(table.columns.get("vetoed", []))]
    return ScoreHistogram(
        edges=_LINEAR_SCALE * np.sinh(edges),
        counts={name: np.histogram(positions[rows], edges)[0] for name, rows in groups.items() if len(rows)},
        median=median,
        scale=scale,
        has_underflow=counted.min() < MIN_STANDARD_SCORE,
        has_overflow=counted.max() > MAX_STANDARD_SCORE,
        vetoed_standard_score=float(np.median(vetoed_scores)) if len(vetoed_scores) else None,
    )


def compute_class_histogram(table: ScoreTable, column: str) -> Histogram | None:
    """Count each signal class in logarithmic bins of `column`."""
    is_valid = np.isfinite(table[column]) & (table[column] > 0)
    values = table[column][table.signals[is_valid[table.signals]]]
    if not len(values):
        return None
    edges = np.geomspace(values.min() / 1.1, values.max() * 1.1, 41)
    groups = {name: table.get_class_rows(name) for name in table.manifest.signal_classes}
    counts = {name: np.histogram(table[column][rows[is_valid[rows]]], edges)[0] for name, rows in groups.items()}
    return Histogram(edges, counts)


def select_reconstruction_examples(tables: Sequence[ScoreTable]) -> dict[str, ReconstructionExample]:
    """Return the `glitch` and the `signal` with the highest peak error among one model's stored examples."""
    candidates: dict[str, list[ReconstructionExample]] = {"glitch": [], "signal": []}
    for table in (table for table in tables if table.examples):
        rows, strains = table.get_sampled_array(table.examples, "example_strain")
        _, errors = table.get_sampled_array(table.examples, "example_error")
        detectors, sample_rate_hz = table.manifest.detectors, table.manifest.sample_rate_hz
        for kind, kind_rows in (("glitch", table.glitches), ("signal", table.signals)):
            for index in np.flatnonzero(np.isin(rows, kind_rows)):
                snr, error = table["network_snr"][rows[index]], _smooth_error(errors[index], sample_rate_hz)
                candidates[kind].append(ReconstructionExample(detectors, sample_rate_hz, snr, strains[index], error))
    return {kind: max(each, key=lambda example: example.error.max()) for kind, each in candidates.items() if each}


def _smooth_error(error: Array, sample_rate_hz: float) -> Array:
    window = np.ones(int(np.clip(SMOOTHING_S * sample_rate_hz, 1, error.shape[1])))
    weights = np.convolve(np.ones(error.shape[1]), window, "same")
    return np.array([np.convolve(channel, window, "same") / weights for channel in error])
