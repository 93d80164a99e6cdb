"""Running a plan's tasks in this process or on a Dask cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from ccsn_schema.utils.errors import CcsnError
from ccsn_search.models.base import SearchModel
from ccsn_search.models.loading import ModelReference
from ccsn_search.scan import Scanner, ScanResult
from ccsn_search.time_slides import ScanTask

_PENDING_TASKS_PER_THREAD = 2


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker needs to build the same `Scanner` as the client. `search_id` separates the searches' caches."""

    search_id: str
    reference: ModelReference
    model_id: str
    band_hz: tuple[float, float]


def run_locally(
    tasks: Iterable[ScanTask], model: SearchModel, band_hz: tuple[float, float]
) -> Iterator[tuple[ScanTask, ScanResult]]:
    scanner = Scanner(model, band_hz)
    return ((task, scanner.scan(task)) for task in tasks)


def run_on_cluster(
    tasks: Iterable[ScanTask], setup: WorkerSetup, worker_count: int, scheduler: str | None
) -> Iterator[tuple[ScanTask, ScanResult]]:
    """Yield results as they complete. Workers read the strain and the model, and write nothing."""
    from distributed import KilledWorker, as_completed

    from ccsn_signal.cluster import connect_cluster

    tasks = iter(tasks)
    with connect_cluster(worker_count, scheduler) as client:
        completed = as_completed(loop=client.loop)
        pending: dict[object, ScanTask] = {}
        while True:
            capacity = _PENDING_TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
            for task in islice(tasks, max(0, capacity - len(pending))):
                future = client.submit(_scan_on_worker, setup, task, pure=False)
                pending[future.key] = task
                completed.add(future)
            if not pending:
                return
            future = next(completed)
            try:
                yield pending.pop(future.key), future.result()
            except KilledWorker:
                raise CcsnError("Workers died repeatedly on one task. Each needs 2 to 4 GB of memory.") from None


def _scan_on_worker(setup: WorkerSetup, task: ScanTask) -> ScanResult:
    return _get_scanner(setup).scan(task)


@lru_cache(maxsize=1)
def _get_scanner(setup: WorkerSetup) -> Scanner:
    model = setup.reference.load()
    if model.scorer.identity["id"] != setup.model_id:
        raise CcsnError(
            f"A worker's weights for '{setup.reference.name}' differ from this process's. Update the worker."
        )
    return Scanner(model, setup.band_hz)
