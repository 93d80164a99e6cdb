"""Downloads, from a loopback server only, and the cache of prepared arrays."""

import hashlib

import numpy as np
import pytest

from ccsn_datagen.catalogs import load, store
from ccsn_datagen.utils.cache import load_cached_arrays
from ccsn_schema.utils.errors import CcsnError
from tests.support import serve_http

CONTENT = {"a.dat": b"first", "b.dat": b"second"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of a server for tmp_path/served, with the catalogue directory at tmp_path/catalogs."""
    (tmp_path / "served").mkdir()
    monkeypatch.setenv("CCSN_CATALOG_DIR", str(tmp_path / "catalogs"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("CCSN_CATALOG_MIRROR", raising=False)
    with serve_http(tmp_path / "served") as (address, _):
        yield address


@pytest.fixture
def directory(server, tmp_path, monkeypatch):
    """The directory of a family whose pinned files are CONTENT."""
    pinned = ""
    for name, content in CONTENT.items():
        (tmp_path / "served" / name).write_bytes(content)
        pinned += f"kuroda2016/{name}\t{hashlib.sha256(content).hexdigest()}\t{server}/{name}\n"
    (tmp_path / "pinned.tsv").write_text(pinned)
    monkeypatch.setattr(store, "PINNED_FILES_PATH", tmp_path / "pinned.tsv")
    return tmp_path / "catalogs" / "kuroda2016"


def test_files_are_downloaded_once_and_other_files_are_ignored(directory, tmp_path):
    assert {path.name: path.read_bytes() for path in store.fetch_family_files("kuroda2016", {})} == CONTENT
    (tmp_path / "served" / "a.dat").unlink()
    (directory / "other.dat").write_text("0 1 2")
    assert [path.name for path in store.fetch_family_files("kuroda2016", {})] == list(CONTENT)
    assert (directory / "a.dat").stat().st_mode == (directory / "other.dat").stat().st_mode


def test_download_with_wrong_hash_is_discarded(directory, tmp_path):
    (tmp_path / "served" / "b.dat").write_text("something else")
    with pytest.raises(CcsnError, match=r"needs b\.dat in .*not the published"):
        store.fetch_family_files("kuroda2016", {})
    assert [path.name for path in directory.iterdir()] == ["a.dat"]


def test_modified_file_is_rejected_and_preserved(directory):
    store.fetch_family_files("kuroda2016", {})
    (directory / "a.dat").write_text("edited")
    with pytest.raises(CcsnError, match=r"a\.dat has sha256"):
        store.fetch_family_files("kuroda2016", {})
    assert (directory / "a.dat").read_text() == "edited"


def test_failed_fetch_names_files_and_directory(server, tmp_path, run):
    message = run("datagen", "catalog", "fetch", "kuroda2016", ok=False, env={"CCSN_CATALOG_MIRROR": server}).stderr
    assert f"KURODA_SFHX_H_resampled.dat, KURODA_TM1_H_resampled.dat in {tmp_path}/catalogs/kuroda2016" in message


def test_dropped_connections_are_retried(catalog_dir, server, tmp_path, run):
    with serve_http(catalog_dir, drop_every=2) as (mirror, requests):
        output = run("datagen", "catalog", "fetch", "andresen2019", env={"CCSN_CATALOG_MIRROR": mirror}).stdout
    assert "6 files" in output and len(requests) == 11


def test_fetch_from_a_mirror(catalog_dir, server, tmp_path, run):
    (tmp_path / "served" / "kuroda2016").symlink_to(catalog_dir.absolute() / "kuroda2016")
    assert "2 files" in run("datagen", "catalog", "fetch", "kuroda2016", env={"CCSN_CATALOG_MIRROR": server}).stdout


def test_cache_revision_invalidates_prepared_families(catalog_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("CCSN_CACHE_DIR", str(tmp_path))
    entry_counts = []
    for revision in (1, 1, 2):
        monkeypatch.setattr(load, "CACHE_REVISION", revision)
        load.load_family("mueller2012", {}, load.CropSettings(4096, 1, 0.1, 0.1))
        entry_counts.append(len(list(tmp_path.rglob("*.npz"))))
    assert entry_counts == [1, 1, 2]


def test_cache_tolerates_corruption_and_unwritable_directory(tmp_path, monkeypatch):
    calls = []

    def fetch(key="key"):
        arrays = load_cached_arrays(key, lambda: calls.append(key) or {"a": np.arange(50.0), "b": np.eye(2)})
        assert list(arrays) == ["a", "b"] and (arrays["a"] == np.arange(50)).all() and (arrays["b"] == np.eye(2)).all()

    monkeypatch.setenv("CCSN_CACHE_DIR", str(tmp_path))
    fetch(), fetch()
    (entry,) = tmp_path.rglob("*.npz")
    fetch("other")
    assert calls == ["key", "other"]
    intact = entry.read_bytes()
    for at in range(0, len(intact), 23):
        for corrupt in (intact[:at], intact[:at] + bytes([intact[at] ^ 1]) + intact[at + 1 :]):
            entry.write_bytes(corrupt)
            fetch()
    monkeypatch.setenv("CCSN_CACHE_DIR", str(entry))
    fetch()
