"""A fit of each matrix in a stack. A table holds the stack, with one flattened matrix in each row.

Small matrices go through the covariance route together, and those that it fails through an SVD.
Large ones, and any that both routes fail, go through the engine one by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from longaxis.accuracy import DEFAULT_TOL, Goal
from longaxis.backends.base import Backend, Block
from longaxis.backends.stack import LARGEST_BATCH, Stack, workspace
from longaxis.dtypes import EXACT_INTEGERS, SMALLEST, Array, Host, Stored
from longaxis.fit import engine
from longaxis.fit.finish import signs_of
from longaxis.fit.stacks import batch_solvers
from longaxis.fit.stacks.batch_solvers import Solutions
from longaxis.fit.stacks.standardising import standardised
from longaxis.matrix.survey import Data
from longaxis.matrix.weights import Weights, read_weights
from longaxis.model.fitted import Settings
from longaxis.runners.job import Output, Pass
from longaxis.tables.table import Table

_MOST_ENTRIES, _WIDEST = 2**16, 96
"""Past these, a plan of its own repays a matrix: rough precisions, and iterations."""
_SHARED_ENTRIES, _SHARED_SIDES = 2**23, range(192, 900)
"""Here each core takes whole matrices, whose eigenproblems would use one core alone. Smaller fits
would wait for the interpreter, and larger ones keep all the cores busy by themselves."""
_WORK_PER_ENTRY = 32
"""A block costs at least as much as its product with so many vectors."""


class Fields(NamedTuple):
    """Where the results for one matrix lie in its row of the output."""

    axes: slice
    values: slice
    variances: slice
    errors: slice
    mean: slice
    scale: slice
    """Empty without scaling."""

    @classmethod
    def of(cls, count: int, width: int, settings: Settings) -> Fields:
        scales = 0 if settings.scale is False else width
        ends = np.cumsum([0, count * width, count, count, count, width, scales]).tolist()
        return cls(*map(slice, ends, ends[1:]))


def fit_all(
    table: Table,
    shape: tuple[int, int],
    weights: Host | None,
    settings: Settings,
    goal: Goal,
    open_one: Callable[..., Any],
) -> tuple[Backend, Any]:
    """A row of `Fields` for each matrix, after the backend for where those lie.

    `weights` has a row for each matrix. `open_one(place, serial=...)` opens one as a table.
    """
    (rows, width), total = shape, table.shape[0]
    fields, entries = Fields.of(int(goal.wanted), width, settings), rows * width
    # No library but NumPy has a float wider than float64, so its blocks cannot hold one.
    is_small = entries <= _MOST_ENTRIES and min(shape) <= _WIDEST and table.stored.nbytes <= 8
    if is_small:
        task = partial(_fit_block, shape=shape, settings=settings, goal=goal, stored=table.stored)
        job = Pass(task, form="dense", vectors=_vectors(table), beside=weights, label="fit_stack")
        backend, out = table.computed(table.map(job, Output(fields.scale.stop, goal.dtype)))
        is_left = backend.xp.isnan(out[:, fields.errors.start])
        left = backend.to_host(backend.xp.nonzero(is_left)[0])
    else:
        backend, out = table.computed(np.empty((total, fields.scale.stop), goal.dtype))
        left = np.arange(total)
    if not left.size:
        return backend, out
    is_shared = entries <= _SHARED_ENTRIES and min(shape) in _SHARED_SIDES
    workers = table.runner.sharers(len(left), len(left) * entries * min(shape)) if is_shared else 1

    def fit_each(places: Host) -> None:
        for place in places.tolist():
            table.runner.checkpoint()
            with open_one(place, serial=workers > 1) as one:
                own = read_weights(None if weights is None else weights[place], rows)
                row = _fit_one(one, own, settings, goal).astype(goal.dtype)
            out[place, :] = backend.asarray(row)

    table.runner.spread(fit_each, np.array_split(left, workers))
    return backend, out


def _vectors(table: Table) -> int:
    """Where memory is short for the workspace of a whole batch, each matrix is charged its part."""
    entries = workspace(table.backend)
    is_short = 8 * entries * LARGEST_BATCH > table.runner.spare // 4
    return max(_WORK_PER_ENTRY, entries * is_short)


def _fit_block(
    block: Block,
    out: Array,
    weights: Array | None = None,
    *,
    shape: tuple[int, int],
    settings: Settings,
    goal: Goal,
    stored: Stored,
) -> None:
    """A matrix that is left for the engine gets an error of NaN."""
    stack, center = block.stack(shape), settings.center
    backend, xp = stack.backend, stack.backend.xp
    fields = Fields.of(int(goal.wanted), shape[1], settings)
    made, divisors = None, np.broadcast_to(shape[0] - 1.0, stack.array.shape[0])
    if weights is not None or settings.scale is not False:
        made = standardised(stack, weights, center, settings.scale, stored.eps)
        # Without weights, centring again is harmless, and spares a wide matrix its null direction.
        stack, divisors, center = made.stack, made.divisors, center and weights is None
    found = batch_solvers.by_covariance(stack, center, goal, bool(made) or stored.name == "float64")
    failed = np.flatnonzero(found.has_failed)
    results = _packed(stack, found, divisors, fields, goal)
    if failed.size and batch_solvers.takes_svd(*shape):
        redone = batch_solvers.by_svd(stack.chosen(failed), center, goal)
        packed = _packed(stack, redone, divisors[failed], fields, goal)
        results[backend.asarray(found.has_failed)] = packed
    if made is not None:
        results[:, fields.mean] = made.mean
        if made.scale is not None:
            results[:, fields.scale] = backend.asarray(made.scale)
        results[backend.asarray(made.is_left)] = math.nan
    if stored.beyond_float64:
        # Such integers have more digits than the float64 that they were converted to.
        largest = xp.max(xp.abs(block.dense()), axis=1)
        results[largest >= EXACT_INTEGERS] = math.nan
    out[...] = backend.astype(results, goal.dtype)


def _packed(stack: Stack, found: Solutions, divisors: Host, fields: Fields, goal: Goal) -> Any:
    """In float64, and with the sign rule applied. The axes and the means stay on the device."""
    backend, xp, (total, count, width) = stack.backend, stack.backend.xp, found.axes.shape
    # One row for each entry, so that every operation runs along all the matrices.
    results: Any = backend.empty((fields.scale.stop, total))
    columns = xp.reshape(xp.permute_dims(found.axes, (2, 1, 0)), (width, count * total))
    # Adding 0 turns −0 into 0.
    columns = columns * signs_of(columns, DEFAULT_TOL[goal.dtype], backend) + 0.0
    by_axis = xp.reshape(results[fields.axes, :], (count, width, total))
    by_axis[...] = xp.permute_dims(xp.reshape(columns, (width, count, total)), (1, 0, 2))
    results[fields.values, :] = backend.asarray(found.values)
    # Without weights all the divisors are equal, and need not cross the bus.
    is_even = bool((divisors == divisors[0]).all())
    roots = float(np.sqrt(divisors[0])) if is_even else backend.asarray(np.sqrt(divisors))
    results[fields.variances, :] = xp.square(results[fields.values, :] / roots)
    results[fields.mean, :] = found.mean.T
    # Near 0, the results' type rounds by a fixed amount, and that goes for the errors too.
    least = 2 * SMALLEST[goal.dtype] * (found.values > 0)
    errors = np.where(found.has_failed, np.nan, found.errors + least)
    results[fields.errors, :] = backend.asarray(errors)
    return results.T


def _fit_one(table: Table, weights: Weights, settings: Settings, goal: Goal) -> Host:
    engine.require_two_rows(weights.totals)
    data = Data(table, weights, settings.center, settings.scale)
    model, _ = engine.decompose(engine.open_matrix(data, goal), goal, settings)
    map, report = model.map, model.report
    parts = [map.axes.ravel(), report.singular_values, map.deviations**2, report.error, map.mean]
    return np.concatenate(parts if map.scale is None else [*parts, map.scale])
