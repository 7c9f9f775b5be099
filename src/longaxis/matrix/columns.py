"""What is known of each column, and the scaling that follows from it."""

from __future__ import annotations

import math

import numpy as np

from longaxis.dtypes import EPS, DType, Host
from longaxis.matrix.weights import Totals

_COMFORTABLE = 1e60
"""Sums of squares within this factor of 1 can be squared again without overflow."""
_ONLY_ROUNDING = 2.0
"""A deviation of this many ε times the mean is what adding up a few hundred shares can leave."""


class Columns:
    """Column statistics, in the units of the blocks: √(w / weight_unit) (x − mean) · unit.

    Solvers see those columns times `factor`. Their singular values times `magnitude` are the
    standard deviations of the components.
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
            flat = (self.deviation <= _ONLY_ROUNDING * stored_eps * np.abs(mean)) & (squares > 0)
            self.scale[flat] = np.ldexp(1.0, np.maximum(np.frexp(mean[flat])[1] - 1, 0))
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
        return self._stored_eps**2 * uncentred + (4 * EPS[dtype]) ** 2 * squares
