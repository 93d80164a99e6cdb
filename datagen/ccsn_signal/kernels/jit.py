"""The Numba settings of all kernels. Importing this module takes half a second, so only a build may do so."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit


def compile_helper[F](function: F) -> F:
    """Make `function` callable from the kernels of its module, into which it is inlined."""
    return njit(error_model="numpy", forceinline=True)(function)


def compile_kernel[F](signature: Any) -> Callable[[F], F]:
    """Return a decorator that loads a function from Numba's cache, or compiles it. A call releases the GIL.

    A kernel has one `signature`: processes that cache different ones under one name can overwrite each other's code.
    """

    def decorate(function: F) -> F:
        with suppress(RuntimeError):  # no cache directory is writable
            return njit(signature, error_model="numpy", nogil=True, cache=True)(function)
        return njit(signature, error_model="numpy", nogil=True)(function)

    return decorate
