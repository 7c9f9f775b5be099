"""YᵀY from 16-bit integers, on a card's tensor cores.

Those multiply signed bytes exactly. So each entry is rounded to 256 · high + low, and the four
products of the digits make up the product of two entries.
A sample guesses each column's range. Only a column that outgrows its guess is read twice.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from longaxis.backends.compiled.buffers import round_up
from longaxis.backends.cuda import kernel
from longaxis.backends.cuda.card import Card
from longaxis.dtypes import F32, Parts

_GUESS, _ROUND, _REDO = range(3)
_LARGEST, _CHUNK = 32638, 32
"""These and the stages are as in digits.cu."""
_SAMPLE_ROWS = 4096
_ALIGNED = 8
"""cuBLAS's fast kernels take the digits of a multiple of so many columns."""
_STRIP = 256
"""The columns of one product. Each takes only what lies to their right, which halves the work."""
_SHORTEST_SLAB, _LONGEST_SLAB = 2**11, 2**16
"""A slab is one sum in 32 bits, which has room for 2¹⁷ − 1 products of two digits."""
_ENOUGH_RESULTS = 2**21
"""Slabs are short enough for their products to have this many entries, which fills a card."""


def integer_gram(backend: Card, x: Any, steps: kernel.Preparation, seed: int | None) -> Parts:
    """The square, the column sums, their squares, and each column's (32767 · unit)².

    The dither follows `seed`. Without one, Y must hold small whole numbers, and nothing rounds.
    """
    cupy, (rows, columns) = backend.cupy, x.shape
    padded = round_up(columns, _ALIGNED)
    slabs = max(_ENOUGH_RESULTS // (padded * min(padded, _STRIP)), -(-rows // _LONGEST_SLAB))
    slabs = max(1, min(slabs, rows // _SHORTEST_SLAB))
    length = max(kernel.run_length(x), _CHUNK)
    # Slabs then hold whole runs, and start on a cache line.
    slab = round_up(-(-rows // slabs), kernel.LONGEST_RUN)
    slabs = -(-rows // slab)
    digits = backend.empty((2 * padded, slabs * slab), np.dtype(np.int8))
    runs = slabs * slab // length
    ranges, totals = cupy.zeros((2, columns), F32), backend.empty((runs, 2 * columns))

    def read(stage: int, part: Any, done: kernel.Preparation, length: int, runs: int) -> None:
        arrays = (*kernel.strided(part), digits, ranges, *done.contiguous(cupy), totals)
        rounding = (stage, -1 if seed is None else seed)
        layout = (length, len(part), columns, runs, kernel.is_by_columns(part))
        program = kernel.TO_DIGITS._replace(raw=x.dtype)
        kernel.launch(cupy, program, runs * columns, *arrays, *rounding, *layout)

    if seed is None:
        ranges[0] = _LARGEST
    else:
        chosen = slice(0, rows, -(-rows // _SAMPLE_ROWS))
        roots = None if steps.roots is None else steps.roots[chosen]
        sampled = kernel.Preparation(steps.shift, steps.up, roots)
        read(_GUESS, x[chosen], sampled, _CHUNK, _SAMPLE_ROWS // _CHUNK)
    for stage in (_ROUND,) if seed is None else (_ROUND, _REDO):
        read(stage, x, steps, length, runs)

    square, peaks = backend.empty((columns, columns)), backend.empty((columns,))
    for first in range(0, padded, _STRIP):
        height, breadth = min(_STRIP, padded - first), padded - first
        products = backend.empty((slabs, 2 * height, 2 * breadth), np.dtype(np.int32))
        _multiply_slabs(cupy, digits[2 * first :], products)
        arguments = (products, slabs, height, breadth, ranges, square, peaks, first, columns)
        kernel.launch(cupy, kernel.FROM_DIGITS, height * breadth, *arguments)
    sums = kernel.column_sums(cupy, totals)
    return square, sums[:columns], sums[columns:], peaks


def _multiply_slabs(cupy: Any, digits: Any, products: Any) -> None:
    """products[s] = the first rows of slab s of the digits, times all its rows.

    CuPy's own products of integers do not use cuBLAS.
    """
    cublas, runtime = cupy.cuda.cublas, cupy.cuda.runtime
    (slabs, height, breadth), total = products.shape, digits.shape[1]
    one, zero, slab = np.ones(1, np.int32), np.zeros(1, np.int32), total // len(products)
    # cuBLAS reads matrices by columns, so it sees each of these transposed.
    operand = (digits.data.ptr, runtime.CUDA_R_8I, total, slab)
    result = (products.data.ptr, runtime.CUDA_R_32I, breadth, height * breadth)
    cublas.gemmStridedBatchedEx(
        cupy.cuda.get_cublas_handle(),
        *(cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, breadth, height, slab),
        *(one.ctypes.data, *operand, *operand, zero.ctypes.data, *result),
        *(slabs, cublas.CUBLAS_COMPUTE_32I, cublas.CUBLAS_GEMM_DEFAULT),
    )
