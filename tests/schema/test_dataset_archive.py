"""Attribution, packed archives, xarray, and the reader as a package of its own."""

import importlib.metadata
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from packaging.requirements import Requirement

from ccsn_datagen.config.loader import load_registry
from ccsn_schema import CcsnError, open_dataset, verify_dataset
from ccsn_schema.dataset.archive import pack_dataset
from ccsn_schema.dataset.attribution import update_attribution
from ccsn_schema.format.manifest import Attribution, ParamSpec
from ccsn_schema.storage.local_store import LocalStore
from tests.support import flip_bit, hash_files, read_all_arrays, recompute_hashes
from tests.support.schema_data import make_plan, write_random_dataset

ROOT = Path(__file__).parents[2]
STORED_DATASET = ROOT / "tests/stored/format-1/dataset"
ATTRIBUTION = Attribution(
    authors=["Müller, Ada", "The <b>SN</b> group"], license="CC-BY-4.0", doi="10.5281/zenodo.1", citation="A: b (2026)"
)
RECIPES = """
datasets:
  cited:
    rows: 4
    authors: ["Müller, Ada", The <b>SN</b> group]
    license: cc-by-4.0
    doi: https://doi.org/10.5281/zenodo.1
    citation: "A: b (2026)"
  derived: {extends: cited}
"""


@pytest.fixture(scope="module")
def archive(run, tmp_path_factory):
    directory = shutil.copytree(STORED_DATASET, tmp_path_factory.mktemp("packed") / "data")
    options = [f"--author={author}" for author in ATTRIBUTION.authors]
    run("datagen", "annotate", directory, *options, "--license=cc-by-4.0", f"--citation={ATTRIBUTION.citation}")
    run("datagen", "annotate", directory, "--doi=doi:10.5281/zenodo.1")
    run("datagen", "pack", directory, "--out", directory.with_suffix(".zip"))
    return directory.with_suffix(".zip")


def test_annotation_changes_neither_shards_nor_ids(archive):
    directory = archive.with_suffix("")
    manifest, original = verify_dataset(directory).manifest, open_dataset(STORED_DATASET).manifest
    assert manifest == original.model_copy(update={"attribution": ATTRIBUTION})
    changed = {name for name, _ in hash_files(directory).items() ^ hash_files(STORED_DATASET).items()}
    assert changed == {"manifest.json", "README.md", "SHA256SUMS"} and not list(directory.glob(".*"))
    card = (directory / "README.md").read_text()
    assert "Müller, Ada; The &lt;b&gt;SN" in card and "10.5281/zenodo.1" in card


def test_recipe_attribution_is_outside_the_id_and_reaches_a_finished_dataset(run, tmp_path):
    (tmp_path / "recipes.yaml").write_text(RECIPES)
    build = ("datagen", "build", "cited", "--recipes=recipes.yaml", "--out=data")
    run(*build, *(f"--set={key}=null" for key in Attribution.model_fields), cwd=tmp_path)
    original = open_dataset(tmp_path / "data").manifest
    assert original.attribution == Attribution()
    run(*build, cwd=tmp_path)
    assert verify_dataset(tmp_path / "data").manifest == original.model_copy(update={"attribution": ATTRIBUTION})
    derived = load_registry(tmp_path / "recipes.yaml").resolve_recipe("derived").build_attribution()
    assert derived == ATTRIBUTION.model_copy(update={"doi": ""})


@pytest.mark.parametrize("write_count", range(4))
def test_interrupted_annotation_opens_and_can_be_repeated(write_count, monkeypatch, tmp_path):
    directory = shutil.copytree(STORED_DATASET, tmp_path / "data")
    recompute_hashes(directory, lambda manifest: manifest.update(future_key=1))
    store, remaining = LocalStore(directory), iter(range(write_count))
    monkeypatch.setattr(store, "write", lambda *a, **k: (next(remaining), LocalStore.write(store, *a, **k)))
    with pytest.raises(StopIteration):
        update_attribution(store, ATTRIBUTION)
    assert len(open_dataset(directory)) == 6
    update_attribution(LocalStore(directory), ATTRIBUTION)
    assert verify_dataset(directory).manifest.attribution == ATTRIBUTION
    assert json.loads((directory / "manifest.json").read_text())["future_key"] == 1
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=directory, check=True)


def test_annotation_keeps_an_edited_card(tmp_path):
    directory = shutil.copytree(STORED_DATASET, tmp_path / "data")
    (directory / "README.md").write_text("mine")
    with pytest.raises(CcsnError, match="is edited"):
        update_attribution(LocalStore(directory), ATTRIBUTION)
    assert (directory / "README.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("key", "value"), [("license", "free"), ("license", "MIT OR CC0-1.0"), ("doi", "zenodo.1"), ("authors", [", A"])]
)
def test_invalid_attribution_names_its_key(key, value):
    with pytest.raises(CcsnError, match=key):
        Attribution.from_user_input(**dict(Attribution()) | {key: value})


