"""A corrupt or malformed dataset raises an error that names the cause."""

import json
import os
import shutil

import h5py
import numpy as np
import pytest

from ccsn_schema import CcsnError
from tests.support import flip_bit, read_all_arrays, recompute_hashes

H5, ZARR = "noise/00001.h5", "noise/00001.zarr"
CHUNK = f"{ZARR}/strain/c/0/0/0"
SHAPE = (4, 3, 6144)


@pytest.fixture(scope="module")
def originals(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid")
    for container in ("hdf5", "zarr"):
        run(
            "datagen",
            "build",
            "test1",
            "--rows=16",
            "--set=shard_rows=4",
            "--format",
            container,
            "--out",
            directory / container,
        )
    return directory


def replace_strain(make):
    def modify(directory):
        external_path = directory.parent / "secret.h5"
        with h5py.File(external_path, "w") as file:
            file["strain"] = np.ones(SHAPE, "f4")
        with h5py.File(directory / H5, "a") as file:
            del file["strain"]
            make(file, str(external_path))
        recompute_hashes(directory)

    return modify


def create_virtual_strain(file, external_path):
    plan = h5py.VirtualLayout(SHAPE, "f4")
    plan[:] = h5py.VirtualSource(external_path, "strain", SHAPE)
    file.create_virtual_dataset("strain", plan)


def link_outside(name):
    def modify(directory):
        (directory / name).symlink_to(shutil.move(directory / name, directory.parent / "outside"))

    return modify


def edit_shard(**changes):
    return lambda directory: recompute_hashes(
        directory, lambda manifest: manifest["parts"][1]["shards"][1].update(changes)
    )


def edit_manifest(**changes):
    return lambda directory: recompute_hashes(directory, lambda manifest: manifest.update(changes))


def edit_zarr(**changes):
    def modify(directory):
        path = directory / ZARR / "strain/zarr.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        recompute_hashes(directory)

    return modify


def edit_sample_rate(directory):
    path = directory / "manifest.json"
    path.write_text(path.read_text().replace('"sample_rate_hz": 4096', '"sample_rate_hz": 4097', 1))


CASES = {
    "a flipped bit": ("hdf5", lambda d: flip_bit(d / H5), f"{H5} is damaged"),
    "a flipped bit in a chunk": ("zarr", lambda d: flip_bit(d / CHUNK), f"{ZARR} is damaged"),
    "a flipped bit in the manifest": ("hdf5", edit_sample_rate, "manifest.json is"),
    "a truncated file": ("hdf5", lambda d: os.truncate(d / H5, 100_000), f"{H5} is damaged"),
    "a missing shard": ("hdf5", lambda d: (d / H5).unlink(), f"{H5} is missing"),
    "a missing chunk": ("zarr", lambda d: (d / CHUNK).unlink(), f"{ZARR} is missing its file strain/c/0/0/0"),
    "a short chunk with its hash": ("zarr", lambda d: (os.truncate(d / CHUNK, 999), recompute_hashes(d)), "truncated"),
    "a truncated manifest": ("hdf5", lambda d: os.truncate(d / "manifest.json", 500), "not valid JSON"),
    "a huge manifest": ("hdf5", lambda d: os.truncate(d / "manifest.json", 2**30), "larger than its limit"),
    "a deep manifest": ("hdf5", lambda d: (d / "manifest.json").write_text("[" * 10**5), "not valid JSON"),
    "an unfinished build": ("hdf5", lambda d: (d / "manifest.json").rename(d / "build.json"), "unfinished"),
    "no manifest": ("hdf5", lambda d: (d / "manifest.json").unlink(), "not a dataset"),
    "a newer version": ("hdf5", edit_manifest(format_version=3), "Upgrade ccsn-forge"),
    "a parent directory path": ("hdf5", edit_shard(path="../secret.h5"), "outside the dataset"),
    "an absolute path": ("hdf5", edit_shard(path="/tmp/secret.h5"), "outside the dataset"),
    "a URL for a path": ("hdf5", edit_shard(path="a::file://secret.h5"), "outside the dataset"),
    "a shard listed twice": ("hdf5", edit_shard(path="noise/00000.h5"), "listed 2 times"),
    "a linked shard": ("hdf5", link_outside(H5), "leads outside"),
    "a linked chunk": ("zarr", link_outside(CHUNK), "leads outside"),
    "a huge declared array": ("hdf5", edit_shard(rows=10**7), "over the limit"),
    "a wrong row count": ("hdf5", edit_shard(rows=5), "shape"),
    "a wrong shape": ("zarr", edit_zarr(shape=[4, 6144, 3]), "shape"),
    "a codec": ("zarr", edit_zarr(codecs=[{"name": "numcodecs.pickle"}]), "codecs"),
    "a wrong type": ("hdf5", replace_strain(lambda f, _: f.update(strain=np.ones(SHAPE))), "type <f8"),
    "an unwritten array": ("hdf5", replace_strain(lambda f, _: f.create_dataset("strain", SHAPE, "f4")), "unwritten"),
    "an external link": ("hdf5", replace_strain(lambda f, s: f.update(strain=h5py.ExternalLink(s, "strain"))), "link"),
    "a virtual dataset": ("hdf5", replace_strain(create_virtual_strain), "virtual"),
    "external storage": (
        "hdf5",
        replace_strain(lambda f, external_path: f.create_dataset("strain", SHAPE, "f4", external=external_path)),
        "external storage",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_reader_and_verify_reject_invalid_dataset(case, originals, run, tmp_path):
    container, corrupt, message = CASES[case]
    directory = shutil.copytree(originals / container, tmp_path / "data")
    corrupt(directory)
    with pytest.raises(CcsnError, match=message):
        read_all_arrays(directory)
    assert message in run("datagen", "verify", directory, ok=False).stderr


def test_verify_lists_exactly_the_corrupt_shards(originals, run, tmp_path):
    directory = shutil.copytree(originals / "hdf5", tmp_path / "data")
    assert "16 rows" in run("datagen", "verify", directory).stdout
    with h5py.File(directory / "signal/00000.h5", "a") as file:
        file["signal"][3, 2, 6000] = np.nan
    recompute_hashes(directory)
    flip_bit(directory / H5)
    lines = run("datagen", "verify", directory, ok=False).stderr.splitlines()[1:]
    assert len(lines) == 2 and "signal/00000.h5: 'signal' holds NaN" in lines[0] and H5 in lines[1]


@pytest.mark.parametrize("command", [["run", "--model=cnn", "--epochs=1"], ["score", "energy"]])
def test_training_and_scoring_verify_hashes(command, originals, run, tmp_path):
    directory = shutil.copytree(originals / "hdf5", tmp_path / "data")
    flip_bit(directory / H5)
    assert (
        f"{H5} is damaged" in run("train", *command, "--shards", directory, "--out", tmp_path / "out", ok=False).stderr
    )
