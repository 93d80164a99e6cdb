"""`train run --encoder-weights`."""

import json
import os

import pytest
import torch
from safetensors.torch import load_file, save, save_file

from ccsn_schema.utils.errors import CcsnError
from ccsn_training import train
from ccsn_training.models.resnet.supcon import SupCon
from ccsn_training.spec import DataSpec
from tests.support.reference_models import build_resnet_50
from tests.support.servers.http_servers import serve_function
from tests.support.toy_data import FOUR_DETECTORS, build_dataset


@pytest.fixture(scope="module")
def reference():
    torch.manual_seed(3)
    network = build_resnet_50(3).eval()
    for name, value in network.state_dict().items():
        if value.ndim == 1:
            value.uniform_(*((0.5, 1.5) if name.endswith(("weight", "running_var")) else (-0.1, 0.1)))
    return network


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("imagenet") / "data"
    return directory, build_dataset(directory, rows=5, **FOUR_DETECTORS)


@torch.no_grad()
def test_encoders_match_the_reference_on_the_mean_image(reference, dataset):
    model = SupCon(DataSpec.from_manifest(dataset[1].manifest), "pooled").eval()
    model.load_encoder_weights(reference.state_dict())
    images = torch.randn(2, 4, 32, 48)
    expected = reference(images.mean(1, keepdim=True).expand(-1, 3, -1, -1))
    for encoder in (model.encoder, model.key_encoder):
        torch.testing.assert_close(encoder(images), expected, rtol=1e-3, atol=1e-4)


def test_command_starts_from_downloaded_weights(run, reference, dataset, tmp_path, monkeypatch):
    body = save(reference.state_dict())

    def handle_request(handler):
        if handler.path == "/timm/resnet50.a1_in1k/resolve/main/model.safetensors":
            handler.reply(200, body, {"ETag": '"1"', "X-Repo-Commit": "0" * 40})
        else:
            handler.reply(404)

    options = ("--model", "resnet", "--preset", "pooled", "--epochs", 1, "--learning-rate", 1e-9)
    for name in [name for name in os.environ if name.startswith("HF_")]:  # the user's token, cache and timeouts
        monkeypatch.delenv(name)
    with serve_function(handle_request) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        arguments = ("train", "run", "--shards", dataset[0], *options, "--out", tmp_path / "run")
        run(*arguments, "--encoder-weights", "timm/resnet50.a1_in1k")
    trained = load_file(tmp_path / "run/model.safetensors")["encoder.18.branch.4.0.weight"]
    torch.testing.assert_close(trained, reference.layer4[2].conv3.weight.detach(), atol=1e-7, rtol=0)
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["encoder_weights"] == "timm/resnet50.a1_in1k"
    with pytest.raises(CcsnError, match=r"--encoder-weights timm/resnet50\.a1_in1k, not None"):
        train(dataset[0], "resnet", tmp_path / "run", preset="pooled", learning_rate=1e-9)


@pytest.mark.parametrize(
    ("preset", "name", "message"),
    [
        ("small", "other.safetensors", "needs a ResNet-50: --model resnet"),
        ("pooled", "other.safetensors", "'conv1.weight' is not a finite tensor"),
        ("pooled", "text.safetensors", "is not a safetensors file"),
        ("pooled", "missing.safetensors", "there is no file"),
        ("pooled", "weights.pt", "must be a .safetensors file or a Hugging Face repository"),
    ],
)
def test_invalid_weights_are_refused_before_the_run_is_created(dataset, tmp_path, preset, name, message):
    save_file({"conv1.weight": torch.zeros(3)}, tmp_path / "other.safetensors")
    (tmp_path / "text.safetensors").write_text("text")
    with pytest.raises(CcsnError, match=message):
        train(dataset[0], "resnet", tmp_path / "run", preset=preset, encoder_weights=tmp_path / name)
    assert not (tmp_path / "run").exists()
