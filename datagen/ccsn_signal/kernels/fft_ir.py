"""The IR of the kernels in `transforms`: FFTs in which each vector lane holds another series.

A real transform of length N is a complex one of length N / 2 on the even and odd samples. That one decimates in
frequency, in place, in a buffer of vectors whose real and imaginary parts alternate.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ccsn_signal.kernels.vector_ir import LANE_COUNT, Array, KernelBuilder, Value, transpose_vectors

_MAX_COMPOSITE_RADIX = 4  # a larger butterfly does not fit the 16 registers of AVX2
_COMPLEX_WORDS = 2 * LANE_COUNT


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def multiply(self, real: Value | float, imag: Value | float) -> "Complex":
        return Complex(
            self.real.multiply_add(real, -(self.imag * imag)), self.real.multiply_add(imag, self.imag * real)
        )

    def add_scaled(self, other: "Complex", factor: float) -> "Complex":
        return Complex(other.real.multiply_add(factor, self.real), other.imag.multiply_add(factor, self.imag))

    def rotate(self, numerator: int, denominator: int) -> "Complex":
        """Multiply by exp(2 pi i numerator / denominator)."""
        quarter_turns, remainder = divmod(4 * (numerator % denominator), denominator)
        if remainder:
            angle = 2 * math.pi * numerator / denominator
            return self.multiply(math.cos(angle), math.sin(angle))
        return reduce(lambda z, _: Complex(-z.imag, z.real), range(quarter_turns), self)


def emit_inverse_transform(kernel: KernelBuilder, length: int, samples: int) -> None:
    """Arguments: spectra [count, length / 2 + 1], output [count, samples], a buffer of length + 2 vectors, count."""
    half = length // 2
    spectra, output, buffer = kernel.arrays
    order = _compute_output_order(half)
    offsets = kernel.add_table(np.stack([order, order + LANE_COUNT], axis=1))
    with kernel.loop(kernel.count, LANE_COUNT) as first_row:
        rows = [(first_row + lane).clip(kernel.count - 1) for lane in range(LANE_COUNT)]
        _load_lanes(kernel, [spectra + row * (length + 2) for row in rows], length + 2, buffer)
        for edge in (0, half):  # the bins at 0 Hz and at the Nyquist frequency are real
            buffer[edge * _COMPLEX_WORDS + LANE_COUNT] = buffer[edge * _COMPLEX_WORDS] * 0
        with kernel.loop(half // 2 + 1) as k:
            cells = buffer + k * _COMPLEX_WORDS, buffer + (-k + half) * _COMPLEX_WORDS
            for cell, value in zip(cells, _combine_mirrored_bins(kernel, cells, k, length, 1), strict=True):
                _store_complex(cell, value)
        _transform_buffer(kernel, buffer, half, 1)
        targets = [output + row * samples for row in rows]
        with kernel.loop(samples, LANE_COUNT) as block:
            start = block.clip(samples - LANE_COUNT)  # the last block overlaps the one before
            vectors = [buffer[(offsets + start).load_integer(index)] for index in range(LANE_COUNT)]
            for target, vector in zip(targets, transpose_vectors(vectors), strict=True):
                target[start] = vector * length**-0.5


def emit_spectrogram(kernel: KernelBuilder, length: int, hop: int, frame_count: int, power_floor: float) -> None:
    """Arguments: series, image [bins, frame_count], window, a buffer of `length` vectors, one for the power.

    The power is collected in groups of LANE_COUNT frames, so that the image can then be written sequentially.
    """
    half = length // 2
    series, image, window, buffer, power = kernel.arrays
    order = _compute_output_order(half)
    offsets = kernel.add_table(np.r_[order, order[:1]])
    stride = half + 2  # per frame: one more than the bins, because a power of two would cause cache conflicts
    with kernel.loop(frame_count, LANE_COUNT) as group:
        frames = series + group.clip(frame_count - LANE_COUNT) * hop
        _load_lanes(kernel, [frames + lane * hop for lane in range(LANE_COUNT)], length, buffer, window)
        _transform_buffer(kernel, buffer, half, -1)
        with kernel.loop(half // 2 + 1) as k:
            bins = k, -k + half
            cells = buffer + offsets.load_integer(bins[0]), buffer + offsets.load_integer(bins[1])
            for index, value in zip(bins, _combine_mirrored_bins(kernel, cells, k, length, -1), strict=True):
                squared = value.real.multiply_add(value.real, value.imag * value.imag)
                power[group * stride + index * LANE_COUNT] = squared.multiply_add(0.25, power_floor)
    with kernel.loop(half + 1) as index, kernel.loop(frame_count, LANE_COUNT) as group:
        frame = group.clip(frame_count - LANE_COUNT)
        image[index * frame_count + frame] = _compute_log(power[group * stride + index * LANE_COUNT])


def _compute_log(vector: Value) -> Value:
    """ln(m 2^e) = e ln 2 + 2 artanh(s), with s = (m - 1) / (m + 1). The series' error is below 1e-9."""
    mantissa, exponent = vector.split_exponent(math.sqrt(0.5))
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = square.multiply_add(2 / 9, 2 / 7)
    for power in (5, 3, 1):
        series = series.multiply_add(square, 2 / power)
    return series.multiply_add(ratio, exponent.multiply_add(math.log(2), vector * 0))  # NaN unless `vector` is finite


