"""What every solver is given, and what it returns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import Estimate, Goal
from longaxis.dtypes import EPS, F64, TINY, Array, DType, Host
from longaxis.sources.source import Source

STABLE = 0.75
"""The share of the contract's float64 floor that a QR and a small SVD are taken to use."""
TYPICAL = 1 / 24
"""Ordinary rounding in a Gram matrix, as a share of the estimate, which covers the worst."""


class Step(NamedTuple):
    """One rung of a plan."""

    method: str
    dtype: DType = F64
    width: int = 0
    """The block width of a Krylov iteration, or 0 for none."""
    patience: float = math.inf
    """The cost of the next route, in iterations of this one."""
    first_check: int = 0
    """The iteration before which a test for convergence is unlikely to repay its cost."""
    seed: int = 0


@dataclass
class Solution:
    """Singular values and right singular vectors of a source, with estimates of their errors."""

    values: Host
    """All that were computed, in falling order."""
    vectors: Array
    estimate: Estimate
    """For the leading components, which are those that the goal asks for."""
    noise_level: Host
    allowed: Host
    excess: float
    """The worst estimate as a multiple of what the contract allows."""
    rank_is_clear: bool
    description: str
    squared_errors: Host | None = None
    """The errors of all the eigenvalues, from a solver that found them all."""
    tail: tuple[Host, Host] | None = None
    """Eigenvalues and their multiplicities, standing in for those that were not computed."""
    tail_rounding: float = 0.0
    """The typical error in the sum of the eigenvalues that were left out."""
    gave_up: bool = False

    @property
    def count(self) -> int:
        return len(self.allowed)

    @property
    def accepted(self) -> bool:
        return self.excess <= 1 and self.rank_is_clear and not self.gave_up


def conclude(
    source: Source, goal: Goal, values: Host, vectors: Array, estimate: Estimate, description: str
) -> Solution:
    """Hold an estimate, with the output's own rounding, against the contract."""
    count = len(estimate.error)
    leading, eps = values[:count], EPS[goal.dtype]
    error = estimate.error + eps * leading
    estimate = Estimate(error, estimate.spill, estimate.sine + (eps + goal.floor64 / 2))
    level = source.noise_level(vectors[:, :count], goal) + goal.floor64 * values[0]
    allowed = goal.allowed(leading, level)
    excess = float((np.maximum(error, estimate.spill) / (allowed + TINY)).max())
    # The floor can hide a whole component, which the rank and T² must tell from noise.
    rank_is_clear = not np.count_nonzero(error > np.maximum(abs(leading - level) / 64, level))
    return Solution(values, vectors, estimate, level, allowed, excess, rank_is_clear, description)


def stable_estimate(
    source: Source, goal: Goal, values: Host, vectors: Array, count: int
) -> Estimate:
    """The error of a backward-stable route, and of any Gram matrix that the source came from."""
    estimate = accuracy.from_perturbation(values, STABLE * goal.floor64 * values[0], count)
    squares = values**2
    inherited = source.noise(squares, vectors, None)
    if inherited is None:
        return estimate
    errors = accuracy.squared_errors(squares, inherited)
    return estimate.plus(accuracy.from_squares(squares, errors, count))
