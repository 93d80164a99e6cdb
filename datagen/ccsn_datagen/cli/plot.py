"""A figure of example rows, for `datagen info --plot`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ccsn_schema import spectrogram
from ccsn_schema.dataset.reader import Dataset
from ccsn_schema.format.manifest import Spectrogram
from ccsn_schema.utils.files import write_atomically

_MAX_PARTS = 12


def plot_examples(data: Dataset, path: Path) -> None:
    """Save one line of panels per part: a row in each detector, and its spectrogram averaged over detectors."""
    manifest = data.manifest
    first_shards = {part.name: index for index, (part, _) in reversed(list(enumerate(data.shards)))}
    parts = [part for part in manifest.parts if part.shards][:_MAX_PARTS]
    columns = len(manifest.detectors) + 1
    figure = Figure(figsize=(3.4 * columns, 2.3 * len(parts)), layout="constrained")
    time_s = np.arange(manifest.samples) / manifest.sample_rate_hz
    settings = Spectrogram(window_samples=min(128, manifest.samples), hop_samples=16, power_floor=1)
    for part, panel in zip(parts, figure.subfigures(len(parts), squeeze=False)[:, 0], strict=True):
        snrs = data.open_shard(first_shards[part.name]).read("params/network_snr")
        row = data.rows([part.name])[np.abs(snrs - 40).argmin()]  # visible above the noise
        series = [name for name in ("strain", "signal") if name in part.arrays]
        batch = data.read_batch([row], series or part.arrays)
        title = f"{part.name}, row {row}" + (f", network SNR {batch['network_snr'][0]:.1f}" if snrs.any() else "")
        panel.suptitle(title, parse_math=False)
        *series_axes, image_axes = panel.subplots(1, columns, sharex=True)
        for index, (axes, detector) in enumerate(zip(series_axes, manifest.detectors, strict=True)):
            for name in series:
                colour = "0.7" if name == "strain" else "#0072B2"
                axes.plot(time_s, batch[name][0, index], color=colour, linewidth=0.5, label=name)
            axes.set_xlabel("time (s)")
            axes.set_ylabel(f"{detector}, whitened", parse_math=False)
            axes.sharey(series_axes[0])
        if series:
            series_axes[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, borderaxespad=0)
        power = spectrogram.compute_power(batch[series[0]][0], settings) if series else np.exp(batch["spectrogram"][0])
        extent = (0, time_s[-1], 0, manifest.sample_rate_hz / 2)
        image = image_axes.imshow(np.sqrt(power.mean(axis=0)), origin="lower", aspect="auto", extent=extent)
        image_axes.set(xlabel="time (s)", ylabel="frequency (Hz)")
        panel.colorbar(image, label="rms amplitude")
    with write_atomically(path, durable=False) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=110)
