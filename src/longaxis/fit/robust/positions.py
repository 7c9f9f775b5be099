"""One pass for each row's scores and residual. A sparse table stays sparse."""

from __future__ import annotations

from typing import Any

import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, Host
from longaxis.fit.robust.bulk import Positions
from longaxis.matrix.survey import shifted
from longaxis.runners.job import Output, Pass
from longaxis.tables.gap_checks import refuse_gaps
from longaxis.tables.table import Table

_TOLERATED_OFFSET = 4.0


def locate(table: Table, centre: Host, spread: Host, gains: Host, axes: Host) -> Positions:
    """The positions of the rows of (X − centre) · gains, along the orthonormal columns `axes`.

    `spread` is the size of each column's variation, which decides whether it needs a shift.
    """
    low = np.zeros_like(centre)
    centring = shifted(table, Centring(), centre, low, spread, _TOLERATED_OFFSET)
    offset = centring.remainder(centre, low) * gains
    basis = np.column_stack([axes, offset])
    job = Pass(
        _locate,
        centring=centring.times(gains),
        operands=(basis, offset @ basis),
        vectors=basis.shape[1],
        min_length=256,
        label="distances",
    )
    found = to_host(table.map(job, Output(job.vectors, F64, refuse_gaps)))
    found = np.require(found, requirements="W")
    return Positions(found[:, :-1], found[:, -1])


def _locate(block: Block, out: Array, basis: Array, bias: Any) -> None:
    """The last column of `basis` is the offset o, and ‖y − o‖² = ‖y‖² − 2 (y − o) · o − ‖o‖²."""
    backend = block.backend
    products: Any = block.times(basis, bias).dense()
    squares: Any = block.transposed().moments()[1]
    squares -= 2 * products[:, -1] + bias[-1] + backend.row_squares(products[:, :-1])
    out[:, :-1] = products[:, :-1]
    out[:, -1] = backend.xp.abs(squares)
