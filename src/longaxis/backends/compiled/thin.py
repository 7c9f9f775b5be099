"""Products of Y with a matrix of few columns, or of any number: YM, and Yᵀ(YM) in one reading."""

from typing import NamedTuple

import numpy as np

from longaxis.backends.compiled import packing, simd, tiles
from longaxis.backends.compiled.jit import FALSE, ZERO, inlined, launch, lean_kernel
from longaxis.backends.compiled.packing import (
    ONES,
    Array,
    Panel,
    Rows,
    Source,
    count_parts,
    round_up,
)
from longaxis.backends.compiled.simd import lanes, load
from longaxis.backends.compiled.tiles import HEIGHT, STRIPS

# Columns of Y that are packed at one time, and so the most terms in a running sum.
CHUNK = 256
# A constant, so that a tile reaches all its rows from one pointer. The excess spreads them over
# the sets of the cache.
ROW_STEP = CHUNK + 16
STRIP_BYTES = CHUNK * simd.VECTOR_BYTES
FEW_ROWS, MANY_ROWS = 64, 128
# Bytes by which the results are prefetched, so that writing them does not wait for memory.
OUT_AHEAD = 1024


class PackedMatrix(NamedTuple):
    panel: Panel
    shape: tuple[int, int]


def pack_matrix(matrix: Array | PackedMatrix) -> PackedMatrix:
    """The form in which `affine` and `product` use a matrix. Threads may share it."""
    if isinstance(matrix, PackedMatrix):
        return matrix
    if matrix.dtype not in (np.float32, np.float64):
        raise TypeError(f"Products are in float32 or float64, not {matrix.dtype}.")
    (depth, width), side = matrix.shape, packing.lanes_of(matrix.dtype)
    whole, rest = divmod(width, side)
    items = packing.aligned(depth * round_up(width, side), matrix.dtype)
    strips = items.reshape(whole + (rest > 0), depth, side).transpose(1, 0, 2)
    strips[:, :whole] = matrix[:, : whole * side].reshape(depth, whole, side)
    if rest:
        strips[:, whole] = 0
        strips[:, whole, :rest] = matrix[:, whole * side :]
    return PackedMatrix(Panel(items, side, depth * side), (depth, width))


class _Plan(NamedTuple):
    """What `_project` needs to form Y @ matrix - weights[:, None] * bias, for a block of rows."""

    source: Source
    matrix: Panel
    width: int
    bias: Array
    block_height: int
    chunk_width: int
    tile_steps: int
    weights: Array
    chunk: Panel
    scores: Panel
    cursor: Array
    total: Array  # Of all the results, lane by lane. It shows any that is not finite.


def _plan(source: Source, matrix: PackedMatrix, bias: Array | None, block_height: int) -> _Plan:
    (depth, width), dtype = matrix.shape, matrix.panel.items.dtype
    if depth != source.width or depth == 0:
        raise ValueError(f"Cannot multiply rows of {source.width} entries by {matrix.shape}.")
    side = packing.lanes_of(dtype)
    height, padded = min(block_height, round_up(source.height + 1, 16)), round_up(width, side)
    # Chunks are alike, so that each takes long enough to prefetch the next.
    chunk_width = round_up(count_parts(depth, count_parts(depth, CHUNK)), side)
    is_thin = width <= side
    count = height // tiles.THIN_HEIGHT if is_thin else tiles.count_tiles(height, width, dtype)
    steps = count * min(chunk_width, depth) + 1
    padded_bias = np.zeros(padded, dtype)
    if bias is not None:
        padded_bias[:width] = bias
    chunk = Panel(packing.aligned(height * ROW_STEP, dtype), ROW_STEP, side)
    scores = Panel(packing.aligned(height * padded, dtype), padded, side)
    scratch = np.full(height, 1, dtype), chunk, scores, tiles.new_cursor(), np.zeros(side, dtype)
    return _Plan(source, matrix.panel, width, padded_bias, height, chunk_width, steps, *scratch)


@inlined
def _pack_chunk(plan: _Plan, top: int, left: int, next_top: int) -> int:
    """Pack a chunk, and return its width. After the last, prefetch the first one at `next_top`."""
    source, height, step = plan.source, plan.block_height, plan.chunk_width
    block = top, min(height, source.height - top), left, min(step, source.width - left)
    packing.pack(source, block, plan.chunk, ZERO)
    top, left = (top, left + step) if left + step < source.width else (next_top, 0)
    following = top, height, left, min(step, source.width - left)
    tiles.aim(plan.cursor, source, following, plan.tile_steps)
    return block[3]


