"""Glitches, each in one detector: blips from gengli (Lopez et al. 2022), or a synthetic kind."""

import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.config.parts import GlitchRecipe, ResolvedPart
from ccsn_datagen.injection.base import DETECTOR_SNR_PARAM, Chunk, Columns, RejectionCounts, split_into_chunks
from ccsn_datagen.sources.synthetic_glitches import GlitchSynthesizer
from ccsn_datagen.utils.libraries import require_libraries
from ccsn_datagen.utils.random_streams import KEY_GROUP, RandomStreams
from ccsn_schema.format.manifest import ParamSpec
from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.fft import Series, Spectra, compute_fourier_transform
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.snr import compute_squared_snr
from ccsn_signal.time_shift import compute_time_shift_factors

_SAMPLE_RATE_HZ = 4096.0
_BLIP_LENGTH_S = 938 / _SAMPLE_RATE_HZ
_MAX_SYNTHETIC_LENGTH_S = 3.0
_MARGIN_S = 0.2
_TORCH_GENERATOR_LOCK = threading.Lock()  # gengli seeds torch's global generator, which all threads share


@cache
def _load_gengli_generator(model: str) -> Any:
    """Return gengli's generator on the CPU. It selects a GPU if there is one, where a seed gives other glitches."""
    import torch
    from gengli import glitch_generator

    generator = glitch_generator(model)
    generator.device = torch.device("cpu")
    generator.netG.to(generator.device)
    return generator


def generate_blips(settings: GlitchRecipe, keys: NDArray[np.uint64]) -> Series:
    """Return whitened glitches of arbitrary amplitude at 4096 Hz, [rows, 938].

    gengli is 25% faster on a batch, so each group of KEY_GROUP keys is generated whole, from one seed. Only the low
    32 bits of a seed are used; keys are consecutive, so no two groups of a part have the same seed.
    """
    import torch

    seeds, group = np.unique(keys // KEY_GROUP % 2**32, return_inverse=True)
    with _TORCH_GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # rounding depends on the thread count
        try:
            generator = _load_gengli_generator(settings.model)
            options = {"alpha": settings.alpha, "fhigh": settings.f_high_hz}
            groups = [generator.get_glitch(KEY_GROUP, seed=seed, **options) for seed in seeds.tolist()]
        finally:
            torch.set_num_threads(thread_count)
    return np.array(groups, np.float32)[group, keys % KEY_GROUP]


class GlitchInjector:
    def __init__(self, part: ResolvedPart, grid: FrequencyGrid) -> None:
        self.part, self.grid = part, grid
        self._is_blip = part.glitch.kind == "blip"
        if self._is_blip:
            require_libraries(["gengli"], f"Part '{part.name}' holds blip glitches, and")
        fft_samples = _SAMPLE_RATE_HZ / grid.delta_f_hz
        if grid.duration_s < _BLIP_LENGTH_S + 2 * _MARGIN_S or abs(fft_samples - round(fft_samples)) > 1e-6:
            raise CcsnError(
                f"Glitches need a duration_s of at least {_BLIP_LENGTH_S + 2 * _MARGIN_S:.2f} and a sample_rate_hz "
                f"that is a power of two, but these are {grid.duration_s:g} and {grid.sample_rate_hz:g}."
            )
        self._fft_samples = round(fft_samples)
        self._length_s = (
            _BLIP_LENGTH_S if self._is_blip else min(_MAX_SYNTHETIC_LENGTH_S, grid.duration_s - 2 * _MARGIN_S)
        )

    def get_param_specs(self) -> dict[str, ParamSpec]:
        return DETECTOR_SNR_PARAM

    def inject(
        self,
        keys: NDArray[np.uint64],
        whitening_filter: Spectra,
        gps_start: NDArray[np.float64] | None,
        params: Columns,
        rejected: RejectionCounts,
    ) -> Iterator[Chunk]:
        """Glitches are already whitened, so `whitening_filter` is not applied."""
        grid, detector_count = self.grid, len(whitening_filter)
        snr_unit, detector_unit, start_unit = RandomStreams(keys).sample_uniform("glitch", 3)
        params["network_snr"][:] = snr = self.part.amplitude.compute_quantile(snr_unit) * self.part.amplitude_scale
        params["glitch_detector"][:] = detector = (detector_unit * detector_count).astype(int)
        params["detector_snr"][:] = np.eye(detector_count)[detector] * snr[:, None]
        params["start_s"][:] = start_s = _MARGIN_S + start_unit * (grid.duration_s - self._length_s - 2 * _MARGIN_S)
        blips = generate_blips(self.part.glitch, keys) if self._is_blip else None
        bins = min(grid.bins, self._fft_samples // 2 + 1)
        for chunk in split_into_chunks(len(keys), grid):
            rows = np.arange(len(keys))[chunk]
            series = self._synthesize(keys[chunk]) if blips is None else blips[chunk]
            glitches = np.zeros((len(rows), grid.bins), np.complex64)
            glitches[:, :bins] = compute_fourier_transform(series, _SAMPLE_RATE_HZ, self._fft_samples)[:, :bins]
            # gengli's own `snr` argument gives 45 times that SNR in unit-variance noise, and precedes its taper.
            gain = snr[chunk] / np.sqrt(compute_squared_snr(grid.limit_to_band(glitches)))
            glitches *= compute_time_shift_factors(grid, start_s[chunk], gain)
            spectra = np.zeros((len(rows), detector_count, grid.bins), np.complex64)
            spectra[np.arange(len(rows)), detector[chunk]] = glitches
            yield rows, spectra

    def _synthesize(self, keys: NDArray[np.uint64]) -> Series:
        sample_count = int(self._length_s * _SAMPLE_RATE_HZ)
        synthesizer = GlitchSynthesizer(RandomStreams(keys), sample_count, _SAMPLE_RATE_HZ, self.grid.band_hz)
        return synthesizer.synthesize(self.part.glitch.kind)
