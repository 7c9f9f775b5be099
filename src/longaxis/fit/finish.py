"""From any solver's solution to a model: axes, signs, rank and shares, each decided once."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from longaxis.accuracy import DEFAULT_TOL, DERIVED_TOL, Goal, shares_of
from longaxis.backends.arithmetic import Arithmetic
from longaxis.backends.cpu import NUMPY
from longaxis.backends.factorisations import orthonormalise, random_panel
from longaxis.dtypes import EPS, F32, F64, SMALLEST, Array, Host
from longaxis.fit.dimension import most_likely_count
from longaxis.matrix.tall import TallView
from longaxis.matrix.wide import WideView
from longaxis.model.affine import AffineMap
from longaxis.model.record import Model
from longaxis.model.report import Report
from longaxis.runners.runner import Runner
from longaxis.solvers.solution import Solution, svd_error

_MAGNIFIED = DEFAULT_TOL[F32] / 10 / EPS[F32]
"""If σ₁ is this many times a smaller value, axes rounded to float32 would spoil the fifth digit of
that value's scores. The model then also keeps what the rounding took off, as `axes_low`."""
_SPLIT_CELLS = 2**14
_PANEL_COPIES = 6
"""The float64 copies of a panel that making it orthonormal holds at once."""
_PADDED = 16
"""Compiled products pad a narrower panel to this many vectors."""


class Route(NamedTuple):
    solver: str
    reason: str
    passes: int


class _Components(NamedTuple):
    values: Host
    errors: Host
    sines: Host
    noise_levels: Host


def build_model(solution: Solution, goal: Goal, route: Route) -> Model:
    view, dtype = solution.view, goal.dtype
    columns, table = view.columns, view.data.table
    count = _final_count(solution, goal)
    values, errors, sines, levels = parts = _components(
        solution, goal, max(count, solution.n_components)
    )
    counted = values > np.maximum(levels, errors)

    # Whitening and the distances divide by the last component, and by what is left out.
    keeps_low = dtype == F32 and values[0] > _MAGNIFIED * min(
        values[counted].min(initial=np.inf), math.sqrt(solution.tail.total) or np.inf
    )
    passes = route.passes
    if isinstance(view, TallView):
        axes = view.axes(solution.vectors[:, : solution.n_components], len(values))
    else:
        axes, levels = _wide_axes(solution, goal, parts, keeps_low=keeps_low)
        counted, passes = values > np.maximum(levels, errors), passes + 1
    # Subtracting, unlike negating, leaves no −0.
    np.subtract(0.0, axes, out=axes, where=signs_of(axes, DEFAULT_TOL[dtype]) < 0)
    rounded, low = _split(axes.T) if keeps_low else (axes.T.astype(dtype, copy=False), None)
    mean = columns.mean.astype(dtype)
    if dtype == F32 and not np.isfinite(mean).all():
        raise ValueError("X does not fit in float32. Use dtype='float64'.")

    unit, total = columns.magnitude, columns.total or 1.0
    to_singular, tail = unit * math.sqrt(columns.divisor), solution.tail
    # Near 0, the results' type rounds by a fixed amount, and no longer by a share.
    least = SMALLEST[dtype] * (values > 0)
    judged = (errors * to_singular + least, sines, values * to_singular, counted)
    model = Model(
        map=AffineMap(
            axes=rounded,
            axes_low=low,
            mean=mean,
            mean_low=(columns.mean - mean) + columns.mean_low,
            scale=columns.scale,
            deviations=values * unit,
            counted=counted,
            column_deviations=columns.deviation,
            masked=table.layout.masked,
        ),
        noise_levels=levels * unit,
        shares=shares_of(values, columns.total),
        total_deviation=math.sqrt(columns.total) * unit,
        tail_shares=tail.squares / total,
        tail_multiplicities=tail.multiplicities,
        tail_error=0.0 if solution.tail_is_clear else tail.error / total,
        tail_noise=solution.tail_noise * unit,
        totals=columns.totals,
        report=Report(
            route.solver, table.device, route.reason, passes, *judged, kernels=table.backend.kernels
        ),
    )
    return model if count == len(values) else model.selected(np.arange(count))


