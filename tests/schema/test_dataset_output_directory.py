"""Commands delete only their own files, and their locks work on file systems without flock."""

import errno
import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from ccsn_schema import CcsnError, open_dataset, write_scores
from tests.support import hash_files, start_process, wait_until

STORED_DATASET = Path(__file__).parents[1] / "stored/format-1/dataset"
BUILD = ("datagen", "build", "test1", "--rows=8", "--set=shard_rows=2")
USER_FILES = (".build/thesis.tex", "build.json", ".lock")


@pytest.fixture(scope="module")
def dataset(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    run(*BUILD, "--out", directory)
    return directory


def write_user_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("" if name == ".lock" else "mine")
    return hash_files(directory)


@pytest.mark.parametrize(
    ("command", "name"), [*(("build", name) for name in USER_FILES), ("convert", ".lock"), ("rebuild", ".lock")]
)
def test_directory_with_a_user_file_is_refused_and_unchanged(command, name, dataset, run, tmp_path):
    arguments = {
        "build": BUILD,
        "convert": ("datagen", "convert", dataset, "--format=zarr"),
        "rebuild": ("datagen", "rebuild", dataset),
    }
    expected = write_user_files(tmp_path, [name])
    assert f"holds other files, such as '{name}'" in run(*arguments[command], "--out", tmp_path, ok=False).stderr
    assert hash_files(tmp_path) == expected


def test_repair_keeps_user_files_and_restores_the_card(dataset, run, tmp_path):
    directory = shutil.copytree(dataset, tmp_path / "data")
    expected = write_user_files(directory, USER_FILES)
    (directory / "README.md").unlink()
    (directory / "noise/00000.h5").unlink()
    run(*BUILD, "--out", directory)
    assert hash_files(directory) == expected


def test_card_of_an_earlier_release_is_restored_with_its_checksum(run, tmp_path):
    directory = shutil.copytree(STORED_DATASET, tmp_path / "data")
    (directory / "README.md").unlink()
    run("datagen", "convert", STORED_DATASET, "--format=hdf5", "--out", directory)
    assert "6 rows" in run("datagen", "verify", directory).stdout


def test_unfinished_build_does_not_replace_a_user_readme(dataset, run, tmp_path):
    shutil.copyfile(dataset / "manifest.json", tmp_path / "build.json")
    write_user_files(tmp_path, ["README.md"])
    assert "README.md was not written by this build" in run(*BUILD, "--out", tmp_path, ok=False).stderr
    assert (tmp_path / "README.md").read_text() == "mine"


def test_training_keeps_a_user_lock_file(tmp_path):
    from ccsn_training import train

    write_user_files(tmp_path, [".lock"])
    with suppress(CcsnError):  # the directory may be refused
        train(STORED_DATASET, "cnn", tmp_path, epochs=1, batch_size=1)
    assert (tmp_path / ".lock").exists()


def test_system_files_do_not_make_a_directory_non_empty(dataset, run, tmp_path):
    (tmp_path / "lost+found").mkdir()
    expected = write_user_files(tmp_path, [".DS_Store"]) | hash_files(dataset)
    run(*BUILD, "--out", tmp_path)
    assert hash_files(tmp_path) == expected and (tmp_path / "lost+found").is_dir()


def test_compressed_zip_file_is_named_as_such(run):
    message = run("datagen", "info", STORED_DATASET.with_name("dataset-zarr.zip"), ok=False).stderr
    assert "dataset-zarr.zip is compressed. Unpack it first" in message


def test_unwritable_output_path_is_one_message(run, tmp_path):
    (tmp_path / "file").touch()
    assert "file is not a directory" in run(*BUILD, "--out", tmp_path / "file/data", ok=False).stderr
    with pytest.raises(CcsnError, match="it is a directory"):
        write_scores(tmp_path, open_dataset(STORED_DATASET), range(6), "mine", overwrite=True)


NO_FLOCK = """
import contextlib, errno, fcntl, os, socket

def flock(*arguments):
    raise OSError(errno.{error}, os.strerror(errno.{error}))

fcntl.flock = flock
socket.gethostname = lambda: os.environ["TEST_HOST"]
with contextlib.suppress(ImportError):
    import ccsn_schema.utils.files
    ccsn_schema.utils.files.LEASE_DURATION_S = 2.0
"""


@pytest.mark.parametrize("error", ["ENOSYS", "ENOLCK"])
def test_killed_build_resumes_on_another_host_without_flock(error, run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_FLOCK.format(error=error))
    python_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    directory = tmp_path / "data"
    command = (*BUILD, "--rows=200", "--workers=1", "--out", directory)
    with start_process(*command, env=os.environ | {"PYTHONPATH": python_path, "TEST_HOST": "node1"}) as build:
        wait_until(lambda: build.poll() is not None or (directory / "build.json").exists())
    run(*command, env={"PYTHONPATH": python_path, "TEST_HOST": "node2"})
    assert len(open_dataset(directory).params()["key"]) == 200
    assert not list(directory.glob(".*"))


def test_live_lease_excludes_a_second_writer(monkeypatch, tmp_path):
    from ccsn_schema.utils import files

    def flock(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(files, "LEASE_DURATION_S", 2.0)
    with (
        files.lock_directory(tmp_path),
        ThreadPoolExecutor() as pool,
        pytest.raises(CcsnError, match="Another process"),
    ):
        pool.submit(files.lock_directory(tmp_path).__enter__).result()
