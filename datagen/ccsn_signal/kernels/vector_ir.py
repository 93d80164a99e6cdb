"""Writing LLVM IR with Python's operators: arithmetic on a `Value` appends an instruction to its kernel.

Python loops and recursion are thereby unrolled, and constants are fixed, when the kernel is built.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

LANE_COUNT = 8

_INDEX, _INT32, _FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
_VECTOR, _INT_VECTOR = ir.VectorType(_FLOAT, LANE_COUNT), ir.VectorType(_INT32, LANE_COUNT)


@dataclass(frozen=True)
class Value:
    """An integer, or a vector of LANE_COUNT float32. The other operand of an operator may be a Python number."""

    builder: Any
    node: Any

    def _convert(self, other: "Value | float") -> Any:
        return other.node if isinstance(other, Value) else self.node.type(other)

    def _apply(self, instruction: str, other: "Value | float") -> "Value":
        emit = getattr(self.builder, f"f{instruction}" if self.node.type == _VECTOR else instruction)
        return Value(self.builder, emit(self.node, self._convert(other)))

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._apply("div", other)

    def __neg__(self) -> "Value":
        return Value(self.builder, self.builder.fneg(self.node)) if self.node.type == _VECTOR else self * -1

    def multiply_add(self, factor: "Value | float", addend: "Value | float") -> "Value":
        """Return self * factor + addend, with one rounding if the CPU has FMA. Nothing else is fused."""
        prototype = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        intrinsic = self.builder.module.declare_intrinsic(f"llvm.fmuladd.v{LANE_COUNT}f32", fnty=prototype)
        return Value(self.builder, self.builder.call(intrinsic, list(map(self._convert, (self, factor, addend)))))

    def clip(self, maximum: "Value | int") -> "Value":
        """Return the smaller of two integers."""
        operands = self.node, self._convert(maximum)
        return Value(self.builder, self.builder.select(self.builder.icmp_signed("<", *operands), *operands))

    def shuffle(self, other: "Value", lanes: Sequence[int]) -> "Value":
        """Select `lanes` from the concatenation of two vectors."""
        return Value(self.builder, self.builder.shuffle_vector(self.node, other.node, _INT_VECTOR(list(lanes))))

    def split_exponent(self, low: float) -> tuple["Value", "Value"]:
        """Return m in [low, 2 low) and e such that m 2^e is this vector, which must be positive and normal."""
        builder, mantissa_bits = self.builder, _INT_VECTOR(23)
        bits = builder.bitcast(self.node, _INT_VECTOR)
        exponent = builder.ashr(builder.sub(bits, _INT_VECTOR(int(np.float32(low).view(np.int32)))), mantissa_bits)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, mantissa_bits)), _VECTOR)
        return Value(builder, mantissa), Value(builder, builder.sitofp(exponent, _VECTOR))


@dataclass(frozen=True)
class Array:
    """Memory that is indexed in 32-bit words. `array[i]` is the vector of the floats from index i on."""

    builder: Any
    pointer: Any

    def __add__(self, offset: Value | int) -> "Array":
        index = offset.node if isinstance(offset, Value) else _INDEX(offset)
        return Array(self.builder, self.builder.gep(self.pointer, [index], source_etype=_FLOAT))

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.builder, self.builder.load((self + index).pointer, typ=_VECTOR, align=4))

    def __setitem__(self, index: Value | int, vector: Value) -> None:
        self.builder.store(vector.node, (self + index).pointer, align=4)

    def load_broadcast(self, index: Value | int) -> Value:
        """Return a vector with one float in every lane."""
        scalar = self.builder.load((self + index).pointer, typ=_FLOAT)
        vector = Value(self.builder, self.builder.insert_element(_VECTOR(None), scalar, _INT32(0)))
        return vector.shuffle(vector, [0] * LANE_COUNT)

    def load_integer(self, index: Value | int) -> Value:
        return Value(self.builder, self.builder.zext(self.builder.load((self + index).pointer, typ=_INT32), _INDEX))


class KernelBuilder:
    """Appends code to the function of llvmlite's `builder`. `arguments` are the arrays' addresses, then `count`."""

    def __init__(self, builder: Any, arguments: Sequence[Any]) -> None:
        self._builder = builder
        self.arrays = [Array(builder, builder.inttoptr(address, ir.PointerType())) for address in arguments[:-1]]
        self.count = Value(builder, arguments[-1])

    def add_table(self, values: NDArray[np.float32 | np.complex64 | np.int32]) -> Array:
        """Embed constants in the machine code."""
        data, module = bytearray(values.tobytes()), self._builder.module
        table = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), len(data)), module.get_unique_name("table"))
        table.initializer = table.value_type(data)
        table.global_constant, table.linkage, table.align = True, "private", 64
        return Array(self._builder, self._builder.bitcast(table, ir.PointerType()))

    @contextmanager
    def loop(self, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Repeat the instructions of the context for each index in range(0, stop, step). `stop` must be positive."""
        builder = self._builder
        entry, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = Value(builder, builder.phi(_INDEX))
        yield index
        following, after = (index + step).node, builder.append_basic_block()
        index.node.add_incoming(_INDEX(0), entry)
        index.node.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, index._convert(stop)), body, after)
        builder.position_at_end(after)


def transpose_vectors(vectors: list[Value]) -> list[Value]:
    """Transpose an 8 x 8 matrix. Only the last of three stages crosses the 128-bit halves, which is slower."""
    for distance, lanes, offset in (
        (2, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
    ):
        for first in (index for index in range(LANE_COUNT) if not index & distance):
            low, high = vectors[first], vectors[first + distance]
            vectors[first] = low.shuffle(high, lanes)
            vectors[first + distance] = low.shuffle(high, [lane + offset for lane in lanes])
    return vectors
