"""The NumPy backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
import scipy.sparse

from longaxis.backends import threads
from longaxis.backends.base import Backend, Scratch
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, DType, Host

T = TypeVar("T")

_WORTH_A_LEASE = 2e6
"""Flops under which a call ends sooner than threads could be set up."""
_WORTH_BLAS_THREADS = 3e8
"""Flops under which BLAS's own threads cost more, by spinning afterwards, than they gain."""
_NARROW = 128
"""Columns up to which OpenBLAS's unpacked small-matrix kernels beat its syrk."""
_TILE = 32
_LONG_ROW = 2048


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

    def session(self, flops: float) -> AbstractContextManager[Any]:
        if self._serial or flops < _WORTH_A_LEASE:
            return super().session(flops)
        return self._leased()

    @contextmanager
    def _leased(self) -> Iterator[None]:
        before = self.workers
        try:
            with super().session(0), threads.lease.hold() as self.workers:
                yield
        finally:
            self.workers = before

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
            return threads.run_shares(spans, np.errstate(all="ignore")(work), workers)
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
        out = self.buffer(raw.shape, dtype, scratch, by_column=_by_column(raw))
        if shift is None:
            np.copyto(out, raw, casting="unsafe")
        elif raw.dtype != dtype and shift.dtype == dtype:
            # Two plain loops beat one that converts through NumPy's small buffers.
            np.copyto(out, raw, casting="unsafe")
            _subtract_row(out, shift, out)
        else:
            _subtract_row(raw, shift, out)
        return out

    @classmethod
    def buffer(
        cls, shape: tuple[int, int], dtype: DType, scratch: Scratch, *, by_column: bool
    ) -> Host:
        """The worker's own block. A new one per block would fault in its pages each time."""
        size = shape[0] * shape[1]
        if dtype not in scratch or scratch[dtype].size < size:
            scratch[dtype] = cls.empty((size,), dtype)
        return scratch[dtype][:size].reshape(shape, order="F" if by_column else "C")

    def matmul(self, a: Array, b: Array) -> Array:
        with self.factorising(2.0 * a.size * b.shape[-1]):
            return a @ b

    def affine(self, a: Array, b: Array, bias: Array | None, out: Array) -> None:
        if out.dtype != a.dtype:
            return super().affine(a, b, bias, out)
        with self.factorising(2.0 * a.size * b.shape[1]):
            np.matmul(a, b, out=out)
        if bias is not None:
            _subtract_row(out, bias, out)
        return None

    def cross(self, a: Array, b: Array, *, exact: bool = False) -> Array:
        rows, cells = a.shape[0], a.shape[1] * b.shape[1]
        if rows <= self.slab_rows and cells <= _NARROW**2:
            return a.T @ b
        if cells <= _NARROW**2:
            product = _tiled_square if a is b and not _by_column(a) else self._slab_cross
            return self.by_slabs(product, a, b, self.slab_rows)
        with self.factorising(float(rows) * cells):
            # On large matrices BLAS itself cuts each sum into runs of a few hundred terms.
            return self.by_slabs(self._slab_cross, a, b, 1024) if exact else a.T @ b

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
        with self.factorising(10 * len(matrix) ** 3):
            values, vectors = np.linalg.eigh(matrix)
        # A copy, because BLAS cannot read reversed columns.
        return values[::-1], vectors[:, ::-1].copy()

    def _finite(self, array: Array) -> Array:
        # NumPy raises when LAPACK fails.
        return array


def _by_column(block: Host) -> bool:
    return bool(abs(block.strides[0]) < abs(block.strides[1]))


def _blas_can_read(block: Host) -> bool:
    near, far = sorted(block.strides)
    inner = block.shape[0 if _by_column(block) else 1]
    return bool(block.flags.aligned and near == block.itemsize and far >= near * inner)


def _subtract_row(block: Host, row: Host, out: Host) -> None:
    """out = block − row. NumPy restarts its inner loop for each row, so short rows are joined."""
    rows, width = block.shape
    fold = _LONG_ROW // max(width, 1)
    joined = 0
    if fold > 1 and rows >= 8 * fold and block.flags.c_contiguous and out.flags.c_contiguous:
        joined = rows - rows % fold
        shape = (joined // fold, fold * width)
        np.subtract(
            block[:joined].reshape(shape), np.tile(row, fold), out=out[:joined].reshape(shape)
        )
    if joined < rows:
        np.subtract(block[joined:], row, out=out[joined:])


def _tiled_square(slabs: Host, _: Host) -> Host:
    """Σ slabᵀ slab, from products of column tiles that cover the lower triangle."""
    width = slabs.shape[2]
    if width == 1:
        return (slabs.mT @ slabs).sum(axis=0, dtype=F64)
    square = np.empty((width, width))
    # NumPy sends xᵀx to syrk. Leaving out one column of the first tile avoids that.
    for start in range(0, width, _TILE):
        low, stop = max(start, 1), min(start + _TILE, width)
        tile = (slabs[:, :, low:stop].mT @ slabs[:, :, :stop]).sum(axis=0, dtype=F64)
        square[low:stop, :stop] = tile
        square[:low, low:stop] = tile[:, :low].T
    corner = slabs[:, :, 0]
    square[0, 0] = np.vecdot(corner, corner).sum(dtype=F64)
    return square
