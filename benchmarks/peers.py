"""The same datasets, generated with other libraries: batched, and in float32 where possible.

Usage: python -m benchmarks.peers PEER ROWS OUT. Each peer draws the recipe's rows, applies its SNR cut, and writes and
hashes the same arrays. Only reading the catalogues, which is start-up and not timed, is taken from ccsn-forge.
"""

import hashlib
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import h5py
import numpy as np
from scipy import fft, signal

from ccsn_datagen.catalogs.polarization import compute_polarization_weights
from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.pipeline.plan import plan_build

SAMPLE_RATE_HZ, SAMPLES, BATCH_SIZE, SHARD_ROWS = 4096, 6144, 16, 448
FREQUENCIES_HZ = np.fft.rfftfreq(SAMPLES, 1 / SAMPLE_RATE_HZ)
random = np.random.default_rng(0)


def write_part(out, name, rows, make_batch, shard_rows=SHARD_ROWS):
    """`make_batch()` gives (arrays, params), with fewer rows than it drew where the SNR cut rejects some."""
    arrays = None
    for shard_index in range(round(rows / shard_rows)):
        params, done = [], 0
        while done < shard_rows:
            batch, drawn = make_batch()
            arrays = arrays or {k: np.empty((shard_rows, *v.shape[1:]), np.float32) for k, v in batch.items()}
            count = min(len(drawn), shard_rows - done)
            for key, values in batch.items():
                arrays[key][done : done + count] = values[:count]
            params.append(drawn[:count])
            done += count
        path = out / f"{name}-{shard_index}.h5"
        with h5py.File(path, "w") as file:
            file.update(arrays, params=np.concatenate(params))
        with path.open("rb") as file:
            hashlib.file_digest(file, "sha256")


def sample_extrinsic_parameters(n):
    """ra, dec, psi, GPS time, distance in kpc and start in seconds."""
    unit = random.random((6, n))
    return (
        2 * np.pi * unit[0],
        np.arcsin(2 * unit[1] - 1),
        2 * np.pi * unit[2],
        1.4e9 + 3e7 * unit[3],
        200 ** unit[4],
        0.2 + 0.1 * unit[5],
    )


def load_catalogue(name, part):
    """A function that draws a waveform's index, and the weights that turn its basis into h+ and hx; and the bases."""
    recipe = load_registry().resolve_recipe(name)
    waveforms = next(iter(plan_build(name, recipe).injectors[part].sources.values())).bank.waveforms
    families = [
        [i for i, w in enumerate(waveforms) if w.family == family] for family in recipe.resolve_part(part).families
    ]
    probabilities = np.zeros(len(waveforms))
    for members in families:
        probabilities[members] = 1 / len(members) / len(families)
    kinds = np.array([waveform.kind for waveform in waveforms])

    def draw(n):
        chosen, weights = random.choice(len(waveforms), n, p=probabilities), [None] * n
        for kind in set(kinds[chosen]):
            rows = np.flatnonzero(kinds[chosen] == kind)
            angles = np.arccos(random.uniform(-1, 1, len(rows))), random.uniform(0, 2 * np.pi, len(rows))
            for row, matrix in zip(rows, compute_polarization_weights(kind, *angles).astype(np.float32), strict=True):
                weights[row] = matrix
        return zip(chosen, weights, strict=True)

    return draw, [waveform.basis for waveform in waveforms]


def build_catalogue_sampler():
    """A function that gives h+ and hx [n, 2, SAMPLES] at 10 kpc, in units of 1e-22."""
    draw, bases = load_catalogue("test2", "signal")
    bases = [np.pad(basis, ((0, 0), (0, SAMPLES - basis.shape[1]))) for basis in bases]
    return lambda n: np.stack([weights @ bases[index] for index, weights in draw(n)])


