"""Summaries of a model's embeddings: two-dimensional projections, and similarity between families."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ccsn_analysis.inputs.score_table import ScoreTable
from ccsn_analysis.stats.estimate import Array
from ccsn_analysis.stats.umap import compute_umap
from ccsn_schema.format import constants

MAX_PROJECTED_ROWS = 900
_MIN_EMBEDDED_ROWS = 20


@dataclass(frozen=True)
class Projection:
    """`points` is [n, 2], and each of `columns` is [n]."""

    points: Array
    columns: dict[str, Array]

    def to_records(self) -> list[dict[str, object]]:
        columns = self.columns | {"x": self.points[:, 0], "y": self.points[:, 1]}
        return [{name: values[index].item() for name, values in columns.items()} for index in range(len(self.points))]


@dataclass(frozen=True)
class SimilarityMatrix:
    """The mean cosine similarity [n, n] of groups in order of class, with each group's name and class index."""

    names: list[str]
    labels: Array
    values: Array


def _sample_stratified(groups: Array) -> Array:
    """Return the indices of a seeded sample with an equal quota for each value in `groups`."""
    values, random = np.unique(groups), np.random.default_rng(0)
    quota = MAX_PROJECTED_ROWS // len(values)
    return np.concatenate([random.permutation(np.flatnonzero(groups == value))[:quota] for value in values])


def _get_classifier_embeddings(table: ScoreTable) -> tuple[Array, Array] | None:
    """Return the rows and features of noise and the nearest signals, if there are several signal classes.

    Signals at larger fixed distances are omitted, because no model can distinguish them from noise.
    """
    if not (table.embeddings and table.has_multiple_signal_classes):
        return None
    rows, features = table.get_sampled_array(table.embeddings, "embedding")
    is_kept = np.isin(rows, np.r_[table.noise.rows, table.nearest_signals[1]])
    return (rows[is_kept], features[is_kept].astype(float)) if is_kept.sum() >= _MIN_EMBEDDED_ROWS else None


def compute_similarity_matrix(table: ScoreTable) -> SimilarityMatrix | None:
    """Average over pairs of distinct rows, for each pair of (class, family) groups."""
    if not (embeddings := _get_classifier_embeddings(table)):
        return None
    rows, features = embeddings
    pairs = np.column_stack([table["label"][rows], table["family"][rows]])
    groups, group_indices = np.unique(pairs, axis=0, return_inverse=True)
    unit_vectors = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)
    membership = group_indices == np.arange(len(groups))[:, None]
    sums, sizes = membership @ unit_vectors, membership.sum(axis=1)
    totals = sums @ sums.T - np.diag(membership @ np.square(unit_vectors).sum(axis=1))
    pair_counts = np.outer(sizes, sizes) - np.diag(sizes)
    names = [
        constants.NOISE if table.manifest.classes[label] == constants.NOISE else table.family_names[family]
        for label, family in groups
    ]
    return SimilarityMatrix(names, groups[:, 0], totals / np.where(pair_counts, pair_counts, np.nan))


def compute_tsne_projection(table: ScoreTable) -> Projection | None:
    """Project a classifier's embeddings. The columns are `class` and `key`."""
    if not (embeddings := _get_classifier_embeddings(table)):
        return None
    from sklearn.manifold import TSNE  # The import takes over a second, and most reports do not need it.

    rows, features = embeddings
    sample = _sample_stratified(table["label"][rows])
    tsne = TSNE(perplexity=min(30, (len(sample) - 1) / 3), max_iter=500, init="random", random_state=0)
    classes = np.array(table.manifest.classes)[table["label"][rows[sample]]]
    return Projection(tsne.fit_transform(features[sample]), {"class": classes, "key": table["key"][rows[sample]]})


def compute_umap_projection(tables: Sequence[ScoreTable]) -> Projection | None:
    """Project one model's embeddings from every dataset with one signal class.

    The columns are `dataset`, `key`, `kind` (noise, signal, or glitch and its detector) and `network_snr`.
    """
    parts = [_get_umap_columns(table) for table in tables if table.embeddings and not table.has_multiple_signal_classes]
    if not parts:
        return None
    parts = [part for part in parts if part["features"].shape[1] == parts[0]["features"].shape[1]]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    features, labels = columns.pop("features"), columns.pop("label")
    _, distinct = np.unique(columns["key"], return_index=True)
    if len(distinct) < _MIN_EMBEDDED_ROWS:
        return None
    sample = distinct[_sample_stratified(labels[distinct])]
    points = compute_umap(features[sample], np.random.default_rng(0))
    return Projection(points, {name: values[sample] for name, values in columns.items()})


def _get_umap_columns(table: ScoreTable) -> dict[str, Array]:
    rows, features = table.get_sampled_array(table.embeddings, "embedding")
    label = np.array(table.manifest.classes)[table["label"][rows]]
    glitch_kinds = [*(f"glitch in {name}" for name in table.manifest.detectors), constants.GLITCH]
    glitch_kind = np.take(glitch_kinds, table["glitch_detector"][rows], mode="wrap")
    return {
        "features": features,
        "label": label,
        "dataset": np.full(len(rows), table.dataset),
        "key": table["key"][rows],
        "kind": np.select([label == constants.GLITCH, label == constants.NOISE], [glitch_kind, label], "signal"),
        "network_snr": table["network_snr"][rows],
    }
