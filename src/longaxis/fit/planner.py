"""Plans: which steps to try, in which order. Pure functions of shapes and costs.

A step is one solver in one precision. The conditioning is not known beforehand, so a plan lists
steps from the cheapest to the surest, and `climb` stops at the first that meets the contract.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from longaxis.accuracy import Goal
from longaxis.dtypes import F64
from longaxis.fit import pilot
from longaxis.matrix.matrix import Matrix
from longaxis.precisions import offered
from longaxis.precisions.floats import FLOAT32
from longaxis.precisions.precision import Precision, Use
from longaxis.runners.job import Form
from longaxis.solvers import SOLVERS
from longaxis.solvers.covariance import Covariance
from longaxis.solvers.full import Full
from longaxis.solvers.iteration import ALWAYS_DIRECT
from longaxis.solvers.step import Problem, Step

NAMED_SOLVERS = {name: solver for solver in SOLVERS for name in solver.names}
_PILOT_SHARE = 0.12
"""A pilot (see `pilot.py`) may cost this share of the pass that it could spare. It is kept low,
because only about one pass in five fails in a precision below float64."""
_PILOT_ERROR = 3
"""The rounding that a pilot predicts to be tolerable can be off by this factor."""


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    too_large: tuple[Step, ...]
    """The steps that were left out for want of memory."""


def describe(matrix: Matrix, goal: Goal, seed: int, *, forced: bool = False) -> Problem:
    table, axis, weighted = matrix.data.table, matrix.axis, matrix.data.weights.roots is not None

    def precisions(form: Form) -> tuple[Precision, ...]:
        return offered(Use(table, axis, form, weighted), lambda p: _can_pass(p, goal))

    return Problem(
        length=table.shape[axis],
        size=matrix.size,
        goal=goal,
        costs=table.costs(axis),
        rates=table.backend.rates,
        gram_precisions=precisions("gram"),
        # Only iterations multiply by a few vectors, and on a small matrix they run only if named.
        thin_precisions=precisions("thin") if forced or matrix.size > ALWAYS_DIRECT else (),
        memory=table.runner.budget,
        seed=seed,
    )


def plan_for(matrix: Matrix, goal: Goal, solver: str, seed: int) -> Plan:
    """The plan, without the precisions that a cheap sample shows to be too rough for the data."""
    problem = describe(matrix, goal, seed, forced=solver != "auto")
    blind = plan(solver, problem)
    first = blind.steps[0] if blind.steps else None
    if solver != "auto" or first is None or first.precision.accumulator == F64:
        return blind
    most = pilot.tolerated_rounding(matrix, problem, first.cost() * _PILOT_SHARE)
    if most >= first.precision.rounding:
        return blind
    # An iteration for few components fails early and cheaply, so a borderline precision may try.
    leeway = _PILOT_ERROR if problem.n_components <= 2 * problem.costs.lanes else 1
    gram, thin = (
        tuple(p for p in precisions if p.rounding <= most * slack or p.accumulator == F64)
        for precisions, slack in ((problem.gram_precisions, 1), (problem.thin_precisions, leeway))
    )
    return plan(solver, problem._replace(gram_precisions=gram, thin_precisions=thin))


@lru_cache(maxsize=64)
def plan(solver: str, problem: Problem) -> Plan:
    """The steps for `solver`. Any but "auto" keeps to its own method, whatever that costs."""
    if solver == "auto":
        steps = sorted((step for kind in SOLVERS for step in kind.offers(problem)), key=_rank)
    else:
        steps = NAMED_SOLVERS[solver].forced(problem)
    return Plan(
        tuple(step for step in steps if step.memory() <= problem.memory),
        tuple(step for step in steps if step.memory() > problem.memory),
    )


def plan_digest(problem: Problem) -> list[Covariance | Full]:
    """The steps that can reduce a stream's batch to a `Digest` that suits any n_components."""
    # A Gram matrix errs by twice its rounding even on uncorrelated columns, and the rounding of
    # many batches adds up, where that of one long pass would average out.
    most = min(problem.goal.tol / 2, FLOAT32.rounding)
    precisions = (p for p in problem.gram_precisions if p.rounding <= most)
    has_full_rank = problem.length > problem.size
    return [*(Covariance(problem, p) for p in precisions if has_full_rank), Full(problem)]


def _rank(step: Step) -> tuple[int, float]:
    """A step is worth trying before a surer one if its cost per success is lower."""
    chance = 1 - step.risk()
    return step.stage, step.cost() / chance if chance > 0 else math.inf


def _can_pass(precision: Precision, goal: Goal) -> bool:
    """Whether the precision could meet the contract on perfectly conditioned data."""
    has_tail = goal.wanted != goal.limit
    return (
        goal.dtype.itemsize <= precision.accumulator.itemsize
        and precision.rounding < goal.tol + goal.floor
        and not (has_tail and 2 * precision.rounding > goal.tail_tol)
    )
