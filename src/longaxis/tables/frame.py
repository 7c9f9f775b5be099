"""Data frames: pandas, Polars and Arrow, read column by column."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.cpu import NUMPY
from longaxis.dtypes import F64, Array, Host, Stored, stored_as
from longaxis.runners.job import Pass
from longaxis.runners.runner import Runner
from longaxis.tables.containers import ArrowTable, Frame
from longaxis.tables.dense import DenseTable
from longaxis.tables.layout import Layout
from longaxis.tables.table import Opener, Request, Table
from longaxis.tables.vectors import holds_vectors, open_vectors

if TYPE_CHECKING:
    import pandas
    import pyarrow

_SMALL_FRAME = 2**19
"""A pandas frame of up to this many entries is copied into one array."""
_SHORTEST_COLUMN_RUN = 2048
"""A block needs a call for each column. With fewer rows, those cost more than the copying."""
_BLOCK_BYTES = 2**20
"""Blocks are small, since each is a copy, and memory is slow the first time that it is touched."""


def open_frame(data: object, request: Request, open_inner: Opener) -> Table | None:
    if isinstance(data, ColumnList):
        return FrameTable(data, request.runner(data.shape))
    if nw.dependencies.is_polars_lazyframe(data) or nw.dependencies.is_dask_dataframe(data):
        raise TypeError(
            "X is a lazy data frame. Pass X.collect() for Polars, or X.to_dask_array() for Dask."
        )
    if not is_frame(data):
        return None
    if found := vector_column(data):
        label, column = found
        return open_vectors(column, request, open_inner, f"X[{label!r}]")
    values, labels, stored_eps = _read(data, request.takes_gaps)
    table = open_inner(values, request)
    table.stored_eps = table.stored_eps if stored_eps is None else stored_eps
    table.layout = Layout(len(labels), tuple(map(str, labels)))
    if all(isinstance(label, str) for label in labels):
        table.layout = table.layout._replace(labelling="names")
    elif not all(isinstance(label, int | Integral) for label in labels):
        table.layout = table.layout._replace(labelling="keys")
    return table


def is_frame(data: object) -> TypeGuard[Frame]:
    # narwhals asks about pandas last, and that takes longer than reading a small frame.
    kinds = nw.dependencies.is_pandas_dataframe, nw.dependencies.is_into_dataframe, _is_arrow
    return any(is_kind(data) for is_kind in kinds)


def value_labels(frame: Frame) -> Sequence[Any]:
    """The labels of the columns that hold data. In Arrow, others may hold a pandas index."""
    if not _is_arrow(frame):
        return frame.columns
    index = (frame.schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in frame.schema.names if name not in index]


def vector_column(frame: Frame) -> tuple[Hashable, object] | None:
    """The label and the column, if the frame has only one and that holds vectors."""
    labels = value_labels(frame)
    if len(labels) != 1:
        return None
    column = nw.to_native(frame[labels[0]], pass_through=True)
    return (labels[0], column) if holds_vectors(column) else None


def _read(frame: Frame, takes_gaps: bool) -> tuple[object, Sequence[Hashable], Host | None]:
    """The numbers in another container, the column labels, and perhaps each column's `Stored.eps`.

    The last is given if the columns were converted to one type, which hides how coarse each was.
    Only a small frame is copied, since reading it column by column would outlast the fit.
    """
    if nw.dependencies.is_pandas_dataframe(frame):
        labels, dtypes = frame.columns.tolist(), frame.dtypes.tolist()
        kinds, is_small = set(dtypes), len(frame) * len(labels) <= _SMALL_FRAME
        if kinds and all(_is_sparse_numbers(kind) for kind in kinds):
            return frame.sparse.to_coo(), labels, None
        if kinds and all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
            if len(kinds) == 1 and (is_small or _is_one_array(frame)):
                return frame.to_numpy(), labels, None
            if is_small:
                whole = frame.to_numpy(np.result_type(*kinds))
                is_long = any(stored_as(kind).beyond_float64 for kind in kinds)
                if not is_long or max(whole.max(initial=0), -whole.min(initial=0)) < 2**53:
                    eps = {kind: stored_as(kind).eps for kind in kinds}
                    return whole, labels, np.array([eps[kind] for kind in dtypes])
        columns = [_pandas_column(series, label, takes_gaps) for label, series in frame.items()]
    else:
        frame = nw.from_native(_arrow_table(frame) if _is_arrow(frame) else frame, eager_only=True)
        labels = frame.columns
        columns = [_column(column, column.name, takes_gaps) for column in frame.iter_columns()]
    return (ColumnList(columns) if columns else np.empty((len(frame), 0))), labels, None


def _is_arrow(data: object) -> TypeGuard[ArrowTable]:
    arrow = nw.dependencies.get_pyarrow()
    return arrow is not None and isinstance(data, arrow.Table | arrow.RecordBatch)


def _arrow_table(data: ArrowTable) -> pyarrow.Table:
    """The table with its categories decoded, and without the columns that hold a pandas index."""
    arrow = nw.dependencies.get_pyarrow()
    table = arrow.table(data)
    for place, field in enumerate(table.schema):
        if arrow.types.is_dictionary(field.type):
            table = table.set_column(place, field.name, table[place].cast(field.type.value_type))
    return table.drop_columns(list(set(table.schema.names).difference(value_labels(table))))


def _is_sparse_numbers(kind: Any) -> bool:
    is_sparse = isinstance(kind, nw.dependencies.get_pandas().SparseDtype)
    return is_sparse and kind.subtype.kind in "biuf" and bool(kind.fill_value == 0)


def _is_one_array(frame: pandas.DataFrame) -> bool:
    """Whether pandas holds all the columns in one array, so that `to_numpy` copies nothing."""
    head = frame.iloc[:1]
    return bool(np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy()))


def _pandas_column(series: pandas.Series, label: Hashable, takes_gaps: bool) -> Host:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc":
        return series.to_numpy()
    is_boxed = takes_gaps and series.dtype in ("category", object) and series.hasnans
    if is_boxed and all(isinstance(value, Real | Decimal) for value in series.dropna()):
        return series.astype(object).to_numpy(float, na_value=np.nan)
    if series.dtype == "category" and not series.hasnans:
        series = series.astype(series.cat.categories.dtype)
    if series.dtype == object:
        series = series.infer_objects()
    if series.dtype == object and all(isinstance(value, Real | Decimal) for value in series):
        series = series.astype(float)
    if hasattr(series.dtype, "subtype") and hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    return _column(nw.from_native(series, series_only=True), label, takes_gaps)


def _column(series: nw.Series[Any], label: Hashable, takes_gaps: bool) -> Host:
    if holds_vectors(series.to_native()):
        raise ValueError(
            f"Column {label!r} holds vectors, and X has other columns too. Pass `X[{label!r}]`."
        )
    missing = series.null_count()
    if missing and not takes_gaps:
        raise ValueError(
            f"Column {label!r} has {missing} missing value(s) (null or NaN). "
            "Drop those rows, or fill them in with PCA(missing='impute')."
        )
    if missing and missing == len(series):
        return np.full(missing, np.nan)
    if series.dtype in (nw.Int128, nw.UInt128):
        raise ValueError(f"Column {label!r} holds 128-bit integers. Cast it to Int64 or Float64.")
    if series.dtype.is_decimal():
        series = series.cast(nw.Float64)
    if series.dtype.is_temporal():
        raise ValueError(
            f"Column {label!r} holds dates or times. Drop it, or convert it to a number."
        )
    if series.dtype == nw.Struct:
        raise ValueError(
            f"Column {label!r} holds records. Make a column of each field, with "
            f"`X.unnest({label!r})` in Polars, `X.flatten()` in Arrow, or "
            f"`X[{label!r}].struct.explode()` in pandas."
        )
    if not (series.dtype.is_numeric() or series.dtype == nw.Boolean):
        raise ValueError(
            f"Column {label!r} holds text or other values that are not numbers "
            f"({series.dtype}). Drop it, encode it, or convert it to a number."
        )
    return (
        series.cast(nw.Float64) if missing and not series.dtype.is_float() else series
    ).to_numpy()


class ColumnList:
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
    _array: ColumnList

    def __init__(self, columns: ColumnList, runner: Runner) -> None:
        super().__init__(columns, runner, columns.stored())
        self.stored_eps = np.array([kind.eps for kind in columns.kinds])

    def read(self, rows: slice, columns: slice) -> Array:
        parts = [vector[rows] for vector in self._array.vectors[columns]]
        return np.concatenate(parts, dtype=self._array.dtype).reshape(len(parts), -1).T

    def block(self, job: Pass, span: slice) -> Block:
        if job.centring.fine is None:
            return super().block(job, span)
        # Some integers are too long for a float64. Each column is centred in its own type, because
        # joining it to the others first would round away the digits that vary.
        centring = job.centring.part(job.axis, span)
        unweighted = centring._replace(roots=None)
        rows, columns = (slice(None), span) if job.axis else (span, slice(None))
        parts: list[Any] = [
            unweighted.part(1, slice(i, i + 1)).apply(NUMPY, vector[rows, None], F64)[0]
            for i, vector in enumerate(self._array.vectors[columns])
        ]
        raw = self.backend.asarray(np.concatenate(parts, axis=1))
        return self.backend.block(
            raw, Centring(roots=centring.roots, first=centring.first), job.dtype
        )

    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]:
        room = int(self.runner.budget / (8 * workers * self.line_bytes(job)))
        length = min(length, max(job.min_length, int(_BLOCK_BYTES // self.line_bytes(job))))
        shortest = 0 if job.axis else min(_SHORTEST_COLUMN_RUN, room)
        return super().spans(job, max(length, shortest), workers)
