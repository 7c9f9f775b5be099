"""Plan, solve, check, escalate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from longaxis import selector
from longaxis.accuracy import Goal
from longaxis.dtypes import F64, DType, Host
from longaxis.errors import warn_inaccurate
from longaxis.finish import Route, build_model
from longaxis.model import Model
from longaxis.solvers import covariance, full, krylov, refined, subspace
from longaxis.solvers.result import Solution, Step
from longaxis.sources.source import Source
from longaxis.sources.survey import Survey
from longaxis.sources.table import Table
from longaxis.sources.tall import TallSource
from longaxis.sources.weights import Totals, Weights
from longaxis.sources.wide import WideSource

_SOLVERS: dict[str, Callable[[Source, Goal, Step, Solution | None], Solution]] = {
    "covariance_eigh": covariance.solve,
    "covariance_svd": covariance.solve,
    "refined": refined.solve,
    "full": full.solve,
    "randomized": krylov.solve,
    "subspace": subspace.solve,
}


class Settings(NamedTuple):
    """The validated parameters that decide a result."""

    n_components: int | float | Literal["mle"] | None = None
    solver: str = "auto"
    tol: float | None = None
    whiten: bool = False
    center: bool = True
    scale: bool | Host = False
    dtype: DType | None = None
    seed: int = 0
    scale_names: tuple[str, ...] | None = None
    """The labels of the divisors, until they have been matched with the columns."""


class TooFewRowsError(ValueError):
    """More rows would make this request valid."""


def open_source(table: Table, weights: Weights, settings: Settings) -> Source:
    survey = Survey(table, weights, settings.center, settings.scale)
    # Centring takes one dimension from the rows.
    is_wide = table.shape[0] - settings.center < table.shape[1]
    return WideSource(survey) if is_wide else TallSource(survey)


def check_width(settings: Settings, width: int) -> None:
    """Refuse what no number of rows would make valid."""
    if isinstance(settings.n_components, int) and settings.n_components > width:
        raise ValueError(
            f"n_components={settings.n_components} is more than the {width} feature(s) of X. "
            f"Ask for {width} or fewer."
        )
    if not isinstance(settings.scale, bool) and len(settings.scale) != width:
        raise ValueError(
            f"scale has {len(settings.scale)} divisors, but X has {width} columns. "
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
        + " Rows are samples and columns are features: if X is one column, use X.reshape(-1, 1)."
    )


def set_goal(settings: Settings, totals: Totals, width: int, output: DType) -> Goal:
    check_width(settings, width)
    limit, wanted = min(totals.samples, width), settings.n_components
    if wanted is None:
        # Components past the rows given are null, however large their weights.
        wanted = min(limit, 2 * totals.rows)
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
    return Goal.of(wanted, limit, settings.dtype or output, settings.tol, settings.whiten)


def fit(table: Table, weights: Weights, settings: Settings) -> tuple[Model, Source]:
    goal = set_goal(settings, weights.totals, table.shape[1], table.stored.output)
    source = open_source(table, weights, settings)
    return decompose(source, goal, settings), source


def decompose(source: Source, goal: Goal, settings: Settings) -> Model:
    backend, forced = source.backend, settings.solver != "auto"
    if isinstance(goal.wanted, int):
        size = 8.0 * goal.wanted * source.table.shape[1]
        backend.require(size, "The components", "Lower n_components.", output=True)
    plan = selector.plan(settings.solver, _problem(source), goal, settings.seed)
    solution, solver, trail = _climb(source, goal, plan)
    if solution is None or (plan.too_large and not solution.accepted and not forced):
        step, size = min(plan.too_large, key=lambda left_out: left_out[1])
        purpose = "This fit" if solution is None else "Meeting the accuracy contract on this data"
        remedy = "Ask for fewer components" + (", or use svd_solver='auto'." if forced else ".")
        backend.require(size, f"{purpose}, by the {step.method} route,", remedy)
    assert solution is not None
    if solution.excess > 1:
        warn_inaccurate(
            f"The estimated error is {solution.excess:.3g} times what the accuracy contract "
            f"allows ({'; '.join(trail)}). "
            + ("Use svd_solver='auto'." if forced else "Raise tol, or see report_.error.")
        )
    lead = f"svd_solver={settings.solver!r} was asked for. " if forced else ""
    route = Route(settings.solver if forced else solver, f"{lead}{'; then '.join(trail)}.")
    return build_model(source, goal, solution, route)


def _problem(source: Source) -> selector.Problem:
    table, backend = source.table, source.backend
    return selector.Problem(
        length=source.length,
        size=source.size,
        entries=table.entries,
        sparse=table.sparse,
        sparse_gram_flops=table.gram_flops(source.axis),
        exact_gram=source.multiplies_exactly,
        trusts_float32=not source.survey.needs_float64,
        rates=backend.rates,
        memory=backend.budget(),
    )


def _climb(
    source: Source, goal: Goal, plan: selector.Plan
) -> tuple[Solution | None, str, list[str]]:
    """Take the steps until one is accepted. Returns its result, its solver, and what was tried."""
    solution, last, solver, trail = None, None, "", []
    for step in plan.steps:
        if not _can_help(step, last, solution, source):
            continue
        solution, last = _SOLVERS[step.method](source, goal, step, solution), step
        if step.method != "subspace":
            solver = step.method
        elif solver != "randomized":
            solver = "refined"
        trail.append(f"{solution.description}: {_verdict(solution)}")
        if solution.accepted:
            break
    return solution, solver, trail


def _can_help(step: Step, last: Step | None, solution: Solution | None, source: Source) -> bool:
    if last is None or solution is None:
        return step.method not in ("refined", "subspace")
    if step.method in selector.ITERATIVE and solution.gave_up:
        return False
    # A pass can run in float64 unasked: to be exact, or to stay in range.
    return step.method == "refined" or step.method != last.method or source.dtype != F64


def _verdict(solution: Solution) -> str:
    if solution.accepted:
        return "meets the contract"
    if solution.gave_up:
        return "too slow to converge"
    if solution.excess > 1:
        return f"estimate {solution.excess:.2g} times too large"
    return "cannot tell the smallest components from noise"
