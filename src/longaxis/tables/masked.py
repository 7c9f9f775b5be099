"""NumPy's masked arrays. A wholly masked column is left out, and other masking is refused."""

from __future__ import annotations

from typing import Any

import numpy as np

from longaxis.dtypes import Array, stored_as
from longaxis.tables.dense import DenseTable
from longaxis.tables.gaps import describe_gaps
from longaxis.tables.layout import Layout
from longaxis.tables.table import Request, Table

_MASK_CELLS = 2**22


class MaskedTable(DenseTable):
    def read(self, rows: slice, columns: slice) -> Array:
        return self._array[rows, columns].filled(0)


def open_masked(data: Any, request: Request) -> Table | None:
    if not isinstance(data, np.ma.MaskedArray):
        return None
    table = MaskedTable(data, request.runner(data.shape), stored_as(data.dtype))
    (rows, width), mask = table.shape, np.ma.getmaskarray(data) if np.ma.is_masked(data) else None
    if mask is None:
        return table
    per_column = np.count_nonzero(mask, axis=0)
    whole = per_column == rows
    if per_column[~whole].any() or whole.all():
        step = max(1, _MASK_CELLS // width)
        empty_rows = sum(int(mask[i : i + step].all(axis=1).sum()) for i in range(0, rows, step))
        counts = np.where(whole, empty_rows, per_column)
        where = describe_gaps(counts, empty_rows, rows, table.layout)
        raise ValueError(f"X has {int(counts.sum()):,} masked entries: {where}")
    table.layout = Layout(width, masked=tuple(np.flatnonzero(whole).tolist()))
    return table
