"""The Cholesky factor of a small matrix, without waking the threads of BLAS."""

import numpy as np

from longaxis.backends.compiled.jit import launch, lean_kernel
from longaxis.backends.compiled.packing import Array, aligned, round_up
from longaxis.backends.compiled.simd import broadcast, fma, lanes, load, store

_STRIP = 32
"""Columns whose running sums stay in registers together. It is a multiple of four vectors."""


def cholesky(matrix: Array) -> Array | None:
    """Upper R with RᵀR = matrix, or None if the matrix is not positive definite."""
    size = len(matrix)
    # The odd cache line keeps the rows from competing for one set of the cache.
    pitch = round_up(size, _STRIP) + 8
    items = aligned(size * pitch, np.float64, np.zeros)
    factor = items.reshape(size, pitch)[:, :size]
    factor[...] = matrix
    return factor if launch(_factor, None, items, size, pitch) else None


@lean_kernel
def _factor(items: Array, size: int, pitch: int) -> bool:
    side = lanes(items)
    for row in range(size):
        here = row * pitch
        for left in range(row - row % (4 * side), size, 4 * side):
            a, b = load(items, here + left), load(items, here + left + side)
            c, d = load(items, here + left + 2 * side), load(items, here + left + 3 * side)
            for above in range(0, here, pitch):
                weight, at = broadcast(-items[above + row], items), above + left
                a, b = fma(weight, load(items, at), a), fma(weight, load(items, at + side), b)
                c = fma(weight, load(items, at + 2 * side), c)
                d = fma(weight, load(items, at + 3 * side), d)
            store(items, here + left, a)
            store(items, here + left + side, b)
            store(items, here + left + 2 * side, c)
            store(items, here + left + 3 * side, d)
        if not 0 < items[here + row] < np.inf:
            return False
        root = np.sqrt(items[here + row])
        for column in range(size):
            items[here + column] = items[here + column] / root if column >= row else 0.0
    return True
