"""The E step: what a normal distribution expects of the complete rows, given what was observed."""

from __future__ import annotations

from typing import Any, NamedTuple

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.completion import by_precision
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, Host, Parts
from longaxis.matrix.weights import Weights
from longaxis.model.normal import Normal
from longaxis.runners.job import Pass
from longaxis.tables.table import Table


class Moments(NamedTuple):
    """Weighted means over the filled rows y = (x − mean) / unit."""

    first: Host
    second: Host
    """The mean of yyᵀ."""
    doubt: Host
    """The mean covariance of a row's gaps, given its observed entries."""
    deviance: float
    """The mean of yᵀPy + log det Pₘₘ, for the precision P and a row's missing columns m."""
    gaps: int
    empty_rows: int


def expect(table: Table, weights: Weights, normal: Normal) -> Moments:
    """Runs one E step. Every column must vary. If `normal` has no precision, the columns count as
    independent, and `second` and `doubt` hold only their diagonals."""
    centring, width = normal.centring._replace(roots=weights.roots), table.shape[1]
    if normal.precision is None:
        job = Pass(_independent, form="dense")
    else:
        job = normal.job(table, _expect)._replace(min_length=4 * width)
    *sums, totals = map(to_host, table.fold(job._replace(centring=centring)))
    weight = weights.totals.weight / weights.unit
    first, second, doubt = (part / weight for part in sums)
    return Moments(first, second, doubt, totals[0] / weight, *map(int, totals[1:]))


def _expect(block: Block, precision: Any, _: None, cells: int) -> Parts:
    xp, roots = block.backend.xp, block.row_roots()
    rows, counts, logs, doubt = by_precision(block, precision, cells, doubt=True)
    second, first = _weighted_like(block, rows).gram(sums=True)
    deviance = xp.sum(second * precision) + xp.sum(logs * roots * roots)
    return first, second, doubt, _totals(block, deviance, counts, rows.shape[1])


def _independent(block: Block) -> Parts:
    xp, rows, roots = block.backend.xp, block.dense(), block.row_roots()
    is_gap = xp.isnan(rows)
    first, squares = _weighted_like(block, xp.where(is_gap, 0.0, rows)).moments()
    gaps = xp.astype(is_gap, xp.float64)
    totals = _totals(block, xp.sum(squares), xp.sum(gaps, axis=1), rows.shape[1])
    return first, squares, block.backend.cross((roots * roots)[:, None], gaps)[0, :], totals


def _weighted_like(block: Block, rows: Array) -> Block:
    filled = block.backend.block(rows, Centring(), F64)
    filled.roots = block.roots
    return filled


def _totals(block: Block, deviance: Array, counts: Any, width: int) -> Array:
    xp = block.backend.xp
    counts = xp.where(block.row_roots() > 0, counts, 0.0)
    totals = (deviance, xp.sum(counts), xp.sum(xp.astype(counts == width, xp.float64)))
    return xp.concat([xp.reshape(each, (1,)) for each in totals])
