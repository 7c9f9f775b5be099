"""The Cholesky factor of a small matrix, without waking the threads of BLAS."""

from __future__ import annotations

import numpy as np

from cpu_kernels.declare import (
    INT,
    flat,
    kernel,
)
from cpu_kernels.simd import broadcast, fma, lanes, load, store
from longaxis.backends.compiled.records import (
    Array,
)


@kernel(lambda: (flat(), INT, INT))
def cholesky(items: Array, size: int, pitch: int) -> bool:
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
