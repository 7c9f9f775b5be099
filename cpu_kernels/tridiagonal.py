"""Householder reduction of a symmetric matrix to a tridiagonal one."""

from __future__ import annotations

import math

from cpu_kernels.declare import (
    FLOAT,
    by_rows,
    kernel,
)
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
from cpu_kernels.wide import broadcast_four, item, sum_each
from longaxis.backends.compiled.records import (
    GROUP,
    Array,
)


@kernel(lambda: (by_rows(), by_rows(), by_rows(), FLOAT))
def tridiagonalise(a: Array, bands: Array, work: Array, negligible: float) -> None:
    """Clear `a` from its last row up, and leave in each row the normal u that cleared it.

    A reflection adds v wᵀ + w vᵀ to the matrix, where v = u, and w follows from the product a u.
    That change waits for the next step's product, so that a step reads the lower triangle once.
    Vectors that cross the diagonal are kept whole. The rows of `work` are v, w, and the product's
    two parts: the sums down the triangle's columns, and along its rows.
    """
    width = lanes(a)
    for m in range(bands.shape[1] - 1, -1, -1):
        # Row m takes the waiting change now, and becomes the next normal.
        v_m, w_m = broadcast(item(work, (0, m)), a), broadcast(item(work, (1, m)), a)
        for i in range(0, m + 1, width):
            keep_loop()
            changed = fma(v_m, load(work, (1, i)), fma(w_m, load(work, (0, i)), load(a, (m, i))))
            store(a, (m, i), changed)
        bands[0, m] = item(a, (m, m))
        for i in range(m, a.shape[1], width):
            keep_loop()
            store_first(a, (m, i), a.shape[1] - i, zeros(a))
        if m == 0:
            break
        squares = zeros(a)
        for i in range(0, m, width):
            keep_loop()
            squares = fma(load(a, (m, i)), load(a, (m, i)), squares)
        pivot, weight = item(a, (m, m - 1)), 0.0
        length = math.copysign(math.sqrt(sum_lanes(squares)), pivot)
        if abs(length) > negligible:
            a[m, m - 1], bands[1, m] = pivot + length, -length
            weight = 1 / (length * item(a, (m, m - 1)))
        # Finished rows may share a group with unfinished ones. Zeros keep them as they are.
        work[0, m] = work[1, m] = 0

        groups = (m + GROUP - 1) // GROUP
        for group in range(groups):
            # Every other step runs backwards, and so starts on the rows that are still in cache.
            r = GROUP * (group if m % 2 else groups - 1 - group)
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
                add_to(work, (2, i), fma(x3, u3, fma(x2, u2, fma(x1, u1, x0 * u0))))
                if i < edge:  # The whole vector at the edge already counts both sides.
                    u = load(a, (m, i))
                    s0, s1, s2, s3 = fma(x0, u, s0), fma(x1, u, s1), fma(x2, u, s2), fma(x3, u, s3)
            store(work, (3, r), sum_each(s0, s1, s2, s3))

        # w = weight² (uᵀ a u) u / 2 − weight · a u
        overlap = zeros(a)
        for i in range(0, m, width):
            keep_loop()
            overlap = fma(load(work, (2, i)) + load(work, (3, i)), load(a, (m, i)), overlap)
        along_u = broadcast(weight * weight * sum_lanes(overlap) / 2, a)
        along_product = broadcast(-weight, a)
        for i in range(0, m, width):
            keep_loop()
            u, product = load(a, (m, i)), load(work, (2, i)) + load(work, (3, i))
            store(work, (0, i), u)
            store_first(work, (1, i), m - i, fma(along_u, u, along_product * product))
            store(work, (2, i), zeros(a))
            if weight == 0:
                store(a, (m, i), zeros(a))
