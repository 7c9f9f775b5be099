"""One prepared block, dense or sparse, and the arithmetic that kernels may ask of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from longaxis.backends.base import Backend
from longaxis.dtypes import Array

FREQUENT = 0.08
"""The density above which a column of a sparse block is squared faster as a dense one."""


@dataclass(slots=True)
class Block:
    backend: Backend
    array: Array
    roots: Array | None = None
    """The roots of the row weights, which `array` already carries."""
    beside: Array | None = None
    """These rows of the array that the pass reads alongside the data."""

    def transposed(self) -> Self:
        return type(self)(self.backend, self.array.T)

    def dense(self) -> Array:
        return self.array

    def mapped(self, function: Callable[[Array], Array]) -> Self:
        """With a function that keeps 0 at 0 applied to each entry."""
        xp = self.backend.xp
        return type(self)(self.backend, xp.astype(function(self.array), self.array.dtype))

    def times(self, matrix: Array) -> Array:
        return self.backend.matmul(self.array, matrix)

    def affine(self, matrix: Array, bias: Array | None, out: Array) -> None:
        self.backend.affine(self.array, matrix, bias, out)

    def cross(self, matrix: Array) -> Array:
        return self.backend.cross(self.array, matrix)

    def gram(self, *, longest: int | None = None) -> Array:
        return self.backend.cross(self.array, self.array, longest=longest)

    def sums(self) -> Array:
        """The weighted column sums."""
        return self.backend.column_sums(self.array, self.roots)

    def squares(self) -> Array:
        return self.backend.column_squares(self.array)

    def leftover(self, scores: Array, axes: Array, remainder: Array) -> Array:
        """Each row's squared distance from remainder + scores · axes."""
        xp = self.backend.xp
        difference = xp.empty(self.array.shape, dtype=scores.dtype, device=self.backend.device)
        self.backend.affine(scores, axes, -remainder, difference)
        difference -= self.array
        return self.backend.row_squares(difference)


class SparseBlock(Block):
    """A SciPy or CuPy matrix in a compressed format."""

    def dense(self) -> Array:
        return self.array.toarray()

    def mapped(self, function: Callable[[Array], Array]) -> Self:
        array = self.array
        data = function(array.data).astype(array.dtype)
        mapped = type(array)((data, array.indices, array.indptr), shape=array.shape)
        return type(self)(self.backend, mapped)

    def times(self, matrix: Array) -> Array:
        return self.array @ matrix

    def affine(self, matrix: Array, bias: Array | None, out: Array) -> None:
        product = self.array @ matrix
        out[...] = product if bias is None else product - bias

    def cross(self, matrix: Array) -> Array:
        return self.array.T @ matrix

    def gram(self, *, longest: int | None = None) -> Array:
        """Frequent columns multiply as a dense matrix, and the rare ones as a sparse one.

        Only host tables ask for this: CuPy's sparse square can be silently wrong.
        """
        array, (rows, width) = self.array, self.array.shape
        is_frequent = np.bincount(array.indices, minlength=width) > FREQUENT * rows
        frequent, rare = np.flatnonzero(is_frequent), np.flatnonzero(~is_frequent)
        if not frequent.size:
            return (array.T @ array).toarray()
        dense, packed = array[:, frequent].toarray(), array[:, rare]
        # At full width, so that the products land in place and need no reordering.
        places = rare.astype(packed.indices.dtype)[packed.indices]
        sparse = type(array)((packed.data, places, packed.indptr), shape=array.shape)
        square, mixed = (sparse.T @ sparse).toarray(order="F"), sparse.T @ dense
        mixed[frequent] = self.backend.cross(dense, dense)
        square[:, frequent], square[frequent] = mixed, mixed.T
        return square.T

    def sums(self) -> Array:
        backend, array, rows = self.backend, self.array, self.array.shape[0]
        weights = backend.xp.ones(rows, dtype=array.dtype) if self.roots is None else self.roots
        if not backend.on_host:
            return array.T @ weights
        # By slabs, since in one long sum of equal values every addition rounds the same way.
        edges = np.append(np.arange(0, rows, backend.slab_rows), rows).astype(array.indptr.dtype)
        places = np.arange(rows, dtype=edges.dtype)
        slabs = backend.sparse.csr_matrix((weights, places, edges), shape=(len(edges) - 1, rows))
        return (slabs @ array).T @ np.ones(len(edges) - 1)

    def squares(self) -> Array:
        return self.mapped(self.backend.xp.square).sums()

    def leftover(self, scores: Array, axes: Array, remainder: Array) -> Array:
        # From squares, since the reconstruction would be dense. Axes that were rounded to
        # float32 are not orthonormal enough for plain Pythagoras.
        xp, row_squares = self.backend.xp, self.backend.row_squares
        squares = self.mapped(xp.square).times(xp.ones_like(remainder))
        length = squares - 2 * self.times(remainder) + remainder @ remainder
        rebuilt = xp.sum(scores @ (axes @ axes.T) * scores, axis=1)
        return xp.maximum(length - 2 * row_squares(scores) + rebuilt, 0.0)
