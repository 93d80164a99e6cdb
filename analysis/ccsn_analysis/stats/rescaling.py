"""The distance or h_rss of 50% efficiency, from injections that were drawn in SNR or in distance.

An injection's SNR is proportional to its amplitude. With e(SNR) the isotonic fit of the efficiency, the
efficiency at amplitude a is the mean over injections i of e(a * snr_i / amplitude_i). A loud simulation
can need another SNR than a faint one, so each has its own e. Those with few injections are stratified by
snr_i / amplitude_i instead. At equal SNR, a simulation's efficiency is assumed not to depend on its orientation.
"""

import numpy as np
from scipy import optimize

from ccsn_analysis.stats.efficiency_fit import Trials
from ccsn_analysis.stats.estimate import TAIL_PROBABILITY, Array, Estimate, Measurement, UnavailableEstimate

_QUANTILES = (np.arange(32) + 0.5) / 32
_MIN_STRATUM_SIZE = 20
_MAX_OFFSET_STRATA = 5
_EDGE_FRACTION = 0.1
_MAX_EDGE_DEVIATION = 0.25
"""The faintest and the loudest _EDGE_FRACTION of the injections must be this close to efficiencies of 0 and 1."""


def estimate_half_efficiency_amplitude(
    trials: Trials, log_amplitude: Array, simulations: Array, threshold: float, threshold_replicates: Array
) -> Measurement:
    """Estimate the log amplitude of 50% efficiency. The interval resamples the injections and the threshold.

    Args:
        trials: the injections, with x = log(SNR).
        log_amplitude: [entries], in the order of `trials`; log(h_rss) or -log(distance).
        simulations: [entries], in the same order; equal for the injections of one simulation.
    """
    is_detected = trials.score > threshold
    edge_count = max(round(_EDGE_FRACTION * len(is_detected)), 1)
    if max(is_detected[:edge_count].mean(), 1 - is_detected[-edge_count:].mean()) > _MAX_EDGE_DEVIATION:
        return UnavailableEstimate("the injected SNRs do not span the rise of the efficiency from 25% to 75%")
    offsets = log_amplitude - trials.x
    strata = _assign_strata(simulations, offsets)
    value = _find_median_amplitude(trials.x, is_detected, offsets, strata)
    random, replicates = np.random.default_rng(0), []
    for replicate in threshold_replicates:
        sample = np.sort(random.integers(len(offsets), size=len(offsets)))
        is_detected = trials.score[sample] > replicate
        replicates.append(_find_median_amplitude(trials.x[sample], is_detected, offsets[sample], strata[sample]))
    low, high = np.quantile(replicates, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
    return Estimate(value, min(low, value), max(high, value))


def _assign_strata(simulations: Array, offsets: Array) -> Array:
    """Give each simulation with _MIN_STRATUM_SIZE injections its own index. Divide the others' by `offsets`."""
    _, strata, counts = np.unique(simulations, return_inverse=True, return_counts=True)
    others = np.flatnonzero(counts[strata] < _MIN_STRATUM_SIZE)
    stratum_count = min(max(len(others) // (2 * _MIN_STRATUM_SIZE), 1), _MAX_OFFSET_STRATA)
    for index, members in enumerate(np.array_split(others[np.argsort(offsets[others])], stratum_count), len(counts)):
        strata[members] = index
    return strata


def _find_median_amplitude(log_snr: Array, is_detected: Array, offsets: Array, strata: Array) -> float:
    """Return the median log amplitude at which an injection becomes detected."""
    indices, sizes = np.unique(strata, return_counts=True)
    masks = (strata == index for index in indices)
    values = np.array([_list_critical_amplitudes(log_snr[mask], is_detected[mask], offsets[mask]) for mask in masks])
    return float(np.quantile(values.ravel(), 0.5, weights=np.repeat(sizes, values[0].size), method="inverted_cdf"))


def _list_critical_amplitudes(log_snr: Array, is_detected: Array, offsets: Array) -> Array:
    """Return equally likely values of c + offset. The isotonic fit is the distribution of the critical log SNR c.

    Probability that the fit leaves outside the injected range is assigned to the ends of that range.
    """
    efficiency = optimize.isotonic_regression(is_detected).x
    step_positions = np.concatenate([log_snr[:1], (log_snr[1:] + log_snr[:-1]) / 2, log_snr[-1:]])
    critical_log_snr = step_positions[np.searchsorted(efficiency, _QUANTILES)]
    return np.add.outer(critical_log_snr, np.sort(offsets)[(_QUANTILES * len(offsets)).astype(int)])
