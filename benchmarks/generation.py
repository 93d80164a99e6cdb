"""`datagen build` compared with scripts on other libraries: python -m benchmarks.generation [--seed N] [CASE...]

A recipe's time per row is the difference between a large and a small build, each the best of three, on one core and
written to memory. The lower bound is the time of the inverse FFTs, the random bits, SHA-256 and the write alone.
The case `cores` times whole commands on all cores, `deviates` the table of normal deviates, `transforms` the FFT
kernels, and `hdf5` the file template.
"""

import argparse
import hashlib
import io
import os
import shutil
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from benchmarks.harness import in_memory, measure
from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.utils.random_streams import RandomStreams
from ccsn_schema import spectrogram
from ccsn_schema.format.manifest import ArraySpec, Spectrogram
from ccsn_schema.storage.hdf5 import encode_files
from ccsn_schema.utils.allocator import retain_freed_memory
from ccsn_schema.utils.console import print_table
from ccsn_signal.fft import irfft
from ccsn_signal.kernels.transforms import compute_inverse_transform, compute_spectrograms


class RecipeCase(NamedTuple):
    small_row_count: int
    size_ratio: int
    peers: list[str]


RECIPE_CASES = {
    "test2": RecipeCase(896, 20, ["ml4gw", "PyCBC"]),
    "train": RecipeCase(1344, 12, ["NumPy and PyCBC"]),
    "test3": RecipeCase(64, 20, ["gengli alone"]),
    "hlvk-train": RecipeCase(150, 12, ["bilby"]),
    "spectrograms": RecipeCase(30, 10, ["bilby and SciPy"]),
}
REPEAT_COUNT = 3


def time_call_s(function, call_count):
    return min(timeit.repeat(function, number=call_count, repeat=5)) / call_count


def measure_commands(commands, output, cores=0):
    """Return the fastest run of each command, by key. Runs are interleaved, and `output` is deleted after each."""
    runs = {key: [] for key in commands}
    for _ in range(REPEAT_COUNT):
        for key, command in commands.items():
            runs[key].append(measure(*command, cores=cores))
            shutil.rmtree(output)
    return {key: min(results) for key, results in runs.items()}


def measure_lower_bound_s(name, scratch):
    """Return the time per row of the steps that every generator of this format needs."""
    template = load_registry().resolve_recipe(name).build_manifest_template(name)
    series_count = sum(part.rows * len({"strain", "signal"} & {*part.arrays}) for part in template.parts)
    noise_count = sum(part.rows for part in template.parts if "strain" in part.arrays)
    block, spectra, bit_generator = np.ones(2**26, np.uint8), np.ones((32, 3073), np.complex64), np.random.SFC64(0)

    def write_block():
        (scratch / f"block-{len([*scratch.iterdir()])}").write_bytes(block)

    byte_s = (time_call_s(lambda: hashlib.sha256(block), 1) + time_call_s(write_block, 1)) / block.nbytes
    fft_sample_s = time_call_s(lambda: compute_inverse_transform(spectra, 6144), 100) / (32 * 6144)
    random_sample_s = time_call_s(lambda: bit_generator.random_raw(3 * 2**12), 100) / 2**15
    for path in scratch.glob("block-*"):
        path.unlink()
    sample_s = fft_sample_s * series_count + random_sample_s * noise_count
    return (byte_s * template.nbytes + sample_s * len(template.detectors) * template.samples) / template.rows


def compare_recipe(name, seed, scale, scratch):
    case, output = RECIPE_CASES[name], scratch / "out"
    small, large = case.small_row_count, case.small_row_count * max(2, round(case.size_ratio * scale))
    commands = {}
    for rows in (small, large):
        commands["datagen", rows] = ("datagen", "build", name, "--rows", rows, "--seed", seed, "--workers=1")
        commands["datagen", rows] += ("--out", output)
        commands |= {(peer, rows): ("python", "-m", "benchmarks.peers", peer, rows, output) for peer in case.peers}
    runs = measure_commands(commands, output, cores=1)
    row_s = {key: (runs[key, large].wall_s - runs[key, small].wall_s) / (large - small) for key, _ in runs}
    cells = {key: f"{row_s[key] * 1e6:,.0f} us, {runs[key, large].peak_bytes / 1e6:.0f} MB" for key in row_s}
    bound = "-" if name == "test3" else f"{row_s['datagen'] / measure_lower_bound_s(name, scratch):.1f}x"
    return [
        (f"one {name} row", cells["datagen"], peer, cells[peer], f"{row_s[peer] / row_s['datagen']:.2f}x", bound)
        for peer in case.peers
    ]


