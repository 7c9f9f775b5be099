"""What is known of each column, and the scaling that follows from it."""

from __future__ import annotations

import math

import numpy as np

from longaxis.dtypes import EPS, EPS64, F32, DType, Host
from longaxis.matrix.weights import Totals

_COMFORTABLE = 1e60
"""Sums of squares within this factor of 1 can be squared again without overflow."""
_SPACINGS = 1.25
"""Values that lie at most one step of their type from the middle one deviate by less than this."""
_LONG_SUM = 2.0
"""A deviation of this many ε times the mean is what adding up a few hundred shares can leave."""
_LARGEST_WHOLE = 1e4
"""Above this, a float32 mean is often whole by chance, so only powers of ten count as round."""
_LARGEST_TOTAL = 1e6
_MOST_NOISE = 0.25
_COARSE = 0.25
"""Where a type's numbers are this far apart, as years are in float16, one step may be real data."""


def is_rounding(deviation: Host, mean: Host, eps: float | Host) -> Host:
    """Whether each column is constant up to the rounding of the type that it is stored in."""
    size = np.abs(mean)
    is_near = deviation <= _LONG_SUM * eps * size
    if not is_near.any():
        return is_near
    # The spacing above a power of two, for a mean that has fallen just short of one.
    spacing = eps * np.ldexp(0.5, np.frexp(size * (1 + 2 * eps))[1])
    # A sum of shares gathers more rounding, and is recognised by a round mean such as 1 or 100.
    # Any mean will do in float64. 16-bit types get no such allowance, as they sum in float32.
    with np.errstate(divide="ignore", invalid="ignore"):
        power = np.minimum(10 ** np.round(np.log10(size)), _LARGEST_TOTAL)
    nearest = np.where(size < _LARGEST_WHOLE, np.round(size), power)
    is_round = (np.abs(size - nearest) <= 2 * _LONG_SUM * eps * size) & (eps <= EPS[F32])
    is_fine = (spacing < _COARSE) | (np.abs(size - power) <= spacing)
    return is_near & (((deviation <= _SPACINGS * spacing) & is_fine) | is_round | (eps <= EPS64))


def flat_divisors(mean: Host) -> Host:
    """For columns that vary only by rounding: a power of two near the mean, and at least 1."""
    return np.ldexp(1.0, np.maximum(np.frexp(mean)[1] - 1, 0))


class Columns:
    """Column statistics, in the units of the blocks: √(w / weight_unit) (x − mean) · unit.

    `unit` holds powers of two that keep extreme columns in range. Solvers see those columns times
    `factor`, and their singular values times `magnitude` are the components' standard deviations.
    """

    def __init__(
        self,
        mean: Host,
        mean_low: Host,
        squares: Host,
        *,
        unit: Host | None,
        totals: Totals,
        weight_unit: float,
        stored_eps: float | Host,
        scale: bool | Host,
        column_weight: Host | None = None,
    ) -> None:
        self.mean, self.mean_low, self.squares = mean, mean_low, squares
        self.unit, self.totals, self.weight_unit = unit, totals, weight_unit
        self._stored_eps = stored_eps
        # A lone row has no divisor, and is of use only to a stream or a plain SVD.
        self.divisor = totals.divisor or 1.0
        self.magnitude = math.sqrt(weight_unit / self.divisor)
        self.deviation = np.sqrt(squares) * self.magnitude
        if unit is not None:
            self.deviation /= unit
        self.scale = None if scale is False else self._divisors(scale)
        if scale is True and self.scale is not None:
            # Scaling would blow a column's rounding up into a component. It counts as constant,
            # with a divisor that keeps the same rounding in new rows negligible.
            flat = is_rounding(self.deviation, mean, stored_eps) & (squares > 0)
            self.scale[flat] = flat_divisors(mean[flat])
            self.deviation[flat] = 0.0
            self.squares = squares = np.where(flat, 0.0, squares)
        if column_weight is not None:
            counts = column_weight > 0
            roots = np.sqrt(np.where(counts, column_weight, 1.0))
            self.scale = np.where(counts, 1.0 if self.scale is None else self.scale, 1.0) / roots
            self.deviation[~counts] = 0.0
            self.squares = squares = np.where(counts, squares, 0.0)

        self.factor: Host | None = None
        self.total = float(squares.sum())
        if unit is None and self.scale is None and 1 / _COMFORTABLE < self.total < _COMFORTABLE:
            return
        divisors = np.ones_like(squares) if self.scale is None else self.scale
        largest = float((self.deviation / divisors).max()) or 1.0
        if not math.isfinite(largest):
            raise ValueError("The spread of a column overflows float64. Divide X by a constant.")
        units = divisors if unit is None else divisors * unit
        self.factor = np.where(squares > 0, 1 / (units * largest), 0.0)
        self.magnitude *= largest
        self.total = float(self.weighed(squares).sum())

    def _divisors(self, scale: bool | Host) -> Host:
        divisors = self.deviation if isinstance(scale, bool) else scale
        varying = np.flatnonzero((divisors == 0) & (self.deviation > 0))
        if varying.size:
            raise ValueError(
                f"scale is 0 for column {varying[0]}, which is not constant. "
                "Give it a positive divisor."
            )
        return np.where(divisors > 0, divisors, 1.0)

    def weighed(self, squares: Host) -> Host:
        """Sums of squares of the blocks' columns, in the units that solvers see."""
        return squares if self.factor is None else squares * self.factor * self.factor

    def rounding_noise(self, dtype: DType) -> Host:
        """Pⱼ = ε_stored² Σ xⱼ² + (4ε)² Gⱼⱼ: what rounding alone puts into each column."""
        squares, mean = self.weighed(self.squares), np.where(self.squares > 0, self.mean, 0.0)
        if self.unit is not None:
            mean = mean * self.unit
        if self.factor is not None:
            mean = mean * self.factor
        uncentred = squares + mean * mean * (self.totals.weight / self.weight_unit)
        stored = self._stored_eps**2 * uncentred
        if np.count_nonzero(stored > _MOST_NOISE * squares):
            # A coarse column that is data would otherwise drown every component that it is part of.
            is_data = ~is_rounding(self.deviation, self.mean, self._stored_eps)
            stored = np.where(is_data, np.minimum(stored, _MOST_NOISE * squares), stored)
        return stored + (4 * EPS[dtype]) ** 2 * squares
