"""Stationary Gaussian noise with a known PSD, drawn directly in its whitened form."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.catalogs.curves.noise_curves import load_curve
from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.noise.base import NoiseBatch, NoiseDescription
from ccsn_datagen.utils.random_streams import RandomStreams
from ccsn_schema.format.manifest import NoiseCurve
from ccsn_signal.fft import Series
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.whitening import compute_whitening_filter


class GaussianNoise:
    def __init__(self, recipe: Recipe) -> None:
        self.grid = grid = FrequencyGrid(recipe.sample_rate_hz, recipe.samples, recipe.band_hz)
        self.curves = []
        for spec in dict.fromkeys(recipe.noise_curves[detector] for detector in recipe.detectors):
            curve = load_curve(spec, grid.delta_f_hz, grid.bins, recipe.band_hz)
            self.curves.append(
                NoiseCurve(
                    detectors=[detector for detector in recipe.detectors if recipe.noise_curves[detector] == spec],
                    name=curve.name,
                    sha256=curve.sha256,
                    delta_f_hz=grid.delta_f_hz,
                    psd_per_hz=curve.psd_per_hz.tolist(),
                )
            )
        psds = {detector: curve.psd_per_hz for curve in self.curves for detector in curve.detectors}
        self.whitening_filter = compute_whitening_filter(grid, np.array([psds[name] for name in recipe.detectors]))

    def describe_noise(self) -> NoiseDescription:
        identity = [[curve.detectors, curve.sha256 or curve.name] for curve in self.curves]
        return NoiseDescription("gaussian", identity, {"noise_curves": self.curves})

    def select_noise(self, part_name: str, first_row: int, keys: NDArray[np.uint64]) -> Iterator[NoiseBatch]:
        def read_noise(rows: NDArray[np.int64], out: Series | None) -> Series:
            """Whitened Gaussian noise is white inside the band and zero outside it."""
            spectra = RandomStreams(keys[rows]).sample_complex_normal("noise", *self.whitening_filter.shape)
            return self.grid.transform_to_samples(self.grid.limit_to_band(spectra), out)

        yield NoiseBatch(slice(0, len(keys)), self.whitening_filter, read_noise)