@inlined
def _project(plan: _Plan, top: int, next_top: int, out: Array, out_top: int) -> None:
    """Write the results for the block of rows at `top` to `out`, from its row `out_top` on."""
    source, matrix, width, bias, height, chunk_width, _, weights, chunk, scores, cursor = plan[:11]
    height, side = min(height, source.height - top), lanes(bias)
    strips, band = bias.size // side, STRIPS * (tiles.BAND_BYTES // (STRIPS * STRIP_BYTES))
    tall = tiles.THIN_HEIGHT if strips == 1 else HEIGHT
    for left in range(0, source.width, chunk_width):
        depth = _pack_chunk(plan, top, left, next_top)
        is_last = left + depth == source.width
        for first in range(0, strips, band):
            last = min(first + band, strips)
            for row in range(0, height, tall):
                a = (chunk.items, row * ROW_STEP, ROW_STEP, 1)
                for strip in range(first, last, STRIPS):
                    if is_last:
                        for i in range(tall):
                            simd.prefetch_beyond(out, (out_top + row + i, strip * side), OUT_AHEAD)
                    at = strip * matrix.strip_step + left * side
                    b = (matrix.items, at, side, matrix.strip_step)
                    c = (scores.items, row * bias.size + strip * side, bias.size, side)
                    shape = tall, min(STRIPS, last - strip), depth
                    tiles.multiply_tile(c, a, b, shape, left > 0, cursor)
                # Narrow results are written all at once, and wide ones while they are in cache.
                end = min(row + tall, height)
                if not is_last or (strips <= STRIPS and end < height):
                    continue
                for j in range(first * side, last * side, side):
                    offset, running = load(bias, j), load(plan.total, 0)
                    for i in range(row if strips > STRIPS else 0, end):
                        shift = simd.broadcast(weights[np.uint64(i)], bias) * offset
                        result = load(scores.items, i * bias.size + j) - shift
                        simd.store_first(out, (out_top + i, j), width - j, result)
                        running = running + result
                    simd.store(plan.total, 0, running)


def affine(rows: Rows, matrix: Array | PackedMatrix, bias: Array | None, out: Array) -> float:
    """out = Y @ matrix - bias, in the matrix's dtype, for any strides. Gives the sum of `out`."""
    source, packed = packing.as_source(rows), pack_matrix(matrix)
    items, shape = packed.panel.items, (source.height, packed.shape[1])
    if out.shape != shape or out.dtype not in (np.float32, np.float64) or not out.flags.writeable:
        raise ValueError(f"`out` must be a writable float array of the shape {shape}.")
    # Few rows stay in the nearest caches. Many spread the cost of reading a large matrix, and
    # give long stretches of a column.
    many = source.lines_are_columns or items.nbytes > tiles.BAND_BYTES
    plan = _plan(source, packed, bias, MANY_ROWS if many else FEW_ROWS)
    launch(_affine, (source.lines.dtype, items.dtype, out.dtype), plan, out)
    return sum(plan.total.tolist())


@lean_kernel
def _affine(plan: _Plan, out: Array) -> None:
    for top in range(0, plan.source.height, plan.block_height):
        _project(plan, top, top + plan.block_height, out, top)


def product(
    rows: Rows,
    basis: Array | PackedMatrix,
    offset: Array | None = None,
    row_weights: Array | None = None,
) -> tuple[Array, Array, Array]:
    """YᵀZ, ZᵀZ and row_weightsᵀZ, for Z = Y @ basis - row_weights[:, None] * offset."""
    source, packed = packing.as_source(rows), pack_matrix(basis)
    dtype, (depth, width) = packed.panel.items.dtype, packed.shape
    plan = _plan(source, packed, offset, MANY_ROWS)
    # The totals are Zᵀ[Z Y], with each part padded to whole vectors.
    padded, height = plan.bias.size, round_up(width, HEIGHT)
    row_step = padded + round_up(depth, packing.lanes_of(dtype))
    totals = packing.aligned(height * row_step, np.float64, np.zeros)
    sums, squares = np.zeros((2, padded))
    launch(
        _product,
        (source.lines.dtype, dtype),
        plan,
        packing.as_vector(row_weights, source.height, ONES),
        plan.scores.items.reshape(plan.block_height, padded),
        (totals, sums, squares, tiles.NO_UNITS),
        row_step,
        tiles.new_tile(dtype),
    )
    both = totals.reshape(height, row_step)[:width]
    return both[:, padded : padded + depth].T.copy(), both[:, :width].copy(), sums[:width]


@lean_kernel
def _product(
    plan: _Plan, row_weights: Array, z: Array, results: tuple[Array, ...], step: int, tile: Array
) -> None:
    source, _, width, _, block_height, chunk_width, _, weights, chunk, scores, cursor, _ = plan
    totals, sums, squares, units = results
    in_chunks = chunk_width < source.width
    for top in range(0, source.height, block_height):
        height, following = min(block_height, source.height - top), top + block_height
        packing.pack_weights(row_weights, top, height, weights)
        _project(plan, top, top if in_chunks else following, z, ZERO)
        packing.add_moments(scores, height, width, weights, sums, squares, ZERO)
        for left in range(0, source.width, chunk_width):
            # Packing again, from the cache, costs less than keeping wide rows packed.
            count = _pack_chunk(plan, top, left, following) if in_chunks else source.width
            shape, into = (width, count, height), (totals, sums.size + left, step)
            tiles.add_products(scores, chunk, shape, into, FALSE, units, tile, cursor)
        shape, into = (width, width, height), (totals, ZERO, step)
        tiles.add_products(scores, scores, shape, into, FALSE, units, tile, cursor)
