import click
import pytest

from ccsn_schema import CcsnError
from ccsn_training.cli import run as run_command
from ccsn_training.run_config import parse_model_options, read_run_config


def read_config(directory, text):
    (directory / "run.yaml").write_text(text)
    return read_run_config(directory / "run.yaml", click.Context(run_command))


def test_values_follow_yaml_1_2(tmp_path):
    text = "learning-rate: 3e-4\nseed: 010\nmodel: no\nstored_images: false\npreset:\nmodel_options: {depth: [1, 2]}"
    expected = {"learning_rate": 3e-4, "seed": 10, "model": "no", "stored_images": False}
    assert read_config(tmp_path, text) == expected | {"model_options": {"depth": [1, 2]}}
    assert parse_model_options(["rate=1e-3", "name=a=b"]) == {"rate": 1e-3, "name": "a=b"}


@pytest.mark.parametrize(("text", "expected"), [("data/a", ["data/a"]), ("[data/a, data/b]", ["data/a", "data/b"])])
def test_a_repeatable_option_takes_one_value_or_a_list(tmp_path, text, expected):
    assert read_config(tmp_path, f"extra-noise: {text}") == {"extra_noise": expected}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "no option 'epoch'. Did you mean 'epochs'"),
        ("config: other.yaml", "no option 'config'"),
        ("epochs: 2.5", "epochs: '2.5' is not a valid integer"),
        ("epochs: true", "not a valid integer"),
        ("epochs: 0", "not in the range"),
        ("seed: [1, 2]", "one run for each value"),
        ("out: 1.10", "in quotes"),
        ("batch-size: 2\nbatch_size: 3", "given twice"),
        ("model_options: 3", "expected a mapping"),
        ("- epochs", "must hold a mapping"),
    ],
)
def test_invalid_config_is_refused(tmp_path, text, message):
    with pytest.raises(CcsnError, match=f"run.yaml.*{message}"):
        read_config(tmp_path, text)
