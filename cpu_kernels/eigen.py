"""All eigenvalues of a symmetric matrix, and then as many leading eigenvectors as are wanted."""

from __future__ import annotations

from cpu_kernels.declare import (
    FLOAT,
    INT,
    TARGET,
    by_rows,
    flat,
    kernel,
    several,
)
from cpu_kernels.reflections import Span, apply_group, apply_one, batch_rows
from cpu_kernels.simd import broadcast, fma, lanes, load, load_first, store, zeros
from cpu_kernels.simd_extras import (
    copysign,
    divide,
    item,
    load_as,
    load_down,
    rough_inverse,
    store_down,
    wide_zeros,
)
from longaxis.backends.compiled.records import (
    GROUP,
    Array,
)

_EPS = 2.0**-52
_SHIFTS = TARGET.bisected
_SHIFT_LINES = (0,) * (_SHIFTS // 8)
_BLUR = 2 * _EPS
"""δ, the imaginary part of a shift in inverse iteration: just above the real part's error."""


@kernel(lambda: (flat(), flat(), flat()))
def bisect(diagonal: Array, couplings: Array, shifts: Array) -> None:
    """T's eigenvalues: as many lie below x as the leading minors of T − x have changes of sign.

    `shifts` arrives with the goal of each, as agreements of sign less changes.
    """
    size, zero = diagonal.size, wide_zeros(_SHIFT_LINES)
    one = broadcast(1.0, zero)
    for first in range(0, shifts.size, _SHIFTS):
        goal, x, step = load_as(shifts, first, zero), zero, 2.0
        while step > _EPS / 16:
            minor, before, sign, agreements, i = one, zero, one, zero, 0
            while i < size:
                gap, coupling = broadcast(item(diagonal, i), zero) - x, item(couplings, i)
                minor, before = fma(gap, minor, broadcast(coupling, zero) * before), minor
                sign, sign_before = copysign(one, minor), sign
                agreements = fma(sign, sign_before, agreements)
                i += 1
                if i % 8 == 0:  # Eight steps cannot underflow, given the couplings' floor.
                    scale = rough_inverse(copysign(minor, one) + copysign(before, one))
                    minor, before = minor * scale, before * scale
            x += copysign(broadcast(step, zero), agreements - goal)
            step /= 2
        store(shifts, first, x)


@kernel(lambda: (by_rows(), flat(), INT, by_rows(), by_rows()))
def filter_rows(bands: Array, shifts: Array, count: int, rows: Array, scratch: Array) -> None:
    """Multiply each row by the imaginary part of δ (T − shift − iδ)⁻¹, one row to a lane.

    That weighs an eigenvector by δ² / (δ² + distance²). Unlike a real shift, it treats all
    members of a cluster alike, and keeps the pivots of elimination away from zero.
    """
    size, zero, blur = bands.shape[1], zeros(rows), broadcast(_BLUR, rows)
    for first in range(0, count, lanes(rows)):
        shift = load_first(shifts, first, count - first)
        # r is the inverse of the last pivot, and x the last unknown.
        r_real = r_imag = x_real = x_imag = zero
        for i in range(size):
            e = broadcast(item(bands, (1, i)), zero)
            real = broadcast(item(bands, (0, i)), zero) - shift - e * e * r_real
            imag = blur + e * e * r_imag
            inverse = divide(broadcast(1.0, zero), real * real + imag * imag)
            r_real, r_imag = real * inverse, imag * inverse
            real, imag = blur * load_down(rows, first, i, count - 1) - e * x_real, e * x_imag
            x_real, x_imag = r_real * real + r_imag * imag, r_imag * real - r_real * imag
            for part, value in enumerate((r_real, r_imag, x_real, x_imag)):
                store(scratch, (4 * i + part, 0), value)
        e = zero
        for i in range(size - 1, -1, -1):
            r_real, r_imag = e * load(scratch, (4 * i, 0)), e * load(scratch, (4 * i + 1, 0))
            x_real, x_imag = (
                load(scratch, (4 * i + 2, 0)) - r_real * x_real + r_imag * x_imag,
                load(scratch, (4 * i + 3, 0)) - r_real * x_imag - r_imag * x_real,
            )
            store_down(rows, first, i, count - 1, x_imag)
            e = broadcast(item(bands, (1, i)), zero)


@kernel(lambda: (flat(), FLOAT, by_rows(), several(INT, INT), several(INT, INT)))
def orthogonalise(shifts: Array, window: float, rows: Array, sources: Span, targets: Span) -> None:
    """Modified Gram-Schmidt, among rows whose eigenvalues lie within `window` of each other.

    The targets are either the sources themselves, or later rows.
    """
    columns, reach = (0, rows.shape[1]), targets[0]
    for first in range(sources[0], sources[1], GROUP):
        last = min(first + GROUP, sources[1])
        while reach < targets[1] and item(shifts, last - 1) - item(shifts, reach) < window:
            reach += 1
        for j in range(max(first, targets[0]), last - 1):
            apply_one(rows, j, 1.0, rows, (j + 1, last), columns)
        start = max(last, targets[0])
        if start < reach:
            apply_group(rows, first, 1.0, rows, (start, reach), columns)


@kernel(lambda: (by_rows(), by_rows(), INT, INT))
def reflect_back(normals: Array, rows: Array, size: int, count: int) -> None:
    """Multiply by Q, which turns T's eigenvectors into the matrix's."""
    batch = batch_rows(size)
    for top in range(0, count, batch):
        for first in range(0, size, GROUP):
            stop = first + lanes(rows) - first % lanes(rows)
            apply_group(normals, first, 2.0, rows, (top, min(top + batch, count)), (0, stop))
