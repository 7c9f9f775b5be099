"""The Cholesky factor of a small matrix, without waking the threads of BLAS."""

from __future__ import annotations

from longaxis.backends.compiled.buffers import aligned, round_up
from longaxis.backends.compiled.library import run
from longaxis.backends.compiled.records import Array

_STRIP = 32
"""Columns whose running sums stay in registers together. It is a multiple of four vectors."""


def cholesky(matrix: Array) -> Array | None:
    """Upper R with RᵀR = matrix, or None if the matrix is not positive definite."""
    size = len(matrix)
    # The odd cache line keeps the rows from competing for one set of the cache.
    pitch = round_up(size, _STRIP) + 8
    items = aligned(size * pitch, zeroed=True)
    factor = items.reshape(size, pitch)[:, :size]
    factor[...] = matrix
    return factor if run("cholesky", (), items, size, pitch) else None
