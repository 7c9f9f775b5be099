"""The triangle R of a tall block's QR factorisation, by Householder reflections."""

from __future__ import annotations

import numpy as np

from longaxis.backends.compiled.buffers import padded
from longaxis.backends.compiled.library import run
from longaxis.backends.compiled.records import Array


def triangle(block: Array) -> Array:
    """Upper triangular R with RᵀR = blockᵀ block, of shape (min(rows, width), width).

    Slabs are factored apart, and so are slabs of their stacked triangles, until one is left. On
    repeated rows, the rounding of one long reflection would grow in proportion to its length.
    """
    block = np.asarray(block, np.float64)
    width = block.shape[1]
    # Long enough that the stack is far shorter than the block. Past 1024 rows, a group of
    # normals no longer fits the nearest cache.
    longest = min(len(block), max(512, min(8 * width, 1024), 3 * width))
    columns = padded(width, longest)
    while block.size:
        slabs = -(-len(block) // longest)
        stack = np.zeros((slabs * min(longest, width), width))
        run("factor_slabs", (), block, slabs, columns, stack)
        if slabs == 1:
            return stack
        block = stack
    return np.zeros((0, width))
