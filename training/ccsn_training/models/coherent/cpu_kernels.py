"""Numba kernels for Eqs. C1-C7, C9 and C11 of docs/models.md. Each lane of a vector holds one row."""

import math
from typing import Any

import numpy as np

from ccsn_training.models.coherent import cpu_plans
from ccsn_training.models.coherent.cpu_plans import MAX_BLOCK_TIMES, TILE_SIZE, Array, BankPlan, MaskConstants, StftPlan
from ccsn_training.models.common import simd
from ccsn_training.models.common.simd import (
    LANE_COUNT,
    Vector,
    Vectors,
    allocate_vectors,
    broadcast,
    compile_function,
    exp,
    log,
    sqrt,
    to_unsigned,
)
from ccsn_training.models.common.stft import NOISE_POWER

DEPENDENCY_CHECKSUM = simd.compute_source_checksum(cpu_plans.__file__)
TRANSPOSE_SAMPLES = 256

to_signed: Any = np.int64  # a function is compiled again for each literal argument


@compile_function
def fill(vectors: Vectors, value: float) -> None:
    for index in range(len(vectors)):
        vectors[index] = broadcast(value)


@compile_function
def allocate_matrix(shape: tuple[int, int]) -> Vectors:
    return allocate_vectors(shape[0] * shape[1]).reshape(shape)


@compile_function
def project_rows(rows: Array, basis: Array) -> Vectors:
    """Eq. C1: float32 [at most LANE_COUNT, 3, N] -> streams [3, N]. Surplus lanes repeat the last row."""
    samples = rows.shape[2]
    vectors = allocate_vectors(3 * samples)
    lanes, streams = vectors.view(np.float32).reshape(3, samples, LANE_COUNT), vectors.reshape(3, samples)
    for start in range(0, samples, TRANSPOSE_SAMPLES):
        indices = range(to_unsigned(start), to_unsigned(min(start + TRANSPOSE_SAMPLES, samples)))
        for channel in range(3):
            for lane in range(LANE_COUNT):
                for n in indices:
                    lanes[channel, n, lane] = rows[min(lane, len(rows) - 1), channel, n]
        for n in indices:
            first, second, third = streams[0, n], streams[1, n], streams[2, n]
            for stream in range(3):
                streams[stream, n] = basis[stream, 0] * first + basis[stream, 1] * second + basis[stream, 2] * third
    return streams


@compile_function
def store_rotated(
    spectrum: Vectors, index: int, real: Vector, imag: Vector, twiddles: Array, twiddle_index: int
) -> None:
    cos, sin = twiddles[twiddle_index, 0], twiddles[twiddle_index, 1]
    spectrum[index, 0], spectrum[index, 1] = real * cos - imag * sin, real * sin + imag * cos


