"""x ← x − strength · v (v·x) / (v·v): a reflection at strength 2, and a projection at 1.

Each v is a row of `normals` and each x a row of `targets`. Only the columns from `start` to `stop`
take part, and both are multiples of the vector length.
"""

from __future__ import annotations

from typing import Any

from cpu_kernels.declare import (
    subroutine,
)
from cpu_kernels.simd import broadcast, fma, keep_loop, lanes, load, store, sum_lanes, zeros
from cpu_kernels.simd_extras import as_tuple, sum_each
from longaxis.backends.compiled.records import (
    GROUP,
    Array,
)

type Span = tuple[int, int]
_RUN = 32
"""The longest running sum. On equal terms, its rounding grows in proportion to its length."""


@subroutine
def batch_rows(length: int) -> int:
    """How many targets stay in the second-level cache while all the normals pass by."""
    return GROUP * max(8, 2**14 // length)


@subroutine
def dot(a: Array, a_row: int, b: Array, b_row: int, start: int, stop: int) -> float:
    total = zeros(a)
    for left in range(start, stop, _RUN * lanes(a)):
        run = zeros(a)
        for i in range(left, min(left + _RUN * lanes(a), stop), lanes(a)):
            keep_loop()
            run = fma(load(a, (a_row, i)), load(b, (b_row, i)), run)
        total += run
    return sum_lanes(total)


@subroutine
def _dots(normals: Array, first: int, targets: Array, row: int, start: int, stop: int) -> Any:
    """Four normals times two targets."""
    zero, width = zeros(normals), lanes(normals)
    x_dots = y_dots = sum_each(zero, zero, zero, zero)
    for left in range(start, stop, _RUN * width):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
        for i in range(left, min(left + _RUN * width, stop), width):
            keep_loop()
            v0, v1 = load(normals, (first, i)), load(normals, (first + 1, i))
            v2, v3 = load(normals, (first + 2, i)), load(normals, (first + 3, i))
            x, y = load(targets, (row, i)), load(targets, (row + 1, i))
            a0, a1, a2, a3 = fma(v0, x, a0), fma(v1, x, a1), fma(v2, x, a2), fma(v3, x, a3)
            b0, b1, b2, b3 = fma(v0, y, b0), fma(v1, y, b1), fma(v2, y, b2), fma(v3, y, b3)
        x_dots += sum_each(a0, a1, a2, a3)
        y_dots += sum_each(b0, b1, b2, b3)
    return as_tuple(x_dots), as_tuple(y_dots)


@subroutine
def apply_one(
    normals: Array, row: int, strength: float, targets: Array, rows: Span, columns: Span
) -> None:
    square = dot(normals, row, normals, row, *columns)
    for target in range(*rows):
        overlap = dot(normals, row, targets, target, *columns)
        step = broadcast(-strength * overlap / square if square else 0.0, targets)
        for i in range(columns[0], columns[1], lanes(targets)):
            keep_loop()
            moved = fma(load(normals, (row, i)), step, load(targets, (target, i)))
            store(targets, (target, i), moved)


@subroutine
def _steps(dots: Any, weights: Any, overlaps: Any, like: Array) -> Any:
    """How far a target moves along each normal, given that the earlier ones have moved it."""
    with_1, with_2, with_3 = overlaps
    s0 = weights[0] * dots[0]
    s1 = weights[1] * (dots[1] + s0 * with_1[0])
    s2 = weights[2] * (dots[2] + s0 * with_2[0] + s1 * with_2[1])
    s3 = weights[3] * (dots[3] + s0 * with_3[0] + s1 * with_3[1] + s2 * with_3[2])
    return broadcast(s0, like), broadcast(s1, like), broadcast(s2, like), broadcast(s3, like)


@subroutine
def apply_group(
    normals: Array, first: int, strength: float, targets: Array, rows: Span, columns: Span
) -> None:
    """Four normals in turn, for one load and store of each target. Targets go in pairs."""
    with_0, with_1 = _dots(normals, first, normals, first, *columns)
    with_2, with_3 = _dots(normals, first, normals, first + 2, *columns)
    # The tiny term keeps the weight of a zero normal finite, and is lost on any other.
    weights = (
        -strength / (with_0[0] + 1e-300),
        -strength / (with_1[1] + 1e-300),
        -strength / (with_2[2] + 1e-300),
        -strength / (with_3[3] + 1e-300),
    )
    for row in range(rows[0], rows[1], 2):
        x_dots, y_dots = _dots(normals, first, targets, row, *columns)
        a0, a1, a2, a3 = _steps(x_dots, weights, (with_1, with_2, with_3), targets)
        b0, b1, b2, b3 = _steps(y_dots, weights, (with_1, with_2, with_3), targets)
        for i in range(columns[0], columns[1], lanes(targets)):
            keep_loop()
            v0, v1 = load(normals, (first, i)), load(normals, (first + 1, i))
            v2, v3 = load(normals, (first + 2, i)), load(normals, (first + 3, i))
            x, y = load(targets, (row, i)), load(targets, (row + 1, i))
            store(targets, (row, i), fma(v3, a3, fma(v2, a2, fma(v1, a1, fma(v0, a0, x)))))
            store(targets, (row + 1, i), fma(v3, b3, fma(v2, b2, fma(v1, b1, fma(v0, b0, y)))))


@subroutine
def scale_row(matrix: Array, row: int, factor: float, columns: Span) -> None:
    for i in range(columns[0], columns[1], lanes(matrix)):
        keep_loop()
        store(matrix, (row, i), load(matrix, (row, i)) * broadcast(factor, matrix))
