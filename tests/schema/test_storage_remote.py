"""Datasets behind URLs, served on loopback."""

import shutil

import numpy as np
import pytest

from ccsn_schema import CcsnError, open_dataset
from ccsn_schema.storage.fsspec_store import FsspecStore
from tests.support import (
    flip_bit,
    read_all_arrays,
    serve_http,
)
from tests.support.servers.s3 import serve_s3

BUILD = ("datagen", "build", "test1", "--rows=96", "--set=shard_rows=16")
TRAIN = ("train", "run", "--model=cnn", "--epochs=1", "--batch-size=8")


@pytest.fixture(scope="module")
def datasets(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    for container in ("hdf5", "zarr"):
        run(*BUILD, "--format", container, "--out", directory / container)
    return directory


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CCSN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/shards"


def read_weights(run_directory):
    return (run_directory / "model.safetensors").read_bytes()


@pytest.mark.parametrize(("container", "drop_every"), [("hdf5", 3), ("zarr", 17)])
def test_dropped_connections_are_retried(container, drop_every, datasets):
    with serve_http(datasets, drop_every) as (url, requests):
        np.testing.assert_equal(read_all_arrays(f"{url}/{container}"), read_all_arrays(datasets / container))
    dropped = range(drop_every - 1, len(requests) - 1, drop_every)
    assert len(dropped) >= 2 and all(requests[index + 1] == requests[index] for index in dropped)


def test_shard_cache_is_reused_repaired_and_size_limited(datasets, cache, monkeypatch):
    expected = read_all_arrays(datasets / "hdf5")
    with serve_http(datasets) as (url, requests):
        read_all_arrays(f"{url}/hdf5")
        requests.clear()
        flip_bit(next(cache.glob("*/noise/00001.h5")))
        np.testing.assert_equal(read_all_arrays(f"{url}/hdf5"), expected)
        assert {path for path in requests if path.endswith(".h5")} == {"/hdf5/noise/00001.h5"}

        shutil.rmtree(cache)
        monkeypatch.setenv("CCSN_CACHE_GB", "0.005")
        remote, local = open_dataset(f"{url}/hdf5"), open_dataset(datasets / "hdf5")
        for actual, expected_batch in zip(
            remote.batches(12, shuffle=True), local.batches(12, shuffle=True), strict=True
        ):
            np.testing.assert_equal(actual, expected_batch)
        assert sum(path.stat().st_size for path in cache.rglob("*.h5")) < 5.1e6


def test_verify_bypasses_the_shard_cache(datasets, run, tmp_path):
    served = shutil.copytree(datasets / "hdf5", tmp_path / "served/data")
    with serve_http(served.parent) as (url, _):
        read_all_arrays(f"{url}/data")
        flip_bit(served / "noise/00000.h5")
        (served / "noise/00001.h5").unlink()
        message = run("datagen", "verify", f"{url}/data", ok=False).stderr
        assert "00000.h5 is damaged" in message and "00001.h5 is missing" in message
        with pytest.raises(CcsnError, match="not a dataset"):
            open_dataset(f"{url}/elsewhere")
        assert "read-only" in run(*BUILD, "--out", f"{url}/new", ok=False).stderr


@pytest.fixture
def s3(tmp_path):
    with serve_s3(tmp_path / "s3") as filesystem:
        yield filesystem


def test_removal_does_not_expand_wildcards_in_the_url():
    stores = [FsspecStore(f"memory://wildcards/{name}", {}) for name in ("run1", "run[1]")]
    for store in stores:
        store.write("build.json", [b"{}"])
    stores[1].remove(["build.json", "absent.json"])
    assert [store.read("build.json", 100) for store in stores] == [b"{}", None]


def test_s3_supports_build_repair_conversion_and_training(s3, datasets, run, tmp_path):
    run(*BUILD, "--out", "s3://bucket/a", "--workers=2")
    run("datagen", "convert", "s3://bucket/a", "--format=zarr", "--out=s3://bucket/z")
    s3.pipe("bucket/a/noise/00001.h5", b"damaged")
    assert run(*BUILD, "--out", "s3://bucket/a").stderr.count("is missing or damaged") == 1
    assert "another seed" in run(*BUILD, "--seed=1", "--out", "s3://bucket/a", ok=False).stderr
    assert "96 rows" in run("datagen", "verify", "s3://bucket/z").stdout
    s3.invalidate_cache()
    objects = s3.find("bucket/a")  # not `ls`: SeaweedFS lists an emptied prefix for a while
    assert {name.split("/")[2] for name in objects} == {"README.md", "SHA256SUMS", "manifest.json", "noise", "signal"}
    run(*TRAIN, "--shards", "s3://bucket/a", "--out", tmp_path / "remote")
    run(*TRAIN, "--shards", datasets / "hdf5", "--out", tmp_path / "local")
    assert read_weights(tmp_path / "remote") == read_weights(tmp_path / "local")
