"""Row sources: shards on disk, pools resident on the device, and Gaussian noise generated on the device."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccsn_schema import Dataset, Manifest
from ccsn_schema.format.constants import NOISE
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.console import format_size
from ccsn_training import hardware
from ccsn_training.data.pools import Rows, SamplingConfig

UPLOAD_CHUNK_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


class RowSource(Protocol):
    """Reads rows in two phases, neither of which waits for the device."""

    def prefetch(self, rows: Rows) -> Tensor:
        """Prepare `rows` on the host. Runs on a worker thread."""

    def materialize(self, prefetched: Tensor) -> Tensor:
        """Return the rows on the device, [len(rows), ...], in a tensor that the caller may modify."""


def read_rows(dataset: Dataset, array: str, rows: Rows, device: torch.device) -> Tensor:
    """Rows of `array` in host memory, which is pinned if `device` is a GPU."""
    shape = (len(rows), *dataset.manifest.get_row_shape(array))
    values = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=device.type == "cuda")
    dataset.read(array, rows, out=values.numpy())
    return values


def pin_array(values: NDArray[Any], device: torch.device) -> Tensor:
    """A host tensor that can be copied to `device` asynchronously."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory() if device.type == "cuda" else tensor


@dataclass(frozen=True)
class ShardRowSource:
    """Reads each batch from the shards."""

    dataset: Dataset
    array: str
    device: torch.device

    def prefetch(self, rows: Rows) -> Tensor:
        return read_rows(self.dataset, self.array, rows, self.device)

    def materialize(self, prefetched: Tensor) -> Tensor:
        return prefetched.to(self.device, non_blocking=True)


class DeviceRowSource:
    """Copies `rows` to the device once, and gathers each batch there."""

    def __init__(self, dataset: Dataset, array: str, rows: Rows, device: torch.device) -> None:
        self._rows, self._device = np.sort(rows), device
        row_shape = dataset.manifest.get_row_shape(array)
        self._values = torch.empty((len(rows), *row_shape), dtype=torch.float32, device=device)
        chunk_rows = max(1, UPLOAD_CHUNK_BYTES // (4 * math.prod(row_shape)))
        starts = range(0, len(rows), chunk_rows)
        chunks = prefetch_map(lambda i: read_rows(dataset, array, self._rows[i : i + chunk_rows], device), starts)
        for start, chunk in zip(starts, chunks, strict=True):
            self._values[start : start + chunk_rows].copy_(chunk, non_blocking=True)

    def prefetch(self, rows: Rows) -> Tensor:
        return pin_array(np.searchsorted(self._rows, rows), self._device)

    def materialize(self, prefetched: Tensor) -> Tensor:
        return self._values.index_select(0, prefetched.to(self._device, non_blocking=True))


class GaussianNoiseSource:
    """Whitened noise as the generator defines it: unit power per frequency bin for low <= f < high, and 0 elsewhere.

    The first virtual row index of a batch seeds its noise.
    """

    def __init__(self, manifest: Manifest, device: torch.device) -> None:
        assert manifest.band_hz is not None
        self._detector_count, self._samples, self._device = len(manifest.detectors), manifest.samples, device
        # Signals were whitened on the frequency grid of the noise curves, and then cropped to `samples`.
        curves = manifest.noise_curves
        self._fft_samples = round(manifest.sample_rate_hz / curves[0].delta_f_hz) if curves else manifest.samples
        frequencies_hz = np.arange(self._fft_samples // 2 + 1) * (manifest.sample_rate_hz / self._fft_samples)
        low_hz, high_hz = manifest.band_hz
        self._band = np.searchsorted(frequencies_hz, [low_hz, min(high_hz, manifest.sample_rate_hz / 2)]).tolist()

    def prefetch(self, rows: Rows) -> Tensor:
        return torch.from_numpy(rows)

    def materialize(self, prefetched: Tensor) -> Tensor:
        generator = torch.Generator(self._device).manual_seed(int(prefetched[0]))
        shape = (len(prefetched), self._detector_count, self._fft_samples // 2 + 1)
        spectra = torch.randn(shape, generator=generator, dtype=torch.complex64, device=self._device)
        spectra[..., : self._band[0]].zero_()
        spectra[..., self._band[1] :].zero_()
        series: Tensor = torch.fft.irfft(spectra, self._fft_samples, norm="ortho")
        return series[..., : self._samples].contiguous()


@dataclass(frozen=True)
class RowSources:
    """The sources of `BatchIndices.rows` and `BatchIndices.noise_rows`."""

    rows: RowSource
    noise: RowSource


def open_row_sources(dataset: Dataset, configs: Sequence[SamplingConfig], device: torch.device) -> RowSources:
    """Sources for the pools of `configs`: resident on `device` if they fit its memory, else read from the shards."""
    config = configs[0]

    def collect_rows(of_noise: bool) -> Rows:
        pools = (item for each in configs for item in each.pools.items())
        selected = [rows for name, rows in pools if (config.adds_noise and name == NOISE) == of_noise]
        return np.concatenate([np.empty(0, np.int64), *selected])

    rows, noise_rows = collect_rows(of_noise=False), collect_rows(of_noise=True)
    pool_bytes = 4 * math.prod(dataset.manifest.get_row_shape(config.array)) * (len(rows) + len(noise_rows))
    is_resident = 0 < pool_bytes <= hardware.get_resident_limit_bytes(device)
    if is_resident:
        log.info("Copying %s of rows to %s.", format_size(pool_bytes), device)

    def open_source(array: str, rows: Rows) -> RowSource:
        return DeviceRowSource(dataset, array, rows, device) if is_resident else ShardRowSource(dataset, array, device)

    if config.generates_noise:
        return RowSources(open_source(config.array, rows), GaussianNoiseSource(dataset.manifest, device))
    return RowSources(open_source(config.array, rows), open_source("strain", noise_rows))
