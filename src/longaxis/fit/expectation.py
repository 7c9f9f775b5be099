"""The E step: what a normal distribution expects of the complete rows, given what was observed."""

from __future__ import annotations

from typing import Any, NamedTuple

from longaxis.backends.blocks import Block
from longaxis.backends.centring import Centring
from longaxis.backends.gaps import Covariance, complete
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Host, Parts
from longaxis.matrix.weights import Weights
from longaxis.model.normal import Normal
from longaxis.tables.table import Table


class Moments(NamedTuple):
    """Weighted means over the rows, of y = (x − mean) / noise."""

    first: Host
    second: Host
    """Of yyᵀ, times the basis if there is one."""
    squares: Host
    """Its diagonal, without the doubt."""
    doubt: Host
    """The conditional variances of the gaps."""
    deviance: float
    """−2 log-likelihood of the observed y, up to a constant."""
    gaps: int
    empty_rows: int


def expect(table: Table, weights: Weights, normal: Normal, basis: Host | None = None) -> Moments:
    job = normal.job(table, _expect, basis, is_square=basis is None)
    job = job._replace(
        centring=job.centring._replace(roots=weights.roots),
        vectors=table.shape[1] if basis is None else basis.shape[1],
        min_length=4 * table.shape[1] if basis is None else 1,
    )
    *sums, totals = map(to_host, table.fold(job))
    weight = weights.totals.weight / weights.unit
    first, second, squares, doubt = (part / weight for part in sums)
    return Moments(first, second, squares, doubt, totals[0] / weight, *map(int, totals[1:]))


def _expect(block: Block, *operands: Any, cells: int) -> Parts:
    backend, xp, normal, basis = (
        block.backend,
        block.backend.xp,
        Covariance(*operands[:4]),
        operands[4],
    )
    rows, gaps, logs, squares, doubt, variances = complete(block, normal, cells, basis, doubt=True)
    assert doubt is not None
    assert variances is not None
    filled, roots = backend.block(rows, Centring(), F64), block.row_roots()
    filled.roots = block.roots
    if basis is None:
        second, first = filled.gram(sums=True)
        diagonal = xp.linalg.diagonal(second)
    else:
        second, (first, diagonal) = filled.product(basis)[0], filled.moments()
    deviance = xp.sum(second * normal.precision if squares is None else squares)
    deviance = deviance + xp.sum(logs * roots * roots)
    is_empty = xp.equal(gaps, rows.shape[1])
    empty_rows = xp.sum(xp.astype(is_empty, xp.float64))
    totals = xp.concat([xp.reshape(total, (1,)) for total in (deviance, xp.sum(gaps), empty_rows)])
    # Merging adds in place, so no part may be a view of another.
    return first, second + doubt, diagonal + 0.0, variances + 0.0, totals
