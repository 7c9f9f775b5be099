"""From any solver's solution to a model: axes, signs, rank and shares, each decided once."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from longaxis.accuracy import DEFAULT_TOL, Goal, shares_of
from longaxis.backends.base import Backend
from longaxis.dimension import most_likely_count
from longaxis.dtypes import EPS, F32, F64, Array, Host
from longaxis.model import Model, power_sums
from longaxis.report import Report
from longaxis.solvers.factor import orthonormalise, random_block
from longaxis.solvers.result import STABLE, Solution
from longaxis.sources.source import Source


class Route(NamedTuple):
    solver: str
    reason: str


def build_model(source: Source, goal: Goal, solution: Solution, route: Route) -> Model:
    columns, dtype = source.columns, goal.dtype
    count = _final_count(source, goal, solution)
    found = min(max(count, 1), solution.count)
    size = max(count, found)
    values, error, sine, level = _spectrum(source, goal, solution, found, size)

    backend, vectors = source.backend, solution.vectors[:, :found]
    if source.axis == 0:
        axes = np.array(backend.to_host(source.axes(vectors, size, lenient=False)), order="F")
    else:
        vectors = vectors * backend.asarray(reciprocals(values[:found], goal))
        # Beside the rounding of a Gram matrix, that of an uncentred product is slight.
        axes = source.axes(vectors, size, lenient=route.solver.startswith("covariance"))
        axes = make_orthonormal(backend, axes, values, error, goal)
        axes = np.require(backend.to_host(axes), requirements="W")
        _add_noise_along_axes(level, values, axes, source, goal)
    _fix_signs(axes, DEFAULT_TOL[dtype])
    counted = values > np.maximum(level, error)

    rounded = axes.astype(dtype, copy=False)
    low = None
    if goal.whiten and dtype == F32 and _magnifies_rounding(values[counted]):
        low = (axes - rounded).astype(dtype).T
    mean = columns.mean.astype(dtype)
    if dtype == F32 and not np.isfinite(mean).all():
        raise ValueError("X does not fit in float32. Use dtype='float64'.")

    to_singular = columns.magnitude * math.sqrt(columns.divisor)
    report = Report(
        route.solver,
        source.table.device,
        route.reason,
        source.survey.passes,
        error * to_singular,
        sine,
        values * to_singular,
        counted,
    )
    shares = shares_of(values, columns.total)
    model = Model(
        axes=rounded.T,
        axes_low=low,
        deviations=values * columns.magnitude,
        noise_levels=level * columns.magnitude,
        shares=shares,
        mean=mean,
        mean_low=(columns.mean - mean) + columns.mean_low,
        scale=columns.scale,
        column_deviations=columns.deviation,
        total_deviation=math.sqrt(columns.total) * columns.magnitude,
        tail=_tail(solution, shares, found, columns.total),
        tail_rounding=solution.tail_rounding / (columns.total or 1.0),
        least_deviation=float(level[level.argmin()]) * columns.magnitude,
        totals=columns.totals,
        report=report,
    )
    return model if count == size else model.truncated(count)


def make_orthonormal(
    backend: Backend, vectors: Array, values: Host, errors: Host, goal: Goal
) -> Array:
    """Finish the columns Dᵀu / σ, or Dv / σ, that were made with `reciprocals(values)`.

    Going in order takes from each what it picked up of the larger ones, which is where it is least
    accurate. Null directions are filled in from a fixed seed, so they depend on the span alone.
    """
    known, count = int(np.count_nonzero(reciprocals(values, goal))), vectors.shape[1]
    rng = np.random.default_rng(0)
    # On repeated columns a sum of ordinary length can round by 60 ε, more than the least floor.
    longest = 64 if goal.floor < 100 * EPS[F64] else None

    def after(start: int, block: Array) -> Array:
        against = vectors[:, :start] if start else None
        return orthonormalise(backend, block, rng, against, longest=longest)

    # Column i picks up about 2 errorᵢ / σᵢ of the first, which the contract weighs by σ₁.
    relative = errors[:known] / values[:known] * (values[0] / values[:known])
    doubtful = np.flatnonzero(relative > min(goal.tol, DEFAULT_TOL[goal.dtype]) / 4)
    if doubtful.size:
        first = int(doubtful[0]) if 2 * doubtful[0] > known else 0
        # Twice against earlier columns, since those are orthonormal only to the tolerance.
        for _ in range(2 if first else 1):
            vectors[:, first:known] = after(first, vectors[:, first:known])
    if count > known:
        filling = random_block(backend, rng, vectors.shape[0], count - known)
        vectors[:, known:] = after(known, backend.xp.astype(filling, vectors.dtype))
    return vectors


def reciprocals(values: Host, goal: Goal) -> Host:
    """1 / σ, or 0 where σ is only rounding."""
    usable = values > goal.floor64 / 2 * values[0]
    return np.divide(1.0, values, out=np.zeros_like(values), where=usable)


def _final_count(source: Source, goal: Goal, solution: Solution) -> int:
    if isinstance(goal.wanted, int):
        return goal.wanted
    if goal.wanted != "mle":
        return solution.count
    values = np.zeros(goal.limit)
    values[: solution.count] = solution.values[: solution.count]
    rank = int(np.count_nonzero(values[: solution.count] > solution.noise_level))
    return most_likely_count(values, rank, source.columns.totals.samples)


def _spectrum(
    source: Source, goal: Goal, solution: Solution, found: int, size: int
) -> tuple[Host, Host, Host, Host]:
    """Values, errors, sines and noise levels, with the null directions that no solver saw."""
    values, level = solution.values[:found], solution.noise_level[:found]
    error, spill, sine = (part[:found] for part in solution.estimate)
    width = source.table.shape[1]
    if source.size < width:
        # The null space is a neighbour too, at a distance of σᵢ.
        leak = np.maximum(spill, 2 * error)
        sine = sine + (leak / values if source.axis else 0.0)
        sine = np.where(values > leak, sine, 1.0)
    sine = np.minimum(sine, 1.0)
    if size == found:
        return values, error, sine, level.copy()
    floor = goal.floor64 * values[0]
    # A lone null direction is as well determined as all the others together.
    null_sine = min(1.0, float(np.linalg.norm(sine))) if width - found == 1 else 1.0
    fills = zip(
        (values, error, sine, level), (0.0, STABLE * floor, null_sine, level.min()), strict=True
    )
    values, error, sine, level = (np.append(part, [fill] * (size - found)) for part, fill in fills)
    return values, error, sine, level


def _add_noise_along_axes(
    level: Host, values: Host, axes: Host, source: Source, goal: Goal
) -> None:
    noise = source.columns.rounding_noise(goal.dtype)
    for index in np.flatnonzero((values > level) & (values <= level + math.sqrt(noise.max()))):
        level[index] = math.sqrt(level[index] ** 2 + noise @ axes[:, index].astype(F64) ** 2)


def _fix_signs(axes: Host, tie: float) -> None:
    """Make each column's largest entry positive. Among entries that tie, the first decides."""
    for axis in axes.T:
        top, bottom = axis[axis.argmax()], -axis[axis.argmin()]
        peak = max(top, bottom) * (1 - tie)
        is_tie = min(top, bottom) >= peak
        if axis[(abs(axis) >= peak).argmax()] < 0 if is_tie else bottom > top:
            # Subtracting, unlike negating, leaves no −0.
            np.subtract(0, axis, out=axis)


def _magnifies_rounding(values: Host) -> bool:
    return bool(values.size and EPS[F32] * values[0] > DEFAULT_TOL[F32] / 10 * values[-1])


def _tail(solution: Solution, shares: Host, found: int, total: float) -> Host:
    if solution.tail is None or total == 0:
        return power_sums(shares_of(solution.values[found:], total))
    # The trace gives the sum, and the iteration's rough spectrum gives the shape.
    squares, weights = (part[found:] for part in solution.tail)
    left_over = max(0.0, 1 - float(shares.sum()))
    rough = np.minimum(squares / total, min(left_over, shares[found - 1]))
    sums = power_sums(rough, weights)
    return sums * (left_over / sums[0]) if sums[0] > 0 else power_sums(np.array([left_over]))
