"""Verifying a dataset's hashes, dtypes, shapes and values."""

from collections.abc import Iterable, Iterator
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from ccsn_schema.dataset.metadata_files import read_checksums, read_manifest
from ccsn_schema.dataset.reader import Dataset
from ccsn_schema.format import constants
from ccsn_schema.storage.file_extent import FileExtent
from ccsn_schema.storage.shard import ShardReader
from ccsn_schema.storage.store import open_store
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.console import show_progress
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.hashing import compute_sha256, parse_checksums


def verify_dataset(location: str | PathLike[str], *, storage_options: dict[str, Any] | None = None) -> Dataset:
    """Check every hash, dtype, shape and value, and return the open dataset. A CcsnError lists all errors."""
    store = open_store(location, storage_options)
    data = Dataset(store, read_manifest(store, verify=False), verify=True)
    errors = []
    with show_progress("verify", len(data)) as advance:
        for (_, shard), error in zip(data.shards, find_shard_errors(data, range(len(data.shards))), strict=True):
            errors += [error] if error else []
            advance(shard.rows)
    if errors := errors + find_metadata_errors(data):
        raise CcsnError("\n  ".join([f"{store.location} is not sound:", *errors]))
    return data


def find_shard_errors(data: Dataset, indices: Iterable[int], *, check_values: bool = True) -> Iterator[str | None]:
    """Yield for each shard an error message about its hash, dtypes, shapes or values, or None."""

    def find_error(index: int) -> str | None:
        try:
            data.open_shard(index, refresh=True)
            if check_values:
                data.call_with_reader(index, partial(_check_values, data, index))
        except (CcsnError, OSError) as error:
            return str(error)
        return None

    return prefetch_map(find_error, indices)


def _check_values(data: Dataset, index: int, reader: ShardReader) -> None:
    part, _ = data.shards[index]
    for name in part.arrays:
        spec = reader.specs[name]
        for block in FileExtent(*reader.extents[name], spec.nbytes).read_blocks():
            if not np.isfinite(np.frombuffer(block, spec.dtype)).all():
                raise CcsnError(f"{reader.location}: '{name}' holds NaN or infinity.")
    label = data.manifest.classes.index(part.label)
    bounds = {
        "label": (label, label),
        "source": (-1, len(data.manifest.sources) - 1),
        "glitch_detector": (-1, len(data.manifest.detectors) - 1),
        "network_snr": (0, np.finfo(float).max),
    }
    if data.manifest.noise_source == "recorded":
        bounds["psd_index"] = (0, len(data.manifest.noise_blocks) - 1)
    for name, (low, high) in bounds.items():
        values = reader.read(f"params/{name}")
        if not np.all((values >= low) & (values <= high)):
            raise CcsnError(f"{reader.location}: 'params/{name}' holds values outside {low} to {high:g}.")


def find_metadata_errors(data: Dataset) -> list[str]:
    """Return a message for each disagreement of SHA256SUMS with the manifest, the card or the shards' hashes."""
    listed = parse_checksums(read_checksums(data.store))
    errors = []
    for name in (constants.MANIFEST, constants.CARD):
        text = data.store.read(name, constants.MAX_MANIFEST_BYTES)
        if text is None or compute_sha256([text]) != listed.get(name):
            location = f"{data.store.location}/{name}"
            errors.append(f"{location} is missing, or does not match its hash in {constants.CHECKSUMS}.")
    for index, (_, shard) in enumerate(data.shards):
        layout = data.get_shard_layout(index)
        if layout.combine_hashes({name: listed.get(name, "") for name in layout.files}) != shard.sha256:
            errors.append(f"{constants.CHECKSUMS} and {constants.MANIFEST} give different hashes for {shard.path}.")
    return errors
