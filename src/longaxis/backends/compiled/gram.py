"""YᵀY and the column moments, with short running sums in floats and totals in float64."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from longaxis.backends.compiled import packing, simd, tiles
from longaxis.backends.compiled.jit import TRUE, ZERO, launch, lean_kernel
from longaxis.backends.compiled.packing import (
    ONES,
    Array,
    Panel,
    Rows,
    Source,
    count_parts,
    round_up,
)
from longaxis.backends.compiled.rounding import Rounding, round_block

# The most terms in a running sum. The error estimate counts on it.
RUN = 256
# Columns that wait as floats at one time, before they are rounded to integers.
STAGED = 64
# The rows from which folding narrow data repays its second call.
FOLDS_FROM = 32_768


class Gram(NamedTuple):
    square: Array
    sums: Array
    squares: Array  # The columns' sums of squares, before any rounding to integers.
    peaks: Array  # The largest part of each that one run holds. Blocks merge by the maximum.


def gram(rows: Rows, dtype: DTypeLike, sum_weights: Array | None = None) -> tuple[Array, Array]:
    """YᵀY with products in `dtype`, and sum_weightsᵀY."""
    if (folding := _fold(rows, dtype, sum_weights)) is None:
        return accumulate(packing.as_source(rows), dtype, sum_weights)[:2]
    folded, rest, shape = folding
    square, sums = gram(folded, dtype)
    last_square, last_sums = gram(rest, dtype)
    with np.errstate(all="ignore"):  # Infinities of both signs may meet.
        square = square.reshape(shape + shape).trace(axis1=0, axis2=2)
        return square + last_square, sums.reshape(shape).sum(0) + last_sums


def _fold(
    rows: Rows, dtype: DTypeLike, sum_weights: Array | None
) -> tuple[Rows, Rows, tuple[int, int]] | None:
    """Very narrow rows laid side by side to fill a vector, the rows left over, and the layout."""
    raw, shift, row_shift, scale, row_scale = rows
    if len(raw) < FOLDS_FROM or not raw.flags.c_contiguous or not raw.size:
        return None
    count = packing.lanes_of(dtype) // raw.shape[1]
    if count < 3 or not (row_shift is row_scale is sum_weights is None):
        return None
    end = len(raw) // count * count
    shift, scale = (None if vector is None else np.tile(vector, count) for vector in (shift, scale))
    folded = Rows(raw[:end].reshape(end // count, -1), shift, None, scale)
    return folded, rows._replace(raw=raw[end:]), (count, raw.shape[1])


def accumulate(
    source: Source, dtype: DTypeLike, sum_weights: Array | None, rounding: Rounding | None = None
) -> Gram:
    """The pass itself. With `rounding`, the dtype is tiles.PAIRS or tiles.QUADS."""
    dtype, width = np.dtype(dtype), source.width
    padded = round_up(width, packing.lanes_of(dtype))
    # The rows that one lane holds.
    terms = 1 if rounding is None else 2 if dtype == tiles.PAIRS else 4
    totals = packing.aligned(padded * padded, np.float64, np.zeros)
    columns = np.zeros((5, padded))
    height = min(RUN * terms, source.height)
    panel = packing.new_panel(count_parts(height, terms), width, dtype)
    floats = panel if rounding is None else packing.new_panel(height, STAGED, np.float32)
    launch(
        _accumulate,
        (source.lines.dtype, dtype),
        source,
        packing.as_vector(sum_weights, source.height, ONES),
        (totals, *columns[:4], columns[4] if terms == 2 else tiles.NO_UNITS),
        floats,
        panel,
        rounding,
        terms,
        np.empty(RUN * terms, floats.items.dtype),
        tiles.new_tile(dtype if rounding is None else np.int32),
        tiles.new_cursor(),
        tiles.count_tiles(width, width, dtype) // 2 + 1,
    )
    if terms == 4:  # Undo the offset that made one operand unsigned.
        totals.reshape(padded, padded)[:] -= tiles.BYTE_OFFSET * columns[0, :, None]
    _mirror(totals, padded, width)
    return Gram(totals[: width * width].reshape(width, width), *columns[:3, :width])


@lean_kernel
def _accumulate(
    source: Source,
    sum_weights: Array,
    results: tuple[Array, ...],
    floats: Panel,
    panel: Panel,
    rounding: Rounding | None,
    terms: int,
    weights: Array,
    tile: Array,
    cursor: Array,
    tile_count: int,
) -> None:
    totals, sums, squares, peaks, run_squares, units = results
    width, run = source.width, weights.size
    # Floats are packed straight into the panel, which `floats` then is.
    staged = STAGED if terms > 1 else width + 1
    for top in range(0, source.height, run):
        height = min(run, source.height - top)
        depth = (height + terms - 1) // terms
        packing.pack_weights(sum_weights, top, height, weights)
        for left in range(0, width, staged):
            count = min(staged, width - left)
            block = top, height, left, count
            packing.pack(source, block, floats, ZERO)
            packing.add_moments(floats, height, count, weights, sums, run_squares, left)
            if rounding is not None:
                round_block(rounding, floats, block, terms, run_squares, units, panel)
        for j in range(width):
            squares[j] += run_squares[j]
            peaks[j], run_squares[j] = max(peaks[j], run_squares[j]), 0.0
            simd.keep_loop()
        tiles.aim(cursor, source, (top + run, height, ZERO, width), tile_count * depth)
        shape, into = (width, width, depth), (totals, ZERO, sums.size)
        tiles.add_products(panel, panel, shape, into, TRUE, units, tile, cursor)


@lean_kernel
def _mirror(totals: Array, padded: int, width: int) -> None:
    """Copy the lower triangle to the upper, and then close up the padding."""
    side = simd.lanes(totals)
    for top in range(0, width, side):
        for left in range(0, top, side):
            packing.transpose(totals, top * padded + left, left * padded + top, padded)
        for i in range(top, top + side):
            for j in range(top, i):
                totals[j * padded + i] = totals[i * padded + j]
                simd.keep_loop()
    for i in range(1, width if padded > width else 0):
        for j in range(0, width, side):
            simd.store_first(totals, i * width + j, width - j, simd.load(totals, i * padded + j))


def subtract_outer(matrix: Array, column: Array, row: Array) -> None:
    """matrix -= column rowᵀ in float64, without the temporary that NumPy would fill."""
    launch(_subtract_outer, None, matrix, column, row)


@lean_kernel
def _subtract_outer(matrix: Array, column: Array, row: Array) -> None:
    for i in range(column.size):
        factor = simd.broadcast(-column[i], row)
        for j in range(0, row.size, simd.lanes(row)):
            left = row.size - j
            entries = simd.load_first(matrix, (i, j), left)
            simd.store_first(
                matrix, (i, j), left, simd.fma(factor, simd.load_first(row, j, left), entries)
            )


def moments(rows: Rows, dtype: DTypeLike, sum_weights: Array | None = None) -> tuple[Array, Array]:
    """sum_weightsᵀY and the diagonal of YᵀY, with products in `dtype`."""
    if (folding := _fold(rows, dtype, sum_weights)) is not None:
        folded, rest, shape = folding
        both = np.reshape(moments(folded, dtype), (2, *shape))
        with np.errstate(all="ignore"):
            sums, squares = both.sum(1) + moments(rest, dtype)
        return sums, squares
    source, dtype = packing.as_source(rows), np.dtype(dtype)
    side = packing.lanes_of(dtype)
    padded = round_up(source.width, side)
    sums, squares = np.zeros(padded), np.zeros(padded)
    # Blocks fit the first-level cache, and are long in the direction that memory runs.
    block = (RUN, side) if source.lines_are_columns or padded == side else (32, 8 * side)
    # Prefetch the block below, unless the cache would lose it before its turn.
    row_step, column_step = source.lines.strides[:: -1 if source.lines_are_columns else 1]
    is_wide = block[0] * source.width * source.lines.itemsize > tiles.BAND_BYTES
    ahead = block[1] * column_step if is_wide else block[0] * row_step
    launch(
        _add_moments,
        (source.lines.dtype, dtype),
        source,
        packing.as_vector(sum_weights, source.height, ONES),
        sums,
        squares,
        block,
        ahead,
        packing.new_panel(*block, dtype),
        np.empty(block[0], dtype),
    )
    return sums[: source.width], squares[: source.width]


@lean_kernel
def _add_moments(
    source: Source,
    sum_weights: Array,
    sums: Array,
    squares: Array,
    block: tuple[int, int],
    ahead: int,
    panel: Panel,
    weights: Array,
) -> None:
    for top in range(0, source.height, block[0]):
        height = min(block[0], source.height - top)
        packing.pack_weights(sum_weights, top, height, weights)
        for left in range(0, source.width, block[1]):
            width = min(block[1], source.width - left)
            packing.pack(source, (top, height, left, width), panel, ahead)
            packing.add_moments(panel, height, width, weights, sums, squares, left)
