"""Thin products and moments of sparse rows. All arithmetic is in float64."""

import math
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.compiled.jit import launch, lean_kernel, subroutine
from longaxis.backends.compiled.packing import Array
from longaxis.backends.compiled.simd import (
    add_to,
    broadcast,
    fma,
    keep_loop,
    lanes,
    prefetch,
    store,
)
from longaxis.backends.compiled.wide import (
    aligned_zeros,
    contiguous,
    item,
    load_as,
    pair,
    put,
    wide_zeros,
)

_LINE = 8
"""float64 items to a cache line."""
_WIDEST = 4
"""The most lines of a thin matrix's row that one loop keeps in registers."""
_SLAB = 256
_ABSENT = np.empty(0)


class SparseRows(NamedTuple):
    """Y = diag(row_scale) A diag(column_scale), for some rows A of a canonical CSR matrix."""

    data: Array
    indices: Array
    starts: Array
    """A slice of `indptr`, which need not begin at 0."""
    width: int
    row_scale: Array | None = None
    column_scale: Array | None = None

    def run(self, function: Any, *arguments: Any, variant: Any = None) -> Any:
        """Call a kernel whose first argument is these rows, in the form that `entry` reads."""
        data, indices = np.ascontiguousarray(self.data), np.ascontiguousarray(self.indices)
        is_scaled = self.row_scale is not None or self.column_scale is not None
        scales = [_factors(s) if is_scaled else None for s in (self.row_scale, self.column_scale)]
        parts = (np.ascontiguousarray(self.starts, np.int64), data, indices, *scales)
        return launch(function, (data.dtype, indices.dtype, is_scaled, variant), parts, *arguments)


def product(
    rows: SparseRows, basis: Array, offset: Array | None = None, row_weights: Array | None = None
) -> tuple[Array, Array, Array]:
    """YᵀZ, ZᵀZ and row_weightsᵀZ, for Z = Y basis − row_weights offsetᵀ. No weights means ones."""
    count, (lines, basis, scratch) = basis.shape[1], _thin(basis, offset)
    image, squares = (
        aligned_zeros(rows.width, basis.shape[1]),
        aligned_zeros(2 * count + 2, basis.shape[1]),
    )
    rows.run(_product, lines, basis, scratch, _factors(row_weights), image, squares, variant=lines)
    return image[:, :count], squares[:count, :count], squares[count, :count]


def affine(rows: SparseRows, matrix: Array, bias: Array | None, out: Array) -> None:
    """out = Y matrix − bias."""
    lines, matrix, scratch = _thin(matrix, bias)
    rows.run(_affine, lines, matrix, scratch, out, variant=(lines, out.dtype))


def moments(
    rows: SparseRows, weights: Array | None = None, *, axis: int = 0
) -> tuple[Array, Array]:
    """The weighted sums of Y along `axis`, and the plain sums of its squares, with compensation."""
    totals = aligned_zeros(len(rows.starts) - 1 if axis else rows.width, 4)
    rows.run(_moments, _factors(weights), axis, totals)
    sums, errors = totals.T[:2], totals.T[2:]
    # The error of an infinite sum is NaN, and must not hide it.
    first, second = sums + np.where(np.isfinite(errors), errors, 0.0)
    return first, second


def in_lines(matrix: Array) -> Array:
    """A thin matrix as the kernels read it: aligned float64, with zero columns as padding.

    The result passes through unchanged, so one call here saves every block a copy.
    """
    rows, count = matrix.shape
    pitch = _LINE if count <= _LINE else count + -count % (2 * _LINE)
    is_ready = matrix.dtype == np.float64 and matrix.flags.c_contiguous and pitch == count
    if is_ready and matrix.ctypes.data % 64 == 0:
        return matrix
    lines = aligned_zeros(rows, pitch)
    lines[:, :count] = matrix
    return lines


