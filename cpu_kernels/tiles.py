"""The register tile, where all the multiplying happens, and the loop that covers AᵀB with it."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from cpu_kernels import simd
from cpu_kernels.declare import (
    NONE,
    TARGET,
    inlined,
    subroutine,
)
from cpu_kernels.packing import Block
from cpu_kernels.simd import I64, Emitter, lanes, load
from longaxis.backends.compiled.records import (
    BAND_BYTES,
    BYTE_OFFSET,
    CACHE_LINE,
    THIN_HEIGHT,
    Array,
    Panel,
    Source,
)

HEIGHT, STRIPS = TARGET.tile_height, TARGET.tile_strips
# About what memory delivers while one request is under way.
LEAD_BYTES = 8192
# Products that are not fused leave the processor no room for a loop's own work in every step.
_UNROLLED = 4


def _multiply_add(emit: Emitter, dtype: Any, has_vnni: bool, a: Any, b: Any, total: Any) -> Any:
    """A lane of int32 holds two int16, and one of uint32 holds four int8."""
    builder, count = emit.builder, total.type.count
    if isinstance(dtype, types.Float):
        return emit.fma(a, b, total)
    if has_vnni:
        emit.allow_vnni()
    if dtype == types.uint32:
        a, b = (builder.bitcast(v, ir.VectorType(ir.IntType(8), 4 * count)) for v in (a, b))
        b = builder.xor(b, b.type([BYTE_OFFSET] * b.type.count))
        return emit.call(f"llvm.x86.avx512.vpdpbusd.{32 * count}", total.type, total, b, a)
    a, b = (builder.bitcast(v, ir.VectorType(ir.IntType(16), 2 * count)) for v in (a, b))
    if has_vnni:
        return emit.call(f"llvm.x86.avx512.vpdpwssd.{32 * count}", total.type, total, a, b)
    name = "avx512.pmaddw.d.512" if simd.HAS_AVX512 else "avx2.pmadd.wd"
    return builder.add(total, emit.call(f"llvm.x86.{name}", total.type, a, b))


def _is_fused(dtype: Any, vnni: Any) -> bool:
    """Whether one instruction both multiplies and adds."""
    return vnni != NONE or isinstance(dtype, types.Float)


def _most_strips(dtype: Any, vnni: Any) -> int:
    """A product that is not fused needs a register of its own."""
    return STRIPS if _is_fused(dtype, vnni) else min(STRIPS, 2)


def _pinned(emit: Emitter, vector: Any) -> Any:
    """The same vector, which LLVM must have in a register at this point."""
    return emit.builder.asm(ir.FunctionType(vector.type, [vector.type]), "", "=v,0", [vector], True)


@simd.operation
def _tile_strips(items: Any, vnni: Any) -> Any:
    return types.int64, lambda emit, *_: I64(_most_strips(items.dtype, vnni))


@inlined
def aim(cursor: Array, source: Source, block: Block, steps: int) -> None:
    """Have the next `steps` steps of tiles prefetch a block of the source."""
    first, lines, start, length = block
    if source.lines_are_columns:
        start, length, first, lines = block
    line_step, item_step = source.lines.array.strides
    length *= item_step
    cursor[0] = simd.address_of(source.lines.array) + first * line_step + start * item_step
    if length <= line_step <= length + CACHE_LINE:
        # One stretch of memory. Stay a little ahead, or its end would arrive too late.
        lines, length = 1, lines * line_step
        cursor[0] += LEAD_BYTES
    else:
        steps -= steps // 8  # Finish early, for the same reason.
    length += CACHE_LINE - 1
    cursor[1], cursor[2], cursor[3] = 0, length, line_step
    cursor[4] = min(lines * length // steps + 1, CACHE_LINE) if block[0] < source.height else 0


@simd.operation
def multiply_tile(c: Any, a: Any, b: Any, shape: Any, adds: Any, cursor: Any, vnni: Any) -> Any:
    """c[i, s] = Σₜ a[i, t] b[t, s], for scalars a[i, t] and vectors b[t, s].

    `shape` counts i, s and t: HEIGHT and up to STRIPS, or THIN_HEIGHT and 1, then the depth.
    Each matrix is (items, start, step of its first index, step of its second). With `adds`, the
    sums are added to c. `vnni` is None or True, so that its type decides when compiling.
    """
    kind = simd.vector_of(c[0])

    def emit_all(emit: Emitter, *values: Any) -> None:
        builder = emit.builder
        rows, strips, steps = cgutils.unpack_tuple(builder, values[3])
        sizes = {(HEIGHT, width + 1) for width in range(_most_strips(a[0].dtype, vnni))}
        for height, width in sorted(sizes | {(THIN_HEIGHT, 1)}):
            is_as_high = builder.icmp_signed("==", rows, I64(height))
            is_as_wide = builder.icmp_signed("==", strips, I64(width))
            with builder.if_then(builder.and_(is_as_high, is_as_wide)):
                emit_one(emit, height, width, steps, *values)

    def emit_one(emit: Emitter, height: int, width: int, steps: Any, *values: Any) -> None:
        builder = emit.builder
        result, left, right, _, adding, place, _ = values

        def entry(of: Any, matrix: Any, row: Any, column: Any, count: int = kind.count) -> Any:
            items, start, row_step, column_step = cgutils.unpack_tuple(builder, matrix)
            at = builder.add(builder.mul(row, row_step), builder.mul(column, column_step))
            return emit.address(of[0], items, builder.add(start, at), I64(count))

        slots = [emit.address(cursor, place, I64(i), I64(1)) for i in range(5)]
        line, offset, length, line_step, pace = (builder.load(slot) for slot in slots)
        moving = [cgutils.alloca_once_value(builder, value) for value in (line, offset)]
        cells = [(i, s) for i in range(height) for s in range(width)]
        sums = {cell: cgutils.alloca_once_value(builder, emit.zeros(kind)) for cell in cells}

        def prefetch(stride: Any) -> None:
            line, offset = (builder.load(variable) for variable in moving)
            simd.emit_prefetch(emit, builder.add(line, offset))
            offset = builder.add(offset, stride)
            builder.store(offset, moving[1])
            with builder.if_then(builder.icmp_signed(">", offset, length), likely=False):
                builder.store(builder.add(line, line_step), moving[0])
                builder.store(I64(0), moving[1])
                simd.emit_opaque(emit)

        def multiply(t: Any) -> None:
            row = [emit.load(entry(b, right, t, I64(s)), kind.count) for s in range(width)]
            for (i, s), total in sums.items():
                if s == 0:
                    factor = emit.splat(builder.load(entry(a, left, I64(i), t, 1)), kind.count)
                added = _multiply_add(
                    emit, a[0].dtype, vnni != NONE, factor, row[s], builder.load(total)
                )
                builder.store(added, total)

        together = 1 if _is_fused(a[0].dtype, vnni) else _UNROLLED
        turns = builder.udiv(steps, I64(together))
        with cgutils.for_range(builder, turns) as loop:
            # The branch comes first. In the midst of the products it would cost registers.
            prefetch(builder.mul(pace, I64(together)))
            for step in range(together):
                multiply(builder.add(builder.mul(loop.index, I64(together)), I64(step)))
                if together > 1:
                    # Or LLVM would regroup the additions, and run out of registers.
                    for total in sums.values():
                        builder.store(_pinned(emit, builder.load(total)), total)
        if together > 1:
            with cgutils.for_range(builder, steps, builder.mul(turns, I64(together))) as loop:
                multiply(loop.index)
                simd.emit_opaque(emit)
        for variable, slot in zip(moving, slots, strict=False):
            builder.store(builder.load(variable), slot)
        targets = [(entry(c, result, I64(i), I64(s)), sums[i, s]) for i, s in cells]
        if isinstance(kind.dtype, types.Float):
            with builder.if_then(adding):
                for target, total in targets:
                    earlier = emit.load(target, kind.count)
                    builder.store(builder.fadd(builder.load(total), earlier), total)
        for target, total in targets:
            emit.store(target, builder.load(total))

    return types.none, emit_all


@subroutine
def add_products(
    a: Panel,
    b: Panel,
    shape: tuple[int, int, int],
    totals: tuple[Array, int, int],
    lower_only: bool,
    units: Array,
    tile: Array,
    cursor: Array,
    vnni: bool | None,
) -> None:
    """Add AᵀB to float64 totals, given as (items, start, row step) and padded to whole vectors.

    `shape` is that of AᵀB, and then the depth. Entry (i, j) is multiplied by units[i] * units[j],
    unless `units` is empty.
    """
    height, width, depth = shape
    items, start, row_step = totals
    side, most = lanes(tile), _tile_strips(a.items, vnni)
    result = (tile, 0, STRIPS * side, side)
    strips = (width + side - 1) // side
    band = most * (1 + BAND_BYTES // (most * simd.VECTOR_BYTES * depth))
    for first in range(0, strips, band):
        for top in range(first * side if lower_only else 0, height, HEIGHT):
            last = min(first + band, top // side + 1 if lower_only else strips)
            factors = (a.items, top // side * a.strip_step + top % side, 1, a.row_step)
            for strip in range(first, last, most):
                count, corner = min(most, last - strip), start + top * row_step + strip * side
                for i in range(HEIGHT):
                    for j in range(0, most * side, CACHE_LINE // 8):
                        simd.prefetch(items, corner + i * row_step + j)
                vectors = (b.items, strip * b.strip_step, b.row_step, b.strip_step)
                multiply_tile(result, factors, vectors, (HEIGHT, count, depth), False, cursor, vnni)
                for s in range(count):
                    for i in range(HEIGHT):
                        sums = simd.convert(load(tile, (i * STRIPS + s) * side), items)
                        if units.size > 0:
                            sums *= simd.load_first(units, (strip + s) * side, side, sums)
                            sums *= simd.broadcast(units[top + i], sums)
                        simd.add_to(items, corner + i * row_step + s * side, sums)
