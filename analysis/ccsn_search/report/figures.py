"""The page's figures, at a journal's column width.

Fixed margins and plain tick labels draw several times faster than automatic layout and TeX.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, NullFormatter
from numpy.typing import NDArray
from scipy import fft, special

from ccsn_schema.format.triggers import SearchResult
from ccsn_schema.utils.console import format_power_of_ten
from ccsn_signal import WhitenedBlock

STYLE = {"font.size": 8, "legend.fontsize": 7.5, "legend.frameon": False, "axes.linewidth": 0.6}

_WIDTH_IN = 3.4
_COLORS = ("#d55e00", "#0072b2", "#9b59b6", "#009e73", "#e69f00", "#555555")
_QUALITY_FACTOR = 12.0
_FREQUENCY_COUNT = 96
_TIME_COUNT = 1024
_TRANSFORM_DURATION_S = 2
_HALF_SPAN_S = 0.6
_MIN_COLOR_LIMIT = 15.0
_FREQUENCY_TICKS_HZ = (10, 30, 100, 300, 1000)

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Plot:
    """A figure, and the columns of its CSV file if it has one."""

    figure: Figure
    columns: Columns = field(default_factory=dict)


def compute_constant_q_power(
    samples: NDArray[np.float32], sample_rate_hz: int, frequencies_hz: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Power in Gaussian bands of constant Q (Chatterji et al. 2004); 1 on average in white noise. [bands, times]."""
    bins_hz = fft.fftfreq(len(samples), 1 / sample_rate_hz)
    windows = np.exp(-(((bins_hz / frequencies_hz[:, None] - 1) * _QUALITY_FACTOR / 2) ** 2))
    windows /= np.sqrt(np.mean(windows**2, axis=1, keepdims=True))
    return np.abs(fft.ifft(fft.fft(samples) * windows)[:, :: max(1, len(samples) // _TIME_COUNT)]) ** 2


def plot_event(whitened: WhitenedBlock, time_gps: float) -> Plot:
    """A time-frequency map of each detector, on one colour scale."""
    first = max(0, whitened.get_index(time_gps - _TRANSFORM_DURATION_S / 2))
    samples = whitened.samples[:, first : first + _TRANSFORM_DURATION_S * whitened.sample_rate_hz]
    frequencies_hz = np.geomspace(*whitened.band_hz, _FREQUENCY_COUNT)
    power = np.stack([compute_constant_q_power(each, whitened.sample_rate_hz, frequencies_hz) for each in samples])
    indices = first + np.linspace(0, samples.shape[-1], power.shape[-1], endpoint=False)
    times_s = whitened.start_gps - time_gps + indices / whitened.sample_rate_hz
    height_in = 0.5 + 1.25 * len(power)
    bottom, top = 0.42 / height_in, 1 - 0.08 / height_in
    figure = Figure(figsize=(_WIDTH_IN, height_in))
    figure.subplots_adjust(left=0.17, right=0.79, bottom=bottom, top=top, hspace=0.08)
    axes = figure.subplots(len(power), sharex=True, sharey=True, squeeze=False)[:, 0]
    limit = max(_MIN_COLOR_LIMIT, power[..., np.abs(times_s) <= _HALF_SPAN_S].max())
    for axis, detector, values in zip(axes, whitened.detectors, power, strict=True):
        extent = (times_s[0], times_s[-1], *np.log(whitened.band_hz))
        image = axis.imshow(values, origin="lower", aspect="auto", extent=extent, interpolation="none", clim=(0, limit))
        axis.text(0.03, 0.94, detector, color="white", va="top", transform=axis.transAxes)
        axis.set(ylabel="Frequency (Hz)")
    ticks_hz = [tick for tick in _FREQUENCY_TICKS_HZ if whitened.band_hz[0] <= tick <= whitened.band_hz[1]]
    axes[0].set_yticks(np.log(ticks_hz), [str(tick) for tick in ticks_hz])
    axes[-1].set(xlabel=f"Time from GPS {time_gps:.3f} (s)", xlim=(-_HALF_SPAN_S, _HALF_SPAN_S))
    figure.colorbar(image, cax=figure.add_axes((0.81, bottom, 0.025, top - bottom)), label="Normalized power")
    return Plot(figure)


def plot_background(result: SearchResult) -> Plot:
    """The cumulative number of events against `stat`, and that of the slides scaled to the same livetime."""
    events, background = result.events, result.background
    figure, axis = _create_panel()
    expected = np.cumsum(background["weight"], dtype=np.float64) * result.livetime_s / result.background_livetime_s
    shown = np.unique(np.geomspace(1, len(background), 400).round().astype(int)) - 1 if len(background) else []
    axis.step(background["stat"][shown], expected[shown], where="post", color="black", lw=1, label="Time slides")
    axis.plot(events["stat"], np.arange(1, len(events) + 1), "o", color=_COLORS[0], markersize=3, label="Events")
    axis.set(xlabel="Ranking statistic", ylabel="Number at least this loud", yscale="log")
    if len(events) and events["stat"][0] > 200:
        axis.set_xscale("symlog", linthresh=30)
        _label_log_ticks(axis.xaxis)
    _label_log_ticks(axis.yaxis)
    _add_legend(axis)
    return Plot(figure, {"stat": background["stat"][shown], "expected_count": expected[shown]})


def plot_significance(result: SearchResult) -> Plot:
    """The cumulative number of events against the inverse false-alarm rate, and that which noise gives."""
    events = result.events
    figure, axis = _create_panel()
    ranks, inverse_rates_s = np.arange(1, len(events) + 1), 1 / events["far_hz"]
    counts = np.geomspace(result.livetime_s / result.background_livetime_s / 2, 2 * max(len(events), 2), 300)
    for level, alpha in ((0.997, 0.15), (0.95, 0.3)):
        low, high = (np.ceil(special.pdtrik((1 + side * level) / 2, counts)) for side in (-1, 1))
        band_label = f"{100 * level:g}% Poisson range"
        axis.fill_between(result.livetime_s / counts, low, high, color="gray", alpha=alpha, lw=0, label=band_label)
    axis.plot(result.livetime_s / counts, counts, color="black", lw=1, label="Expected from noise")
    for is_limit, marker, label in ((False, "o", "Events"), (True, ">", "Louder than every slide")):
        if (selected := events["far_is_limit"] == is_limit).any():
            axis.plot(inverse_rates_s[selected], ranks[selected], marker, color=_COLORS[0], markersize=3.5, label=label)
    axis.set(xlabel="Inverse false-alarm rate (s)", xscale="log", yscale="log", ylim=(0.3, counts[-1]))
    axis.set_ylabel("Number at least this significant")
    _label_log_ticks(axis.xaxis)
    _label_log_ticks(axis.yaxis)
    _add_legend(axis)
    columns = {"inverse_far_s": inverse_rates_s, "is_limit": events["far_is_limit"], "count": ranks}
    return Plot(figure, columns | {"expected_count": result.livetime_s / inverse_rates_s})


def plot_spectra(blocks: Sequence[WhitenedBlock], detectors: Sequence[str]) -> Plot:
    """The ASD of each detector in each of `blocks`, within its band."""
    figure, axis = _create_panel()
    parts, labelled = [], set[str]()
    for block in blocks:
        in_band = slice(*np.searchsorted(block.frequencies_hz, block.band_hz))
        frequencies_hz = block.frequencies_hz[in_band]
        part = {"start_gps": np.full(len(frequencies_hz), block.start_gps), "frequency_hz": frequencies_hz}
        part |= {f"asd_{detector}": np.full(len(frequencies_hz), np.nan) for detector in detectors}
        for detector, psd in zip(block.detectors, block.psd, strict=True):
            part[f"asd_{detector}"] = asd = np.sqrt(psd[in_band])
            color, alpha = _COLORS[detectors.index(detector) % len(_COLORS)], 1 / math.sqrt(len(blocks))
            label = None if detector in labelled else detector
            axis.loglog(frequencies_hz, asd, color=color, lw=0.6, alpha=alpha, label=label)
        labelled.update(block.detectors)
        parts.append(part)
    axis.set(xlabel="Frequency (Hz)", ylabel="Strain ASD (1/√Hz)", xlim=axis.get_xlim())
    _label_log_ticks(axis.xaxis)
    _label_log_ticks(axis.yaxis)
    axis.xaxis.set_major_locator(FixedLocator(_FREQUENCY_TICKS_HZ))
    _add_legend(axis, column_count=3)
    return Plot(figure, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _create_panel() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(_WIDTH_IN, 3))
    return figure, figure.add_axes((0.2, 0.14, 0.77, 0.69))


def _add_legend(axis: Axes, column_count: int = 2) -> None:
    """Add a legend above the panel, where it hides no data."""
    spacing = {"labelspacing": 0.2, "columnspacing": 1, "handlelength": 1.4, "borderaxespad": 0}
    axis.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=column_count, **spacing)


def _label_log_ticks(axis: Axis) -> None:
    """Label the powers of ten, and in a range of under three decades also their multiples of 3."""
    low, high = axis.get_view_interval()
    if 0 < high / 1e3 < low:
        axis.set_major_locator(LogLocator(subs=(1, 3) if high > 10 * low else (1, 2, 3, 5)))
    is_decimal = high < 1e4 and not 0 < low < 1e-3
    axis.set_major_formatter(lambda x, _: f"{x:g}" if is_decimal or x in (0, 1, 10) else format_power_of_ten(x))
    axis.set_minor_formatter(NullFormatter())
