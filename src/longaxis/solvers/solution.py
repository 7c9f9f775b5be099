"""What every solver returns, and how it is held against the contract."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import DERIVED_TOL, Estimate, Goal
from longaxis.dtypes import EPS, TINY, Array, Host
from longaxis.matrix.digest import Digest
from longaxis.matrix.matrix import Gram, View
from longaxis.precisions.floats import FLOAT64
from longaxis.precisions.precision import Precision

_STABLE = 0.75
"""The share of the contract's float64 floor that a QR and a small SVD are taken to use."""


class Tail(NamedTuple):
    """The eigenvalues past the components, or a few that each stand for several of them."""

    squares: Host
    multiplicities: Host
    error: float
    """The estimated error of their sum."""

    @classmethod
    def of(cls, squares: Host, error: float) -> Tail:
        return cls(squares, np.ones(len(squares)), error)

    @property
    def total(self) -> float:
        return float(self.squares @ self.multiplicities)


class Solution(NamedTuple):
    """Singular values and right singular vectors of a view, with estimates of their errors."""

    view: View
    values: Host
    """All that were computed, in falling order."""
    vectors: Array
    """At least for the components that the goal asks for."""
    estimate: Estimate
    """For those components."""
    tail: Tail
    noise_levels: Host
    """The singular value that the input's rounding alone would give each component."""
    tail_noise: float
    """The same for a typical direction that is left out."""
    allowed: Host
    excess: float
    """The worst estimate as a multiple of what the contract allows."""
    rank_is_clear: bool
    """Whether each component is either measured well enough to divide by, or surely noise."""
    tail_is_clear: bool
    """The same for the sum of the tail."""
    # The solver adds the rest.
    solver: str = ""
    description: str = ""
    passes: int = 0
    precision: Precision = FLOAT64
    gave_up: bool = False
    is_refined: bool = False
    """Whether the data has been read again in the basis of all the eigenvectors."""
    keeps_distances: bool = True
    """Whether the axes are accurate enough for every row's T². See `tilt.py`."""
    gram: Gram | None = None
    """The Gram matrix that it came from, for a step that repairs it."""
    squared_errors: Host | None = None
    """The errors of all the eigenvalues, from a solver that found all the vectors."""
    digest: Callable[[], Digest | None] | None = None

    @property
    def n_components(self) -> int:
        return len(self.allowed)

    @property
    def accepted(self) -> bool:
        is_clear = self.rank_is_clear and self.tail_is_clear and self.keeps_distances
        return self.excess <= 1 and is_clear and not self.gave_up

    @property
    def verdict(self) -> str:
        """Why it was accepted or not, in words for the report."""
        if self.gave_up:
            return "too slow to converge"
        if self.excess > 1:
            return f"estimate {self.excess:.2g} times too large"
        if not self.rank_is_clear:
            return "cannot measure the smallest components"
        if not self.tail_is_clear:
            return "cannot measure what is left out"
        return "meets the contract" if self.keeps_distances else "too rough for some rows' T²"


def conclude(
    view: View, goal: Goal, values: Host, vectors: Array, estimate: Estimate, tail: Tail
) -> Solution:
    """Add the rounding of the results' type to an estimate, and compare it with the contract."""
    count = len(estimate.error)
    leading, eps, floor = values[:count], EPS[goal.dtype], goal.floor64 * float(values[0])
    error = estimate.error + eps * leading
    estimate = Estimate(error, estimate.spill, estimate.sine + (eps + goal.floor64 / 2))
    noise, noise_outside = view.input_noise(vectors[:, :count], goal)
    levels = np.sqrt(noise) + floor
    allowed = goal.allowed(leading, levels)
    excess = float((estimate.worst / (allowed + TINY)).max())

    # The contract's floor lets a small component be all error, yet T² divides by its variance. So
    # it must also be known well, or be surely noise, or be known as well as an SVD would know it.
    enough = min(max(DERIVED_TOL / 2, goal.tol), 1 / 64) * leading + 2 * floor
    rank_is_clear = not np.count_nonzero(error > np.maximum(enough, levels - leading))
    # So must the variance that is left out.
    others, total = view.size - count, tail.total
    tail_noise = math.sqrt(noise_outside / others) + floor if others else float(levels.min())
    stable = 4 * floor * math.sqrt(others * total) + others * floor**2
    most = max(goal.tail_tol * total + stable, others * tail_noise**2 - total)
    tail_is_clear = goal.tail_tol >= 1 or tail.error <= most
    judged = (levels, tail_noise, allowed, excess, rank_is_clear, tail_is_clear)
    return Solution(view, values, vectors, estimate, tail, *judged)


def svd_error(goal: Goal, values: Host) -> float:
    """The error that a float64 QR and SVD leave in every singular value."""
    return _STABLE * goal.floor64 * values[0]


def stable_errors(
    view: View, goal: Goal, values: Host, vectors: Array, count: int
) -> tuple[Estimate, float]:
    """The errors of a backward-stable route: for the components, and for the sum of the rest.

    They include those of any Gram matrix that the table came from.
    """
    estimate = accuracy.from_perturbation(values, svd_error(goal, values), count)
    if view.inherited is None:
        return estimate, 0.0
    squares = values**2
    errors = accuracy.squared_errors(squares, view.inherited.noise(squares, vectors))
    outside = view.inherited.outside(vectors[:, :count], float(squares[count:].sum()))
    estimate = estimate.plus(accuracy.from_squares(squares, errors, count))
    return estimate, outside if count < view.size else 0.0
