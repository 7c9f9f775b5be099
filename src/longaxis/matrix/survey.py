"""Finding a shift, a precision and units in which a pass over the data is accurate.

A sample guesses the shift. The column sums and squares of the pass itself then show whether the
guess, and the range of the number format, were good enough. If not, the pass is run again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.centring import Centring
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F32, F64, DType, Host, two_sum
from longaxis.matrix import passes
from longaxis.matrix.columns import Columns
from longaxis.matrix.weights import Weights
from longaxis.precisions.floats import FLOAT64
from longaxis.precisions.precision import Precision
from longaxis.tables.gaps import refuse_gaps
from longaxis.tables.table import Table

RESCALE = 2.0**600
"""Brings any float64 whose square is out of range well within it."""
_LARGEST_SQUARES = {F32: 1e30, F64: 1e280}
_SMALLEST_SQUARE = {F32: 1e-24, F64: 1e-280}
"""Under this mean square, underflow may have cost a column digits."""
_NEGLIGIBLE_BESIDE = {F32: 1e-3, F64: 1e-137}
"""Beside a column with this deviation, what underflows is below even float64's rounding."""
_RECENTRINGS = 3
_CENTRED = 1 / 32
"""Data whose mean² is typically this share of its variance is as good as centred."""


class Data(NamedTuple):
    """A table, and how D is made of it."""

    table: Table
    weights: Weights
    center: bool
    scale: bool | Host
    column_weight: Host | None = None

    @property
    def weight(self) -> float:
        """The total of the weights that the blocks carry."""
        return self.weights.totals.weight / self.weights.unit


class Guess(NamedTuple):
    """How the next pass should read the data."""

    centring: Centring
    needs_float64: bool = False
    underflow_is_checked: bool = False

    def widened(self, precision: Precision) -> Precision:
        return FLOAT64 if self.needs_float64 and precision.accumulator == F32 else precision


class Reading(NamedTuple):
    """A pass's own result, and what it saw of the columns, in the units of its blocks."""

    result: Any
    remainder: Host
    """What the shift leaves of the mean."""
    squares: Host
    """About the mean, where the data is centred."""

    @classmethod
    def of(cls, data: Data, result: Any, sums: Host | None, raw_squares: Host) -> Reading:
        """From sums and squares about the shift."""
        if sums is None or not data.center:
            return cls(result, np.zeros(len(raw_squares)), raw_squares)
        remainder = sums / data.weight
        return cls(result, remainder, raw_squares - remainder * sums)


class Survey(NamedTuple):
    """What is known of the columns, and how they were read to learn it."""

    guess: Guess
    remainder: Host
    columns: Columns
    precision: Precision

    def raw_squares(self, data: Data) -> Host:
        """The columns' sums of squares about the shift, which their rounding follows."""
        return self.columns.squares + data.weight * self.remainder**2

    def recentred(self, data: Data, tolerated: float = _CENTRED) -> Survey:
        """For later passes: with the shift at the measured mean, unless its offset is tolerated."""
        columns, (centring, needs_float64, checked) = self.columns, self.guess
        if self.precision.accumulator == F64:
            live = columns.squares[columns.squares > 0]
            fits = (live >= data.weight * _SMALLEST_SQUARE[F32]) & (live < _LARGEST_SQUARES[F32])
            needs_float64 |= not fits.all()
        remainder = self.remainder
        if data.center:
            mean, low = columns.mean, columns.mean_low
            centring = shifted(data.table, centring, mean, low, columns.deviation, tolerated)
            remainder = centring.remainder(mean, low)
            remainder = remainder if columns.unit is None else remainder * columns.unit
        return Survey(Guess(centring, needs_float64, checked), remainder, columns, self.precision)


def shifted(
    table: Table, centring: Centring, mean: Host, low: Any, deviation: Host, tolerated: float
) -> Centring:
    """With a shift for the columns that need one. `tolerated` is a typical mean² / variance."""
    if not table.shifts_freely:
        offsets = np.nan_to_num((mean / deviation) ** 2, nan=0.0, posinf=np.inf)
        offsets[~np.isfinite(deviation)] = np.inf
        needed = table.shifted_columns(offsets, tolerated, 16 * tolerated)
        mean, low = mean * needed, low * needed
    return centring.shifted_to(mean, low, table.stored)


