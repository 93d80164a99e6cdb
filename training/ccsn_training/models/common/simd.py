"""A SIMD vector type for Numba.

Numba's loop vectorizer neither keeps a matrix product's accumulators in registers nor vectorizes `exp` and `log`.
LLVM maps this type to the registers of any CPU. The functions can be called only from compiled code.
"""

import math
import operator
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 16
VECTOR_BYTES = 4 * LANE_COUNT
MAX_EXPONENT = 80.0
"""`exp` clamps its argument to this magnitude, so that its result is a normal float32."""

_FLOATS, _INTEGERS = (ir.VectorType(element, LANE_COUNT) for element in (ir.FloatType(), ir.IntType(32)))
_MANTISSA_SCALE, _EXPONENT_BIAS = 2.0**23, 127

type Vector = Any
type Vectors = Any  # an array of them

to_unsigned: Any = np.uint64  # an unsigned index needs no test for a negative value


def compile_function[F](function: F) -> F:
    """Compile `function` for calls from other compiled functions."""
    return njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def compile_kernel[F](function: F) -> F:
    """Compile `function` for calls from Python threads, and cache the result on disk."""
    kernel: Any = njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # without a writable cache directory, each process compiles
        kernel.enable_caching()
    return cast(F, kernel)


def compute_source_checksum(dependency_path: str) -> int:
    """Return a checksum of this module and of `dependency_path`, for the default value of a kernel's parameter.

    Numba's cache is invalidated only by changes to the kernel's own file or to its signature, which includes defaults.
    """
    return zlib.crc32(Path(__file__).read_bytes() + Path(dependency_path).read_bytes())


class VectorType(types.Type):  # type: ignore[misc]
    """`LANE_COUNT` float32 values."""


vector = VectorType("vector")
register_model(VectorType)(partial(models.PrimitiveModel, be_type=_FLOATS))


def _broadcast(context: Any, builder: ir.IRBuilder, value: ir.Value, value_type: Any) -> ir.Value:
    if value_type == vector:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    first_lane = builder.insert_element(_FLOATS(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, _INTEGERS(None))


def _define_intrinsic(emit: Callable[..., ir.Value]) -> Callable[[Vector], Vector]:
    """Return a function of one vector or scalar, whose instructions are those of ``emit(builder, vector)``."""

    def apply(_typing_context: Any, operand: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> ir.Value:
            return emit(builder, _broadcast(context, builder, values[0], operand))

        return vector(operand), generate

    return intrinsic(apply)


def _overload_binary(function: Any, emit: Callable[..., ir.Value]) -> None:
    """Extend `function` to two vectors, or a vector and a scalar, by ``emit(builder, left, right)``."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return emit(builder, *map(partial(_broadcast, context, builder), values, signature.args))

    type_callable(function)(lambda _: lambda left, right: vector if vector in (left, right) else None)
    for operand_types in [(vector, vector), (vector, types.Number), (types.Number, vector)]:
        lower_builtin(function, *operand_types)(generate)


def _emit_llvm_call(name: str, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    declaration = ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.{name}.v{LANE_COUNT}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, *declaration), [value])


def _emit_selection(comparison: str, builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Return `left` where the comparison holds, else `right`, which therefore propagates NaN."""
    return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


for _function, _instruction in [
    *[(operator.add, "fadd"), (operator.iadd, "fadd"), (operator.sub, "fsub")],
    *[(operator.mul, "fmul"), (operator.truediv, "fdiv")],
]:
    _overload_binary(_function, partial(getattr(ir.IRBuilder, _instruction), flags=["contract"]))  # allows FMA
_overload_binary(max, partial(_emit_selection, ">"))
_overload_binary(min, partial(_emit_selection, "<"))

broadcast = _define_intrinsic(lambda _, value: value)
sqrt = _define_intrinsic(partial(_emit_llvm_call, "sqrt"))
_round = _define_intrinsic(partial(_emit_llvm_call, "rint"))
_to_bits = _define_intrinsic(lambda builder, value: builder.sitofp(builder.bitcast(value, _INTEGERS), _FLOATS))
_from_bits = _define_intrinsic(lambda builder, value: builder.bitcast(builder.fptosi(value, _INTEGERS), _FLOATS))


def _get_vector_pointer(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    """Return the address of ``array[index]``, where `array` and `index` are the first two arguments."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = zip(cgutils.unpack_tuple(builder, values[1]), index_types, strict=True)
    offsets = [context.cast(builder, value, value_type, types.intp) for value, value_type in index]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, offsets), _FLOATS.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load_vector(_typing_context: Any, array: Any, index: Any) -> Any:
    """Return the `LANE_COUNT` float32 values that start at ``array[index]``, for a tuple `index`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(_get_vector_pointer(context, builder, signature, values), align=4)

    return vector(array, index), generate


@intrinsic  # type: ignore[untyped-decorator]
def store_vector(_typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """The inverse of `load_vector`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_vector_pointer(context, builder, signature, values), align=4)

    return types.void(array, index, value), generate


@intrinsic  # type: ignore[untyped-decorator]
def _get_vector_dtype(_typing_context: Any) -> Any:
    return types.DType(vector)(), lambda context, *_: context.get_dummy_value()


@compile_function
def allocate_vectors(count: int) -> Vectors:
    """Return an uninitialized, aligned array of `count` vectors. Its ``view(np.float32)`` holds the lanes."""
    buffer = np.empty((count + 1) * LANE_COUNT, np.float32)
    start = -np.int64(buffer.ctypes.data) % VECTOR_BYTES // 4
    return buffer[start : start + count * LANE_COUNT].view(_get_vector_dtype())


@compile_function
def _compute_power_of_two(integer: Vector) -> Vector:
    return _from_bits((integer + _EXPONENT_BIAS) * _MANTISSA_SCALE)


@compile_function
def exp(x: Vector) -> Vector:
    """Return e^x = 2^n e^r, with the Taylor series of e^r for |r| < 0.35."""
    x = min(MAX_EXPONENT, max(-MAX_EXPONENT, x))
    n = _round(x * (1 / math.log(2)))
    r = x - n * math.log(2)
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _compute_power_of_two(n)


@compile_function
def log(x: Vector) -> Vector:
    """Return ln x = n ln 2 + 2 atanh(s) of a positive `x`, with the Taylor series of atanh(s) for |s| <= 0.2."""
    n = _round(_to_bits(x) * (1 / _MANTISSA_SCALE) - _EXPONENT_BIAS)
    scale = _compute_power_of_two(n)
    s = (x - scale) / (x + scale)
    square = s * s
    return n * math.log(2) + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
