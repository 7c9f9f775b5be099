"""Products of Y with a matrix of few columns, or of any number: YM, and Yᵀ(YM) in one reading."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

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
from longaxis.backends.compiled.library import TARGET, run
from longaxis.backends.compiled.records import (
    BAND_BYTES,
    CHUNK,
    ROW_STEP,
    THIN_HEIGHT,
    Array,
    Panel,
    Projection,
    Source,
)
from longaxis.backends.compiled.source import ONES, ZEROS, Rows, as_source, as_vector

FEW_ROWS, MANY_ROWS = 64, 128


class PackedMatrix(NamedTuple):
    panel: Panel
    shape: tuple[int, int]


def pack_matrix(matrix: Array | PackedMatrix) -> PackedMatrix:
    """The form in which `affine` and `product` use a matrix. Threads may share it."""
    if isinstance(matrix, PackedMatrix):
        return matrix
    if matrix.dtype not in (np.float32, np.float64):
        raise TypeError(f"Products are in float32 or float64, not {matrix.dtype}.")
    depth, width = matrix.shape
    panel = new_panel(depth, width, matrix.dtype)
    run("pack_whole", (matrix.dtype,), as_source(Rows(matrix)), panel)
    return PackedMatrix(panel, (depth, width))


def _plan(
    source: Source,
    matrix: PackedMatrix,
    bias: Array | None,
    block_height: int,
    *,
    may_read_in_place: bool,
) -> Projection:
    (depth, width), dtype = matrix.shape, matrix.panel.items.dtype
    if depth != source.width or depth == 0:
        raise ValueError(f"Cannot multiply rows of {source.width} entries by {matrix.shape}.")
    side = lanes_of(dtype)
    height, padded = min(block_height, round_up(source.height + 1, 16)), round_up(width, side)
    # Chunks are alike, so that each takes long enough to prefetch the next.
    chunk_width = round_up(count_parts(depth, count_parts(depth, CHUNK)), side)
    is_thin = width <= side
    count = height // THIN_HEIGHT if is_thin else count_tiles(height, width, dtype)
    steps = count * min(chunk_width, depth) + 1
    padded_bias = np.zeros(padded, dtype)
    if bias is not None:
        padded_bias[:width] = bias
    chunk = Panel(aligned(height * ROW_STEP, dtype), ROW_STEP, side)
    scores = Panel(aligned(height * padded, dtype), padded, side)
    scratch = np.full(height, 1, dtype), chunk, scores, new_cursor(), np.zeros(side, dtype)
    sizes = width, padded_bias, height, chunk_width, steps
    in_place = (may_read_in_place and _in_place(source, dtype)) or (np.empty(0, dtype), 0, 0)
    return Projection(source, matrix.panel, *sizes, *scratch, *in_place)


def _in_place(source: Source, dtype: np.dtype[Any]) -> tuple[Array, int, int] | None:
    """The last fields of a `Projection`. With few vectors, packing costs as much as multiplying."""
    lines, size = source.lines, dtype.itemsize
    is_unshifted = source.shift_along is source.shift_across is ZEROS
    is_unscaled = source.scale_along is source.scale_across is ONES
    line_step, rest = divmod(lines.strides[0], size)
    has_flat_view = lines.size > 0 and lines.strides[1] == size and line_step > 0 and not rest
    if not (is_unshifted and is_unscaled and lines.dtype == dtype and has_flat_view):
        return None
    span = (len(lines) - 1) * line_step + lines.shape[1]
    # `ravel` is much the faster, but would copy anything else.
    entries = lines.ravel() if lines.flags.c_contiguous else as_strided(lines, (span,), (size,))
    return (entries, 1, line_step) if source.lines_are_columns else (entries, line_step, 1)


def affine(rows: Rows, matrix: Array | PackedMatrix, bias: Array | None, out: Array) -> float:
    """out = Y @ matrix - bias, in the matrix's dtype, for any strides. Gives the sum of `out`."""
    source, packed = as_source(rows), pack_matrix(matrix)
    items, shape = packed.panel.items, (source.height, packed.shape[1])
    if out.shape != shape or out.dtype not in (np.float32, np.float64) or not out.flags.writeable:
        raise ValueError(f"`out` must be a writable float array of the shape {shape}.")
    if source.width == packed.shape[0] == 0:
        # As when a model without components rebuilds rows.
        out[...] = 0.0 if bias is None else -bias
        return float(out.sum())
    # Few rows stay in the nearest caches. Many spread the cost of reading a large matrix, and
    # give long stretches of a column.
    many = source.lines_are_columns or items.nbytes > BAND_BYTES
    plan = _plan(source, packed, bias, MANY_ROWS if many else FEW_ROWS, may_read_in_place=True)
    run("affine", (items.dtype, out.dtype), plan, out)
    return sum(plan.total.tolist())


def product(
    rows: Rows,
    basis: Array | PackedMatrix,
    offset: Array | None = None,
    row_weights: Array | None = None,
) -> tuple[Array, Array, Array]:
    """YᵀZ, ZᵀZ and row_weightsᵀZ, for Z = Y @ basis - row_weights[:, None] * offset."""
    source, packed = as_source(rows), pack_matrix(basis)
    dtype, (depth, width) = packed.panel.items.dtype, packed.shape
    plan = _plan(source, packed, offset, MANY_ROWS, may_read_in_place=False)
    # The totals are Zᵀ[Z Y], with each part padded to whole vectors.
    padded, height = plan.bias.size, round_up(width, TARGET.tile_height)
    row_step = padded + round_up(depth, lanes_of(dtype))
    totals = aligned(height * row_step, zeroed=True)
    sums, squares = np.zeros((2, padded))
    run(
        "product",
        (dtype,),
        plan,
        as_vector(row_weights, source.height, ONES),
        plan.scores.items.reshape(plan.block_height, padded),
        (totals, sums, squares, NO_UNITS),
        row_step,
        new_tile(dtype),
    )
    both = totals.reshape(height, row_step)[:width]
    return both[:, padded : padded + depth].T.copy(), both[:, :width].copy(), sums[:width]
