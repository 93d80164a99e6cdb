"""A disk cache for arrays that are slow to compute, or that come from a library that a machine may lack."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.utils.libraries import get_installed_versions, require_libraries
from ccsn_schema import __version__
from ccsn_schema.utils.files import get_cache_directory, write_atomically

Arrays = dict[str, NDArray[Any]]


def load_cached_arrays(key: object, compute: Callable[[], Arrays], libraries: Sequence[str] = ()) -> Arrays:
    """Return the cached result of `compute()` for this JSON-serializable `key` and this release, or compute it.

    `libraries` are the distributions that `compute` needs. An entry is stale if one of them is installed in another
    version than the one that computed it, and stays valid where they are not installed. A corrupt entry is recomputed,
    and a failure to write an entry is ignored.
    """
    digest = hashlib.sha256(json.dumps([__version__, key], sort_keys=True).encode()).hexdigest()
    path = get_cache_directory() / "arrays" / f"{digest}.npz"
    versions = [f"{name}=={version}" for name, version in get_installed_versions(*libraries).items()]
    # Corruption raises many exception types, from zipfile, zlib, NumPy or its header parser.
    with suppress(Exception), path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        is_intact = stored.zip.testzip() is None and set(stored.files) == {*stored["_names"], "_names", "_versions"}
        if is_intact and set(versions) <= set(stored["_versions"].tolist()):
            return {str(name): stored[name] for name in stored["_names"]}
    require_libraries(libraries, f"The cache {path.parent} has no entry for {json.dumps(key)[:80]}, and computing it")
    arrays = compute()
    with suppress(OSError), write_atomically(path, durable=False) as temporary, temporary.open("wb") as output:
        np.savez(output, allow_pickle=False, _names=list(arrays), _versions=versions, **arrays)
    return arrays
