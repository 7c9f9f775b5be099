"""More operations for kernels: vectors of several registers, single items, and columns.

A loop over one wide vector compiles to independent chains, which hide each other's latency.
"""

# Numba's code generator has no annotations.
# mypy: allow-untyped-calls

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.cgutils import pack_array

from cpu_kernels.simd import I64, Emitter, Vector, operation, vector_of, writable


@operation
def wide_zeros(lines: Any) -> Any:
    """Eight float64 zeros for each item of a tuple. Its length is known when compiling."""
    kind = Vector(types.float64, 8 * len(lines))
    return kind, lambda emit, _: emit.zeros(kind)


@operation
def load_as(array: Any, index: Any, like: Any) -> Any:
    """As many adjacent items as the vector `like` has lanes, converted to its type."""
    return like, lambda emit, source, at, _: emit.convert(
        emit.load(emit.address(array, source, at, I64(like.count)), like.count), array.dtype, like
    )


@operation
def item(array: Any, index: Any) -> Any:
    """array[index], without the test for a negative index that would slow an inner loop."""

    def read(emit: Emitter, source: Any, at: Any) -> Any:
        value = emit.builder.load(emit.address(array, source, at, I64(1)), align=1)
        return emit.context.data_model_manager[array.dtype].from_data(emit.builder, value)

    return array.dtype, read


@operation
def put(array: Any, index: Any, value: Any) -> Any:
    """array[index] = value, likewise."""

    def write(emit: Emitter, target: Any, at: Any, scalar: Any) -> None:
        scalar = emit.context.cast(emit.builder, scalar, value, array.dtype)
        emit.builder.store(scalar, emit.address(writable(array), target, at, I64(1)), align=1)

    return types.none, write


@operation
def pair(first: Any, second: Any) -> Any:
    return Vector(first, 2), lambda emit, a, b: emit.builder.insert_element(
        emit.splat(a, 2), b, I64(1)
    )


@operation
def as_tuple(vector: Any) -> Any:
    return types.UniTuple(vector.dtype, vector.count), lambda emit, value: pack_array(
        emit.builder, [emit.builder.extract_element(value, I64(i)) for i in range(vector.count)]
    )


@operation
def divide(a: Any, b: Any) -> Any:
    return a, lambda emit, *values: emit.builder.fdiv(*values)


@operation
def copysign(size: Any, sign: Any) -> Any:
    name = f"llvm.copysign.v{size.count}f64"
    return size, lambda emit, a, b: emit.call(name, a.type, a, b)


def _down(emit: Emitter, kind: Any, matrix: Any, top: Any, column: Any, last: Any) -> Any:
    """Lanes and their addresses down a column. Any past the last row come first, and lie on it."""
    for lane in reversed(range(vector_of(kind).count)):
        row = emit.call("llvm.smin.i64", I64, emit.builder.add(top, I64(lane)), last)
        yield I64(lane), emit.address(kind, matrix, pack_array(emit.builder, [row, column]), I64(1))


@operation
def load_down(matrix: Any, top: Any, column: Any, last_row: Any) -> Any:
    """A vector from one column. Lanes that would pass `last_row` repeat it."""

    def gather(emit: Emitter, *place: Any) -> Any:
        vector = emit.zeros(vector_of(matrix))
        for lane, address in _down(emit, matrix, *place):
            vector = emit.builder.insert_element(vector, emit.builder.load(address, align=1), lane)
        return vector

    return vector_of(matrix), gather


@operation
def store_down(matrix: Any, top: Any, column: Any, last_row: Any, vector: Any) -> Any:
    """Write a vector to one column, as far as `last_row`."""

    def scatter(emit: Emitter, *arguments: Any) -> None:
        for lane, address in _down(emit, writable(matrix), *arguments[:4]):
            emit.builder.store(emit.builder.extract_element(arguments[4], lane), address)

    return types.none, scatter


@operation
def rough_inverse(positive: Any) -> Any:
    """Within 13% of 1 / positive, by negating the exponent."""

    def negate(emit: Emitter, value: Any) -> Any:
        bits = emit.builder.bitcast(value, ir.VectorType(I64, positive.count))
        negated = emit.builder.sub(emit.splat(I64(2046 << 52), positive.count), bits)
        return emit.builder.bitcast(negated, value.type)

    return positive, negate


@operation
def broadcast_four(array: Any, index: Any) -> Any:
    """Four adjacent items, each in a vector of its own."""
    kind = vector_of(array)

    def spread(emit: Emitter, source: Any, at: Any) -> Any:
        builder, first = emit.builder, emit.address(array, source, at, I64(4))
        items = [builder.load(builder.gep(first, [I64(i)])) for i in range(4)]
        return pack_array(builder, [emit.splat(value, kind.count) for value in items])

    return types.UniTuple(kind, 4), spread


@operation
def sum_each(*vectors: Any) -> Any:
    """A short vector of the sums of each one's lanes. They share their shuffles."""

    def fold(emit: Emitter, *parts: Any) -> Any:
        while len(parts) > 1 or parts[0].type.count > len(vectors):
            count = parts[0].type.count * min(2, len(parts))
            even, odd = list(range(0, count, 2)), list(range(1, count, 2))
            parts = tuple(
                emit.builder.fadd(emit.shuffle(a, b, even), emit.shuffle(a, b, odd))
                for a, b in zip(parts[::2], parts[1::2] or parts, strict=True)
            )
        return parts[0]

    return Vector(vectors[0].dtype, len(vectors)), fold
