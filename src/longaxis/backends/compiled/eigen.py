"""All eigenvalues of a symmetric matrix, and then as many leading eigenvectors as are wanted."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import eig_banded

from longaxis.backends.compiled.jit import lean_kernel
from longaxis.backends.compiled.packing import Array
from longaxis.backends.compiled.reflections import GROUP, apply_group, apply_one, batch_rows, padded
from longaxis.backends.compiled.simd import (
    HAS_AVX512,
    broadcast,
    fma,
    lanes,
    load,
    load_first,
    store,
    zeros,
)
from longaxis.backends.compiled.tridiagonal import tridiagonalise
from longaxis.backends.compiled.wide import (
    copysign,
    divide,
    item,
    load_as,
    load_down,
    rough_inverse,
    store_down,
    wide_zeros,
)

_EPS = 2.0**-52
_SHIFTS = 32 if HAS_AVX512 else 8
"""Eigenvalues bisected at once: as many as the registers hold."""
_SHIFT_LINES = (0,) * (_SHIFTS // 8)
_BLUR = 2 * _EPS
"""δ, the imaginary part of a shift in inverse iteration: just above the real part's error."""
_TIGHT = 1e-11
"""The gap under which one step leaves neighbouring eigenvectors mixed."""
_CLOSE = 1e-2
"""The gap under which rounding, at ε / gap, spoils their orthogonality."""


class Reduced(NamedTuple):
    """A matrix as a multiple of Q T Qᵀ, with T tridiagonal and its largest entry near 1."""

    values: Array
    """The matrix's eigenvalues, in falling order."""
    shifts: Array
    """T's eigenvalues."""
    bands: Array
    """T's diagonal, and the entries to its left."""
    normals: Array
    """Q's reflections, one a row."""


def reduce(matrix: Array, dtype: Any = np.float64) -> Reduced:
    """The first stage. Errors are a few roundings of `dtype` times the largest eigenvalue.

    The matrix must be symmetric in full. Results are float64 for either `dtype`.
    """
    size, largest = len(matrix), max(matrix.max(), -matrix.min())
    if not math.isfinite(largest):
        raise np.linalg.LinAlgError("The matrix has entries that are not finite.")
    # Scaling by powers of two is exact, and lets the kernels use fixed thresholds.
    exponent = min(max(math.frexp(largest)[1], -1022), 1022)
    normals, bands = tridiagonalise(matrix, 2.0**-exponent, dtype)
    growth = math.frexp(abs(bands).max())[1]
    bands *= 2.0**-growth
    # Just below eigenvalue i, size − 1 − i signs change and i + 1 agree.
    shifts = np.arange(1.0 - size, size + 2 * _SHIFTS, 2)
    # The floor keeps a minor that is exactly zero from making all later ones zero.
    _bisect(bands[0], -1e-35 - bands[1] ** 2, shifts)
    shifts = np.minimum.accumulate(shifts[:size])
    values = np.ldexp(shifts, exponent + growth) if largest else np.zeros(size)
    values.flags.writeable = False
    return Reduced(values, shifts, bands, normals)


def vectors(reduced: Reduced, count: int) -> Array:
    """The leading `count` eigenvectors, as C-ordered columns."""
    _, shifts, bands, normals = reduced
    size, rows = len(shifts), padded(count, len(shifts))
    found = rows[:count, :size]
    if count and not _iterate(bands, shifts, rows, found):
        found[:] = eig_banded(bands[::-1])[1].T[::-1][:count]
    _reflect_back(normals, rows, size, count)
    return found.T.copy()


def _iterate(bands: Array, shifts: Array, rows: Array, found: Array) -> bool:
    """Two steps of inverse iteration for T's eigenvectors. `found` is `rows` without padding.

    Repeats and null spaces are no obstacle. Only in a long chain of eigenvalues, each a few
    roundings from the next, can vectors take each other's places. Then this returns False.
    """
    (count, size), leading = found.shape, shifts[: len(found)]
    found[:] = _noise(size)[:count]
    scratch = padded(4 * size, 8)
    _filter(bands, shifts, count, rows, scratch)
    is_tight = (leading[:-1] - leading[1:] < _TIGHT).any()
    if is_tight:
        _orthogonalise(shifts, count, _TIGHT, rows)
    _filter(bands, shifts, count, rows, scratch)
    before = _lengths(found) if is_tight else 0.0
    _orthogonalise(shifts, count, _CLOSE, rows)
    lengths = _lengths(found)
    if (lengths <= before / 16).any():
        return False
    found /= lengths[:, None]
    if not is_tight:
        return True
    residuals = (bands[0] - leading[:, None]) * found
    residuals[:, 1:] += bands[1, 1:] * found[:, :-1]
    residuals[:, :-1] += bands[1, 1:] * found[:, 1:]
    norm = max(shifts[0], -shifts[-1], 0.5)
    return bool(_lengths(residuals).max() <= (4 + math.sqrt(size) / 4) * _EPS * norm)


@functools.lru_cache(8)
def _noise(size: int) -> Array:
    return sliding_window_view(np.random.default_rng(0).random(2 * size) - 0.5, size)


def _lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


@lean_kernel
def _bisect(diagonal: Array, couplings: Array, shifts: Array) -> None:
    """T's eigenvalues: as many lie below x as the leading minors of T − x have changes of sign.

    `shifts` arrives with the goal of each, as agreements of sign less changes.
    """
    size, zero = diagonal.size, wide_zeros(_SHIFT_LINES)
    one = broadcast(1.0, zero)
    for first in range(0, size, _SHIFTS):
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


@lean_kernel
def _filter(bands: Array, shifts: Array, count: int, rows: Array, scratch: Array) -> None:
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


@lean_kernel
def _orthogonalise(shifts: Array, count: int, window: float, rows: Array) -> None:
    """Modified Gram-Schmidt, among rows whose eigenvalues lie within `window` of each other."""
    columns, reach = (0, rows.shape[1]), 0
    for first in range(0, count, GROUP):
        last = min(first + GROUP, count)
        while reach < count and item(shifts, last - 1) - item(shifts, reach) < window:
            reach += 1
        for j in range(first, last - 1):
            apply_one(rows, j, 1.0, rows, (j + 1, last), columns)
        if last < reach:
            apply_group(rows, first, 1.0, rows, (last, reach), columns)


@lean_kernel
def _reflect_back(normals: Array, rows: Array, size: int, count: int) -> None:
    """Multiply by Q, which turns T's eigenvectors into the matrix's."""
    batch = batch_rows(size)
    for top in range(0, count, batch):
        for first in range(0, size, GROUP):
            stop = first + lanes(rows) - first % lanes(rows)
            apply_group(normals, first, 2.0, rows, (top, min(top + batch, count)), (0, stop))
