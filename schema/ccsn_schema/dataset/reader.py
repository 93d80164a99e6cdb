"""Reading a dataset: any rows, from either container, local or remote."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import pairwise
from os import PathLike, getpid
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccsn_schema.dataset.metadata_files import read_manifest, read_unknown_file_hashes
from ccsn_schema.dataset.shuffle import compute_shuffle_order
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Manifest, Part, get_fill_value
from ccsn_schema.storage import shard_cache
from ccsn_schema.storage.shard import ShardLayout, ShardReader
from ccsn_schema.storage.store import RemoteStore, SeekableStore, Store, open_store
from ccsn_schema.utils.concurrency import IO_THREAD_COUNT, prefetch_map
from ccsn_schema.utils.errors import CcsnError, format_suggestion

Batch = dict[str, NDArray[Any]]
Rows = NDArray[np.int64]
Seed = int | Sequence[int]

_READ_ATTEMPT_COUNT = 20


class Dataset:
    """A finished dataset. Rows are indexed from 0 in manifest order: part by part, shard by shard.

    It is a map-style dataset for a torch DataLoader, and may be shared by threads, forked or pickled.
    """

    def __init__(self, store: Store, manifest: Manifest, verify: bool) -> None:
        self.store = store
        self.manifest = manifest
        self.parts: dict[str, Part] = {part.name: part for part in manifest.parts}
        self.shards = [(part, shard) for part in manifest.parts for shard in part.shards]
        self._verify = verify
        self._param_specs = manifest.get_param_specs()
        self._first_rows = np.cumsum([0, *(shard.rows for _, shard in self.shards)])
        self._readers: dict[int, ShardReader] = {}
        self._locks: defaultdict[tuple[int, int], threading.Lock] = defaultdict(threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.store, self.manifest, self._verify), {"_readers": dict(self._readers)}

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def __repr__(self) -> str:
        return f"<Dataset '{self.manifest.name}' at {self.store.location}: {len(self):,} rows>"

    def __getitem__(self, row: int) -> dict[str, Any]:
        """Return one row's `strain` [detectors, samples] and parameters."""
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        batch = self.read_batch(rows)
        batch["key"] = batch["key"].view(np.int64)  # torch cannot collate uint64
        return [{name: values[i] for name, values in batch.items()} for i in range(len(rows))]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def rows(self, parts: Iterable[str] | None = None) -> Rows:
        """Return the indices of the rows in the named parts (default: all), in ascending order."""
        if parts is None:
            return np.arange(len(self))
        names = {self.manifest.get_part(name).name for name in ([parts] if isinstance(parts, str) else parts)}
        return np.flatnonzero(np.repeat([part.name in names for part, _ in self.shards], np.diff(self._first_rows)))

    def shuffled(self, rows: ArrayLike | None = None, seed: Seed = 0) -> Rows:
        """Return `rows` (default: all) in a random order that reads about 16 shards at a time, which a cache holds."""
        rows = self.rows() if rows is None else _convert_to_row_indices(rows)
        shard_counts = [len(part.shards) for part in self.manifest.parts]
        return rows[compute_shuffle_order(self._find_shards(rows), shard_counts, np.random.default_rng(seed))]

    def read(self, array: str, rows: ArrayLike, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return rows of `strain`, `signal`, `spectrogram` or `params/NAME`, [len(rows), ...], in `out` if given."""
        return self._read_arrays([array], rows, {} if out is None else {array: out})[array]

    def read_batch(self, rows: ArrayLike, arrays: Sequence[str] = ("strain",)) -> Batch:
        """Return the named arrays and every parameter (without the prefix `params/`) of these rows."""
        names = [*([arrays] if isinstance(arrays, str) else arrays), *(f"params/{name}" for name in self._param_specs)]
        return {name.removeprefix("params/"): values for name, values in self._read_arrays(names, rows, {}).items()}

    def batches(
        self,
        batch_size: int = 256,
        arrays: Sequence[str] = ("strain",),
        *,
        parts: Iterable[str] | None = None,
        shuffle: bool = False,
        seed: Seed = 0,
    ) -> Iterator[Batch]:
        """Yield each row once, in batches as `read_batch` returns them, prefetched on threads."""
        if batch_size < 1:
            raise CcsnError(f"batch_size is {batch_size}, but must be at least 1.")
        rows = self.shuffled(self.rows(parts), seed) if shuffle else self.rows(parts)
        chunks = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
        return prefetch_map(lambda chunk: self.read_batch(chunk, arrays), self.prefetch_shards(chunks), depth=2)

    def prefetch_shards(self, chunks: Iterable[Rows], rows_ahead: int = 1024) -> Iterator[Rows]:
        """Yield `chunks` unchanged, while threads download and verify the shards of the next `rows_ahead` rows."""
        pool = ThreadPoolExecutor(IO_THREAD_COUNT)
        pending_chunks: deque[Rows] = deque()
        submitted_shards: set[int] = set()
        try:
            for chunk in chunks:
                for index in set(self._find_shards(chunk).tolist()) - submitted_shards:
                    submitted_shards.add(index)
                    pool.submit(self.open_shard, index)  # a failure is raised again by the read that needs the shard
                pending_chunks.append(chunk)
                if len(pending_chunks) * len(chunk) > rows_ahead:
                    yield pending_chunks.popleft()
            yield from pending_chunks
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def params(self, names: Iterable[str] | None = None) -> Batch:
        """Return the named parameters (default: all) of every row, each [rows] or [rows, detectors].

        Rows of a part that does not declare a parameter get NaN, or -1. This opens, and so verifies, every shard.
        """
        paths = [f"params/{name}" for name in (self._param_specs if names is None else names)]
        columns = {path: self._allocate_array(path, len(self)) for path in paths}

        def read_range(bounds: tuple[int, int]) -> None:
            targets = {path: values[slice(*bounds)] for path, values in columns.items()}
            self._read_arrays(paths, np.arange(*bounds), targets)

        deque(prefetch_map(read_range, pairwise(self._first_rows.tolist())), maxlen=0)
        return {path.removeprefix("params/"): values for path, values in columns.items()}

    def get_shard_layout(self, index: int) -> ShardLayout:
        part, shard = self.shards[index]
        specs = self.manifest.get_array_specs(part, shard.rows)
        return ShardLayout(shard.path, specs, bool(part.unknown_arrays), self._unknown_file_hashes.get(shard.path, {}))

    def open_shard(self, index: int, *, refresh: bool = False) -> ShardReader:
        """Return the reader of `shards[index]`. The first call verifies the shard's hash, dtypes and shapes.

        With `refresh`, that first call downloads a remote shard even if it is cached.
        """
        with self._locks[getpid(), index]:  # a forked child must not use a lock that a parent's thread holds
            if index not in self._readers:
                layout, sha256 = self.get_shard_layout(index), self.shards[index][1].sha256
                if isinstance(self.store, RemoteStore):
                    self._readers[index] = shard_cache.fetch_shard(self.store, layout, sha256, refresh=refresh)
                else:
                    assert isinstance(self.store, SeekableStore)
                    location = f"{self.store.location}/{layout.path}"
                    self._readers[index] = layout.open(self.store, sha256 if self._verify else None, location)
            return self._readers[index]

    def read_shard(self, index: int) -> Batch:
        """Return every array of `shards[index]`, by its path inside the shard."""
        return self.call_with_reader(index, ShardReader.read_all)

    def call_with_reader[T](self, index: int, function: Callable[[ShardReader], T]) -> T:
        """Return `function(reader)` for `shards[index]`, opening the shard again if it was evicted or replaced."""
        for _ in range(_READ_ATTEMPT_COUNT):
            try:
                return function(self.open_shard(index))
            except FileNotFoundError:
                self._readers.pop(index, None)
        raise CcsnError(
            f"Shard {self.shards[index][1].path} was evicted from the cache {_READ_ATTEMPT_COUNT} times during one "
            f"read. Increase CCSN_CACHE_GB (currently {shard_cache.get_limit_gb():g})."
        )

    @cached_property
    def _unknown_file_hashes(self) -> dict[str, dict[str, str]]:
        return read_unknown_file_hashes(self.store, self.manifest)

    def _find_shards(self, rows: Rows) -> Rows:
        """Return the shard index of each row."""
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"row indices must be from 0 to {len(self) - 1}, not from {rows.min()} to {rows.max()}")
        return np.searchsorted(self._first_rows, rows, side="right") - 1

    def _get_array_spec(self, name: str, row_count: int) -> tuple[str, tuple[int, ...]]:
        if not name.startswith("params/"):
            return constants.ARRAY_DTYPE, (row_count, *self.manifest.get_row_shape(name))
        param_name = name.removeprefix("params/")
        if param_name not in self._param_specs:
            raise CcsnError(f"There is no parameter '{param_name}'. {format_suggestion(param_name, self._param_specs)}")
        spec = self._param_specs[param_name]
        return spec.dtype, self.manifest.get_param_shape(spec, row_count)

    def _allocate_array(self, name: str, row_count: int) -> NDArray[Any]:
        dtype, shape = self._get_array_spec(name, row_count)
        return np.empty(shape, dtype)

    def _read_arrays(self, names: Sequence[str], rows: ArrayLike, targets: Batch) -> Batch:
        """Read `rows` of each of `names`, into the array of that name in `targets` if there is one."""
        rows = _convert_to_row_indices(rows)
        for name, values in targets.items():
            dtype, shape = self._get_array_spec(name, len(rows))
            if (values.dtype.str, values.shape, values.flags.c_contiguous) != (dtype, shape, True):
                raise ValueError(f"`out` must be a contiguous {dtype} array of shape {shape}")
        out = {name: targets[name] if name in targets else self._allocate_array(name, len(rows)) for name in names}
        shard_indices = self._find_shards(rows)
        for index in np.unique(shard_indices).tolist():
            out_indices = np.flatnonzero(shard_indices == index)
            stored = self._fill_absent_params(self.shards[index][0], out, out_indices)
            shard_rows = rows[out_indices] - self._first_rows[index]
            read_rows = partial(ShardReader.read_rows, rows=shard_rows, out=stored, out_indices=out_indices)
            self.call_with_reader(index, read_rows)
        return out

    def _fill_absent_params(self, part: Part, out: Batch, out_indices: Rows) -> Batch:
        """Write fill values for the parameters that `part` lacks, and return the entries of `out` that it stores."""
        stored = {}
        for name, values in out.items():
            param_name = name.removeprefix("params/")
            if param_name == name and name not in part.arrays:
                available = " and ".join(part.arrays)
                raise CcsnError(
                    f"Part '{part.name}' of '{self.manifest.name}' has no '{name}', only {available}. "
                    f"Build it with --set 'parts.{part.name}.arrays=[{name}]'."
                )
            if param_name == name or param_name in constants.PARAMS or param_name in part.params:
                stored[name] = values
            else:
                values[out_indices] = get_fill_value(param_name, values.dtype.str)
        return stored


def _convert_to_row_indices(rows: ArrayLike) -> Rows:
    rows = np.asarray(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise IndexError("rows must be a sequence of integer row indices; np.flatnonzero converts a boolean mask")
    return rows.astype(np.int64, copy=False)


def open_dataset(
    location: str | PathLike[str], *, verify: bool = True, storage_options: dict[str, Any] | None = None
) -> Dataset:
    """Open a directory, zip archive or URL. With `verify`, each shard's hash is checked when it is first read."""
    store = open_store(location, storage_options)
    return Dataset(store, read_manifest(store, verify=verify), verify)
