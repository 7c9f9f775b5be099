"""The one map from rows to scores and back:

scores = ((x − mean) / scale) · axesᵀ · gains
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import array_api_compat as compat
import numpy as np

from longaxis.accuracy import DEFAULT_TOL
from longaxis.backends.affine_steps import AffineSteps
from longaxis.backends.centring import Centring
from longaxis.backends.cuda.copies import Memo, Operands
from longaxis.dtypes import EPS, F32, F64, TINY, Array, DType, Host, two_sum
from longaxis.matrix import passes
from longaxis.matrix.survey import shifted
from longaxis.runners.job import Output
from longaxis.tables.gap_checks import refuse_gaps
from longaxis.tables.table import Table

_NEAR = 4.0
"""Up to this mean² / variance, subtracting the mean after the product costs under a digit, and
the data is multiplied where it lies."""
_FLOAT32_RANGE = 1e12
_ROUNDINGS = 8
"""A safety factor: a product rounds each term a few times, and some rows fare worse than most."""
_FEW_ENTRIES, _FEW_AFTER_FIT = 2**17, 2**14
"""The most entries for which `FewRows` is used. The limit right after a fit is lower, since the fit
has its table open already, and should not have to start the threads of BLAS."""
_MATRIX_COPIES, _LEAST_PANEL = 5, 4


class AffineMap(NamedTuple):
    axes: Host
    """One row per component, in the type of the results."""
    axes_low: Host | None
    """What rounding to float32 took from the axes, where small variances would magnify it."""
    mean: Host
    """The mean, rounded to the type of the results."""
    mean_low: Host
    """The rest of the mean, in float64."""
    scale: Host | None
    deviations: Host
    counted: Host
    """Whether each component stands above the noise."""
    column_deviations: Host
    """Each column's deviation before scaling. Zeros where they are not known."""
    masked: tuple[int, ...] = ()
    weightless: tuple[int, ...] = ()
    """Columns of weight 0. They have a mean, and no part in anything else."""

    @property
    def dtype(self) -> DType:
        return self.axes.dtype

    @property
    def width(self) -> int:
        return self.axes.shape[1]

    @property
    def left_out(self) -> tuple[int, ...]:
        return self.masked + self.weightless

    @property
    def divisors(self) -> Host:
        return np.ones(self.width) if self.scale is None else self.scale

    @property
    def centre(self) -> Host:
        """The row whose scores are 0, in float64. Masked columns are NaN."""
        centre = self.mean + self.mean_low
        centre[list(self.masked)] = np.nan
        return centre

    @property
    def spreads(self) -> Host:
        """The columns' deviations after scaling."""
        return self.column_deviations if self.scale is None else self.column_deviations / self.scale

    @property
    def exact_axes(self) -> Host:
        return _exact(self.axes, self.axes_low)

    @property
    def is_extreme(self) -> bool:
        """Whether a product with these factors could leave float32's range."""
        sizes = [self.spreads.max() or 1.0, self.column_deviations.max() or 1.0]
        if self.scale is not None:
            sizes += [self.scale.min(), self.scale.max()]
        return not 1 / _FLOAT32_RANGE < min(sizes) <= max(sizes) < _FLOAT32_RANGE

    def selected(self, rows: Host) -> AffineMap:
        low = None if self.axes_low is None else self.axes_low[rows]
        deviations, counted = self.deviations[rows], self.counted[rows]
        return self._replace(
            axes=self.axes[rows], axes_low=low, deviations=deviations, counted=counted
        )

    def whitening(self) -> Host:
        """1 / deviation. Components at the noise level get 0, and not noise divided by noise."""
        return reciprocal(np.where(self.counted, self.checked_deviations(), np.inf))

    def operand(self, dtype: DType, *, divides: bool, table: Table | None = None) -> DType:
        """The type to multiply in, for results of `dtype` that may be divided by the deviations."""
        if dtype == F64 or (divides and self.axes_low is not None) or self.is_extreme:
            return F64
        return F32 if table is None or table.backend.trusts_float32 else F64

    def is_lossy(self, dtype: DType, sizes: Host, whiten: bool) -> bool:
        """Whether rounding terms of these sizes, one per column, would cost a score its `tol`."""
        if len(self.deviations) != len(self.axes) or not self.counted.any():
            return bool(sizes.any())

        def rounding(terms: Host) -> Host:
            return _ROUNDINGS * EPS[dtype] * np.hypot.reduce(self.axes * terms, axis=1)

        least = self.deviations[self.counted].min()
        allowed = DEFAULT_TOL[dtype] * np.maximum(self.deviations, least)
        if whiten:
            allowed[~self.counted] = np.inf
        else:
            # `transform` itself has this much rounding, so it is no loss.
            allowed += 2 * rounding(self.spreads)
        return bool((rounding(sizes / self.divisors) > allowed).any())

    def forward(self, gains: Host | None) -> Host:
        """The matrix that takes x − mean to the scores. A matrix of gains mixes them."""
        return _forward(self.axes, self.axes_low, self.scale, gains)

    def backward(self, whiten: bool) -> Host:
        return _backward(self.axes, self.scale, self.checked_deviations() if whiten else None)

    def centring(self, table: Table) -> tuple[Centring, Host]:
        """The shift for this table's blocks, and what it leaves of the mean."""
        mean, low = two_sum(self.mean.astype(F64), self.mean_low)
        centring = shifted(table, Centring(), mean, low, self.column_deviations, _NEAR)
        return centring, centring.remainder(mean, low)

    def checked_deviations(self) -> Host:
        if len(self.deviations) != len(self.axes):
            raise ValueError(
                f"components_ has {len(self.axes)} rows, but explained_variance_ has "
                f"{len(self.deviations)} entries. Assign one variance to each row."
            )
        return self.deviations


