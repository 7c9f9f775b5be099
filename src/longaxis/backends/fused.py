"""The CPU backend with compiled kernels, which centre each block as they multiply it.

The kernels use one core each, and a runner spreads them. They also stand in for BLAS on products
of middling size, because its threads spin for a while after each call and would slow the next pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from longaxis.backends.arithmetic import Rates, Spectrum
from longaxis.backends.base import Backend, Block, SparseBlock
from longaxis.backends.centring import Centring
from longaxis.backends.compiled import (
    eigen,
    filling,
    gram,
    integer_gram,
    jacobi,
    qr,
    sparse_gram,
    sparse_thin,
    thin,
)
from longaxis.backends.compiled.cholesky import cholesky
from longaxis.backends.compiled.library import TARGET
from longaxis.backends.compiled.source import Rows, is_readable
from longaxis.backends.cpu import NumpyBackend
from longaxis.backends.stack import Spectra, Stack, leading_pairs
from longaxis.backends.team import ALONE, Team
from longaxis.dtypes import F64, Array, DType, Host, Parts

_UNTHREADED = 2**18
"""OpenBLAS does a product of fewer multiplications on the calling thread."""
_WORTH_BLAS_THREADS = 2**33
_MANY_RESULTS, _STRETCH = 100, 512
_WIDEST_QR = 1000
_WIDEST_IN_LANES = 32
_WORTH_A_CALL = 4096
"""The entries from which a matrix of a stack repays a call from Python."""
_UNTHREADED_CHOLESKY, _LARGEST_CHOLESKY = 32, 800
_SMALLEST_SPECTRUM = 33
"""Under this size, one call to LAPACK is faster than the several that the kernels take."""
_LARGEST_FULL_SPECTRUM = 900
"""Past this size, LAPACK on all cores is faster when most of the eigenvectors are wanted."""
_FLOPS_PER_NANOSECOND = 115.0
"""Of one Zen 5 core, on which the sparse kernel's own cost formula was measured."""


