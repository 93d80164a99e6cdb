"""The four-component phenomenological supernova (arXiv:2605.21310, Eqs. 2-3). docs/physics.md explains its ranges."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.config.phenomenological import (
    DURATION_S,
    LINE_HALF_WIDTH_HZ,
    TOP_HZ,
    LinePrior,
    PhenomenologicalPrior,
)
from ccsn_datagen.sources.base import HIGH_PASS_HZ, Projection, SignalDraws, sample_isotropic_inclination
from ccsn_datagen.sources.modulation import fill_tukey_windows, modulate_carriers
from ccsn_datagen.utils.random_streams import RandomStreams
from ccsn_signal.fft import Series, Spectra, compute_fourier_transform, find_fast_length, ifft, irfft
from ccsn_signal.frequency_grid import FrequencyGrid
from ccsn_signal.snr import compute_squared_h_rss
from ccsn_signal.units import STRAIN_UNIT

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]

_TUKEY_ALPHA = 0.5


def _to_column(values: Floats) -> Series:
    return values.astype(np.float32)[:, None]


def _compute_gain(power: Floats, target: Floats | float) -> Floats:
    """Return the amplitude factor that scales each row's sum of squares from `power` to `target`."""
    return np.sqrt(target / np.maximum(power, 1e-30))


@dataclass(frozen=True)
class _SynthesisGrid:
    """A time grid with a Nyquist frequency of at least `top_hz`, whose zero-padded spectrum has the row's bins."""

    delta_f_hz: float
    top_hz: float

    @cached_property
    def fft_samples(self) -> int:
        return find_fast_length(2 * self.top_hz / self.delta_f_hz)

    @property
    def sample_rate_hz(self) -> float:
        return self.fft_samples * self.delta_f_hz

    @cached_property
    def samples(self) -> int:
        return find_fast_length(DURATION_S * self.sample_rate_hz)

    @cached_property
    def time_s(self) -> Floats:
        return np.arange(self.samples) / self.sample_rate_hz

    @cached_property
    def frequency_hz(self) -> Series:
        """The bins of the unpadded waveform."""
        return np.fft.rfftfreq(self.samples, 1 / self.sample_rate_hz).astype(np.float32)

    def scale_to_energy(self, series: Series, energy: Floats) -> Series:
        """Scale [rows, 2, samples] in place, so that the integral of h+^2 + hx^2 is `energy`."""
        series *= _to_column(_compute_gain(np.vecdot(series, series).sum(axis=1) / self.sample_rate_hz, energy))[
            ..., None
        ]
        return series

    def transform_series(self, series: Series) -> Spectra:
        return compute_fourier_transform(series, self.sample_rate_hz, self.fft_samples)


class _NarrowbandComponent:
    """One narrow-band component of many waveforms: a Gaussian line around a track, under a Tukey window."""

    def __init__(
        self, name: str, line: LinePrior, prior: PhenomenologicalPrior, streams: RandomStreams, track: Floats
    ) -> None:
        """`track` is (f0, fdot, fddot) of arXiv:2605.21310, Eq. 3, [3, rows]."""
        self.name, self.streams = name, streams
        self.phase_coefficients = track / [[1], [2], [6]]  # of t, t^2 and t^3, in cycles
        fwhm_hz, self.onset_s, duration_s, fraction, ellipticity_deg = streams.sample_priors(
            name, line.fwhm_hz, line.onset_s, line.duration_s, prior.polarised_fraction, prior.ellipticity_deg
        )
        self.duration_s = np.minimum(duration_s, DURATION_S - self.onset_s)
        self.params = {
            "fwhm_hz": fwhm_hz,
            "onset_s": self.onset_s,
            "duration_s": self.duration_s,
            "polarised_fraction": fraction,
            "ellipticity_deg": ellipticity_deg,
        }
        self.exponent_per_hz2 = -2 * math.log(2) / fwhm_hz**2  # of the amplitude, so that the power has that FWHM
        cos, sin = np.cos(np.radians(ellipticity_deg)), 1j * np.sin(np.radians(ellipticity_deg))
        # Columns: two orthogonal polarisation states, with powers (1 + p) / 2 and (1 - p) / 2.
        states = np.array([[cos, sin], [sin, cos]]) * np.sqrt([1 + fraction, 1 - fraction])
        self.polarization_states = states.transpose(2, 0, 1).astype(np.complex64)

    def compute_window(self, rows: Rows, grid: _SynthesisGrid) -> Series:
        """Return the Tukey window, [rows, samples]."""
        window = np.empty((len(rows), grid.samples), np.float32)
        fill_tukey_windows(grid.time_s, self.onset_s[rows], self.duration_s[rows], _TUKEY_ALPHA, window)
        return window

    def synthesize_series(self, rows: Rows, grid: _SynthesisGrid, window: Series) -> Series:
        """Return h+ and hx, not yet scaled, [rows, 2, samples]."""
        half_bins = int(LINE_HALF_WIDTH_HZ * grid.samples / grid.sample_rate_hz)
        offset_hz = ((np.arange(2 * half_bins) - half_bins) * (grid.sample_rate_hz / grid.samples)).astype(np.float32)
        noise = self.streams[rows].sample_complex_normal(f"{self.name} envelope", 2, 2 * half_bins)
        noise *= np.exp(np.maximum(_to_column(self.exponent_per_hz2[rows]) * offset_hz**2, -30))[:, None]
        envelope = ifft(self.polarization_states[rows] @ noise, grid.samples)
        coefficients = np.ascontiguousarray(self.phase_coefficients.T[rows])
        coefficients[:, 0] += offset_hz[0]  # the envelope is centred on +half_bins bins
        series = np.empty(envelope.shape, np.float32)
        modulate_carriers(grid.time_s, coefficients, window, envelope, series)
        return series


