"""The Dask connection that the generator and the search share."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, LocalCluster

from ccsn_schema.utils.errors import CcsnError

_log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_S = 10
# These log tracebacks of failures that also arrive as exceptions. Each has its own level.
_DASK_LOGGERS = ("distributed", "distributed.client")
# Profiling and frequent event-loop checks cost CPU time on the workers.
_LOCAL_CONFIG = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}


@contextmanager
def connect_cluster(worker_count: int, scheduler: str | None) -> Iterator[Client]:
    """Yield a client of `scheduler`, or else of `worker_count` new single-threaded processes on loopback.

    Raises:
        CcsnError: if the scheduler is unreachable, lacks ccsn-forge, or is lost while the context is active.
    """
    for name in _DASK_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))  # Dask sets thread limits in os.environ
        if scheduler is None:
            stack.enter_context(dask.config.set(_LOCAL_CONFIG))
            client = stack.enter_context(
                Client(stack.enter_context(_start_cluster(worker_count)), set_as_default=False)
            )
        else:
            try:
                client = stack.enter_context(Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False))
            except (OSError, ValueError) as error:
                raise CcsnError(f"No Dask scheduler answers at {scheduler}: {error}") from None
        address = client.scheduler.address
        try:
            _check_scheduler_installation(client, address)
            if not client.nthreads():
                _log.warning("Waiting for a worker to join %s.", address)
                client.wait_for_workers(1)
            yield client
        except Exception as error:
            # A lost connection surfaces as one of several exception types, depending on the call in progress.
            if isinstance(error, CancelledError) or not (isinstance(error, CcsnError) or _is_connected(client)):
                raise CcsnError(
                    f"The connection to the Dask scheduler at {address} was lost. Restart the scheduler, and run the "
                    "same command again."
                ) from None
            raise


def _start_cluster(worker_count: int) -> LocalCluster:
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def _is_connected(client: Client) -> bool:
    try:
        client.nthreads()
    except Exception:
        return False
    return True


def _check_scheduler_installation(client: Client, address: str) -> None:
    """The scheduler unpickles the task graph, which refers to this package's functions."""

    def import_package() -> None:  # a local function is pickled by value, so it needs no ccsn-forge
        import ccsn_signal.cluster  # noqa: F401

    try:
        client.run_on_scheduler(import_package)
    except ImportError as error:
        raise CcsnError(
            f"The Dask scheduler at {address} cannot run ccsn-forge ({error}). Install the same version there."
        ) from None


def _restore_environment(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
