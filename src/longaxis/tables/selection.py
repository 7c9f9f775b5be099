"""Some of a table's columns, as a table that shares its runner."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

import array_api_compat as compat
import numpy as np

from longaxis.backends.libraries import on_device_of
from longaxis.dtypes import Array, Host
from longaxis.runners.job import Pass
from longaxis.tables.dask_table import DaskTable
from longaxis.tables.dense import DenseTable
from longaxis.tables.frame import ColumnList, FrameTable
from longaxis.tables.layout import Layout
from longaxis.tables.sparse_table import SparseTable
from longaxis.tables.table import Table


def select_columns(table: Table, columns: Host) -> Table:
    """`columns` must be in increasing order. Only a sparse matrix is copied."""
    return select_and_look(table, columns, lambda _: None)[0]


def select_and_look[T](table: Table, columns: Host, look: Callable[[Table], T]) -> tuple[Table, T]:
    """The selection, and the result of `look(table)`, which makes a pass over all the columns.

    The two are done together so that a sparse file is read only once.
    """
    if isinstance(table, SparseTable):
        selected, seen = table.with_columns(columns, look)
        return _described(selected, table, columns), seen
    return _described(_of_dense(table, columns), table, columns), look(table)


def _of_dense(table: Table, columns: Host) -> Table:
    if isinstance(table, DaskTable):
        return _of_chunks(table, columns)
    assert isinstance(table, DenseTable)
    # If the whole table fits on the card, it is sent once and the columns are selected there.
    is_resident = table.make_resident()
    if isinstance(table, FrameTable):
        vectors = table._array.vectors
        own = FrameTable(ColumnList([vectors[column] for column in columns]), table.runner)
        # The card's copy has the common type of all the columns, which may not suit these ones.
        if not is_resident or own.stored != table.stored or own.stored.beyond_float64:
            return own
    return _SelectedTable(table, columns)


def _described(selected: Table, table: Table, columns: Host) -> Table:
    """Give the selection what the whole table knows of those columns, such as their labels."""
    eps, labels = table.stored_eps, table.layout.labels
    selected.stored_eps = eps[columns] if isinstance(eps, np.ndarray) else eps
    selected.layout = Layout(len(columns), labels and tuple(labels[column] for column in columns))
    numbers: Any = (
        columns if table.layout.numbers is None else np.take(table.layout.numbers, columns)
    )
    selected.layout = selected.layout._replace(numbers=numbers)
    selected.origin = table.origin
    return selected


class _SelectedTable(DenseTable):
    def __init__(self, table: DenseTable, columns: Host) -> None:
        super().__init__(
            np.broadcast_to(0, (table.shape[0], len(columns))), table.runner, table.stored
        )
        self._table, self._columns, self.fetch_price = table, columns, table.fetch_price

    def read(self, rows: slice, columns: slice) -> Array:
        chosen = self._columns[columns]
        first, last = int(chosen[0]), int(chosen[-1])
        part = self._table.nearest(rows, slice(first, last + 1))
        return part if len(chosen) > last - first else _take(part, chosen - first)

    def make_resident(self) -> bool:
        return self._table.make_resident()

    def line_bytes(self, job: Pass) -> float:
        # An array in memory gives a view. Any other container reads the unselected columns too.
        read = 1.0 if type(self._table) is DenseTable else self._table.shape[1] / self.shape[1]
        return super().line_bytes(job) * read


def _of_chunks(table: DaskTable, columns: Host) -> DaskTable:
    selected = copy(table)
    for cached in ("shape", "_first"):
        vars(selected).pop(cached, None)
    selected.runner = copy(table.runner)
    selected._array = selected.runner._array = table._array[:, columns]
    return selected


def _take(part: Any, columns: Host) -> Array:
    """These columns, taken on the array's own device, which need not be where the work runs."""
    xp, device = compat.array_namespace(part), compat.device(part)
    with on_device_of(part):
        return xp.take(part, xp.asarray(columns, device=device), axis=1)
