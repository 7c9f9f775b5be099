"""Finding a shift, a precision and units in which a pass over the data is accurate.

A sample guesses the shift. The column sums and squares of the pass itself then show whether the
guess, and the range of the number format, were good enough. If not, the pass is run again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.libraries import to_host
from longaxis.dtypes import F32, F64, Array, DType, Host, two_sum
from longaxis.sources import kernels
from longaxis.sources.centring import Centring
from longaxis.sources.columns import Columns
from longaxis.sources.gaps import refuse_gaps
from longaxis.sources.table import SAMPLE_CELLS, Pass, Table
from longaxis.sources.weights import Weights

RESCALE = 2.0**600
"""Brings any float64 whose square is out of range well within it."""
_LARGEST_SQUARES = {F32: 1e30, F64: 1e280}
_SMALLEST_SQUARE = {F32: 1e-24, F64: 1e-280}
"""Under this mean square, underflow may have cost a column digits."""
_NEGLIGIBLE_BESIDE = {F32: 1e-3, F64: 1e-137}
"""Beside a column with this deviation, what underflows is below even float64's rounding."""
_RECENTRINGS = 3


class Reading(NamedTuple):
    """A pass's own result, and what it saw of the columns, in the units of its blocks."""

    result: Array
    remainder: Host
    squares: Host
    """About the mean, where the data is centred."""


