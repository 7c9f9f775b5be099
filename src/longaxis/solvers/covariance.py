"""DᵀD = VΣ²Vᵀ. One cheap pass, but an error in λ costs σ = √λ more the smaller it is."""

from __future__ import annotations

import math
from functools import cached_property
from typing import ClassVar

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import Goal
from longaxis.backends.arithmetic import Spectrum
from longaxis.dtypes import EPS64, F64
from longaxis.matrix.matrix import Gram, Matrix
from longaxis.precisions.floats import FLOAT32, FLOAT64
from longaxis.solvers import purification, tilt
from longaxis.solvers.iteration import ALWAYS_DIRECT, Forecast, iterate
from longaxis.solvers.solution import Solution, Tail, conclude
from longaxis.solvers.step import Problem, Stage, Step

_SLOWER = 2.0
"""Once one iteration has given up, the next is expected to take this much longer too."""
_LEAST_RISK, _RISK_OF_ALL = 0.1, 0.7
"""The chance that a rough precision fails for one component, and what all of them add to it.
Real data mostly has a few tiny last components, so the chance rises late."""
_SECOND_LOOK = 0.5
"""Finding all the eigenvectors tightens the estimate. It may cost this share of the next step."""
_SVD_ROUNDING = 64 * EPS64
"""LAPACK's SVD can leave null values this much higher than its eigensolver does."""


class Covariance(Step):
    names: ClassVar[tuple[str, ...]] = ("covariance_eigh",)
    stage = Stage.FIRST_TRY

    @classmethod
    def offers(cls, problem: Problem) -> list[Step]:
        return [cls(problem, precision) for precision in problem.gram_precisions]

    @classmethod
    def forced(cls, problem: Problem) -> list[Step]:
        """One pass, at least as fine as the type of the results."""
        own = FLOAT32 if problem.goal.dtype == FLOAT32.operand else FLOAT64
        fine = (p for p in problem.gram_precisions if p.rounding <= own.rounding)
        return [cls(problem, next(fine, FLOAT64))]

    def cost(self) -> float:
        return self.problem.gram_cost(self.precision) + min(self._eigen_costs)

    def memory(self) -> float:
        return self.problem.squares_bytes(5)

    def risk(self) -> float:
        p = self.problem
        is_wider = self.precision.accumulator.itemsize > p.goal.dtype.itemsize
        if is_wider or self.precision == p.gram_precisions[-1]:
            return 0.0
        if p.size <= ALWAYS_DIRECT and p.length > 4 * p.size:
            return 0.0
        # Even noise is ill-conditioned when it is nearly square.
        if p.n_components > p.size / 2 and p.length < 3 * p.size:
            return 1.0
        return _LEAST_RISK + _RISK_OF_ALL * (p.n_components / p.size) ** 2

    def read(self, matrix: Matrix) -> Gram:
        return matrix.gram(self.precision)

    def solve(self, matrix: Matrix, previous: Solution | None, rival: Step | None) -> Solution:
        gram = self.read(matrix)
        slowness = _SLOWER if previous and previous.gave_up else 1.0
        # If a rough matrix fails, the next step forms another. A float64 one is kept and refined.
        fallback = None if gram.precision.accumulator == F64 else rival
        solution = self._decompose(gram, slowness, fallback)
        return solution._replace(
            solver=self.names[0],
            description=f"Gram matrix in {gram.precision.name}{solution.description}",
            passes=gram.passes,
            precision=gram.precision,
            gram=gram,
            digest=gram.digest,
        )

    @cached_property
    def _eigen_costs(self) -> tuple[float, float, float]:
        """Of a direct solution, of block Krylov on the Gram matrix, and of its purification."""
        p = self.problem
        iterated = math.inf if p.size <= ALWAYS_DIRECT else Forecast.on_gram(p, self.precision).cost
        return p.eigen_cost(p.size, p.n_components), iterated, purification.cost(p)

    def _decompose(self, gram: Gram, slowness: float, fallback: Step | None) -> Solution:
        """`fallback` is the step that would read the data again, if this matrix is too rough."""
        assert gram.square is not None
        p, direct = self.problem, self._eigen_costs[0]

        def judged(solution: Solution) -> Solution:
            if fallback is None or not solution.accepted:
                return solution
            kept = tilt.survive_rounding(solution, p.goal, is_dither=gram.rounding.is_dither)
            return solution._replace(keeps_distances=kept)

        if leading := self._leading_pairs(gram, slowness, must_converge=fallback is None):
            return judged(leading._replace(description=", its leading eigenpairs only"))
        spectrum = gram.view.backend.spectrum(gram.square, p.n_components)
        size = len(spectrum.values)
        # Where most of the vectors are needed anyway, finding them in two goes would cost more.
        first = spectrum if fallback is None else _with_all_past_half(spectrum)
        solution = judged(from_spectrum(gram, p.goal, first))
        if fallback is None or not _may_pass_with_all_vectors(solution):
            return solution
        if p.eigen_cost(p.size) - direct > _SECOND_LOOK * fallback.cost():
            return solution
        vectors = spectrum.leading(size)
        return judged(from_spectrum(gram, p.goal, Spectrum(spectrum.values, lambda _: vectors)))

    def _leading_pairs(
        self, gram: Gram, slowness: float, *, must_converge: bool
    ) -> Solution | None:
        """None if finding every eigenvalue is the cheaper way."""
        assert gram.square is not None
        p, (direct, iterated, purified) = self.problem, self._eigen_costs
        if purified < min(direct, slowness * iterated):
            return purification.solve(gram, p, must_converge=must_converge)
        if slowness * iterated >= direct:
            return None
        # Products read the whole matrix, and float32 halves that at no loss to a rough one.
        short = gram._replace(
            square=gram.view.backend.astype(gram.square, gram.precision.accumulator)
        )
        forecast = Forecast.on_gram(p, self.precision)
        solution = iterate(short, p, forecast, direct, must_converge=must_converge)
        return None if solution.gave_up else solution


