"""A row's distance, split among its columns. With z the scaled row, V the axes and t = Vz:

    reconstruction error    (z − Vᵀt)ⱼ²
    T²                      (Vᵀ Λ^−½ t)ⱼ²

Both are squares, so no column's part can cancel another's.
"""

from __future__ import annotations

from functools import partial

from longaxis.backends.base import Block
from longaxis.dtypes import F64, Array, DType
from longaxis.model.affine import reciprocal
from longaxis.model.record import Model
from longaxis.runners.job import Output, Pass
from longaxis.tables.gap_checks import refuse_gaps
from longaxis.tables.table import Table


def contributions(model: Model, table: Table, dtype: DType, *, within: bool) -> Array:
    """Each column's part in each row's T² if `within`, and else in its reconstruction error."""
    map = model.map
    centring, remainder = map.centring(table)
    up = reciprocal(map.divisors)
    up[list(map.left_out)] = 0.0
    axes = map.exact_axes.astype(F64)
    back = axes * map.whitening()[:, None] if within else axes
    job = Pass(
        partial(_contributions, within=within),
        map.operand(dtype, divides=True, table=table),
        centring.times(up),
        (axes.T, back, remainder * up),
        form="dense",
        vectors=max(1, model.n_components),
        label="contributions",
    )
    return table.map(job, Output(map.width, dtype, refuse_gaps))


def _contributions(
    block: Block, out: Array, axes: Array, back: Array, remainder: Array, within: bool
) -> None:
    backend, rows = block.backend, block.dense() - remainder
    parts = backend.matmul(backend.matmul(rows, axes), back)
    if not within:
        parts -= rows
    parts *= parts
    out[...] = backend.xp.astype(parts, out.dtype, copy=False)
