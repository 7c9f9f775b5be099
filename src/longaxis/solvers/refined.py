"""H = (DV)ᵀ(DV), for the eigenvectors V of an earlier Gram matrix; H = RᵀR; R = UΣYᵀ.

The columns of DV are nearly orthogonal and each has its own size, so rounding in H is relative
to those sizes and no longer to σ₁. This is the second step of CholeskyQR2, in the eigenbasis.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from longaxis import accuracy
from longaxis.backends.arithmetic import Spectrum
from longaxis.backends.factorisations import graded_factor
from longaxis.dtypes import Array
from longaxis.matrix.matrix import Matrix
from longaxis.matrix.rounding import Rounding
from longaxis.precisions.floats import FLOAT64
from longaxis.solvers.covariance import Covariance, from_spectrum
from longaxis.solvers.full import Full
from longaxis.solvers.solution import Solution, Tail, conclude
from longaxis.solvers.step import Attempt, Problem, Stage, Step

_STABLE = 0.5
"""The share of the float64 floor that the product DV and the small SVD are taken to use."""


class Refined(Step):
    names = ("refined",)
    stage = Stage.REPAIR

    @classmethod
    def offers(cls, problem: Problem) -> list[Step]:
        # Each gains about eight digits of the condition number, so a third would add nothing.
        return [cls(problem), cls(problem)] if problem.gram_precisions else []

    @classmethod
    def forced(cls, problem: Problem) -> list[Step]:
        first = Covariance(problem, (FLOAT64, *problem.gram_precisions)[-1])
        return [first, cls(problem), cls(problem), Full(problem)]

    def cost(self) -> float:
        # DV takes twice the flops of a Gram matrix, and the SVD three eigendecompositions.
        p = self.problem
        return p.costs.fetch + 3 * p.costs.gram + 4 * p.eigen_cost(p.size)

    def memory(self) -> float:
        return self.problem.squares_bytes(10)

    def can_follow(self, previous: Attempt | None) -> bool:
        return previous is not None

    def solve(self, matrix: Matrix, previous: Solution | None, rival: Step | None) -> Solution:
        assert previous is not None
        goal, (start, passes) = self.problem.goal, self._with_all_vectors(matrix, previous)
        assert start.squared_errors is not None
        view, backend, trusted = start.view, start.view.backend, _trusted(start, goal.tol)
        rotated = _rotated_gram(start, trusted)

        factor, factor_rounding = graded_factor(backend, rotated)
        _, values, turn = backend.svd(factor)
        vectors, squares = backend.matmul(start.vectors, turn), values**2
        # Rounding leaves the vectors not quite orthogonal, which would put ε σ₁ into every row's
        # residual. The small ones are the more accurate, so project them out of the larger ones.
        below = backend.asarray(np.tri(len(values), k=-1))
        leaning = backend.matmul(vectors.T, vectors) * below
        vectors = vectors - backend.matmul(vectors, leaning)

        diagonal = np.maximum(backend.diagonal(rotated), 0.0)
        entry_errors = (FLOAT64.rounding + factor_rounding) * diagonal
        entry_errors[:trusted] += start.squared_errors[:trusted]
        noise = Rounding(backend, FLOAT64.rounding, entry_errors).noise(squares, turn)
        if view.inherited is not None:
            noise = noise.plus(view.inherited.noise(squares, vectors))
        errors = accuracy.squared_errors(squares, noise)
        count = goal.needed(values, view.columns.total)
        estimate = accuracy.from_squares(squares, errors, count).plus(
            accuracy.from_perturbation(values, _STABLE * goal.floor64 * values[0], count)
        )
        tail = Tail.of(squares[count:], float((noise.own + noise.shared)[count:].sum()))
        above_floor = np.maximum(errors - (goal.floor64 * values[0]) ** 2, 0.0)
        relative = np.divide(above_floor, squares, out=np.zeros_like(squares), where=squares > 0)
        whole = (vectors * backend.asarray(values)).T
        return conclude(view, goal, values, vectors, estimate, tail)._replace(
            solver=self.names[0],
            is_refined=True,
            description=f"refinement of {view.size - trusted} of {view.size} directions",
            passes=passes + 1,
            squared_errors=errors,
            digest=partial(view.digest_of, whole, float(relative.max())),
        )

    def _with_all_vectors(self, matrix: Matrix, previous: Solution) -> tuple[Solution, int]:
        """An eigenbasis of a float64 Gram matrix, and the passes that it took."""
        is_fine = not self._is_finer_than(previous)
        if is_fine and previous.squared_errors is not None:
            return previous, 0
        gram = previous.gram if is_fine and previous.gram else matrix.gram(FLOAT64)
        assert gram.square is not None
        squares, vectors = gram.view.backend.eigh(gram.square)
        solution = from_spectrum(gram, self.problem.goal, Spectrum(squares, lambda _: vectors))
        return solution, 0 if gram is previous.gram else gram.passes


def _trusted(start: Solution, tol: float) -> int:
    """How many leading directions are accurate already, and can be left out of the next pass."""
    # The factor 4 leaves room for their errors, which the new estimate counts again.
    is_rough = start.estimate.worst > min(tol, 1 / 64) * start.values[: start.n_components] / 4
    trusted = int(np.argmax(is_rough)) if is_rough.any() else 0
    # Coupling the rest to the trusted ones takes a second product, which must pay for itself.
    return trusted if 2 * trusted >= start.view.size else 0


def _rotated_gram(start: Solution, trusted: int) -> Array:
    view, basis = start.view, start.vectors
    backend, xp = view.backend, view.backend.xp
    if trusted == 0:
        return view.gram_in(basis)
    image, trailing = view.product(basis[:, trusted:], FLOAT64)
    coupling = backend.matmul(basis[:, :trusted].T, image)
    leading = backend.asarray(np.diag(start.values[:trusted] ** 2))
    upper, lower = xp.concat([leading, coupling], axis=1), xp.concat([coupling.T, trailing], axis=1)
    return xp.concat([upper, lower])
