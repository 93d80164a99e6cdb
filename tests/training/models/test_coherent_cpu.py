"""The coherent model's CPU kernels against its torch implementation."""

import numba
import numpy as np
import pytest
import torch

from ccsn_training import load
from ccsn_training.models.coherent.cpu_reducer import CpuReducer
from ccsn_training.models.common import simd


@pytest.fixture(scope="module")
def detector():
    return load("et-coherent", device="cpu")


def make_rows(row_count, samples):
    """Noise, with wave packets of SNR 0.001 to 1e6 at random times and frequencies. Every second one is a glitch."""
    rng, index = np.random.default_rng(samples), np.arange(samples)
    center, log_width, frequency, phase = rng.random((4, row_count, 1, 1))
    envelope = np.exp(-(((index - center * samples) / (4 * 200**log_width)) ** 2))
    waves = envelope * np.cos(np.pi * frequency**2 * index + phase * rng.normal(size=(row_count, 3, 1)))
    waves[::2] -= waves[::2].mean(1, keepdims=True)
    waves[1::2] *= np.eye(3)[rng.integers(3, size=row_count // 2), :, None]
    waves *= np.geomspace(1e-3, 1e6, row_count)[:, None, None] / np.linalg.norm(waves, axis=(1, 2), keepdims=True)
    return torch.from_numpy(rng.normal(size=waves.shape) + waves).float()


@pytest.mark.parametrize("samples", [100, 768, 2049, 4096, 6144, 7000, 16384])
def test_reductions_match_torch(detector, samples):
    statistic, strain = detector.model.average, make_rows(simd.LANE_COUNT + 5, samples)
    actual = CpuReducer(statistic, samples).reduce_pixels(strain)
    for values, expected in zip(actual, statistic.reduce_pixels(statistic.project(strain)), strict=True):
        error, scale = (each.reshape(len(strain), -1).abs().amax(1) for each in (values - expected, expected))
        assert (error < 1e-4 + 2e-5 * scale).all()


@pytest.mark.parametrize("samples", [6144, 1024])
def test_scores_match_torch(detector, monkeypatch, samples):
    """The kernels are planned for 6,144 samples, so other lengths must fall back to torch."""
    strain = make_rows(100, samples)
    actual = detector.score_batch(strain)
    monkeypatch.setattr(detector.model, "cpu_reducer", None)
    torch.testing.assert_close(actual, detector.score_batch(strain), atol=1e-3, rtol=0)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e30])
def test_invalid_row_affects_only_its_own_score(detector, invalid_value):
    strain = make_rows(4, 6144)
    expected = detector.score_batch(strain)
    strain[1, 2, 3000], expected[1] = invalid_value, np.nan
    torch.testing.assert_close(detector.score_batch(strain), expected, atol=0, rtol=0, equal_nan=True)


def test_reductions_do_not_depend_on_threads_or_lanes(detector, monkeypatch):
    reducer, strain = detector.model.cpu_reducer, make_rows(40, 6144)
    results = []
    for thread_count in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        results.append([each[-30:] for each in reducer.reduce_pixels(strain[thread_count:])])
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_vector_exp_and_log_match_numpy():
    @numba.njit
    def evaluate(arguments):
        vectors = simd.allocate_vectors(2 * len(arguments))
        for index, argument in enumerate(arguments):
            vectors[2 * index] = simd.exp(simd.broadcast(argument))
            vectors[2 * index + 1] = simd.log(vectors[2 * index])
        return vectors.view(np.float32)[:: simd.LANE_COUNT]

    arguments = np.linspace(-100, 100, 20_001, dtype=np.float32)
    exponentials, logarithms = evaluate(arguments).astype(float).reshape(-1, 2).T
    np.testing.assert_allclose(exponentials, np.exp(arguments.clip(-80, 80).astype(float)), rtol=5e-6)
    np.testing.assert_allclose(logarithms, np.log(exponentials), rtol=2e-7, atol=3e-7)
