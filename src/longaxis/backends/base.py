"""A backend, and the blocks into which it turns the rows of a table.

A block is the matrix Y of some rows, centred and weighted, with all that a pass may ask of it.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from longaxis.backends.arithmetic import Arithmetic
from longaxis.backends.centring import Centring
from longaxis.backends.stack import Stack
from longaxis.backends.team import Team
from longaxis.dtypes import F64, Array, DType, Parts, stored_as


class Backend(Arithmetic):
    """A device. One that has a faster way to read rows overrides these with blocks of its own."""

    def sharing(self, team: Team) -> Backend:
        """A backend that may split its large products over a runner's workers."""
        return self

    def fuses(self, dtype: Any, centring: Centring) -> bool:
        """Whether it multiplies raw blocks of this type where they lie, without a centred copy."""
        return False

    def fuses_sparse(self, entry: DType, index: DType) -> bool:
        """The same for sparse blocks that need no centring, with these entries and indices."""
        return False

    def block(self, raw: Array, centring: Centring, dtype: DType) -> Block:
        return Block(self, *centring.apply(self, raw, dtype))

    def sparse_block(self, raw: Any, centring: Centring, dtype: DType) -> Block:
        return SparseBlock.of(self, raw, centring, dtype)

    def stack(self, matrices: Array) -> Stack:
        return Stack(self, matrices)


class Block:
    """A dense block, centred before anything else. A backend may override any step to fuse it."""

    def __init__(
        self,
        backend: Backend,
        array: Any,
        roots: Array | None = None,
        column_roots: Array | None = None,
    ) -> None:
        self.backend, self.array, self._column_roots = backend, array, column_roots
        self.roots = roots
        """The roots of the row weights, which the entries already carry."""

    def transposed(self) -> Block:
        return type(self)(self.backend, self.array.T, self._column_roots, self.roots)

    def dense(self) -> Array:
        return self.array

    def unfused(self, backend: Backend) -> Block:
        """As a plain block of that backend, which needs no memory to copy an operand."""
        return self

    def stack(self, shape: tuple[int, int]) -> Stack:
        """Each row as a matrix of this shape."""
        return self.backend.stack(self.backend.xp.reshape(self.dense(), (-1, *shape)))

    def mapped(self, function: Callable[[Any], Array]) -> Block:
        """With a function that keeps 0 at 0 applied to each entry."""
        return Block(self.backend, self.backend.xp.astype(function(self.array), self.array.dtype))

    def sums(self) -> Array:
        """The weighted column sums."""
        return self.backend.cross(self.row_roots()[:, None], self.array)[0, :]

    def moments(self) -> Parts:
        """The weighted column sums, and the column sums of squares."""
        return self.sums(), self.mapped(self.backend.xp.square).sums()

    def gram(self, *, sums: bool) -> Parts:
        """YᵀY, and if asked the column sums."""
        return (self._square(), self.sums()) if sums else (self._square(),)

    def exact_gram(self, *, sums: bool) -> Parts:
        """The same without rounding, for float32 entries that are whole and at most 255 in size."""
        # 256 such products stay under 2²⁴.
        square = self.backend.cross(self.array, self.array, 256)
        return (square, self.sums()) if sums else (square,)

    def integer_gram(self) -> Parts:
        """YᵀY from 16-bit integers, then the columns' sums, sums of squares and peaks."""
        raise NotImplementedError("This needs a backend with `has_integer_products`.")

    def long_gram(self, longest: int, *, sums: bool) -> Parts:
        """As `gram`, in float64 running sums of up to this many terms."""
        raise NotImplementedError("This needs a backend with a `long_sum_price`.")

    def filled(self, precision: Array, *, doubt: bool) -> Parts:
        """The fields of `completion.by_precision`, from a kernel."""
        raise NotImplementedError("This needs a backend with `fills_gaps`.")

    def times(self, basis: Array, offset: Array | None = None) -> Block:
        """Z = Y · basis − roots · offset, where the offset is the part of the mean still in Y."""
        projected = self._times(basis)
        if offset is not None:
            projected -= offset if self.roots is None else self.roots[:, None] * offset
        return Block(self.backend, projected, self.roots)

    def product(self, basis: Array, offset: Array | None = None) -> Parts:
        """YᵀZ and ZᵀZ for the Z of `times`, and with an offset the column sums of Z."""
        projected = self.times(basis, offset)
        return self.cross(projected.dense()), *projected.gram(sums=offset is not None)

    def cross(self, matrix: Array) -> Array:
        return self.backend.cross(self.array, matrix)

    def affine(self, matrix: Array, bias: Array | None, out: Array) -> float | None:
        """out = Y · matrix − bias. A fused block also gives the sum of `out`, which comes free."""
        product = self._times(matrix)
        if bias is not None:
            product -= bias
        out[...] = self.backend.xp.astype(product, out.dtype, copy=False)
        return None

    def residuals(self, scores: Array, axes: Array, offset: Array) -> Array:
        """Each row's squared distance from roots · offset + scores · axes."""
        difference = self.backend.matmul(scores, axes)
        difference += offset if self.roots is None else self.roots[:, None] * offset
        difference -= self.dense()
        return self.backend.row_squares(difference)

    def row_roots(self) -> Any:
        if self.roots is not None:
            return self.roots
        array, backend = self.array, self.backend
        return backend.xp.ones(array.shape[0], dtype=array.dtype, device=backend.device)

    def _times(self, matrix: Array) -> Array:
        return self.backend.matmul(self.array, matrix)

    def _square(self) -> Array:
        return self.backend.cross(self.array, self.array)


