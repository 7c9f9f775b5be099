"""D = QR, then R = UΣVᵀ. One pass, and as accurate as an SVD of D itself."""

from __future__ import annotations

from longaxis.accuracy import Goal
from longaxis.solvers.result import Solution, Step, conclude, stable_estimate
from longaxis.sources.source import Source


def solve(source: Source, goal: Goal, step: Step, previous: Solution | None) -> Solution:
    _, values, vectors = source.backend.svd(source.triangle())
    count = goal.needed(values, source.columns.total)
    estimate = stable_estimate(source, goal, values, vectors, count)
    return conclude(source, goal, values, vectors, estimate, "blocked QR and an SVD")
