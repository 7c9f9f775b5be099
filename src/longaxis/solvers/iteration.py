"""Block Krylov from a random start, on DᵀD as a matrix (formed) or as passes over the data.

Each step multiplies a panel, which is a few vectors, and adds the result to a basis. The iteration
stops on the residuals ‖DᵀDv − λv‖, since eigenvalues converge long before their axes do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from longaxis import accuracy
from longaxis.accuracy import DERIVED_TOL, Goal
from longaxis.dtypes import F32, TINY, Array, Host
from longaxis.matrix.matrix import Gram
from longaxis.precisions.floats import FLOAT32
from longaxis.precisions.precision import Precision
from longaxis.solvers import tilt
from longaxis.solvers.lanczos import Lanczos, Ritz
from longaxis.solvers.quadrature import quadrature
from longaxis.solvers.solution import Solution, Tail, conclude
from longaxis.solvers.step import Problem

ALWAYS_DIRECT = 128
"""Up to this size no iteration repays its fixed costs."""
LOOSEST = 1e-3
"""Residuals must fall to this share of their eigenvalue, whatever `tol` is. Otherwise the iteration
could settle on many similar eigenvalues before it has found a single larger one."""
_FIRST_CHECK = 3
"""Before this step, such an eigenvalue can be missed however small the residuals are."""
MARGIN = 0.1
"""Steps on a formed matrix are cheap, so they go on to this share of what the contract allows."""
_NEAR, _FEW_STEPS = 100.0, 3
"""Residuals within this factor of their goal reach it in about this many steps."""
_MOST_STEPS = 2000
_BEYOND_HOPE = 1.15
"""Rounding is hopeless at this multiple of the allowed error, which can still grow a little."""
_OVERSTATED = 64
"""The estimate of a product's rounding is about this many times the usual one."""


def wants_few(problem: Problem) -> bool:
    """Whether so few components of so large a matrix are wanted that an iteration may be faster."""
    return problem.size > ALWAYS_DIRECT and 4 * problem.n_components <= problem.size


def largest_basis(count: int, panel: int) -> int:
    return max(5 * count, 24 * panel)


class Forecast(NamedTuple):
    """What an iteration is expected to take, if the variances fall a little slower than 1/i."""

    cost: float
    panel: int
    """The vectors that each step adds."""
    steps: float

    @classmethod
    def on_data(cls, problem: Problem, precision: Precision) -> Forecast:
        product = partial(problem.product_cost, precision=precision)
        return cls._best(problem, 1.0, product, problem.costs.lanes)

    @classmethod
    def on_gram(cls, problem: Problem, precision: Precision) -> Forecast:
        entries, rates = problem.size**2 * precision.accumulator.itemsize / 8, problem.rates
        return cls._best(problem, MARGIN, lambda p: entries * (2 * p * rates.thin + rates.read), 16)

    @classmethod
    def _best(
        cls, p: Problem, margin: float, product: Callable[[int], float], least: int
    ) -> Forecast:
        """Wide panels take fewer passes, and narrow ones fewer vectors in all."""
        count, options = p.n_components, []
        digits = math.log(1 / min((p.goal.tol + p.goal.floor) * margin, LOOSEST))
        for panel in (least, 2 * least, 4 * least, 8 * least, 16 * least):
            # Chebyshev's rate for the gap across one panel, once the basis holds twice as many
            # vectors as components. The factors fit the steps of ten real and generated inputs.
            rate = math.acosh(1 + 1.2 * max(panel / count, 0.25))
            steps = 0.7 * digits / rate + 2 * count / panel + 1
            basis = min(steps * panel, p.size)
            # Each panel meets half of the final basis on average, and its neighbours many times.
            orthogonalising = 6 * p.size * (basis / 2 + 8 * panel) * (panel + 8) * p.rates.thin
            step = product(panel) + orthogonalising + 2 * p.rates.call
            checks = p.eigen_cost(basis) + 2 * p.eigen_cost(basis, count)
            options.append(cls(steps * step + product(panel) + checks, panel, steps))
        return min(options)


class _Target(NamedTuple):
    """What the residuals must reach, from the latest full assessment."""

    enough: Host
    """Residuals that meet the contract."""
    rounding: Host
    for_distances: Host | float = math.inf
    """See `tilt.allowed_residuals`."""

    def distance(self, ritz: Ritz) -> float:
        """The largest ratio of a residual to its target. At 1 or less, all have reached it."""
        count = len(self.enough)
        needs = _needs(ritz, count)
        # Residuals far below the rounding mean nothing.
        unmet = needs > self.rounding / 8
        contract = (needs[unmet] / (self.enough + self.rounding)[unmet]).max(initial=0.0)
        # T² gains until the residuals reach the true rounding, which is far below its estimate.
        tilt = ritz.residuals[:count] / (self.for_distances + self.rounding / _OVERSTATED + TINY)
        return float(max(contract, tilt.max()))


