"""Products of Y with a matrix of few columns, or of any number: YM, and Yᵀ(YM) in one reading."""

from __future__ import annotations

from typing import Any

import numpy as np

from cpu_kernels import packing, simd, tiles
from cpu_kernels.declare import (
    F32,
    F64,
    FALSE,
    FLOATS,
    INT,
    INT64,
    TRUE,
    ZERO,
    flat,
    inlined,
    kernel,
    read_only,
    several,
    strided,
)
from cpu_kernels.packing import FACTORS, SOURCE, panel_of
from cpu_kernels.simd import lanes, load
from cpu_kernels.tiles import HEIGHT, STRIPS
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

STRIP_BYTES = CHUNK * simd.VECTOR_BYTES
# Bytes by which the results are prefetched, so that writing them does not wait for memory.
OUT_AHEAD = 1024


def _projection_of(item: str) -> Any:
    panel, items = panel_of(item), flat(item)
    scratch = items, panel, panel, flat(INT64), items, read_only(items), INT, INT
    return several(SOURCE, panel, INT, items, INT, INT, INT, *scratch, named=Projection)


@inlined
def _pack_chunk(plan: Projection, top: int, left: int, next_top: int, packs: bool) -> int:
    """Pack a chunk, and return its width. After the last, prefetch the first one at `next_top`."""
    source, height, step = plan.source, plan.block_height, plan.chunk_width
    block = top, min(height, source.height - top), left, min(step, source.width - left)
    if packs:
        packing.pack(source, block, plan.chunk, ZERO)
    top, left = (top, left + step) if left + step < source.width else (next_top, 0)
    following = top, height, left, min(step, source.width - left)
    tiles.aim(plan.cursor, source, following, plan.tile_steps)
    return block[3]


@inlined
def _project(plan: Projection, top: int, next_top: int, out: Array, out_top: int) -> None:
    """Write the results for the block of rows at `top` to `out`, from its row `out_top` on."""
    source, matrix, width, bias, height, chunk_width, _, weights, chunk, scores, cursor = plan[:11]
    height, side = min(height, source.height - top), lanes(bias)
    strips, band = bias.size // side, STRIPS * (BAND_BYTES // (STRIPS * STRIP_BYTES))
    tall = THIN_HEIGHT if strips == 1 else HEIGHT
    # A tile that passes the last row must read the zeros of a packed chunk.
    packs = plan.entries.size == 0 or height % tall != 0
    down, across = plan.row_step, plan.column_step
    for left in range(0, source.width, chunk_width):
        depth = _pack_chunk(plan, top, left, next_top, packs)
        is_last = left + depth == source.width
        for first in range(0, strips, band):
            last = min(first + band, strips)
            for row in range(0, height, tall):
                packed = (chunk.items, row * ROW_STEP, ROW_STEP, 1)
                in_place = (plan.entries, (top + row) * down + left * across, down, across)
                for strip in range(first, last, STRIPS):
                    if is_last:
                        for i in range(tall):
                            simd.prefetch_beyond(out, (out_top + row + i, strip * side), OUT_AHEAD)
                    at = strip * matrix.strip_step + left * side
                    b = (matrix.items, at, side, matrix.strip_step)
                    c = (scores.items, row * bias.size + strip * side, bias.size, side)
                    shape = tall, min(STRIPS, last - strip), depth
                    # Two calls, so that the first is compiled with constant steps.
                    if packs:
                        tiles.multiply_tile(c, packed, b, shape, left > 0, cursor, None)
                    else:
                        tiles.multiply_tile(c, in_place, b, shape, left > 0, cursor, None)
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


@kernel(lambda item: (SOURCE, panel_of(item)), over=FLOATS)
def pack_whole(source: Source, panel: Panel) -> None:
    packing.pack(source, (ZERO, source.height, ZERO, source.width), panel, ZERO)


@kernel(
    lambda item, out: (_projection_of(item), strided(out)),
    over=[(item, out) for item in (F32, F64) for out in (F32, F64)],
)
def affine(plan: Projection, out: Array) -> None:
    for top in range(0, plan.source.height, plan.block_height):
        _project(plan, top, top + plan.block_height, out, top)


@kernel(
    lambda item: (
        _projection_of(item),
        FACTORS,
        strided(item),
        several(*[flat()] * 4),
        INT,
        flat(item),
    ),
    over=FLOATS,
)
def product(
    plan: Projection,
    row_weights: Array,
    z: Array,
    results: tuple[Array, ...],
    step: int,
    tile: Array,
) -> None:
    source, _, width, _, block_height, chunk_width, _, weights, chunk, scores, cursor = plan[:11]
    totals, sums, squares, units = results
    in_chunks = chunk_width < source.width
    for top in range(0, source.height, block_height):
        height, following = min(block_height, source.height - top), top + block_height
        packing.pack_weights(row_weights, top, height, weights)
        _project(plan, top, top if in_chunks else following, z, ZERO)
        packing.add_moments(scores, height, width, weights, sums, squares, ZERO)
        for left in range(0, source.width, chunk_width):
            # Packing again, from the cache, costs less than keeping wide rows packed.
            count = _pack_chunk(plan, top, left, following, TRUE) if in_chunks else source.width
            shape, into = (width, count, height), (totals, sums.size + left, step)
            tiles.add_products(scores, chunk, shape, into, FALSE, units, tile, cursor, None)
        shape, into = (width, width, height), (totals, ZERO, step)
        tiles.add_products(scores, scores, shape, into, FALSE, units, tile, cursor, None)
