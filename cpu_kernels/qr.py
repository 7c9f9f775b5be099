"""The triangle R of a tall block's QR factorisation, by Householder reflections."""

from __future__ import annotations

import math

from cpu_kernels.declare import (
    INT,
    by_rows,
    kernel,
    read_only,
    strided,
    subroutine,
)
from cpu_kernels.reflections import Span, apply_group, apply_one, batch_rows, dot, scale_row
from cpu_kernels.simd import keep_loop, lanes, store
from cpu_kernels.simd_extras import item, load_down, put
from longaxis.backends.compiled.records import (
    GROUP,
    Array,
)


@kernel(lambda: (read_only(strided()), INT, by_rows(), by_rows()))
def factor_slabs(block: Array, slabs: int, columns: Array, stack: Array) -> None:
    (total, width), height = block.shape, len(stack) // slabs
    for slab in range(slabs):
        top = total * slab // slabs
        rows = total * (slab + 1) // slabs - top
        stop = rows + -rows % lanes(columns)
        for i in range(0, stop, lanes(columns)):
            keep_loop()
            for j in range(width):
                store(columns, (j, i), load_down(block, top + i, j, top + rows - 1))
        for j in range(width):
            for i in range(rows, stop):
                keep_loop()
                columns[j, i] = 0.0
        _factor(columns, width, stop, stack, slab * height, height)


@subroutine
def _factor(columns: Array, width: int, stop: int, stack: Array, top: int, height: int) -> None:
    """Write one slab's triangle to the stack, and leave the normals in place of the columns."""
    batch = batch_rows(stop)
    for left in range(0, width, batch):
        right = min(left + batch, width)
        for first in range(0, right, GROUP):
            last, active = min(first + GROUP, width), (first - first % lanes(columns), stop)
            for j in range(max(first, left), last):
                for i in range(min(j, height)):
                    keep_loop()
                    put(stack, (top + i, j), item(columns, (j, i)))
                    put(columns, (j, i), 0.0)
                if j < height:
                    put(stack, (top + j, j), _make_normal(columns, j, active))
                    apply_one(columns, j, 2.0, columns, (j + 1, last), active)
            if last < right:
                apply_group(columns, first, 2.0, columns, (max(last, left), right), active)


@subroutine
def _make_normal(columns: Array, j: int, active: Span) -> float:
    """Turn column j into the normal that reflects it onto axis j, and return where it lands."""
    square, unit = dot(columns, j, columns, j, *active), 1.0
    if not 1e-200 < square < 1e200:
        unit = 2.0**600 if square > 1 else 2.0**-600
        scale_row(columns, j, 1 / unit, active)
        square = dot(columns, j, columns, j, *active)
    if square == 0:
        return 0.0
    length = math.copysign(math.sqrt(square), columns[j, j])
    columns[j, j] += length
    scale_row(columns, j, 1 / length, active)
    return -length * unit
