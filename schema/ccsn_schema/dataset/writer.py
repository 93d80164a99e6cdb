"""Resumable writing of a dataset: the plan first, a completion record for each shard, the manifest last."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from ccsn_schema.dataset import metadata_files
from ccsn_schema.dataset.attribution import update_attribution
from ccsn_schema.dataset.card import render_card
from ccsn_schema.dataset.reader import Dataset
from ccsn_schema.dataset.verification import find_shard_errors
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import FrozenModel, Manifest, Rejected
from ccsn_schema.format.versioning import InvalidDocumentError
from ccsn_schema.storage.shard import ShardLayout
from ccsn_schema.storage.store import Store
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import is_temporary_name
from ccsn_schema.utils.hashing import compute_sha256, format_checksums, parse_checksums
from ccsn_schema.utils.output_paths import exclude_system_files

log = logging.getLogger(__name__)

_RANGE_PARAMS = ("network_snr", "distance_kpc")
_OVERHEAD_BYTES_PER_SHARD = 2**18

Arrays = Mapping[str, NDArray[Any]]


class ShardTask(NamedTuple):
    """One shard to write.

    Attributes:
        shard_index: counted over all parts.
        first_row: counted within the part.
        sha256: the expected hash if the shard replaces a corrupt one of a finished dataset, or else `NO_HASH`.
    """

    shard_index: int
    part: str
    path: str
    first_row: int
    rows: int
    sha256: str


class ShardWriteResult(FrozenModel):
    """The completion record of a shard: what the manifest and SHA256SUMS need to know about it."""

    path: str
    rows: int
    sha256: str
    files: dict[str, str]
    ranges: dict[str, tuple[float, float]]
    rejected: list[Rejected]


def write_shard(
    store: Store, plan: Manifest, task: ShardTask, arrays: Arrays, rejected: Sequence[Rejected] = ()
) -> ShardWriteResult:
    """Write one shard, then its completion record. This is idempotent, and any process may call it."""
    layout = ShardLayout(task.path, plan.get_array_specs(plan.get_part(task.part), task.rows))
    files = layout.encode_files(arrays)
    file_hashes = {name: compute_sha256(buffers) for name, buffers in files.items()}
    sha256 = layout.combine_hashes(file_hashes)
    if task.sha256 not in (constants.NO_HASH, sha256):
        raise CcsnError(
            f"{store.location}/{task.path} is damaged, and this machine or software generates it with other bytes. "
            "Copy it again, or use `datagen rebuild`."
        )
    for name, buffers in files.items():
        store.write(name, buffers)
    columns = {name: arrays[f"params/{name}"] for name in _RANGE_PARAMS}
    result = ShardWriteResult(
        path=task.path,
        rows=task.rows,
        sha256=sha256,
        files=file_hashes,
        ranges={name: (values.min(), values.max()) for name, values in columns.items() if np.isfinite(values).all()},
        rejected=list(rejected),
    )
    store.write(metadata_files.get_completion_record_path(task.path), [result.model_dump_json().encode()])
    return result


class DatasetWriter:
    """Writer for a locked output directory. Call `record_shard` with the result of each of `tasks`.

    It replaces and deletes only files that a build has written.
    """

    def __init__(self, store: Store, plan: Manifest) -> None:
        self.store = store
        self.was_finished = metadata_files.is_finished(store)
        self._results: dict[str, ShardWriteResult] = {}
        self._rejected_draws: Counter[tuple[str, str, tuple[float, float]]] = Counter()
        existing = metadata_files.read_manifest(store) if self.was_finished else self._read_valid_plan()
        if existing:
            self._check_compatibility(existing, plan)
        else:
            self._check_empty()
        self.plan = existing or plan
        self._attribution = plan.attribution
        valid_paths = self._find_valid_shards() if existing else set()
        self.tasks = [task for task in _list_tasks(self.plan) if task.path not in valid_paths]
        self.nbytes = sum(self.plan.get_shard_bytes(self.plan.get_part(task.part), task.rows) for task in self.tasks)
        store.check_free_space(self.nbytes + len(self.tasks) * _OVERHEAD_BYTES_PER_SHARD)
        if not existing:
            try:
                store.write(constants.PLAN, [_serialize_manifest(plan)], exclusive=True, durable=True)
            except FileExistsError:
                raise CcsnError(f"Another process is writing to {store.location}. Choose another --out.") from None

    def record_shard(self, result: ShardWriteResult) -> None:
        self.store.sync_to_disk(result.files)
        for entry in result.rejected:
            self._rejected_draws[entry.part, entry.family, entry.distance_kpc] += entry.draws
        self._results[result.path] = result.model_copy(update={"rejected": []})

    def finish(self) -> None:
        """Write the metadata files that are missing or have a new attribution, and delete the build's state."""
        if self.was_finished:
            self._restore_card()
            update_attribution(self.store, self._attribution)
        else:
            self._write_metadata()
        records = {metadata_files.get_completion_record_path(task.path) for task in _list_tasks(self.plan)}
        scratch_files = metadata_files.list_scratch_files(self.store)
        own_files = [path for path in scratch_files if path in records or _is_temporary_file(path)]
        stored_plan = self._read_valid_plan()
        self.store.remove(own_files + ([constants.PLAN] if stored_plan and stored_plan.id == self.plan.id else []))

    def _read_valid_plan(self) -> Manifest | None:
        """Return None also if build.json is not a plan. Such a file belongs to the user."""
        try:
            return metadata_files.read_plan(self.store)
        except InvalidDocumentError:
            return None

    def _check_empty(self) -> None:
        names = exclude_system_files(self.store.list_names())
        scratch_files = metadata_files.list_scratch_files(self.store)
        foreign = [name for name in names if name != constants.SCRATCH]
        foreign += sorted(path for path in scratch_files if not _is_temporary_file(path))
        if foreign:
            raise CcsnError(
                f"{self.store.location} holds other files, such as '{foreign[0]}'. Choose an empty directory."
            )

    def _check_compatibility(self, existing: Manifest, plan: Manifest) -> None:
        prefix = f"{self.store.location} holds {'a finished dataset' if self.was_finished else 'an unfinished build'}"
        advice = "Choose another --out, or delete it."
        if existing.id != plan.id:
            changed = [key for key in plan.recipe | existing.recipe if plan.recipe.get(key) != existing.recipe.get(key)]
            cause = f"another {', '.join(changed)}" if changed else "another name or other input files"
            raise CcsnError(f"{prefix} ('{existing.name}') with {cause}. {advice}")
        if _list_shard_sizes(existing) != _list_shard_sizes(plan):
            raise CcsnError(f"{prefix} in another format. Use `datagen convert`. {advice}")
        if not self.was_finished and existing.software != plan.software:
            changed = [
                f"{name} {version}" for name, version in existing.software.items() if plan.software.get(name) != version
            ]
            raise CcsnError(f"{prefix} begun with {', '.join(changed) or 'other software'}. {advice}")

    def _find_valid_shards(self) -> set[str]:
        """Return the paths of the shards that exist and match their hashes, and load their completion records."""
        results = {}
        for path in set() if self.was_finished else metadata_files.list_finished_shards(self.store, self.plan):
            with suppress(ValidationError):
                text = self.store.read(metadata_files.get_completion_record_path(path), constants.MAX_MANIFEST_BYTES)
                results[path] = ShardWriteResult.model_validate_json(text or b"")
        data = Dataset(self.store, _apply_results(self.plan, results), verify=True)
        indices = [index for index, (_, shard) in enumerate(data.shards) if shard.sha256 != constants.NO_HASH]
        valid_paths = set()
        for index, error in zip(indices, find_shard_errors(data, indices, check_values=False), strict=True):
            path = data.shards[index][1].path
            if error:
                log.warning("%s/%s is missing or damaged, and is generated again.", self.store.location, path)
                continue
            valid_paths.add(path)
            if path in results:
                self.record_shard(results[path])
        return valid_paths

    def _write_metadata(self) -> None:
        rejected = [
            Rejected(part=part, family=family, distance_kpc=distance_kpc, draws=draws)
            for (part, family, distance_kpc), draws in sorted(self._rejected_draws.items())
        ]
        manifest = _apply_results(self.plan, self._results)
        attribution = manifest.attribution.merge(self._attribution)
        manifest = manifest.model_copy(update={"rejected": manifest.rejected + rejected, "attribution": attribution})
        files = {constants.CARD: render_card(manifest).encode(), constants.MANIFEST: _serialize_manifest(manifest)}
        hashes = {name: compute_sha256([content]) for name, content in files.items()}
        for task in _list_tasks(manifest):
            hashes |= self._results[task.path].files
        files = {constants.CHECKSUMS: format_checksums(hashes), **files}  # the manifest is written last
        for name, content in files.items():
            if self.store.read(name, metadata_files.MAX_CHECKSUMS_BYTES) not in (None, content):
                raise CcsnError(
                    f"{self.store.location}/{name} was not written by this build. Move it away, and run the command "
                    "again to finish."
                )
        for name, content in files.items():
            self.store.write(name, [content], durable=True)

    def _restore_card(self) -> None:
        if self.store.read(constants.CARD, constants.MAX_MANIFEST_BYTES) is not None:
            return
        log.warning("%s/%s is missing, and is written again.", self.store.location, constants.CARD)
        card = render_card(self.plan).encode()
        hashes = parse_checksums(metadata_files.read_checksums(self.store))
        hashes[constants.CARD] = compute_sha256([card])  # it changes if another release rendered the original
        self.store.write(constants.CHECKSUMS, [format_checksums(hashes)], durable=True)
        self.store.write(constants.CARD, [card], durable=True)


