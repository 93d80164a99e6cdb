"""`datagen build` with real processes: clusters, kills, full disks and concurrent builds."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from ccsn_datagen.pipeline.build import build_dataset
from ccsn_datagen.pipeline.generate import ShardGenerator
from ccsn_schema import open_dataset
from ccsn_schema.storage.store import open_store
from tests.support import (
    assert_same_arrays,
    find_free_port,
    flip_bit,
    hash_files,
    recompute_hashes,
    start_process,
    wait_until,
)
from tests.support.generation import plan_recipe

BUILD = ("datagen", "build", "test1", "--rows=240", "--set=shard_rows=6")
HIDE_LIBRARIES = """
import importlib.metadata, sys
hidden, get_version = ("pycbc", "lal", "lalsuite", "bilby", "gengli"), importlib.metadata.version
sys.modules.update(dict.fromkeys(hidden))
importlib.metadata.version = lambda name: get_version("not-installed" if name in hidden else name)
"""


@pytest.fixture(scope="module")
def reference(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference") / "data"
    assert "240 rows, 26.6 MB" in run(*BUILD, "--workers=1", "--out", directory).stdout
    return directory


@pytest.fixture
def out(tmp_path):
    yield tmp_path / "data"
    shutil.rmtree(tmp_path / "data", ignore_errors=True)


def count_finished_shards(directory):
    return len([*directory.glob(".build/*@*.json")])


@pytest.mark.parametrize(("name", "command"), [("train", "run"), ("test1", "score")])
def test_next_step_hint_depends_on_dataset_kind(name, command, run, out):
    assert f"Next: train {command} " in run("datagen", "build", name, "--rows=6", "--out", out).stdout


def test_threads_processes_and_containers_give_identical_arrays(reference, run, tmp_path):
    assert not run(*BUILD, "--workers=2", "--out", tmp_path / "two").stderr
    assert hash_files(tmp_path / "two") == hash_files(reference)
    run(*BUILD, "--format=zarr", "--out", tmp_path / "zarr")
    assert_same_arrays(tmp_path / "zarr", reference)
    assert open_dataset(tmp_path / "zarr").manifest.id == open_dataset(reference).manifest.id


def test_catalogues_and_glitches_are_identical_on_threads_and_processes(catalog_dir, run, tmp_path):
    build = ("datagen", "build", "test2", "--rows=24", "--set=shard_rows=4", "--set=parts.glitch=1")
    run(*build, "--out", tmp_path / "one")
    run(*build, "--workers=2", "--out", tmp_path / "two")
    assert hash_files(tmp_path / "two") == hash_files(tmp_path / "one")


def test_local_cluster_listens_on_loopback_only(out):
    with start_process(*BUILD, "--rows=20000", "--workers=2", "--out", out) as build:
        wait_until(lambda: count_finished_shards(out))
        processes = [psutil.Process(build.pid), *psutil.Process(build.pid).children(recursive=True)]
        addresses = {c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"}
    assert addresses == {"127.0.0.1"}
    wait_until(lambda: not any(is_alive(process) for process in processes))  # no orphan process remains


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("seed", range(20))
def test_killed_build_resumes_to_identical_arrays(seed, reference, run, out):
    random = np.random.default_rng(seed)
    shards_written = [0, 40, 40][seed] if seed < 3 else random.integers(40)
    container = "zarr" if seed % 3 == 1 else "hdf5"
    command = (*BUILD, "--format", container, "--out", out)
    with start_process(*command, "--workers", 2 if seed >= 18 else 1) as build:
        wait_until(lambda: build.poll() is not None or (out.exists() and count_finished_shards(out) >= shards_written))
        time.sleep(random.uniform(0, 0.004))
    shards = [path for path in out.glob("[ns]*/0*") if is_recorded_as_finished(path)]
    assert len(shards) >= shards_written
    done = {file: file.stat().st_mtime_ns for path in shards for file in (path, *path.rglob("*"))}
    run(*command)
    assert {path: path.stat().st_mtime_ns for path in done} == done
    assert_same_arrays(out, reference)
    assert open_dataset(out).manifest.rejected == open_dataset(reference).manifest.rejected != []
    assert sorted(path.name for path in out.iterdir()) == [
        "README.md",
        "SHA256SUMS",
        "manifest.json",
        "noise",
        "signal",
    ]


def is_recorded_as_finished(shard):
    directory = shard.parents[1]
    return any(
        (directory / name).exists() for name in ("manifest.json", f".build/{shard.parent.name}@{shard.name}.json")
    )


def test_interrupted_build_reports_progress_and_rejects_other_settings(reference, run, out):
    with start_process(*BUILD, "--out", out, stderr=subprocess.PIPE) as build:
        wait_until(lambda: count_finished_shards(out) >= 3)
        build.send_signal(signal.SIGINT)
        assert "again to resume" in build.stderr.read()
    assert "of 40 shards" in run("datagen", "info", out).stdout
    before = hash_files(out)
    assert (
        "unfinished build ('test1') with another min_snr"
        in run(*BUILD, "--set=min_snr=6", "--out", out, ok=False).stderr
    )
    assert "another format" in run(*BUILD, "--format=zarr", "--out", out, ok=False).stderr
    assert hash_files(out) == before

    plan = (out / "build.json").read_text()
    (out / "build.json").write_text(plan.replace(f'"numpy": "{np.__version__}"', '"numpy": "1.0"'))
    assert "begun with numpy 1.0" in run(*BUILD, "--out", out, ok=False).stderr
    (out / "build.json").write_text(plan)
    flip_bit(out / "signal/00001.h5")
    assert "signal/00001.h5 is missing or damaged" in run(*BUILD, "--out", out).stderr
    assert hash_files(out) == hash_files(reference)


def test_build_repairs_corrupt_shards_and_rejects_different_seed(reference, run, out):
    shutil.copytree(reference, out)
    assert "already holds" in run(*BUILD, "--out", out).stdout
    assert "finished dataset ('test1') with another seed" in run(*BUILD, "--seed=1", "--out", out, ok=False).stderr
    flip_bit(out / "noise/00003.h5")
    (out / "signal/00007.h5").unlink()
    assert "12 rows remaining" in run(*BUILD, "--out", out).stdout
    assert hash_files(out) == hash_files(reference)
    assert "holds other files" in run(*BUILD, "--out", out / "noise", ok=False).stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_write_error_is_one_message_and_build_resumes(workers, reference, run, out):
    def limit_file_size():  # a noise shard fits, and a signal shard does not
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    with start_process(
        *BUILD, "--workers", workers, "--out", out, stderr=subprocess.PIPE, preexec_fn=limit_file_size
    ) as build:
        message = build.stderr.read()
        assert build.wait() == 1
    assert message.startswith("Error: Cannot write") and message.count("\n") == 1
    run(*BUILD, "--out", out)
    assert hash_files(out) == hash_files(reference)


def test_build_exceeding_free_space_writes_nothing(run, out):
    settings = ("--set=duration_s=64", "--set=shard_rows=1000", "--rows=100000000")
    assert "TB of disk space" in run("datagen", "build", "test1", *settings, "--out", out, ok=False).stderr
    assert not out.exists()


def test_concurrent_build_is_rejected_while_the_first_is_writing(reference, run, out):
    with start_process(*BUILD, "--workers=1", "--out", out) as first:
        wait_until(lambda: count_finished_shards(out))
        first.send_signal(signal.SIGSTOP)
        assert not (out / "manifest.json").exists()
        assert "Another process" in run(*BUILD, "--out", out, ok=False).stderr
        first.send_signal(signal.SIGCONT)
        assert first.wait() == 0
    assert hash_files(out) == hash_files(reference)


def test_default_thread_count_follows_the_cpu_quota(monkeypatch, out):
    thread_ids, write_shard = set(), ShardGenerator.write_shard

    def record_thread(*arguments):
        thread_ids.add(threading.get_ident())
        return write_shard(*arguments)

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr("dask.system.cpu_count", lambda: 3)
    monkeypatch.setattr(ShardGenerator, "write_shard", record_thread)
    build_dataset(plan_recipe("test1", rows=120, shard_rows=6), open_store(out), None, None, print)
    assert len(thread_ids) == 3


def test_rebuild_rejects_a_finished_output_directory(reference, run, out):
    shutil.copytree(reference, out)
    for target in (reference, out):
        assert "nothing would be regenerated" in run("datagen", "rebuild", reference, "--out", target, ok=False).stderr


def test_dataset_without_declared_params_is_repaired_and_rebuilt(run, tmp_path):
    stored = Path(__file__).parents[1] / "stored/format-1/dataset"
    settings = {"rows": 6, "sample_rate_hz": 512, "band_hz": [10, 256], "parts": {"signal": 1, "glitch": 1, "noise": 1}}
    build = ("datagen", "build", "test1", *(f"--set={key}={value}" for key, value in settings.items()), "--out")
    assert "already holds" in run(*build, shutil.copytree(stored, tmp_path / "copy")).stdout

    # The stored shards' last bits depend on the processor, so repair is tested on a local dataset of that layout.
    old, build = tmp_path / "old", ("datagen", "build", "test1", "--rows=4", "--out")
    generator = plan_recipe("test1", rows=4)
    parts = [part.model_copy(update={"params": {}}) for part in generator.plan.parts]
    plan = generator.plan.model_copy(update={"parts": parts, "geometry": []})
    build_dataset(replace(generator, plan=plan), open_store(old), 1, None, print)
    assert set(open_dataset(old).params()) == set(open_dataset(stored).params())
    expected = hash_files(old)
    (old / "signal/00000.h5").unlink()
    run(*build, old)
    assert hash_files(old) == expected
    run("datagen", "verify", old)
    assert "identical" in run("datagen", "rebuild", old, "--out", tmp_path / "again").stdout


def test_build_needs_no_physics_library_once_the_cache_is_filled(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDE_LIBRARIES)
    hidden = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    build = ("datagen", "build", "hlvk-train", "--rows=4", "--set=families=[phenomenological]")
    build += ("--set=parts={signal: 1, noise: 1}", "--set=classes=[noise, signal]", "--out")
    empty_cache = {**hidden, "CCSN_CACHE_DIR": tmp_path / "empty"}
    assert "needs pycbc, lalsuite" in run(*build, tmp_path / "none", env=empty_cache, ok=False).stderr
    run(*build, tmp_path / "with")
    run(*build, tmp_path / "without", env=hidden)
    assert_same_arrays(tmp_path / "with", tmp_path / "without")
    assert open_dataset(tmp_path / "with").manifest.id == open_dataset(tmp_path / "without").manifest.id
    assert "pycbc" not in open_dataset(tmp_path / "without").manifest.software


@pytest.mark.parametrize(("name", "duration_s"), [("test1", 0.25), ("test2", 0.25), ("test2", 1)])
def test_advice_for_a_short_row_works(name, duration_s, catalog_dir, run, tmp_path):
    build = ("datagen", "build", name, "--rows=2", f"--set=duration_s={duration_s}")
    message = run(*build, "--out", tmp_path / "short", ok=False).stderr
    advice = re.findall(r"(duration_s|keep_s) (?:from \S+ )?to at (?:least|most) ([\d.]*\d)", message)
    assert [key for key, _ in advice] == ["duration_s", "keep_s"][: 1 + (duration_s == 1)]
    for key, value in advice:
        run(*build, f"--set={key}={value}", "--out", tmp_path / key)


def test_rebuild_reports_whether_arrays_are_identical(reference, run, tmp_path):
    assert "identical" in run("datagen", "rebuild", reference, "--out", tmp_path / "again").stdout
    changed = shutil.copytree(reference, tmp_path / "changed")
    flip_bit(changed / "noise/00002.h5")
    recompute_hashes(changed)
    assert "in 1 of 40 shards" in run("datagen", "rebuild", changed, "--out", tmp_path / "other", ok=False).stderr


@pytest.fixture(scope="module")
def scheduler_address():
    scheduler_address = f"tcp://127.0.0.1:{find_free_port()}"
    with start_scheduler(scheduler_address):
        yield scheduler_address


def start_scheduler(address, **environment):
    flags = ("--no-dashboard", "--dashboard-address=127.0.0.1:0")
    return start_process("dask", "scheduler", "--host", address, *flags, env={**os.environ, **environment})


def test_scheduler_loss_is_one_message_and_build_resumes(run, out):
    address, build = f"tcp://127.0.0.1:{find_free_port()}", (*BUILD, "--rows=600", "--out", out)
    with (
        start_scheduler(address) as scheduler,
        start_worker(address),
        start_process(*build, "--scheduler", address, stderr=subprocess.PIPE) as process,
    ):
        wait_until(lambda: count_finished_shards(out))
        scheduler.kill()
        message = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert message.startswith(f"Error: The connection to the Dask scheduler at {address} was lost"), message
    assert message.count("\n") == 1, message
    assert "remaining of 600" in run(*build).stdout


def test_scheduler_without_the_package_is_one_message(run, out, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(ccsn_datagen=None, ccsn_signal=None)")
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with start_scheduler(address, PYTHONPATH=str(tmp_path)), start_worker(address):
        message = run(*BUILD, "--scheduler", address, "--out", out, ok=False).stderr
    assert f"scheduler at {address} cannot run ccsn-forge" in message


def start_worker(scheduler_address, **environment):
    flags = ("--host=127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0", "--nthreads=2")
    return start_process(
        "dask", "worker", scheduler_address, *flags, env={**os.environ, "CCSN_CATALOG_DIR": os.devnull, **environment}
    )


def test_workers_need_no_catalogue_and_build_survives_worker_loss(scheduler_address, catalog_dir, run, out, tmp_path):
    build = ("datagen", "build", "test2", "--rows=400", "--set=shard_rows=4")
    with (
        start_worker(scheduler_address) as first_worker,
        start_process(*build, "--scheduler", scheduler_address, "--out", out) as process,
    ):
        wait_until(lambda: count_finished_shards(out) >= 5)
        first_worker.kill()
        assert count_finished_shards(out) < 100
        with start_worker(scheduler_address):
            assert process.wait(timeout=120) == 0
    run(*build, "--out", tmp_path / "local")
    assert hash_files(out) == hash_files(tmp_path / "local")


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("import ccsn_schema; ccsn_schema.__version__ = '0.0.1'", "runs another version: ccsn-forge 0.0.1"),
        ("import sys; sys.modules['ccsn_datagen'] = None", "cannot run ccsn-forge"),
        (
            "from ccsn_schema.storage.local_store import LocalStore as S; S.read = lambda *a: None",
            "cannot reach the output",
        ),
    ],
)
def test_incompatible_worker_is_reported_before_generation(patch, message, scheduler_address, run, out, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(patch)
    search_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with start_worker(scheduler_address, PYTHONPATH=search_path):
        assert message in run(*BUILD, "--scheduler", scheduler_address, "--out", out, ok=False).stderr
    assert not count_finished_shards(out)


def test_info_describes_and_plots_dataset(reference, run, tmp_path):
    text = run("datagen", "info", reference, "--plot", tmp_path / "rows.png").stdout
    snrs = open_dataset(reference).params()["network_snr"][:120]
    assert "noise 120, signal 120" in text and f"{snrs.min():.4g} to {snrs.max():.5g}" in text
    assert json.loads((reference / "manifest.json").read_text())["id"] in text
    assert (tmp_path / "rows.png").read_bytes().startswith(b"\x89PNG")


def test_info_plot_needs_overwrite_to_replace_a_file(reference, run, tmp_path):
    (tmp_path / "thesis.pdf").write_text("thesis")
    command = ("datagen", "info", reference, "--plot", tmp_path / "thesis.pdf")
    assert "--overwrite" in run(*command, ok=False).stderr
    assert (tmp_path / "thesis.pdf").read_text() == "thesis"
    run(*command, "--overwrite")
    assert (tmp_path / "thesis.pdf").read_bytes().startswith(b"%PDF")