def first_guess(data: Data) -> Guess:
    table, roots = data.table, data.weights.roots
    centring = Centring(roots=roots)
    sample = table.sample() if data.center else None
    if sample is None:
        return Guess(centring)
    values = sample.values
    if roots is None:
        weights = np.full(len(values), 1 / len(values))
    else:
        # A row without weight may hold anything.
        weights = roots[sample.rows] ** 2
        values, weights = values[weights > 0], weights[weights > 0]
        if not weights.size:
            return Guess(centring)
        weights /= weights.sum()
    # About one of the rows, so that a constant column gets its exact value.
    base = values[weights.argmax()].copy()
    values -= base
    offset = weights @ values
    mean = base + offset
    if np.count_nonzero(np.isfinite(mean)) < len(mean):
        refuse_gaps(table)
        mean = np.where(np.isfinite(mean), mean, 0.0)
    if table.shifts_freely:
        return Guess(centring.shifted_to(mean, 0.0, table.stored))
    values -= offset
    deviation = np.sqrt(np.einsum("i,ij,ij->j", weights, values, values))
    return Guess(shifted(table, centring, mean, 0.0, deviation, _CENTRED))


def survey(
    data: Data,
    guess: Guess,
    read: Callable[[Centring, Precision], Reading],
    precision: Precision,
    inflation: float = 8.0,
) -> tuple[Any, Survey, int]:
    """Repeat `read` until it is accurate. Gives its result, what it learnt, and the passes taken.

    No column's squares about the shift may be more than `inflation` times those about its mean.
    """
    recentrings = count = 0
    while True:
        precision = guess.widened(precision)
        if precision.whole_shift and guess.centring.shift is not None:
            whole = guess.centring._replace(shift=np.round(guess.centring.shift))
            guess = guess._replace(centring=whole)
        result, remainder, squares = read(guess.centring, precision)
        raw = squares + data.weight * remainder**2
        in_range, guess, checks = _check_range(data, guess, raw, precision.accumulator)
        count += 1 + checks
        if not in_range:
            continue
        columns = _columns(data, guess.centring, remainder, np.maximum(squares, 0.0))
        found = Survey(guess, remainder, columns, precision)
        # Squares that underflow say nothing of the shift, and are negligible if they got this far.
        least = data.weight * _SMALLEST_SQUARE[precision.accumulator]
        if recentrings == _RECENTRINGS or not np.count_nonzero(raw > inflation * squares + least):
            return result, found, count
        recentrings, guess = recentrings + 1, found.recentred(data).guess


def _unit(centring: Centring) -> Host | None:
    return centring.times(centring.down).up


def _columns(data: Data, centring: Centring, remainder: Host, squares: Host) -> Columns:
    unit, shift, fine = _unit(centring), centring.shift, centring.fine
    rest = remainder if unit is None else remainder / unit
    mean, low = two_sum(np.zeros_like(rest) if shift is None else shift, rest)
    if fine is not None:
        mean, low = two_sum(mean, low + fine)
    return Columns(
        mean,
        low,
        squares,
        unit=unit,
        totals=data.weights.totals,
        weight_unit=data.weights.unit,
        stored_eps=data.table.stored_eps,
        scale=data.scale,
        column_weight=data.column_weight,
    )


def _check_range(data: Data, guess: Guess, raw: Host, dtype: DType) -> tuple[bool, Guess, int]:
    """Whether no square overflowed or underflowed, the next guess, and the passes this took."""
    centring, checked = guess.centring, guess.underflow_is_checked
    # The square of any float32 fits a float64, so only a float64 pass needs other units.
    if np.count_nonzero(raw < _LARGEST_SQUARES[dtype]) < len(raw):
        refuse_gaps(data.table)
        if dtype == F64:
            down = np.where(raw < _LARGEST_SQUARES[F64], 1.0, 1 / RESCALE)
            down = down if centring.down is None else np.minimum(down, centring.down)
            if centring.down is not None and (down == centring.down).all():
                raise ValueError("X overflows float64. Divide it by a constant.")
            centring = centring._replace(down=down)
        return False, Guess(centring, True, checked), 0
    small = raw < data.weight * _SMALLEST_SQUARE[dtype]
    # Whole numbers without weights are either equal or far apart.
    is_whole = data.table.stored.eps == 0 and data.weights.roots is None
    if checked or is_whole or not np.count_nonzero(small):
        return True, guess, 0
    if data.scale is not True and data.column_weight is None:
        unit, divisors = _unit(centring), np.where(data.scale, data.scale, 1.0)
        gain = 1 / (divisors if unit is None else unit * divisors)
        largest = (np.sqrt(np.maximum(raw, 0.0) / data.weight) * gain).max()
        small &= _NEGLIGIBLE_BESIDE[dtype] * gain > largest
    checks = int((small & (raw == 0)).any())
    if checks:
        # Squares cannot tell a constant column from a tiny one. Magnitudes can.
        exact = dtype if data.table.stored.fits_float32 else F64
        job = passes.magnitudes()._replace(dtype=exact, centring=centring)
        small &= to_host(data.table.fold(job)[0]) > 0
    if not small.any():
        return True, guess._replace(underflow_is_checked=True), checks
    if dtype == F64:
        centring = centring._replace(up=np.where(small, RESCALE, 1.0))
    return False, Guess(centring, True, dtype == F64), checks
