"""H = (DV)ᵀ(DV), for the eigenvectors V of an earlier Gram matrix; H = RᵀR; R = UΣYᵀ.

The columns of DV are nearly orthogonal and each has its own size, so rounding in H is relative
to those sizes and no longer to σ₁. This is the second step of CholeskyQR2, in the eigenbasis.
"""

from __future__ import annotations

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import GRAM_ROUNDING, Goal, Noise
from longaxis.dtypes import EPS64, F64, Array
from longaxis.solvers import covariance
from longaxis.solvers.factor import graded_factor
from longaxis.solvers.result import Solution, Step, conclude
from longaxis.sources.source import Source

_STABLE = 0.5
"""The share of the float64 floor that the product DV and the small SVD are taken to use."""


def solve(source: Source, goal: Goal, step: Step, previous: Solution | None) -> Solution:
    backend = source.backend
    if previous is None or previous.squared_errors is None:
        previous = covariance.decompose(source, goal, source.last_gram)
    assert previous.squared_errors is not None
    trusted = _trusted(previous, source.size, goal.tol)
    rotated = _rotated_gram(source, previous, trusted)

    factor, factor_rounding = graded_factor(backend, rotated)
    _, values, turn = backend.svd(factor)
    vectors = backend.matmul(previous.vectors, turn)

    rounding = GRAM_ROUNDING * EPS64
    diagonal = np.maximum(backend.diagonal(rotated), 0.0)
    entry_errors = (rounding + factor_rounding) * diagonal
    entry_errors[:trusted] += previous.squared_errors[:trusted]
    squares = values**2
    shared = backend.to_host(backend.asarray(entry_errors) @ (turn * turn))
    noise = Noise(rounding * squares, shared).plus(source.noise(squares, vectors, None))
    errors = accuracy.squared_errors(squares, noise)
    count = goal.needed(values, source.columns.total)
    estimate = accuracy.from_squares(squares, errors, count).plus(
        accuracy.from_perturbation(values, _STABLE * goal.floor64 * values[0], count)
    )
    above_floor = np.maximum(errors - (goal.floor64 * values[0]) ** 2, 0.0)
    relative = np.divide(above_floor, squares, out=np.zeros_like(squares), where=squares > 0)
    source.supersede_gram((vectors * backend.asarray(values)).T, float(relative.max()))
    description = f"refinement of {source.size - trusted} of {source.size} directions"
    solution = conclude(source, goal, values, vectors, estimate, description)
    solution.squared_errors = errors
    return solution


def _trusted(previous: Solution, size: int, tol: float) -> int:
    """How many leading directions need no second look."""
    error, spill, _ = previous.estimate
    values = previous.values[: previous.count]
    # The margin covers their errors being counted again, in a cluster, in the new estimate.
    doubtful = np.maximum(error, spill) > min(tol, 1 / 64) * values / 4
    trusted = int(np.argmax(doubtful)) if doubtful.any() else 0
    # Coupling the rest to the trusted ones takes a second product, which must pay for itself.
    return trusted if 2 * trusted >= size else 0


def _rotated_gram(source: Source, previous: Solution, trusted: int) -> Array:
    backend, xp, basis = source.backend, source.backend.xp, previous.vectors
    if trusted == 0:
        return source.gram_in(basis)
    image, trailing = source.product(basis[:, trusted:], F64)
    coupling = backend.matmul(basis[:, :trusted].T, image)
    leading = backend.asarray(np.diag(previous.values[:trusted] ** 2))
    upper, lower = xp.concat([leading, coupling], axis=1), xp.concat([coupling.T, trailing], axis=1)
    return xp.concat([upper, lower])