def load_einstein_telescope():
    from astropy.utils import iers
    from pycbc.detector import Detector
    from pycbc.psd import from_string

    iers.conf.auto_download, iers.conf.auto_max_age = False, None
    psd = from_string("EinsteinTelescopeP1600143", SAMPLES // 2 + 1, SAMPLE_RATE_HZ / SAMPLES, 10).numpy() * 1e44
    return [Detector(name) for name in ("E1", "E2", "E3")], np.where(psd > 0, psd, np.inf)


def build_with_pycbc(out, signal_rows, noise_rows, polarisations, min_snr, add_noise):
    detectors, psd = load_einstein_telescope()
    whitener = (1 / np.sqrt(SAMPLE_RATE_HZ * psd / 2)).astype(np.float32)
    in_band, omega = (whitener > 0) * np.float32(0.5**0.5), (2 * np.pi * FREQUENCIES_HZ).astype(np.float32)

    def noise(n):
        spectra = random.standard_normal((n, 3, SAMPLES + 2), np.float32).view(np.complex64)
        return fft.irfft(spectra * in_band, norm="ortho")

    def signals():
        ra, dec, psi, gps, distance, start = drawn = sample_extrinsic_parameters(BATCH_SIZE)
        antenna = np.array([d.antenna_pattern(ra, dec, psi, gps) for d in detectors]) * 10 / distance
        spectra = fft.rfft(polarisations(BATCH_SIZE), SAMPLES) * whitener
        spectra *= np.exp(-1j * (start - 0.2).astype(np.float32)[:, None, None] * omega)
        clean = antenna.transpose(2, 0, 1).astype(np.float32) @ fft.irfft(spectra)
        snr = np.sqrt(np.einsum("rdt,rdt->r", clean, clean))
        keep = snr >= min_snr
        clean = clean[keep]
        arrays = {"signal": clean, "strain": clean + noise(len(clean))} if add_noise else {"signal": clean}
        return arrays, np.c_[*drawn, snr][keep]

    write_part(out, "signal", signal_rows, signals)
    write_part(out, "noise", noise_rows, lambda: ({"strain": noise(BATCH_SIZE)}, np.zeros((BATCH_SIZE, 7))))


def build_test2_with_pycbc(rows, out):
    build_with_pycbc(out, rows / 2, rows / 2, build_catalogue_sampler(), min_snr=5, add_noise=True)


def build_test2_with_ml4gw(rows, out):
    import torch

    for name in ("torchaudio", "torchaudio.transforms", "torchaudio.functional"):
        sys.modules[name] = MagicMock()  # ml4gw imports it, but `gw` and `spectral` do not use it
    from ml4gw import gw, spectral

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    detectors, psd = load_einstein_telescope()  # ml4gw has no Einstein Telescope
    tensors = torch.tensor(np.array([d.response for d in detectors]), dtype=torch.float32)
    vertices = torch.zeros(3, 3)
    psd = torch.tensor(psd, dtype=torch.float32)
    in_band, polarisations = psd.isfinite(), build_catalogue_sampler()

    def noise(n):
        return torch.fft.irfft(torch.randn(n, 3, SAMPLES // 2 + 1, dtype=torch.complex64).mul_(in_band), norm="ortho")

    def signals():
        drawn = np.c_[sample_extrinsic_parameters(BATCH_SIZE)]
        ra, dec, psi, _, distance, start = torch.tensor(drawn.T, dtype=torch.float32)
        shifts = ((start - 0.2) * SAMPLE_RATE_HZ).int().tolist()  # whole samples only, which is less work than ours
        series = torch.stack(
            [h.roll(s, -1) for h, s in zip(torch.from_numpy(polarisations(BATCH_SIZE)), shifts, strict=True)]
        )
        series *= (10 / distance)[:, None, None]
        strain = gw.compute_observed_strain(
            dec, psi, ra, tensors, vertices, SAMPLE_RATE_HZ, plus=series[:, 0], cross=series[:, 1]
        )
        clean = spectral.normalize_by_psd(strain, psd / 2, SAMPLE_RATE_HZ, pad=0, crop=False)
        snr = torch.linalg.vector_norm(clean, dim=(1, 2))
        keep = snr >= 5
        clean = clean[keep]
        return {"signal": clean.numpy(), "strain": noise(len(clean)).add_(clean).numpy()}, np.c_[drawn, snr][keep]

    write_part(out, "signal", rows / 2, signals)
    write_part(out, "noise", rows / 2, lambda: ({"strain": noise(BATCH_SIZE).numpy()}, np.zeros((BATCH_SIZE, 7))))


def synthesize_phenomenological(n):
    """The default source prior as batched NumPy: h+ and hx [n, 2, 4096] at 10 kpc, in units of 1e-22."""
    time_s, frequency = np.arange(SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ, np.arange(SAMPLE_RATE_HZ // 2 + 1, dtype=np.float32)
    time_32 = time_s.astype(np.float32)

    def uniform(low, high, rows=n):
        return random.uniform(low, high, (rows, 1)).astype(np.float32)

    def log_uniform(low, high, rows=n):
        return np.exp(uniform(np.log(low), np.log(high), rows))

    def normal(*shape):
        return random.standard_normal((*shape[:-1], 2 * shape[-1]), np.float32).view(np.complex64)

    def tukey(onset, duration):
        x = (time_32 - onset) / np.minimum(duration, 1 - onset)
        return np.sin(np.float32(np.pi / 2) * np.clip(4 * np.minimum(x, 1 - x), 0, 1)) ** 2

    def line(cycles, fwhm, window):
        rows = len(fwhm)
        noise = normal(rows, 2, 512) * np.exp(-1.386 * (np.arange(-256, 256, dtype=np.float32) / fwhm) ** 2)[:, None]
        p, chi = uniform(0, 1, rows), uniform(-np.pi / 4, np.pi / 4, rows)
        first, second = noise[:, 0] * np.sqrt(1 + p), noise[:, 1] * np.sqrt(1 - p)
        mixed = np.stack(
            [np.cos(chi) * first + 1j * np.sin(chi) * second, 1j * np.sin(chi) * first + np.cos(chi) * second], 1
        )
        phase = (2 * np.pi * ((cycles - 256 * time_s) % 1)).astype(np.float32)
        return (fft.ifft(mixed, SAMPLE_RATE_HZ) * (np.exp(1j * phase) * window)[:, None]).real

    def scaled(series, h_rss):
        series = fft.irfft(fft.rfft(series) * (frequency >= 10))
        return series * (h_rss / np.sqrt((series**2).sum(axis=(1, 2))[:, None] / SAMPLE_RATE_HZ))[..., None]

    kind, out = random.random(n), np.zeros((n, 2, SAMPLE_RATE_HZ), np.float32)
    lines, bounces = np.flatnonzero(kind < 0.9), np.flatnonzero(kind > 0.8)
    rows = len(lines)
    has_sasi = random.random(rows) < 0.6
    h_rss, sasi, broad = (
        log_uniform(0.04, 1.2, rows),
        uniform(0.05, 0.8, rows) * has_sasi[:, None],
        uniform(0.1, 0.7, rows),
    )
    f0, bend = uniform(20, 200, rows), uniform(0.5, 1.8, rows)
    rise, window = uniform(900, 1700, rows) - f0, tukey(uniform(0.02, 0.2, rows), log_uniform(0.2, 1, rows))
    cycles = time_s * (f0 + time_s * (rise * (1 + bend / 2) / 2 - time_s * bend * rise / 6))
    total = scaled(line(cycles, log_uniform(20, 200, rows), window), h_rss * np.sqrt((1 - sasi) * (1 - broad)))
    shape = np.maximum(frequency, 1) ** (-uniform(0, 1, rows) / 2) * (
        (frequency >= 10) & (frequency <= uniform(1000, 1900, rows))
    )
    total += scaled(
        fft.irfft(normal(rows, 2, 2049) * shape[:, None]) * window[:, None], h_rss * np.sqrt((1 - sasi) * broad)
    )
    some = has_sasi.sum()
    window = tukey(uniform(0.02, 0.25, some), log_uniform(0.05, 0.4, some))
    total[has_sasi] += scaled(
        line(uniform(60, 200, some) * time_s, log_uniform(10, 60, some), window), (h_rss * np.sqrt(sasi))[has_sasi]
    )
    out[lines] = total

    rows = len(bounces)
    omega = 2 * np.pi * np.where(uniform(0, 1, rows) < 0.5, uniform(600, 1000, rows), log_uniform(40, 600, rows))
    slow = 2j * np.pi * frequency + 1 / log_uniform(7e-4, 0.012, rows)
    spectra = (omega / (slow**2 + omega**2) - omega / ((slow + 2000) ** 2 + omega**2)) * np.exp(
        -0.04j * np.pi * frequency
    )
    out[bounces, :1] += scaled(fft.irfft(spectra)[:, None], log_uniform(0.3, 6, rows) * (1 - uniform(-1, 1, rows) ** 2))
    return out


def build_train_with_numpy(rows, out):
    build_with_pycbc(out, rows / 3, 2 * rows / 3, synthesize_phenomenological, min_snr=8, add_noise=False)


def generate_gengli_glitches(rows, out):
    """Only the glitches of `test3`, at the fastest batch size, and nothing written."""
    from gengli import glitch_generator

    generator = glitch_generator("L1")
    for seed in range(rows // 2 // GENGLI_BATCH):
        generator.get_glitch(GENGLI_BATCH, seed=seed, alpha=0.2, fhigh=250.0)


GENGLI_BATCH = 16


def build_with_bilby(rows, out, images):
    """bilby's interferometers make the noise, the response and the whitening, one row at a time as it requires."""
    sys.argv = sys.argv[:1]
    import bilby

    bilby.core.utils.logger.setLevel("ERROR")
    samples, padded = 20970, 21600  # the same fast FFT length as ours
    generator = plan_build("hlvk-train", load_registry().resolve_recipe("hlvk-train"))
    network = bilby.gw.detector.InterferometerList(generator.plan.detectors)
    for site in network:
        curve = next(curve for curve in generator.plan.noise_curves if site.name in curve.detectors)
        psd = np.array(curve.psd_per_hz)
        site.power_spectral_density = bilby.gw.detector.PowerSpectralDensity(
            frequency_array=np.flatnonzero(psd) * curve.delta_f_hz, psd_array=psd[psd > 0]
        )
    window = signal.get_window("hann", 510).astype(np.float32)
    window /= np.linalg.norm(window)

    def make_row(source):
        network.set_strain_data_from_power_spectral_densities(SAMPLE_RATE_HZ, padded / SAMPLE_RATE_HZ, start_time=1.4e9)
        ra, dec, psi, _, distance, start = drawn = np.ravel(sample_extrinsic_parameters(1))
        clean = []
        if source:
            index, weights = next(source[0](1))
            plus, cross = weights @ source[1][index] * (1e-21 / distance)
            parameters = {"ra": ra, "dec": dec, "psi": psi, "geocent_time": 1.4e9 + start}
            for site in network:
                response = site.get_detector_response({"plus": plus, "cross": cross}, parameters)
                site.strain_data.frequency_domain_strain += response
                if not images:
                    clean.append(
                        site.get_whitened_time_series_from_whitened_frequency_series(
                            site.whiten_frequency_series(response)
                        )
                    )
        strain = np.array([site.whitened_time_domain_strain[:samples] for site in network], np.float32)[None]
        arrays = {"strain": strain} | ({"signal": np.array(clean, np.float32)[None, :, :samples]} if clean else {})
        if images:
            stft = signal.stft(strain, window=window, nperseg=510, noverlap=490, boundary=None, scaling="psd")[2]
            arrays["spectrogram"] = np.log(stft.real**2 + stft.imag**2 + np.float32(0.01))
        return arrays, drawn[None]

    for part in ("rotational", "neutrino", "noise"):
        source = None
        if part != "noise":
            draw, bases = load_catalogue("hlvk-train", part)
            source = draw, [np.fft.rfft(basis.astype(float), padded) / SAMPLE_RATE_HZ for basis in bases]
        write_part(out, part, rows / 3, lambda source=source: make_row(source), shard_rows=10 if images else 50)


PEERS = {
    "ml4gw": build_test2_with_ml4gw,
    "PyCBC": build_test2_with_pycbc,
    "NumPy and PyCBC": build_train_with_numpy,
    "gengli alone": generate_gengli_glitches,
    "bilby": lambda rows, out: build_with_bilby(rows, out, images=False),
    "bilby and SciPy": lambda rows, out: build_with_bilby(rows, out, images=True),
}

if __name__ == "__main__":
    peer, rows, out = sys.argv[1:]
    Path(out).mkdir()
    PEERS[peer](int(rows), Path(out))
