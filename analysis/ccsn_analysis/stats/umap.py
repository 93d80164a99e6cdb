"""UMAP (McInnes, Healy and Melville 2018, arXiv:1802.03426) for about a thousand points.

This is the paper's algorithm with umap-learn's defaults, exact neighbours, and the updates of each epoch applied
together. umap-learn's just-in-time compilation takes longer than a whole report: see `benchmarks.report`, case `umap`.
"""

import numpy as np
from scipy import linalg

from ccsn_analysis.stats.estimate import Array

_NEIGHBOUR_COUNT = 15
_EPOCH_COUNT = 300
_NEGATIVE_SAMPLE_COUNT = 5
A, B = 1.577, 0.8951
"""1 / (1 + A d^2B) is the membership at distance d for min_dist 0.1 (definition 11)."""


def compute_fuzzy_graph(points: Array) -> Array:
    """Return the symmetric membership strengths [n, n] of points [n, features] (algorithms 2 and 3)."""
    centred = points.astype(float) - points.mean(axis=0)
    gram = centred @ centred.T
    distance = np.sqrt(np.maximum(np.add.outer(np.diag(gram), np.diag(gram)) - 2 * gram, 0))
    np.fill_diagonal(distance, np.inf)
    neighbour_count = min(_NEIGHBOUR_COUNT, len(points)) - 1
    neighbours = np.argsort(distance, axis=1)[:, :neighbour_count]
    gap = np.take_along_axis(distance, neighbours, axis=1)
    gap -= gap[:, :1]
    gap /= gap[:, -1:] + 1e-300
    log_sigma, step = np.zeros((len(points), 1)), 8.0
    for _ in range(30):
        strength = np.exp(-gap / np.exp(log_sigma))
        log_sigma -= step * np.sign(strength.sum(axis=1, keepdims=True) - np.log2(neighbour_count + 1))
        step /= 2
    graph = np.zeros_like(distance)
    np.put_along_axis(graph, neighbours, strength, axis=1)
    return np.asarray(graph + graph.T - graph * graph.T)


def _compute_spectral_layout(graph: Array) -> Array:
    """Algorithm 4; a weak edge between all points keeps separate clusters at finite distances."""
    regularized = graph + 0.05 / len(graph)
    scale = regularized.sum(axis=1) ** -0.5
    _, vectors = linalg.eigh(regularized * np.outer(scale, scale), subset_by_index=(len(graph) - 3, len(graph) - 2))
    return np.asarray(10 * (vectors - vectors.min(axis=0)) / np.ptp(vectors, axis=0))


def compute_umap(points: Array, rng: np.random.Generator) -> Array:
    """Embed points [n, features] in the plane, [n, 2] (algorithm 5)."""
    graph = compute_fuzzy_graph(points)
    heads, tails = np.nonzero(graph)
    strength = graph[heads, tails]
    layout = _compute_spectral_layout(graph) + rng.normal(scale=0.1, size=(len(points), 2))
    x, y = layout.T.astype(np.float32)
    for epoch in range(_EPOCH_COUNT):
        is_sampled = rng.random(len(strength)) < strength
        head, tail = heads[is_sampled], tails[is_sampled]
        repelled = np.repeat(head, _NEGATIVE_SAMPLE_COUNT)
        source = np.concatenate([head, tail, repelled])
        target = np.concatenate([tail, head, rng.integers(len(points), size=len(repelled))])
        dx, dy = x[source] - x[target], y[source] - y[target]
        squared = dx * dx + dy * dy + np.float32(1e-12)
        kernel = A * squared**B
        attraction_count = 2 * len(head)
        force = np.concatenate(
            [-kernel[:attraction_count] / squared[:attraction_count], 1 / (squared[attraction_count:] + 1e-3)]
        )
        force *= 2 * B / (1 + kernel)
        learning_rate = 0.5 * (1 - epoch / _EPOCH_COUNT)
        for position, offset in ((x, dx), (y, dy)):
            position += learning_rate * np.clip(np.bincount(source, np.clip(force * offset, -4, 4), len(points)), -4, 4)
    return np.stack([x, y], axis=1)
