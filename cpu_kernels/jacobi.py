"""Gram matrices and their eigenpairs for a stack of narrow matrices, with one matrix in each lane.

No matrix then waits for a call of its own, and Jacobi's rotations need no branch. In the kernel's
arrays, the last axis counts the matrices.
"""

from __future__ import annotations

import math
from typing import Any

from cpu_kernels.declare import (
    FLAG,
    Numbers,
    by_rows,
    flat,
    inlined,
    kernel,
    numbers,
    subroutine,
)
from cpu_kernels.simd import (
    VECTOR_BYTES,
    broadcast,
    fma,
    for_stored_types,
    keep_loop,
    load,
    load_first,
    sqrt,
    store,
    sum_lanes,
    zeros,
)
from cpu_kernels.simd_extras import copysign, divide

_EPS = 2.0**-52
_LANES = VECTOR_BYTES // 8
_SLAB, _SHORT_SUM = 256, 32
"""The longest running sums of products, and of entries. Rounding grows with their length."""
_MOST_SWEEPS = 60
"""Convergence is quadratic, and takes about ten. A matrix that used them all would be redone."""
_NEGLIGIBLE = 1e-290


@kernel(lambda: (numbers(3), FLAG, flat(), flat(), flat(), by_rows(axes=3)))
def spectra(across: Numbers, center: bool, packed: Any, gram: Any, vectors: Any, out: Any) -> None:
    rows, size, count = across.array.shape
    for first in range(0, count, _LANES):
        _pack(across, first, packed)
        for j in range(size):
            mean = zeros(packed)
            # The second round takes out what the first mean's own rounding has left.
            for _ in range(2 * center):
                mean += _centre(packed, rows, size, j)
            store(out, (0, j, first), mean)
        _multiply(packed, rows, size, gram)
        trace = broadcast(_NEGLIGIBLE, gram)
        for j in range(size):
            square = load(gram, j * (size + 1) * _LANES)
            store(out, (1, j, first), square)
            trace += square
        for entry in range(0, len(gram), _LANES):
            store(gram, entry, divide(load(gram, entry), trace))
        has_converged = _diagonalise(gram, size, vectors)
        for j in range(size):
            store(gram, j * _LANES, load(gram, j * (size + 1) * _LANES) * trace)
        for lane in range(_LANES):
            _store_sorted(gram, vectors, size, lane, out, first + lane)
            if not has_converged:
                out[1, 0, first + lane] = math.nan


@for_stored_types
def _pack(across: Any, first: int, packed: Any) -> None:
    rows, size, count = across.shape
    for row in range(rows):
        for j in range(size):
            entries = load_first(across, (row, j, first), count - first, packed)
            store(packed, (row * size + j) * _LANES, entries)


@subroutine
def _centre(packed: Any, rows: int, size: int, column: int) -> Any:
    total = zeros(packed)
    for start in range(0, rows, _SHORT_SUM):
        part = zeros(packed)
        for row in range(start, min(start + _SHORT_SUM, rows)):
            part += load(packed, (row * size + column) * _LANES)
        total += part
    mean = divide(total, broadcast(rows, packed))
    for row in range(rows):
        place = (row * size + column) * _LANES
        store(packed, place, load(packed, place) - mean)
    return mean


@subroutine
def _multiply(packed: Any, rows: int, size: int, gram: Any) -> None:
    """The lower triangle, in tiles of 2 x 2. An odd last column is paired with itself."""
    _clear(gram)
    for start in range(0, rows, _SLAB):
        for i in range(0, size, 2):
            for j in range(0, i + 1, 2):
                p, q = min(i + 1, size - 1), min(j + 1, size - 1)
                ij = iq = pj = pq = zeros(packed)
                for row in range(start * size, min(start + _SLAB, rows) * size, size):
                    a, b = load(packed, (row + i) * _LANES), load(packed, (row + p) * _LANES)
                    c, d = load(packed, (row + j) * _LANES), load(packed, (row + q) * _LANES)
                    ij, iq, pj, pq = fma(a, c, ij), fma(a, d, iq), fma(b, c, pj), fma(b, d, pq)
                    keep_loop()
                _add(gram, i * size + j, ij)
                if i > j:
                    _add(gram, i * size + q, iq)
                if p > i:
                    _add(gram, p * size + j, pj)
                    _add(gram, p * size + q, pq)