class CovarianceSvd(Covariance):
    """The SVD of the same matrix, for comparison. It is never the better choice."""

    names = ("covariance_svd",)

    @classmethod
    def offers(cls, problem: Problem) -> list[Step]:
        return []

    def memory(self) -> float:
        return self.problem.squares_bytes(8)

    def _decompose(self, gram: Gram, slowness: float, fallback: Step | None) -> Solution:
        assert gram.square is not None
        _, squares, vectors = gram.view.backend.svd(gram.square)
        spectrum = Spectrum(squares, lambda _: vectors)
        return from_spectrum(gram, self.problem.goal, spectrum, _SVD_ROUNDING)


def _with_all_past_half(spectrum: Spectrum) -> Spectrum:
    (values, leading), size = spectrum, len(spectrum.values)
    return Spectrum(values, lambda count: leading(size if 2 * count > size else count))


def _may_pass_with_all_vectors(solution: Solution) -> bool:
    """Whether only the estimate for the axes fails, which the other eigenvectors could lower.

    Without its vector, a direction is assumed to have the rounding of the largest columns.
    """
    if solution.accepted or solution.vectors.shape[1] == len(solution.values):
        return False
    return solution.tail_is_clear and bool((solution.estimate.error <= solution.allowed).all())


def from_spectrum(gram: Gram, goal: Goal, spectrum: Spectrum, rounding: float = 0.0) -> Solution:
    view, size = gram.view, len(spectrum.values)
    squares = np.maximum(spectrum.values, 0.0)
    values = np.sqrt(squares)
    count = goal.needed(values, view.columns.total)
    vectors = spectrum.leading(min(count + 1, size))
    absolute = (accuracy.eigh_rounding(size) + rounding) * squares[0]
    errors = accuracy.squared_errors(squares, gram.rounding.noise(squares, vectors), absolute)
    estimate = accuracy.from_squares(squares, errors, count)
    # The eigensolver keeps the trace, so the tail errs no more than the leading values do.
    tail_error = min(size - count, count + math.sqrt(size)) * absolute
    if count < size:
        tail_error += gram.rounding.outside(vectors[:, :count], float(squares[count:].sum()))
    solution = conclude(view, goal, values, vectors, estimate, Tail.of(squares[count:], tail_error))
    if solution.excess > 1 and absolute > errors[count - 1] / 2 and count < vectors.shape[1] < size:
        # The bound on the eigensolver's error is what fails, so measure that error instead. The
        # residuals show it, up to the rounding ε λ₁ with which they are computed.
        assert gram.square is not None
        backend, found = view.backend, vectors.shape[1]
        misfit = backend.matmul(gram.square, vectors) - vectors * backend.asarray(squares[:found])
        residuals = np.zeros(size)
        residuals[:found] = (
            np.sqrt(backend.to_host(backend.row_squares(misfit.T))) + EPS64 * squares[0]
        )
        errors[:found] -= absolute
        estimate = accuracy.from_squares(squares, errors, count, residuals)
        measured = conclude(view, goal, values, vectors, estimate, solution.tail)
        return measured if measured.accepted else solution
    return solution._replace(squared_errors=errors) if vectors.shape[1] == size else solution
