"""Round panels of floats to small integers, with two or four rows in each 32-bit lane."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from cpu_kernels import simd
from cpu_kernels.declare import (
    subroutine,
)
from cpu_kernels.packing import Block
from cpu_kernels.simd import I32, I64, Emitter, lanes, load
from longaxis.backends.compiled.records import (
    ROUNDED_RUN,
    Array,
    Panel,
    Quantiser,
)

# Each column of a run gets this 2-norm, so that with the rounding added every entry fits 16 bits,
# and every sum of products 32.
NORM = 32_700.0
# What a run's sum of squares in float32 can lose to underflow.
UNDERFLOW = ROUNDED_RUN * 2.0**-149


@subroutine
def fill_keys(keys: Array, first: int) -> None:
    """Odd pseudo-random numbers. Products of a row's and a column's are uncorrelated in pairs."""
    for i in range(keys.size):
        key = first + i
        for _ in range(3):
            key *= 0x2545F4914F6CDD1D
            key ^= (key >> 32) & 0xFFFFFFFF
        keys[i] = key | 1


@simd.operation
def _round_rows(like: Any, floats: Any, at: Any, scale: Any, keys: Any, row: Any, key: Any) -> Any:
    """Scale, dither and round the vectors from floats[at] on, and join them lane by lane."""
    kind, parts = simd.vector_of(like), 2 if like.dtype == types.int32 else 4
    bits = 32 // parts

    def join(emit: Emitter, _: Any, *values: Any) -> Any:
        items, start, scales, row_keys, first, column_keys = values
        builder, integers = emit.builder, ir.VectorType(I32, kind.count)
        joined = integers(None)
        for part in range(parts):
            row_key = emit.address(keys, row_keys, builder.add(first, I64(part)), I64(1))
            noise = builder.mul(column_keys, emit.splat(builder.load(row_key), kind.count))
            # The dither lies within ±½, so a zero still rounds to zero.
            dither = builder.fmul(builder.sitofp(noise, scales.type), scales.type(2.0**-32))
            place = builder.add(start, I64(part * kind.count))
            vector = emit.load(emit.address(floats, items, place, I64(kind.count)), kind.count)
            # Floats near 1.5 * 2²³ are whole numbers, and their low bits are the two's complement.
            whole = builder.fadd(emit.fma(vector, scales, dither), scales.type(1.5 * 2**23))
            low = builder.and_(builder.bitcast(whole, integers), integers(2**bits - 1))
            joined = builder.or_(joined, builder.shl(low, integers(part * bits)))
        return joined

    return kind, join


@subroutine
def round_block(
    rounding: Quantiser,
    floats: Panel,
    block: Block,
    terms: int,
    squares: Array,
    units: Array,
    panel: Panel,
) -> None:
    """Write the waiting floats to their place in the panel, and what 1 stands for to `units`."""
    is_exact, first_row, row_keys, column_keys, scales = rounding
    (top, height, left, width), side = block, lanes(scales)
    if not is_exact:
        if left == 0:
            fill_keys(row_keys, first_row + top)
        if top == left == 0:
            fill_keys(column_keys, -column_keys.size)
        for j in range(left, left + width):
            # NaN and infinity have no integers, and reach the totals through the units.
            units[j] = np.sqrt(squares[j] + UNDERFLOW) / NORM
            scales[j] = 1.0 / units[j]
    for j in range(left, left + width, side):
        scale, key = load(scales, j), load(column_keys, j)
        origin, target = (j - left) // side * floats.strip_step, j // side * panel.strip_step
        for t in range((height + terms - 1) // terms):
            row = t * terms
            at = origin + row * side
            joined = _round_rows(panel.items, floats.items, at, scale, row_keys, row, key)
            simd.store(panel.items, target + t * side, joined)
