"""The installed command in real processes: signals, SIGKILL, several ranks and an HTTP server."""

import json
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import torch

from ccsn_schema import open_dataset, read_scores
from ccsn_training import load, train
from ccsn_training.runs.serialization import read_tensors
from ccsn_training.spec import DataSpec
from ccsn_training.summary import format_next_command
from tests.support import find_free_port, serve_http, start_process, wait_until
from tests.support.toy_data import build_dataset, read_weights
from tests.support.user_models import NETWORK_SOURCE


def test_list_and_help_import_no_heavy_library(run):
    for argument in ("list", "--help"):
        result = run("train", argument, env={"PYTHONPROFILEIMPORTTIME": 1})
        assert not {"torch", "numpy", "pydantic"} & set(result.stderr.split())
    assert "cs-cae" in run("train", "list").stdout


def test_sigint_saves_model_that_can_be_scored(run, toy_directory, tmp_path):
    arguments = ["run", "--shards", toy_directory, "--batch-size", "4"]
    with start_process("train", *arguments, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        assert any("will take about" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == 130
    assert json.loads((tmp_path / "runs/cs-cae/run.json").read_text())["status"] == "interrupted"
    result = run("train", "score", "runs/cs-cae", "--shards", toy_directory, "--out", "scores/toy.h5", cwd=tmp_path)
    assert "160 of 160 rows" in result.stderr and "analyze report" in result.stdout
    assert read_scores(tmp_path / "scores/toy.h5").get_flag("in_training").all()


def test_failure_prints_one_message(run, tmp_path):
    assert "a finite number" in run("train", "run", "--shards", "x", "--max-minutes", "nan", ok=False).stderr
    assert "not a dataset" in run("train", "score", "energy", "--shards", tmp_path, "--out", "x.h5", ok=False).stderr


def test_run_resumes_after_sigkill_with_identical_weights(run, toy_directory, tmp_path):
    arguments = ["run", "--shards", toy_directory, "--model", "cnn", "--epochs", "6", "--batch-size", "16", "--out"]
    run("train", *arguments, tmp_path / "expected")
    with start_process("train", *arguments, tmp_path / "killed"):
        wait_until((tmp_path / "killed/checkpoint.safetensors").exists)
    result = run("train", *arguments, tmp_path / "killed", cwd=tmp_path)
    assert "Resuming" in result.stderr and "test1" not in result.stdout
    assert read_weights(tmp_path / "killed") == read_weights(tmp_path / "expected")
    assert len(list((tmp_path / "killed").iterdir())) == 5


@pytest.mark.parametrize(("recipe", "expected_name"), [("train", "test1"), ("hlvk-train", "hlvk-test")])
def test_next_hint_names_only_a_compatible_test_set(run, tmp_path, monkeypatch, catalog_dir, recipe, expected_name):
    monkeypatch.chdir(tmp_path)
    run("datagen", "build", recipe, "--rows=3")
    spec = DataSpec.from_manifest(open_dataset(f"data/{recipe}").manifest)

    def format_hint(**changes):
        return format_next_command(Path("runs/my cnn"), "cnn", spec.model_copy(update=changes))

    build_command, score_command = format_hint().split(" && ")
    assert build_command == f"datagen build {expected_name}" and shlex.split(score_command)[2] == "runs/my cnn"
    assert "data/TEST" in format_hint(band_hz=(30, 1024))
    run(*build_command.split(), "--rows=7")
    assert format_hint() == score_command
    assert "data/TEST" in format_hint(band_hz=(30, 1024))


RANK_SCRIPT = """
import sys
from pathlib import Path

from user_network import Net

from ccsn_training import distributed, hardware, train
from ccsn_training.engine.trainer import Trainer
from ccsn_training.runs.serialization import copy_state_to_cpu, write_tensors

toy_directory, four_detector_directory, output_directory = map(Path, sys.argv[1:])
original_train = Trainer.train

def train_and_save_state(self, deadline):
    record = original_train(self, deadline)
    name = f"{self.checkpoints.directory.path.name}-{distributed.get_rank()}.safetensors"
    write_tensors(output_directory / name, copy_state_to_cpu(self.model))
    return record

Trainer.train = train_and_save_state
with distributed.init_process_group(hardware.choose_device("cpu")):
    train(toy_directory, "cs-cae", output_directory / "cs-cae", epochs=1, device="cpu")
    train(toy_directory, Net, output_directory / "custom", epochs=1, device="cpu")  # it has unused parameters
    options = {"epochs": 2, "batch_size": 47, "device": "cpu"}  # the ranks get unequal shares
    train(four_detector_directory, "supcon", output_directory / "supcon", **options)
    train(four_detector_directory, "supcon", output_directory / "resumed", max_minutes=1e-9, **options)
    train(four_detector_directory, "supcon", output_directory / "resumed", **options)
"""


def run_two_ranks(run, *arguments):
    """Start torchrun, with gloo on the loopback interface. Return the standard output."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    return run("torchrun", *options, *arguments, env={"GLOO_SOCKET_IFNAME": loopback}).stdout


def test_torchrun_prints_summary_on_rank_zero_only(run, toy_directory, tmp_path):
    options = ["--shards", toy_directory, "--model", "cnn", "--epochs", "1", "--device", "cpu", "--out", tmp_path]
    assert run_two_ranks(run, "-m", "ccsn_training", "run", *options).count("Finished") == 1
    cost = load(tmp_path).run.budget
    assert cost.hardware.startswith("2 x") and (cost.rows, cost.steps) == (64, 2)


def test_two_ranks_agree_on_state_and_resume_exactly(run, toy_directory, four_detector_directory, tmp_path):
    (tmp_path / "ranks.py").write_text(RANK_SCRIPT)
    (tmp_path / "user_network.py").write_text(NETWORK_SOURCE)
    run_two_ranks(run, tmp_path / "ranks.py", toy_directory, four_detector_directory, tmp_path)
    for model, shared_buffer in (("custom", "network.filters.weight"), ("cs-cae", "centre"), ("supcon", "queue.keys")):
        first, second = (read_tensors(tmp_path / f"{model}-{rank}.safetensors") for rank in range(2))
        assert first[shared_buffer].any()
        assert all(torch.equal(first[name], second[name]) for name in first if "running" not in name)
    assert (first["queue.label"] >= 0).sum() == 3 * 64
    assert read_weights(tmp_path / "resumed") == read_weights(tmp_path / "supcon")


def test_training_from_server_that_drops_connections_gives_identical_weights(cnn_run, tmp_path):
    shard_count = len(build_dataset(tmp_path / "data").shards)
    with serve_http(tmp_path / "data", drop_every=3) as (url, requests):
        train(url, "cnn", tmp_path / "run", epochs=3, batch_size=16)
    assert read_weights(tmp_path / "run") == read_weights(cnn_run)
    assert sum(path.endswith(".h5") for path in requests) > shard_count
