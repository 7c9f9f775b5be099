"""What the observed entries say of each column, before there is a model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longaxis.backends.blocks import Block
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F32, Array, Host, Parts
from longaxis.fit.engine import require_two_rows
from longaxis.fit.expectation import expect
from longaxis.matrix.weights import Weights, read_weights
from longaxis.model.normal import Normal
from longaxis.runners.job import Output, Pass
from longaxis.tables.gaps import refuse_infinity
from longaxis.tables.table import Table

_RECENTRINGS = 4
_INFLATION = 16.0
"""A column's squares about the shift may be this many times those about its mean."""


class Observed(NamedTuple):
    weights: Weights
    """With none for the empty rows."""
    mean: Host
    deviation: Host
    """With the divisor n. It is 0 for a column that is constant or empty."""
    shares: Host
    """Of the weight, for the rows that have each column."""
    gap_share: float
    covariance: Host | None
    """In standard units, with each gap at about the mean."""
    passes: int

    def unbiased_deviation(self, table: Table) -> Host:
        """With the divisor that `Totals` gives to each column's own rows."""
        totals, roots, unit = self.weights
        weight = self.shares * totals.weight
        divisor = weight - 1
        if not totals.whole:
            (squared,) = table.fold(
                Pass(_squared_weights, centring=Centring(roots=roots), form="dense")
            )
            squared = to_host(squared) * unit**2
            divisor = np.maximum(divisor, weight - squared / np.where(weight > 0, weight, 1.0))
        return self.deviation * np.sqrt(weight / np.where(self.deviation > 0, divisor, 1.0))


def observe(table: Table, weights: Weights, *, center: bool, is_square: bool) -> Observed:
    """By E steps of independent columns, which leave a gap at 0 and count it in their doubt."""
    rows, width = table.shape
    shift, unit = _guess(table, weights, center)
    passes = 0
    while True:
        independent = Normal.of(shift, unit, np.empty((0, width)))
        moments = expect(table, weights, independent, None if is_square else np.zeros((width, 1)))
        passes += 1
        if not np.isfinite(moments.squares).all():
            refuse_infinity(table)
            raise ValueError("The squares of X overflow float64. Divide it by a constant.")
        if passes == 1 and moments.empty_rows:
            weights, passes = _without_empty_rows(table, weights), passes + 1
            continue
        shares = np.where(moments.doubt < 1 - 1e-12, 1 - moments.doubt, 0.0)
        offset, squares = (
            m / np.where(shares > 0, shares, np.inf) for m in (moments.first, moments.squares)
        )
        offset *= center
        variances = np.maximum(squares - offset**2, 0.0)
        is_far = squares > _INFLATION * variances
        shift = shift + offset * unit
        if not is_far.any() or passes > _RECENTRINGS:
            break
    # What stays far from the nearest shift that there is must be constant.
    deviation, covariance = np.sqrt(variances) * ~is_far, None
    if is_square:
        gains = np.divide(1.0, deviation, out=np.zeros(width), where=deviation > 0)
        filled = moments.second - np.outer(offset * shares, offset * shares)
        covariance = filled * gains * gains[:, None]
        np.fill_diagonal(covariance, 1.0)
    gap_share = moments.gaps / (rows * width)
    return Observed(weights, shift, deviation * unit, shares, gap_share, covariance, passes)


def _guess(table: Table, weights: Weights, center: bool) -> tuple[Host, Host]:
    """A value from the middle of each column, so that a constant one gives zeros, and a unit."""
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


def _squared_weights(block: Block) -> Parts:
    xp, weights = block.backend.xp, block.row_roots() * block.row_roots()
    return ((weights * weights) @ xp.astype(~xp.isnan(block.dense()), xp.float64),)
