"""The leading eigenpairs of a formed Gram matrix, within the range of a projector on them.

Purification builds that projector from matrix products alone, which suits a GPU. It only finds
the subspace. The pairs within it are judged by their residuals, as after block Krylov.
"""

from __future__ import annotations

import math

import numpy as np

from longaxis.backends.factorisations import random_panel
from longaxis.dtypes import TINY
from longaxis.matrix.matrix import Gram
from longaxis.solvers.iteration import LOOSEST, MARGIN, assess
from longaxis.solvers.lanczos import Ritz
from longaxis.solvers.quadrature import from_powers
from longaxis.solvers.solution import Solution
from longaxis.solvers.step import Problem

_CALLS = 3
"""Its fixed cost, in steps of an iteration."""
_SQUARES = 9
"""The matrices of the Gram matrix's size that it holds at its peak."""


def cost(problem: Problem) -> float:
    """Infinite where it does not apply."""
    size, count, rates = problem.size, problem.n_components, problem.rates
    if not isinstance(problem.goal.wanted, int) or problem.squares_bytes(_SQUARES) > problem.memory:
        return math.inf
    products = rates.purify * rates.float64 * size**3
    return products + problem.eigen_cost(count + 1 + 2 * _slack(count)) + _CALLS * rates.call


def solve(gram: Gram, problem: Problem, *, must_converge: bool) -> Solution | None:
    """None if a direct solution would be better. `must_converge` is as for `iterate`."""
    view, square, count = gram.view, gram.square, problem.n_components
    backend, xp, slack = view.backend, view.backend.xp, _slack(count)
    rank = count + 1 + slack
    assert square is not None
    projector = backend.projector(square, rank, slack) if rank + slack < view.size else None
    if projector is None:
        return None
    start = random_panel(backend, np.random.default_rng(problem.seed), view.size, rank + slack)
    # Householder's QR, because the last columns depend on the others but for rounding.
    basis = xp.linalg.qr(backend.matmul(projector, start))[0]
    image = backend.matmul(square, basis)
    projected = backend.matmul(basis.T, image)
    squares, coordinates = backend.eigh((projected + projected.T) / 2)
    vectors = backend.matmul(basis, coordinates)
    scaled = vectors * backend.asarray(squares)
    misfit = backend.matmul(image, coordinates) - scaled
    residuals = np.sqrt(backend.to_host(backend.row_squares(misfit.T)))
    ritz = Ritz(np.maximum(squares, 0.0), np.empty(0), residuals)
    found = int(np.logical_and.accumulate(residuals < LOOSEST * squares).sum())
    if found <= count:
        return None
    # No eigenvalue that is left is above the last one found.
    unit = float(squares[found - 1]) + TINY
    rest = (square - backend.matmul(scaled[:, :found], vectors[:, :found].T)) / unit
    nodes, multiplicities = from_powers(backend, rest, view.size - found)
    spectrum = np.append(squares[:found], nodes * unit), np.append(np.ones(found), multiplicities)
    solution, target, hopeless = assess(
        gram, problem.goal, ritz, vectors[:, : count + 1], spectrum, count
    )
    is_done = solution.accepted and target.distance(ritz) <= MARGIN
    return solution if is_done or (hopeless and not must_converge) else None


def _slack(count: int) -> int:
    """The eigenvalues on each side of the projector's cut that may be left undecided."""
    return max(8, count // 5)
