"""A few components to SVD accuracy, without any matrix of the source's full size.

Each sweep takes the SVD of D on the span of the vectors, their residuals and their predecessors,
as LOBPCG does, but through a QR of D times that basis, so that nothing is squared.
"""

from __future__ import annotations

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import GRAM_ROUNDING, Goal
from longaxis.dtypes import EPS64, F64
from longaxis.solvers.factor import orthonormalise, random_block
from longaxis.solvers.result import TYPICAL, Solution, Step, conclude, stable_estimate
from longaxis.sources.source import Source

SPARE = 8
"""Random vectors beside the start, to find any component that its rounding had hidden."""
FEWEST_SWEEPS = 3
_MOST_SWEEPS = 300


def solve(source: Source, goal: Goal, step: Step, previous: Solution | None) -> Solution:
    assert previous is not None
    backend, xp = source.backend, source.backend.xp
    rng = np.random.default_rng(step.seed + 1)
    source.measure(F64)
    source.supersede_gram(None)
    vectors = previous.vectors[:, : previous.count]
    additions = random_block(backend, rng, source.size, SPARE)
    sweeps = 0
    while True:
        sweeps += 1
        complete = vectors.shape[1] + additions.shape[1] >= source.size
        if complete:
            basis = xp.eye(source.size, dtype=xp.float64, device=backend.device)
        else:
            basis = xp.concat([vectors, orthonormalise(backend, additions, rng, vectors)], axis=1)
        _, values, turn = backend.svd(source.triangle_in(basis))
        count = goal.needed(values, source.columns.total)
        values = values[: count + SPARE]
        before, vectors = vectors, backend.matmul(basis, turn[:, : len(values)])

        # Within the span the SVD is already right, and the product has only rounding to add.
        image, _ = source.product(vectors, F64)
        for _ in range(2):
            image = image - backend.matmul(vectors, backend.matmul(vectors.T, image))
        residuals = np.sqrt(backend.to_host(backend.column_squares(image)))
        known = slice(0, count + 1)
        squares = values[known] ** 2
        estimate = stable_estimate(source, goal, values, vectors, count).plus(
            accuracy.from_squares(squares, np.zeros_like(squares), count, residuals[known])
        )
        solution = conclude(source, goal, values, vectors, estimate, f"{sweeps} sweeps of QR")
        solution.tail = previous.tail
        solution.tail_rounding = TYPICAL * GRAM_ROUNDING * EPS64 * source.columns.total
        if complete or (solution.accepted and sweeps >= FEWEST_SWEEPS):
            return solution
        if sweeps >= min(step.patience, _MOST_SWEEPS):
            solution.gave_up = True
            return solution
        directions = image / backend.asarray(np.where(residuals > 0, residuals, 1.0))
        additions = xp.concat([directions, before], axis=1)
