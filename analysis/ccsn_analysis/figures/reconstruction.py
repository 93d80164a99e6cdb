"""Reconstruction error in each channel, for a glitch and for a signal (arXiv:2605.21310, Fig. 8)."""

from collections.abc import Iterator

import numpy as np

from ccsn_analysis.figures.common.export import Plot, Record
from ccsn_analysis.figures.common.layout import create_panels
from ccsn_analysis.figures.common.style import get_label, get_model_style, truncate_text
from ccsn_analysis.metrics.distributions import SMOOTHING_S, select_reconstruction_examples
from ccsn_analysis.metrics.evaluation import Evaluation

_CAPTION = (
    f"Whitened strain (grey) and the squared reconstruction error, averaged over {SMOOTHING_S * 1e3:g} ms (colour). "
    "The vertical band marks the error's peak. A glitch raises the error in one channel and a signal in several, "
    "which is the basis of the channel-consistency veto. These are the stored examples with the highest peak error."
)


def plots(study: Evaluation) -> Iterator[Plot]:
    for model in study.models:
        if not (examples := select_reconstruction_examples(study.get_model_tables(model))):
            continue
        channel_count = min(len(example.strain) for example in examples.values())
        titles = [""] * 2 * channel_count * len(examples)
        figure, grid = create_panels(titles, channel_count, sharex="col", sharey="row")
        figure.set_figheight(0.4 + 2.2 * len(examples))
        records: list[Record] = []
        for index, (kind, example) in enumerate(examples.items()):
            strain_axes, error_axes = grid[2 * index * channel_count :], grid[(2 * index + 1) * channel_count :]
            time_s = np.arange(example.strain.shape[1]) / example.sample_rate_hz
            for channel, detector in enumerate(example.detectors[:channel_count]):
                strain, error, axes = example.strain[channel], example.error[channel], error_axes[channel]
                strain_axes[channel].plot(time_s, strain, color="#666666", linewidth=0.3, rasterized=True)
                strain_axes[channel].set_title(f"{truncate_text(detector, 16)}, {kind}")
                axes.plot(time_s, error, color=get_model_style(study, model)["color"], linewidth=0.7)
                axes.axvline(time_s[example.error.sum(axis=0).argmax()], zorder=0, color="#DDDDDD", linewidth=5)
                axes.locator_params(axis="x", nbins=3, prune="upper")
                axes.set_xlim(0, len(time_s) / example.sample_rate_hz)
                records += [
                    {"example": kind, "detector": detector, "time_s": t, "strain": s, "smoothed_error": e}
                    for t, s, e in np.column_stack([time_s, strain, error]).tolist()
                ]
            strain_axes[0].set_ylabel("Strain\n(noise s.d.)")
            error_axes[0].set(ylabel="Error\n(noise variance)", ylim=(0, 1.05 * example.error.max() or 1))
        figure.supxlabel("Time (s)")
        figure.align_ylabels()
        title = f"Reconstruction error of {get_label(model)} by channel"
        snrs = " ".join(f"The {kind} has SNR {example.snr:.0f}." for kind, example in examples.items())
        yield Plot(f"reconstruction-{model}", title, f"{_CAPTION} {snrs}", figure, records)
