"""Filling gaps from the precision P: they have the mean −Pₘₘ⁻¹ Pₘₒ y, and the covariance Pₘₘ⁻¹.

Those systems are too small to fill a vector, so each lane takes one row's. Rows are sorted by
their number of gaps, which keeps the lanes' systems of about one size.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from cpu_kernels.declare import (
    FLAG,
    FLOATS,
    INT64,
    UINT32,
    by_rows,
    flat,
    kernel,
    read_only,
    several,
    strided,
    subroutine,
)
from cpu_kernels.simd import (
    I64,
    Emitter,
    broadcast,
    fma,
    keep_loop,
    lanes,
    load,
    load_first,
    operation,
    prefetch_beyond,
    store,
    store_first,
    sum_lanes,
    zeros,
)
from longaxis.backends.compiled.records import (
    Array,
)

_AHEAD = 4096
_RESULTS = several(flat(), flat(INT64), by_rows(), flat())
_SCRATCH = several(flat(UINT32), flat(INT64), flat(INT64), flat(), flat())


@kernel(
    lambda item: (
        read_only(strided(item)),
        flat(),
        flat(),
        read_only(flat()),
        flat(),
        FLAG,
        _RESULTS,
        _SCRATCH,
    ),
    over=FLOATS,
)
def fill(
    raw: Array,
    shift: Array,
    scale: Array,
    roots: Array,
    precision: Array,
    doubt: bool,
    results: tuple[Array, Array, Array, Array],
    scratch: tuple[Array, Array, Array, Array, Array],
) -> None:
    out, counts, determinants, total = results
    places, order, starts, systems, column = scratch
    (height, width), pitch, side = raw.shape, len(shift), lanes(out)
    for first in range(0, height, len(order)):
        length = min(len(order), height - first)
        starts[:] = 0
        for row in range(first, first + length):
            line, root = out[row * pitch : (row + 1) * pitch], broadcast(roots[row], out)
            found, count = places[(row - first) * pitch :], 0
            # A word of flags at a time, since a branch on each entry would often be guessed wrong.
            for left in range(0, pitch, 64):
                bits = 0
                for j in range(left, min(left + 64, pitch), side):
                    prefetch_beyond(raw, (row, j), _AHEAD)
                    centred = load_first(raw, (row, j), width - j, out) - load(shift, j)
                    prepared = centred * load(scale, j) * root
                    store(line, j, _without_nan(prepared))
                    bits |= _nan_bits(prepared) << (j - left)
                while bits:
                    found[np.uint64(count)] = left + _lowest_bit(bits)
                    bits, count = bits & (bits - 1), count + 1
            counts[row] = count
            starts[count + 1] += 1
        complete = starts[1]
        for count in range(width):
            starts[count + 1] += starts[count]
        for row in range(first, first + length):
            order[starts[counts[row]]] = row
            starts[counts[row]] += 1
        for group in range(complete, length, side):
            members = order[group : min(group + side, length)]
            size = counts[members[-1]]
            if len(members) < side or counts[members[0]] < size:
                _make_identity(systems, size)
            for lane, row in enumerate(members):
                gaps = places[(row - first) * pitch :][: counts[row]]
                _gather(systems[lane:], size, precision, gaps, out[row * pitch :][:pitch])
            _sweep(systems, size, column, determinants, members)
            for lane, row in enumerate(members):
                gaps, weight = places[(row - first) * pitch :][: counts[row]], roots[row] ** 2
                line = out[row * pitch :][:pitch]
                _scatter(systems[lane:], size, total, weight if doubt else 0.0, gaps, line)


@operation
def _nan_bits(vector: Any) -> Any:
    def emit_bits(emit: Emitter, value: Any) -> Any:
        flags = emit.builder.fcmp_unordered("uno", value, value)
        return emit.builder.zext(emit.builder.bitcast(flags, ir.IntType(vector.count)), I64)

    return types.int64, emit_bits


@operation
def _without_nan(vector: Any) -> Any:
    return vector, lambda emit, value: emit.builder.select(
        emit.builder.fcmp_unordered("uno", value, value), emit.zeros(vector), value
    )


@operation
def _split(positive: Any) -> Any:
    """A number as a fraction from 1 to 2 and a power of two. The library has no logarithm."""

    def split(emit: Emitter, value: Any) -> Any:
        builder = emit.builder
        exponent = builder.and_(builder.lshr(builder.bitcast(value, I64), I64(52)), I64(2047))
        # This keeps the factor a normal number, so that infinity and NaN stay as they are.
        exponent = emit.call("llvm.smin.i64", I64, exponent, I64(2045))
        factor = builder.bitcast(builder.shl(builder.sub(I64(2046), exponent), I64(52)), value.type)
        power = builder.sitofp(builder.sub(exponent, I64(1023)), value.type)
        return cgutils.pack_array(builder, [builder.fmul(value, factor), power])

    return types.UniTuple(positive, 2), split


@operation
def _lowest_bit(bits: Any) -> Any:
    return types.int64, lambda emit, value: emit.builder.cttz(value, ir.IntType(1)(1))


# A system is its lower triangle, row after row, with the right-hand side as one more row. Each of
# its entries is a vector.


@subroutine
def _make_identity(systems: Array, size: int) -> None:
    at = 0
    for i in range(size + 1):
        for j in range(i + 1):
            store(systems, at, broadcast(1.0 if i == j else 0.0, systems))
            at += lanes(systems)


@subroutine
def _gather(system: Array, size: int, precision: Array, gaps: Array, line: Array) -> None:
    at, pitch, side = np.uint64(0), len(line), lanes(system)
    last = size * (size + 1) // 2 * side
    final = len(gaps) - 1
    # Four products at once, so that no sum waits for itself. Spare ones repeat the last.
    for i in range(0, len(gaps), 4):
        second, third, fourth = min(i + 1, final), min(i + 2, final), min(i + 3, final)
        rows = gaps[i] * pitch, gaps[second] * pitch, gaps[third] * pitch, gaps[fourth] * pitch
        a = b = c = d = zeros(line)
        for j in range(0, pitch, side):
            keep_loop()
            values = load(line, j)
            a = fma(load(precision, rows[0] + j), values, a)
            b = fma(load(precision, rows[1] + j), values, b)
            c = fma(load(precision, rows[2] + j), values, c)
            d = fma(load(precision, rows[3] + j), values, d)
        for place, product in ((i, a), (second, b), (third, c), (fourth, d)):
            system[np.uint64(last + place * side)] = sum_lanes(product)
    for i in range(len(gaps)):
        start = np.uint64(gaps[i] * pitch)
        for j in range(i + 1):
            keep_loop()
            system[at] = precision[start + gaps[np.uint64(j)]]
            at += np.uint64(side)


@subroutine
def _sweep(systems: Array, size: int, column: Array, found: Array, members: Array) -> None:
    """The sweep operator on every pivot: A becomes −A⁻¹, and the last row b becomes A⁻¹b.

    Each member's row of `found` gets det A, as a fraction and a power of two.
    """
    side = lanes(systems)
    spare, determinants = (size + 1) * side, broadcast(1.0, systems)
    for pivot in range(size):
        own = pivot * (pivot + 1) // 2
        # With the pivot's own row and column at zero, one update does for every entry.
        for i in range(size + 1):
            at = (own + i if i <= pivot else i * (i + 1) // 2 + pivot) * side
            store(column, i * side, load(systems, at))
            store(systems, at, zeros(systems))
        diagonal = column[pivot * side :]
        determinants = determinants * load(diagonal, 0)
        for lane in range(side):
            column[spare + lane] = -1.0 / diagonal[lane]
        store(diagonal, 0, broadcast(-1.0, systems))
        at, reciprocal = 0, load(column, spare)
        for i in range(size + 1):
            factor = load(column, i * side) * reciprocal
            for j in range(min(i + 1, size)):
                keep_loop()
                store(systems, at, fma(factor, load(column, j * side), load(systems, at)))
                at += side
        # Before the product can underflow.
        if pivot % 16 == 15 or pivot == size - 1:
            store_first(column, spare, side, determinants)
            for lane, row in enumerate(members):
                found[row, 0], power = _split(found[row, 0] * column[spare + lane])
                found[row, 1] += power
            determinants = broadcast(1.0, systems)


@subroutine
def _scatter(
    system: Array, size: int, total: Array, weight: float, gaps: Array, line: Array
) -> None:
    at, pitch, side = np.uint64(0), len(line), lanes(system)
    last = size * (size + 1) // 2 * side
    for i in range(len(gaps)):
        line[gaps[i]] = -system[np.uint64(last + i * side)]
        start = np.uint64(gaps[i] * pitch)
        for j in range(i + 1 if weight else 0):
            keep_loop()
            total[start + gaps[np.uint64(j)]] -= weight * system[at]
            at += np.uint64(side)
