"""The Gram matrix of sparse rows, whose columns may differ widely in how often they are filled.

The most frequent columns are spread out into dense panels, so that one entry meets a whole panel
in a few vector operations. The rare ones meet each other pair by pair. Both ways take the entries
column by column, which keeps the sums that they add to in registers or in the nearest cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cpu_kernels.declare import (
    FLOATS,
    INT,
    INT32,
    INT64,
    by_rows,
    flat,
    kernel,
    several,
)
from cpu_kernels.simd import add_to, broadcast, fma, keep_loop, prefetch, store
from cpu_kernels.simd_extras import item, load_as, put, wide_zeros
from cpu_kernels.sparse_thin import parts_of
from longaxis.backends.compiled.records import (
    ENTRIES_AHEAD,
    PANEL_ROWS,
    PANEL_WIDTH,
    SPARSE_TYPES,
    Array,
    Lists,
)

_PANEL_LINES = (0,) * (PANEL_WIDTH // 8)
_COLUMNS = several(by_rows(INT64), flat(INT32), flat(), named=Lists)
_RARE = several(flat(INT64), flat(INT32), flat(), named=Lists)


@kernel(
    lambda *stored: (parts_of(*stored), INT, INT, flat(INT64), INT, _COLUMNS, _RARE),
    over=SPARSE_TYPES,
)
def regroup(
    parts: Any, top: int, count: int, rank: Array, frequent: int, columns: Lists, rare: Lists
) -> bool:
    """List the entries by slab and rank, and the rare ones by row. Do all fit a float32?"""
    (starts, data, indices), heads, kept, is_short = parts, columns.heads, 0, True
    for slab in range(len(heads)):
        first, last = top + slab * PANEL_ROWS, top + min((slab + 1) * PANEL_ROWS, count)
        for place in range(item(starts, first), item(starts, last)):
            keep_loop()
            j = item(rank, item(indices, place)) + 2
            put(heads, (slab, j), item(heads, (slab, j)) + 1)
        total = item(starts, first) - item(starts, top)
        for j in range(heads.shape[1]):
            keep_loop()
            total += item(heads, (slab, j))
            put(heads, (slab, j), total)
        # Each head sits one place late. It moves on as its list fills, and ends as the next one's.
        for row in range(first, last):
            put(rare.heads, row - top, kept)
            for place in range(item(starts, row), item(starts, row + 1)):
                keep_loop()
                column, value = item(indices, place), np.float64(item(data, place))
                j = item(rank, column)
                slot = item(heads, (slab, j + 1))
                put(heads, (slab, j + 1), slot + 1)
                put(columns.places, slot, row - top)
                put(columns.values, slot, value)
                put(rare.places, kept, column)
                put(rare.values, kept, value)
                kept += j >= frequent
                is_short &= np.float32(value) == value
    return is_short


@kernel(lambda short: (_COLUMNS, INT, by_rows(short), by_rows()), over=FLOATS)
def add_panels(columns: Lists, frequent: int, panel: Array, strips: Array) -> None:
    """Add each panel's products with its own and all rarer columns to its strip."""
    heads, rows, values = columns
    width, zero = heads.shape[1] - 2, wide_zeros(_PANEL_LINES)
    for first in range(0, frequent, PANEL_WIDTH):
        for slab in range(len(heads)):
            for row in range(PANEL_ROWS):
                store(panel, (row, 0), zero)
            for j in range(first, min(first + PANEL_WIDTH, width)):
                for slot in range(item(heads, (slab, j)), item(heads, (slab, j + 1))):
                    keep_loop()
                    put(
                        panel, (item(rows, slot) - slab * PANEL_ROWS, j - first), item(values, slot)
                    )
            for j in range(first, width):
                total = zero
                for slot in range(item(heads, (slab, j)), item(heads, (slab, j + 1))):
                    keep_loop()
                    line = load_as(panel, (item(rows, slot) - slab * PANEL_ROWS, 0), zero)
                    total = fma(broadcast(item(values, slot), zero), line, total)
                add_to(strips, (first // PANEL_WIDTH * width + j, 0), total)


@kernel(lambda: (_COLUMNS, _RARE, flat(INT64), flat(INT64), INT, flat(), by_rows()))
def add_pairs(
    columns: Lists,
    rare: Lists,
    ends: Array,
    order: Array,
    frequent: int,
    sums: Array,
    square: Array,
) -> None:
    """Add the products of rare columns to the lower triangle, through short running `sums`."""
    heads, rows, values = columns
    for j in range(frequent, len(order)):
        column, terms = item(order, j), 0
        for slab in range(len(heads)):
            for slot in range(item(heads, (slab, j)), item(heads, (slab, j + 1))):
                ahead = item(rare.heads, item(rows, slot + ENTRIES_AHEAD))
                prefetch(rare.places, ahead)
                prefetch(rare.values, ahead)
                prefetch(rare.values, ahead + 8)
                # Rare columns come in rising order, so this entry is the next one of its row.
                row, value = item(rows, slot), item(values, slot)
                put(ends, row, item(ends, row) + 1)
                for place in range(item(rare.heads, row), item(ends, row)):
                    keep_loop()
                    i = item(rare.places, place)
                    put(sums, i, item(sums, i) + value * item(rare.values, place))
                terms += 1
            if terms >= PANEL_ROWS // 2 or (terms and slab == len(heads) - 1):
                for i in range(column + 1):
                    put(square, (column, i), item(square, (column, i)) + item(sums, i))
                    put(sums, i, 0.0)
                terms = 0


@kernel(lambda: (by_rows(), flat(INT64), INT, by_rows()))
def assemble(strips: Array, order: Array, frequent: int, square: Array) -> None:
    """Put each product of the strips on one side of the diagonal, and add up the two sides."""
    width = len(order)
    for j in range(width):
        for i in range(min(j + 1, frequent)):
            keep_loop()
            product = item(strips, (i // PANEL_WIDTH * width + j, i % PANEL_WIDTH))
            put(square, (item(order, j), item(order, i)), product)
    for top in range(0, width, 16):
        for j in range(min(top + 16, width)):
            for i in range(max(top, j + 1), min(top + 16, width)):
                keep_loop()
                total = item(square, (i, j)) + item(square, (j, i))
                put(square, (i, j), total)
                put(square, (j, i), total)
