"""Refines a few components to the accuracy of an SVD, without forming DᵀD or any matrix as large.

Each sweep takes the SVD of D on the span of the vectors, their residuals and their predecessors,
as LOBPCG does, but through a QR of D times that basis, so that nothing is squared.
"""

from __future__ import annotations

import numpy as np

from longaxis import accuracy
from longaxis.backends.factorisations import orthonormalise, random_panel
from longaxis.dtypes import Array, Host
from longaxis.matrix.matrix import Matrix, View
from longaxis.precisions.floats import FLOAT64
from longaxis.solvers import tilt
from longaxis.solvers.iteration import enough_residuals, rough_tail, unconverged, wants_few
from longaxis.solvers.lanczos import Lanczos
from longaxis.solvers.quadrature import quadrature
from longaxis.solvers.refined import Refined
from longaxis.solvers.solution import Solution, Tail, conclude, stable_errors
from longaxis.solvers.step import Attempt, Problem, Stage, Step

_SPARE = 8
"""Random vectors beside the start, to find any component that its rounding had hidden."""
_FEWEST_SWEEPS, _USUAL_SWEEPS, _MOST_SWEEPS = 3, 4, 300
_BLURRED = 1 / 32
"""An error of this share in the tail's sum could move `control_limits` by half a percent."""
_PANEL, _SHAPE_PASSES = 16, 4


class Subspace(Step):
    stage = Stage.REPAIR
    is_direct = False

    @classmethod
    def offers(cls, problem: Problem) -> list[Step]:
        return [cls(problem)] if wants_few(problem) else []

    def cost(self) -> float:
        # Two passes: a QR of three times the vectors, and a product.
        p, kept = self.problem, self.problem.n_components + _SPARE
        factorising = 8.0 * p.length * (3 * kept) ** 2 + 3 * p.eigen_cost(3 * kept)
        return _USUAL_SWEEPS * (2.5 * p.product_cost(kept) + factorising + p.rates.call)

    def memory(self) -> float:
        p = self.problem
        return 8.0 * p.size * 12 * min(p.size, p.n_components + _SPARE)

    def can_follow(self, previous: Attempt | None) -> bool:
        # It converges no faster than an iteration that gave up, and adds nothing to a refinement.
        if not isinstance(previous, Solution) or previous.gave_up or previous.is_refined:
            return False
        # With a whole eigenbasis at hand, refining it is surer, and takes one pass.
        can_refine = Refined(self.problem).memory() <= self.problem.memory
        return previous.squared_errors is None or not can_refine

    def solve(self, matrix: Matrix, previous: Solution | None, rival: Step | None) -> Solution:
        assert previous is not None
        goal, (view, passes) = self.problem.goal, matrix.measure(FLOAT64)
        backend, xp, total = view.backend, view.backend.xp, view.columns.total
        rng = np.random.default_rng(self.problem.seed + 1)
        patience = _USUAL_SWEEPS * max(1, rival.cost() / self.cost()) if rival else _MOST_SWEEPS
        vectors = previous.vectors[:, : previous.n_components]
        additions = random_panel(backend, rng, view.size, _SPARE)
        sweeps = 0
        while True:
            sweeps += 1
            complete = vectors.shape[1] + additions.shape[1] >= view.size
            if complete:
                basis = xp.eye(view.size, dtype=xp.float64, device=backend.device)
            else:
                basis = xp.concat(
                    [vectors, orthonormalise(backend, additions, rng, vectors)], axis=1
                )
            _, found, turn = backend.svd(view.triangle_in(basis))
            count = goal.needed(found, total)
            values = found[: count + _SPARE]
            before, vectors = vectors, backend.matmul(basis, turn[:, : len(values)])

            # Within the span the SVD is already right, and the product has only rounding to add.
            image = _outside(view, vectors, view.product(vectors, FLOAT64)[0])
            residuals = np.sqrt(backend.to_host(backend.row_squares(image.T)))
            squares = values[: count + 1] ** 2
            estimate, inherited = stable_errors(view, goal, values, vectors, count)
            estimate = estimate.plus(
                accuracy.from_squares(squares, 0 * squares, count, residuals[: count + 1])
            )
            left_over = max(0.0, total - float(squares[:count].sum()))
            tail = Tail.of(np.array([left_over]), inherited + FLOAT64.rounding * total)
            tail = Tail.of(found[count:] ** 2, inherited) if complete else tail
            solution = conclude(view, goal, values, vectors, estimate, tail)
            converged = complete or (
                sweeps >= _FEWEST_SWEEPS and self._is_done(solution, residuals)
            )
            if converged and not complete and not solution.tail_is_clear:
                # The total minus the components has lost its digits, so a pass measures the rest.
                left_over, passes = view.squares_outside(vectors[:, :count]), passes + 1
                tail = Tail.of(np.array([left_over]), inherited)
                solution = conclude(view, goal, values, vectors, estimate, tail)
                converged = self._is_done(solution, residuals)
            if converged or sweeps >= min(patience, _MOST_SWEEPS):
                break
            directions = image / backend.asarray(np.where(residuals > 0, residuals, 1.0))
            additions = xp.concat([directions, before], axis=1)

        if not complete:
            # `control_limits` needs the tail's shape, which earlier rounding may have hidden.
            shape = previous.tail.squares, previous.tail.multiplicities
            is_hidden = previous.n_components != count or previous.tail.error > _BLURRED * left_over
            if is_hidden and converged and goal.tail_tol < 1:
                shape = _spectrum_outside(view, vectors[:, :count], rng)
                passes += _SHAPE_PASSES
            tail = rough_tail(shape, 0, squares[count - 1], left_over, tail.error)
        return (solution if converged else unconverged(solution))._replace(
            tail=tail,
            solver="randomized" if previous.gram is None else "refined",
            description=f"{sweeps} sweeps of QR",
            passes=passes + 2 * sweeps,
            gram=None if previous.precision.rounding > FLOAT64.rounding else previous.gram,
        )

    def _is_done(self, solution: Solution, residuals: Host) -> bool:
        goal, values = self.problem.goal, solution.values
        # The product itself rounds by this much, and components below the noise need no axis.
        rounding = (
            goal.floor64
            * values[0]
            * np.maximum(values[: solution.n_components], solution.noise_levels)
        )
        enough = np.minimum(
            np.maximum(enough_residuals(solution, goal), rounding),
            np.maximum(tilt.allowed_residuals(solution, goal), rounding / 4),
        )
        is_small = residuals[: solution.n_components] <= enough
        return solution.excess <= 1 and solution.rank_is_clear and bool(is_small.all())


def _spectrum_outside(view: View, vectors: Array, rng: np.random.Generator) -> tuple[Host, Host]:
    """Roughly, by Lanczos on what the vectors leave, so that their own rounding stays out of it."""

    def times(basis: Array) -> Array:
        image, _ = view.product(_outside(view, vectors, basis), FLOAT64)
        return _outside(view, vectors, image)

    lanczos = Lanczos(view.backend, times, view.size, _PANEL, rng)
    for _ in range(_SHAPE_PASSES):
        if lanczos.dimension < view.size:
            lanczos.step()
    return quadrature(lanczos, lanczos.ritz())


def _outside(view: View, vectors: Array, columns: Array) -> Array:
    """Twice, since the first projection leaves its rounding along the vectors."""
    for _ in range(2):
        columns = columns - view.backend.matmul(vectors, view.backend.matmul(vectors.T, columns))
    return columns
