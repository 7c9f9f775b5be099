"""Thin products and moments of sparse rows. All arithmetic is in float64."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.compiled.buffers import aligned_zeros
from longaxis.backends.compiled.library import run
from longaxis.backends.compiled.records import LINE_ITEMS, SPARSE_TYPES, THIN_LINES, Array

_ABSENT = np.empty(0)


class SparseRows(NamedTuple):
    """Y: some rows of a canonical CSR matrix."""

    data: Array
    indices: Array
    starts: Array
    """A slice of `indptr`, which need not begin at 0."""
    width: int

    def as_read(self) -> SparseRows:
        """In types that the kernels read. Entries of a rare type become float64."""
        data, indices = np.ascontiguousarray(self.data), np.ascontiguousarray(self.indices)
        if not is_readable(data.dtype, indices.dtype):
            data = data.astype(np.float64)
        return SparseRows(data, indices, np.ascontiguousarray(self.starts, np.int64), self.width)

    def run(self, name: str, *arguments: Any, variant: tuple[int, ...] = ()) -> int:
        """Call a kernel whose first argument is these rows."""
        data, indices, starts, _ = self.as_read()
        return run(name, (data.dtype, indices.dtype, *variant), (starts, data, indices), *arguments)


def is_readable(entry: np.dtype[Any], index: np.dtype[Any]) -> bool:
    """Whether kernels read a matrix of these types where it lies."""
    return entry.isnative and (entry.str[1:], index.str[1:]) in SPARSE_TYPES


def product(
    rows: SparseRows, basis: Array, offset: Array | None = None, row_weights: Array | None = None
) -> tuple[Array, Array, Array]:
    """YᵀZ, ZᵀZ and row_weightsᵀZ, for Z = Y basis − row_weights offsetᵀ. No weights means ones."""
    count, (lines, basis, scratch) = basis.shape[1], _thin(basis, offset)
    image, squares = (
        aligned_zeros(rows.width, basis.shape[1]),
        aligned_zeros(2 * count + 2, basis.shape[1]),
    )
    arguments = lines, basis, scratch, _factors(row_weights), image, squares
    rows.run("sparse_product", *arguments, variant=(len(lines),))
    return image[:, :count], squares[:count, :count], squares[count, :count]


def affine(rows: SparseRows, matrix: Array, bias: Array | None, out: Array) -> None:
    """out = Y matrix − bias."""
    lines, matrix, scratch = _thin(matrix, bias)
    exact = out if out.dtype == np.float64 else np.empty(out.shape)
    rows.run("sparse_affine", lines, matrix, scratch, exact, variant=(len(lines),))
    if exact is not out:
        out[...] = exact


def moments(
    rows: SparseRows, weights: Array | None = None, *, axis: int = 0
) -> tuple[Array, Array]:
    """The weighted sums of Y along `axis`, and the plain sums of its squares, with compensation."""
    totals = aligned_zeros(len(rows.starts) - 1 if axis else rows.width, 4)
    rows.run("sparse_moments", _factors(weights), axis, totals)
    sums, errors = totals.T[:2], totals.T[2:]
    # The error of an infinite sum is NaN, and must not hide it.
    first, second = sums + np.where(np.isfinite(errors), errors, 0.0)
    return first, second


def in_lines(matrix: Array) -> Array:
    """A thin matrix as the kernels read it: aligned float64, with zero columns as padding.

    The result passes through unchanged, so one call here saves every block a copy.
    """
    rows, count = matrix.shape
    pitch = LINE_ITEMS if count <= LINE_ITEMS else count + -count % (2 * LINE_ITEMS)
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
    return (0,) * math.gcd(matrix.shape[1] // LINE_ITEMS, max(THIN_LINES)), matrix, scratch


def _factors(vector: Array | None) -> Array:
    return _ABSENT if vector is None else np.ascontiguousarray(vector, np.float64)
