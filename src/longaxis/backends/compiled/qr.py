"""The triangle R of a tall block's QR factorisation, by Householder reflections."""

import math

import numpy as np

from longaxis.backends.compiled.jit import launch, lean_kernel, subroutine
from longaxis.backends.compiled.packing import Array
from longaxis.backends.compiled.reflections import (
    GROUP,
    Span,
    apply_group,
    apply_one,
    batch_rows,
    dot,
    padded,
    scale_row,
)
from longaxis.backends.compiled.simd import keep_loop, lanes, store
from longaxis.backends.compiled.wide import contiguous, item, load_down, put


def triangle(block: Array) -> Array:
    """Upper triangular R with RᵀR = blockᵀ block, of shape (min(rows, width), width).

    Slabs are factored apart, and so are slabs of their stacked triangles, until one is left. On
    repeated rows, the rounding of one long reflection would grow in proportion to its length.
    """
    block = np.asarray(block, np.float64)
    width = block.shape[1]
    # Long enough that the stack is far shorter than the block. Past 1024 rows, a group of
    # normals no longer fits the nearest cache.
    longest = min(len(block), max(512, min(8 * width, 1024), 3 * width))
    columns = padded(width, longest)
    while block.size:
        slabs = -(-len(block) // longest)
        stack = np.zeros((slabs * min(longest, width), width))
        launch(_factor_slabs, None, block, slabs, columns, stack)
        if slabs == 1:
            return stack
        block = stack
    return np.zeros((0, width))


@lean_kernel
def _factor_slabs(block: Array, slabs: int, scratch: Array, stack: Array) -> None:
    columns, (total, width), height = contiguous(scratch), block.shape, len(stack) // slabs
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
