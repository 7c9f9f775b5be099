"""Householder reduction of a symmetric matrix to a tridiagonal one, by any number of threads.

The matrix `a` is cleared from its last row up, and each row keeps the normal u that cleared it.
A reflection adds v wᵀ + w vᵀ to the matrix, where v = u, and w follows from the product a u.
That change waits for the next step's product, so that a step reads the lower triangle once.
Vectors that cross the diagonal are kept whole. The rows of `work` are v, w, and then each part's
share of the product.
"""

from __future__ import annotations

import math

from cpu_kernels.atomics import count_down, observe, pause, publish, replace
from cpu_kernels.declare import FLOAT, INT, INT64, by_rows, kernel, subroutine
from cpu_kernels.simd import (
    add_to,
    broadcast,
    fma,
    keep_loop,
    lanes,
    load,
    store,
    store_first,
    sum_lanes,
    zeros,
)
from cpu_kernels.simd_extras import broadcast_four, item, sum_each
from longaxis.backends.compiled.records import GROUP, ROWS_PER_PART, Array

_STEP, _UNFINISHED, _CLAIMS = range(3)
"""The rows of `board`: the step that is open, the count of its parts that are not finished, and
for each part the latest step in which a thread took it."""
_PATIENCE = 50_000
"""A thread that has waited this many pauses, about a millisecond, leaves the rest to the others."""


@kernel(lambda: (by_rows(), by_rows(), by_rows(), FLOAT, by_rows(INT64), INT))
def tridiagonalise(
    a: Array, bands: Array, work: Array, negligible: float, board: Array, own: int
) -> None:
    """Each thread takes its `own` part of a step, and then any part that is still free.

    The one that finishes a step opens the next. So any one thread can do all the work, and the
    bits do not depend on which threads come. Steps count from 1, and the board starts as zeros.
    """
    size, most, step = bands.shape[1], len(board) - _CLAIMS, 0
    if replace(board, (_CLAIMS, 1), 0, 1):
        _open_step(a, bands, work, negligible, board, 1)
    while True:
        for _ in range(_PATIENCE):
            if observe(board, (_STEP, 0)) != step:
                break
            pause()
        before, step = step, observe(board, (_STEP, 0))
        if step in (before, size):
            return
        m, has_opened = size - step, False
        parts = _parts(m, most)
        for offset in range(parts):
            part = (own + offset) % parts
            claim = (_CLAIMS + part, 0)
            if observe(board, claim) == step - 1 and replace(board, claim, step - 1, step):
                _sweep(a, work, m, part, parts)
                if count_down(board, (_UNFINISHED, 0)) == 0:
                    _find_change(a, bands, work, m, parts)
                    _open_step(a, bands, work, negligible, board, step + 1)
                    has_opened = True
        if own >= parts and not has_opened:
            return


@subroutine
def _parts(m: int, most: int) -> int:
    return max(1, min(most, m // ROWS_PER_PART))


@subroutine
def _open_step(
    a: Array, bands: Array, work: Array, negligible: float, board: Array, step: int
) -> None:
    """Row m takes the waiting change now, and becomes the next normal."""
    m, width = bands.shape[1] - step, lanes(a)
    v_m, w_m = broadcast(item(work, (0, m)), a), broadcast(item(work, (1, m)), a)
    for i in range(0, m + 1, width):
        keep_loop()
        changed = fma(v_m, load(work, (1, i)), fma(w_m, load(work, (0, i)), load(a, (m, i))))
        store(a, (m, i), changed)
    bands[0, m] = item(a, (m, m))
    for i in range(m, a.shape[1], width):
        keep_loop()
        store_first(a, (m, i), a.shape[1] - i, zeros(a))
    if m > 0:
        squares = zeros(a)
        for i in range(0, m, width):
            keep_loop()
            squares = fma(load(a, (m, i)), load(a, (m, i)), squares)
        pivot = item(a, (m, m - 1))
        length = math.copysign(math.sqrt(sum_lanes(squares)), pivot)
        if abs(length) > negligible:
            a[m, m - 1], bands[1, m] = pivot + length, -length
    # Finished rows may share a group with unfinished ones. Zeros keep them as they are.
    work[0, m] = work[1, m] = 0
    board[_UNFINISHED, 0] = _parts(m, len(board) - _CLAIMS)
    publish(board, (_STEP, 0), step)


@subroutine
def _sweep(a: Array, work: Array, m: int, part: int, parts: int) -> None:
    """Apply the waiting change to one part of the rows, and multiply those rows by u."""
    width, product = lanes(a), 2 + part
    for i in range(0, m, width):
        keep_loop()
        store(work, (product, i), zeros(a))
    # A part keeps its rows from step to step, so that they stay in one core's cache.
    groups = ((m + GROUP - 1) // GROUP - part + parts - 1) // parts
    for group in range(groups):
        # Every other step runs backwards, and so starts on the rows that are still in cache.
        r = GROUP * (part + parts * (group if m % 2 else groups - 1 - group))
        v0, v1, v2, v3 = broadcast_four(work, (0, r))
        w0, w1, w2, w3 = broadcast_four(work, (1, r))
        u0, u1, u2, u3 = broadcast_four(a, (m, r))
        s0 = s1 = s2 = s3 = zeros(a)
        edge = r - r % width
        for i in range(0, edge + 1, width):
            keep_loop()
            v, w = load(work, (0, i)), load(work, (1, i))
            x0 = fma(v0, w, fma(w0, v, load(a, (r, i))))
            x1 = fma(v1, w, fma(w1, v, load(a, (r + 1, i))))
            x2 = fma(v2, w, fma(w2, v, load(a, (r + 2, i))))
            x3 = fma(v3, w, fma(w3, v, load(a, (r + 3, i))))
            store(a, (r, i), x0)
            store(a, (r + 1, i), x1)
            store(a, (r + 2, i), x2)
            store(a, (r + 3, i), x3)
            add_to(work, (product, i), fma(x3, u3, fma(x2, u2, fma(x1, u1, x0 * u0))))
            if i < edge:  # The whole vector at the edge already counts both sides.
                u = load(a, (m, i))
                s0, s1, s2, s3 = fma(x0, u, s0), fma(x1, u, s1), fma(x2, u, s2), fma(x3, u, s3)
        add_to(work, (product, r), sum_each(s0, s1, s2, s3))


@subroutine
def _find_change(a: Array, bands: Array, work: Array, m: int, parts: int) -> None:
    """w = weight² (uᵀ a u) u / 2 − weight · a u"""
    width, left = lanes(a), item(bands, (1, m))
    weight = -1 / (left * item(a, (m, m - 1))) if left else 0.0
    overlap = zeros(a)
    for i in range(0, m, width):
        product = load(work, (2, i))
        for part in range(1, parts):
            keep_loop()
            product += load(work, (2 + part, i))
        store(work, (1, i), product)
        overlap = fma(product, load(a, (m, i)), overlap)
    along_u = broadcast(weight * weight * sum_lanes(overlap) / 2, a)
    along_product = broadcast(-weight, a)
    for i in range(0, m, width):
        keep_loop()
        u = load(a, (m, i))
        store(work, (0, i), u)
        change = fma(along_u, u, along_product * load(work, (1, i)))
        store(work, (1, i), zeros(a))
        store_first(work, (1, i), m - i, change)
        if weight == 0:
            store(a, (m, i), zeros(a))