@contextmanager
def open_dataset_writer(store: Store, plan: Manifest) -> Iterator[DatasetWriter]:
    """Begin, resume or repair the dataset `plan` in `store`. The manifest is written when the context exits."""
    with store.lock():
        writer = DatasetWriter(store, plan)
        yield writer
        writer.finish()


def _is_temporary_file(scratch_path: str) -> bool:
    """Whether a file in the scratch directory is an incomplete write, or a cluster's test for shared storage."""
    name = scratch_path.removeprefix(f"{constants.SCRATCH}/")
    return is_temporary_name(name) or re.fullmatch(r"ccsn-[0-9a-f]{16}", name) is not None


def _serialize_manifest(manifest: Manifest) -> bytes:
    return manifest.model_dump_json(indent=1).encode()


def _list_shard_sizes(manifest: Manifest) -> list[tuple[str, int]]:
    return [(shard.path, shard.rows) for part in manifest.parts for shard in part.shards]


def _list_tasks(plan: Manifest) -> list[ShardTask]:
    tasks: list[ShardTask] = []
    for part in plan.parts:
        first_row = 0
        for shard in part.shards:
            tasks.append(ShardTask(len(tasks), part.name, shard.path, first_row, shard.rows, shard.sha256))
            first_row += shard.rows
    return tasks


def _apply_results(plan: Manifest, results: Mapping[str, ShardWriteResult]) -> Manifest:
    """Return `plan` with the hashes and parameter ranges of `results`."""
    parts = []
    for part in plan.parts:
        part_results = [results[shard.path] for shard in part.shards if shard.path in results]
        bounds = {
            name: [bound for result in part_results for bound in result.ranges.get(name, ())] for name in _RANGE_PARAMS
        }
        shards = [
            shard.model_copy(update={"sha256": results[shard.path].sha256}) if shard.path in results else shard
            for shard in part.shards
        ]
        ranges = {name: (min(values), max(values)) for name, values in bounds.items() if values}
        parts.append(part.model_copy(update={"shards": shards, "ranges": ranges}))
    return plan.model_copy(update={"parts": parts})
