"""One prepared block, dense or sparse, and the arithmetic that kernels may ask of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from longaxis.backends.base import Backend
from longaxis.dtypes import Array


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

    def gram(self, *, exact: bool = False) -> Array:
        return self.backend.cross(self.array, self.array, exact=exact)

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

    def gram(self, *, exact: bool = False) -> Array:
        # Only host tables hand this kernel sparse blocks: CuPy's product can be silently wrong.
        return (self.array.T @ self.array).toarray()

    def sums(self) -> Array:
        ones = self.backend.xp.ones(self.array.shape[0], dtype=self.array.dtype)
        return self.array.T @ (ones if self.roots is None else self.roots)

    def squares(self) -> Array:
        return self.mapped(self.backend.xp.square).sums()

    def leftover(self, scores: Array, axes: Array, remainder: Array) -> Array:
        # By Pythagoras, since the reconstruction itself would be dense.
        xp = self.backend.xp
        length = self.transposed().squares() - 2 * self.times(remainder) + remainder @ remainder
        return xp.maximum(length - self.backend.row_squares(scores), 0.0)
