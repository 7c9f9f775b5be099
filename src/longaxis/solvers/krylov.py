"""The leading eigenpairs of DᵀD by block Krylov from a random start.

It stops on residuals ‖DᵀDv − λv‖, since values converge long before their axes do.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import GRAM_ROUNDING, Goal, Noise
from longaxis.dtypes import EPS, NAMES, Array, Host
from longaxis.solvers.lanczos import Lanczos, Ritz
from longaxis.solvers.result import TYPICAL, Solution, Step, conclude
from longaxis.sources.source import Source

_FIRST_CHECK = 3
"""Before this step, a lone large value can hide behind a flat spectrum with small residuals."""
_LOOSEST = 1e-3
"""So can it under a loose `tol`, so residuals always fall to this share of their value."""
_NEAR, _FEW_STEPS = 100.0, 3
"""Residuals within this factor of their goal reach it in about this many steps."""
_MOST_STEPS = 2000


def largest_basis(count: int, width: int) -> int:
    return max(5 * count, 24 * width)


def solve(source: Source, goal: Goal, step: Step, previous: Solution | None) -> Solution:
    source.measure(step.dtype, lenient=True)
    solution = iterate(source, goal, step, lambda block: source.product(block, step.dtype)[0])
    solution.description = f"block Krylov in {NAMES[source.dtype]}"
    return solution


def iterate(
    source: Source,
    goal: Goal,
    step: Step,
    apply: Callable[[Array], Array],
    on_gram: float | None = None,
) -> Solution:
    """Iterate with `apply`, which multiplies by DᵀD through the data.

    If it uses a stored Gram matrix, `on_gram` is the share of the allowance left to residuals.
    """
    rng = np.random.default_rng(step.seed)
    lanczos = Lanczos(source.backend, apply, source.size, step.width, rng)
    steps, due, spectrum = 0, max(_FIRST_CHECK, step.first_check), (np.empty(0), np.empty(0))
    history: list[tuple[int, float]] = []
    count = goal.wanted if isinstance(goal.wanted, int) else 1
    while True:
        lanczos.step()
        steps += 1
        complete = lanczos.dimension == source.size
        crowded = lanczos.dimension >= largest_basis(count, lanczos.width)
        if not complete and not crowded and (steps < due or lanczos.dimension < 2 * count):
            continue
        ritz = lanczos.ritz()
        count = goal.needed(np.sqrt(ritz.squares), source.columns.total)
        spectrum = _quadrature(lanczos, ritz, spectrum)
        solution, distance, hopeless = _assess(
            source, goal, lanczos, ritz, spectrum, count, on_data=on_gram is None
        )
        if complete or (hopeless and on_gram is None):
            return solution
        if distance <= (on_gram or (1.0 if solution.accepted else 0.05)):
            if not _may_hide_repeats(solution, lanczos.width):
                return solution
            lanczos = Lanczos(source.backend, apply, source.size, count + 4, rng)
            due, history = steps + _FIRST_CHECK, []
            continue

        history.append((steps, distance / (on_gram or 0.7)))
        remaining = _steps_remaining(history)
        too_large = 16 * source.size * lanczos.dimension > source.backend.budget()
        # What is spent is spent. Forecasts run high, since convergence speeds up.
        is_dearer = min(remaining / 2, 2 * steps) > step.patience or steps > 2 * step.patience + 2
        # On a Gram matrix, a few tests of a basis this large cost as much as decomposing it whole.
        is_large = on_gram is not None and 3 * lanczos.dimension > source.size
        is_dearer |= is_large and remaining > _FEW_STEPS
        if is_dearer or steps > _MOST_STEPS or too_large:
            solution.gave_up = True
            return solution
        due = steps + max(1, round(min(0.7 * remaining, steps / 2)))
        if lanczos.dimension >= largest_basis(count, lanczos.width):
            lanczos.restart(ritz, 2 * count + 4 * lanczos.width)


def _assess(
    source: Source,
    goal: Goal,
    lanczos: Lanczos,
    ritz: Ritz,
    spectrum: tuple[Host, Host],
    count: int,
    *,
    on_data: bool,
) -> tuple[Solution, float, bool]:
    """The solution, its residuals over what would do, and whether rounding alone fails it."""
    known = min(count + 1, lanczos.dimension)
    squares, residuals = ritz.squares[:known], ritz.residuals[:known]
    vectors = lanczos.vectors(ritz, known)
    noise = source.noise(squares, vectors, source.dtype)
    assert noise is not None
    if on_data:
        # Each product was rounded in proportion to the size of its own basis vector's image.
        sizes = np.abs(np.diagonal(lanczos.projected)) @ ritz.coordinates[:, :known] ** 2
        own = noise.own + GRAM_ROUNDING * EPS[source.dtype] * sizes / 4
        noise = Noise(own * source.table.thin_rounding, noise.shared * source.table.thin_rounding)
    absolute = 2 * accuracy.eigh_rounding(lanczos.dimension) * squares[0]
    if known > count:
        # The directions not found lie between the next value and 0, with the worst rounding left.
        unseen = source.noise_elsewhere(vectors[:, :count], source.dtype)
        shared = np.append(noise.shared[:count], [max(noise.shared[count], unseen), unseen])
        noise = Noise(np.append(noise.own, 0.0), shared)
        squares, residuals = np.append(squares, 0.0), np.append(residuals, 0.0)
    errors = accuracy.squared_errors(squares, noise, absolute, spectrum)
    estimate = accuracy.from_squares(squares, errors, count, residuals)
    solution = conclude(source, goal, np.sqrt(ritz.squares[:known]), vectors, estimate, "")
    solution.tail = spectrum
    # What is left of the trace. On a Gram matrix, the rounding of the leading values cancels.
    rounding = GRAM_ROUNDING * EPS[source.dtype] * source.columns.total
    solution.tail_rounding = TYPICAL * (
        rounding if on_data else min(rounding, errors[-1] * (source.size - count))
    )
    if known == count and lanczos.dimension < source.size:
        return solution, math.inf, False

    values = solution.values[:count]
    enough = np.minimum(solution.allowed, _LOOSEST * values) * values
    needs = residuals[:count].copy()
    if known > count:
        # The next value must also be shown to stay below the last one.
        needs[-1] = max(needs[-1], squares[count] + residuals[count] - squares[count - 1])
    # Residuals far below the rounding mean nothing.
    unmet = needs > errors[:count] / 8
    distance = float((needs[unmet] / (enough[unmet] + errors[:count][unmet])).max(initial=0.0))
    unavoidable = accuracy.from_squares(squares, errors, count).error
    settled = bool((needs <= np.maximum(squares[:count] / 4, errors[:count])).all())
    hopeless = settled and bool((unavoidable > 1.5 * solution.allowed).any())
    return solution, distance, hopeless


def _may_hide_repeats(solution: Solution, width: int) -> bool:
    """A block finds at most `width` copies of a value, and misses the rest with small residuals."""
    run, count = width - 2, solution.count
    if count <= run:
        return False
    values, blur = solution.values[:count], 10 * solution.estimate.error
    first = np.arange(count - run + 1)
    tied = values[first] - values[first + run - 1] <= blur[first] + blur[first + run - 1]
    return bool((tied & (values[first] - values[-1] > solution.estimate.error[-1])).any())


def _steps_remaining(history: list[tuple[int, float]]) -> float:
    now, distance = history[-1]
    if len(history) < 2 or not distance < history[-2][1] < math.inf:
        return min(now / 2, _FEW_STEPS) if distance < _NEAR else now / 2
    then, was = history[-2]
    return math.log(max(distance, 1.0)) / math.log(was / distance) * (now - then)


def _quadrature(lanczos: Lanczos, ritz: Ritz, before: tuple[Host, Host]) -> tuple[Host, Host]:
    """The whole spectrum, roughly: a random start weighs each Ritz value by what it stands for."""
    if lanczos.restarted:
        # The start is no longer in the basis.
        return before
    weights = (ritz.coordinates[: lanczos.width] ** 2).sum(axis=0) * lanczos.size / lanczos.width
    spacing = -np.diff(ritz.squares, append=0.0)
    weights[
        np.logical_and.accumulate(ritz.residuals <= np.maximum(spacing, ritz.squares / 100))
    ] = 1
    return ritz.squares, weights