def test_unpacked_archive_has_valid_checksums_croissant_and_citation(archive, caplog, tmp_path):
    import mlcroissant

    shutil.unpack_archive(archive, tmp_path)
    directory = tmp_path / "test1"
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=directory, check=True)
    metadata = mlcroissant.Dataset(directory / "croissant.json").metadata
    assert not metadata.issues.errors and "not standard" not in caplog.text
    hashes = {file.content_url: file.sha256 for file in metadata.file_objects}
    assert hashes.items() <= hash_files(directory).items()
    assert {shard.path: shard.sha256 for _, shard in open_dataset(directory).shards}.items() <= hashes.items()
    assert metadata.url == "https://doi.org/10.5281/zenodo.1" and metadata.cite_as == ATTRIBUTION.citation
    citation = yaml.safe_load((directory / "CITATION.cff").read_text())
    assert citation["authors"] == [{"family-names": "Müller", "given-names": "Ada"}, {"name": "The <b>SN</b> group"}]
    assert (citation["type"], citation["license"], citation["doi"]) == ("dataset", "CC-BY-4.0", "10.5281/zenodo.1")


@pytest.mark.parametrize("container", ["hdf5", "zarr"])
def test_archive_is_read_in_place_and_repacks_to_the_same_bytes(container, monkeypatch, tmp_path):
    monkeypatch.setenv("CCSN_CACHE_DIR", str(tmp_path / "cache"))
    written = write_random_dataset(tmp_path / "data", make_plan(container, [3, 1], [2], name="../a b"))
    pack_dataset(open_dataset(tmp_path / "data"), tmp_path / "a.zip", str)
    np.testing.assert_equal(read_all_arrays(tmp_path / "a.zip"), written)
    data = pickle.loads(pickle.dumps(verify_dataset(tmp_path / "a.zip")))
    np.testing.assert_array_equal(data.read("signal", [2, 0]), written[0]["signal"][[2, 0]])
    pack_dataset(data, tmp_path / "b.zip", str)
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()
    assert not (tmp_path / "cache").exists()
    assert {name.partition("/")[0] for name in zipfile.ZipFile(tmp_path / "a.zip").namelist()} == {"___a_b"}


def test_commands_read_the_archive(archive, run, tmp_path):
    assert "CC-BY-4.0" in run("datagen", "info", archive).stdout
    run("datagen", "convert", archive, "--format=zarr", "--out", tmp_path / "zarr")
    assert open_dataset(tmp_path / "zarr").manifest.attribution == ATTRIBUTION
    # The stored dataset comes from other library versions, which round differently.
    difference = run("datagen", "rebuild", tmp_path / "zarr", "--out", tmp_path / "again", ok=False).stderr
    assert float(re.search(r"by at most (\S+)", difference)[1]) < 2e-5
    assert "identical" in run("datagen", "rebuild", tmp_path / "again", "--out", tmp_path / "third").stdout
    run("train", "score", "energy", "--shards", archive, "--out", tmp_path / "scores.h5")
    assert "read-only" in run("datagen", "annotate", archive, "--license=MIT", ok=False).stderr
    assert "--overwrite" in run("datagen", "pack", STORED_DATASET, "--out", archive, ok=False).stderr


def test_corrupt_input_or_archive_is_an_error(archive, tmp_path):
    path = Path(shutil.copy(archive, tmp_path))
    flip_bit(path, zipfile.ZipFile(path).getinfo("test1/noise/00000.h5").header_offset + 9000)
    with pytest.raises(CcsnError, match=r"noise/00000.h5 is damaged"):
        verify_dataset(path)
    with pytest.raises(CcsnError, match=r"noise/00000.h5 is missing or damaged"):
        pack_dataset(open_dataset(path), tmp_path / "repacked.zip", str)
    assert list(tmp_path.iterdir()) == [path]
    os.truncate(path, 50_000)
    with pytest.raises(CcsnError, match="nor a complete zip archive"):
        open_dataset(path)


def test_zarr_shard_opens_in_xarray_with_named_dimensions(tmp_path):
    import xarray

    params = ({"detector_snr": ParamSpec(axes=("detectors",))}, {})
    written = write_random_dataset(tmp_path, make_plan("zarr", [3], [2], params=params))
    shard = xarray.open_datatree(tmp_path / "signal/00000.zarr", engine="zarr", consolidated=False)
    assert shard["strain"].dims == ("row", "detector", "sample")
    assert shard["params/detector_snr"].dims == ("row", "detector")
    for name, values in written[0].items():
        np.testing.assert_array_equal(shard[name].values, values, strict=True)


def link_requirements(requirements, site_directory):
    """Link the installed files of `requirements` and their dependencies into `site_directory`. Return their size."""
    size_bytes = 0
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            distribution = importlib.metadata.distribution(requirement.name)
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (site_directory / name).exists():
                    (site_directory / name).symlink_to(distribution.locate_file(name))
                    size_bytes += sum(file.size or 0 for file in distribution.files if file.parts[0] == name)
            size_bytes += link_requirements(distribution.requires or [], site_directory)
    return size_bytes


def test_reader_wheel_alone_verifies_and_reads_an_archive(archive, run, tmp_path):
    run("hatchling", "build", "--target=wheel", "--directory", tmp_path, cwd=ROOT / "schema")
    site_directory = tmp_path / "site"
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site_directory, "zip")
    (distribution,) = importlib.metadata.distributions(path=[str(site_directory)])
    assert link_requirements(distribution.requires, site_directory) < 200e6
    script = f"""
import pkgutil, sys
sys.path.insert(0, {str(site_directory)!r})
import ccsn_schema
for module in pkgutil.walk_packages(ccsn_schema.__path__, "ccsn_schema."):
    __import__(module.name)
print(ccsn_schema.verify_dataset({str(archive)!r}).read("strain", [0, 5]).shape)
"""
    assert run(Path(sys.executable).name, "-ISc", script).stdout == "(2, 3, 768)\n"