def make_orthonormal(
    runner: Runner,
    vectors: Array,
    values: Host,
    errors: Host,
    goal: Goal,
    overlap: float = math.inf,
    masked: tuple[int, ...] = (),
) -> Array:
    """Make orthonormal the columns Dᵀu / σ, or Dv / σ, that were made with `reciprocals(values)`.

    A column's error lies mostly along the earlier ones, so those are projected out of it. Where σ
    is only rounding, the column is drawn from a fixed seed. `overlap` is a further limit, beside
    the contract's, on the dot product of two columns.
    """
    backend, (length, count) = runner.backend, vectors.shape
    known, rng = int(np.count_nonzero(reciprocals(values, goal))), np.random.default_rng(0)
    # Column i picks up about 2 errorᵢ / σᵢ of the first, which the contract weighs by σ₁.
    relative = errors[:known] / values[:known]
    most = min(goal.tol, DEFAULT_TOL[goal.dtype]) / 4
    rough = np.flatnonzero((relative * (values[0] / values[:known]) > most) | (relative > overlap))
    first = known if not rough.size else int(rough[0]) if 2 * rough[0] > known else 0
    if first == count:
        return vectors
    panel_bytes = 8.0 * _PANEL_COPIES * length
    runner.require(2 * panel_bytes, "Making the axes orthonormal", "Raise memory_limit.")
    panel = max(1, int(runner.spare // panel_bytes))
    # On repeated columns a sum of ordinary length can round by 60 ε, more than the least floor.
    # Short sums also spare a narrow panel the copy that a compiled product pads to full width.
    longest = 64 if goal.floor < 100 * EPS[F64] or panel < _PADDED else None
    for start in (*range(first, known, panel), *range(known, count, panel)):
        stop = min(start + panel, known if start < known else count)
        columns, against = vectors[:, start:stop], vectors[:, :start] if start else None
        if start >= known:
            columns = random_panel(backend, rng, length, stop - start)
            if masked:
                columns *= backend.asarray(~np.isin(np.arange(length), masked), F64)[:, None]
            columns = backend.xp.astype(columns, vectors.dtype)
        # Twice against earlier columns, since those are orthonormal only to the tolerance.
        for _ in range(2 if 0 < start < known else 1):
            columns = orthonormalise(backend, columns, rng, against, longest=longest)
        vectors[:, start:stop] = columns
    return vectors


def reciprocals(values: Host, goal: Goal) -> Host:
    """1 / σ, or 0 where σ is only rounding."""
    usable = values > goal.floor64 / 2 * values[0]
    return np.divide(1.0, values, out=np.zeros_like(values), where=usable)


def _final_count(solution: Solution, goal: Goal) -> int:
    if isinstance(goal.wanted, int):
        return goal.wanted
    if goal.wanted != "mle":
        return solution.n_components
    values = np.zeros(goal.limit)
    values[: solution.n_components] = solution.values[: solution.n_components]
    rank = int(np.count_nonzero(values[: solution.n_components] > solution.noise_levels))
    return most_likely_count(values, rank, solution.view.columns.totals.effective_rows)


def _components(solution: Solution, goal: Goal, count: int) -> _Components:
    """The first `count` components. Any past those that the solver found have a value of 0."""
    view, found, (errors, spills, sines) = solution.view, solution.n_components, solution.estimate
    values, levels, width = solution.values[:found], solution.noise_levels, view.data.table.shape[1]
    if view.size < width:
        # An axis can also turn towards the directions without variance, across a gap of σᵢ.
        leak = np.maximum(spills, 2 * errors)
        sines = sines + (leak / values if view.matrix.axis else 0.0)
        sines = np.where(values > leak, sines, 1.0)
    parts = _Components(values, errors, np.minimum(sines, 1.0), levels)
    if count == found:
        return parts
    # A lone null direction is as well determined as all the others together.
    null_sine = min(1.0, float(np.linalg.norm(sines))) if width - found == 1 else 1.0
    fills = (0.0, svd_error(goal, values), null_sine, levels.min())
    pairs = zip(parts, fills, strict=True)
    return _Components(*(np.append(part, [fill] * (count - found)) for part, fill in pairs))


def _wide_axes(
    solution: Solution, goal: Goal, parts: _Components, *, keeps_low: bool
) -> tuple[Host, Host]:
    """The axes Dᵀu / σ of wide data, and noise levels that add the input's rounding along them."""
    view, (values, errors, _, levels) = solution.view, parts
    assert isinstance(view, WideView)
    backend, table, found = view.backend, view.data.table, solution.n_components
    vectors = solution.vectors[:, :found] * backend.asarray(reciprocals(values[:found], goal))
    # Axes that overlap would leak the components into the residuals.
    overlap = DERIVED_TOL / 4 * math.sqrt(solution.tail.total) / (values[0] or 1.0) or math.inf
    operand, dtype = (F64, F64) if keeps_low else (solution.precision.operand, goal.dtype)
    axes = view.axes(vectors, len(values), operand, dtype)
    axes = make_orthonormal(table.runner, axes, values, errors, goal, overlap, table.layout.masked)
    host, levels = np.require(backend.to_host(axes), requirements="W"), levels.copy()
    noise = view.columns.rounding_noise(goal.dtype)
    for index in np.flatnonzero((values > levels) & (values <= levels + math.sqrt(noise.max()))):
        along = np.einsum("j,j,j->", noise, host[:, index], host[:, index])
        levels[index] = math.sqrt(levels[index] ** 2 + along)
    return host, levels


def _split(exact: Host) -> tuple[Host, Host]:
    """The rows rounded to float32, and what that took off. Both overwrite the float64 rows."""
    exact, width = np.ascontiguousarray(exact), exact.shape[1]
    halves, step = exact.view(F32), max(1, _SPLIT_CELLS // width)
    high, low = halves[:, :width], halves[:, width:]
    for start in range(0, len(exact), step):
        rows = exact[start : start + step].copy()
        high[start : start + step] = rows
        low[start : start + step] = rows - high[start : start + step]
    return high, low


def signs_of(axes: Any, tie: float, backend: Arithmetic = NUMPY) -> Any:
    """±1 to make each column's largest entry positive. Of entries that tie, the first decides."""
    if (xp := backend.xp) is not np:
        sizes = xp.abs(axes)
        first = xp.argmax(xp.astype(sizes >= xp.max(sizes, axis=0) * (1 - tie), xp.int8), axis=0)
        peaks = xp.take_along_axis(axes, first[None, :], axis=0)[0, :]
        return xp.copysign(xp.ones_like(peaks), peaks)
    # The same rule for NumPy arrays, without a copy.
    top, bottom = np.maximum.reduce(axes), -np.minimum.reduce(axes)
    peaks, signs = np.maximum(top, bottom) * (1 - tie), np.sign(top - bottom)
    (tied,), step = (np.minimum(top, bottom) >= peaks).nonzero(), _SPLIT_CELLS // len(axes) or 1
    for start in range(0, len(tied), step):
        chosen = tied[start : start + step]
        first = (abs(axes[:, chosen]) >= peaks[chosen]).argmax(axis=0)
        signs[chosen] = np.copysign(1.0, axes[first, chosen])
    return signs
