"""A column of vectors is a matrix: lists and fixed-size lists of pandas, Polars and Arrow."""

from __future__ import annotations

from itertools import accumulate
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np

from longaxis.dtypes import Array, Host, stored_as
from longaxis.runners.runner import Runner
from longaxis.tables.advice import ragged
from longaxis.tables.containers import ArrowColumn
from longaxis.tables.dense import DenseTable
from longaxis.tables.table import Opener, Request, Table

if TYPE_CHECKING:
    import polars
    import pyarrow


def open_vectors(data: Any, request: Request, open_inner: Opener, name: str = "X") -> Table | None:
    """`name` is how an error message refers to the column, such as "X['embedding']"."""
    if not holds_vectors(data):
        return None
    refuse_matrices(data, name)
    if nw.dependencies.is_polars_series(data):
        pieces = _polars_pieces(data, request.takes_gaps)
    elif _is_arrow_column(data):
        pieces = _arrow_pieces(data, request.takes_gaps)
    elif hasattr(data.dtype, "pyarrow_dtype"):
        pieces = _arrow_pieces(nw.dependencies.get_pyarrow().array(data), request.takes_gaps)
    else:
        return _open_objects(np.asarray(data).tolist(), request, open_inner)
    if len(pieces) == 1:
        return open_inner(pieces[0], request)
    matrix = RowPieces(pieces)
    return PiecewiseTable(matrix, request.runner(matrix.shape))


def holds_vectors(column: Any) -> bool:
    if nw.dependencies.is_polars_series(column):
        return _is_polars_list(column.dtype)
    if _is_arrow_column(column):
        return _is_arrow_list(column.type)
    is_column = isinstance(column, np.ndarray) or nw.dependencies.is_pandas_series(column)
    if not is_column or column.ndim != 1:
        return False
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _is_arrow_list(column.dtype.pyarrow_dtype)
    values = np.asarray(column) if column.dtype == object else ()
    return _is_vector(next((value for value in values if not _is_null(value)), None))


def refuse_matrices(column: object, name: str = "X") -> None:
    if code := _array_of_matrices(column):
        raise ValueError(f"X is a column of matrices. As one array, it is `{code.format(name)}`.")


def _array_of_matrices(column: Any) -> str | None:
    """The code that makes an array of a column whose rows have several axes. None for others."""
    if nw.dependencies.is_polars_series(column):
        kind: Any = column.dtype
        return "numpy.array({}.to_list())" if _is_polars_list(kind.inner) else None
    if _is_arrow_column(column):
        if len(getattr(column.type, "shape", ())) > 1:
            return "{}" + ".combine_chunks()" * hasattr(column, "chunks") + ".to_numpy_ndarray()"
        item = getattr(column.type, "storage_type", column.type).value_type
        return "numpy.array({}.to_pylist())" if _is_arrow_list(item) else None
    first = next((row for row in column if not _is_null(row)), ())
    if hasattr(first, "nnz"):
        return "scipy.sparse.vstack(list({}))"
    is_nested = len(first) and _is_vector(next(iter(first)))
    return "numpy.array([numpy.stack(row) for row in {}])" if is_nested else None


class RowPieces:
    """Matrices of one width, one below the other."""

    def __init__(self, pieces: list[Host]) -> None:
        self.pieces, self.starts = pieces, [0, *accumulate(map(len, pieces))]
        self.shape = (self.starts[-1], pieces[0].shape[1])
        self.dtype = np.result_type(*{piece.dtype for piece in pieces})


class PiecewiseTable(DenseTable):
    """A column that Arrow or Polars keeps in several chunks. They are read where they lie."""

    _array: RowPieces

    def __init__(self, matrix: RowPieces, runner: Runner) -> None:
        super().__init__(matrix, runner, stored_as(matrix.dtype))

    def read(self, rows: slice, columns: slice) -> Array:
        matrix, step, parts = self._array, rows.step or 1, []
        first, last = np.searchsorted(matrix.starts, [rows.start, rows.stop - 1], "right")
        for index in range(first - 1, last):
            ahead = rows.start - matrix.starts[index]
            span = slice(max(ahead, ahead % step), rows.stop - matrix.starts[index], step)
            parts.append(matrix.pieces[index][span, columns])
        if len(parts) == 1:
            return parts[0].astype(matrix.dtype, copy=False)
        return np.concatenate(parts, dtype=matrix.dtype)


# Arrow


def _is_arrow_column(data: object) -> TypeGuard[ArrowColumn]:
    arrow = nw.dependencies.get_pyarrow()
    return arrow is not None and isinstance(data, arrow.Array | arrow.ChunkedArray)


