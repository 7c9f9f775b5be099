"""The covariance route and the SVD, for many small matrices at once.

Each estimates the error of every matrix, so that only those that it fails need go on to the next.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import Goal, Noise
from longaxis.backends.stack import Spectra, Stack
from longaxis.dtypes import EPS, TINY, Array, Host
from longaxis.precisions.floats import FLOAT64
from longaxis.solvers.solution import svd_error

_SAFE_RANGE = 1e120
"""A trace within this factor of 1 has lost nothing to underflow, and can be squared."""
_SMALL_OVERLAP = {dtype: math.sqrt(EPS[dtype]) for dtype in EPS}
"""What a correction of first order leaves of this is lost in the rounding of the results."""
_LONGEST_PLAIN_SVD = 384
"""On repeated entries, the rounding of a reflection grows in proportion to its length."""


class Solutions(NamedTuple):
    """The host arrays have a row for each component, and a column for each matrix."""

    mean: Array
    axes: Array
    """(matrices, components, columns)."""
    values: Host
    errors: Host
    has_failed: Host


def by_covariance(stack: Stack, center: bool, goal: Goal, may_underflow: bool) -> Solutions:
    """Unless squares `may_underflow`, a trace of 0 shows a constant matrix, which is no failure."""
    _, rows, width = stack.array.shape
    count = int(goal.wanted)
    if width <= rows - center:
        spectra = stack.spectra(center, count)
        judged = _judge(stack, spectra, goal, may_underflow)
        return Solutions(spectra.mean, spectra.vectors[:, :count, :], *judged)
    backend, xp, (mean, lines) = stack.backend, stack.backend.xp, stack.centred(center)
    if center:
        # A reflection that takes the rows' sum, which is 0, to the first row. Left in, that null
        # direction would make every matrix fail.
        lines = lines[:, 1:, :] - lines[:, :1, :] / (math.sqrt(rows) + 1)
    found = min(count, rows - center)
    spectra = stack.of(xp.matrix_transpose(lines)).spectra(False, found)
    values, errors, has_failed = _judge(stack, spectra, goal._replace(wanted=found), may_underflow)
    left = spectra.vectors[:, :found, :] / backend.asarray(values.T + TINY)[:, :, None]
    axes, overlaps = _orthonormal(stack, stack.product(left, lines))
    has_failed |= ~(overlaps < _SMALL_OVERLAP[goal.dtype])
    if found < count:
        axes = xp.concat([axes, _null_axes(stack, axes)], axis=1)
        errors = np.vstack([errors, svd_error(goal, values)])
        values = np.vstack([values, np.zeros_like(values[0])])
    return Solutions(mean, axes, values, errors, has_failed)


def takes_svd(rows: int, width: int) -> bool:
    return width <= max(rows, _LONGEST_PLAIN_SVD)


def by_svd(stack: Stack, center: bool, goal: Goal) -> Solutions:
    backend, xp, count = stack.backend, stack.backend.xp, int(goal.wanted)
    mean, rows = stack.centred(center)
    is_finite = xp.max(xp.abs(rows), axis=(1, 2)) < _SAFE_RANGE**2
    rows = stack.zeroed(rows, is_finite)
    found, axes = stack.svd(stack.triangles(rows) if rows.shape[1] > rows.shape[2] else rows)
    axes = axes[:, :count, :]
    is_finite &= xp.isfinite(xp.sum(axes, axis=(1, 2)))
    values = backend.to_host(found).T[:count]
    errors = svd_error(goal, values) + EPS[goal.dtype] * values
    # Centring subnormal numbers rounds by more than ε.
    is_normal = (values[0] == 0) | (values[0] > _SAFE_RANGE**-2)
    has_failed = ~(backend.to_host(is_finite) & is_normal & np.isfinite(values).all(axis=0))
    return Solutions(mean, axes, values, errors, has_failed)


def _orthonormal(stack: Stack, axes: Any) -> tuple[Any, Host]:
    """Rows that are nearly orthonormal, made so to first order, and their largest overlaps.

    Going in order takes from each Dᵀu / σ what it picked up of the larger ones.
    """
    backend, xp, count = stack.backend, stack.backend.xp, axes.shape[1]
    overlaps = stack.product(axes, xp.matrix_transpose(axes)) - backend.asarray(np.eye(count))
    earlier = backend.asarray(np.tri(count) - np.eye(count) / 2)
    largest = backend.to_host(xp.max(xp.abs(overlaps), axis=(1, 2)))
    return axes - stack.product(overlaps * earlier, axes), count * largest


def _null_axes(stack: Stack, axes: Any) -> Any:
    """For each matrix a unit row orthogonal to its axes, from the column that they hold least."""
    backend, xp = stack.backend, stack.backend.xp
    freest = xp.argmin(xp.sum(axes * axes, axis=1, keepdims=True), axis=2, keepdims=True)
    row = xp.astype(freest == backend.asarray(np.arange(axes.shape[2])), xp.float64)
    for _ in range(2):
        row = row - xp.matmul(xp.matmul(row, xp.matrix_transpose(axes)), axes)
    return row / xp.sqrt(xp.sum(row * row, axis=2, keepdims=True))


def _judge(
    stack: Stack, spectra: Spectra, goal: Goal, may_underflow: bool
) -> tuple[Host, Host, Host]:
    """The singular values, their errors, and which matrices fail. The estimate is that of
    `from_spectrum`, but takes all of a matrix's values for one cluster, which needs no search."""
    backend, xp, count = stack.backend, stack.backend.xp, int(goal.wanted)
    along: Any = xp.sum(spectra.vectors * spectra.vectors * spectra.diagonal[:, None, :], axis=2)
    gathered = backend.gather(spectra.values, spectra.diagonal, along)
    squares, diagonal, along = (np.ascontiguousarray(part.T) for part in gathered)
    squares, size, rounding = np.maximum(squares, 0.0), len(squares), FLOAT64.rounding
    if len(along) < size:
        # A direction whose vector was not computed may have as much as any column.
        along = np.vstack([along, np.tile(diagonal.max(axis=0), (size - len(along), 1))])
    noise = Noise(rounding * squares, rounding * along)
    radii = accuracy.cluster_errors(noise, accuracy.eigh_rounding(size) * squares[0], size)
    values = np.sqrt(squares[:count])
    estimate = accuracy.from_squares(squares, radii, count)
    errors = estimate.error + EPS[goal.dtype] * values
    meets = np.maximum(errors, estimate.spill) <= goal.allowed(values, values) + TINY
    trace = diagonal.sum(axis=0)
    is_in_range = (trace >= may_underflow / _SAFE_RANGE) & (trace < _SAFE_RANGE)
    return values, errors, ~(meets.all(axis=0) & is_in_range)