class SparseBlock(Block):
    """A SciPy or CuPy matrix in CSR or CSC form."""

    @classmethod
    def of(cls, backend: Backend, raw: Any, centring: Centring, dtype: DType) -> SparseBlock:
        """Centred, which fills only the shifted columns."""
        shift, _, down, up, roots, _ = centring
        exact = dtype if down is None and stored_as(raw.dtype).fits_float32 else F64
        block = _with_entries(raw, backend.astype(raw.data, exact))
        if down is not None:
            block = _scaled(block, backend.asarray(down), axis=1)
        if shift is not None:
            row = backend.asarray(shift if down is None else shift * down, exact)
            block = block - _repeated(backend, row, block.shape[0])
        if up is not None:
            block = _scaled(block, backend.asarray(up, dtype), axis=1)
        on_device = None if roots is None else backend.asarray(roots[:], dtype)
        if on_device is not None:
            block = _scaled(block, on_device, axis=0)
        return cls(backend, _with_entries(block, backend.astype(block.data, dtype)), on_device)

    def dense(self) -> Array:
        return self.backend.densify(self.array)

    def mapped(self, function: Callable[[Any], Array]) -> Block:
        entries = self.backend.astype(function(self.array.data), self.array.dtype)
        return type(self)(self.backend, _with_entries(self.array, entries))

    def sums(self) -> Array:
        backend, array, rows = self.backend, self.array, self.array.shape[0]
        if not backend.on_host:
            return array.T @ self.row_roots()
        # By slabs, since in one long sum of equal values every addition rounds the same way.
        edges = np.append(np.arange(0, rows, backend.slab_rows), rows).astype(array.indptr.dtype)
        parts = (self.row_roots(), np.arange(rows, dtype=edges.dtype), edges)
        slabs = backend.sparse.csr_array(parts, shape=(len(edges) - 1, rows))
        return (slabs @ array).T @ np.ones(len(edges) - 1)

    def cross(self, matrix: Array) -> Array:
        return self.array.T @ matrix

    def residuals(self, scores: Array, axes: Array, offset: Array) -> Array:
        # From squares, since the reconstruction would be dense. Axes that were rounded to
        # float32 are not orthonormal enough for plain Pythagoras.
        xp, row_squares = self.backend.xp, self.backend.row_squares
        squares = _with_entries(self.array, xp.square(self.array.data)) @ xp.ones_like(offset)
        lengths = squares - 2 * (self.array @ offset) + offset @ offset
        rebuilt = xp.sum(scores @ (axes @ axes.T) * scores, axis=1)
        return xp.maximum(lengths - row_squares(scores) * 2 + rebuilt, 0.0)

    def _times(self, matrix: Array) -> Array:
        return self.array @ matrix

    def _square(self) -> Array:
        return (self.array.T @ self.array).toarray()


def _with_entries(matrix: Any, entries: Array) -> Any:
    if entries is matrix.data:
        return matrix
    # Not by the constructor, whose checks make a card wait.
    changed = copy(matrix)
    changed.data = entries
    return changed


def _scaled(matrix: Any, factors: Array, axis: int) -> Any:
    """With each row (axis 0) or each column (axis 1) multiplied by its factor."""
    compressed = matrix if matrix.format == "csr" else matrix.T
    by_line = (axis == 0) == (matrix.format == "csr")
    places = compressed.tocoo(copy=False).row if by_line else matrix.indices
    return _with_entries(matrix, matrix.data * factors[places])


def _repeated(backend: Backend, row: Array, count: int) -> Any:
    """A sparse matrix of `count` such rows."""
    xp = backend.xp
    filled = xp.nonzero(row)[0]
    index_type = xp.int32 if max(count * filled.shape[0], count, *row.shape) < 2**31 else xp.int64
    indices = xp.tile(filled, (count,)).astype(index_type)
    starts = (xp.arange(count + 1) * filled.shape[0]).astype(index_type)
    parts = (xp.tile(row[filled], (count,)), indices, starts)
    return backend.sparse.csr_array(parts, shape=(count, row.shape[0]))
