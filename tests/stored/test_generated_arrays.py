"""Built-in recipes keep their ids and arrays."""

import numpy as np
import pytest

from ccsn_schema import open_dataset
from tests.stored.expected import load_expected

ROW_COUNTS = {
    "train": 6, "test1": 4, "test2": 60, "test3": 4, "range": 20, "coherent": 100, "sensitivity": 128,
    "hlvk-train": 30, "hlvk-balanced": 6, "hlvk-test": 14, "hlvk-heldout": 12, "hlvk-unseen": 6, "spectrograms": 3,
}  # fmt: skip
PARAMS = ("label", "source", "network_snr", "distance_kpc", "ra", "dec", "psi", "inclination", "start_s")


@pytest.fixture(scope="module")
def datasets(run, catalog_dir, tmp_path_factory):
    directory = tmp_path_factory.mktemp("recipes")
    for name, row_count in ROW_COUNTS.items():
        run("datagen", "build", name, f"--rows={row_count}", "--workers=1", "--out", directory / name)
    return {name: open_dataset(directory / name) for name in ROW_COUNTS}


def compute_fingerprint(values):
    """The norm of `values`, and its normalized projection on a fixed pseudo-random vector."""
    values = np.nan_to_num(values.astype(np.float64), nan=-1).ravel()
    norm = np.linalg.norm(values)
    return [float(norm), float(values @ np.random.RandomState(0).randn(len(values)) / max(norm, 1e-30))]


def test_builtin_recipes_keep_ids_and_arrays(datasets):
    for name, data in datasets.items():
        assert data.manifest.id == load_expected("dataset-ids", name, data.manifest.id), name
        params = data.params()
        arrays = {f"params/{key}": params[key] for key in PARAMS}
        for part in data.manifest.parts:
            arrays |= {f"{part.name}/{array}": data.read(array, data.rows([part.name])) for array in part.arrays}
        actual = {key: compute_fingerprint(values) for key, values in arrays.items()}
        for key, (norm, projection) in load_expected("dataset-arrays", name, actual).items():
            assert actual[key][0] == pytest.approx(norm, rel=1e-5), (name, key)
            assert actual[key][1] == pytest.approx(projection, abs=1e-3), (name, key)

    test2 = datasets["test2"]
    drawn_families = {test2.manifest.sources[index].family for index in test2.params()["source"] if index >= 0}
    assert len(drawn_families) == 6