def _load_complex(cell: Array) -> Complex:
    return Complex(cell[0], cell[LANE_COUNT])


def _store_complex(cell: Array, value: Complex) -> None:
    cell[0], cell[LANE_COUNT] = value.real, value.imag


def _multiply_by_entry(value: Complex, entry: Array) -> Complex:
    return value.multiply(entry.load_broadcast(0), entry.load_broadcast(1))


def _load_lanes(
    kernel: KernelBuilder, sources: list[Array], count: int, buffer: Array, window: Array | None = None
) -> None:
    """Copy `count` floats of each source into its lane of `buffer`, multiplied by `window` if given."""
    with kernel.loop(count, LANE_COUNT) as block:
        start = block.clip(count - LANE_COUNT)
        vectors = [source[start] * window[start] if window else source[start] for source in sources]
        for index, vector in enumerate(transpose_vectors(vectors)):
            (buffer + start * LANE_COUNT)[index * LANE_COUNT] = vector


def _combine_mirrored_bins(
    kernel: KernelBuilder, cells: tuple[Array, Array], k: Value, length: int, sign: int
) -> tuple[Complex, Complex]:
    """Convert bins k and length / 2 - k of the real transform to those of the complex one, or back if `sign` is -1.

    The latter gives twice the real transform.
    """
    twiddles = sign * 1j * np.exp(sign * 2j * np.pi * np.arange(length // 4 + 1) / length)
    first, second = _load_complex(cells[0]), _load_complex(cells[1]).conjugate()
    even = first + second
    odd = _multiply_by_entry(first - second, kernel.add_table(twiddles.astype(np.complex64)) + k * 2)
    return even + odd, (even - odd).conjugate()


def _choose_radices(length: int) -> list[int]:
    if length == 1:
        return []
    divisors = [divisor for divisor in range(2, length + 1) if length % divisor == 0]
    radix = max(divisor for divisor in divisors if divisor <= max(_MAX_COMPOSITE_RADIX, divisors[0]))
    return [radix, *_choose_radices(length // radix)]


def _compute_output_order(length: int) -> NDArray[np.int32]:
    """Return the buffer offset of each output of `_transform_buffer`: its index with the digits reversed."""
    return np.arange(length, dtype=np.int32).reshape(_choose_radices(length)).T.ravel() * _COMPLEX_WORDS


def _transform_buffer(kernel: KernelBuilder, buffer: Array, length: int, sign: int) -> None:
    """Compute sum_n z[n] exp(sign 2 pi i k n / length) in place. Each block is finished while it is in the cache."""
    radix = _choose_radices(length)[0]
    stride = length // radix
    twiddles = np.exp(sign * 2j * np.pi * np.outer(range(stride), range(radix)) / length)
    table = kernel.add_table(twiddles.astype(np.complex64))
    with kernel.loop(stride) as k:
        cells = [buffer + k * _COMPLEX_WORDS + index * stride * _COMPLEX_WORDS for index in range(radix)]
        for index, value in enumerate(_transform_values(list(map(_load_complex, cells)), sign)):
            is_rotated = index > 0 and stride > 1
            entry = table + k * (2 * radix) + 2 * index
            _store_complex(cells[index], _multiply_by_entry(value, entry) if is_rotated else value)
    if stride > 1:
        with kernel.loop(radix) as block:
            _transform_buffer(kernel, buffer + block * (stride * _COMPLEX_WORDS), stride, sign)


def _transform_values(values: list[Complex], sign: int) -> list[Complex]:
    """Return the DFT of a few values as straight-line code (Cooley and Tukey 1965)."""
    length = len(values)
    prime = next(divisor for divisor in range(2, length + 1) if length % divisor == 0)
    if length == 2:
        return [values[0] + values[1], values[0] - values[1]]
    if prime < length:
        parts = [_transform_values(values[offset::prime], sign) for offset in range(prime)]
        columns = [
            _transform_values([part[k].rotate(sign * offset * k, length) for offset, part in enumerate(parts)], sign)
            for k in range(length // prime)
        ]
        return [column[index] for index in range(prime) for column in columns]
    # For an odd prime, outputs k and -k share their sums of cosine and of sine terms.
    indices = range(1, length // 2 + 1)
    sums, differences = [values[n] + values[-n] for n in indices], [values[n] - values[-n] for n in indices]
    outputs = [reduce(Complex.__add__, sums, values[0])] * length
    for k in indices:
        angles = [2 * math.pi * sign * k * n / length for n in indices]
        even, odd = values[0], differences[0]
        for n, angle in enumerate(angles):
            even = even.add_scaled(sums[n], math.cos(angle))
            odd = odd.add_scaled(differences[n], math.sin(angle) / math.sin(angles[0])) if n else odd
        odd = odd.rotate(1, 4)
        outputs[k], outputs[-k] = (even.add_scaled(odd, side * math.sin(angles[0])) for side in (1, -1))
    return outputs
