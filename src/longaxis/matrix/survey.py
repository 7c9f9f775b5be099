"""Finding a shift, a precision and units in which a pass over the data is accurate.

The mean is not known before the first pass, so a shift near it is estimated from a sample and
subtracted instead. The column sums and squares of the pass then show whether the shift was near
enough, and whether any square overflowed or underflowed. If need be, the pass is run again.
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
from longaxis.tables.gap_checks import refuse_gaps
from longaxis.tables.table import Table

RESCALE = 2.0**600
"""Brings any float64 whose square is out of range well within it."""
_LARGEST_SQUARES = {F32: 1e30, F64: 1e280}
_SMALLEST_SQUARE = {F32: 1e-24, F64: 1e-280}
"""Under this mean square, underflow may have cost a column digits."""
_NEGLIGIBLE_BESIDE = {F32: 1e-3, F64: 1e-137}
"""Beside a column with this deviation, what underflows is below even float64's rounding."""
_RECENTRINGS = 3
"""The most times that a pass is repeated with a better shift."""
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


class ReadMode(NamedTuple):
    """The choices made before a pass: its shift and units, and whether it needs float64."""

    centring: Centring
    needs_float64: bool = False
    underflow_is_checked: bool = False

    def widened(self, precision: Precision) -> Precision:
        return FLOAT64 if self.needs_float64 and precision.accumulator == F32 else precision


class PassResult(NamedTuple):
    """What one pass returned, before `survey` has checked it, in the units of its `ReadMode`."""

    result: Any
    remainder: Host
    """The mean minus the shift."""
    squares: Host
    """Each column's sum of squares: about the mean, or about 0 if the fit does not centre."""

    @classmethod
    def of(cls, data: Data, result: Any, sums: Host | None, raw_squares: Host) -> PassResult:
        """From sums and squares about the shift."""
        if sums is None or not data.center:
            return cls(result, np.zeros(len(raw_squares)), raw_squares)
        remainder = sums / data.weight
        return cls(result, remainder, raw_squares - remainder * sums)


class Survey(NamedTuple):
    """The column statistics from a `PassResult` that passed the checks, with its `ReadMode`."""

    mode: ReadMode
    remainder: Host
    columns: Columns
    precision: Precision

    def raw_squares(self, data: Data) -> Host:
        """The columns' sums of squares about the shift, which their rounding follows."""
        return self.columns.squares + data.weight * self.remainder**2

    def recentred(self, data: Data, tolerated: float = _CENTRED) -> Survey:
        """The same, with the shift moved to the measured mean. `tolerated` is as for `shifted`."""
        columns, (centring, needs_float64, checked) = self.columns, self.mode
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
        return Survey(
            ReadMode(centring, needs_float64, checked), remainder, columns, self.precision
        )


def shifted(
    table: Table, centring: Centring, mean: Host, low: Any, deviation: Host, tolerated: float
) -> Centring:
    """Shift to mean + low. Where that is costly, columns may stay unshifted while their mean² /
    variance is typically under `tolerated`."""
    if not table.shifts_freely:
        offsets = np.nan_to_num((mean / deviation) ** 2, nan=0.0, posinf=np.inf)
        offsets[~np.isfinite(deviation)] = np.inf
        needed = table.shifted_columns(offsets, tolerated, 16 * tolerated)
        mean, low = mean * needed, low * needed
    return centring.shifted_to(mean, low, table.stored)


def first_mode(data: Data) -> ReadMode:
    table, roots = data.table, data.weights.roots
    centring = Centring(roots=roots)
    sample = table.sample() if data.center else None
    if sample is None:
        return ReadMode(centring)
    values = sample.values
    if roots is None:
        weights = np.full(len(values), 1 / len(values))
    else:
        # A row without weight may hold anything.
        weights = roots[sample.rows] ** 2
        values, weights = values[weights > 0], weights[weights > 0]
        if not weights.size:
            return ReadMode(centring)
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
        return ReadMode(centring.shifted_to(mean, 0.0, table.stored))
    values -= offset
    deviation = np.sqrt(np.einsum("i,ij,ij->j", weights, values, values))
    return ReadMode(shifted(table, centring, mean, 0.0, deviation, _CENTRED))


def survey(
    data: Data,
    mode: ReadMode,
    read: Callable[[Centring, Precision], PassResult],
    precision: Precision,
    inflation: float = 8.0,
) -> tuple[Any, Survey, int]:
    """Repeat `read` until it is accurate. Gives its result, what it learnt, and the passes taken.

    No column's squares about the shift may be more than `inflation` times those about its mean.
    """
    recentrings = count = 0
    while True:
        precision = mode.widened(precision)
        if precision.whole_shift and mode.centring.shift is not None:
            whole = mode.centring._replace(shift=np.round(mode.centring.shift))
            mode = mode._replace(centring=whole)
        result, remainder, squares = read(mode.centring, precision)
        raw = squares + data.weight * remainder**2
        in_range, mode, checks = _check_range(data, mode, raw, precision.accumulator)
        count += 1 + checks
        if not in_range:
            continue
        columns = _columns(data, mode.centring, remainder, np.maximum(squares, 0.0))
        found = Survey(mode, remainder, columns, precision)
        # Squares that underflow say nothing of the shift, and are negligible if they got this far.
        least = data.weight * _SMALLEST_SQUARE[precision.accumulator]
        if recentrings == _RECENTRINGS or not np.count_nonzero(raw > inflation * squares + least):
            return result, found, count
        recentrings, mode = recentrings + 1, found.recentred(data).mode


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


def _check_range(data: Data, mode: ReadMode, raw: Host, dtype: DType) -> tuple[bool, ReadMode, int]:
    """Whether no square overflowed or underflowed, the next mode, and the passes this took."""
    centring, checked = mode.centring, mode.underflow_is_checked
    # The square of any float32 fits a float64, so only a float64 pass needs other units.
    if np.count_nonzero(raw < _LARGEST_SQUARES[dtype]) < len(raw):
        refuse_gaps(data.table)
        if dtype == F64:
            down = np.where(raw < _LARGEST_SQUARES[F64], 1.0, 1 / RESCALE)
            down = down if centring.down is None else np.minimum(down, centring.down)
            if centring.down is not None and (down == centring.down).all():
                raise ValueError("X overflows float64. Divide it by a constant.")
            centring = centring._replace(down=down)
        return False, ReadMode(centring, True, checked), 0
    small = raw < data.weight * _SMALLEST_SQUARE[dtype]
    # Whole numbers without weights are either equal or far apart.
    is_whole = data.table.stored.eps == 0 and data.weights.roots is None
    if checked or is_whole or not np.count_nonzero(small):
        return True, mode, 0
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
        return True, mode._replace(underflow_is_checked=True), checks
    if dtype == F64:
        centring = centring._replace(up=np.where(small, RESCALE, 1.0))
    return False, ReadMode(centring, True, dtype == F64), checks