def _exact(axes: Host, low: Host | None) -> Host:
    return axes if low is None else axes.astype(F64) + low


def _forward(axes: Host, low: Host | None, scale: Host | None, gains: Host | None) -> Host:
    if gains is None:
        matrix = axes.T
    else:
        matrix = _exact(axes, low).T * gains if gains.ndim == 1 else _exact(axes, low).T @ gains
    return matrix if scale is None else matrix * reciprocal(scale)[:, None]


def _backward(axes: Host, scale: Host | None, deviations: Host | None) -> Host:
    matrix = axes if deviations is None else axes * deviations[:, None]
    return matrix if scale is None else matrix * scale


def _forward_and_bias(
    axes: Host, low: Host | None, scale: Host | None, gains: Host | None, remainder: Host
) -> Operands:
    matrix = _forward(axes, low, scale, gains)
    return matrix, np.einsum("j,jk->k", remainder, matrix) if remainder.any() else None


def _backward_and_bias(
    axes: Host, scale: Host | None, deviations: Host | None, centre: Host
) -> Operands:
    return _backward(axes, scale, deviations), -centre


class FewRows(NamedTuple):
    """The map, ready for so few rows that planning a pass would outlast the arithmetic."""

    mean: Host
    matrix: Host
    bias: Host
    """What the rest of the mean adds to the scores."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, map: AffineMap, whiten: bool) -> FewRows | None:
        dtype = map.dtype
        if not len(map.axes) or map.operand(dtype, divides=whiten) != dtype:
            return None
        matrix = map.forward(map.whitening() if whiten else None)
        bias = np.einsum("j,jk->k", map.mean_low, matrix).astype(dtype)
        return cls(map.mean, matrix.astype(dtype, copy=False), bias)

    @np.errstate(all="ignore")
    def scores(self, rows: Host) -> Host | None:
        """None if the rows need a pass, which also explains results that are not finite."""
        if rows.dtype != self.matrix.dtype or rows.shape[1] != len(self.matrix):
            return None
        scores = (rows - self.mean) @ self.matrix
        scores -= self.bias
        last = scores[:, -1]
        return scores if last @ last < np.inf else None


def is_few_rows(rows: object, *, after_fit: bool = False) -> bool:
    most = _FEW_AFTER_FIT if after_fit else _FEW_ENTRIES
    return type(rows) is np.ndarray and rows.ndim == 2 and rows.size <= most


def transform(
    map: AffineMap,
    table: Table,
    dtype: DType,
    gains: Host | None,
    on_gap: Callable[[Table], None] | None = refuse_gaps,
    memo: Memo | None = None,
) -> Array:
    count = len(map.axes) if gains is None else gains.shape[-1]
    panel = max(_LEAST_PANEL, table.runner.spare // (8 * _MATRIX_COPIES * map.width))
    if count <= panel:
        return _transform(map, table, dtype, gains, on_gap, memo)
    # A pass holds several copies of its matrix, so a large one goes in parts.
    parts = []
    for chosen in np.split(np.arange(count), range(panel, count, panel)):
        if gains is not None and gains.ndim == 2:
            parts.append(_transform(map, table, dtype, gains[:, chosen], on_gap))
        else:
            own = None if gains is None else gains[chosen]
            parts.append(_transform(map.selected(chosen), table, dtype, own, on_gap))
    return compat.array_namespace(*parts).concat(parts, axis=1)


def _transform(
    map: AffineMap,
    table: Table,
    dtype: DType,
    gains: Host | None,
    on_gap: Callable[[Table], None] | None,
    memo: Memo | None = None,
) -> Array:
    centring, remainder = map.centring(table)
    sources = (map.axes, map.axes_low, map.scale, gains, remainder)
    job = passes.affine(*table.runner.operands(memo, _forward_and_bias, *sources))
    operand = map.operand(dtype, divides=gains is not None, table=table)
    job = job._replace(dtype=operand, centring=centring, label="transform")
    return table.map(job, Output(job.vectors, dtype, on_gap))


def inverse_transform(
    map: AffineMap, table: Table, dtype: DType, whiten: bool, memo: Memo
) -> Array:
    sources = (map.axes, map.scale, map.checked_deviations() if whiten else None, map.centre)
    job = passes.affine(*table.runner.operands(memo, _backward_and_bias, *sources))
    job = job._replace(
        dtype=map.operand(dtype, divides=False, table=table), label="inverse_transform"
    )
    return table.map(job, Output(map.width, dtype, refuse_gaps))


def steps(map: AffineMap, dtype: DType, gains: Host | None) -> AffineSteps:
    """`transform`, for a framework to record."""
    matrix = map.forward(gains).astype(map.operand(dtype, divides=gains is not None))
    return AffineSteps(matrix, dtype, map.mean.astype(F64), map.mean_low)


def steps_back(map: AffineMap, dtype: DType, whiten: bool) -> AffineSteps:
    matrix = map.backward(whiten).astype(map.operand(dtype, divides=False))
    return AffineSteps(matrix, dtype, bias=map.centre)


@np.errstate(over="ignore")
def rounded(values: Host, dtype: DType) -> Host:
    """A part of the map, for a program that will hold it in this type."""
    result = values.astype(dtype, order="C")
    if not np.isfinite(result).all():
        raise ValueError(
            f"This model's map does not fit in {dtype}. Fit it with dtype='float64', or on data "
            "in units nearer to 1."
        )
    return result


def reciprocal(divisors: Host) -> Host:
    if np.count_nonzero(divisors < TINY):
        raise ValueError(
            f"This would divide by {divisors.min():.3g}, which overflows float64. "
            "Multiply X by a constant, and fit again."
        )
    return 1 / divisors
