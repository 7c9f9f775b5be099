"""Applying a model to data: scores, reconstructions and distances."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longaxis.dtypes import F32, F64, TINY, Array, DType, Host, two_sum
from longaxis.model import Model
from longaxis.sources import kernels
from longaxis.sources.blocks import Block
from longaxis.sources.centring import Centring
from longaxis.sources.gaps import refuse_gaps
from longaxis.sources.table import Pass, Table

_FAR = 4.0
"""A mean this many deviations from 0 is subtracted before the product. A nearer one costs under
a digit when it is subtracted afterwards, and the data is then multiplied where it lies."""
_SMALL_TAIL = 1e-7
"""Under this share of the variance, a residual found by subtracting squares keeps few digits."""
_FLOAT32_RANGE = 1e12
FEW_ENTRIES = 2**14


class Projection(NamedTuple):
    """scores = ((x − mean − low) / scale) · axesᵀ · gain, for a few rows in the model's own type.

    There the planning of a pass would take longer than the arithmetic.
    """

    model: Model
    low: Host
    scale: Host | None
    gain: Host | None

    @classmethod
    def of(cls, model: Model, whiten: bool) -> Projection | None:
        if _precision(model, model.dtype, whiten) != model.dtype:
            return None
        parts = (model.scale, whitening(model) if whiten else None)
        scale, gain = (None if part is None else part.astype(model.dtype) for part in parts)
        return cls(model, model.mean_low.astype(model.dtype), scale, gain)

    @np.errstate(all="ignore")
    def scores(self, rows: Host) -> Host | None:
        """None if they are not finite, which a pass will then explain."""
        centred = rows - self.model.mean
        centred -= self.low
        if self.scale is not None:
            centred /= self.scale
        scores = centred @ self.model.axes.T
        if self.gain is not None:
            scores *= self.gain
        last = scores[:, -1]
        return scores if last @ last < np.inf else None


def transform(model: Model, table: Table, dtype: DType, gains: Host | None) -> Array:
    precision = _precision(model, dtype, gains is not None, table)
    matrix = _axes(model, precision).T
    if model.scale is not None:
        matrix = matrix * reciprocal(model.scale)[:, None]
    if gains is not None:
        matrix = matrix * gains
    centring, remainder = _centring(model, table)
    bias = remainder @ matrix if remainder.any() else None
    job = Pass(kernels.affine, precision, centring, (matrix, bias), width=model.count)
    return table.map(_for_product(job, "transform"), dtype, refuse_gaps)


def inverse_transform(model: Model, table: Table, dtype: DType, whiten: bool) -> Array:
    precision = _precision(model, dtype, False, table)
    matrix = model.axes * model.deviations[:, None] if whiten else model.axes
    if model.scale is not None:
        matrix = matrix * model.scale
    bias = -(model.mean + model.mean_low)
    job = Pass(kernels.affine, precision, operands=(matrix, bias), width=model.width)
    return table.map(_for_product(job, "inverse_transform"), dtype, refuse_gaps)


def distance(
    model: Model,
    table: Table,
    dtype: DType,
    *,
    gains: Host | None = None,
    residual_gain: float = 0.0,
    factor: float = 1.0,
    constant: float = 0.0,
) -> Array:
    """constant + factor (‖scores · gains‖² + ‖residual · residual_gain‖²) for each row."""
    # Sparse rows get their residual by subtracting squares, which float32 cannot afford.
    precision = F64 if table.sparse else _precision(model, dtype, gains is not None, table)
    centring, remainder = _centring(model, table)
    # In units of the total deviation, no square leaves the range of its type.
    unit = model.total_deviation if _is_extreme(model) and model.total_deviation else 1.0
    if model.scale is not None or unit != 1:
        up = reciprocal(unit * (np.ones(model.width) if model.scale is None else model.scale))
        centring, remainder = centring._replace(up=up), remainder * up
    axes = _axes(model, precision)
    gains = np.zeros(model.count) if gains is None else gains
    terms = np.array([residual_gain * unit, factor, constant])
    operands = (
        axes.T,
        remainder @ axes.T,
        remainder if residual_gain else None,
        gains * unit,
        terms,
    )
    job = Pass(_distance, precision, centring, operands, width=1)
    if residual_gain and model.tail[0] < _SMALL_TAIL:
        job = job._replace(form="dense")
    return table.map(_for_product(job, "distances"), dtype, refuse_gaps)[:, 0]


def _distance(
    block: Block,
    out: Array,
    axes: Array,
    bias: Array,
    remainder: Array | None,
    gains: Array,
    terms: Array,
) -> None:
    scores = block.times(axes) - bias
    squared = block.backend.row_squares(scores * gains)
    if remainder is not None:
        squared += block.leftover(scores, axes.T, remainder) * terms[0] * terms[0]
    out[:, 0] = block.backend.xp.astype(terms[2] + terms[1] * squared, out.dtype)


def _for_product(job: Pass, label: str) -> Pass:
    # Shorter blocks would spend more on reading the axes than on the rows.
    return job._replace(min_length=256, label=label)


def whitening(model: Model) -> Host:
    """1 / deviation. Components at the noise level get 0, and not noise divided by noise."""
    return reciprocal(np.where(model.counted, model.deviations, np.inf))


def reciprocal(divisors: Host) -> Host:
    if np.count_nonzero(divisors < TINY):
        raise ValueError(
            f"This would divide by {divisors.min():.3g}, which overflows float64. "
            "Multiply X by a constant, and fit again."
        )
    return 1 / divisors


def _axes(model: Model, precision: DType) -> Host:
    if model.axes_low is None or precision == F32:
        return model.axes
    return model.axes.astype(F64) + model.axes_low


def _is_extreme(model: Model) -> bool:
    sizes = [model.total_deviation or 1.0, model.column_deviations.max() or 1.0]
    if model.scale is not None:
        sizes += [model.scale.min(), model.scale.max()]
    return not 1 / _FLOAT32_RANGE < min(sizes) <= max(sizes) < _FLOAT32_RANGE


def _precision(model: Model, dtype: DType, whitens: bool, table: Table | None = None) -> DType:
    if dtype == F64 or _is_extreme(model) or (whitens and model.axes_low is not None):
        return F64
    return F32 if table is None or table.backend.trusts_float32 else F64


def _centring(model: Model, table: Table) -> tuple[Centring, Host]:
    """The shift for this table's blocks, and what it leaves of the mean."""
    mean, low = two_sum(model.mean.astype(F64), model.mean_low)
    far = np.abs(mean) > _FAR * model.column_deviations
    centring = Centring()
    if far.any():
        shifted = far if table.sparse else 1.0
        centring = centring.shifted_to(mean * shifted, low * shifted, table.stored)
    return centring, centring.remainder(mean, low)
