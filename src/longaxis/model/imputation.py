"""Applying a model to rows with gaps."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, cast

import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.completion import by_factors, by_precision
from longaxis.dtypes import F64, Array, DType, Host
from longaxis.model import density
from longaxis.model.normal import Normal
from longaxis.model.record import Model
from longaxis.runners.job import Output, Pass
from longaxis.tables.gap_checks import refuse_infinity
from longaxis.tables.table import Table
from longaxis.tables.wrapped import WrappedTable


class FilledTable(WrappedTable):
    """A table whose `map` first fills each gap with its mean, given the rest of its row."""

    def __init__(self, table: Table, normal: Normal) -> None:
        self.table, self.normal = table, normal

    def map(self, job: Pass, output: Output) -> Array:
        normal, width = self.normal, len(self.normal.mean)
        # `places` maps each column to its fills. Those that do not vary share a column of zeros.
        places = np.full(width, len(normal.varying))
        places[normal.varying] = np.arange(len(normal.varying))
        task = partial(_fill_and_go_on, job=job._replace(operands=()), normal=_bare(normal))
        filling = normal.job(self.table, partial(task, places=places), *job.operands)
        # The blocks are not centred before filling, so that observed entries stay exact.
        return self.table.map(
            filling._replace(label=job.label), output._replace(on_gap=refuse_infinity)
        )


def filled(table: Table, normal: Normal) -> Table:
    return cast(Table, FilledTable(table, normal))


def impute(table: Table, empty: tuple[int, ...]) -> Array:
    """The gaps of the `empty` columns, of which the fit saw no value, stay NaN."""
    if isinstance(table, FilledTable):
        mean = table.normal.mean.copy()
        mean[list(empty)] = np.nan
        table = filled(table.table, table.normal._replace(mean=mean))
    job = Pass(_copy, form="dense", label="impute")
    return table.map(job, Output(table.layout.width, table.stored.output, refuse_infinity))


def log_likelihood(model: Model, table: Table, dtype: DType, output: DType | None = None) -> Array:
    """The log-likelihood of each row's observed entries, under probabilistic PCA."""
    if not isinstance(table, FilledTable):
        return density.log_likelihood(model, table, dtype, output)
    density.warn_if_tail_is_inaccurate(model)
    normal, signs = density.as_factors(model)
    log_volumes = np.log(normal.unit[normal.varying]) + math.log(2 * math.pi) / 2
    task = partial(_log_likelihood, normal=_bare(normal))
    job = normal.job(table.table, task, signs, log_volumes)._replace(label="distances")
    return table.table.map(job, Output(1, output or dtype, refuse_infinity))[:, 0]


def _bare(normal: Normal) -> Normal:
    """The distribution without its precision or factors, which reach a task as operands."""
    return Normal(normal.mean, normal.unit)


def _standardised(block: Block, normal: Normal) -> Block:
    backend, rows = block.backend, block.dense()
    if not normal.unit.all():
        rows = backend.xp.take(rows, backend.asarray(normal.varying), axis=1)
    return backend.block(rows, normal.centring, F64)


def _fill_and_go_on(
    block: Block, out: Array, *operands: Any, job: Pass, normal: Normal, places: Host, cells: int
) -> object:
    backend, xp, rows = block.backend, block.backend.xp, block.dense()
    precision, factors, *later = operands
    if not normal.unit.any():
        means = backend.zeros((rows.shape[0], 0))
    elif precision is None:
        means = by_factors(_standardised(block, normal), factors, cells)[0]
    else:
        means = by_precision(_standardised(block, normal), precision, cells).rows
    if not normal.unit.all():
        padded = xp.concat([means, backend.zeros((rows.shape[0], 1))], axis=1)
        means = xp.take(padded, backend.asarray(places), axis=1)
    means *= backend.asarray(normal.unit)
    means += backend.asarray(normal.mean)
    rows = xp.where(xp.isnan(rows), means, rows)
    return job.task(backend.block(rows, job.centring, F64), out, *later)


def _copy(block: Block, out: Array) -> Array:
    rows, xp = block.dense(), block.backend.xp
    out[...] = xp.astype(rows, out.dtype, copy=False)
    # An infinity need not spread to other columns here, so the pass checks this sum of them all.
    return xp.sum(rows)


def _log_likelihood(block: Block, out: Array, *operands: Any, normal: Normal, cells: int) -> None:
    backend, xp, block = block.backend, block.backend.xp, _standardised(block, normal)
    _, factors, signs, log_volumes = operands
    rows, scores, log_determinants = by_factors(block, factors, cells, signs)
    squares = backend.row_squares(rows - backend.matmul(scores, factors)) + scores * scores @ signs
    volumes = xp.astype(~xp.isnan(block.dense()), xp.float64) @ log_volumes
    out[:, 0] = xp.astype((squares + log_determinants) * -0.5 - volumes, out.dtype)
