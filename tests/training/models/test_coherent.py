"""The coherent model's fixed parts against closed forms, and its loss on a synthetic batch."""

import numpy as np
import pytest
import torch
from scipy import signal as scipy_signal

from ccsn_schema import CcsnError
from ccsn_training import train
from ccsn_training.models import MODELS, build_model
from ccsn_training.models.base import LabeledBatch
from ccsn_training.models.coherent.glitch_tests import WINDOW_SAMPLES, BlipTemplates, NullStreamTest
from ccsn_training.models.common.projection import compute_triangle_basis
from ccsn_training.models.common.stft import build_pooling_matrix, compute_stft, compute_stokes_parameters
from ccsn_training.models.common.templates import (
    LOGIT_SCALE,
    MAX_PIXEL_WEIGHT,
    BankConfig,
    PolarizedTemplateBank,
    PowerTemplates,
    compute_template_loss,
)
from ccsn_training.spec import EINSTEIN_TELESCOPE, DataSpec


def make_noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def set_weights(bank, weight):
    bank.requires_grad_(False).log_variance[:] = torch.logit(weight / MAX_PIXEL_WEIGHT) / LOGIT_SCALE
    return bank


def make_blip(snr, frequency_hz=150):
    time_s = torch.arange(-3072, 3072) / 4096
    shape = torch.exp(-((time_s / 0.004) ** 2)) * torch.cos(2 * np.pi * frequency_hz * time_s)
    return snr * shape / shape.norm()


def compute_null_stream_ratios(strain):
    test = NullStreamTest(compute_triangle_basis())
    pixels = compute_stft(compute_triangle_basis() @ strain, WINDOW_SAMPLES)
    return torch.stack(test.compute_log_ratios(test(compute_stokes_parameters(pixels), pixels)))


@pytest.mark.parametrize("asd", [[1.0, 1, 1], [1e-24, 2e-24, 1e-23]])
def test_triangle_basis_is_orthonormal_and_cancels_signals(asd):
    asd = torch.tensor(asd)
    basis, whitened_signal = compute_triangle_basis(asd), 1e-24 * torch.tensor([3.0, -1, -2]) / asd
    torch.testing.assert_close(basis @ basis.T, torch.eye(3))
    torch.testing.assert_close(basis[2] @ whitened_signal, torch.tensor(0.0))


