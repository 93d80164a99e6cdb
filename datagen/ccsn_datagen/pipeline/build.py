"""Running a build: lock the output directory, generate the missing shards, and write the manifest."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from ccsn_datagen.pipeline.generate import ShardGenerator, get_threadpool_controller
from ccsn_schema.dataset.writer import ShardTask, ShardWriteResult, open_dataset_writer
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Manifest
from ccsn_schema.storage.store import Store
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.console import format_size, show_progress

# Approximate costs, used only to choose between threads and processes.
_CLUSTER_STARTUP_S = 3.0
_BYTES_PER_CORE_SECOND = 4e8
_GIL_FRACTION = 0.3  # of a row's time; FFTs, array arithmetic, hashing and writing release the GIL
_GLITCH_S = 3e-3  # gengli runs under a lock


def build_dataset(
    generator: ShardGenerator,
    store: Store,
    worker_count: int | None,
    scheduler: str | None,
    print_message: Callable[[str], None],
) -> None:
    """Build, resume or repair `generator.plan` in `store`.

    A `worker_count` of 1 runs in this process, and a larger one starts Dask processes. With None, all cores are used:
    on threads, unless processes would save more time than they take to start.
    """
    name = generator.plan.name
    with open_dataset_writer(store, generator.plan) as writer:
        tasks = writer.tasks
        if not tasks:
            print_message(f"{store.location} already holds every shard of '{name}', and each matches its hash.")
            return
        generator = replace(generator, plan=writer.plan)  # a stored plan decides which parameters a shard holds
        if summary := generator.noise.describe_noise().summary:
            print_message(summary)
        row_count = sum(task.rows for task in tasks)
        of_total = "" if row_count == writer.plan.rows else f" remaining of {writer.plan.rows:,}"
        size = format_size(writer.nbytes)
        print_message(f"Building '{name}' in {store.location}: {row_count:,} rows{of_total}, {size}.")

        thread_count = 1
        if worker_count is None and scheduler is None and len(tasks) > 1:
            from dask.system import cpu_count  # respects CPU affinity and cgroup quotas

            thread_count = min(cpu_count(), len(tasks))
            if _estimate_process_gain_s(writer.plan, tasks, writer.nbytes, thread_count) > _CLUSTER_STARTUP_S:
                worker_count = thread_count
        if scheduler or (worker_count or 1) > 1:
            from ccsn_datagen.pipeline.cluster import run_on_cluster

            results = run_on_cluster(generator, store, tasks, worker_count or 1, scheduler)
        else:
            results = _run_on_threads(generator, store, tasks, thread_count)
        with closing(results), show_progress(name, row_count) as advance:
            for result in results:
                writer.record_shard(result)
                advance(result.rows)


def _run_on_threads(
    generator: ShardGenerator, store: Store, tasks: Sequence[ShardTask], thread_count: int
) -> Generator[ShardWriteResult]:
    """Each thread generates, hashes and writes whole shards, so these stages of different shards overlap."""
    write_shard = partial(generator.write_shard, store)
    with get_threadpool_controller().limit(limits=1):  # the limit is process-wide, so no thread may lift it early
        yield from map(write_shard, tasks) if thread_count == 1 else prefetch_map(write_shard, tasks, thread_count)


def _estimate_process_gain_s(plan: Manifest, tasks: Sequence[ShardTask], nbytes: int, core_count: int) -> float:
    """Return the time by which `core_count` processes would be faster than as many threads."""
    glitch_parts = {part.name for part in plan.parts if part.label == constants.GLITCH}
    glitch_s = _GLITCH_S * sum(task.rows for task in tasks if task.part in glitch_parts)
    array_s = nbytes / _BYTES_PER_CORE_SECOND
    return max(glitch_s, _GIL_FRACTION * array_s) - (glitch_s + array_s) / core_count