def iterate(
    gram: Gram, problem: Problem, forecast: Forecast, budget: float, *, must_converge: bool
) -> Solution:
    """It gives up once finishing would cost more than `budget`. `passes` counts its steps.

    Unless it `must_converge`, it also stops as soon as rounding alone is seen to fail it.
    """
    view, goal, is_formed = gram.view, problem.goal, gram.square is not None
    patience, rng = forecast.steps * budget / forecast.cost, np.random.default_rng(problem.seed)
    lanczos = Lanczos(view.backend, gram.times, view.size, forecast.panel, rng)
    steps, due, aim = 0, _FIRST_CHECK, MARGIN if is_formed else 1.0
    target: _Target | None = None
    spectrum, history = (np.empty(0), np.empty(0)), list[tuple[int, float]]()
    count = goal.wanted if isinstance(goal.wanted, int) else 1
    while True:
        lanczos.step()
        steps += 1
        complete = lanczos.dimension == view.size
        crowded = lanczos.dimension >= largest_basis(count, lanczos.panel)
        if not complete and not crowded and (steps < due or lanczos.dimension < 2 * count):
            continue
        # Most checks need only the residuals, which are far cheaper than an assessment.
        ritz = lanczos.ritz(count + 1 if isinstance(goal.wanted, int) and not crowded else None)
        count = goal.needed(np.sqrt(ritz.squares), view.columns.total)
        if target is None or len(target.enough) != count:
            target = None
            enough = (goal.tol * ritz.squares + goal.floor * ritz.squares[0])[:count]
            distance = _Target(enough, 0 * enough).distance(ritz)
        else:
            distance = target.distance(ritz)
        remaining = _steps_remaining([*history, (steps, distance / aim)])
        # Only the steps to come count, and forecasts of them run high as convergence speeds up.
        gives_up = min(remaining / 2, 2 * steps) > patience or steps > min(
            2 * patience + 2, _MOST_STEPS
        )
        # A few checks of a basis this large cost as much as decomposing a formed matrix whole.
        gives_up |= is_formed and 3 * lanczos.dimension > view.size and remaining > _FEW_STEPS
        gives_up |= 16 * view.size * lanczos.dimension > problem.memory
        is_new = target is None and bool((_needs(ritz, count) <= ritz.squares[:count] / 4).all())
        if complete or crowded or gives_up or is_new or distance <= aim:
            if ritz.coordinates.shape[1] < lanczos.dimension and not lanczos.restarted:
                ritz = lanczos.ritz()
            # After a restart, the random start is no longer in the basis.
            spectrum = spectrum if lanczos.restarted else quadrature(lanczos, ritz)
            known = min(count + 1, lanczos.dimension)
            sizes = np.abs(np.diagonal(lanczos.projected)) @ ritz.coordinates[:, :known] ** 2
            vectors = lanczos.vectors(ritz, known)
            solution, target, hopeless = assess(gram, goal, ritz, vectors, spectrum, count, sizes)
            solution, distance = solution._replace(passes=steps), target.distance(ritz)
            if complete or (hopeless and not must_converge):
                return solution
            has_next = count < lanczos.dimension
            if has_next and distance <= (aim if solution.accepted else min(aim, 0.05)):
                if not _may_hide_repeats(solution, lanczos.panel):
                    return solution
                lanczos = Lanczos(view.backend, gram.times, view.size, count + 4, rng)
                due, history = steps + _FIRST_CHECK, []
                continue
            if gives_up:
                return unconverged(solution)
        history.append((steps, distance / aim))
        due = steps + max(1, round(min(0.6 * remaining, steps / 2)))
        if lanczos.dimension >= largest_basis(count, lanczos.panel):
            lanczos.restart(ritz, 2 * count + 4 * lanczos.panel)


def _needs(ritz: Ritz, count: int) -> Host:
    """The residuals, the last one raised to cover how far the next eigenvalue may lie above it."""
    needs, squares = ritz.residuals[:count].copy(), ritz.squares
    if count < len(squares):
        needs[-1] = max(needs[-1], squares[count] + ritz.residuals[count] - squares[count - 1])
    return needs


def unconverged(solution: Solution) -> Solution:
    """Widen the errors of an iteration that gave up. A residual shows that a true eigenvalue is
    near, but a larger one may have been missed, and only the sum of the tail limits that one."""
    values, (error, spill, sine) = solution.values[: solution.n_components], solution.estimate
    unseen = solution.tail.total + solution.tail.error
    is_loose = error > LOOSEST * values
    error = np.where(is_loose, np.maximum(error, np.sqrt(values**2 + unseen) - values), error)
    estimate = accuracy.Estimate(error, spill, np.where(is_loose, 1.0, sine))
    return solution._replace(estimate=estimate, gave_up=True)


