"""Thin products and moments of sparse rows. All arithmetic is in float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from cpu_kernels.declare import (
    INT,
    INT64,
    by_rows,
    flat,
    kernel,
    read_only,
    several,
    strided,
    subroutine,
)
from cpu_kernels.simd import add_to, broadcast, fma, keep_loop, lanes, prefetch, store
from cpu_kernels.simd_extras import item, load_as, pair, put, wide_zeros
from longaxis.backends.compiled.records import (
    LINE_ITEMS,
    SPARSE_TYPES,
    THIN_LINES,
    Array,
)

_SLAB = 256


_WEIGHTS = read_only(flat())
_THIN_VARIANTS = [(*stored, lines) for stored in SPARSE_TYPES for lines in THIN_LINES]


def parts_of(entry: str, index: str) -> Any:
    """The starts of the rows, the entries, and their columns."""
    return several(*(read_only(flat(name)) for name in (INT64, entry, index)))


def _thin_types(entry: str, index: str, lines: int) -> tuple[Any, ...]:
    """The rows, a tuple whose length is the loops' width, the thin matrix, and the scratch."""
    return parts_of(entry, index), several(*[INT] * lines), read_only(by_rows()), by_rows()


@subroutine
def _weight(weights: Array, index: int) -> float:
    return item(weights, index) if len(weights) else 1.0


@subroutine
def _score(parts: Any, row: int, zero: Any, basis: Array, weight: float, scratch: Array) -> None:
    """scratch[0] = Y[row] basis − weight · scratch[1]."""
    starts, data, indices = parts
    for i in range(0, basis.shape[1], lanes(zero)):
        scores = zero
        for place in range(item(starts, row), item(starts, row + 1)):
            keep_loop()
            prefetch(data, place + 256)
            prefetch(indices, place + 512)
            column, value = item(indices, place), np.float64(item(data, place))
            scores = fma(broadcast(value, zero), load_as(basis, (column, i), zero), scores)
        store(scratch, (0, i), scores - broadcast(weight, zero) * load_as(scratch, (1, i), zero))


@kernel(
    lambda *variant: (*_thin_types(*variant), _WEIGHTS, by_rows(), by_rows()), over=_THIN_VARIANTS
)
def sparse_product(
    parts: Any,
    lines: Any,
    basis: Array,
    scratch: Array,
    weights: Array,
    image: Array,
    squares: Array,
) -> None:
    """`squares` has totals in its first half, and the sums of the current slab in its second."""
    (starts, data, indices), pitch = parts, basis.shape[1]
    half, zero = len(squares) // 2, wide_zeros(lines)
    for row in range(len(starts) - 1):
        weight = _weight(weights, row)
        _score(parts, row, zero, basis, weight, scratch)
        for i in range(0, pitch, lanes(zero)):
            scores = load_as(scratch, (0, i), zero)
            for place in range(item(starts, row), item(starts, row + 1)):
                keep_loop()
                # Most entries miss the nearer caches, so ask now for the lines of a later one.
                ahead = item(indices, min(place + 48, len(indices) - 1)) * pitch + i
                for line in range(len(lines)):
                    prefetch(basis, ahead + line * LINE_ITEMS)
                    prefetch(image, ahead + line * LINE_ITEMS)
                column, value = item(indices, place), np.float64(item(data, place))
                add_to(image, (column, i), broadcast(value, zero) * scores)
            for j in range(half):
                keep_loop()
                factor = item(scratch, (0, j)) if j < half - 1 else weight
                add_to(squares, (half + j, i), broadcast(factor, zero) * scores)
                if row % _SLAB == _SLAB - 1 or row == len(starts) - 2:
                    add_to(squares, (j, i), load_as(squares, (half + j, i), zero))
                    store(squares, (half + j, i), zero)


@kernel(lambda *variant: (*_thin_types(*variant), strided()), over=_THIN_VARIANTS)
def sparse_affine(parts: Any, lines: Any, matrix: Array, scratch: Array, out: Array) -> None:
    for row in range(len(parts[0]) - 1):
        _score(parts, row, wide_zeros(lines), matrix, 1.0, scratch)
        for i in range(out.shape[1]):
            keep_loop()
            put(out, (row, i), item(scratch, (0, i)))


@kernel(lambda *stored: (parts_of(*stored), _WEIGHTS, INT, by_rows()), over=SPARSE_TYPES)
def sparse_moments(parts: Any, weights: Array, axis: int, totals: Array) -> None:
    """Each row of `totals` has a sum, a sum of squares, and what rounding took from the two."""
    starts, data, indices = parts
    for row in range(len(starts) - 1):
        for place in range(item(starts, row), item(starts, row + 1)):
            column, value = item(indices, place), np.float64(item(data, place))
            line, other = (row, column) if axis else (column, row)
            terms = pair(value * _weight(weights, other), value * value)
            old = load_as(totals, (line, 0), terms)
            new = old + terms
            store(totals, (line, 0), new)
            add_to(totals, (line, 2), terms - (new - old))