def _is_arrow_list(kind: pyarrow.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return "List" in type(kind).__name__


def _arrow_pieces(column: ArrowColumn, takes_gaps: bool) -> list[Host]:
    import pyarrow as arrow
    import pyarrow.compute

    kind = getattr(column.type, "storage_type", column.type)
    item, types = kind.value_type, arrow.types
    is_number = types.is_integer(item) or types.is_floating(item) or types.is_boolean(item)
    if not (is_number or types.is_decimal(item) or types.is_null(item)):
        raise _not_numbers(column.type)
    width, pieces, row = getattr(kind, "list_size", None), [], 0
    for chunk in filter(len, getattr(column, "chunks", [column])):
        chunk = getattr(chunk, "storage", chunk)
        if chunk.null_count or not types.is_fixed_size_list(kind):
            lengths = pyarrow.compute.list_value_length(chunk).fill_null(-1).to_numpy()
            width = _checked_width(lengths, width, row)
        values = chunk.flatten()
        if values.null_count and not takes_gaps:
            raise _gap(row + pyarrow.compute.index(values.is_null(), True).as_py() // width)
        if not is_number or (values.null_count and not types.is_floating(item)):
            values = values.cast(arrow.float64(), safe=False)
        pieces.append(values.to_numpy(zero_copy_only=False).reshape(len(chunk), width))
        row += len(chunk)
    dtype = item.to_pandas_dtype() if types.is_floating(item) else float
    return pieces or [np.empty((0, width or 0), dtype)]


# Polars. It has code of its own, because its users need not have pyarrow.


def _is_polars_list(kind: polars.DataType) -> bool:
    return type(kind).__name__ in ("List", "Array")


def _polars_pieces(column: polars.Series, takes_gaps: bool) -> list[Host]:
    polars, item = nw.dependencies.get_polars(), column.dtype.inner
    if not (item.is_numeric() or item in (polars.Boolean, polars.Null)) or "128" in str(item):
        raise _not_numbers(column.dtype)
    width, pieces, row = getattr(column.dtype, "size", None), [], 0
    for chunk in filter(len, column.get_chunks()):
        lists = chunk.list if isinstance(column.dtype, polars.List) else chunk.arr
        lengths = lists.len().cast(polars.Int64).fill_null(-1).to_numpy()
        if not (width := _checked_width(lengths, width, row)):
            return [np.empty((len(column), 0))]
        values = chunk.reshape((-1,))
        if values.null_count() and not takes_gaps:
            raise _gap(row + values.is_null().arg_max() // width)
        if not item.is_float() and (values.null_count() or item.is_decimal()):
            values = values.cast(polars.Float64)
        pieces.append(values.to_numpy().reshape(len(chunk), width))
        row += len(chunk)
    return pieces or [np.empty((0, width or 0), "f4" if item == polars.Float32 else "f8")]


# Python objects


class _RowArrays:
    """One array for each row, all of one shape and type."""

    def __init__(self, rows: list[Host]) -> None:
        self.rows, self.shape = rows, (len(rows), len(rows[0]))


class _RowTable(DenseTable):
    _array: _RowArrays

    def read(self, rows: slice, columns: slice) -> Array:
        chosen, width = self._array.rows[rows], columns.stop - columns.start
        parts = chosen if width == self.shape[1] else [row[columns] for row in chosen]
        return np.concatenate(parts).reshape(len(chosen), width)


def _open_objects(rows: list[Any], request: Request, open_inner: Opener) -> Table:
    is_plain = set(map(type, rows)) == {np.ndarray}
    if is_plain and len(set(map(attrgetter("shape", "dtype"), rows))) == 1:
        first = rows[0]
        if first.ndim == 1 and first.dtype.kind in "biuf":
            matrix = _RowArrays(rows)
            return _RowTable(matrix, request.runner(matrix.shape), stored_as(first.dtype))
    lengths = (len(row) if _is_vector(row) else -1 if _is_null(row) else -2 for row in rows)
    _checked_width(np.fromiter(lengths, np.int64, len(rows)), None, 0)
    return open_inner(rows, request)


def _is_vector(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _is_null(value: object) -> bool:
    is_nan = isinstance(value, float) and value != value
    return value is None or is_nan or type(value).__name__ == "NAType"


# Errors


def _checked_width(lengths: Host, width: int | None, first_row: int) -> int:
    """The length that all rows must share. In `lengths`, −1 is a null and −2 is no vector."""
    width = int(lengths[0]) if width is None else width
    wrong = np.flatnonzero((lengths != width) | (lengths < 0))
    if not wrong.size:
        return width
    row, length = first_row + int(wrong[0]), int(lengths[wrong[0]])
    if length >= 0:
        raise ragged(row, length, width)
    found = "null" if length == -1 else "not a vector"
    raise ValueError(f"Row {row} of X is {found}, in a column of vectors. Drop such rows.")


def _gap(row: int) -> ValueError:
    return ValueError(
        f"Row {row} of X has a null among its values. Drop such rows, or fill in the gaps with "
        "PCA(missing='impute')."
    )


def _not_numbers(kind: pyarrow.DataType | polars.DataType) -> ValueError:
    return ValueError(
        f"X is a column of {kind}, and not of vectors of numbers. Cast it to lists of floats."
    )
