"""YᵀY and the column moments, with short running sums in floats and totals in float64."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from longaxis.backends.compiled.buffers import (
    NO_UNITS,
    aligned,
    count_parts,
    count_tiles,
    lanes_of,
    new_cursor,
    new_panel,
    new_tile,
    round_up,
)
from longaxis.backends.compiled.library import HAS_VNNI, run
from longaxis.backends.compiled.records import (
    BAND_BYTES,
    BYTE_OFFSET,
    STAGED,
    Array,
    Quantiser,
    Source,
)
from longaxis.backends.compiled.source import ONES, Rows, as_source, as_vector

# The most terms in a running sum. The error estimate counts on it.
RUN = 256
# The dtype of a panel says what each lane holds, if not a float: two int16, or four int8.
PAIRS, QUADS = np.int32, np.uint32
# The rows from which folding narrow data repays its second call.
FOLDS_FROM = 32_768


class GramSums(NamedTuple):
    square: Array
    sums: Array
    squares: Array  # The columns' sums of squares, before any rounding to integers.
    peaks: Array  # The largest part of each that one run holds. Blocks merge by the maximum.


def gram(rows: Rows, dtype: DTypeLike, sum_weights: Array | None = None) -> tuple[Array, Array]:
    """YᵀY with products in `dtype`, and sum_weightsᵀY."""
    if (folding := _fold(rows, dtype, sum_weights)) is None:
        return accumulate(as_source(rows), dtype, sum_weights)[:2]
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
    count = lanes_of(dtype) // raw.shape[1]
    if count < 3 or not (row_shift is row_scale is sum_weights is None):
        return None
    end = len(raw) // count * count
    shift, scale = (None if vector is None else np.tile(vector, count) for vector in (shift, scale))
    folded = Rows(raw[:end].reshape(end // count, -1), shift, None, scale)
    return folded, rows._replace(raw=raw[end:]), (count, raw.shape[1])


def accumulate(
    source: Source, dtype: DTypeLike, sum_weights: Array | None, rounding: Quantiser | None = None
) -> GramSums:
    """The pass itself. With `rounding`, the dtype is PAIRS or QUADS."""
    dtype, width = np.dtype(dtype), source.width
    padded = round_up(width, lanes_of(dtype))
    # The rows that one lane holds.
    terms = 1 if rounding is None else 2 if dtype == PAIRS else 4
    totals = aligned(padded * padded, zeroed=True)
    columns = np.zeros((5, padded))
    height = min(RUN * terms, source.height)
    panel = new_panel(count_parts(height, terms), width, dtype)
    floats = panel if rounding is None else new_panel(height, STAGED, np.float32)
    has_vnni = HAS_VNNI and rounding is not None
    run(
        "accumulate",
        (dtype, int(has_vnni)),
        source,
        as_vector(sum_weights, source.height, ONES),
        (totals, *columns[:4], NO_UNITS if rounding is None or rounding.is_exact else columns[4]),
        floats,
        panel,
        rounding,
        terms,
        np.empty(RUN * terms, floats.items.dtype),
        new_tile(dtype if rounding is None else np.int32),
        new_cursor(),
        count_tiles(width, width, dtype) // 2 + 1,
        has_vnni or None,
    )
    if terms == 4:  # Undo the offset that made one operand unsigned.
        totals.reshape(padded, padded)[:] -= BYTE_OFFSET * columns[0, :, None]
    run("mirror", (), totals, padded, width)
    return GramSums(totals[: width * width].reshape(width, width), *columns[:3, :width])


def subtract_outer(matrix: Array, column: Array, row: Array) -> None:
    """matrix -= column rowᵀ in float64, without the temporary that NumPy would fill."""
    run("subtract_outer", (), matrix, column, row)


def moments(rows: Rows, dtype: DTypeLike, sum_weights: Array | None = None) -> tuple[Array, Array]:
    """sum_weightsᵀY and the diagonal of YᵀY, with products in `dtype`."""
    if (folding := _fold(rows, dtype, sum_weights)) is not None:
        folded, rest, shape = folding
        both = np.reshape(moments(folded, dtype), (2, *shape))
        with np.errstate(all="ignore"):
            sums, squares = both.sum(1) + moments(rest, dtype)
        return sums, squares
    source, dtype = as_source(rows), np.dtype(dtype)
    side = lanes_of(dtype)
    padded = round_up(source.width, side)
    sums, squares = np.zeros(padded), np.zeros(padded)
    # Blocks fit the first-level cache, and are long in the direction that memory runs.
    block = (RUN, side) if source.lines_are_columns or padded == side else (32, 8 * side)
    # Prefetch the block below, unless the cache would lose it before its turn.
    row_step, column_step = source.lines.strides[:: -1 if source.lines_are_columns else 1]
    is_wide = block[0] * source.width * source.lines.itemsize > BAND_BYTES
    ahead = block[1] * column_step if is_wide else block[0] * row_step
    run(
        "moments",
        (dtype,),
        source,
        as_vector(sum_weights, source.height, ONES),
        sums,
        squares,
        block,
        ahead,
        new_panel(*block, dtype),
        np.empty(block[0], dtype),
    )
    return sums[: source.width], squares[: source.width]