def compare_core_usage(seed, scale, scratch):
    """Compare the default build, start-up included, with explicit worker counts and with ml4gw on all cores."""
    rows, output = 896 * max(1, round(22 * scale)), scratch / "out"  # whole shards of the peer
    build = ("datagen", "build", "test2", "--rows", rows, "--seed", seed, "--out", output)
    commands = {
        "default": build,
        "--workers 1": (*build, "--workers=1"),
        "--workers 2": (*build, "--workers=2"),
        "ml4gw": ("python", "-m", "benchmarks.peers", "ml4gw", rows, output),
    }
    wall_s = {key: run.wall_s for key, run in measure_commands(commands, output).items()}
    default_s = wall_s.pop("default")
    return [
        (
            f"{rows:,} test2 rows, all cores",
            f"{default_s:.2f} s",
            key,
            f"{time_s:.2f} s",
            f"{time_s / default_s:.2f}x",
            "-",
        )
        for key, time_s in wall_s.items()
    ]


def compare_deviates(seed, scale, scratch):
    """Time the noise spectra of 32 ET rows. NumPy's generator is also seeded per row, and writes in place."""
    keys = np.arange(32, dtype=np.uint64) + np.uint64(seed)

    def sample_with_numpy():
        out = np.empty((len(keys), 2 * 3 * 3073), np.float32)
        for key, row in zip(keys.tolist(), out, strict=True):
            np.random.Generator(np.random.SFC64(key)).standard_normal(dtype=np.float32, out=row)

    table_s = time_call_s(lambda: RandomStreams(keys).sample_complex_normal("noise", 3, 3073), 10) / len(keys)
    numpy_s = time_call_s(sample_with_numpy, 10) / len(keys)
    cells = (f"{table_s * 1e6:.0f} us", "standard_normal", f"{numpy_s * 1e6:.0f} us", f"{numpy_s / table_s:.2f}x")
    return [("deviates of one row", *cells, "-")]


def compare_transforms(seed, scale, scratch):
    """Time the inverse FFTs of 32 ET rows, and one 256 x 1024 spectrogram."""
    retain_freed_memory()
    values = np.random.default_rng(seed).standard_normal((96, 6146), np.float32)
    spectra, series, image = values.view(np.complex64), values.ravel()[:20970], np.empty((256, 1024), np.float32)
    settings = Spectrogram(window_samples=510, hop_samples=20, power_floor=0.01)
    cases = {
        "96 inverse FFTs": (lambda: compute_inverse_transform(spectra, 6144), lambda: irfft(spectra, 6144)),
        "one spectrogram": (
            lambda: compute_spectrograms(series, settings, image),
            lambda: np.copyto(image, spectrogram.image(series, settings)),
        ),
    }
    times_s = {name: [time_call_s(function, 20) for function in functions] for name, functions in cases.items()}
    return [
        (name, f"{own_s * 1e6:.0f} us", "ducc0", f"{library_s * 1e6:.0f} us", f"{library_s / own_s:.2f}x", "-")
        for name, (own_s, library_s) in times_s.items()
    ]


def compare_hdf5_encoding(seed, scale, scratch):
    """Encode, hash and write 16 shards of 64 MiB on one thread per core, as a default build does."""
    values = np.random.default_rng(seed).random(2**24, np.float32)

    def encode_with_template():
        return encode_files({"strain": ArraySpec("<f4", values.shape)}, {"strain": values.data.cast("B")})[""]

    def encode_with_h5py():
        buffer = io.BytesIO()
        with h5py.File(buffer, "w") as file:
            file["strain"] = values
        return [buffer.getvalue()]

    def write_shard(encode, index):
        digest, path = hashlib.sha256(), scratch / f"shard-{index}"
        with path.open("wb") as file:
            for piece in encode():
                digest.update(piece)
                file.write(piece)
        path.unlink()

    retain_freed_memory()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        template_s, h5py_s = (
            time_call_s(lambda encode=encode: list(pool.map(partial(write_shard, encode), range(16))), 1) / 16
            for encode in (encode_with_template, encode_with_h5py)
        )
    cells = (f"{template_s * 1e3:.0f} ms", "h5py's own write", f"{h5py_s * 1e3:.0f} ms", f"{h5py_s / template_s:.2f}x")
    return [("storing one shard, all cores", *cells, "-")]


def main():
    other_cases = {
        "cores": compare_core_usage,
        "deviates": compare_deviates,
        "transforms": compare_transforms,
        "hdf5": compare_hdf5_encoding,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*RECIPE_CASES, *other_cases])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the large builds")
    arguments = parser.parse_args()
    lines = []
    with in_memory() as directory:
        for name in arguments.cases:
            settings = arguments.seed, arguments.scale, Path(directory)
            lines += other_cases[name](*settings) if name in other_cases else compare_recipe(name, *settings)
    print_table(("work", "datagen", "baseline", "baseline's time", "speed-up", "datagen / lower bound"), lines)


if __name__ == "__main__":
    main()
