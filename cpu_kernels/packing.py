"""Prepare raw rows while copying them into panels: the one place that knows how they are stored."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import cgutils, types

from cpu_kernels import simd
from cpu_kernels.declare import (
    FLAG,
    HALF,
    INT,
    flat,
    numbers,
    read_only,
    several,
    subroutine,
)
from cpu_kernels.simd import broadcast, fma, lanes, load, load_first, store, zeros
from cpu_kernels.simd_extras import load_as
from longaxis.backends.compiled.records import (
    Array,
    Panel,
    Source,
)

# A part of Y: its first row, height, first column and width.
type Block = tuple[int, int, int, int]

FACTORS = read_only(flat())
SOURCE = several(numbers(2), *[FACTORS] * 4, FLAG, FLAG, INT, INT, named=Source)


def panel_of(item: str) -> Any:
    return several(flat(item), INT, INT, named=Panel)


@simd.operation
def _working_vector(raw: Any, operands: Any) -> Any:
    """As many lanes as the operands have, of a type in which raw values can be shifted."""
    fits = raw.dtype in (types.float32, HALF) or raw.dtype.bitwidth <= 16
    kind = simd.Vector(operands.dtype if fits else types.float64, simd.vector_of(operands).count)
    return kind, lambda emit, *_: emit.zeros(kind)


@simd.operation
def transpose(items: Any, source: Any, target: Any, row_step: Any) -> Any:
    """Write the transpose of the square of vectors at `source` to `target`, which may be it."""
    side = simd.vector_of(items).count

    def swap_blocks(emit: simd.Emitter, array: Any, source: Any, target: Any, step: Any) -> None:
        def row(corner: Any, i: int) -> Any:
            at = emit.builder.add(corner, emit.builder.mul(step, simd.I64(i)))
            return emit.address(items, array, at, simd.I64(side))

        rows = [emit.load(row(source, i), side) for i in range(side)]
        for size in (1 << bit for bit in range(side.bit_length() - 1)):
            upper = [j - size + side if j & size else j for j in range(side)]
            lower = [j + size for j in upper]
            for i in (i for i in range(side) if not i & size):
                pair = rows[i], rows[i + size]
                rows[i], rows[i + size] = emit.shuffle(*pair, upper), emit.shuffle(*pair, lower)
        for i in range(side):
            emit.store(row(target, i), rows[i])

    return types.none, swap_blocks


@simd.operation
def _by_lane(vector: Any) -> Any:
    """The lanes as an indexable on the stack, from where a broadcast costs only a load."""

    def spill(emit: simd.Emitter, value: Any) -> Any:
        slot = cgutils.alloca_once_value(emit.builder, value)
        return emit.builder.bitcast(slot, value.type.element.as_pointer())

    return types.CPointer(vector.dtype), spill


@subroutine
def pack(source: Source, block: Block, panel: Panel, ahead: int) -> None:
    """Copy a block of Y into the panel, and prefetch what lies `ahead` bytes beyond each read."""
    if source.is_plain and source.lines_are_columns:
        _pack_columns(source.lines, source, block, panel, ahead)
    else:
        _pack(source.lines, source, block, panel, ahead)


@simd.for_stored_types
def _pack_columns(raw: Array, source: Source, block: Block, panel: Panel, ahead: int) -> None:
    """For data in column order, as that of frames is. A column has one shift and one scale."""
    items, row_step, strip_step = panel
    side, like = lanes(items), _working_vector(raw, items)
    top, height, left, width = block
    shifts, scales = source.shift_across, source.scale_across
    whole = height - height % side if simd.is_adjacent(raw) else 0
    for first in range(0, width, side):
        # Each square of the strip is filled with pieces of columns, and then transposed.
        corner = first // side * strip_step
        for i in range(side):
            column, at = left + first + i, corner + i * row_step
            if first + i >= width:
                for j in range(0, height, side):
                    store(items, at + j * row_step, zeros(items))
                    simd.keep_loop()
                continue
            shift = broadcast(shifts[min(column, shifts.size - 1)], like)
            scale = broadcast(scales[min(column, scales.size - 1)], like)
            for j in range(0, whole, side):
                simd.keep_loop()
                simd.prefetch_beyond(raw, (column, top + j), ahead)
                vector = load_as(raw, (column, top + j), like)
                store(items, at + j * row_step, (vector - shift) * scale)
            for j in range(whole, height, side):
                vector = load_first(raw, (column, top + j), height - j, like)
                store(items, at + j * row_step, zeros(items))
                simd.store_first(items, at + j * row_step, height - j, (vector - shift) * scale)
        for j in range(0, height, side):
            transpose(items, corner + j * row_step, corner + j * row_step, row_step)


@simd.for_stored_types
def _pack(raw: Array, source: Source, block: Block, panel: Panel, ahead: int) -> None:
    _, shift_along, scale_along, shift_across, scale_across, is_plain, turned, _, _ = source
    items, row_step, strip_step = panel
    side, like = lanes(items), _working_vector(raw, items)
    first, lines, start, length = block
    step_across, step_along = row_step, strip_step
    if turned:
        start, length, first, lines = block
        step_across, step_along = strip_step // side, side * row_step
    # Lines go in squares, which can be transposed, or in longer groups if they are all alike.
    is_plain = is_plain and simd.is_adjacent(raw)
    group = 64 if is_plain else side
    for line in range(first, first + lines, group):
        present = min(group, first + lines - line)
        at = min(line, shift_across.size - present), min(line, scale_across.size - present)
        line_shifts = _by_lane(load_first(shift_across, at[0], present, like))
        line_scales = _by_lane(load_first(scale_across, at[1], present, like))
        corner = (line - first) * step_across
        for j in range(start, start + length, side):
            count = min(side, start + length - j)
            shift = load_first(shift_along, min(j, shift_along.size - count), count, like)
            scale = load_first(scale_along, min(j, scale_along.size - count), count, like)
            if is_plain:
                for i in range(present):
                    simd.prefetch_beyond(raw, (line + i, j), ahead)
                    vector = load_first(raw, (line + i, j), count, like) - shift
                    store(items, corner + i * row_step, vector * scale)
            else:
                for i in range(present):
                    simd.prefetch_beyond(raw, (line + i, j), ahead)
                    vector = load_first(raw, (line + i, j), count, like) - shift
                    vector -= broadcast(line_shifts[i], like)
                    vector *= broadcast(line_scales[i], like)
                    store(items, corner + i * row_step, vector * scale)
            for i in range(present, present + -present % side):
                store(items, corner + i * row_step, zeros(items))
                simd.keep_loop()
            if turned:
                transpose(items, corner, corner, row_step)
            corner += step_along


@subroutine
def pack_weights(weights: Array, top: int, height: int, packed: Array) -> None:
    side = lanes(packed)
    for i in range(0, height, side):
        count = min(side, height - i)
        store(packed, i, load_first(weights, min(top + i, weights.size - count), count, packed))


@subroutine
def add_moments(
    panel: Panel, height: int, width: int, weights: Array, sums: Array, squares: Array, left: int
) -> None:
    """Add the panel's weighted column sums and its sums of squares, from entry `left` on."""
    items, row_step, strip_step = panel
    side = lanes(items)
    for strip in range((width + side - 1) // side):
        total = square = zeros(items)
        # Four rows to each addition, so that additions need not wait for one another.
        # Unsigned indices spare the test for negative ones.
        for i in range(0, height, 4):
            part = part_square = zeros(items)
            for row in range(4):
                vector = load(items, strip * strip_step + (i + row) * row_step)
                part = fma(vector, broadcast(weights[np.uint64(i + row)], items), part)
                part_square = fma(vector, vector, part_square)
            total, square = total + part, square + part_square
        simd.add_to(sums, left + strip * side, total)
        simd.add_to(squares, left + strip * side, square)
