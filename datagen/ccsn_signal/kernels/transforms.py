"""The two transforms that dominate a build, on kernels that are compiled for their sizes.

Unusual sizes go to ducc0. `python -m benchmarks.generation transforms` compares the two.
"""

import json
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from ccsn_schema import spectrogram
from ccsn_schema.format.manifest import Spectrogram
from ccsn_schema.utils.hashing import compute_sha256
from ccsn_signal.fft import Series, Spectra, irfft
from ccsn_signal.kernels import fft_ir, vector_ir
from ccsn_signal.kernels.jit import compile_kernel
from ccsn_signal.kernels.vector_ir import LANE_COUNT

_MAX_LENGTH = 2**16
_PRIME_PRODUCT = 2 * 3 * 5 * 7 * 11 * 13 * 17  # a butterfly's code grows with the square of its prime
_CACHE_LINE_BYTES = 64


def compute_inverse_transform(spectra: Spectra, samples: int, out: Series | None = None) -> Series:
    """Return the first `samples` of the orthonormal inverse real FFT. [..., bins] -> [..., samples]."""
    length, shape = 2 * (spectra.shape[-1] - 1), (*spectra.shape[:-1], samples)
    out = np.empty(shape, np.float32) if out is None else out
    if out.size and _has_kernel(length) and LANE_COUNT <= samples <= length:
        _check_output(out, shape)
        arrays = np.ascontiguousarray(spectra, np.complex64), out, _allocate_vectors(length + 2)
        _run_kernel("emit_inverse_transform", (length, samples), arrays, out.size // samples)
    else:
        out[...] = irfft(spectra, length)[..., :samples]
    return out


def compute_spectrograms(series: Series, settings: Spectrogram, out: NDArray[np.float32]) -> None:
    """Set `out` [..., bins, frames] to `ccsn_schema.spectrogram.image` of `series` [..., samples]."""
    length, (bins, frames) = settings.window_samples, settings.get_image_shape(series.shape[-1])
    _check_output(out, (*series.shape[:-1], bins, frames))
    if not (_has_kernel(length) and frames >= LANE_COUNT and settings.power_floor >= np.finfo(np.float32).tiny):
        for index in np.ndindex(series.shape[:-1]):  # a single image fits the CPU cache
            out[index] = spectrogram.image(series[index], settings)
        return
    constants = length, settings.hop_samples, frames, settings.power_floor
    power = _allocate_vectors((bins + 1) * math.ceil(frames / LANE_COUNT))
    buffers = spectrogram.get_window(length), _allocate_vectors(length), power
    for index in np.ndindex(series.shape[:-1]):
        arrays = np.ascontiguousarray(series[index], np.float32), out[index], *buffers
        _run_kernel("emit_spectrogram", constants, arrays, frames)


def _has_kernel(length: int) -> bool:
    return LANE_COUNT <= length <= _MAX_LENGTH and length % 2 == 0 and pow(_PRIME_PRODUCT, 16, length) == 0


def _check_output(out: NDArray[np.float32], shape: tuple[int, ...]) -> None:
    if out.shape != shape or out.dtype != np.float32 or not out.flags.carray:
        raise ValueError(f"out must be a writable, C-contiguous float32 array of shape {shape}, not {out.shape}")


def _allocate_vectors(count: int) -> NDArray[np.uint8]:
    memory = np.empty(4 * LANE_COUNT * count + _CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE_BYTES :]


def _run_kernel(name: str, settings: tuple[float, ...], arrays: tuple[NDArray[Any], ...], count: int) -> None:
    """Run the code of `fft_ir.NAME(kernel, *settings)`."""
    arguments = (*(array.ctypes.data for array in arrays), count)
    _load_kernel(json.dumps([name, *settings]), len(arguments))(arguments)


@cache
def _load_kernel(description: str, argument_count: int) -> Callable[[tuple[int, ...]], None]:
    def run(arguments: tuple[int, ...]) -> None:
        _emit_code(description, arguments)

    # Numba names its cache files after the function, and does not notice changes in other modules.
    sources = (Path(str(module.__file__)).read_bytes() for module in (fft_ir, vector_ir))
    run.__qualname__ = f"run_{compute_sha256([description.encode(), *sources])[:16]}"
    return compile_kernel((types.UniTuple(types.intp, argument_count),))(run)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _emit_code(typing_context: Any, description: Any, arguments: Any) -> Any:
    name, *settings = json.loads(description.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        words = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        getattr(fft_ir, name)(vector_ir.KernelBuilder(builder, words), *settings)

    return types.void(description, arguments), generate
