"""Generation of one shard's arrays: select the noise, inject into it, and transform to samples."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ccsn_datagen.injection.base import Columns, Injector, RejectionCounts, get_injection_param_specs, split_into_chunks
from ccsn_datagen.noise.base import NoiseBatch, NoiseSource
from ccsn_datagen.utils.random_streams import compute_row_keys
from ccsn_schema.dataset.writer import ShardTask, ShardWriteResult, write_shard
from ccsn_schema.format.manifest import Manifest, Rejected
from ccsn_schema.storage.store import Store
from ccsn_signal.fft import Series
from ccsn_signal.kernels.jit import compile_kernel
from ccsn_signal.kernels.transforms import compute_spectrograms

get_threadpool_controller = cache(ThreadpoolController)


@dataclass(frozen=True)
class ShardGenerator:
    """The state that a worker needs. It includes the waveforms and noise curves, but not recorded strain."""

    plan: Manifest
    seed: int
    noise: NoiseSource
    injectors: dict[str, Injector]  # by part name; a noise part has none

    def write_shard(self, store: Store, task: ShardTask) -> ShardWriteResult:
        with get_threadpool_controller().limit(limits=1):
            arrays, rejected = self.generate_rows(task.part, task.first_row, task.rows)
        return write_shard(store, self.plan, task, arrays, rejected)

    def generate_rows(self, part_name: str, first_row: int, row_count: int) -> tuple[Columns, list[Rejected]]:
        """Return the arrays of consecutive rows of a part, by their paths in a shard, and the rejected draws."""
        plan, part = self.plan, self.plan.get_part(part_name)
        # A stored dataset that is being repaired may declare fewer parameters than the injector sets.
        specs = get_injection_param_specs(self.injectors.get(part_name))
        params = plan.allocate_params(row_count, part.model_copy(update={"params": specs | part.params}))
        params["detector_snr"][:] = 0
        params["label"][:] = plan.classes.index(part.label)
        params["key"] = keys = compute_row_keys(self.seed, plan.name, part_name, first_row, row_count)
        names = {*part.arrays, "strain"} if "spectrogram" in part.arrays else part.arrays
        arrays: Columns = {name: np.empty((row_count, *plan.get_row_shape(name)), np.float32) for name in names}
        rejected: RejectionCounts = Counter()
        for batch in self.noise.select_noise(part_name, first_row, keys):
            for name, values in batch.params.items():
                params[name][batch.rows] = values
            batch_arrays = {name: values[batch.rows] for name, values in arrays.items()}
            batch_params = {name: values[batch.rows] for name, values in params.items()}
            self._fill_batch(part_name, batch, batch_arrays, batch_params, rejected)
        if plan.spectrogram and "spectrogram" in arrays:
            compute_spectrograms(arrays["strain"], plan.spectrogram, arrays["spectrogram"])
        arrays = {name: arrays[name] for name in part.arrays}
        return arrays | {f"params/{name}": params[name] for name in plan.get_param_specs(part)}, [
            Rejected(part=part_name, family=family, distance_kpc=distance_kpc, draws=draws)
            for (family, distance_kpc), draws in rejected.items()
        ]

    def _fill_batch(
        self, part_name: str, batch: NoiseBatch, arrays: Columns, params: Columns, rejected: RejectionCounts
    ) -> None:
        grid, keys = self.noise.grid, params["key"]

        if (injector := self.injectors.get(part_name)) is None:
            for chunk in split_into_chunks(len(keys), grid):
                out = arrays["strain"][chunk]
                noise = batch.read_noise(np.r_[chunk], out)
                if not np.may_share_memory(noise, out):
                    out[:] = noise
            return
        omitted = np.empty((0, 0, 0), np.float32)
        for rows, spectra in injector.inject(keys, batch.whitening_filter, batch.gps_start, params, rejected):
            signal = grid.transform_to_samples(spectra)
            noise = batch.read_noise(rows, None) if "strain" in arrays else omitted
            if noise is not omitted and noise.shape != signal.shape:  # the kernel does not check its indices
                raise ValueError(f"read_noise returned the shape {noise.shape}, not {signal.shape}")
            outputs = arrays.get("signal", omitted), arrays.get("strain", omitted), params["peak_amplitude"]
            _store_injections(signal, np.require(noise, np.float32, ["C", "W"]), rows, *outputs)


@compile_kernel("(f4[:, :, ::1], f4[:, :, ::1], i8[::1], f4[:, :, ::1], f4[:, :, ::1], f8[::1])")
def _store_injections(
    signal: Series,
    noise: Series,
    rows: NDArray[np.int64],
    signal_out: Series,
    strain_out: Series,
    peak_out: NDArray[np.float64],
) -> None:
    """Store signals [len(rows), detectors, samples] at `rows` of the outputs. An empty output is skipped."""
    for index, row in enumerate(rows):
        peak_bits = np.int32(0)  # non-negative floats are ordered like their bits, and an integer maximum vectorizes
        for detector in range(signal.shape[1]):
            for n in range(signal.shape[2]):
                value = signal[index, detector, n]
                peak_bits = max(peak_bits, np.float32(abs(value)).view(np.int32))
                if len(signal_out):
                    signal_out[row, detector, n] = value
                if len(strain_out):
                    strain_out[row, detector, n] = noise[index, detector, n] + value  # arXiv:2601.01376, Eq. 6
        peak_out[row] = np.int32(peak_bits).view(np.float32)
