"""Data frames: pandas, Polars and Arrow, read column by column."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from longaxis.backends.base import Backend, Scratch
from longaxis.backends.cpu import CpuBackend
from longaxis.dtypes import F64, Array, Host, Stored, stored_as
from longaxis.sources.blocks import Block
from longaxis.sources.dense import DenseTable
from longaxis.sources.table import Pass

_SHORTEST_COLUMN_RUN = 2048
"""Rows per block under which the calls per column would cost more than the copying."""


def is_frame(data: Any) -> bool:
    if nw.dependencies.is_polars_lazyframe(data) or nw.dependencies.is_dask_dataframe(data):
        raise TypeError(
            "X is a lazy data frame. Pass X.collect() for Polars, or X.to_dask_array() for Dask."
        )
    return bool(nw.dependencies.is_into_dataframe(data)) or _is_arrow(data)


def read_frame(frame: Any) -> tuple[Array | Columns, list[Any]]:
    """The numbers, without a copy where the library allows it, and the column labels."""
    if nw.dependencies.is_pandas_dataframe(frame):
        labels, kinds = list(frame.columns), set(frame.dtypes)
        if kinds and all(_is_sparse_numbers(kind) for kind in kinds):
            return frame.sparse.to_coo(), labels
        kind = kinds.pop() if len(kinds) == 1 else None
        if isinstance(kind, np.dtype) and kind.kind in "biuf" and _is_cheap_whole(frame):
            return frame.to_numpy(), labels
        columns = [_pandas_column(frame.iloc[:, i], label) for i, label in enumerate(labels)]
    else:
        frame = nw.from_native(_arrow_table(frame) if _is_arrow(frame) else frame, eager_only=True)
        labels = frame.columns
        columns = [_column(column, column.name) for column in frame.iter_columns()]
    return (Columns(columns) if columns else np.empty((len(frame), 0))), labels


def _is_arrow(data: Any) -> bool:
    arrow = nw.dependencies.get_pyarrow()
    return arrow is not None and isinstance(data, arrow.Table | arrow.RecordBatch)


def _arrow_table(data: Any) -> Any:
    """Without the columns in which pandas stored its index."""
    index = (data.schema.pandas_metadata or {}).get("index_columns", [])
    table = nw.dependencies.get_pyarrow().table(data)
    return table.drop_columns([name for name in index if name in table.column_names])


def _is_sparse_numbers(kind: Any) -> bool:
    is_sparse = isinstance(kind, nw.dependencies.get_pandas().SparseDtype)
    return is_sparse and kind.subtype.kind in "biuf" and bool(kind.fill_value == 0)


def _is_cheap_whole(frame: Any) -> bool:
    """Whether the frame is one array already, or too short to be worth reading by column."""
    if len(frame) < _SHORTEST_COLUMN_RUN:
        return True
    head = frame.iloc[:1]
    return bool(np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy()))


def _pandas_column(series: Any, label: Any) -> Host:
    if series.dtype == object:
        series = series.infer_objects()
    if series.dtype == object and all(isinstance(value, Real | Decimal) for value in series):
        series = series.astype(float)
    if hasattr(series.dtype, "subtype") and hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    return _column(nw.from_native(series, series_only=True), label)


def _column(series: Any, label: Any) -> Host:
    if missing := series.null_count():
        raise ValueError(
            f"Column {label!r} has {missing} missing value(s) (null or NaN). "
            "Drop those rows, or fill them in, for example with sklearn.impute."
        )
    if series.dtype in (nw.Int128, nw.UInt128):
        raise ValueError(f"Column {label!r} holds 128-bit integers. Cast it to Int64 or Float64.")
    if series.dtype.is_decimal():
        series = series.cast(nw.Float64)
    if series.dtype.is_temporal():
        raise ValueError(
            f"Column {label!r} holds dates or times. Drop it, or convert it to a number."
        )
    if not (series.dtype.is_numeric() or series.dtype == nw.Boolean):
        raise ValueError(
            f"Column {label!r} holds text or other values that are not numbers "
            f"({series.dtype}). Drop it, encode it, or convert it to a number."
        )
    return series.to_numpy()


class Columns:
    """Vectors of equal length and any numeric types, seen as a matrix."""

    ndim = 2

    def __init__(self, vectors: list[Host]) -> None:
        self.vectors = vectors
        self.shape = (len(vectors[0]), len(vectors))
        self.kinds = [stored_as(vector.dtype) for vector in vectors]
        self.dtype = np.result_type(*{vector.dtype for vector in vectors})

    def stored(self) -> Stored:
        stored = stored_as(self.dtype)
        if any(kind.name in ("int64", "uint64") for kind in self.kinds):
            return replace(stored, name="int64", beyond_float64=True)
        return stored


class FrameTable(DenseTable):
    def __init__(self, columns: Columns, backend: Backend, stored: Stored) -> None:
        super().__init__(columns, backend, stored)
        self.stored_eps = np.array([kind.eps for kind in columns.kinds])

    def read(self, rows: slice, columns: slice, scratch: Scratch) -> Array:
        parts = [vector[rows] for vector in self._array.vectors[columns]]
        shape = (len(parts[0]), len(parts))
        own = scratch.setdefault("frame", {})
        out = CpuBackend.buffer(shape, self._array.dtype, own, fortran=True, pad=False)
        np.concatenate(parts, out=out.T.reshape(-1))
        return out

    def load(self, job: Pass, span: slice, scratch: Scratch) -> Block:
        if job.centring.fine is None:
            return super().load(job, span, scratch)
        # 64-bit integers beside floats: a common type would round them before the shift.
        cpu = CpuBackend(serial=True)
        centring = type(job.centring)(*(p if p is None else cpu.asarray(p) for p in job.centring))
        rows, columns = (slice(None), span) if job.axis else (span, slice(None))
        parts = [
            centring.part(1, slice(i, i + 1)).apply(cpu, vector[rows, None], F64, {})
            for i, vector in enumerate(self._array.vectors[columns])
        ]
        block = self.backend.asarray(np.concatenate(parts, axis=1), job.dtype)
        return Block(self.backend, block, job.centring.roots)

    def _schedule(self, job: Pass, state_bytes: int) -> Any:
        if job.axis == 0:
            job = job._replace(min_length=max(job.min_length, _SHORTEST_COLUMN_RUN))
        return super()._schedule(job, state_bytes)
