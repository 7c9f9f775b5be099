"""A normal distribution in the form that passes over rows with gaps take."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from longaxis.backends.centring import Centring
from longaxis.backends.cuda.copies import Memo, Operands
from longaxis.dtypes import Array, Host
from longaxis.runners.job import Pass
from longaxis.tables.table import Table

LEAST_NOISE = 1e-8
"""The least share of a column's variance that the others leave unexplained. Without it, collinear
columns would make the systems that fill the gaps singular."""
MOST_FACTORS = 64
"""The cap on the factors, since the cost of filling a row grows with their number squared."""


class Normal(NamedTuple):
    """The distribution of y = (x − mean) / unit, over the columns that have a unit.

    It has a `precision` matrix, or else the covariance I + factorsᵀ factors.
    """

    mean: Host
    unit: Host
    """0 for a column that is constant or left out."""
    precision: Host | None = None
    factors: Host | None = None

    @classmethod
    def of_factors(cls, mean: Host, noise: Host, factors: Host) -> Normal:
        """Takes all the columns' factors in units of `noise`, and enforces `LEAST_NOISE`."""
        factors = factors if len(factors) else np.zeros((1, len(mean)))
        excess = np.maximum(LEAST_NOISE**0.5 * np.linalg.norm(factors, axis=0), 1.0)
        return cls(mean, noise * excess, None, (factors / excess)[:, noise > 0])

    @property
    def varying(self) -> Host:
        return np.flatnonzero(self.unit)

    @property
    def centring(self) -> Centring:
        """The centring that takes the varying columns from x to y."""
        return Centring(self.mean[self.varying], up=1 / self.unit[self.varying])

    def among(self, columns: Host, mean: Host) -> Normal:
        """Places it at the sorted `columns` of a wider table. The others are constant at `mean`."""
        wider = self._replace(mean=mean.copy(), unit=np.zeros(len(mean)))
        wider.mean[columns], wider.unit[columns] = self.mean, self.unit
        return wider

    def for_passes_over(self, table: Table, memo: Memo) -> Normal:
        """A copy with its matrix on the device of the table's passes, for their use only."""
        precision, factors = table.runner.operands(memo, _as_given, self.precision, self.factors)
        return self._replace(precision=precision, factors=factors)

    def job(self, table: Table, task: Callable[..., object], *operands: Array | None) -> Pass:
        """A pass whose task gets the precision, the factors, these operands, and `cells`, which
        bounds the size of its temporary arrays."""
        cells = int(min(table.runner.block_bytes // 8, table.runner.budget // 1024))
        matrix = self.factors if self.precision is None else self.precision
        assert matrix is not None
        return Pass(
            partial(task, cells=cells),
            operands=(self.precision, self.factors, *operands),
            form="dense",
            vectors=max(1, len(matrix)),
        )


def _as_given(*matrices: Host | None) -> Operands:
    return matrices
