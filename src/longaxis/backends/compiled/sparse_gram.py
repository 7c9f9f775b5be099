"""The Gram matrix of sparse rows, whose columns may differ widely in how often they are filled.

The most frequent columns are spread out into dense panels, so that one entry meets a whole panel
in a few vector operations. The rare ones meet each other pair by pair. Both ways take the entries
column by column, which keeps the sums that they add to in registers or in the nearest cache.
"""

from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.compiled.jit import lean_kernel
from longaxis.backends.compiled.packing import Array
from longaxis.backends.compiled.simd import add_to, broadcast, fma, keep_loop, prefetch, store
from longaxis.backends.compiled.sparse import SparseRows, entry, moments
from longaxis.backends.compiled.wide import (
    aligned_zeros,
    contiguous,
    item,
    load_as,
    put,
    wide_zeros,
)

_PANEL = 64
_PANEL_LINES = (0,) * (_PANEL // 8)
_SLAB = 512
"""Rows to a dense panel: it stays in cache, and its running sums stay short."""
_SAMPLE = 2**16
_AHEAD = 4
_WIDEST_CACHED = 2500


class _Lists(NamedTuple):
    """Entries in compressed form: each list runs from its own head to the next one."""

    heads: Array
    places: Array
    values: Array


def gram(rows: SparseRows, row_weights: Array | None = None) -> tuple[Array, Array]:
    """YᵀY and row_weightsᵀY. No weights means ones. The rows may be any number."""
    _, order, frequent = _plan(rows)
    order[frequent:].sort()
    rank, width, starts, height = np.argsort(order), rows.width, rows.starts, len(rows.starts) - 1
    square, strips = np.zeros((width, width)), aligned_zeros(-(-frequent // _PANEL) * width, _PANEL)
    # A chunk has few enough entries to stay in cache, but enough to repay its sweep of `square`.
    slabs = max(2**19, width**2 // 4) * height // max(1, int(starts[-1] - starts[0])) // _SLAB
    chunk = _SLAB * min(slabs + 1, 128)
    most = int(np.diff(starts[:-1:chunk], append=starts[-1]).max(initial=0)) + _AHEAD
    places, values = np.zeros((2, most), np.int32), np.empty((2, most))
    for top in range(0, height, chunk):
        count = min(chunk, height - top)
        heads = np.zeros((-(-count // _SLAB), width + 2), np.int64)
        columns = _Lists(heads, places[0], values[0])
        rare = _Lists(np.zeros(chunk, np.int64), places[1], values[1])
        is_short = rows.run(_regroup, top, count, rank, frequent, columns, rare)
        if frequent:
            # Panels are bound by the cache's bandwidth, so values that fit are held as float32.
            panel = aligned_zeros(_SLAB, _PANEL, np.float32 if is_short else np.float64)
            _add_panels(columns, frequent, panel, strips)
        _add_pairs(columns, rare, rare.heads.copy(), order, frequent, np.zeros(width), square)
    _assemble(strips, order, frequent, square)
    return square, moments(rows, row_weights)[0]


def gram_nanoseconds(rows: SparseRows) -> float:
    """About how long `gram` takes on one core. It reads `starts` and a sample of `indices`."""
    # Scattered updates take up to twice as long once the matrix is far larger than the cache.
    return _plan(rows)[0] * min(max(rows.width / _WIDEST_CACHED, 1.0), 2.0)


def _plan(rows: SparseRows) -> tuple[float, Array, int]:
    """The least cost, the columns by falling frequency, and how many go into panels for it."""
    first, last, width = int(rows.starts[0]), int(rows.starts[-1]), rows.width
    entries, lengths = last - first, np.diff(rows.starts).astype(np.float64)
    # An odd stride, so that it does not keep step with rows of equal length.
    sample = rows.indices[first : last : entries // _SAMPLE | 1]
    counts = np.bincount(sample, minlength=width)
    order = np.argsort(-counts, kind="stable")
    # For each number of panels, the share of the entries and the columns that lie outside them.
    share = np.append(np.cumsum(counts[order[::-1]])[::-1][::_PANEL], 0) / max(len(sample), 1)
    columns = np.append(np.arange(width, 0, -_PANEL), 0)
    next_panel = 2.8 * entries * share + (12 * columns / _SLAB + 4) * len(lengths)
    pairs = 0.25 * np.square(lengths).sum() * share**2 + 16 * entries * share
    costs = np.cumsum(next_panel) - next_panel + pairs + 7 * entries + 2 * width**2
    panels = int(costs.argmin())
    return float(costs[panels]), order, min(panels * _PANEL, width)


@lean_kernel
def _regroup(
    parts: Any, top: int, count: int, rank: Array, frequent: int, columns: _Lists, rare: _Lists
) -> bool:
    """List the entries by slab and rank, and the rare ones by row. Do all fit a float32?"""
    starts, indices, heads, kept, is_short = parts[0], parts[2], contiguous(columns.heads), 0, True
    for slab in range(len(heads)):
        first, last = top + slab * _SLAB, top + min((slab + 1) * _SLAB, count)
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
                column, value = entry(parts, row, place)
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


@lean_kernel
def _add_panels(columns: _Lists, frequent: int, panel: Array, strips: Array) -> None:
    """Add each panel's products with its own and all rarer columns to its strip."""
    heads, rows, values = columns
    width, zero = heads.shape[1] - 2, wide_zeros(_PANEL_LINES)
    for first in range(0, frequent, _PANEL):
        for slab in range(len(heads)):
            for row in range(_SLAB):
                store(panel, (row, 0), zero)
            for j in range(first, min(first + _PANEL, width)):
                for slot in range(item(heads, (slab, j)), item(heads, (slab, j + 1))):
                    keep_loop()
                    put(panel, (item(rows, slot) - slab * _SLAB, j - first), item(values, slot))
            for j in range(first, width):
                total = zero
                for slot in range(item(heads, (slab, j)), item(heads, (slab, j + 1))):
                    keep_loop()
                    line = load_as(panel, (item(rows, slot) - slab * _SLAB, 0), zero)
                    total = fma(broadcast(item(values, slot), zero), line, total)
                add_to(strips, (first // _PANEL * width + j, 0), total)


@lean_kernel
def _add_pairs(
    columns: _Lists,
    rare: _Lists,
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
                ahead = item(rare.heads, item(rows, slot + _AHEAD))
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
            if terms >= _SLAB // 2 or (terms and slab == len(heads) - 1):
                for i in range(column + 1):
                    put(square, (column, i), item(square, (column, i)) + item(sums, i))
                    put(sums, i, 0.0)
                terms = 0


@lean_kernel
def _assemble(strips: Array, order: Array, frequent: int, square: Array) -> None:
    """Put each product of the strips on one side of the diagonal, and add up the two sides."""
    width = len(order)
    for j in range(width):
        for i in range(min(j + 1, frequent)):
            keep_loop()
            product = item(strips, (i // _PANEL * width + j, i % _PANEL))
            put(square, (item(order, j), item(order, i)), product)
    for top in range(0, width, 16):
        for j in range(min(top + 16, width)):
            for i in range(max(top, j + 1), min(top + 16, width)):
                keep_loop()
                total = item(square, (i, j)) + item(square, (j, i))
                put(square, (i, j), total)
                put(square, (j, i), total)
