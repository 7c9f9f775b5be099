"""What the observed entries say of each column, before there is a model."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import to_host
from longaxis.dtypes import EPS64, F32, Array, Host, Parts
from longaxis.fit.engine import require_two_rows
from longaxis.fit.gaps.expectation import expect
from longaxis.matrix.columns import is_rounding
from longaxis.matrix.weights import Weights, read_weights
from longaxis.model.normal import Normal
from longaxis.runners.job import Output, Pass
from longaxis.tables.gap_checks import refuse_infinity
from longaxis.tables.table import Table

_RECENTRINGS = 4
_INFLATION = 16.0
"""A column is measured again if its squares about the shift are over this many times those about
its mean, since its variance would lose digits."""


class Observed(NamedTuple):
    table: Table
    weights: Weights
    """The weights of the rows. A row in which every entry is missing has the weight 0."""
    center: bool
    mean: Host
    deviation: Host
    """Each column's deviation, with the divisor n. 0 if it is empty, or constant up to rounding."""
    shares: Host
    """For each column, the share of the total weight in the rows where it is observed."""
    gaps: int
    covariance: Host | None
    """The covariance in standard units, with each gap at about its column's mean. Its diagonal is
    set to 1. Only the full model needs it, so it is otherwise None."""
    passes: int

    @property
    def rows(self) -> float:
        return self.weights.totals.effective_rows

    @property
    def resolution(self) -> float:
        """The smallest change, in standard units, that the rounding of the means lets one see."""
        return float(8 * EPS64 * (np.abs(self.mean) / self.deviation).max(initial=0))

    def overlaps(self, columns: Host) -> Host:
        """The share of the weight in rows that have both, for each of `columns` and any column."""
        centring = Centring(roots=self.weights.roots)
        task = partial(_overlaps, columns=columns)
        job = Pass(task, centring=centring, form="dense", vectors=len(columns))
        (total,) = self.table.fold(job._replace(label="checking"))
        return to_host(total).T * (self.weights.unit / self.weights.totals.weight)


def observe(
    table: Table, weights: Weights, *, center: bool, is_square: bool, scales: bool = False
) -> Observed:
    """Measures each column by E steps that take the columns as independent. Those fill a gap with
    0, and a column's doubt is then its share of gaps.

    Only a fit that `scales` takes a column for constant that varies by its own type's rounding.
    """
    width, passes = table.shape[1], 0
    shift, unit = _first_shift(table, weights, center)
    while True:
        moments = expect(table, weights, Normal(shift, unit, np.eye(width) if is_square else None))
        squares, doubt = (m.diagonal() if is_square else m for m in (moments.second, moments.doubt))
        passes += 1
        if not np.isfinite(squares).all():
            refuse_infinity(table)
            raise ValueError("The squares of X overflow float64. Divide it by a constant.")
        if passes == 1 and moments.empty_rows:
            weights, passes = _without_empty_rows(table, weights), passes + 1
            continue
        shares = np.where(doubt < 1 - 1e-12, 1 - doubt, 0.0)
        offset, squares = (
            m / np.where(shares > 0, shares, np.inf) for m in (moments.first, squares)
        )
        offset *= center
        variances = np.maximum(squares - offset**2, 0.0)
        is_far = squares > _INFLATION * variances
        shift = shift + offset * unit
        if not is_far.any() or passes > _RECENTRINGS:
            break
    # A column whose squares are still inflated after the last shift must be constant.
    deviation, covariance = np.sqrt(variances) * ~is_far, None
    eps = table.stored_eps if scales else np.minimum(table.stored_eps, EPS64)
    deviation[is_rounding(deviation * unit, shift, eps)] = 0.0
    if is_square:
        gains = np.divide(1.0, deviation, out=np.zeros(width), where=deviation > 0)
        filled = moments.second - np.outer(offset * shares, offset * shares)
        covariance = filled * gains * gains[:, None]
        np.fill_diagonal(covariance, 1.0)
    found = (shift, deviation * unit, shares, moments.gaps, covariance, passes)
    return Observed(table, weights, center, *found)


def _first_shift(table: Table, weights: Weights, center: bool) -> tuple[Host, Host]:
    """A first shift and unit for each column. The shift is an actual entry near the median, so that
    a constant column becomes exact zeros."""
    width, sample = table.shape[1], table.sample()
    if sample is None:
        return np.zeros(width), np.ones(width)
    values = sample.values
    if weights.roots is not None:
        values[weights.roots[sample.rows] == 0] = np.nan
    values[np.isinf(values)] = np.nan
    middle = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0) // 2
    shift = np.nan_to_num(np.sort(values, axis=0)[middle, np.arange(width)]) * center
    reach = np.nan_to_num(np.abs(values - shift)).max(axis=0)
    reach = np.where(reach > 0, reach, np.where(shift != 0, np.abs(shift), reach.max()))
    return shift, np.ldexp(1.0, np.frexp(reach)[1])


def _without_empty_rows(table: Table, weights: Weights) -> Weights:
    has_values = to_host(table.map(Pass(_has_values, form="dense"), Output(1, F32)))[:, 0] > 0
    if not has_values.any():
        raise ValueError("Every entry of X is missing. Check how the data was loaded.")
    given = 1 if weights.roots is None else weights.roots.weights
    weights = read_weights(np.where(has_values, given, np.uint8(0)), len(has_values))
    require_two_rows(weights.totals)
    return weights


def _has_values(block: Block, out: Array) -> None:
    xp = block.backend.xp
    out[:, 0] = xp.astype(~xp.all(xp.isnan(block.dense()), axis=1), out.dtype)


def _overlaps(block: Block, columns: Host) -> Parts:
    backend, xp = block.backend, block.backend.xp
    seen = xp.astype(~xp.isnan(block.dense()), xp.float64) * block.row_roots()[:, None]
    return (backend.cross(seen, xp.take(seen, backend.asarray(columns), axis=1)),)