def _thin(matrix: Array, offset: Array | None) -> tuple[tuple[int, ...], Array, Array]:
    """A tuple whose length tells the compiler the loops' width, the matrix, and two rows.

    The first row is for scores, and the second holds the offset.
    """
    matrix = in_lines(matrix)
    scratch = aligned_zeros(2, matrix.shape[1])
    if offset is not None:
        scratch[1, : len(offset)] = offset
    return (0,) * math.gcd(matrix.shape[1] // _LINE, _WIDEST), matrix, scratch


def _factors(vector: Array | None) -> Array:
    return _ABSENT if vector is None else np.ascontiguousarray(vector, np.float64)


@subroutine
def _factor(factors: Array | None, index: int) -> float:
    if factors is None:  # Decided when compiling.
        return 1.0
    return item(factors, index) if len(factors) else 1.0


@subroutine
def entry(parts: Any, row: int, place: int) -> tuple[int, float]:
    """The column and the scaled value of one stored entry."""
    _, data, indices, row_scale, column_scale = parts
    column = item(indices, place)
    return column, item(data, place) * _factor(column_scale, column) * _factor(row_scale, row)


@subroutine
def _score(parts: Any, row: int, zero: Any, basis: Array, weight: float, scratch: Array) -> None:
    """scratch[0] = Y[row] basis − weight · scratch[1]."""
    starts, data, indices, _, _ = parts
    for i in range(0, basis.shape[1], lanes(zero)):
        scores = zero
        for place in range(item(starts, row), item(starts, row + 1)):
            keep_loop()
            prefetch(data, place + 256)
            prefetch(indices, place + 512)
            column, value = entry(parts, row, place)
            scores = fma(broadcast(value, zero), load_as(basis, (column, i), zero), scores)
        store(scratch, (0, i), scores - broadcast(weight, zero) * load_as(scratch, (1, i), zero))


@lean_kernel
def _product(
    parts: Any,
    lines: Any,
    basis: Array,
    scratch: Array,
    weights: Array,
    image: Array,
    squares: Array,
) -> None:
    """`squares` has totals in its first half, and the sums of the current slab in its second."""
    basis, scratch, image = contiguous(basis), contiguous(scratch), contiguous(image)
    squares, half, zero = contiguous(squares), len(squares) // 2, wide_zeros(lines)
    starts, indices, pitch = parts[0], parts[2], basis.shape[1]
    for row in range(len(starts) - 1):
        weight = _factor(weights, row)
        _score(parts, row, zero, basis, weight, scratch)
        for i in range(0, pitch, lanes(zero)):
            scores = load_as(scratch, (0, i), zero)
            for place in range(item(starts, row), item(starts, row + 1)):
                keep_loop()
                # Most entries miss the nearer caches, so ask now for the lines of a later one.
                ahead = item(indices, min(place + 48, len(indices) - 1)) * pitch + i
                for line in range(len(lines)):
                    prefetch(basis, ahead + line * _LINE)
                    prefetch(image, ahead + line * _LINE)
                column, value = entry(parts, row, place)
                add_to(image, (column, i), broadcast(value, zero) * scores)
            for j in range(half):
                keep_loop()
                factor = item(scratch, (0, j)) if j < half - 1 else weight
                add_to(squares, (half + j, i), broadcast(factor, zero) * scores)
                if row % _SLAB == _SLAB - 1 or row == len(starts) - 2:
                    add_to(squares, (j, i), load_as(squares, (half + j, i), zero))
                    store(squares, (half + j, i), zero)


@lean_kernel
def _affine(parts: Any, lines: Any, matrix: Array, scratch: Array, out: Array) -> None:
    matrix, scratch = contiguous(matrix), contiguous(scratch)
    for row in range(len(parts[0]) - 1):
        _score(parts, row, wide_zeros(lines), matrix, 1.0, scratch)
        for i in range(out.shape[1]):
            keep_loop()
            put(out, (row, i), item(scratch, (0, i)))


@lean_kernel
def _moments(parts: Any, weights: Array, axis: int, totals: Array) -> None:
    """Each row of `totals` has a sum, a sum of squares, and what rounding took from the two."""
    starts, totals = parts[0], contiguous(totals)
    for row in range(len(starts) - 1):
        for place in range(item(starts, row), item(starts, row + 1)):
            column, value = entry(parts, row, place)
            line, other = (row, column) if axis else (column, row)
            terms = pair(value * _factor(weights, other), value * value)
            old = load_as(totals, (line, 0), terms)
            new = old + terms
            store(totals, (line, 0), new)
            add_to(totals, (line, 2), terms - (new - old))
