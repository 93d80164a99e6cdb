"""`energy` and `excess-power` against closed forms, and on signals of known shape."""

import numpy as np
import pytest
import torch
from scipy import stats

from ccsn_training.models import MODELS
from ccsn_training.models.classical.excess_power import (
    build_signal_projection,
    compute_negative_log_p_value,
    iterate_box_sums,
)
from ccsn_training.spec import EINSTEIN_TELESCOPE, DataSpec

HLVK = DataSpec(detectors=("H1", "L1", "V1", "K1"), sample_rate_hz=4096, samples=20970)


def make_noise(rows, spec, seed=0):
    return torch.randn(rows, len(spec.detectors), spec.samples, generator=torch.Generator().manual_seed(seed))


def compute_scores(name, spec, strain):
    model = MODELS[name].load_class()(spec)
    return torch.cat([model.infer(piece).score for piece in strain.split(16)])


def make_burst(spec, frequency_hz, width_s, position, pattern, snr):
    time_s = (torch.arange(spec.samples) - position * spec.samples) / spec.sample_rate_hz
    wave = (
        torch.tensor(pattern)[:, None]
        * torch.exp(-((time_s / width_s) ** 2))
        * torch.cos(2 * np.pi * frequency_hz * time_s)
    )
    return snr * wave / wave.norm()


@pytest.mark.parametrize("snr", [0, 25])
def test_energy_is_chi_squared(snr):
    spec = EINSTEIN_TELESCOPE
    actual = compute_scores("energy", spec, make_noise(300, spec) + make_burst(spec, 300, 0.05, 0.5, [1.0, 0, -1], snr))
    assert stats.kstest(actual, stats.ncx2(3 * 6144, snr**2).cdf).pvalue > 0.01


@pytest.mark.parametrize("dof", [2, 4, 16, 256, 8192, 131072])
def test_negative_log_p_value_matches_chi_squared_tail(dof):
    tails = np.array([0.2, 1e-2, 1e-5, 1e-10, 1e-30, 1e-100])
    actual = compute_negative_log_p_value(
        torch.tensor(stats.chi2.isf(tails, dof), dtype=torch.float32), torch.tensor(float(dof))
    )
    np.testing.assert_allclose(actual, -np.log(tails), rtol=0.006)


def test_box_sums_match_sliding_sums():
    pixels = torch.rand(64, dtype=torch.float64)
    actual = dict(iterate_box_sums(pixels))
    assert list(actual) == [1, 2, 4, 8, 16, 32, 64]
    for duration, sums in actual.items():
        torch.testing.assert_close(sums, pixels.unfold(0, duration, max(1, duration // 4)).sum(1))


def test_box_energy_is_chi_squared_in_noise():
    """A box as long as the row is the only one of its size in its band, so no maximum is taken."""
    spec = DataSpec(detectors=("E1", "E2", "E3"), sample_rate_hz=4096, samples=1025)
    model = MODELS["excess-power"].load_class()(spec)
    energy = model.compute_max_box_energies(make_noise(2000, spec))
    narrowest = model.widths[0]
    columns = (model.dof == 4 * narrowest).nonzero()[:20:2, 0]  # bands that do not overlap
    assert stats.kstest(energy[:, columns].flatten(), stats.chi2(4 * narrowest).cdf).pvalue > 0.01
    assert stats.kstest(energy[:, -1], stats.chi2(model.dof[-1].item()).cdf).pvalue > 0.01


def test_excess_power_ignores_null_stream_and_channel_order():
    spec = EINSTEIN_TELESCOPE
    strain = make_noise(4, spec) + make_burst(spec, 200, 0.02, 0.3, [1.0, -1, 0], 15)
    expected = compute_scores("excess-power", spec, strain)
    torch.testing.assert_close(
        compute_scores("excess-power", spec, strain + 5 * make_noise(4, spec, 1)[:, :1]), expected, rtol=1e-4, atol=0
    )
    torch.testing.assert_close(compute_scores("excess-power", spec, strain.roll(1, 1)), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("detectors", "null"),
    [("E1 E2 E3", [1, 1, 1]), ("E1 E2", [0, 0]), ("H1 L1 V1", [0, 0, 0]), ("E3 H1 E1 E2", [1, 0, 1, 1])],
)
def test_projection_removes_only_the_null_stream(detectors, null):
    spec = DataSpec(detectors=detectors.split(), sample_rate_hz=4096, samples=64)
    basis, null = build_signal_projection(spec, np.array([100.0]))[..., 0], torch.tensor(null, dtype=torch.float32)
    torch.testing.assert_close(basis @ basis.T, torch.eye(len(basis)))
    torch.testing.assert_close(basis.T @ basis, torch.eye(len(null)) - null.outer(null) / 3)


@pytest.mark.parametrize(("spec", "pattern"), [(EINSTEIN_TELESCOPE, [1.0, 1, -2]), (HLVK, [1.0, -1, 0.5, 0.2])])
def test_excess_power_detects_bursts_at_snr_12(spec, pattern):
    loudest_noise = compute_scores("excess-power", spec, make_noise(100, spec)).max()
    shapes = [(60, 0.1, 0.5), (800, 0.002, 0.01), (1900, 0.02, 0.97), (300, 0.01, 0.3)]
    signals = torch.stack([make_burst(spec, *shape, pattern, 12) for shape in shapes])
    assert (compute_scores("excess-power", spec, make_noise(4, spec, 1) + signals) > loudest_noise).all()


@pytest.mark.parametrize(("samples", "rate_hz"), [(3, 4096), (7, 4096), (100, 16), (1001, 16384)])
def test_excess_power_increases_with_amplitude(samples, rate_hz):
    spec = DataSpec(detectors=("H1",), sample_rate_hz=rate_hz, samples=samples)
    scores = compute_scores("excess-power", spec, make_noise(1, spec) * torch.tensor([0, 10, 100, 1e6])[:, None, None])
    assert scores.isfinite().all() and (scores.diff() > 0).all()


@pytest.mark.parametrize("samples", [1, 2])
def test_excess_power_is_finite_without_complex_bins(samples):
    spec = DataSpec(detectors=("H1",), sample_rate_hz=4096, samples=samples)
    assert compute_scores("excess-power", spec, make_noise(1, spec)).isfinite().all()
