"""The pilot: a PCA of a sample of the rows (of the columns, for wide data), which predicts how much
rounding the data can bear. It only changes the plan. Each step still checks its own result.
"""

from __future__ import annotations

import math

import numpy as np

from longaxis.dtypes import TINY, Host
from longaxis.matrix.matrix import Matrix
from longaxis.solvers.step import Problem

_LINES_PER_COMPONENT, _FEWEST_LINES = 3, 128
"""With fewer, the sample's own noise would hide the last component."""
_FIXED_COST = 3e7


def tolerated_rounding(matrix: Matrix, problem: Problem, budget: float) -> float:
    """The largest `Precision.rounding` that is predicted to meet the contract. It is infinite if a
    sample would cost more than `budget`, or cannot stand for the data."""
    data, goal, count, size = matrix.data, problem.goal, problem.n_components, problem.size
    fewest = max(_FEWEST_LINES, _LINES_PER_COMPONENT * count)
    # A larger sample predicts better, but is taken only if it costs under a third of the budget.
    lines = next(
        (n for n in (8 * fewest, 4 * fewest, 2 * fewest) if 3 * _cost(problem, n) < budget), fewest
    )
    is_blind = data.weights.roots is not None or not isinstance(goal.wanted, int)
    if is_blind or _cost(problem, lines) > budget:
        return math.inf
    sample = data.table.pilot(matrix.axis, lines)
    if sample is None or (matrix.axis and not isinstance(data.scale, bool)):
        return math.inf
    sample = _standardised(sample, data.center, data.scale)
    sample = sample.T if matrix.axis else sample
    backend, diagonal = data.table.backend, np.einsum("ij,ij->j", sample, sample)
    if not TINY < diagonal.sum() < math.sqrt(np.finfo(float).max):
        return math.inf
    # Columns that are constant in the sample may be so in the whole, and need no precision.
    count = min(count, int(np.count_nonzero(diagonal)))
    narrow = sample if len(sample) >= size else sample.T
    squares, leading = backend.spectrum(backend.cross(narrow, narrow), count)
    squares, vectors = np.maximum(squares, TINY), backend.to_host(leading(count))[:, :count]
    if narrow is not sample:
        vectors = backend.to_host(backend.matmul(narrow, vectors)) / np.sqrt(squares[:count])
    weights, kept = vectors * vectors, squares[:count]
    free = np.maximum(1 - weights.sum(axis=1), 0.0)
    # The errors that `Rounding.noise` would give the eigenvalues, for a rounding of 1.
    errors = kept + np.einsum("j,jk->k", diagonal, weights)
    allowed = goal.tol * kept + goal.floor * np.sqrt(squares[0] * kept)
    most = float((2 * allowed / errors).min())
    if count < len(squares):
        # The eigenvalues left out count as one cluster, with the rounding of their largest column.
        unseen, tail = (free * diagonal).max() * math.sqrt(size - count) / 3, squares[count:].sum()
        most = min(most, float((allowed / np.sqrt(errors * unseen)).min()))
        most = min(most, goal.tail_tol * tail / (tail + np.einsum("j,j->", free, diagonal)))
    return most


def _cost(problem: Problem, lines: int) -> float:
    size, side = problem.size, min(lines, problem.size)
    reading = lines * size * (side + 20 * problem.rates.read)
    return _FIXED_COST + reading + problem.eigen_cost(side, problem.n_components)


def _standardised(sample: Host, center: bool, scale: bool | Host) -> Host:
    if center:
        sample -= sample.mean(axis=0)
    if scale is not False:
        divisors = np.sqrt(np.einsum("ij,ij->j", sample, sample)) if scale is True else scale
        sample /= np.where(divisors > 0, divisors, 1.0)
    return sample
