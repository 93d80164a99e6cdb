"""The fast networks against the paper's layers in plain torch, run in float64."""

import copy
import sys
from itertools import pairwise

import pytest
import torch
import torch.distributed as dist
from torch import nn

from ccsn_training.models import MODELS
from ccsn_training.models.base import SignalNoiseBatch
from ccsn_training.models.conv1d.layers import Block
from ccsn_training.spec import DataSpec
from tests.support.reference_models import REFERENCE_MODELS

NAMES = list(REFERENCE_MODELS)


def make_model(name, detectors=3, samples=512):
    torch.manual_seed(0)
    spec = DataSpec(detectors=tuple(f"E{i + 1}" for i in range(detectors)), sample_rate_hz=4096, samples=samples)
    return MODELS[name].load_class()(spec)


def make_batch(rows=3, detectors=3, samples=512, seed=1):
    generator = torch.Generator().manual_seed(seed)
    data = torch.randn(3 * rows, detectors, samples, generator=generator)
    return SignalNoiseBatch(signal=data[:rows], noise=data[rows:])


def make_model_pair(name, detectors, samples):
    """Return the model, its reference with equal weights, and the pairs of their trainable parameters."""
    model, plain = make_model(name, detectors, samples), REFERENCE_MODELS[name](detectors).double()
    for module in [*model.modules(), *plain.modules()]:
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            # Negative scales reverse max pooling
            nn.init.normal_(module.weight, 0.5, 0.5)
            nn.init.normal_(module.bias, 0, 0.3)
    for block in (plain.encoder, getattr(plain, "decoder", nn.Sequential())):
        for layer, after in pairwise(block):
            if isinstance(after, nn.BatchNorm1d):
                layer.bias = None  # the norm cancels it
    parameters = [p for p in model.parameters() if p.requires_grad]
    references = list(plain.parameters())
    if name == "cs-cae":  # registered in another order
        references = [
            p for part in ("encoder", "embedding", "decoder", "projection") for p in getattr(plain, part).parameters()
        ]
    matched = list(zip(parameters, references, strict=True))
    for parameter, reference in matched:
        reference.data.copy_(parameter)
    return model, plain, matched


def share_relu_decisions(model, plain):
    """Rounding can put a value either side of zero, where the gradient jumps; let both take the same side."""
    relus = [m for m in plain.modules() if isinstance(m, nn.ReLU) and m.inplace]
    blocks = [m for m in model.modules() if isinstance(m, Block)]
    for block, relu in zip(blocks, relus, strict=True):
        relu.inplace = False

        def record_mask(block, _, output, relu=relu):
            relu.on = (output > 0).mT.repeat_interleave(1 + block.pool, dim=2)

        def apply_mask(relu, inputs, _):
            return inputs[0] * nn.functional.pad(relu.on, (0, inputs[0].shape[2] - relu.on.shape[2]))

        yield block.register_forward_hook(record_mask)
        yield relu.register_forward_hook(apply_mask)


