"""DᵀD = VΣ²Vᵀ. One cheap pass, but an error in λ costs σ = √λ more the smaller it is."""

from __future__ import annotations

import math
from functools import cached_property
from typing import ClassVar

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import Goal
from longaxis.backends.base import Spectrum
from longaxis.dtypes import EPS64, F64
from longaxis.matrix.matrix import Gram, Matrix
from longaxis.precisions.floats import FLOAT32, FLOAT64
from longaxis.solvers import distances, purification
from longaxis.solvers.iteration import ALWAYS_DIRECT, Forecast, iterate
from longaxis.solvers.solution import Solution, Tail, conclude
from longaxis.solvers.step import Problem, Stage, Step

_SLOWER = 2.0
"""Once one iteration has given up, the next is expected to take this much longer too."""
_LEAST_RISK, _RISK_OF_ALL = 0.1, 0.7
"""The chance that a rough precision fails for one component, and what all of them add to it.
Real data mostly has a few tiny last components, so the chance rises late."""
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
        # A rough matrix is dropped if it fails. A float64 one is the start of a repair.
        solution = self._decompose(
            gram, slowness, rival is None or gram.precision.accumulator == F64
        )
        if rival is not None and gram.precision.accumulator != F64 and solution.accepted:
            is_dither = gram.rounding.is_dither
            kept = distances.survive_rounding(solution, self.problem.goal, is_dither=is_dither)
            solution = solution._replace(keeps_distances=kept)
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

    def _decompose(self, gram: Gram, slowness: float, is_kept: bool) -> Solution:
        assert gram.square is not None
        p, (direct, iterated, purified) = self.problem, self._eigen_costs
        if purified < min(direct, slowness * iterated):
            solution = purification.solve(gram, p, must_converge=is_kept)
            if solution is not None:
                return solution._replace(description=", its leading eigenpairs only")
        elif slowness * iterated < direct:
            # Products read the whole matrix, and float32 halves that at no loss to a rough one.
            short = gram._replace(
                square=gram.view.backend.astype(gram.square, gram.precision.accumulator)
            )
            solution = iterate(
                short, p, Forecast.on_gram(p, self.precision), direct, must_converge=is_kept
            )
            if not solution.gave_up:
                return solution._replace(description=", its leading eigenpairs only")
        return from_spectrum(gram, p.goal, gram.view.backend.spectrum(gram.square, p.n_components))


class CovarianceSvd(Covariance):
    """The SVD of the same matrix, for comparison. It is never the better choice."""

    names = ("covariance_svd",)

    @classmethod
    def offers(cls, problem: Problem) -> list[Step]:
        return []

    def memory(self) -> float:
        return self.problem.squares_bytes(8)

    def _decompose(self, gram: Gram, slowness: float, is_kept: bool) -> Solution:
        assert gram.square is not None
        _, squares, vectors = gram.view.backend.svd(gram.square)
        spectrum = Spectrum(squares, lambda _: vectors)
        return from_spectrum(gram, self.problem.goal, spectrum, _SVD_ROUNDING)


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
        # The eigensolver's worst case is what fails. Its true error shows in the residuals, up
        # to the one rounding of λ₁ with which they are computed.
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
