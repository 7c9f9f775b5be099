"""How far each row lies from a model: within its components, and outside them."""

from __future__ import annotations

from functools import partial

import numpy as np

from longaxis.backends.base import Block
from longaxis.dtypes import F64, Array, DType, Host
from longaxis.model.affine import reciprocal
from longaxis.model.record import Model
from longaxis.runners.job import Output, Pass
from longaxis.tables.gap_checks import refuse_gaps
from longaxis.tables.table import Table

_SMALL_TAIL = 1e-7
"""Under this share of the variance, a residual found by subtracting squares keeps few digits."""
_TINY_TAIL = 1e-18
"""Under this share, the rounding of the axes themselves shows in a residual."""


def distances(
    model: Model,
    table: Table,
    dtype: DType,
    *,
    gains: Host | None = None,
    residual_gain: float = 0.0,
    factor: float = 1.0,
    constant: float = 0.0,
    output: DType | None = None,
) -> Array:
    """constant + factor (‖scores · gains‖² + ‖residual · residual_gain‖²) for each row.

    The results are as accurate as `dtype` asks, and are of that type unless `output` is another.
    """
    map = model.map
    # Sparse rows get their residual by subtracting squares, which float32 cannot afford.
    operand = map.operand(dtype, divides=True) if table.sums_float32("thin", 0) else F64
    centring, remainder = map.centring(table)
    # In units of the total deviation, no square leaves the range of its type.
    unit = model.total_deviation if map.is_extreme and model.total_deviation else 1.0
    if map.scale is not None or unit != 1 or map.left_out:
        up = reciprocal(unit * map.divisors)
        up[list(map.left_out)] = 0.0
        centring, remainder = centring.times(up), remainder * up
    axes = (map.exact_axes if operand == F64 else map.axes).T
    gains = np.zeros(model.n_components) if gains is None else gains
    bias = np.einsum("j,jk->k", remainder, axes)
    terms = (residual_gain * unit, factor, constant)
    job = Pass(
        partial(_distances, terms=terms, twice=0 < model.tail_share < _TINY_TAIL),
        operand,
        centring,
        (axes, bias, remainder if residual_gain else None, gains * unit),
        form="dense" if residual_gain and model.tail_share < _SMALL_TAIL else "thin",
        vectors=max(1, model.n_components),
        min_length=256,
        label="distances",
    )
    return table.map(job, Output(1, output or dtype, refuse_gaps))[:, 0]


def _distances(
    block: Block,
    out: Array,
    axes: Array,
    bias: Array,
    remainder: Array | None,
    gains: Array,
    terms: tuple[float, float, float],
    twice: bool,
) -> None:
    backend, (gain, factor, constant) = block.backend, terms
    scores = block.times(axes, bias).dense()
    squared = backend.astype(backend.row_squares(scores * gains), F64)
    if remainder is not None and twice:
        # The rounding of the axes leaves an error along them, which a second projection removes.
        block = Block(backend, block.dense() - remainder - backend.matmul(scores, axes.T))
        scores, remainder = block.times(axes).dense(), remainder * 0.0
    if remainder is not None:
        squared += backend.astype(block.residuals(scores, axes.T, remainder), F64) * gain * gain
    out[:, 0] = backend.xp.astype(squared * factor + constant, out.dtype)
