"""NumPy's masked arrays. A wholly masked column is left out, and other masked entries are gaps."""

from __future__ import annotations

import numpy as np

from longaxis.dtypes import F64, Array, DType, Host, Stored, stored_as
from longaxis.tables.dense import DenseTable
from longaxis.tables.gap_checks import describe_gaps
from longaxis.tables.layout import Layout
from longaxis.tables.table import Request, Table

_MASK_CELLS = 2**22


class MaskedTable(DenseTable):
    """Masked entries are read as 0. They fill whole columns, which `Layout.masked` lists."""

    def read(self, rows: slice, columns: slice) -> Array:
        return self._array[rows, columns].filled(0)


class GappyTable(DenseTable):
    """Masked entries are read as NaN, for a caller that fills in gaps."""

    def read(self, rows: slice, columns: slice) -> Array:
        return with_nan(self._array[rows, columns])


def with_nan(masked: Host) -> Host:
    """A plain array of floats, with NaN for each masked entry."""
    return np.ma.filled(masked.astype(stored_as(masked.dtype).output, copy=False), np.nan)


def stored_with_nan(dtype: DType) -> Stored:
    """Integers have no NaN, so with gaps they count as float64."""
    return stored_as(dtype if dtype.kind == "f" else F64)


def masked_layout(is_masked: Host) -> Layout:
    """The layout of a table whose flagged columns are masked in every row."""
    return Layout(len(is_masked), masked=tuple(np.flatnonzero(is_masked).tolist()))


class MaskedColumns:
    """The columns that are masked in every row of a file, such as land on a map of the sea.

    To spare a pass they are taken from the first row, and other rows are checked as they are read.
    """

    def __init__(self, first_row: Host) -> None:
        self.flags = np.ma.getmaskarray(first_row).ravel()
        if self.flags.size and self.flags.all():
            raise ValueError("The first row of X holds only fill values. Drop the empty rows.")

    def zeroed(self, part: Host, columns: slice) -> Host:
        """A part of the file with 0 in those columns. Raises if it is masked in any other way."""
        stray = (np.ma.getmaskarray(part) != self.flags[columns]).any(axis=0)
        if stray.any():
            raise ValueError(
                f"Column {columns.start + stray.argmax()} of X has masked entries (fill values) in "
                "some rows only. Fill in those gaps with PCA(missing='impute'), or drop them."
            )
        return np.ma.filled(part, 0)


def open_masked(data: object, request: Request) -> Table | None:
    if not isinstance(data, np.ma.MaskedArray):
        return None
    table = MaskedTable(data, request.runner(data.shape), stored_as(data.dtype))
    (rows, width), mask = table.shape, np.ma.getmaskarray(data) if np.ma.is_masked(data) else None
    if mask is None:
        return table
    per_column = np.count_nonzero(mask, axis=0)
    whole = per_column == rows
    is_scattered = per_column[~whole].any() or whole.all()
    # The few rows that are given to a fitted model may all lack a column by chance. So there, a
    # wholly masked column counts as gaps too.
    if request.takes_gaps and (is_scattered or request.vectors):
        gappy = GappyTable(data, table.runner, stored_with_nan(data.dtype))
        if not (request.vectors or whole.all()):
            gappy.layout = masked_layout(whole)
        return gappy
    if is_scattered:
        step = max(1, _MASK_CELLS // width)
        empty_rows = sum(int(mask[i : i + step].all(axis=1).sum()) for i in range(0, rows, step))
        counts = np.where(whole, empty_rows, per_column)
        where = describe_gaps(counts, empty_rows, rows, table.layout)
        raise ValueError(f"X has {int(counts.sum()):,} masked entries: {where}")
    table.layout = masked_layout(whole)
    return table
