"""The leading eigenpairs of DᵀD, from products with the data alone: one pass a step."""

from __future__ import annotations

import math

from longaxis.matrix.matrix import Matrix
from longaxis.precisions.floats import FLOAT64
from longaxis.solvers.iteration import Forecast, iterate, largest_basis, wants_few
from longaxis.solvers.solution import Solution
from longaxis.solvers.step import Attempt, Problem, Stage, Step
from longaxis.solvers.subspace import Subspace
from longaxis.tables.table import Costs

_RISK = 0.2
"""The chance that it gives up, so that both it and a direct method must be paid for."""


class Krylov(Step):
    names = ("randomized", "arpack")
    stage = Stage.FIRST_TRY
    is_direct = False

    @classmethod
    def offers(cls, problem: Problem) -> list[Step]:
        if not wants_few(problem):
            return []
        return [cls(problem, precision) for precision in problem.thin_precisions or (FLOAT64,)]

    @classmethod
    def forced(cls, problem: Problem) -> list[Step]:
        """Priced as dense data in memory, so that every container takes the same steps."""
        dense = problem._replace(costs=Costs.dense(problem.length, problem.size, problem.rates))
        precisions = problem.thin_precisions or (FLOAT64,)
        return [*(cls(dense, precision) for precision in precisions), Subspace(problem)]

    def cost(self) -> float:
        return Forecast.on_data(self.problem, self.precision).cost

    def memory(self) -> float:
        p, panel = self.problem, Forecast.on_data(self.problem, self.precision).panel
        return 8.0 * p.size * 3 * min(p.size, largest_basis(p.n_components, panel))

    def risk(self) -> float:
        return _RISK

    def can_follow(self, previous: Attempt | None) -> bool:
        return previous is None or (not previous.gave_up and self._is_fine_enough_after(previous))

    def solve(self, matrix: Matrix, previous: Solution | None, rival: Step | None) -> Solution:
        gram = matrix.implicit_gram(self.precision)
        forecast = Forecast.on_data(self.problem, self.precision)
        budget = rival.cost() if rival else math.inf
        solution = iterate(gram, self.problem, forecast, budget, must_converge=False)
        return solution._replace(
            solver="randomized",
            description=f"block Krylov in {gram.precision.name}",
            passes=gram.passes + solution.passes,
            precision=gram.precision,
        )
