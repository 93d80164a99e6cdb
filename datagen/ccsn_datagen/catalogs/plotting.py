"""Contact sheets: each waveform's polarisations above its spectrogram."""

import math
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.signal import ShortTimeFFT, get_window

from ccsn_datagen.catalogs.summary import SUMMARY_CROP, compute_equatorial_strain
from ccsn_datagen.catalogs.waveform import Waveform
from ccsn_schema.utils.console import escape_control_characters
from ccsn_schema.utils.files import write_atomically
from ccsn_signal.units import STRAIN_UNIT

_COLUMN_COUNT, _ROW_COUNT = 4, 6
_CELL_INCHES = (4.2, 3.0)
_TITLE_INCHES = 0.5
_RANGE_DB = 50


def assign_sheets(waveforms: Sequence[Waveform], directory: Path) -> dict[Path, Sequence[Waveform]]:
    """Divide one family's waveforms among the paths FAMILY.png, FAMILY-2.png and so on."""
    family = waveforms[0].family
    return {
        directory / (f"{family}.png" if page == 1 else f"{family}-{page}.png"): sheet
        for page, sheet in enumerate(batched(waveforms, _COLUMN_COUNT * _ROW_COUNT), 1)
    }


def write_sheet(waveforms: Sequence[Waveform], path: Path) -> None:
    with write_atomically(path, durable=False) as temporary_path:
        _build_figure(waveforms).savefig(temporary_path, format="png", dpi=100)


def _build_figure(waveforms: Sequence[Waveform]) -> Figure:
    column_count, row_count = min(max(len(waveforms), 2), _COLUMN_COUNT), math.ceil(len(waveforms) / _COLUMN_COUNT)
    width, height = column_count * _CELL_INCHES[0], row_count * _CELL_INCHES[1] + _TITLE_INCHES
    figure = Figure(figsize=(width, height))
    title = f"{waveforms[0].family} at 10 kpc: strain, and power of dh/dt over {_RANGE_DB} dB"
    figure.text(
        0.5,
        1 - 0.25 / height,
        escape_control_characters(title),
        ha="center",
        va="center",
        fontsize=11,
        parse_math=False,
    )
    for index, waveform in enumerate(waveforms):
        row, column = divmod(index, column_count)
        left, bottom = column * _CELL_INCHES[0] + 0.7, (row_count - 1 - row) * _CELL_INCHES[1] + 0.5
        strain_axes, spectrogram_axes = (
            figure.add_axes((left / width, (bottom + offset) / height, 3.35 / width, 1.05 / height))
            for offset in (1.15, 0)
        )
        _draw_waveform(waveform, strain_axes, spectrogram_axes, legend=index == 0)
    return figure


def _draw_waveform(waveform: Waveform, strain_axes: Axes, spectrogram_axes: Axes, *, legend: bool) -> None:
    rate_hz, lead_s, duration_s = SUMMARY_CROP.sample_rate_hz, SUMMARY_CROP.lead_s, waveform.duration_s
    strain = compute_equatorial_strain(waveform) / STRAIN_UNIT
    times_s = np.arange(strain.shape[1]) / rate_hz - lead_s
    strain_axes.plot(times_s, strain[0], lw=0.5, color="#0072B2", label="$h_+$")
    strain_axes.plot(times_s, strain[1], lw=0.5, color="#E69F00", alpha=0.8, label=r"$h_\times$", zorder=1)
    strain_axes.set_title(escape_control_characters(waveform.name)[-48:], fontsize=9, y=1, pad=4, parse_math=False)
    strain_axes.set_ylabel("$h$ / $10^{-22}$", fontsize=8)
    strain_axes.set_xticks([])
    if legend:
        strain_axes.legend(fontsize=7, ncols=2, loc="upper right", borderpad=0.2, columnspacing=0.8)

    length = int(np.clip(duration_s * rate_hz / 12, 32, 256))
    transform = ShortTimeFFT(get_window("hann", length), hop=length // 8, fs=rate_hz, mfft=512)
    power = transform.spectrogram(np.diff(strain, prepend=0)).sum(axis=0)  # Of dh/dt, so that memory does not hide it.
    start_s, end_s, low_hz, high_hz = transform.extent(strain.shape[1], center_bins=True)
    decibels = 10 * np.log10(np.maximum(power / (power.max() or 1), 1e-12))
    extent = (start_s - lead_s, end_s - lead_s, low_hz, high_hz)
    spectrogram_axes.imshow(
        decibels, origin="lower", aspect="auto", extent=extent, vmin=-_RANGE_DB, vmax=0, cmap="magma"
    )
    spectrogram_axes.set_yticks([0, 1000, 2000])
    spectrogram_axes.set_xlabel("time from the waveform's start (s)", fontsize=8, labelpad=1)
    spectrogram_axes.set_ylabel("$f$ (Hz)", fontsize=8)
    for axes in (strain_axes, spectrogram_axes):
        axes.set_xlim(0, duration_s)
        axes.tick_params(labelsize=7, length=2)
