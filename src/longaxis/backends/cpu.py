"""The NumPy backend. Its BLAS spreads each large product over the cores."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg.lapack import dpotrf

from longaxis.backends.arithmetic import Spectrum
from longaxis.backends.base import Backend
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, DType, Host

_SPARSE_PAIR = 156.0
"""SciPy's cost for one pair of entries in a row of a sparse Gram matrix."""
_LARGEST_UNDIVIDED, _CLOSE_VALUES = 25, 1e-12
"""LAPACK's SVD may merge values only past this size, and only if they are this close, over σ₁."""
_THIN = 128
"""BLAS cuts the sums of a product with more rows and columns than this into short runs itself."""


class NumpyBackend(Backend):
    slab_rows = 256
    on_host = True
    sparse = scipy.sparse

    def __init__(self) -> None:
        super().__init__(np, "cpu", "cpu")

    def dtype(self, dtype: DType) -> Any:
        return dtype

    def asarray(self, array: Array, dtype: DType | None = None) -> Host:
        return np.asarray(array if type(array) is np.ndarray else to_host(array), dtype=dtype)

    def astype(self, array: Any, dtype: DType) -> Host:
        return array.astype(dtype, copy=False)

    def to_host(self, array: Any) -> Host:
        return array

    def diagonal(self, matrix: Any) -> Host:
        return matrix.diagonal()

    def empty(self, shape: tuple[int, ...], dtype: DType = F64) -> Host:
        """Aligned to a cache line: vector stores are faster, and JAX takes it without a copy."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes < 2**16:
            return np.empty(shape, dtype)
        memory = np.empty(nbytes + 64, np.uint8)
        start = -memory.ctypes.data % 64
        return memory[start : start + nbytes].view(dtype).reshape(shape)

    def sparse_gram_cost(self, indices: Array, starts: Host, width: int) -> float:
        lengths = np.diff(starts).astype(F64)
        merging = (1 + len(lengths) / 2**14) * width**2 * 10 * self.rates.read
        return _SPARSE_PAIR * float(lengths @ lengths) + merging

    def cross(self, a: Array, b: Array, longest: int | None = None) -> Array:
        is_large = longest is None and a.shape[1] * b.shape[1] > _THIN**2
        if is_large or a.shape[0] <= min(self.slab_rows, longest or self.slab_rows):
            return a.T @ b
        return super().cross(a, b, longest)

    def row_squares(self, matrix: Any) -> Host:
        # einsum is the faster for short rows, once its set-up is repaid.
        return (
            np.vecdot(matrix, matrix)
            if matrix.size < 512
            else np.einsum("ij,ij->i", matrix, matrix)
        )

    def spectrum(self, matrix: Any, count: int | None = None) -> Spectrum:
        values, vectors = np.linalg.eigh(matrix)
        # A copy, because BLAS cannot read reversed columns.
        falling = vectors[:, ::-1].copy()
        return Spectrum(values[::-1], lambda _: falling)

    def svd(self, matrix: Array) -> tuple[Array, Host, Array]:
        left, values, right = super().svd(matrix)
        # LAPACK's fast method merges values that are close together, and errs by up to 64 ε σ₁
        # on them. Asked for the values alone, it uses another method.
        gaps = values - np.append(values[1:], 0.0)
        is_merged = len(values) > _LARGEST_UNDIVIDED and gaps.min() < _CLOSE_VALUES * values[0]
        return left, self.singular_values(matrix) if is_merged else values, right

    def singular_values(self, matrix: Any) -> Host:
        return np.linalg.svd(matrix, compute_uv=False)

    def _r_factor(self, matrices: Any) -> Any:
        return np.linalg.qr(matrices, mode="r")

    def cholesky(self, matrix: Any) -> Host | None:
        # Twice as fast as NumPy's, which transposes the matrix on the way in and out.
        factor, failed = dpotrf(matrix.T)
        return None if failed or not np.isfinite(factor.diagonal()).all() else factor

    def _finite(self, array: Array) -> Array:
        # NumPy raises when LAPACK fails.
        return array


NUMPY = NumpyBackend()
