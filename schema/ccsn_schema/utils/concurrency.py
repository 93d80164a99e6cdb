"""Thread pools that overlap I/O with computation."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

IO_THREAD_COUNT = 4


def prefetch_map[T, U](function: Callable[[T], U], items: Iterable[T], depth: int = IO_THREAD_COUNT) -> Generator[U]:
    """`map(function, items)` on threads that stay at most `depth` results ahead of the consumer."""
    with ThreadPoolExecutor(depth) as pool:
        pending: deque[Future[U]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
