"""The frequency bins of a row, and the transform from spectra on them to the row's samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ccsn_signal.fft import Series, Spectra, find_fast_length


@dataclass(frozen=True)
class FrequencyGrid:
    sample_rate_hz: float
    samples: int
    band_hz: tuple[float, float]
    padding_samples: int = 0  # discarded after the row, so that a filter's impulse response does not wrap around

    @property
    def duration_s(self) -> float:
        return self.samples / self.sample_rate_hz

    @cached_property
    def fft_samples(self) -> int:
        """The length at which a row is synthesized, before it is cropped to `samples`."""
        return find_fast_length(self.samples + self.padding_samples)

    @property
    def bins(self) -> int:
        return self.fft_samples // 2 + 1

    @property
    def delta_f_hz(self) -> float:
        return self.sample_rate_hz / self.fft_samples

    @cached_property
    def band(self) -> slice:
        """The bins with low <= f < high."""
        low, high = np.searchsorted(np.arange(self.bins) * self.delta_f_hz, self.band_hz).tolist()
        return slice(low, min(high, self.bins - 1))

    def limit_to_band(self, spectra: Spectra) -> Spectra:
        """Set the bins outside the band to zero, in place. [..., bins]."""
        spectra[..., : self.band.start] = 0
        spectra[..., self.band.stop :] = 0
        return spectra

    def transform_to_samples(self, spectra: Spectra, out: Series | None = None) -> Series:
        """Orthonormal inverse FFT, [..., bins] -> [..., samples]."""
        from ccsn_signal.kernels.transforms import compute_inverse_transform  # it imports Numba

        return compute_inverse_transform(spectra, self.samples, out)
