"""How far the axes may tilt before some row's T² misses its 1%.

A residual r = ‖DᵀDv − λv‖ tilts axis i by up to r / (λᵢ − λₖ₊₁) towards the first left out. That
moves a row's whitened score by about the tilt times σₖ₊₁ / σᵢ, which must be small beside the row's
own distance from the mean, or beside the typical distance.
"""

from __future__ import annotations

import math

import numpy as np

from longaxis.accuracy import DEFAULT_TOL, DERIVED_TOL, Goal
from longaxis.dtypes import F32, Host
from longaxis.matrix.tall import TallView
from longaxis.solvers.solution import Solution

_NEAR_TIE = 0.02
"""The contract covers T² if the variances on the two sides of the cut differ by this share."""
_TIED = 0.991
"""If σₖ₊₁ / σₖ is above this, the contract surely does not cover T²."""
_LEAST_DISTANCE = 1e-3
"""The contract judges a row's T² against at least a millionth of the mean: this is its root."""
_BELOW_MEDIAN = 0.35
"""This quantile of a sample's distances is almost surely under the median of all."""
_OVERSTATED, _DITHER_OVERSTATED = 16, 2
"""The estimate of the rounding is at least so many times what moves a score."""


def allowed_residuals(solution: Solution, goal: Goal) -> Host | float:
    """Residuals that keep T² on any data. The nearest of n rows is about n^(−1/k) from the mean."""
    count = solution.n_components
    nearest = max(solution.view.data.table.shape[0] ** (-1 / count), _LEAST_DISTANCE)
    return nearest * _per_distance(solution, goal)


def survive_rounding(solution: Solution, goal: Goal, *, is_dither: bool) -> bool:
    """Whether the rounding of a rough Gram matrix, which acts as a residual, is small enough."""
    count, view = solution.n_components, solution.view
    if count == len(solution.values) or solution.values[count] > _TIED * solution.values[count - 1]:
        return True
    residuals = solution.estimate.spill * (solution.values[:count] + solution.values[count])
    residuals = residuals / (_DITHER_OVERSTATED if is_dither else _OVERSTATED)
    if (residuals <= allowed_residuals(solution, goal)).all():
        return True
    # Most data has a typical distance far above the least, and a sample shows that.
    if not isinstance(view, TallView) or (sample := view.data.table.sample()) is None:
        return False
    columns, values = view.columns, solution.values[:count]
    rows = (sample.values - columns.mean) / (1.0 if columns.scale is None else columns.scale)
    scores = np.einsum("ij,jk->ik", rows, view.axes(solution.vectors[:, :count], count))
    scores /= np.where(values > 0, values * columns.magnitude, np.inf)
    squares = np.sort(np.einsum("ij,ij->i", scores, scores))
    typical = math.sqrt(squares[int(_BELOW_MEDIAN * len(squares))])
    # A tilt moves a long row's score further.
    longest = np.einsum("ij,ij->i", rows, rows).max() / (columns.total * columns.magnitude**2)
    allowed = typical / math.sqrt(max(1.0, longest / 4)) * _per_distance(solution, goal)
    return bool((residuals <= allowed).all())


def _per_distance(solution: Solution, goal: Goal) -> Host | float:
    """The residual that each axis may have, for a row at a whitened distance of 1."""
    count = solution.n_components
    if goal.tail_tol >= 1 or count == len(solution.values) or not solution.values[count]:
        return math.inf
    values, first_left_out = solution.values[:count], solution.values[count]
    gaps = np.maximum(values**2 - first_left_out**2, _NEAR_TIE * values**2)
    loosened = max(1.0, goal.tol / DEFAULT_TOL[F32])
    return DERIVED_TOL * loosened * gaps * values / first_left_out