@compile_function
def transform_frame(real: Vectors, imag: Vectors, frame: int, stft: StftPlan, spectrum: Vectors) -> None:
    """Eq. C2 for the series ``real + i imag``, into `spectrum` [L, 2] in bit-reversed order.

    The FFT decimates in frequency, with radix 4 and a last pass of radix 2 if needed.
    """
    length = len(stft.window)
    for n in range(length):
        sample = to_unsigned(frame * length // 2 - length // 4 + n)  # a negative index wraps past the end
        if sample < to_unsigned(len(real)):
            spectrum[n, 0] = real[sample] * stft.window[n]
            spectrum[n, 1] = imag[sample] * stft.window[n]
        else:
            spectrum[n, 0] = spectrum[n, 1] = broadcast(0)
    size, group_count = length, 1
    while size >= 4:
        quarter = to_unsigned(size // 4)
        for group in range(group_count):
            for n in range(size // 4):
                a = to_unsigned(group * size + n)
                b = a + quarter
                c = b + quarter
                d = c + quarter
                even_real, even_imag = spectrum[a, 0] + spectrum[c, 0], spectrum[a, 1] + spectrum[c, 1]
                odd_real, odd_imag = spectrum[b, 0] + spectrum[d, 0], spectrum[b, 1] + spectrum[d, 1]
                ac_real, ac_imag = spectrum[a, 0] - spectrum[c, 0], spectrum[a, 1] - spectrum[c, 1]
                bd_real, bd_imag = spectrum[b, 0] - spectrum[d, 0], spectrum[b, 1] - spectrum[d, 1]
                spectrum[a, 0], spectrum[a, 1] = even_real + odd_real, even_imag + odd_imag
                step = to_unsigned(n * group_count)
                store_rotated(spectrum, b, even_real - odd_real, even_imag - odd_imag, stft.twiddles, step + step)
                store_rotated(spectrum, c, ac_real + bd_imag, ac_imag - bd_real, stft.twiddles, step)
                store_rotated(spectrum, d, ac_real - bd_imag, ac_imag + bd_real, stft.twiddles, step + step + step)
        size, group_count = size // 4, group_count * 4
    if size == 2:
        for group in range(group_count):
            for part in range(2):
                left, right = spectrum[2 * group, part], spectrum[2 * group + 1, part]
                spectrum[2 * group, part], spectrum[2 * group + 1, part] = left + right, left - right


@compile_function
def separate_pixels(spectrum: Vectors, bit_reversal: Array, frequency: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the real and imaginary parts of the pixels of the two streams that `transform_frame` combined."""
    positive, negative = bit_reversal[to_unsigned(frequency)], bit_reversal[to_unsigned(len(spectrum) - frequency)]
    a, b, c, d = spectrum[positive, 0], spectrum[positive, 1], spectrum[negative, 0], spectrum[negative, 1]
    return a + c, b - d, b + d, c - a


@compile_function
def allocate_images(image_count: int, bank: BankPlan) -> Vectors:
    """Return pooled images [image_count, padded frames, cells], of which only the padding is initialized."""
    frame_count, cell_count = bank.step_count * bank.stride_frames, len(bank.cell_edges) - 1
    images = allocate_matrix((image_count, frame_count * cell_count))
    for index in range(image_count):
        fill(images[index, : bank.padding_frames * cell_count], 0.0)
        fill(images[index, (bank.padding_frames + bank.stft.frame_count) * cell_count :], 0.0)
    return images


@compile_function
def pool_stokes_parameters(streams: Vectors, bank: BankPlan) -> Vectors:
    """Eqs. C2-C3: return the cell sums of I - 2, Q, U and V."""
    images, spectrum = allocate_images(4, bank), allocate_matrix((len(bank.stft.window), 2))
    edges, cell_count = bank.cell_edges, len(bank.cell_edges) - 1
    for frame in range(bank.stft.frame_count):
        transform_frame(streams[0], streams[1], frame, bank.stft, spectrum)
        for cell in range(cell_count):
            first = second = u = v = broadcast(0)
            for frequency in range(edges[cell], edges[cell + 1]):
                real1, imag1, real2, imag2 = separate_pixels(spectrum, bank.stft.bit_reversal, frequency)
                first, second = first + real1 * real1 + imag1 * imag1, second + real2 * real2 + imag2 * imag2
                u, v = u + real1 * real2 + imag1 * imag2, v + imag1 * real2 - real1 * imag2
            index = to_unsigned((bank.padding_frames + frame) * cell_count + cell)
            images[0, index] = first + second - NOISE_POWER * (edges[cell + 1] - edges[cell])
            images[1, index], images[2, index], images[3, index] = first - second, u + u, v + v
    return images


@compile_function
def multiply(
    tiles: Array,
    inputs: Vectors,
    input_strides: tuple[int, int],
    outputs: Vectors,
    output_strides: tuple[int, int],
    column_count: int,
) -> None:
    """Multiply a matrix from `pack_tiles` by `column_count` columns. Strides are those of rows, then of columns."""
    for column in range(column_count):
        for tile in range(len(tiles)):
            a = b = c = d = e = f = broadcast(0)
            for k in range(tiles.shape[1]):
                x = inputs[to_unsigned(k * input_strides[0] + column * input_strides[1])]
                a, b, c = a + x * tiles[tile, k, 0], b + x * tiles[tile, k, 1], c + x * tiles[tile, k, 2]
                d, e, f = d + x * tiles[tile, k, 3], e + x * tiles[tile, k, 4], f + x * tiles[tile, k, 5]
            start = tile * TILE_SIZE * output_strides[0] + column * output_strides[1]
            sums = a, b, c, d, e, f
            for row in range(TILE_SIZE):
                outputs[to_unsigned(start + row * output_strides[0])] = sums[row]


@compile_function
def correlate_block(image: Vectors, start: int, bank: BankPlan, sums: Vectors) -> None:
    """Eq. C6 for the block of times from `start`, into `sums` [templates * MAX_BLOCK_TIMES].

    Long templates use the convolution theorem. For the image's spectrum a - ib and the template's c - id, the
    correlation's is [a (c + d) - (a - b) d] - i [b (c - d) - (a - b) d], which takes three real products.
    """
    feature_count, template_count = bank.stride_frames * (len(bank.cell_edges) - 1), bank.calibration.shape[1]
    steps, one, times = image[start * feature_count :], to_signed(1), to_signed(MAX_BLOCK_TIMES)
    if not bank.period:
        multiply(bank.weights[0], steps, (one, feature_count), sums, (times, one), bank.block_times)
        return
    # A row of `spectra` or `products` holds the real frequencies, then a, b and a - b of the complex ones.
    complex_count = len(bank.weights) - bank.period
    a, b, difference = bank.period - 2 * complex_count, bank.period - complex_count, bank.period
    pitch = (len(bank.weights) + TILE_SIZE) | 1  # odd, so that a column spreads over all cache sets
    spectra = allocate_vectors(feature_count * pitch)
    products = allocate_vectors(bank.weights.shape[1] * TILE_SIZE * pitch)
    for feature in range(feature_count):
        n = feature * pitch
        multiply(bank.input_transform, steps[feature:], (feature_count, one), spectra[n:], (one, one), one)
        for f in range(to_unsigned(n), to_unsigned(n + complex_count)):
            spectra[f + to_unsigned(difference)] = spectra[f + to_unsigned(a)] - spectra[f + to_unsigned(b)]
    for index in range(len(bank.weights)):
        multiply(bank.weights[index], spectra[index:], (pitch, one), products[index:], (pitch, one), one)
    for k in range(template_count):
        n = k * pitch
        for f in range(to_unsigned(n), to_unsigned(n + complex_count)):
            shared = products[f + to_unsigned(difference)]
            products[f + to_unsigned(a)] = products[f + to_unsigned(a)] - shared
            products[f + to_unsigned(b)] = products[f + to_unsigned(b)] - shared
        multiply(bank.output_transform, products[n:], (one, one), sums[k * times :], (one, one), one)


@compile_function
def accumulate_log_sum_exp(total: Vector, values: Vectors, start: int, stop: int) -> Vector:
    """Return ``ln(exp(total) + sum(exp(values[start:stop])))``."""
    maximum = total
    for index in range(to_unsigned(start), to_unsigned(stop)):
        maximum = max(maximum, values[index])
    scaled_sum = exp(total - maximum)
    for index in range(to_unsigned(start), to_unsigned(stop)):
        scaled_sum += exp(values[index] - maximum)
    return maximum + log(scaled_sum)


@compile_function
def compute_evidence(images: Vectors, bank: BankPlan, evidence: Vectors) -> None:
    """Eq. C7: write each template's E_k to `evidence`."""
    template_count = bank.calibration.shape[1]
    sums = allocate_matrix((4, bank.weights.shape[1] * TILE_SIZE * MAX_BLOCK_TIMES + 1))
    log_ratios = allocate_vectors(MAX_BLOCK_TIMES)
    fill(evidence[:template_count], -np.inf)
    for start in range(0, bank.time_count, bank.block_times):
        for index in range(4):
            correlate_block(images[index], start, bank, sums[index])
        time_count = min(bank.block_times, bank.time_count - start)
        for k in range(template_count):
            gain, polarization_gain = bank.calibration[0, k], bank.calibration[1, k]
            circular_gain, knee_squared = bank.calibration[2, k], bank.calibration[3, k]
            for time in range(time_count):
                n = to_unsigned(k * MAX_BLOCK_TIMES + time)
                i, q, u, v = sums[0, n], sums[1, n], sums[2, n], sums[3, n]
                norm = sqrt(knee_squared + q * q + u * u + circular_gain * v * v)
                log_ratios[time] = gain * (i + polarization_gain * norm)
            evidence[k] = accumulate_log_sum_exp(evidence[k], log_ratios, 0, time_count)
    for k in range(template_count):
        evidence[k] += bank.calibration[4, k] - math.log(bank.time_count)


@compile_function
def compute_blip_ratio(images: Vectors, blips: BankPlan) -> Vector:
    """Return Eq. C11 before compression, from the pooled excess power of each channel."""
    sums, total = allocate_vectors(blips.weights.shape[1] * TILE_SIZE * MAX_BLOCK_TIMES), broadcast(-np.inf)
    for channel in range(3):
        for start in range(0, blips.time_count, blips.block_times):
            correlate_block(images[channel], start, blips, sums)
            for k in range(blips.calibration.shape[1]):
                first, offset = k * MAX_BLOCK_TIMES, blips.calibration[0, k]
                stop = first + min(blips.block_times, blips.time_count - start)
                total = accumulate_log_sum_exp(total - offset, sums, first, stop) + offset
    return total - math.log(3 * blips.time_count)


@compile_function
def accumulate_null_sums(
    power: Vectors, terms: Vectors, frame: int, mask_constants: MaskConstants, null_sums: Vectors
) -> None:
    """Add one frame to the sums of `NullStreamTest.forward`. See `reduce_glitch_pixels` for `power` and `terms`."""
    local_gain, pixel_gain, power_floor, by_frequency = mask_constants
    row, term_row = to_unsigned(frame % 3), to_unsigned(frame % 2 * 4)
    cross1 = cross2 = i = q = u = mask_energy = broadcast(0)
    for f in range(len(by_frequency)):
        local_sum = broadcast(0)
        for index in range(3):
            local_sum += power[index, f] + power[index, f + 1] + power[index, f + 2]
        logit = local_gain * log(local_sum * (1 / 9) + power_floor) + pixel_gain * log(1 + power[row, f + 1])
        mask = 1 / (1 + exp(0 - logit - by_frequency[f]))
        cross1, cross2 = cross1 + mask * terms[term_row, f], cross2 + mask * terms[term_row + 1, f]
        square = mask * mask
        i, q, u = (
            i + square * power[row, f + 1],
            q + square * terms[term_row + 2, f],
            u + square * terms[term_row + 3, f],
        )
        mask_energy += square
    sums = cross1, cross2, i, q, u, mask_energy
    for index in range(len(sums)):
        null_sums[index] += sums[index]


@compile_function
def reduce_glitch_pixels(
    streams: Vectors, basis: Array, blips: BankPlan, mask_constants: MaskConstants, null_sums: Vectors
) -> Vectors:
    """Write the sums of `NullStreamTest.forward` to `null_sums`, and return each channel's pooled excess power."""
    stft, edges = blips.stft, blips.cell_edges
    length, cell_count = len(stft.window), len(edges) - 1
    images, plane, null = allocate_images(3, blips), allocate_matrix((length, 2)), allocate_matrix((length, 2))
    # Ring buffers: I of three frames, with a border; and Re(z1 z3*), Re(z2 z3*), Q and U of two frames.
    power, terms = allocate_matrix((3, length // 2 + 2)), allocate_matrix((8, length // 2))
    for index in range(3):
        fill(power[index], NOISE_POWER)
    fill(null_sums, 0.0)
    for frame in range(stft.frame_count):
        transform_frame(streams[0], streams[1], frame, stft, plane)
        transform_frame(streams[2], streams[2], frame, stft, null)
        row, term_row = frame % 3, frame % 2 * 4
        for cell in range(cell_count):
            index = to_unsigned((blips.padding_frames + frame) * cell_count + cell)
            for channel in range(3):
                images[channel, index] = broadcast(edges[cell] - edges[cell + 1])
            for f in range(edges[cell], edges[cell + 1]):
                real1, imag1, real2, imag2 = separate_pixels(plane, stft.bit_reversal, f)
                real3, imag3, _, _ = separate_pixels(null, stft.bit_reversal, f)
                first, second = real1 * real1 + imag1 * imag1, real2 * real2 + imag2 * imag2
                power[row, f + 1] = first + second
                terms[term_row, f], terms[term_row + 1, f] = (
                    real1 * real3 + imag1 * imag3,
                    real2 * real3 + imag2 * imag3,
                )
                terms[term_row + 2, f], terms[term_row + 3, f] = first - second, 2 * (real1 * real2 + imag1 * imag2)
                for channel in range(3):
                    real = basis[0, channel] * real1 + basis[1, channel] * real2 + basis[2, channel] * real3
                    imag = basis[0, channel] * imag1 + basis[1, channel] * imag2 + basis[2, channel] * imag3
                    images[channel, index] += real * real + imag * imag
        if frame:
            accumulate_null_sums(power, terms, frame - 1, mask_constants, null_sums)
    fill(power[stft.frame_count % 3], NOISE_POWER)
    accumulate_null_sums(power, terms, stft.frame_count - 1, mask_constants, null_sums)
    return images


@simd.compile_kernel
def reduce_rows(
    rows: Array,
    basis: Array,
    banks: tuple[BankPlan, ...],
    blips: BankPlan,
    mask_constants: MaskConstants,
    results: Array,
    _checksum: int = DEPENDENCY_CHECKSUM,
) -> None:
    """Write the concatenated `Reductions` of at most `LANE_COUNT` float32 `rows` to `results` [rows, columns]."""
    streams, columns, start = project_rows(rows, basis), allocate_vectors(results.shape[1]), 0
    for bank in banks:
        compute_evidence(pool_stokes_parameters(streams, bank), bank, columns[start:])
        start += bank.calibration.shape[1]
    images = reduce_glitch_pixels(streams, basis, blips, mask_constants, columns[start:-1])
    columns[-1] = compute_blip_ratio(images, blips)
    lanes = columns.view(np.float32)
    for row in range(len(results)):
        for column in range(len(columns)):
            results[row, column] = lanes[column * LANE_COUNT + row]