class Survey:
    def __init__(self, table: Table, weights: Weights, center: bool, scale: bool | Host) -> None:
        self.table, self.weights, self.center, self.scale = table, weights, center, scale
        self.weight = weights.totals.weight / weights.unit
        self.centring = Centring(roots=weights.roots)
        self.remainder: Host
        self.columns: Columns
        self.dtype: DType | None = None
        """The precision in which the columns were last measured."""
        self.passes = 0
        self.needs_float64 = not table.backend.trusts_float32
        self._known_finite = self._known_in_range = False
        if center:
            self._guess_shift()

    @property
    def raw_squares(self) -> Host:
        """The columns' sums of squares about the shift, which their rounding follows."""
        return self.columns.squares + self.weight * self.remainder**2

    def has_measured(self, dtype: DType) -> bool:
        return self.dtype is not None and self.dtype.itemsize >= dtype.itemsize

    def next_pass(self, kernel: Callable[..., Any], dtype: DType, **details: Any) -> Pass:
        self.passes += 1
        return Pass(kernel, dtype, self.centring, label=f"pass {self.passes}", **details)

    def run(self, read: Callable[[DType], Reading], dtype: DType, inflation: float = 8.0) -> Array:
        """Repeat `read` until it is accurate: no column's squares about the shift may be more
        than `inflation` times those about its mean."""
        recentrings = 0
        while True:
            dtype = F64 if self.needs_float64 else dtype
            result, self.remainder, squares = read(dtype)
            raw = squares + self.weight * self.remainder**2
            if not self._in_range(raw, dtype):
                continue
            self._record(np.maximum(squares, 0.0), dtype)
            if recentrings == _RECENTRINGS or not np.count_nonzero(raw > inflation * squares):
                return result
            recentrings += 1
            self.recentre()

    def recentre(self, *, lenient: bool = False) -> None:
        """Prepare later passes: move the shift to the measured mean, and see if float32 will do.

        `lenient` is for thin products, where subtracting a mean no larger than the spread would
        cost a third of the time. The error estimates count what is left of it.
        """
        columns = self.columns
        live = columns.squares[columns.squares > 0]
        in_range = (live >= self.weight * _SMALLEST_SQUARE[F32]) & (live < _LARGEST_SQUARES[F32])
        self.needs_float64 |= self.dtype is F64 and not in_range.all()
        if not self.center:
            return
        self._shift_to(columns.mean, columns.mean_low, columns.deviation, lenient=lenient)
        self.remainder = self.centring.remainder(columns.mean, columns.mean_low)
        if columns.unit is not None:
            self.remainder *= columns.unit

    def moments(self, sums: Host, raw: Host) -> tuple[Host, Host]:
        """The remainder and the squares of a reading, from sums about the shift."""
        remainder = sums / self.weight if self.center else np.zeros_like(raw)
        return remainder, raw - remainder * sums

    def _guess_shift(self) -> None:
        table = self.table
        sample = table.sample()
        if sample is None:
            return
        values = sample.values
        if self.weights.roots is None:
            weights = np.full(len(values), 1 / len(values))
        else:
            # A row without weight may hold anything.
            weights = self.weights.roots[sample.rows] ** 2
            values, weights = values[weights > 0], weights[weights > 0]
            if not weights.size:
                return
            weights /= weights.sum()
        # About one of the rows, so that a constant column gets its exact value.
        base = values[weights.argmax()].copy()
        values -= base
        offset = weights @ values
        mean = base + offset
        if np.count_nonzero(np.isfinite(mean)) < len(mean):
            self._require_finite()
            mean = np.where(np.isfinite(mean), mean, 0.0)
        if table.entries <= SAMPLE_CELLS and not table.sparse:
            self.centring = self.centring.shifted_to(mean, 0.0, table.stored)
            return
        values -= offset
        self._shift_to(mean, 0.0, np.sqrt(weights @ np.square(values, out=values)))

    def _shift_to(
        self, mean: Host, low: Host | float, deviation: Host, *, lenient: bool = False
    ) -> None:
        distance = np.nan_to_num((mean / deviation) ** 2, nan=0.0, posinf=np.inf)
        distance[~np.isfinite(deviation)] = np.inf
        if self.table.sparse:
            needed = distance > 3
            mean, low = mean * needed, low * needed
        elif distance.mean() <= (most := 2 if lenient else 1 / 32) and distance.max() <= 16 * most:
            # Data that is as good as centred goes to the product without a copy.
            mean = np.zeros_like(mean)
        self.centring = self.centring.shifted_to(mean, low, self.table.stored)

    def _unit(self) -> Host | None:
        _, _, down, up, _ = self.centring
        return down if up is None else up if down is None else down * up

    def _record(self, squares: Host, dtype: DType) -> None:
        unit, (shift, fine, *_) = self._unit(), self.centring
        rest = self.remainder if unit is None else self.remainder / unit
        mean, low = two_sum(np.zeros_like(rest) if shift is None else shift, rest)
        if fine is not None:
            mean, low = two_sum(mean, low + fine)
        self.dtype = dtype
        self.columns = Columns(
            mean,
            low,
            squares,
            unit=unit,
            totals=self.weights.totals,
            weight_unit=self.weights.unit,
            stored_eps=self.table.stored_eps,
            scale=self.scale,
        )

    def _require_finite(self) -> None:
        if not self._known_finite:
            refuse_gaps(self.table)
            self._known_finite = True

    def _in_range(self, raw: Host, dtype: DType) -> bool:
        """Whether no square overflowed or underflowed. If one did, prepare a better pass."""
        centring = self.centring
        if np.count_nonzero(raw < _LARGEST_SQUARES[dtype]) < len(raw):
            self._require_finite()
            if dtype == F64:
                down = np.where(raw < _LARGEST_SQUARES[F64], 1.0, 1 / RESCALE)
                down = down if centring.down is None else np.minimum(down, centring.down)
                if centring.down is not None and (down == centring.down).all():
                    raise ValueError("X overflows float64. Divide it by a constant.")
                self.centring = centring._replace(down=down)
        elif self._known_in_range or not np.count_nonzero(
            raw < self.weight * _SMALLEST_SQUARE[dtype]
        ):
            return True
        else:
            small = self._underflowed(raw, dtype)
            self._known_in_range = dtype == F64 or not small.any()
            if not small.any():
                return True
            if dtype == F64:
                self.centring = centring._replace(up=np.where(small, RESCALE, 1.0))
        # The square of any float32 fits a float64.
        self.needs_float64 = True
        return False

    def _underflowed(self, raw: Host, dtype: DType) -> Host:
        """The columns that are not constant, lost digits to underflow, and matter."""
        small = raw < self.weight * _SMALLEST_SQUARE[dtype]
        if self.scale is not True:
            unit, divisors = self._unit(), np.where(self.scale, self.scale, 1.0)
            gain = 1 / (divisors if unit is None else unit * divisors)
            largest = (np.sqrt(np.maximum(raw, 0.0) / self.weight) * gain).max()
            small &= _NEGLIGIBLE_BESIDE[dtype] * gain > largest
        if not (small & (raw == 0)).any():
            return small
        # Squares cannot tell a constant column from a tiny one. Magnitudes can.
        precision = dtype if self.table.stored.fits_float32 else F64
        job = self.next_pass(kernels.magnitudes, precision)
        return small & (to_host(self.table.fold(job)[0]) > 0)
