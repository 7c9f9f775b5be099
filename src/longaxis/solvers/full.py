"""D = QR, then R = UΣVᵀ. One pass, and as accurate as an SVD of D itself."""

from __future__ import annotations

from longaxis.matrix.matrix import Factor, Matrix
from longaxis.solvers.solution import Solution, Tail, conclude, stable_errors
from longaxis.solvers.step import Attempt, Stage, Step

_QR_FLOP = 4.0
"""Blocked QR does its 2nd² flops at about a quarter of the rate of a product."""


class Full(Step):
    names = ("full",)
    stage = Stage.LAST_RESORT

    def cost(self) -> float:
        p = self.problem
        return p.costs.fetch + 2 * _QR_FLOP * p.length * p.size**2 + 3 * p.eigen_cost(p.size)

    def memory(self) -> float:
        return self.problem.squares_bytes(10)

    def can_follow(self, previous: Attempt | None) -> bool:
        return True

    def read(self, matrix: Matrix) -> Factor:
        return matrix.factor()

    def solve(self, matrix: Matrix, previous: Solution | None, rival: Step | None) -> Solution:
        goal, (view, passes, triangle, digest) = self.problem.goal, self.read(matrix)
        _, values, vectors = view.backend.svd(triangle)
        count = goal.needed(values, view.columns.total)
        estimate, tail_error = stable_errors(view, goal, values, vectors, count)
        tail = Tail.of(values[count:] ** 2, tail_error)
        return conclude(view, goal, values, vectors, estimate, tail)._replace(
            solver="full", description="blocked QR and an SVD", passes=passes, digest=digest
        )