@pytest.mark.parametrize("window", [32, 64, 256])
def test_stft_matches_scipy_and_has_unit_noise_power(window):
    series = make_noise(8, 2, 6144)
    padded = np.pad(series.numpy(), [(0, 0), (0, 0), (window // 4, window // 4)])
    sine_window = scipy_signal.windows.cosine(window)
    expected = scipy_signal.stft(padded, window=sine_window, nperseg=window, boundary=None, scaling="psd")[2]
    np.testing.assert_allclose(compute_stft(series, window).mT, expected[..., :-1, :], atol=1e-4)
    assert compute_stft(series, window).abs().square().mean() == pytest.approx(1, abs=0.02)


def test_stokes_parameters_of_pure_states():
    states = torch.tensor([[1, 0], [1, 1], [1, -1j]]) * (3 + 4j)
    expected = torch.tensor([[1.0, 1, 0, 0], [2, 0, 2, 0], [2, 0, 0, 2]]) * 25
    torch.testing.assert_close(compute_stokes_parameters(states[:, :, None, None])[:, :, 0, 0], expected)


def test_pooling_matrix_partitions_bins_by_octave():
    pooling = build_pooling_matrix(32, 8)
    assert pooling.sum(1).tolist() == [1] * 32
    assert pooling.sum(0).tolist() == [1] * 8 + [2] * 4 + [4] * 4


@pytest.mark.parametrize(("blurred", "tolerances"), [(False, (1e-3, 1e-3)), (True, (0.03, 0.015))])
def test_flat_template_matches_chi_squared_likelihood_ratio(blurred, tolerances):
    """24 frames of 64 samples in two coordinates are 3,072 degrees of freedom. Blurring lowers the ends' weight."""
    bank, variance, dof = (
        PolarizedTemplateBank(
            BankConfig(window_samples=128, unpooled_bins=16, frames=24, stride_frames=12, template_count=1)
        ),
        0.1,
        3072,
    )
    wiener = variance / (1 + variance)
    if not blurred:
        bank.pooling[0] *= 2
        bank.compute_pixel_weights = lambda: 2 * [torch.full_like(bank.log_variance, wiener)]
    weight, mean, std, _ = set_weights(bank, torch.tensor(wiener)).compute_filters()
    assert mean.item() == pytest.approx(dof / 2 * (wiener - np.log1p(variance)), rel=tolerances[0])
    assert std.item() == pytest.approx(wiener * np.sqrt(dof / 2), rel=tolerances[1])
    sums = bank.correlate(
        (compute_stokes_parameters(compute_stft(make_noise(200, 2, 6144), 128))[:, 0] - 2) @ bank.pooling, weight
    )[:, 1:-1]
    assert sums.std().item() == pytest.approx(std.item(), rel=0.08)


@pytest.mark.parametrize(
    ("frames", "bins", "peak"),
    [([2], [5], 1.4), ([2], range(10), 0.9), (range(5), [5], 1.0), (range(5), [0, 1], 0.7), ([1, 2, 3], [4, 5], 0.8)],
)
@pytest.mark.parametrize(("strength", "tolerance"), [(0.2, 0.02), (1, 0.25)])
def test_sharp_template_matches_gaussian_likelihood_ratio(frames, bins, peak, strength, tolerance):
    """The ratio is x'Wx / 2 + ln det(1 - W) / 2 in each coordinate, with W computed sample by sample."""
    weight = torch.full((5, 16), 1e-9)
    weight[np.ix_(frames, bins)] = peak * strength
    bank = set_weights(
        PowerTemplates(BankConfig(window_samples=32, unpooled_bins=16, frames=5, stride_frames=1, template_count=1)),
        weight,
    )
    response = compute_stft(torch.eye(160)[:, None], 32)[:, 0, 2:7]
    form = torch.einsum("atf,tf,btf->ab", response, weight @ bank.pooling.T + 0j, response.conj()).real.numpy()
    _, mean, std, _ = bank.compute_filters()
    assert mean.item() == pytest.approx(np.trace(form) + np.linalg.slogdet(np.eye(160) - form)[1], rel=tolerance)
    assert std.item() == pytest.approx(np.linalg.norm(form), rel=0.01)


def test_blip_templates_learn_single_channel_blips():
    torch.manual_seed(0)
    blips = BlipTemplates(compute_triangle_basis())
    optimizer = torch.optim.Adam(blips.parameters(), 0.05)
    for shift in range(80):
        optimizer.zero_grad()
        compute_template_loss([blips], make_blip(1).roll(shift).expand(1, 2, -1))[0].sum().backward()
        optimizer.step()

    def compute_median_ratio(added):
        return blips(
            compute_stft(compute_triangle_basis() @ (make_noise(30, 3, 6144) + added), WINDOW_SAMPLES)
        ).median()

    for channel in torch.eye(3)[..., None]:
        assert (
            compute_median_ratio(channel * make_blip(10))
            > compute_median_ratio((channel - 1 / 3) * make_blip(10)) + 8
            > 16
        )
    assert compute_median_ratio(0) < 0 and compute_median_ratio(channel * make_blip(10, frequency_hz=1500)) < 5


def test_bank_evidence_is_rotation_invariant():
    bank, plane = (
        PolarizedTemplateBank(
            BankConfig(window_samples=64, unpooled_bins=8, frames=5, stride_frames=1, template_count=4)
        ),
        make_noise(3, 2, 2048),
    )
    rotated = torch.tensor([[0.6, -0.8], [0.8, 0.6]]) @ plane
    torch.testing.assert_close(
        *(bank(compute_stokes_parameters(compute_stft(each, 64))) for each in (plane, rotated)), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("snr", [15, 100, 10_000])
def test_null_stream_test_separates_glitches_from_bursts(snr):
    patterns = torch.cat([torch.eye(3), torch.eye(3) - 1 / 3])  # a glitch in each channel, then its part in the plane
    ratios = compute_null_stream_ratios(make_noise(6, 3, 6144) + patterns[..., None] * make_blip(snr))
    assert ratios.sign().tolist() == [[1, 1, 1, -1, -1, -1]] * 2


def test_null_stream_test_accepts_signal_absent_from_one_channel():
    burst = torch.tensor([[0.0], [40], [-40]]) * (torch.arange(1024) == 500)
    assert compute_null_stream_ratios(make_noise(100, 3, 1024) + burst).max() < -100


@pytest.mark.parametrize("samples", [100, 6144, 8191])
def test_loss_reaches_all_weights_and_rows_are_independent(samples):
    model = build_model("coherent", "sharp", EINSTEIN_TELESCOPE.model_copy(update={"samples": samples}))
    strain = make_noise(9, 3, samples)
    model.loss(LabeledBatch(strain, torch.tensor([1, 1, 2, 2, 2, 2, 0, 0, 0]), strain[:6]))["loss"].backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.learner.parameters())
    assert all(weight.grad is None for weight in model.average.parameters())
    batch_scores = model.eval().infer(strain).score
    model.prepare_for_scoring()
    torch.testing.assert_close(batch_scores[4:5], model.infer(strain[4:5]).score, atol=1e-4, rtol=1e-4)


def test_triangle_model_rejects_other_detectors():
    with pytest.raises(CcsnError, match="responses of H1 L1 V1 do not sum to zero"):
        MODELS["coherent"].load_class()(DataSpec(detectors=("H1", "L1", "V1"), sample_rate_hz=4096, samples=6144))


def test_training_reduces_template_loss_and_requires_clean_signals(run, tmp_path):
    run("datagen", "build", "coherent", "--rows=300", "--out=pools", cwd=tmp_path)
    _, record = train(tmp_path / "pools", "coherent", tmp_path / "run", epochs=4, batch_size=20)
    assert record.history[-1].validation["templates"] < record.history[0].validation["templates"]
    run("datagen", "build", "test1", "--rows=20", "--set=arrays=[strain]", "--out=noisy", cwd=tmp_path)
    with pytest.raises(CcsnError, match="needs 'signal'"):
        train(tmp_path / "noisy", "coherent", tmp_path / "other")
