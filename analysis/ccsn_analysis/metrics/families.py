"""Summaries of SNR50 over waveform families, for score files and searches alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from ccsn_analysis.stats.estimate import (
    Estimate,
    Measurement,
    UnavailableEstimate,
    compute_geometric_mean,
    compute_ratio,
)
from ccsn_schema.format import constants


@dataclass(frozen=True)
class SimulationSensitivity:
    family: str
    simulation: str
    signal_count: int
    snr50: Measurement | None
    d50_kpc: Measurement | None
    h_rss50: Measurement | None = None


@dataclass(frozen=True)
class CommonMean:
    """The geometric mean of one model's SNR50 over the families that every compared model has measured."""

    families: list[str]
    snr50: Measurement | None


def select_averaged_families(snr50s: Mapping[str, Measurement | None]) -> dict[str, Measurement]:
    """Return the families that enter means: the numerical ones, if there are any."""
    names = [name for name in snr50s if name != constants.PHENOMENOLOGICAL] or list(snr50s)
    return {name: snr50 for name in names if (snr50 := snr50s[name])}


def _get_estimates(snr50s: Mapping[str, Measurement]) -> dict[str, Estimate]:
    return {name: snr50 for name, snr50 in snr50s.items() if isinstance(snr50, Estimate)}


def _describe_unmeasured(snr50s: Mapping[str, Measurement]) -> str:
    names = [name for name, snr50 in snr50s.items() if isinstance(snr50, UnavailableEstimate)]
    return f"there is no SNR50 for {', '.join(names)}" if names else ""


def compute_mean_snr50(snr50s: Mapping[str, Measurement]) -> Measurement | None:
    """Return the geometric mean over all of `snr50s`. If one is only a limit, so is the mean."""
    if not snr50s:
        return None
    if reason := _describe_unmeasured(snr50s):
        lows = [snr50.low for snr50 in snr50s.values() if snr50.low is not None]
        highs = [snr50.high for snr50 in snr50s.values() if snr50.high is not None]
        low, high = (geometric_mean(ends) if len(ends) == len(snr50s) else None for ends in (lows, highs))
        return UnavailableEstimate(reason, low, high)
    return compute_geometric_mean(list(_get_estimates(snr50s).values()))


def find_worst_family(snr50s: Mapping[str, Measurement]) -> tuple[str | None, Measurement | None]:
    if not snr50s:
        return None, None
    if reason := _describe_unmeasured(snr50s):
        return None, UnavailableEstimate(reason)
    estimates = _get_estimates(snr50s)
    name = max(estimates, key=lambda family: estimates[family].value)
    low, high = max(each.low for each in estimates.values()), max(each.high for each in estimates.values())
    return name, Estimate(estimates[name].value, low, high)


def compute_common_means(models: Sequence[Mapping[str, Measurement]]) -> list[CommonMean]:
    """Return each model's mean over one set of families. A model with no SNR50 at all does not restrict the set."""
    measured = [set(estimates) for snr50s in models if (estimates := _get_estimates(snr50s))]
    families = sorted(set.intersection(*measured)) if measured else []
    unmeasured = UnavailableEstimate("there is no signal of the family")
    return [
        CommonMean(families, compute_mean_snr50({name: snr50s.get(name, unmeasured) for name in families}))
        for snr50s in models
    ]


def compute_volume_ratio(snr50: Measurement | None, baseline_snr50: Measurement | None) -> Measurement | None:
    """Return the ratio of the volumes surveyed, with its paired interval. Range is inversely proportional to SNR50."""
    return compute_ratio(snr50, baseline_snr50, power=-3)
