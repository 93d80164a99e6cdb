"""Eqs. C1-C12 of docs/models.md, transcribed into NumPy in float64, reproduce the scores of et-coherent."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file
from scipy.ndimage import uniform_filter
from scipy.special import expit, log_softmax, logsumexp

from ccsn_training import load
from ccsn_training.runs.pretrained import list_pretrained

BANKS = [(16, 8, 2), (64, 8, 1), (128, 16, 2), (256, 16, 2)]  # L, F, s
BASIS = np.array([[2, -1, -1], [0, 1, -1], [1, 1, 1]]) / np.sqrt([[6], [2], [3]])  # C1


def compress(x):
    return 30 * np.arcsinh(x / 30)


def make_window(length):
    return np.sqrt(2 / length) * np.sin(np.pi * (np.arange(length) + 0.5) / length)


def compute_pixels(x, length):  # C2
    frames = sliding_window_view(np.pad(x, [(0, 0), (length // 4,) * 2]), length, axis=1)[:, :: length // 2]
    return np.fft.fft(frames * make_window(length))[..., : length // 2]


def compute_stokes(z):  # C3
    first, second, cross = np.abs(z[0]) ** 2, np.abs(z[1]) ** 2, 2 * z[0] * z[1].conj()
    return np.array([first + second, first - second, cross.real, cross.imag])


def apply_templates(images, log_variance, length, unpooled_bins, stride, stream_count):
    """Return X_k(t) as [images, t, k], and each template's mean, standard deviation and largest v."""
    f, g = np.arange(length // 2), make_window(length)
    widths = [1] * unpooled_bins + [2**octave for octave in range(1, 8) for _ in range(unpooled_bins // 2)]
    cells = np.eye(log_variance.shape[2])[np.repeat(np.arange(len(widths)), widths)[f]] * np.where(f, 1, 0.5)[:, None]
    n, w, v = cells.sum(0), 1.5 * expit(3 * log_variance), 0
    for delta in (-1, 0, 1):  # C4
        shift = abs(delta) * length // 2
        overlap = np.abs(np.fft.fft(g[: length - shift] * g[shift:], length)) ** 2
        shifted = np.pad(w, [(0, 0), (1, 1), (0, 0)])[:, 1 + delta :][:, : w.shape[1]]
        v = v + shifted @ cells.T @ (overlap[f - f[:, None]] + overlap[f + f[:, None]]) @ cells / (2 * n)
    v = v.clip(1e-6, 0.999)
    mu = stream_count / 2 * (n * w * (1 + np.log(1 - v) / v)).sum((1, 2))  # C5
    sigma = np.sqrt(stream_count / 2 * (n * w * v).sum((1, 2)))
    padded = np.pad(images @ cells, [(0, 0), (w.shape[1] // 3,) * 2, (0, 0)])
    windows = sliding_window_view(padded, w.shape[1], axis=1)[:, ::stride]
    return np.tensordot(windows, w, [(3, 2), (1, 2)]) / 2, mu, sigma, v.max((1, 2))  # C6


def compute_signal_odds(x, weights):
    evidence = []
    for index, (length, unpooled_bins, stride) in enumerate(BANKS):
        bank = {key: weights[f"banks.{index}.{key}"] for key in ("log_variance", "calibration", "bias")}
        stokes = compute_stokes(compute_pixels(x, length)) - np.array([2, 0, 0, 0])[:, None, None]
        (i, q, u, v), mu, sigma, v_max = apply_templates(stokes, bank["log_variance"], length, unpooled_bins, stride, 2)
        a1, a2, a3, a4, a5 = bank["calibration"] @ [np.ones_like(mu), 3 * v_max - 2.1, 2 * np.log(sigma / 4)]
        kappa = 2 * sigma * np.exp(a3)
        by_time = np.exp(a1) * (i + a2 * np.sqrt(q**2 + u**2 + np.exp(a4) * v**2 + kappa**2))
        reference = np.exp(a1) * (8 - mu + a2 * np.sqrt(9 * sigma**2 + kappa**2))
        evidence.append(logsumexp(by_time, 0, b=1 / len(i)) - reference + 8 + 3 * a5 + 0.1 * bank["bias"])  # C7
    log_priors = [weights[f"banks.{index}.log_prior"] for index in range(len(BANKS))]
    log_norm, t1, t2 = logsumexp(np.concatenate(log_priors)), weights["softness"], weights["across_banks"]
    by_bank = [logsumexp((compress(e) + prior - log_norm) / t1) for e, prior in zip(evidence, log_priors, strict=True)]
    return t2 * logsumexp(np.array(by_bank) * t1 / t2)  # C8


def compute_score(channels, weights):
    x, gamma, b = BASIS @ channels, weights["null_test.gains"], weights["blend"]
    signal, z = compute_signal_odds(x, weights), compute_pixels(x, 64)
    power = compute_stokes(z)[0]
    local_mean = uniform_filter(power, 3, mode="constant", cval=2)
    mask = expit(gamma[0] * np.log(local_mean + 1e-3) + gamma[1] * np.log1p(power) + weights["null_test.by_frequency"])
    y = np.tensordot(BASIS[:2] / np.linalg.norm(BASIS[:2], axis=0), z[:2], [0, 0])
    ratio = (np.sqrt(2) * mask * (y * z[2].conj()).real - mask**2 * np.abs(y) ** 2 / 2).sum((1, 2))  # C9
    penalty = np.maximum(0, (mask**2 * (power - np.abs(y) ** 2 - 2)).sum((1, 2)) - 8) / 2
    calibrated, unit_gain = (compress(logsumexp(gain * ratio - penalty)) for gain in (gamma[2], 1))  # C10
    excess = np.abs(compute_pixels(channels, 64)) ** 2 - 1
    i, mu, _, _ = apply_templates(excess, weights["blips.log_variance"], 64, 8, 1, 1)
    blip = compress(logsumexp(i + mu + log_softmax(weights["blips.log_prior"]), b=1 / i[..., 0].size))  # C11
    morphology = np.clip(b[0] * (blip - signal) + b[1] * calibrated + 3 * b[2], -12, 12)
    return -np.logaddexp(-signal, max(calibrated + morphology, unit_gain - 6))  # C12


def test_documented_equations_reproduce_scores():
    stored = load_file(list_pretrained()["et-coherent"] / "model.safetensors")
    weights = {key.removeprefix("average."): value.astype(float) for key, value in stored.items()}
    time_s = (np.arange(6144) - 2000) / 4096
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal((7, 3, 6144)))
    strain = np.fft.irfft(spectrum * (np.arange(3073) >= 15))
    transients = [([1, -1, 0], 0.2, 15), ([2, -1, -1], 0.003, 12), ([0, 1, -1], 0.05, 1000), ([0, 1, 0], 0.004, 10)]
    for row, (pattern, width_s, snr) in zip(strain, [*transients, ([0, 0, 1], 0.05, 40)], strict=False):
        wave = np.outer(pattern, np.exp(-((time_s / width_s) ** 2)) * np.cos(1500 * time_s + 2000 * time_s**2))
        row += snr * wave / np.linalg.norm(wave)
    expected = [compute_score(row, weights) for row in strain]
    np.testing.assert_allclose(load("et-coherent").score(strain), expected, atol=2e-3)
