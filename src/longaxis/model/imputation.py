"""Applying a model to rows with gaps, under the distribution that `score` uses."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, cast

import numpy as np

from longaxis.backends.blocks import Block
from longaxis.backends.centring import Centring
from longaxis.backends.gaps import Covariance, complete
from longaxis.dtypes import F64, Array, DType
from longaxis.model import density
from longaxis.model.normal import WIDEST_SQUARE, Normal
from longaxis.model.record import Model
from longaxis.runners.job import Output, Pass
from longaxis.tables.gaps import refuse_infinity
from longaxis.tables.table import Table


class FilledTable:
    """A table whose maps see each gap as its conditional mean. In all else it is that table."""

    def __init__(self, table: Table, model: Model) -> None:
        self.table, self.normal = table, _normal(model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.table, name)

    def __enter__(self) -> FilledTable:
        self.table.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.table.__exit__(*error)

    def map(self, job: Pass, output: Output) -> Array:
        task = partial(
            _fill_and_go_on, job=job._replace(operands=()), centring=self.normal.centring
        )
        filling = self.job(task, self.normal.mean, self.normal.noise, *job.operands)
        # The blocks come raw, so that what was observed keeps its bits.
        filling = filling._replace(centring=Centring(), label=job.label)
        return self.table.map(filling, output._replace(on_gap=refuse_infinity))

    def job(self, task: Any, *operands: Array | None) -> Pass:
        rows, width = self.table.shape
        is_square = width <= min(rows, WIDEST_SQUARE) and 256 * width**2 <= self.runner.budget
        return self.normal.job(self.table, task, *operands, is_square=is_square)


def filled(table: Table, model: Model) -> Table:
    return cast(Table, FilledTable(table, model))


def impute(table: Table) -> Array:
    job = Pass(_copy, form="dense", label="impute")
    return table.map(job, Output(table.layout.width, table.stored.output, refuse_infinity))


def log_likelihood(model: Model, table: Table, dtype: DType, output: DType | None = None) -> Array:
    """Of the entries that were observed."""
    if not isinstance(table, FilledTable):
        return density.log_likelihood(model, table, dtype, output)
    density.warn_if_tail_is_in_doubt(model)
    noise = table.normal.noise
    log_volumes = (np.log(np.where(noise > 0, noise, 1.0)) + math.log(2 * math.pi) / 2) * (
        noise > 0
    )
    job = table.job(_log_likelihood, log_volumes)._replace(label="distances")
    return table.table.map(job, Output(1, output or dtype, refuse_infinity))[:, 0]


def _normal(model: Model) -> Normal:
    # Filling gaps does not depend on how small a noise is that is too small to measure.
    map, (deviations, noise) = model.map, density.floored(model._replace(tail_doubt=0.0))
    if model.n_components >= model.dimensions:
        noise = float(deviations.min())
    # After an edit, a component can have less variance than the noise.
    excess = (deviations / noise - 1) * (deviations / noise + 1)
    factors = map.exact_axes * np.sqrt(np.abs(excess))[:, None]
    noises = noise * map.divisors
    noises[list(map.left_out)] = 0.0
    return Normal.of(map.mean + map.mean_low, noises, factors, np.where(excess < 0, -1.0, 1.0))


def _fill_and_go_on(
    block: Block, out: Array, *operands: Any, job: Pass, centring: Centring, cells: int
) -> Any:
    backend, rows, (mean, noise, *later) = block.backend, block.dense(), operands[4:]
    means = complete(backend.block(rows, centring, F64), Covariance(*operands[:4]), cells).rows
    means *= noise
    means += mean
    rows = backend.xp.where(backend.xp.isnan(rows), means, rows)
    return job.task(backend.block(rows, job.centring, F64), out, *later)


def _copy(block: Block, out: Array) -> Any:
    rows, xp = block.dense(), block.backend.xp
    out[...] = xp.astype(rows, out.dtype, copy=False)
    # An infinity that has no gap in its row stays in its own column.
    return xp.sum(rows)


def _log_likelihood(block: Block, out: Array, *operands: Any, cells: int) -> None:
    backend, xp, normal = block.backend, block.backend.xp, Covariance(*operands[:4])
    rows, _, log_determinants, squares, _, _ = complete(block, normal, cells)
    if squares is None:
        squares = xp.sum(backend.matmul(rows, operands[2]) * rows, axis=1)
    log_volumes = xp.astype(~xp.isnan(block.dense()), xp.float64) @ operands[4]
    out[:, 0] = xp.astype((squares + log_determinants) * -0.5 - log_volumes, out.dtype)