class CompiledBackend(NumpyBackend):
    rates = Rates(sparse=4.5, call=6e7, eigh=7.0, eigenvalues=2.8)
    has_integer_products = integer_gram.INTEGERS_ARE_FASTER
    fills_gaps = True
    kernels = TARGET.name

    def __init__(self, team: Team = ALONE) -> None:
        super().__init__()
        self._team = team

    def sharing(self, team: Team) -> Backend:
        return CompiledBackend(team)

    def operand(self, matrix: Any, dtype: DType) -> Array:
        """Aligned, which spares the sparse kernels a copy for each block."""
        matrix = self.asarray(matrix)
        if matrix.nbytes < 2**16:
            return matrix.astype(dtype, copy=False)
        aligned = self.empty(matrix.shape, dtype)
        aligned[...] = matrix
        return aligned

    def fuses(self, dtype: Any, centring: Centring) -> bool:
        return is_readable(dtype) and centring.fine is None and centring.down is None

    def fuses_sparse(self, entry: DType, index: DType) -> bool:
        return sparse_thin.is_readable(entry, index)

    def wants_workers(self, vectors: int, *, factorises: bool) -> bool:
        return not factorises or vectors <= _WIDEST_QR

    def block(self, raw: Any, centring: Centring, dtype: DType) -> Block:
        if not (self.fuses(raw.dtype, centring) and raw.flags.aligned):
            prepared, roots = centring.apply(self, raw, dtype)
            return FusedBlock(
                self, Rows(np.require(prepared, None, "A")), dtype, roots, centring.first
            )
        roots = None if centring.roots is None else centring.roots[:]
        rows = Rows(raw, centring.shift, None, centring.up, roots)
        return FusedBlock(self, rows, dtype, roots, centring.first)

    def sparse_block(self, raw: Any, centring: Centring, dtype: DType) -> Block:
        if centring.is_plain and sparse_thin.is_readable(raw.dtype, raw.indices.dtype):
            return FusedSparseBlock(self, raw)
        return FusedSparseBlock.of(self, raw, centring, F64)

    def stack(self, matrices: Array) -> Stack:
        return FusedStack(self, matrices)

    def sparse_gram_cost(self, indices: Any, starts: Host, width: int) -> float:
        rows = sparse_thin.SparseRows(indices, indices, starts, width)
        return _FLOPS_PER_NANOSECOND * sparse_gram.gram_nanoseconds(rows)

    def matmul(self, a: Any, b: Any) -> Array:
        if a.dtype != b.dtype or not _UNTHREADED < a.size * b.shape[1] < _WORTH_BLAS_THREADS:
            return a @ b
        out = self.empty((a.shape[0], b.shape[1]), a.dtype)
        packed, flops = thin.pack_matrix(b), a.size * a.itemsize * (b.shape[1] + 8) / 4
        self._team.share_rows(
            lambda s: thin.affine(Rows(a[s]), packed, None, out[s]), len(a), flops
        )
        return out

    def combine_rows(self, weights: Any, matrix: Any) -> Array:
        return (
            weights @ matrix if matrix.size < _UNTHREADED else np.einsum("j,jk->k", weights, matrix)
        )

    def subtract_outer(self, matrix: Any, column: Any, row: Any) -> Array:
        if matrix.size < 2**10 or matrix.dtype != F64 or 8 not in matrix.strides:
            return super().subtract_outer(matrix, column, row)
        if matrix.strides[1] != 8:
            return self.subtract_outer(matrix.T, row, column).T
        gram.subtract_outer(matrix, np.array(column), np.array(row))
        return matrix

    def cross(self, a: Any, b: Any, longest: int | None = None) -> Array:
        if longest or not _UNTHREADED < a.size * b.shape[1] < _WORTH_BLAS_THREADS:
            return super().cross(a, b, longest)
        return gram.gram(Rows(a), a.dtype)[0] if a is b else self.matmul(a.T, b)

    def spectrum(self, matrix: Any, count: int | None = None) -> Spectrum:
        size = len(matrix)
        is_most = count is None or 2 * count > size
        if size < _SMALLEST_SPECTRUM or (size > _LARGEST_FULL_SPECTRUM and is_most):
            return super().spectrum(matrix)
        reduced = eigen.reduce(matrix, self._team)
        return Spectrum(reduced.values, partial(eigen.vectors, reduced, team=self._team))

    def cholesky(self, matrix: Any) -> Host | None:
        is_own = _UNTHREADED_CHOLESKY < len(matrix) <= _LARGEST_CHOLESKY
        return cholesky(matrix) if is_own else super().cholesky(matrix)

    def triangle(self, matrix: Any) -> Array:
        return qr.triangle(matrix) if matrix.shape[1] <= _WIDEST_QR else super().triangle(matrix)

    def triangles(self, matrix: Any) -> Array:
        if matrix.ndim != 3 or math.prod(matrix.shape[1:]) < _WORTH_A_CALL:
            return super().triangles(matrix)
        return np.stack([qr.triangle(one) for one in matrix])


