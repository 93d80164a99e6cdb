"""Runs a compiled kernel on as many threads as torch uses."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch


def run_on_threads(kernel: Callable[[int], None], indices: Iterable[int]) -> None:
    """Call `kernel`, which must release the GIL, with each of `indices`.

    A call should last tens of milliseconds: after a torch operator, idle OpenMP threads spin for about 5 ms and compete
    with these threads.
    """
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(kernel, indices) if torch.get_num_threads() > 1 else map(kernel, indices))
