"""Running a build's shard tasks on a Dask cluster."""

import secrets
from collections.abc import Generator, Sequence
from contextlib import suppress

from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker

from ccsn_datagen.pipeline.generate import ShardGenerator
from ccsn_datagen.pipeline.provenance import get_software_versions
from ccsn_schema.dataset.writer import ShardTask, ShardWriteResult
from ccsn_schema.format import constants
from ccsn_schema.storage.store import Store
from ccsn_schema.utils.allocator import retain_freed_memory
from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.cluster import connect_cluster


class _BuildWorkerPlugin(WorkerPlugin):  # type: ignore[misc]
    """Sends the generator to every worker, including one that joins late or replaces a killed one."""

    def __init__(self, generator: ShardGenerator, store: Store, token: str) -> None:
        self.generator, self.store, self.token = generator, store, token
        self.client_versions = get_software_versions()
        self.is_checked = False

    def setup(self, worker: object) -> None:
        retain_freed_memory()

    def check_worker(self) -> None:
        """Reject a worker that would generate other bytes, or write to another file system under the same path."""
        if not self.is_checked:
            _check_versions("A worker", get_software_versions(), self.client_versions)
            name = f"{constants.SCRATCH}/{self.token}"
            if self.store.read(name, 100) is None:
                raise CcsnError(f"{self.store.location} must be on a shared file system or on S3.")
            self.store.write(name, [b"worker"])
            self.is_checked = True


def run_on_cluster(
    generator: ShardGenerator, store: Store, tasks: Sequence[ShardTask], worker_count: int, scheduler: str | None
) -> Generator[ShardWriteResult]:
    """Check every worker, then run one Dask task per shard. Results are yielded in order of completion."""
    token = f"ccsn-{secrets.token_hex(8)}"
    with connect_cluster(worker_count, scheduler) as client:
        _check_worker_versions(client)
        store.write(f"{constants.SCRATCH}/{token}", [b"client"])
        client.register_plugin(_BuildWorkerPlugin(generator, store, token), name=token)
        try:
            _check_worker_output(client, token)
            keys = {f"{token}-{task.shard_index}": task for task in tasks}
            futures = client.map(_write_shard, [token] * len(tasks), tasks, key=list(keys))
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()
        except KilledWorker as error:
            task = keys[error.task]
            raise CcsnError(
                f"Dask workers were killed repeatedly while generating {task.path}, possibly out of memory. Use fewer "
                f"workers, or a shard_rows below {task.rows}."
            ) from None
        finally:
            if client.status == "running":
                with suppress(Exception):  # the scheduler may be unreachable
                    client.unregister_worker_plugin(token)


def _write_shard(token: str, task: ShardTask) -> ShardWriteResult:
    plugin: _BuildWorkerPlugin = get_worker().plugins[token]
    plugin.check_worker()
    return plugin.generator.write_shard(plugin.store, task)


def _check_versions(subject: str, actual: dict[str, str], expected: dict[str, str]) -> None:
    if changed := [f"{name} {actual.get(name)} (here {v})" for name, v in expected.items() if actual.get(name) != v]:
        raise CcsnError(f"{subject} runs another version: {', '.join(changed)}. Install the same versions everywhere.")


def _check_worker_versions(client: Client) -> None:
    def get_worker_versions() -> dict[str, str]:  # a local function is pickled by value, so it needs no ccsn-forge
        from ccsn_datagen.pipeline.provenance import get_software_versions

        return get_software_versions()

    for address, result in client.run(get_worker_versions, on_error="return").items():
        if isinstance(result, Exception):
            raise CcsnError(f"Worker {address} cannot run ccsn-forge ({result}). Install the same version there.")
        _check_versions(f"Worker {address}", result, get_software_versions())


def _check_worker_output(client: Client, token: str) -> None:
    errors = client.run(lambda dask_worker: dask_worker.plugins[token].check_worker(), on_error="return")
    for address, error in errors.items():
        if error is not None:
            raise CcsnError(f"Worker {address} cannot reach the output. {error}")
