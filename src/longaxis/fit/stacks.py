"""A fit of each matrix in a stack. A table holds the stack, with one flattened matrix in each row.

Small matrices go through the covariance route together, and the doubtful ones through an SVD.
Large ones, and any that those routes cannot take, go through the engine one by one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from longaxis.accuracy import DEFAULT_TOL, Goal
from longaxis.backends.blocks import Block
from longaxis.backends.libraries import to_host
from longaxis.backends.stacks import Stack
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
) -> Host:
    """A row of `Fields` for each matrix. `open_one(place, serial=...)` opens one as a table."""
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
        job = Pass(task, form="dense", vectors=_WORK_PER_ENTRY, label="fit_stack")
        out = to_host(table.map(job, Output(fields.mean.stop, goal.dtype)))
        left = np.flatnonzero(np.isnan(out[:, fields.errors.start]))
    else:
        out, left = np.empty((total, fields.mean.stop), goal.dtype), np.arange(total)
    if not left.size:
        return out
    results = np.require(out, requirements="W")
    is_shared = entries <= _SHARED_ENTRIES and min(shape) in _SHARED_SIDES
    workers = table.runner.sharers(len(left), len(left) * entries * min(shape)) if is_shared else 1

    def fit_each(places: Host) -> None:
        for place in places.tolist():
            table.runner.checkpoint()
            with open_one(place, serial=workers > 1) as one:
                results[place] = _fit_one(one, settings, goal)

    table.runner.spread(fit_each, np.array_split(left, workers))
    return results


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
        results[doubtful] = redone
    if stored.beyond_float64:
        # Such integers have more digits than the float64 that they were converted to.
        largest = xp.max(xp.abs(block.dense()), axis=1)
        results[backend.to_host(largest >= EXACT_INTEGERS)] = np.nan
    out[...] = backend.asarray(results.astype(goal.dtype, copy=False))


def _packed(stack: Stack, found: Solutions, goal: Goal) -> Host:
    """On the host, where `PCA` too applies the sign rule."""
    mean, axes = stack.backend.gather(found.mean, found.axes)
    total, count, width = axes.shape
    fields = Fields.of(count, width)
    # One row for each entry, so that every operation runs along all the matrices.
    results = np.empty((fields.mean.stop, total))
    columns = axes.transpose(2, 1, 0).reshape(width, count * total)
    # Adding 0 turns −0 into 0.
    columns = columns * signs_of(columns, DEFAULT_TOL[goal.dtype]) + 0.0
    by_axis = results[fields.axes].reshape(count, width, total)
    by_axis[...] = columns.reshape(width, count, total).transpose(1, 0, 2)
    results[fields.values], results[fields.mean] = found.values, mean.T
    # Near 0, the results' type rounds by a fixed amount, and that goes for the errors too.
    least = 2 * float(np.finfo(goal.dtype).smallest_subnormal) * (found.values > 0)
    results[fields.errors] = np.where(found.doubtful, np.nan, found.errors + least)
    return results.T


def _fit_one(table: Table, settings: Settings, goal: Goal) -> Host:
    data = Data(table, read_weights(None, table.shape[0]), settings.center, scale=False)
    model, _ = engine.decompose(engine.open_matrix(data, goal), goal, settings)
    report = model.report
    return np.concatenate(
        [model.map.axes.ravel(), report.singular_values, report.error, model.map.mean]
    )
