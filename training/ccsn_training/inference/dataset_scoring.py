"""Scoring of every row of a dataset into a score file."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccsn_schema import Dataset, read_scores, write_scores
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.console import show_progress
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.output_paths import check_output_directory
from ccsn_training import hardware
from ccsn_training.data.pools import Rows
from ccsn_training.inference.loading import check_dataset
from ccsn_training.inference.noise_check import NoiseCheck
from ccsn_training.inference.row_reader import RowReader
from ccsn_training.inference.scorer import Detector
from ccsn_training.runs.directory import resolve_local_path
from ccsn_training.runs.overlap import mark_seen_simulations, mark_training_rows
from ccsn_training.runs.record import TrainedOn
from ccsn_training.spec import DataSpec

EMBEDDED_ROWS = 3000
EXAMPLES_PER_CLASS = 2
EXAMPLE_SNR = 100
NOISE_CHECK_SAMPLES = 5_000_000
"""The noise level is measured on the first noise rows that together hold this many samples."""

type Columns = dict[str, NDArray[Any]]

log = logging.getLogger(__name__)


def score_dataset(detector: Detector, data: Dataset, out: Path, overwrite: bool = False) -> None:
    """Write the score file of `data` to `out`, with the optional arrays that the report's figures need."""
    out, manifest = resolve_local_path(out), data.manifest
    check_dataset(detector.model, manifest)
    if _is_already_scored(detector, data, out, overwrite):
        log.info("%s already holds these scores.", out)
        return
    check_output_directory(out.parent)
    if manifest.band_hz and not detector.spec.band_hz:
        log.warning("run.json records no band or noise curves, so they cannot be compared with the dataset's.")
    reader = RowReader(data, detector)
    with hardware.use_torch_settings(detector.device):
        _check_noise_rows(reader)
        params, extras = _score_rows(reader)
        extras |= _compute_examples(reader, params)
    score, class_scores = extras.pop("score"), extras.pop("class_scores", None)
    if class_scores is not None and set(manifest.classes) <= set(detector.spec.classes):
        extras["class_scores"] = class_scores[:, [detector.spec.classes.index(name) for name in manifest.classes]]
    if detector.run:
        extras |= _mark_overlap(detector.run.trained_on, reader, params)
    out.parent.mkdir(parents=True, exist_ok=True)
    overwrite = overwrite or _is_already_scored(detector, data, out, overwrite)  # by a concurrent process
    write_scores(out, manifest, score, detector.identity, params=params, overwrite=overwrite, **extras)


def _is_already_scored(detector: Detector, data: Dataset, out: Path, overwrite: bool) -> bool:
    """Return whether `out` holds exactly these scores. Any other content is refused unless `overwrite` is set."""
    if out.is_dir():
        raise CcsnError(f"{out} is a directory. Pass a file name to --out, such as {out / 'scores.h5'}.")
    if overwrite or not out.exists():
        return False
    advice = "Choose another --out, or pass --overwrite."
    try:
        existing = read_scores(out)
    except CcsnError:
        raise CcsnError(f"{out} exists, and is not a score file. {advice}") from None
    actual = existing.model.model_dump() | {"dataset": existing.manifest.id}
    expected = detector.identity | {"dataset": data.manifest.id}
    for key in ("dataset", "id", "scoring_precision", "scoring_revision"):
        if actual.get(key) != expected[key]:
            raise CcsnError(
                f"{out} holds other scores: '{existing.model.name}' on '{existing.manifest.name}', with {key} "
                f"{actual.get(key)!s:.80} instead of {expected[key]}. {advice}"
            )
    return True


def _check_noise_rows(reader: RowReader) -> None:
    """Refuse a dataset whose noise rows contradict its manifest, as strain that was whitened by hand can."""
    spec = DataSpec.from_manifest(reader.data.manifest)
    rows = reader.noise_rows[: max(1, NOISE_CHECK_SAMPLES // (len(spec.detectors) * spec.samples))]
    if len(rows):
        batches = reader.read_inputs(rows).split(reader.detector.batch_size)
        NoiseCheck(spec).check_rows(lambda: batches, f"The noise of '{reader.data.manifest.name}'")


def _score_rows(reader: RowReader) -> tuple[Columns, Columns]:
    """Return the parameters of all rows and the model's outputs, reading each shard once."""
    data, embedded_rows = reader.data, _sample_embedded_rows(reader.data)
    params: Columns = {}
    outputs: Columns = {}

    def read_chunk(rows: Rows) -> tuple[Rows, Tensor, Columns]:
        return rows, reader.read_inputs(rows), data.read_batch(rows, ())

    def store(columns: Columns, chunk: Columns, indices: Rows, length: int) -> None:
        for name, values in chunk.items():
            if name not in columns:  # preallocated, because retaining each chunk's arrays fragments the heap
                columns[name] = np.empty((length, *values.shape[1:]), values.dtype)
            columns[name][indices] = values

    chunks = prefetch_map(read_chunk, data.prefetch_shards(reader.iterate_chunks()), depth=2)
    with show_progress(f"Scoring {data.manifest.name}", len(data)) as advance:
        for rows, inputs, chunk_params in chunks:
            fields = reader.detector.infer(inputs, int(rows[0]))
            if "embedding" in fields:
                indices = np.arange(*np.searchsorted(embedded_rows, [rows[0], rows[-1] + 1]))
                embedding = fields.pop("embedding")[embedded_rows[indices] - rows[0]]
                store(outputs, {"embedding": embedding}, indices, len(embedded_rows))
                outputs["embedding_rows"] = embedded_rows
            store(outputs, fields, rows, len(data))
            store(params, chunk_params, rows, len(data))
            advance(len(rows))
    return params, outputs


def _sample_embedded_rows(data: Dataset) -> Rows:
    """Return equally many rows of each part, in ascending order. The sample does not depend on the model."""
    rng, rows_per_part = np.random.default_rng(0), max(1, EMBEDDED_ROWS // len(data.parts))
    return np.sort(np.concatenate([rng.permutation(data.rows([name]))[:rows_per_part] for name in data.parts]))


def _compute_examples(reader: RowReader, params: Columns) -> Columns:
    """Return a few rows of each class with their reconstruction error (arXiv:2605.21310, Fig. 8), if there is one."""
    if reader.detector.model.accepts_spectrograms:
        return {}
    order = np.argsort(np.abs(params["network_snr"] - EXAMPLE_SNR), kind="stable")
    labels = params["label"][order]
    rows = np.sort(np.concatenate([order[labels == label][:EXAMPLES_PER_CLASS] for label in np.unique(labels)]))
    strain = torch.cat([reader.read_inputs(row[None]) for row in rows])
    error = reader.detector.infer_batch(strain).squared_error
    if error is None:
        return {}
    return {"example_rows": rows, "example_strain": strain.numpy(), "example_error": error.float().cpu().numpy()}


def _mark_overlap(trained_on: TrainedOn, reader: RowReader, params: Columns) -> Columns:
    """Return `in_training` and `seen_simulation`. A clean signal is also marked if the noise added to it is."""
    manifest = reader.data.manifest
    in_training = mark_training_rows(trained_on, manifest, params, reader.detector.model.tuning_segments)
    marks = {
        "in_training": in_training | in_training[reader.noise_row_of],
        "seen_simulation": mark_seen_simulations(trained_on, manifest, params["source"]),
    }
    for name, mask in marks.items():
        if mask.any():
            counts = f"{mask.sum():,} of {len(mask):,}"
            log.warning("Train-test overlap: %s rows are marked %s, so they are not a fair test.", counts, name)
    return marks
