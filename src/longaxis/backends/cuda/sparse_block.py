"""Sparse blocks on a card. They are long, and are built without waiting for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from longaxis.backends.base import SparseBlock
from longaxis.backends.cuda.card import Card
from longaxis.dtypes import Array


class CudaSparseBlock(SparseBlock):
    backend: Card

    def sums(self) -> Array:
        return self.cross(self.row_roots()[:, None])[:, 0]

    def cross(self, matrix: Array) -> Array:
        """Each slab of rows gets columns of its own, so that one product keeps its sums short."""
        backend, array, (rows, width) = self.backend, self.array, self.array.shape
        slabs = -(-rows // backend.sparse_slab_rows)
        if slabs <= 1 or array.format != "csr":
            return array.T @ matrix
        places = (
            _owners(backend, array.indptr[: -1 : backend.sparse_slab_rows], array.nnz) * width
            + array.indices
        )
        index = np.promote_types(array.indptr.dtype, np.min_scalar_type(-slabs * width))
        parts = (array.data, backend.astype(places, index), backend.astype(array.indptr, index))
        stack = backend.csr(parts, (rows, slabs * width)).T @ matrix
        # The product is in column order.
        return backend.xp.sum(stack.T.reshape(matrix.shape[1], slabs, width), axis=1).T

    def affine(self, matrix: Array, bias: Array | None, out: Array) -> None:
        self.backend.store(self._times(matrix), bias, out)


def densify(backend: Card, matrix: Any) -> Array:
    """For canonical form. CuPy's `toarray` would copy the entries, sort them again and wait."""
    if matrix.format != "csr":
        return densify(backend, matrix.T).T
    dense = backend.cupy.zeros(matrix.shape, matrix.dtype)
    if matrix.nnz:
        dense[_owners(backend, matrix.indptr[:-1], matrix.nnz), matrix.indices] = matrix.data
    return dense


def _owners(backend: Card, starts: Any, entries: int) -> Any:
    """For each entry, the last of these starts that is not after it."""
    cupy = backend.cupy
    places = cupy.arange(entries, dtype=starts.dtype)
    return cupy.searchsorted(cupy.ascontiguousarray(starts[1:]), places, side="right")