@subroutine
def _clear(matrix: Any) -> None:
    """By whole vectors. The `memset` that the library is linked with is slower."""
    for entry in range(0, len(matrix), _LANES):
        store(matrix, entry, zeros(matrix))
        keep_loop()


@inlined
def _add(gram: Any, entry: int, part: Any) -> None:
    store(gram, entry * _LANES, load(gram, entry * _LANES) + part)


@subroutine
def _diagonalise(gram: Any, size: int, vectors: Any) -> bool:
    """Cyclic Jacobi on the lower triangle of matrices whose trace is 1."""
    # A lane that is not finite would keep the others sweeping.
    for entry in range(len(gram)):
        gram[entry] = gram[entry] if abs(gram[entry]) <= 2.0 else 0.0
    _clear(vectors)
    for j in range(size):
        store(vectors, j * (size + 1) * _LANES, broadcast(1.0, gram))
    for _ in range(_MOST_SWEEPS):
        outside = zeros(gram)
        for q in range(size):
            for p in range(q):
                entry = load(gram, (q * size + p) * _LANES)
                outside = fma(entry, entry, outside)
        if sum_lanes(outside) <= (_EPS / size) ** 2:
            return True
        for p in range(size):
            for q in range(p + 1, size):
                _rotate(gram, size, vectors, p, q)
    return False


@inlined
def _rotate(gram: Any, size: int, vectors: Any, p: int, q: int) -> None:
    """Turn coordinates p < q by the smaller angle that makes entry (q, p) zero."""
    pp, qq, qp = p * (size + 1) * _LANES, q * (size + 1) * _LANES, (q * size + p) * _LANES
    one, entry, gap = broadcast(1.0, gram), load(gram, qp), load(gram, qq) - load(gram, pp)
    twice = entry + entry
    root = sqrt(fma(gap, gap, fma(twice, twice, broadcast(_NEGLIGIBLE, gram))))
    tan = divide(twice, gap + copysign(root, gap))
    secant = sqrt(fma(tan, tan, one))
    sin, half = divide(tan, secant), divide(tan, one + secant)
    store(gram, pp, load(gram, pp) - tan * entry)
    store(gram, qq, load(gram, qq) + tan * entry)
    store(gram, qp, zeros(gram))
    for j in range(size):
        if j != p and j != q:
            _turn(gram, max(j, p) * size + min(j, p), max(j, q) * size + min(j, q), sin, half)
        _turn(vectors, p * size + j, q * size + j, sin, half)
        keep_loop()


@inlined
def _turn(matrix: Any, first: int, second: int, sin: Any, half: Any) -> None:
    """By the sine and the tangent of half the angle: a small turn then adds little rounding."""
    a, b = load(matrix, first * _LANES), load(matrix, second * _LANES)
    store(matrix, first * _LANES, a - sin * fma(half, a, b))
    store(matrix, second * _LANES, b + sin * (a - half * b))


@subroutine
def _store_sorted(values: Any, vectors: Any, size: int, lane: int, out: Any, place: int) -> None:
    for i in range(size):
        value, rank = values[i * _LANES + lane], 0
        for j in range(size):
            other = values[j * _LANES + lane]
            rank += (other > value) | ((other == value) & (j < i))
            keep_loop()
        out[2, rank, place] = value
        for j in range(size):
            out[3 + rank, j, place] = vectors[(i * size + j) * _LANES + lane]
            keep_loop()
