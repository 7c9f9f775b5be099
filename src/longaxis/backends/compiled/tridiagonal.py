"""Householder reduction of a symmetric matrix to a tridiagonal one."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.linalg import lapack

from longaxis.backends.compiled.buffers import padded
from longaxis.backends.compiled.library import run
from longaxis.backends.compiled.records import LINE_ITEMS, ROWS_PER_PART, Array
from longaxis.backends.team import Team

_LARGEST_BYTES = 20 * 2**20
"""Larger matrices outgrow the caches. LAPACK writes less of them, and has threads."""
_NEGLIGIBLE = 2.0**-62
"""A row that is shorter than this needs no reflection."""


def tridiagonalise(matrix: Array, factor: float, team: Team) -> tuple[Array, Array]:
    """Q and T with factor · matrix = Q T Qᵀ. No entry should be far above 1.

    Row m of the first result is the normal of the reflection that cleared row m, or zero. The
    second result has T's diagonal, and the entries to its left.
    """
    size = len(matrix)
    bands, normals = np.zeros((2, size)), padded(size, size)
    if 8 * size**2 <= _LARGEST_BYTES:
        np.multiply(matrix, factor, out=normals[:size, :size])
        parts = team.workers_for(size**3 / 2, size // ROWS_PER_PART)
        # Each number on the board has two cache lines, since processors fetch lines in pairs.
        work, board = padded(2 + parts, size), np.zeros((2 + parts, 2 * LINE_ITEMS), np.int64)
        join = partial(run, "tridiagonalise", (), normals, bands, work, _NEGLIGIBLE, board)
        team.spread(join, range(parts))
        return normals, bands
    scaled = np.multiply(matrix, factor, order="C", dtype=np.float64).T
    found, bands[0], bands[1, 1:], weights, _ = lapack.dsytrd(
        scaled, lwork=64 * size, overwrite_a=True
    )
    for m in np.flatnonzero(weights) + 1:
        normals[m, : m - 1], normals[m, m - 1] = found[: m - 1, m], 1
    return normals, bands
