"""Tiny datasets of random numbers, for tests of the schema."""

import numpy as np

from ccsn_schema.dataset.writer import open_dataset_writer, write_shard
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Manifest, Part, Shard
from ccsn_schema.storage.store import open_store


def make_plan(container, signal_rows, noise_rows, detector_count=2, samples=8, params=({}, {}), **fields):
    """`signal_rows` and `noise_rows` list the shard sizes of the two parts, and `params` their declared parameters."""

    def make_part(name, arrays, row_counts, declared):
        paths = (f"{name}/{index:05d}{constants.SUFFIXES[container]}" for index in range(len(row_counts)))
        shards = [Shard(path=p, rows=n, sha256=constants.NO_HASH) for p, n in zip(paths, row_counts, strict=True)]
        return Part(name=name, label=name, arrays=arrays, params=declared, shards=shards)

    return Manifest(
        id="an id",
        detectors=[f"D{index}" for index in range(detector_count)],
        sample_rate_hz=16,
        samples=samples,
        classes=["noise", "signal"],
        parts=[
            make_part("signal", ["strain", "signal"], signal_rows, params[0]),
            make_part("noise", ["strain"], noise_rows, params[1]),
        ],
        **{"name": "tiny", "format_version": 1, **fields},
    )


def write_random_dataset(directory, plan):
    """Write the dataset `plan`, and return the arrays of each shard that was written."""
    written = []

    def get_arrays(task):
        arrays = {}
        for name, spec in plan.get_array_specs(plan.get_part(task.part), task.rows).items():
            generator = np.random.default_rng([task.shard_index, *name.encode()])
            arrays[name] = (generator.random(spec.shape) * 1e3).astype(spec.dtype)
        for name in ("source", "glitch_detector"):
            arrays[f"params/{name}"][:] = -1
        arrays["params/label"][:] = plan.classes.index(task.part)
        arrays["params/ra"][0], arrays["params/key"][0] = np.nan, 2**64 - 1 - task.shard_index
        if plan.noise_blocks:
            arrays["params/psd_index"][:] = 0
        written.append(arrays)
        return arrays

    write_dataset(open_store(directory), plan, get_arrays)
    return written


def write_dataset(store, plan, get_arrays):
    with open_dataset_writer(store, plan) as writer:
        for task in writer.tasks:
            writer.record_shard(write_shard(store, writer.plan, task, get_arrays(task)))
