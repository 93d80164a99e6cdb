"""Conditioning beside ml4gw, and its memory from one hour of strain to ten: python -m benchmarks.strain.conditioning

It needs ml4gw, and 2.4 GB in the temporary directory. Both libraries get the same arrays in memory, one core and equal
settings: a median PSD of each 64 s from 2 s FFTs, a 2 s filter, and the band 24 to 1600 Hz.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from gwpy.timeseries import TimeSeries
from ml4gw.transforms import SpectralDensity, Whiten
from numpy.typing import NDArray

from benchmarks.harness import hardware, measure
from ccsn_schema.utils.console import print_table
from ccsn_signal import read_strain, whiten_strain

DETECTORS = ("H1", "L1")
SAMPLE_RATE_HZ = 4096
BAND_HZ = (24, 1600)
START_GPS = 1_400_000_000
BLOCK_S, BLOCK_COUNT = 64, 16
REPEAT_COUNT = 5
HOUR_COUNTS = (1, 10)

_STREAM_BLOCKS = """
import sys
from ccsn_signal import read_strain, whiten_block
for block in read_strain(sys.argv[1:]).split_blocks():
    whiten_block(block)
"""


def make_series(detector: str, duration_s: int, start_gps: int = START_GPS) -> TimeSeries:
    samples = 1e-21 * np.random.default_rng([start_gps, *detector.encode()]).standard_normal(
        duration_s * SAMPLE_RATE_HZ
    )
    return TimeSeries(samples, t0=start_gps, sample_rate=SAMPLE_RATE_HZ, name=f"{detector}:STRAIN")


def whiten_with_ccsn_signal(series: list[TimeSeries]) -> NDArray[np.float32]:
    return whiten_strain(read_strain(series), band_hz=BAND_HZ)[0].samples


@torch.inference_mode()
def whiten_with_ml4gw(series: list[TimeSeries]) -> NDArray[np.float32]:
    estimate_psd = SpectralDensity(SAMPLE_RATE_HZ, fftlength=2, average="median", fast=True)
    whiten = Whiten(fduration=2, sample_rate=SAMPLE_RATE_HZ, highpass=BAND_HZ[0], lowpass=BAND_HZ[1])
    strain = torch.from_numpy(np.stack([each.value for each in series]))
    blocks = strain.unfold(1, (BLOCK_S + 2) * SAMPLE_RATE_HZ, BLOCK_S * SAMPLE_RATE_HZ).unbind(1)
    return torch.cat([whiten(block[None], estimate_psd(block))[0] for block in blocks], dim=1).numpy()


def compare_speed() -> None:
    torch.set_num_threads(1)
    series = [make_series(detector, BLOCK_S * BLOCK_COUNT + 2) for detector in DETECTORS]
    functions: dict[str, Callable[[list[TimeSeries]], NDArray[np.float32]]] = {
        "ccsn_signal": whiten_with_ccsn_signal,
        "ml4gw": whiten_with_ml4gw,
    }
    cpu_s: dict[str, list[float]] = {name: [] for name in functions}
    outputs = {}
    for _ in range(REPEAT_COUNT):
        for name, function in functions.items():
            start_s = time.process_time()
            outputs[name] = function(series)
            cpu_s[name].append(time.process_time() - start_s)
    medians_ms = {name: 1e3 * np.median(times) / (BLOCK_S * BLOCK_COUNT) for name, times in cpu_s.items()}
    print_table(
        ("library", "CPU ms per second of H1 and L1", "speed"),
        [(name, f"{cpu_ms:.3f}", f"{medians_ms['ml4gw'] / cpu_ms:.1f}x") for name, cpu_ms in medians_ms.items()],
    )
    print(f"Correlation of the outputs: {np.corrcoef([output.ravel() for output in outputs.values()])[0, 1]:.4f}\n")


def compare_memory() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        for hour in range(max(HOUR_COUNTS)):
            for detector in DETECTORS:
                paths.append(Path(directory, f"{detector}-{hour}.hdf5"))
                make_series(detector, 3600, START_GPS + 3600 * hour).write(paths[-1], compression=None)
        for hour_count in HOUR_COUNTS:
            measured = measure("python", "-c", _STREAM_BLOCKS, *paths[: hour_count * len(DETECTORS)], cores=1)
            rows.append((f"{hour_count} h", f"{measured.peak_bytes / 1e6:.0f} MB", f"{measured.cpu_s:.1f} s"))
    print_table(("strain in files", "peak memory", "CPU time"), rows)


if __name__ == "__main__":
    print(hardware())
    compare_speed()
    compare_memory()