def assert_near(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


@pytest.mark.parametrize(
    ("name", "detectors", "samples"),
    [*[(name, 3, 256) for name in NAMES], ("cnn", 4, 1001), ("cae", 1, 32), ("cs-cae", 2, 176)],
)
def test_loss_gradients_and_scores_match_reference(name, detectors, samples):
    model, plain, matched = make_model_pair(name, detectors, samples)
    hooks = list(share_relu_decisions(model, plain))
    for seed in (1, 2):  # the second step finds moving averages under way
        batch = make_batch(3, detectors, samples, seed)
        actual, expected = model.loss(batch)["loss"], plain.loss(batch.signal.double(), *batch.noise.double().chunk(2))
        assert_near(actual, expected, 1e-5)
    actual.backward()
    expected.backward()
    for parameters, references in matched:
        assert_near(parameters.grad, references.grad, 1e-4)
    for hook in hooks:
        hook.remove()
    model.eval()
    expected = plain.eval().score(batch.noise.double())
    assert_near(model.infer(batch.noise).score, expected, 1e-5)
    model.prepare_for_scoring()
    with torch.inference_mode():
        assert_near(model.infer(batch.noise).score, expected, 1e-5)


def test_full_length_reconstruction_matches_reference():
    model, plain, _ = make_model_pair("cae", 3, 6144)
    strain = make_batch(1, samples=6144).noise
    expected = (strain - plain.decoder(plain.encoder(strain.double()))).square()
    assert_near(model.infer(strain).squared_error, expected, 2e-5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("samples", [7, 100, 1001])
def test_any_length_trains_and_rows_are_independent(name, samples):
    model, batch = make_model(name, 2, samples), make_batch(2, 2, samples)
    model.loss(batch)["loss"].backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    model.eval()
    strain = batch.noise.clone()
    strain[1] *= 1e6
    strain[2] = torch.nan
    batch_output = model.infer(strain)
    assert batch_output.embedding.shape == (4, 128)
    for row in (0, 3):
        torch.testing.assert_close(batch_output.score[row], model.infer(strain[row : row + 1]).score[0])


@pytest.mark.parametrize("name", ["cnn", "cae"])
@pytest.mark.parametrize(("detectors", "samples"), [(1, 7), (3, 100), (2, 1001), (3, 6144), (9, 300), (16, 48)])
def test_cpu_kernel_matches_torch_operators(name, detectors, samples):
    model, _, _ = make_model_pair(name, detectors, samples)
    strain = make_batch(2, detectors, samples).noise
    strain[2, -1, -1] = torch.nan
    expected = model.eval().requires_grad_(False).infer(strain)
    model.prepare_for_scoring()
    actual = model.infer(strain)
    assert actual.score.isnan().tolist() == expected.score.isnan().tolist()
    for field in ("score", "embedding", "squared_error")[: 2 + (name == "cae")]:
        assert_near(getattr(actual, field)[[0, 1, 3]], getattr(expected, field)[[0, 1, 3]], 2e-5)


def test_cpu_kernel_does_not_depend_on_batch_or_thread_count(monkeypatch):
    model, series = make_model("cae").eval(), torch.randn(5, 512, 3)
    model.prepare_for_scoring()
    expected = torch.cat([model.decoder(model.encoder(row[None])) for row in series])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(model.decoder(model.encoder(series)), expected)


def test_prepared_model_refuses_another_detector_count():
    model = make_model("cnn").eval()
    model.prepare_for_scoring()
    with pytest.raises(RuntimeError, match="to have 3 channels"):
        model.infer(torch.randn(1, 2, 512))


def test_prepared_model_has_gradient_with_respect_to_strain():
    model, strain = make_model("cs-cae").eval().requires_grad_(False), make_batch(1).noise.requires_grad_()
    (expected,) = torch.autograd.grad(model.infer(strain).score.sum(), strain)
    model.prepare_for_scoring()
    torch.testing.assert_close(torch.autograd.grad(model.infer(strain).score.sum(), strain)[0], expected)


def test_score_includes_last_samples_of_padded_row():
    model, strain = make_model("cae", samples=1001).eval(), make_batch(1, samples=1001).noise
    strain[1] = strain[0]
    strain[1, :, -1] = 100
    quiet, loud = model.infer(strain).score
    assert loud - quiet > 9


@pytest.mark.parametrize("name", NAMES)
def test_bfloat16_gives_float32_outputs_near_exact_values(name):
    """Autocast takes the direct convolutions, as a GPU does."""
    model, _, _ = make_model_pair(name, 3, 512)
    batch = make_batch()
    exact = copy.deepcopy(model).loss(batch)["loss"]
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(batch)["loss"]
        score = model.eval().infer(batch.noise).score
    assert loss.dtype == score.dtype == torch.float32
    assert_near(loss, exact, 0.02)
    assert_near(score, model.infer(batch.noise).score, 0.02)


def test_noise_center_is_moving_average_updated_only_in_training():
    model = make_model("cs-cae")

    def compute_noise_mean(batch):
        rows = torch.cat([batch.noise, batch.noise + batch.signal.repeat(2, 1, 1)])
        return model.embed(model.encode(rows))[: len(batch.noise)].mean(0).detach()

    first, second = make_batch(seed=1), make_batch(seed=2)
    model.loss(first)
    model.loss(second)
    torch.testing.assert_close(model.centre, 0.99 * compute_noise_mean(first) + 0.01 * compute_noise_mean(second))
    before = copy.deepcopy(model.state_dict())
    model.eval().loss(make_batch(seed=3))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert "centre" in before


def test_recalibration_sets_center_to_eval_mode_mean():
    model, batch = make_model("cs-cae"), make_batch()
    model.recalibrate_statistics([batch])
    torch.testing.assert_close(model.centre, model.infer(batch.noise).embedding.mean(0))


def test_recalibration_uses_batch_of_median_signal_norm():
    model, batch = make_model("cnn"), make_batch(rows=8)
    model.classifier[0].p = 0
    typical = SignalNoiseBatch(10 * batch.signal, batch.noise)
    in_training = model.loss(typical)["loss"]
    model.recalibrate_statistics([SignalNoiseBatch(1000 * batch.signal, batch.noise), typical, batch])
    torch.testing.assert_close(model.loss(typical)["loss"], in_training, atol=0.01, rtol=0)


def compute_center_on_rank(rank, directory):
    dist.init_process_group("gloo", store=dist.FileStore(str(directory / "store"), 2), rank=rank, world_size=2)
    model = make_model("cs-cae")
    model.loss(make_batch(seed=rank))
    (directory / f"{rank}.bin").write_bytes(model.centre.numpy().tobytes())
    dist.destroy_process_group()


def test_noise_center_is_equal_on_all_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(compute_center_on_rank, (tmp_path,), nprocs=2)
    first, second = (
        torch.frombuffer(bytearray((tmp_path / f"{rank}.bin").read_bytes()), dtype=torch.float32) for rank in range(2)
    )
    single_rank_models = [make_model("cs-cae") for _ in range(2)]
    for seed, model in enumerate(single_rank_models):
        model.loss(make_batch(seed=seed))
    assert torch.equal(first, second)
    torch.testing.assert_close(first, (single_rank_models[0].centre + single_rank_models[1].centre) / 2)
