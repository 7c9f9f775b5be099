"""Runs a fit: sets its goal, plans the solvers, tries them in turn, and builds the model."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from longaxis.accuracy import DERIVED_TOL, Goal
from longaxis.dtypes import DType
from longaxis.errors import warn_inaccurate
from longaxis.fit import planner
from longaxis.fit.finish import Route, build_model
from longaxis.fit.ladder import climb
from longaxis.matrix.digest import Digest
from longaxis.matrix.matrix import Matrix
from longaxis.matrix.survey import Data
from longaxis.matrix.tall import TallMatrix
from longaxis.matrix.weights import Totals, Weights
from longaxis.matrix.wide import WideMatrix
from longaxis.model.fitted import Settings
from longaxis.model.record import Model
from longaxis.solvers.iteration import ALWAYS_DIRECT
from longaxis.solvers.solution import Solution
from longaxis.solvers.step import Step
from longaxis.tables.layout import Layout
from longaxis.tables.table import Table

_SCORE_SLACK = 2.0
"""On wide data, the variance left out may have an estimated relative error δ of this over d − n.
δ moves `score` by (d − n) δ / 2, which may be 0.04, so the true (d − n) δ may be 0.08. Over so many
columns the estimate is about 24 times the true error, and 24 · 0.08 is about 2."""
_NEARLY_SQUARE = 1.1
"""With few components, up to this many columns per row count as tall, which takes fewer passes."""
_VECTORS_PER_COLUMN = 24
"""The float64 numbers that a fit holds for each column at its peak, beside its results."""


class TooFewRowsError(ValueError):
    """More rows would make this request valid."""


def open_matrix(data: Data, goal: Goal) -> Matrix:
    rows, width = data.table.shape
    data.table.runner.reserve(
        8.0 * _VECTORS_PER_COLUMN * width,
        f"Keeping the statistics of {width:,} columns",
        "Raise the limit, or pass fewer columns.",
    )
    is_few = isinstance(goal.wanted, int) and max(ALWAYS_DIRECT, 4 * goal.wanted) < rows
    # Centring takes one dimension from the rows.
    most = _NEARLY_SQUARE * rows if is_few else rows - data.center
    return WideMatrix(data) if width > most else TallMatrix(data)


def check_width(settings: Settings, layout: Layout) -> None:
    """Refuse what no number of rows would make valid."""
    if isinstance(settings.n_components, int) and settings.n_components > layout.unmasked:
        raise ValueError(
            f"n_components={settings.n_components} is more than the {layout.unmasked} feature(s) "
            f"of X{' that are not masked' * bool(layout.masked)}. "
            f"Ask for {layout.unmasked} or fewer."
        )
    if not isinstance(settings.scale, bool) and len(settings.scale) != layout.width:
        raise ValueError(
            f"scale has {len(settings.scale)} divisors, but X has {layout.width} columns. "
            "Give one divisor per column."
        )


def require_two_rows(totals: Totals) -> None:
    if totals.divisor > 0:
        return
    if totals.rows and not totals.weighted_rows:
        raise TooFewRowsError("Every sample weight is zero. Give at least two rows a weight.")
    raise TooFewRowsError(
        f"PCA needs at least two rows, but has {totals.weighted_rows} sample(s)"
        + (" with a weight above zero." if totals.rows > totals.weighted_rows else ".")
        + " Rows are samples and columns are features: if X is one column, transpose it."
    )


def set_goal(settings: Settings, totals: Totals, layout: Layout, output: DType) -> Goal:
    check_width(settings, layout)
    width, wanted = layout.unmasked, settings.n_components
    limit = min(totals.samples, width)
    if wanted is None or wanted == "parallel" or wanted == "cv":
        # Components past the rows given are null, however large their weights.
        wanted = min(limit, 2 * totals.rows or limit)
    elif wanted == "mle" and totals.samples < width:
        raise TooFewRowsError(
            "n_components='mle' is only supported if n_samples >= n_features, but X is "
            f"{totals.samples} x {width}. Give a count or a share."
        )
    elif isinstance(wanted, int) and wanted > limit:
        raise TooFewRowsError(
            f"n_components={wanted} is more than min(n_samples, n_features)={limit}, for "
            f"{totals.samples} sample(s) of {width} feature(s). Ask for {limit} or fewer."
        )
    tail_tol = max(min(DERIVED_TOL, _SCORE_SLACK / max(1, width - limit)), settings.tol or 0.0)

    return Goal.of(wanted, limit, settings.dtype or output, settings.tol, settings.whiten, tail_tol)


def fit(
    table: Table, weights: Weights, settings: Settings
) -> tuple[Model, Callable[[], Digest | None] | None]:
    """As `decompose`, for all the columns of a table without gaps."""
    goal = set_goal(settings, weights.totals, table.layout, table.stored.output)
    data = Data(table, weights, settings.center, settings.scale, settings.column_weight)
    return decompose(open_matrix(data, goal), goal, settings)


def decompose(
    matrix: Matrix, goal: Goal, settings: Settings
) -> tuple[Model, Callable[[], Digest | None] | None]:
    """The model and, if the solver can give one, a function that makes the rows' `Digest`."""
    table, forced = matrix.data.table, settings.solver != "auto"
    if isinstance(goal.wanted, int):
        nbytes = 8.0 * goal.wanted * table.shape[1]
        table.runner.require(nbytes, "The components", "Lower n_components.", output=True)
    steps, too_large = planner.plan_for(matrix, goal, settings.solver, settings.seed)

    def take(step: Step, previous: Solution | None) -> Solution:
        rivals = (later for later in steps[steps.index(step) + 1 :] if later.is_direct)
        known = matrix if previous is None else previous.view.matrix
        return step.solve(known, previous, next(rivals, None))

    attempts = climb(steps, take)
    if not attempts or (too_large and not attempts[-1].accepted and not forced):
        step = min(too_large, key=lambda left_out: left_out.memory())
        purpose = "Meeting the accuracy contract on this data" if attempts else "This fit"
        route = f", by the {step.names[0]} route," if step.names else ""
        remedy = "Ask for fewer components" + (", or use svd_solver='auto'." if forced else ".")
        table.runner.require(step.memory(), purpose + route, remedy)
    solution, trail = attempts[-1], [f"{a.description}: {a.verdict}" for a in attempts]
    if solution.excess > 1:
        warn_inaccurate(_inaccuracy_message(solution, settings.solver if forced else None))
    lead = f"svd_solver={settings.solver!r} was asked for. " if forced else ""
    name, passes = settings.solver if forced else solution.solver, sum(a.passes for a in attempts)
    model = build_model(solution, goal, Route(name, f"{lead}{'; then '.join(trail)}.", passes))
    return model, solution.digest


def _inaccuracy_message(solution: Solution, forced: str | None) -> str:
    missed = np.flatnonzero(~(solution.estimate.worst <= solution.allowed)) + 1
    which = f"Component {missed[0]}" if len(missed) == 1 else f"{len(missed)} components"
    first = f", the first of them number {missed[0]}," if len(missed) > 1 else ""
    cause, remedy = "no route could resolve this data", "Ask for fewer components, or raise tol"
    if forced:
        cause, remedy = f"svd_solver={forced!r} cannot resolve this data", "Use svd_solver='auto'"
    elif solution.view.inherited is not None:
        cause = "a stream keeps only the squares of its earlier rows"
        remedy = "Fit all the rows at once, ask for fewer components, or raise tol"
    return (
        f"{which}{first} may be less accurate than tol asks, by up to {solution.excess:.3g} times, "
        f"because {cause}. {remedy}. report_.error has the estimate for each component."
    )