class FusedBlock(Block):
    """Rows as they are stored. The kernels shift and scale them as they multiply."""

    def __init__(
        self, backend: Backend, rows: Rows, dtype: DType, roots: Any = None, first: int = 0
    ) -> None:
        self.backend, self.rows, self.dtype, self.roots = backend, rows, dtype, roots
        self.first = first
        """The place of its first line in the table."""
        self._column_roots = None

    @property
    def array(self) -> Any:
        raw, shift, row_shift, scale, row_scale = self.rows
        if row_shift is not None:
            return self.transposed().dense().T
        return Centring(shift, up=scale, roots=row_scale).apply(self.backend, raw, self.dtype)[0]

    def transposed(self) -> FusedBlock:
        raw, shift, row_shift, scale, row_scale = self.rows
        rows = Rows(raw.T, row_shift, shift, row_scale, scale)
        block = FusedBlock(self.backend, rows, self.dtype, self._column_roots, self.first)
        block._column_roots = self.roots
        return block

    def unfused(self, backend: Backend) -> Block:
        return Block(backend, self.array, self.roots, self._column_roots)

    def stack(self, shape: tuple[int, int]) -> Stack:
        raw, *centring = self.rows
        is_raw = all(part is None for part in centring)
        return self.backend.stack(raw.reshape(-1, *shape)) if is_raw else super().stack(shape)

    def row_roots(self) -> Array:
        return np.ones(len(self.rows.raw), self.dtype) if self.roots is None else self.roots

    def moments(self) -> Parts:
        return gram.moments(self.rows, self.dtype, self._weights)

    def gram(self, *, sums: bool) -> Parts:
        return gram.gram(self.rows, self.dtype, self._weights)[: 1 + sums]

    def exact_gram(self, *, sums: bool) -> Parts:
        return integer_gram.byte_gram(self.rows)[: 1 + sums]

    def integer_gram(self) -> Parts:
        return integer_gram.integer_gram(self.rows, self._weights, self.first)

    def filled(self, precision: Any, *, doubt: bool) -> Parts:
        return filling.fill(self.rows, precision, doubt=doubt)

    def times(self, basis: Any, offset: Any = None) -> Block:
        out = self.backend.empty((len(self.rows.raw), basis.shape[1]), basis.dtype)
        return _projected(self, self.affine, basis, offset, out)

    def product(self, basis: Any, offset: Any = None) -> Parts:
        return thin.product(self.rows, basis, offset, self._weights)[: 2 + (offset is not None)]

    def affine(self, matrix: Any, bias: Any, out: Any) -> float:
        is_by_column = out.strides[0] < out.strides[1]
        if not (is_by_column and bias is None and out.shape[1] >= _MANY_RESULTS):
            return thin.affine(self.rows, matrix, bias, out)
        # The kernel stores along rows, so it is given the transposed product, a stretch at a time.
        unflipped, total = self.transposed().rows, 0.0
        raw, shift, _, scale, roots = unflipped
        for start in range(0, len(out), _STRETCH):
            span = slice(start, start + _STRETCH)
            centring = Centring(shift, up=scale, roots=roots).part(1, span)
            columns: Any = centring.apply(self.backend, raw[:, span], self.dtype)[0]
            total += thin.affine(Rows(matrix.T), columns, None, out[span].T)
        return total

    @property
    def _weights(self) -> Any:
        return self.roots


class FusedSparseBlock(SparseBlock):
    """Its entries may be of any type, and its products are in float64."""

    def moments(self) -> Parts:
        weights: Any = self.roots
        return sparse_thin.moments(self._lines, weights, axis=int(self.array.format == "csc"))

    def gram(self, *, sums: bool) -> Parts:
        weights: Any = self.roots
        return sparse_gram.gram(self._lines, weights)[: 1 + sums]

    def times(self, basis: Any, offset: Any = None) -> Block:
        out = self.backend.empty((self.array.shape[0], basis.shape[1]))
        return _projected(self, self.affine, basis, offset, out)

    def product(self, basis: Any, offset: Any = None) -> Parts:
        weights: Any = self.roots
        return sparse_thin.product(self._lines, basis, offset, weights)[: 2 + (offset is not None)]

    def affine(self, matrix: Any, bias: Any, out: Any) -> None:
        sparse_thin.affine(self._lines, matrix, bias, out)

    def mapped(self, function: Callable[[Any], Array]) -> Block:
        return SparseBlock(self.backend, self.array.astype(F64, copy=False)).mapped(function)

    def residuals(self, scores: Array, axes: Array, offset: Array) -> Array:
        floats = SparseBlock(self.backend, self.array.astype(F64, copy=False))
        return floats.residuals(scores, axes, offset)

    @property
    def _lines(self) -> sparse_thin.SparseRows:
        """The rows, or for CSC the columns as rows."""
        array = self.array
        width = array.shape[array.format == "csr"]
        return sparse_thin.SparseRows(array.data, array.indices, array.indptr, width)


class FusedStack(Stack):
    def spectra(self, center: bool, count: int) -> Spectra:
        if self.array.shape[2] > _WIDEST_IN_LANES:
            return super().spectra(center, count)
        return Spectra(*jacobi.spectra(self.array, center))

    def product(self, a: Any, b: Any) -> Any:
        if math.prod(a.shape[1:]) * b.shape[2] <= _UNTHREADED:
            return a @ b
        products: list[Any] = list(map(self.backend.matmul, a, b))
        return np.stack(products)

    def _eigen(self, grams: Any, count: int) -> tuple[Array, Array]:
        return leading_pairs(self.backend, grams, count)


def _projected(block: Any, affine: Callable[..., Any], basis: Any, offset: Any, out: Any) -> Block:
    affine(basis, offset if block.roots is None else None, out)
    if offset is not None and block.roots is not None:
        out -= block.roots[:, None] * offset
    return FusedBlock(block.backend, Rows(out), out.dtype, block.roots)