class WaveformBatch:
    """The drawn parameters of many waveforms, which are synthesized on demand."""

    def __init__(
        self,
        prior: PhenomenologicalPrior,
        row_grid: FrequencyGrid,
        streams: RandomStreams,
        grids: tuple[_SynthesisGrid, _SynthesisGrid],
    ) -> None:
        self.prior, self.row_grid, self.streams = prior, row_grid, streams
        self.grid, self.sasi_grid = grids
        pns, sasi, broadband, bounce = prior.pns, prior.sasi, prior.broadband, prior.bounce
        mix_unit, sasi_unit, inclination_unit = streams.sample_uniform("mix", 3)
        self.has_bounce = mix_unit >= prior.mix.no_bounce
        self.has_stochastic = mix_unit < 1 - prior.mix.bounce_only
        self.has_sasi = sasi_unit < sasi.probability
        self.inclination = np.where(self.has_bounce, sample_isotropic_inclination(inclination_unit), np.nan)

        self.h_rss, sasi_share, broadband_share = streams.sample_priors(
            "energy", prior.h_rss, sasi.energy_share, broadband.energy_share
        )
        self.sasi_share = sasi_share * self.has_sasi
        self.broadband_share = (1 - self.sasi_share) * broadband_share
        self.pns_share = (1 - self.sasi_share) * (1 - broadband_share)

        start_hz, end_hz, bend, sasi_hz, self.top_hz, self.slope = streams.sample_priors(
            "bands", pns.start_hz, pns.end_hz, pns.bend, sasi.frequency_hz, broadband.top_hz, broadband.slope
        )
        rise_hz = end_hz - start_hz
        track = np.stack([start_hz, rise_hz * (1 + bend / 2), -bend * rise_hz])  # arXiv:2605.21310, Eq. 3
        self.pns = _NarrowbandComponent("pns", pns, prior, streams, track)
        self.sasi = _NarrowbandComponent("sasi", sasi, prior, streams, sasi_hz * np.array([[1], [0], [0]]))
        self.bounce_h_rss, self.bounce_hz, self.decay_s = streams.sample_priors(
            "bounce", bounce.h_rss, bounce.frequency_hz, bounce.decay_s
        )

        pns_params = {"start_hz": start_hz, "end_hz": end_hz, "bend": bend, **self.pns.params}
        sasi_params = {"energy_share": sasi_share, "frequency_hz": sasi_hz, **self.sasi.params}
        broadband_params = {"energy_share": broadband_share, "top_hz": self.top_hz, "slope": self.slope}
        bounce_params = {"h_rss": self.bounce_h_rss, "frequency_hz": self.bounce_hz, "decay_s": self.decay_s}
        self.params = {
            f"{component}_{key}": np.where(is_present, values, np.nan)
            for component, is_present, params in (
                ("stochastic", self.has_stochastic, {"h_rss": self.h_rss}),
                ("pns", self.has_stochastic, pns_params),
                ("sasi", self.has_stochastic & self.has_sasi, sasi_params),
                ("broadband", self.has_stochastic, broadband_params),
                ("bounce", self.has_bounce, bounce_params),
            )
            for key, values in params.items()
        }

    def synthesize_spectra(self, rows: Rows) -> Spectra:
        """Return the Fourier transforms of h+ and hx at 10 kpc, in STRAIN_UNIT / Hz, [rows, 2, bins].

        This is the sum of arXiv:2605.21310, Eq. 2. The bins reach TOP_HZ even if the row's Nyquist frequency is lower.
        """
        bins = self.grid.fft_samples // 2 + 1
        out = np.zeros((len(rows), 2, max(bins, self.row_grid.bins)), np.complex64)
        if (mask := self.has_stochastic[rows]).any():
            out[mask, :, :bins] = self._synthesize_stochastic(rows[mask])
        if (mask := self.has_bounce[rows]).any():
            out[mask, 0, :bins] += self._synthesize_bounce(rows[mask])
        return out

    def _scale_to_h_rss(self, spectra: Spectra, h_rss: Floats) -> Spectra:
        """High-pass [rows, ..., bins] and scale it, in place."""
        spectra[..., : math.ceil(HIGH_PASS_HZ / self.grid.delta_f_hz - 1e-9)] = 0
        gain = _compute_gain(compute_squared_h_rss(spectra, self.grid.delta_f_hz), 1) * h_rss / STRAIN_UNIT
        spectra.view(np.float32).reshape(len(spectra), -1)[:] *= _to_column(gain)
        return spectra

    def _synthesize_stochastic(self, rows: Rows) -> Spectra:
        """Return the sum of PNS, broadband and SASI emission, with the drawn h_rss."""
        grid = self.grid
        window = self.pns.compute_window(rows, grid)
        series = grid.scale_to_energy(self.pns.synthesize_series(rows, grid, window), self.pns_share[rows])
        series += grid.scale_to_energy(self._synthesize_broadband(rows, window), self.broadband_share[rows])
        spectra = grid.transform_series(series)
        if (mask := self.has_sasi[rows]).any():
            grid, sasi_rows = self.sasi_grid, rows[mask]
            series = grid.scale_to_energy(
                self.sasi.synthesize_series(sasi_rows, grid, self.sasi.compute_window(sasi_rows, grid)),
                self.sasi_share[sasi_rows],
            )
            spectra[mask, :, : grid.fft_samples // 2 + 1] += grid.transform_series(series)
        return self._scale_to_h_rss(spectra, self.h_rss[rows])

    def _synthesize_broadband(self, rows: Rows, window: Series) -> Series:
        """Unpolarised noise with power f^-slope, under the PNS window. [rows, 2, samples]."""
        frequency_hz = self.grid.frequency_hz
        shape = np.exp(_to_column(-self.slope[rows] / 2) * np.log(np.maximum(frequency_hz, HIGH_PASS_HZ)))
        shape *= (frequency_hz >= HIGH_PASS_HZ) & (frequency_hz <= _to_column(self.top_hz[rows]))
        noise = self.streams[rows].sample_complex_normal("broadband", 2, len(frequency_hz))
        noise *= shape[:, None]
        series = irfft(noise, self.grid.samples)
        series *= window[:, None]
        return series

    def _synthesize_bounce(self, rows: Rows) -> Spectra:
        """h+ = (1 - exp(-t / rise)) exp(-t / decay) sin(2 pi f t) sin^2(inclination), in closed form. [rows, bins]."""
        bounce = self.prior.bounce
        omega = (2 * np.pi * self.grid.delta_f_hz * np.arange(self.grid.fft_samples // 2 + 1)).astype(np.float32)
        omega_0 = _to_column(2 * np.pi * self.bounce_hz[rows])
        slow = (1j * omega + _to_column(1 / self.decay_s[rows])) / omega_0
        fast = slow + 1 / bounce.rise_s / omega_0
        spectra = (fast**2 - slow**2) / ((slow**2 + 1) * (fast**2 + 1))
        spectra *= np.cos(omega * bounce.time_s) - 1j * np.sin(omega * bounce.time_s)
        return self._scale_to_h_rss(spectra, self.bounce_h_rss[rows] * np.sin(self.inclination[rows]) ** 2)


class PhenomenologicalSource:
    def __init__(self, prior: PhenomenologicalPrior, row_grid: FrequencyGrid) -> None:
        self.prior, self.row_grid = prior, row_grid
        # SASI stays at low frequencies, so it is synthesized at a lower sample rate, typically a quarter.
        sasi_top_hz = max(prior.sasi.frequency_hz.bounds[1], LINE_HALF_WIDTH_HZ) + LINE_HALF_WIDTH_HZ
        self._grids = _SynthesisGrid(row_grid.delta_f_hz, TOP_HZ), _SynthesisGrid(row_grid.delta_f_hz, sasi_top_hz)

    def sample_waveforms(self, streams: RandomStreams) -> WaveformBatch:
        return WaveformBatch(self.prior, self.row_grid, streams, self._grids)

    def get_param_names(self) -> list[str]:
        return list(self.sample_waveforms(RandomStreams(np.empty(0, np.uint64))).params)

    def sample_signals(self, streams: RandomStreams, families: NDArray[np.str_]) -> SignalDraws:
        waveforms, indices = self.sample_waveforms(streams), np.arange(len(streams))

        def project(rows: slice, antenna: NDArray[np.float32]) -> Projection:
            polarizations = waveforms.synthesize_spectra(indices[rows])
            h_rss = STRAIN_UNIT * np.sqrt(compute_squared_h_rss(polarizations, self.row_grid.delta_f_hz))
            components = polarizations[..., : self.row_grid.bins].view(np.float32)
            return Projection(np.matmul(antenna, components).view(np.complex64), h_rss)  # arXiv:2605.21310, Eq. 1

        return SignalDraws(
            params={"inclination": waveforms.inclination, **waveforms.params},
            lead_s=0.0,
            length_s=np.full(len(streams), DURATION_S),
            bounce_delay_s=np.where(waveforms.has_bounce, self.prior.bounce.time_s, np.nan),
            project=project,
        )
