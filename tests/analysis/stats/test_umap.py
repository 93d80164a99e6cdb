"""The NumPy UMAP against umap-learn."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.manifold import trustworthiness

from ccsn_analysis.stats.umap import A, B, compute_fuzzy_graph, compute_umap

REFERENCE = """
import sys
import numpy as np
from umap.umap_ import find_ab_params, fuzzy_simplicial_set
from sklearn.neighbors import NearestNeighbors

points = np.load(sys.argv[1])
distances, neighbours = NearestNeighbors(n_neighbors=15, algorithm="kd_tree").fit(points).kneighbors(points)
graph = fuzzy_simplicial_set(points, 15, None, "euclidean", knn_indices=neighbours, knn_dists=distances)[0]
np.savez(sys.argv[2], graph=graph.toarray(), curve=find_ab_params(1.0, 0.1))
"""


def test_graph_and_curve_match_umap_learn(tmp_path):
    points = np.random.default_rng(0).normal(size=(120, 8))
    np.save(tmp_path / "points.npy", points)
    command = [sys.executable, "-c", REFERENCE, tmp_path / "points.npy", tmp_path / "reference.npz"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    reference = np.load(tmp_path / "reference.npz")
    np.testing.assert_allclose(compute_fuzzy_graph(points), reference["graph"], atol=1e-3)
    assert reference["curve"] == pytest.approx((A, B), abs=1e-3)


def test_layout_preserves_neighbours_and_clusters():
    random = np.random.default_rng(0)
    cluster = np.arange(600) % 4
    points = 12 * np.eye(4, 20)[cluster] + random.normal(size=(600, 2)) @ random.normal(size=(2, 20)) / 4
    layout = compute_umap(points, random)
    centres = np.array([layout[cluster == each].mean(axis=0) for each in range(4)])
    assert np.array_equal(np.linalg.norm(layout[:, None] - centres, axis=2).argmin(axis=1), cluster)
    assert trustworthiness(points, layout, n_neighbors=10) > 0.98


def test_identical_points_give_finite_layout():
    assert np.isfinite(compute_umap(np.ones((30, 4)), np.random.default_rng(0))).all()