def assess(
    gram: Gram,
    goal: Goal,
    ritz: Ritz,
    vectors: Array,
    spectrum: tuple[Host, Host],
    count: int,
    sizes: Host | None = None,
) -> tuple[Solution, _Target, bool]:
    """The solution, what its residuals must reach, and whether rounding alone fails it.

    `vectors` has one more than `count`, where there is one. Unless the products were with a float64
    matrix, `sizes` says how large those were that make up each vector's image.
    """
    view, rounding, known = gram.view, gram.rounding, vectors.shape[1]
    squares, residuals = ritz.squares[:known], ritz.residuals[:known]
    noise = rounding.noise(squares, vectors)
    absolute = 2 * accuracy.eigh_rounding(len(ritz.squares)) * squares[0]
    left_over = max(0.0, view.columns.total - float(squares[:count].sum()))
    # What the leading values leave of the trace. In a formed matrix, their rounding cancels.
    tail_error = rounding.outside(vectors[:, :count], left_over) + count * absolute
    if sizes is not None and (gram.square is None or gram.precision.accumulator == F32):
        # Each product was rounded in proportion to the size of its own basis vector's image.
        relative = rounding.relative if gram.square is None else FLOAT32.rounding
        longer = view.data.table.thin_rounding if gram.square is None else 1.0
        own = noise.own + relative * sizes / 4
        noise = noise._replace(own=own * longer, shared=noise.shared * longer)
        tail_error += relative * longer * view.columns.total
    if known > count:
        # The directions not found lie between the next value and 0, with the worst rounding left.
        unseen = rounding.elsewhere(vectors[:, :count])
        shared = np.append(noise.shared[:count], [max(noise.shared[count], unseen), unseen])
        noise = noise._replace(own=np.append(noise.own, 0.0), shared=shared)
        squares, residuals = np.append(squares, 0.0), np.append(residuals, 0.0)
    errors = accuracy.squared_errors(squares, noise, absolute, spectrum)
    estimate = accuracy.from_squares(squares, errors, count, residuals)
    tail = rough_tail(spectrum, count, squares[count - 1], left_over, tail_error)
    tail = tail if count < view.size else Tail.of(np.empty(0), 0.0)
    solution = conclude(view, goal, np.sqrt(ritz.squares[:known]), vectors, estimate, tail)
    unavoidable = accuracy.from_squares(squares, errors, count)
    is_rough = (unavoidable.worst > _BEYOND_HOPE * solution.allowed).any()
    settled = (_needs(ritz, count) <= np.maximum(squares[:count] / 4, errors[:count])).all()
    hopeless = settled and known > count and (is_rough or not solution.tail_is_clear)
    for_distances = tilt.allowed_residuals(solution, goal)
    target = _Target(enough_residuals(solution, goal), errors[:count], for_distances)
    return solution, target, bool(hopeless)


def enough_residuals(solution: Solution, goal: Goal) -> Host:
    """A residual r tilts its axis so that r / σ of the component leaks into the tail."""
    values = solution.values[: solution.n_components]
    leak = max(DERIVED_TOL, goal.tol) / 8 * math.sqrt(solution.tail.total) + solution.tail_noise
    most = np.minimum(solution.allowed, LOOSEST * values)
    return (most if goal.tail_tol >= 1 else np.minimum(most, leak)) * values


def rough_tail(
    spectrum: tuple[Host, Host], count: int, last: float, total: float, error: float
) -> Tail:
    """A tail with the given sum, shaped like the approximate `spectrum` past its first `count`."""
    squares = np.minimum(spectrum[0][count:], min(total, last))
    multiplicities = spectrum[1][count:].copy()
    # Values that have converged stand for themselves. The others make up the rest of the sum.
    rough = multiplicities != 1
    exact, estimated = squares[~rough].sum(), squares[rough] @ multiplicities[rough]
    if estimated > 0 and exact < total:
        multiplicities[rough] *= (total - exact) / estimated
    elif exact + estimated > 0:
        squares = squares * (total / (exact + estimated))
    else:
        return Tail.of(np.array([total]), error)
    return Tail(squares, multiplicities, error)


def _may_hide_repeats(solution: Solution, panel: int) -> bool:
    """A panel of p vectors finds at most p copies of an eigenvalue, and misses others silently."""
    run, count = panel - 2, solution.n_components
    if count <= run:
        return False
    values, blur = solution.values[:count], 10 * solution.estimate.error
    first = np.arange(count - run + 1)
    tied = values[first] - values[first + run - 1] <= blur[first] + blur[first + run - 1]
    return bool((tied & (values[first] - values[-1] > solution.estimate.error[-1])).any())


def _steps_remaining(history: list[tuple[int, float]]) -> float:
    now, distance = history[-1]
    if len(history) < 2 or not 0 < distance < history[-2][1] < math.inf:
        return min(now / 2, _FEW_STEPS) if distance < _NEAR else now / 2
    then, was = history[-2]
    return math.log(max(distance, 1.0)) / math.log(was / distance) * (now - then)
