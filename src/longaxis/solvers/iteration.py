"""Block Krylov from a random start, on a Gram matrix that is formed or implicit.

It stops on residuals ‖DᵀDv − λv‖, since values converge long before their axes do.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import DERIVED_TOL, Goal, Noise
from longaxis.dtypes import Host
from longaxis.matrix.matrix import Gram
from longaxis.precisions.precision import Precision
from longaxis.solvers.lanczos import Lanczos, Ritz
from longaxis.solvers.solution import Solution, Tail, conclude
from longaxis.solvers.step import Problem

ALWAYS_DIRECT = 128
"""Up to this size no iteration repays its fixed costs."""
LOOSEST = 1e-3
"""Residuals always fall to this share of their value. Under a looser `tol`, a lone large value
could hide behind a flat spectrum."""
_FIRST_CHECK = 3
"""Before this step, such a value can hide at any `tol`."""
_MARGIN = 0.01
"""Steps on a formed matrix are cheap, so they go on to this share of what the contract allows."""
_NEAR, _FEW_STEPS = 100.0, 3
"""Residuals within this factor of their goal reach it in about this many steps."""
_MOST_STEPS = 2000


def largest_basis(count: int, panel: int) -> int:
    return max(5 * count, 24 * panel)


class Forecast(NamedTuple):
    """What an iteration is expected to take, if the variances fall as 1/i."""

    panel: int
    """The vectors that each step adds."""
    steps: float
    cost: float

    @classmethod
    def on_data(cls, problem: Problem, precision: Precision) -> Forecast:
        panel = _panel(problem.n_components, problem.costs.lanes)
        return cls._of(problem, panel, 1.0, problem.product_cost(panel, precision), passes=1)

    @classmethod
    def on_gram(cls, problem: Problem) -> Forecast:
        panel = _panel(problem.n_components, 16)
        product = problem.size**2 * (4 * panel + problem.rates.read / 2)
        return cls._of(problem, panel, _MARGIN, product, passes=0)

    @classmethod
    def _of(cls, p: Problem, panel: int, margin: float, product: float, passes: int) -> Forecast:
        # Chebyshev's rate for the gap across one panel. The factors were fitted to such spectra:
        # convergence beats that rate by a third, once the basis holds 1.5 times the components.
        tol, rate = (p.goal.tol + p.goal.floor) * margin, math.acosh(1 + 2 * panel / p.n_components)
        steps = (
            0.7 * math.log(1 / min(tol, LOOSEST)) / rate
            + 1.5 * p.n_components / panel
            + _FIRST_CHECK
        )
        basis = min(steps * panel, p.size)
        orthogonalising = 6 * p.size * basis * panel + 2 * p.rates.call
        cost = (steps + passes) * product + steps * orthogonalising + 2 * p.eigen_cost(basis)
        return cls(panel, steps, cost)


def _panel(count: int, lanes: int) -> int:
    """Wide panels take fewer passes, and narrow ones fewer vectors in all."""
    multiple = round(min(max(count / 2, 16), max(32, count / 8)) / 16)
    return lanes * multiple


def iterate(gram: Gram, problem: Problem, forecast: Forecast, budget: float) -> Solution:
    """It gives up once finishing would cost more than `budget`. `passes` counts its steps."""
    view, goal, is_formed = gram.view, problem.goal, gram.square is not None
    patience, rng = forecast.steps * budget / forecast.cost, np.random.default_rng(problem.seed)
    lanczos = Lanczos(view.backend, gram.times, view.size, forecast.panel, rng)
    # A check on a formed matrix costs several steps, so the first waits until it may pass.
    due = max(_FIRST_CHECK, int(forecast.steps) - 1 if is_formed else 0)
    steps, spectrum = 0, (np.empty(0), np.empty(0))
    history: list[tuple[int, float]] = []
    count = goal.wanted if isinstance(goal.wanted, int) else 1
    while True:
        lanczos.step()
        steps += 1
        complete = lanczos.dimension == view.size
        crowded = lanczos.dimension >= largest_basis(count, lanczos.panel)
        if not complete and not crowded and (steps < due or lanczos.dimension < 2 * count):
            continue
        ritz = lanczos.ritz()
        count = goal.needed(np.sqrt(ritz.squares), view.columns.total)
        spectrum = _quadrature(lanczos, ritz, spectrum)
        solution, distance, hopeless = _assess(gram, goal, lanczos, ritz, spectrum, count)
        solution = solution._replace(passes=steps)
        if complete or (hopeless and not is_formed):
            return solution
        if distance <= (_MARGIN if is_formed else 1.0 if solution.accepted else 0.05):
            if not _may_hide_repeats(solution, lanczos.panel):
                return solution
            lanczos = Lanczos(view.backend, gram.times, view.size, count + 4, rng)
            due, history = steps + _FIRST_CHECK, []
            continue

        history.append((steps, distance / (_MARGIN if is_formed else 0.7)))
        remaining = _steps_remaining(history)
        too_large = 16 * view.size * lanczos.dimension > problem.memory
        # Only the steps to come count, and forecasts of them run high as convergence speeds up.
        is_dearer = min(remaining / 2, 2 * steps) > patience or steps > 2 * patience + 2
        # A few checks of a basis this large cost as much as decomposing a formed matrix whole.
        is_dearer |= is_formed and 3 * lanczos.dimension > view.size and remaining > _FEW_STEPS
        if is_dearer or steps > _MOST_STEPS or too_large:
            return unconverged(solution)
        due = steps + max(1, round(min(0.7 * remaining, steps / 2)))
        if lanczos.dimension >= largest_basis(count, lanczos.panel):
            lanczos.restart(ritz, 2 * count + 4 * lanczos.panel)


def unconverged(solution: Solution) -> Solution:
    """A residual shows a true value nearby, but not that none lies above. Only the tail does."""
    values, (error, spill, sine) = solution.values[: solution.n_components], solution.estimate
    unseen = solution.tail.total + solution.tail.error
    doubtful = error > LOOSEST * values
    error = np.where(doubtful, np.maximum(error, np.sqrt(values**2 + unseen) - values), error)
    estimate = accuracy.Estimate(error, spill, np.where(doubtful, 1.0, sine))
    return solution._replace(estimate=estimate, gave_up=True)


def _assess(
    gram: Gram, goal: Goal, lanczos: Lanczos, ritz: Ritz, spectrum: tuple[Host, Host], count: int
) -> tuple[Solution, float, bool]:
    """The solution, its residuals over what would do, and whether rounding alone fails it."""
    view, rounding = gram.view, gram.rounding
    known = min(count + 1, lanczos.dimension)
    squares, residuals = ritz.squares[:known], ritz.residuals[:known]
    vectors = lanczos.vectors(ritz, known)
    noise = rounding.noise(squares, vectors)
    absolute = 2 * accuracy.eigh_rounding(lanczos.dimension) * squares[0]
    left_over = max(0.0, view.columns.total - float(squares[:count].sum()))
    # What the leading values leave of the trace. In a formed matrix, their rounding cancels.
    tail_error = rounding.outside(vectors[:, :count], left_over) + count * absolute
    if gram.square is None:
        # Each product was rounded in proportion to the size of its own basis vector's image.
        sizes = np.abs(np.diagonal(lanczos.projected)) @ ritz.coordinates[:, :known] ** 2
        longer = view.data.table.thin_rounding
        noise = Noise((noise.own + rounding.relative * sizes / 4) * longer, noise.shared * longer)
        tail_error += rounding.relative * longer * view.columns.total
    if known > count:
        # The directions not found lie between the next value and 0, with the worst rounding left.
        unseen = rounding.elsewhere(vectors[:, :count])
        shared = np.append(noise.shared[:count], [max(noise.shared[count], unseen), unseen])
        noise = Noise(np.append(noise.own, 0.0), shared)
        squares, residuals = np.append(squares, 0.0), np.append(residuals, 0.0)
    errors = accuracy.squared_errors(squares, noise, absolute, spectrum)
    estimate = accuracy.from_squares(squares, errors, count, residuals)
    tail = rough_tail(spectrum, count, squares[count - 1], left_over, tail_error)
    tail = tail if count < view.size else Tail.of(np.empty(0), 0.0)
    solution = conclude(view, goal, np.sqrt(ritz.squares[:known]), vectors, estimate, tail)
    if known == count and lanczos.dimension < view.size:
        return solution, math.inf, False

    enough = enough_residuals(solution, goal)
    needs = residuals[:count].copy()
    if known > count:
        # The next value must also be shown to stay below the last one.
        needs[-1] = max(needs[-1], squares[count] + residuals[count] - squares[count - 1])
    # Residuals far below the rounding mean nothing.
    unmet = needs > errors[:count] / 8
    distance = float((needs[unmet] / (enough[unmet] + errors[:count][unmet])).max(initial=0.0))
    unavoidable = accuracy.from_squares(squares, errors, count).error
    settled = bool((needs <= np.maximum(squares[:count] / 4, errors[:count])).all())
    hopeless = bool((unavoidable > 1.5 * solution.allowed).any()) or not solution.tail_is_clear
    return solution, distance, settled and hopeless


def enough_residuals(solution: Solution, goal: Goal) -> Host:
    """A residual r tilts its axis so that r / σ of the component leaks into the tail."""
    values = solution.values[: solution.n_components]
    leak = max(DERIVED_TOL, goal.tol) / 8 * math.sqrt(solution.tail.total) + solution.tail_noise
    most = np.minimum(solution.allowed, LOOSEST * values)
    return (most if goal.tail_tol >= 1 else np.minimum(most, leak)) * values


def rough_tail(
    spectrum: tuple[Host, Host], count: int, last: float, total: float, error: float
) -> Tail:
    """A tail with the given sum, and the shape of a quadrature beyond its first `count` values."""
    squares = np.minimum(spectrum[0][count:], min(total, last))
    multiplicities = spectrum[1][count:].copy()
    # Values that have converged stand for themselves. The others make up the rest of the sum.
    rough = multiplicities != 1
    exact, guessed = squares[~rough].sum(), squares[rough] @ multiplicities[rough]
    if guessed > 0 and exact < total:
        multiplicities[rough] *= (total - exact) / guessed
    elif exact + guessed > 0:
        squares = squares * (total / (exact + guessed))
    else:
        return Tail.of(np.array([total]), error)
    return Tail(squares, multiplicities, error)


def _may_hide_repeats(solution: Solution, panel: int) -> bool:
    """A panel finds at most that many copies of a value, and misses the rest without a sign."""
    run, count = panel - 2, solution.n_components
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
    weights = (ritz.coordinates[: lanczos.panel] ** 2).sum(axis=0) * lanczos.size / lanczos.panel
    spacing = -np.diff(ritz.squares, append=0.0)
    converged = ritz.residuals <= np.maximum(spacing, ritz.squares / 100)
    weights[np.logical_and.accumulate(converged)] = 1
    return ritz.squares, weights
