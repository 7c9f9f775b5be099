"""Tables that show other values in the place of another table's gaps."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Self, cast

import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.dtypes import F64, Array, Host
from longaxis.runners.job import Output, Pass
from longaxis.tables.dask_table import DaskTable
from longaxis.tables.gap_checks import GapError
from longaxis.tables.intake import open_table
from longaxis.tables.table import Request, Sample, Table


class WrappedTable:
    """Passes every attribute that a subclass does not define on to the table within."""

    table: Table

    def __getattr__(self, name: str) -> Any:
        return getattr(self.table, name)

    def __enter__(self) -> Self:
        self.table.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.table.__exit__(*error)


def patched(table: Table, left: Host, right: Host) -> Table:
    """The table with each gap read as that entry of the product left · right. It is not copied."""
    if isinstance(table, DaskTable):
        job = Pass(_patch_rows, operands=(right,), form="dense", beside=left)
        lazy = table.map(job, Output(table.shape[1], F64))
        result = open_table(lazy, Request(table.runner.resources))
        result.stored = table.stored
    else:
        result = _PatchedTable(table, left, right)
    result.layout, result.stored_eps, result.origin = table.layout, table.stored_eps, table.origin
    return result


def with_means(table: Table, means: Host) -> Table:
    """The table with the gaps of column j read as `means[j]`. If that is NaN, they stay gaps."""
    return patched(table, np.broadcast_to(1.0, (table.shape[0], 1)), means[None, :])


def with_zeros_in(table: Table, columns: tuple[int, ...]) -> Table:
    """The table with the gaps of these columns read as 0."""
    if isinstance(table, DaskTable) and table.is_sparse:
        # Patching would make every chunk dense, whether or not it holds a NaN.
        return table
    zeros = np.full(table.shape[1], np.nan)
    zeros[list(columns)] = 0.0
    return with_means(table, zeros)


def ignoring_gaps_in(table: Table, columns: tuple[int, ...]) -> Table:
    """Like `with_zeros_in`, but only for `map`, and at no cost if the table has no gaps.

    The map first runs on the table as it is, and runs again with zeros only if it meets a gap.
    """
    if isinstance(table, DaskTable):
        # Dask computes its results later, when it would be too late to run the map again.
        return with_zeros_in(table, columns)
    return cast(Table, _Forgiving(table, columns))


class _Forgiving(WrappedTable):
    def __init__(self, table: Table, columns: tuple[int, ...]) -> None:
        self.table, self._columns = table, columns

    def map(self, job: Pass, output: Output) -> Array:
        with suppress(GapError):
            return self.table.map(job, output)
        return with_zeros_in(self.table, self._columns).map(job, output)


class _PatchedTable(Table):
    def __init__(self, table: Table, left: Host, right: Host) -> None:
        super().__init__(table.runner, table.stored, table.shape[1])
        self._table, self._left, self._right = table, left, right
        self.fetch_price = table.fetch_price

    @property
    def shape(self) -> tuple[int, int]:
        return self._table.shape

    def sample(self) -> Sample | None:
        if (sample := self._table.sample()) is None:
            return None
        values, rows = sample
        return Sample(np.where(np.isnan(values), self._left[rows] @ self._right, values), rows)

    def line_bytes(self, job: Pass) -> float:
        return 2 * self._table.line_bytes(job._replace(dtype=F64, form="dense"))

    def block(self, job: Pass, span: slice) -> Block:
        backend, left, right = self.backend, self._left, self._right
        raw = self._table.block(Pass(job.task, F64, Centring(), axis=job.axis, form="dense"), span)
        left, right = (left, right[:, span]) if job.axis else (left[span], right)
        rows = _patch(raw, backend.asarray(left), backend.asarray(right))
        return backend.block(rows, job.centring.part(job.axis, span), job.dtype)


def _patch(block: Block, left: Array, right: Array) -> Array:
    backend, rows = block.backend, block.dense()
    return backend.xp.where(backend.xp.isnan(rows), backend.matmul(left, right), rows)


def _patch_rows(block: Block, out: Array, right: Array, left: Array) -> None:
    out[...] = _patch(block, left, right)
