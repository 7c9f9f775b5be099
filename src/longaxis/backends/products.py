"""Matrix products with a thin side, arranged for NumPy's BLAS.

A large product first copies its operands into panels, which for a thin one is most of the time.
OpenBLAS's AVX-512 builds have kernels without that copy, for products of up to a million
multiplications. A stack of such small products is then up to twice as fast as the whole.
"""

from __future__ import annotations

import numpy as np

from longaxis.backends import threads
from longaxis.dtypes import F64, Host

NARROW = 128
"""The widest side that counts as thin."""
_SMALL_PRODUCT = 10**6
_LONGEST_SUM = 1024
_VECTOR_BYTES = 64
_LONG_ROW = 2048


def has_small_kernels() -> bool:
    return threads.blas_architecture() in ("SkylakeX", "Cooperlake", "SapphireRapids")


def by_column(block: Host) -> bool:
    return bool(abs(block.strides[0]) < abs(block.strides[1]))


def multiply(a: Host, b: Host, out: Host | None = None) -> Host:
    """a b, for a single-threaded BLAS."""
    (rows, depth), width = a.shape, b.shape[1]
    if not 0 < width <= NARROW or a.size * width <= _SMALL_PRODUCT:
        return np.matmul(a, b, out=out)
    if by_column(a):
        # BLAS is quicker along the long side of the result.
        if out is None or by_column(out):
            return np.matmul(b.T, a.T, out=None if out is None else out.T).T
        out[...] = (b.T @ a.T).T
        return out
    if not has_small_kernels() or (out is not None and not out.flags.c_contiguous):
        return np.matmul(a, b, out=out)
    out = np.empty((rows, width), np.result_type(a, b)) if out is None else out
    run = -(-depth // -(-depth // _LONGEST_SUM))
    height = next((h for h in (32, 16, 8) if h * run * width <= _SMALL_PRODUCT), 4)
    whole, b = rows - rows % height, np.ascontiguousarray(b)
    slabs, results = a[:whole].reshape(-1, height, depth), out[:whole].reshape(-1, height, width)
    np.matmul(slabs[:, :, :run], b[:run], out=results)
    for start in range(run, depth, run):
        results += slabs[:, :, start : start + run] @ b[start : start + run]
    np.matmul(a[whole:], b, out=out[whole:])
    return out


def tiled_square(slabs: Host, _: Host) -> Host:
    """Σ slabᵀ slab in float64, from products of column tiles that cover the lower triangle."""
    count, length, width = slabs.shape
    lanes = _VECTOR_BYTES // slabs.itemsize
    if width <= 16:
        # Too short to fill a vector register: set several rows side by side.
        fold = 1 << (32 // width).bit_length() - 1
        if length % fold or not slabs.flags.c_contiguous:
            return (slabs.mT @ slabs).sum(axis=0, dtype=F64)
        folded = slabs.reshape(count, length // fold, fold * width)
        return np.einsum("ijik->jk", tiled_square(folded, folded).reshape(fold, width, fold, width))
    square = np.empty((width, width))
    height = 16 if width <= 64 else 24
    for start in range(0, width, height):
        stop = min(start + height, width)
        # One more column in the first tile, or NumPy would see xᵀx and call syrk.
        reach = min(width, -(-stop // lanes) * lanes + (start == 0))
        tile = (slabs[:, :, start:stop].mT @ slabs[:, :, :reach]).sum(axis=0, dtype=F64)
        square[start:stop, :stop] = tile[:, :stop]
        square[:start, start:stop] = tile[:, :start].T
    return square


def subtract_row(block: Host, row: Host, out: Host) -> None:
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
