"""A fit of each matrix in a stack. A table holds the stack, with one flattened matrix in each row.

Small matrices go through the covariance route together, and the doubtful ones through an SVD.
Large ones, and any that those routes cannot take, go through the engine one by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from longaxis.accuracy import DEFAULT_TOL, Goal
from longaxis.backends.base import Backend
from longaxis.backends.blocks import Block
from longaxis.backends.stacks import LARGEST_BATCH, Stack, workspace
from longaxis.dtypes import EXACT_INTEGERS, Array, Host, Stored
from longaxis.fit import engine
from longaxis.fit.finish import signs_of
from longaxis.matrix.survey import Data
from longaxis.matrix.weights import read_weights
from longaxis.model.fitted import Settings
from longaxis.runners.job import Output, Pass
from longaxis.solvers import stacked
from longaxis.solvers.stacked import Solutions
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
    errors: slice
    mean: slice

    @classmethod
    def of(cls, count: int, width: int) -> Fields:
        ends = np.cumsum([0, count * width, count, count, width]).tolist()
        return cls(*map(slice, ends, ends[1:]))


def fit_all(
    table: Table,
    shape: tuple[int, int],
    settings: Settings,
    goal: Goal,
    open_one: Callable[..., Any],
) -> tuple[Backend, Any]:
    """A row of `Fields` for each matrix, after the backend for where those lie.

    `open_one(place, serial=...)` opens one matrix as a table.
    """
    (rows, width), total = shape, table.shape[0]
    fields, entries = Fields.of(int(goal.wanted), width), rows * width
    # No library but NumPy has a float wider than float64, so its blocks cannot hold one.
    is_small = entries <= _MOST_ENTRIES and min(shape) <= _WIDEST and table.stored.nbytes <= 8
    if is_small:
        task = partial(
            _fit_block,
            shape=shape,
            center=settings.center,
            goal=goal,
            stored=table.stored,
        )
        job = Pass(task, form="dense", vectors=_vectors(table), label="fit_stack")
        backend, out = table.computed(table.map(job, Output(fields.mean.stop, goal.dtype)))
        is_left = backend.xp.isnan(out[:, fields.errors.start])
        left = backend.to_host(backend.xp.nonzero(is_left)[0])
    else:
        backend, out = table.computed(np.empty((total, fields.mean.stop), goal.dtype))
        left = np.arange(total)
    if not left.size:
        return backend, out
    is_shared = entries <= _SHARED_ENTRIES and min(shape) in _SHARED_SIDES
    workers = table.runner.sharers(len(left), len(left) * entries * min(shape)) if is_shared else 1

    def fit_each(places: Host) -> None:
        for place in places.tolist():
            table.runner.checkpoint()
            with open_one(place, serial=workers > 1) as one:
                row = _fit_one(one, settings, goal).astype(goal.dtype)
            out[place, :] = backend.asarray(row)

    table.runner.spread(fit_each, np.array_split(left, workers))
    return backend, out


def _vectors(table: Table) -> int:
    """Where memory is short for the workspace of a whole batch, each matrix is charged its part."""
    entries = workspace(table.backend)
    is_short = 8 * entries * LARGEST_BATCH > table.runner.spare // 4
    return max(_WORK_PER_ENTRY, entries * is_short)


def _fit_block(
    block: Block, out: Array, shape: tuple[int, int], center: bool, goal: Goal, stored: Stored
) -> None:
    """A matrix that is left for the engine gets an error of NaN."""
    stack = block.stack(shape)
    backend, xp = stack.backend, stack.backend.xp
    found = stacked.by_covariance(stack, center, goal, stored.name == "float64")
    doubtful = np.flatnonzero(found.doubtful)
    results = _packed(stack, found, goal)
    if doubtful.size and stacked.takes_svd(*shape):
        redone = _packed(stack, stacked.by_svd(stack.chosen(doubtful), center, goal), goal)
        results[backend.asarray(found.doubtful)] = redone
    if stored.beyond_float64:
        # Such integers have more digits than the float64 that they were converted to.
        largest = xp.max(xp.abs(block.dense()), axis=1)
        results[largest >= EXACT_INTEGERS] = math.nan
    out[...] = backend.astype(results, goal.dtype)


def _packed(stack: Stack, found: Solutions, goal: Goal) -> Any:
    """In float64, and with the sign rule applied. The axes and the means stay on the device."""
    backend, xp, (total, count, width) = stack.backend, stack.backend.xp, found.axes.shape
    fields = Fields.of(count, width)
    # One row for each entry, so that every operation runs along all the matrices.
    results: Any = backend.empty((fields.mean.stop, total))
    columns = xp.reshape(xp.permute_dims(found.axes, (2, 1, 0)), (width, count * total))
    # Adding 0 turns −0 into 0.
    columns = columns * _signs(xp, columns, DEFAULT_TOL[goal.dtype]) + 0.0
    by_axis = xp.reshape(results[fields.axes, :], (count, width, total))
    by_axis[...] = xp.permute_dims(xp.reshape(columns, (width, count, total)), (1, 0, 2))
    results[fields.values, :] = backend.asarray(found.values)
    results[fields.mean, :] = found.mean.T
    # Near 0, the results' type rounds by a fixed amount, and that goes for the errors too.
    least = 2 * float(np.finfo(goal.dtype).smallest_subnormal) * (found.values > 0)
    errors = np.where(found.doubtful, np.nan, found.errors + least)
    results[fields.errors, :] = backend.asarray(errors)
    return results.T


def _signs(xp: Any, columns: Any, tie: float) -> Any:
    """`signs_of`, which takes only host arrays, for those of any device."""
    if xp is np:
        return signs_of(columns, tie)
    sizes = xp.abs(columns)
    is_peak = xp.astype(sizes >= xp.max(sizes, axis=0) * (1 - tie), xp.int8)
    peaks = xp.take_along_axis(columns, xp.argmax(is_peak, axis=0, keepdims=True), axis=0)
    return xp.copysign(xp.ones_like(peaks), peaks)


def _fit_one(table: Table, settings: Settings, goal: Goal) -> Host:
    data = Data(table, read_weights(None, table.shape[0]), settings.center, scale=False)
    model, _ = engine.decompose(engine.open_matrix(data, goal), goal, settings)
    report = model.report
    return np.concatenate(
        [model.map.axes.ravel(), report.singular_values, report.error, model.map.mean]
    )
