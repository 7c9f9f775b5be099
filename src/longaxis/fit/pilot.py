"""A look at a sample of the lines, to predict how rough a precision the data can bear.

It only moves the plan. Every step still checks its own result on all the rows.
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
    """Infinite if a sample would cost more than `budget`, or says nothing."""
    data, goal, count, size = matrix.data, problem.goal, problem.n_components, problem.size
    lines = max(_FEWEST_LINES, _LINES_PER_COMPONENT * count)
    side = min(lines, size)
    cost = (
        _FIXED_COST
        + lines * size * (side + 20 * problem.rates.read)
        + problem.eigen_cost(side, count)
    )
    if cost > budget or data.weights.roots is not None or not isinstance(goal.wanted, int):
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
    # The terms of the real estimate, for a rounding of 1.
    errors = kept + np.einsum("j,jk->k", diagonal, weights)
    coupling = np.sqrt(errors * np.maximum(errors, (free * diagonal).max()))
    allowed = goal.tol * kept + goal.floor * np.sqrt(squares[0] * kept)
    most = float((2 * allowed / coupling).min())
    if count < len(squares):
        tail = squares[count:].sum()
        most = min(most, goal.tail_tol * tail / (tail + np.einsum("j,j->", free, diagonal)))
    return most


def _standardised(sample: Host, center: bool, scale: bool | Host) -> Host:
    if center:
        sample -= sample.mean(axis=0)
    if scale is not False:
        divisors = np.sqrt(np.einsum("ij,ij->j", sample, sample)) if scale is True else scale
        sample /= np.where(divisors > 0, divisors, 1.0)
    return sample
