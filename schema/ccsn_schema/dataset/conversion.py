"""Copying a dataset into the other container."""

from collections.abc import Callable
from contextlib import closing
from pathlib import PurePosixPath

from ccsn_schema.dataset.reader import Dataset
from ccsn_schema.dataset.writer import ShardTask, ShardWriteResult, open_dataset_writer, write_shard
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Shard
from ccsn_schema.storage.store import Store
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.errors import CcsnError

_THREAD_COUNT = 3  # each holds one shard in memory


def convert_dataset(data: Dataset, target: Store, container: str, report_rows: Callable[[float], object]) -> None:
    """Write `data` to `target` as `hdf5` or `zarr`, with every value and the id unchanged. It resumes like a build."""
    if unknown := [name for part in data.manifest.parts for name in part.unknown_arrays]:
        raise CcsnError(f"Cannot convert the unknown array '{unknown[0]}'. Upgrade ccsn-forge.")

    def plan_shard(shard: Shard) -> Shard:
        path = PurePosixPath(shard.path).with_suffix(constants.SUFFIXES[container])
        return Shard(path=str(path), rows=shard.rows, sha256=constants.NO_HASH)

    parts = [part.model_copy(update={"shards": list(map(plan_shard, part.shards))}) for part in data.manifest.parts]
    with open_dataset_writer(target, data.manifest.model_copy(update={"parts": parts})) as writer:

        def copy_shard(task: ShardTask) -> ShardWriteResult:
            return write_shard(target, writer.plan, task, data.read_shard(task.shard_index))

        with closing(prefetch_map(copy_shard, writer.tasks, _THREAD_COUNT)) as results:
            for result in results:
                writer.record_shard(result)
                report_rows(result.rows)
