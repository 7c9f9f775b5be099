"""YᵀY and the column moments, with short running sums in floats and totals in float64."""

from __future__ import annotations

from typing import Any

from cpu_kernels import packing, simd, tiles
from cpu_kernels.declare import (
    F32,
    F64,
    FLAG,
    FLOATS,
    INT,
    INT32,
    INT64,
    NONE,
    TARGET,
    TRUE,
    UINT32,
    ZERO,
    by_rows,
    flat,
    kernel,
    several,
    strided,
)
from cpu_kernels.packing import FACTORS, SOURCE, panel_of
from cpu_kernels.rounding import round_block
from longaxis.backends.compiled.records import (
    STAGED,
    Array,
    Panel,
    Quantiser,
    Source,
)

# What a panel's lanes hold, and whether VNNI multiplies them.
_PRODUCTS = [(F32, 0), (F64, 0)] + [(INT32, 0), (INT32, 1), (UINT32, 1)] * TARGET.is_x86
_ROUNDING = several(FLAG, INT, flat(INT32), flat(INT32), flat(F32), named=Quantiser)


def _accumulate_types(item: str, vnni: int) -> tuple[Any, ...]:
    floats, sums, rounding = (item, item, NONE) if item in (F32, F64) else (F32, INT32, _ROUNDING)
    inputs = SOURCE, FACTORS, several(*[flat()] * 6), panel_of(floats), panel_of(item), rounding
    return *inputs, INT, flat(floats), flat(sums), flat(INT64), INT, FLAG if vnni else NONE


@kernel(_accumulate_types, over=_PRODUCTS)
def accumulate(
    source: Source,
    sum_weights: Array,
    results: tuple[Array, ...],
    floats: Panel,
    panel: Panel,
    rounding: Quantiser | None,
    terms: int,
    weights: Array,
    tile: Array,
    cursor: Array,
    tile_count: int,
    vnni: bool | None,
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
        tiles.add_products(panel, panel, shape, into, TRUE, units, tile, cursor, vnni)


@kernel(lambda: (flat(), INT, INT))
def mirror(totals: Array, padded: int, width: int) -> None:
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


@kernel(lambda: (strided(), FACTORS, FACTORS))
def subtract_outer(matrix: Array, column: Array, row: Array) -> None:
    for i in range(column.size):
        factor = simd.broadcast(-column[i], row)
        for j in range(0, row.size, simd.lanes(row)):
            left = row.size - j
            entries = simd.load_first(matrix, (i, j), left)
            simd.store_first(
                matrix, (i, j), left, simd.fma(factor, simd.load_first(row, j, left), entries)
            )


@kernel(
    lambda item: (
        SOURCE,
        FACTORS,
        flat(),
        flat(),
        several(INT, INT),
        INT,
        panel_of(item),
        flat(item),
    ),
    over=FLOATS,
)
def moments(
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


@kernel(lambda: (by_rows(), flat(), flat(), INT))
def move_origin(square: Array, sums: Array, move: Array, height: int) -> None:
    """Whole numbers throughout, so nothing is rounded below 2⁵³."""
    for i in range(sums.size):
        own_move, moved_sum = move[i], sums[i] + height * move[i]
        for j in range(sums.size):
            square[i, j] += moved_sum * move[j] + own_move * sums[j]
