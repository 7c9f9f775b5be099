"""The NumPy backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
from scipy.linalg.lapack import dpotrf

from longaxis.backends import products, threads
from longaxis.backends.base import Backend, Scratch
from longaxis.backends.libraries import to_host
from longaxis.backends.products import NARROW, by_column, subtract_row
from longaxis.dtypes import F64, Array, DType, Host

T = TypeVar("T")

_WORTH_A_LEASE = 2e6
"""Flops under which a call ends sooner than threads could be set up."""
_WORTH_A_WORKER = 2**24
_WORTH_BLAS_THREADS = 1e9
"""Flops under which BLAS's own threads cost more, by spinning afterwards, than they gain."""


class CpuBackend(Backend):
    """NumPy, on as many cores as the user's BLAS limit allows.

    A `serial` backend leaves threads alone: it is for work that another scheduler spreads.
    """

    # Smaller blocks fit a nearer cache, but lose more than that to waiting for the GIL.
    block_bytes = 2**22
    slab_rows = 256
    on_host = True
    sparse = scipy.sparse

    def __init__(self, *, serial: bool = False) -> None:
        super().__init__(np, "cpu", "cpu")
        self._serial = serial
        self._in_pass = False
        self._pool: Any = None

    def session(self, flops: float) -> AbstractContextManager[Any]:
        if self._serial or flops < _WORTH_A_LEASE:
            return super().session(flops)
        return self._leased()

    @contextmanager
    def _leased(self) -> Iterator[None]:
        before = self.workers, self._pool
        try:
            with (
                super().session(0),
                threads.lease.hold() as self.workers,
                threads.new_pool(self.workers) as self._pool,
            ):
                yield
        finally:
            self.workers, self._pool = before

    def factorising(self, flops: float) -> AbstractContextManager[Any]:
        if self.workers == 1 or self._in_pass or flops < _WORTH_BLAS_THREADS:
            return nullcontext()
        return threads.blas_limit(self.workers)

    def run(
        self, spans: Sequence[slice], work: Callable[[Iterator[slice]], T], workers: int
    ) -> list[T]:
        if workers == 1:
            return [work(iter(spans))]
        self._in_pass = True
        try:
            return threads.run_shares(self._pool, spans, np.errstate(all="ignore")(work), workers)
        finally:
            self._in_pass = False

    def dtype(self, dtype: DType) -> Any:
        return dtype

    def asarray(self, array: Array, dtype: DType | None = None) -> Array:
        return np.asarray(array if type(array) is np.ndarray else to_host(array), dtype=dtype)

    def to_host(self, array: Array) -> Host:
        return array

    def diagonal(self, matrix: Array) -> Host:
        return matrix.diagonal()

    def astype(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype, copy=False)

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: DType = F64) -> Array:
        """Aligned to a cache line: vector stores are faster, and JAX takes it without a copy."""
        size = math.prod(shape) * dtype.itemsize
        if size < 2**16:
            return np.empty(shape, dtype)
        memory = np.empty(size + 64, np.uint8)
        start = -memory.ctypes.data % 64
        return memory[start : start + size].view(dtype).reshape(shape)

    def centre(
        self, raw: Array, shift: Array | None, dtype: DType, scratch: Scratch, *, own: bool
    ) -> Array:
        if shift is None and not own and raw.dtype == dtype and _blas_can_read(raw):
            return raw
        out = self.buffer(raw.shape, dtype, scratch, fortran=by_column(raw))
        if shift is None:
            np.copyto(out, raw, casting="unsafe")
        elif raw.dtype != dtype and shift.dtype == dtype:
            # Two plain loops beat one that converts through NumPy's small buffers.
            np.copyto(out, raw, casting="unsafe")
            subtract_row(out, shift, out)
        else:
            subtract_row(raw, shift, out)
        return out

    @classmethod
    def buffer(
        cls,
        shape: tuple[int, int],
        dtype: DType,
        scratch: Scratch,
        *,
        fortran: bool,
        pad: bool = True,
    ) -> Host:
        """The worker's own block. A new one per block would fault in its pages each time."""
        rows, columns = shape
        # Columns a power of two apart would all fall in the same few cache sets.
        pitch = rows + 16 * (fortran and pad and rows % 256 == 0)
        size = pitch * columns
        if dtype not in scratch or scratch[dtype].size < size:
            scratch[dtype] = cls.empty((size,), dtype)
        return scratch[dtype][:size].reshape((pitch, columns), order="F" if fortran else "C")[:rows]

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        flops, rows = 2.0 * a.size * b.shape[1], len(a)
        if b.shape[1] > NARROW:
            with self.factorising(flops):
                return np.matmul(a, b, out=out)
        # A thin product is bound by reading `a`.
        workers = min(self.workers, a.nbytes * (8 + b.shape[1]) // _WORTH_A_WORKER, rows // 8)
        if workers <= 1 or self._in_pass:
            return products.multiply(a, b, out)
        if out is None:
            out = np.empty((rows, b.shape[1]), np.result_type(a, b), "F" if by_column(a) else "C")
        shares = [slice(rows * i // workers, rows * (i + 1) // workers) for i in range(workers)]
        self.run(shares, lambda own: [products.multiply(a[s], b, out[s]) for s in own], workers)
        return out

    def affine(self, a: Array, b: Array, bias: Array | None, out: Array) -> None:
        if out.dtype != a.dtype:
            return super().affine(a, b, bias, out)
        self.matmul(a, b, out)
        if bias is not None:
            subtract_row(out, bias, out)
        return None

    def cross(self, a: Array, b: Array, *, longest: int | None = None) -> Array:
        rows, cells = a.shape[0], a.shape[1] * b.shape[1]
        product: Callable[[Host, Host], Host] = self._slab_cross
        slab = longest or self.slab_rows
        if cells > NARROW**2:
            if longest is None:
                # BLAS's large-matrix routines cut each sum into runs of a few hundred terms.
                return self.matmul(a.T, b)
        elif a is not b:
            slab = min(slab, self.slab_rows)
        elif not by_column(a) and products.has_small_kernels():
            product, slab = products.tiled_square, min(slab, self.slab_rows)
        else:
            # syrk is always such a routine.
            slab = longest or 4 * self.slab_rows
        if rows <= min(slab, self.slab_rows):
            return a.T @ b
        with self.factorising(float(rows) * cells):
            return self.by_slabs(product, a, b, slab)

    def column_sums(self, block: Array, roots: Array | None) -> Array:
        rows, width = block.shape
        if rows <= self.slab_rows:
            return (np.ones(rows, block.dtype) if roots is None else roots) @ block
        fold = rows // self.slab_rows
        if roots is not None or rows % self.slab_rows or not block.flags.c_contiguous:
            weights = np.ones(rows, block.dtype) if roots is None else roots
            return self.by_slabs(self._slab_cross, weights[:, None], block, self.slab_rows)[0]
        # One product over long rows, in place of one per slab.
        partial = np.ones(self.slab_rows, block.dtype) @ block.reshape(self.slab_rows, -1)
        return partial.reshape(fold, width).sum(axis=0, dtype=F64)

    def column_squares(self, block: Array) -> Array:
        def squares(a: Host, _: Host) -> Host:
            return np.einsum("sij,sij->sj", a, a).sum(axis=0, dtype=F64)

        return self.by_slabs(squares, block, block[:, :1], self.slab_rows)

    def row_squares(self, block: Array) -> Array:
        return np.einsum("ij,ij->i", block, block)

    def _r_factor(self, matrices: Array) -> Array:
        with self.factorising(2.0 * matrices.shape[-2] * matrices.shape[-1] ** 2):
            return np.linalg.qr(matrices, mode="r")

    def eigh(self, matrix: Array) -> tuple[Host, Array]:
        # It scales poorly, so only a tenth of its flops count toward waking threads.
        with self.factorising(len(matrix) ** 3):
            values, vectors = np.linalg.eigh(matrix)
        # A copy, because BLAS cannot read reversed columns.
        return values[::-1], vectors[:, ::-1].copy()

    def cholesky(self, matrix: Array) -> Array | None:
        # Twice as fast as NumPy's, which transposes the matrix on the way in and out.
        with self.factorising(len(matrix) ** 3 / 3):
            factor, failed = dpotrf(matrix.T)
        return None if failed or not np.isfinite(factor.diagonal()).all() else factor

    def _finite(self, array: Array) -> Array:
        # NumPy raises when LAPACK fails.
        return array


def _blas_can_read(block: Host) -> bool:
    near, far = sorted(block.strides)
    inner = block.shape[0 if by_column(block) else 1]
    return bool(block.flags.aligned and near == block.itemsize and far >= near * inner)
