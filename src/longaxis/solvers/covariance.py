"""DᵀD = VΣ²Vᵀ. One cheap pass, but an error in λ costs σ = √λ more the smaller it is."""

from __future__ import annotations

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import Goal
from longaxis.dtypes import NAMES, Array
from longaxis.solvers import krylov
from longaxis.solvers.result import TYPICAL, Solution, Step, conclude
from longaxis.sources.source import Source

_MARGIN = 0.01
"""Steps on a Gram matrix are cheap, so the iteration goes well past what the contract asks."""


def solve(source: Source, goal: Goal, step: Step, previous: Solution | None) -> Solution:
    gram = source.gram(step.dtype)
    if step.width:
        solution = krylov.iterate(
            source, goal, step, lambda block: source.backend.matmul(gram, block), on_gram=_MARGIN
        )
        if not solution.gave_up:
            solution.description = (
                f"Gram matrix in {NAMES[source.dtype]}, its leading eigenpairs only"
            )
            return solution
    return decompose(source, goal, gram, by_svd=step.method == "covariance_svd")


def decompose(source: Source, goal: Goal, gram: Array, *, by_svd: bool = False) -> Solution:
    if by_svd:
        _, squares, vectors = source.backend.svd(gram)
    else:
        squares, vectors = source.backend.eigh(gram)
    squares = np.maximum(squares, 0.0)
    values = np.sqrt(squares)
    noise = source.noise(squares, vectors, source.dtype)
    assert noise is not None
    absolute = accuracy.eigh_rounding(len(squares)) * squares[0]
    errors = accuracy.squared_errors(squares, noise, absolute)
    estimate = accuracy.from_squares(squares, errors, goal.needed(values, source.columns.total))
    solution = conclude(
        source, goal, values, vectors, estimate, f"Gram matrix in {NAMES[source.dtype]}"
    )
    solution.squared_errors = errors
    solution.tail_rounding = TYPICAL * float(np.add.reduce(errors[solution.count :]))
    return solution
