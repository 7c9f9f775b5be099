"""From whatever the user passed to a table, or to an error that says what to pass."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np
import scipy.sparse

from longaxis.backends.base import Backend
from longaxis.backends.cpu import CpuBackend
from longaxis.backends.devices import choose_backend, device_name
from longaxis.backends.libraries import HOST, adopt
from longaxis.backends.progress import Progress
from longaxis.dtypes import F64, Array, Host, stored_as
from longaxis.sources.chunked import DaskTable
from longaxis.sources.dense import DenseTable, DiskTable, MaskedTable
from longaxis.sources.frame import Columns, FrameTable, is_frame, read_frame
from longaxis.sources.gaps import describe_gaps
from longaxis.sources.layout import Layout
from longaxis.sources.sparse import SparseTable
from longaxis.sources.table import Table

_ON_HOST = np.empty(0)
_MASK_CELLS = 2**22


class Resources(NamedTuple):
    """The user's choice of where, and with what, a call runs."""

    device: Any = None
    memory_limit: int | None = None
    progress: bool | None = False
    serial: bool = False


@contextmanager
def reading(
    data: Any, resources: Resources, results: int | None = None, *, columns_needed: bool = True
) -> Iterator[Table]:
    """The data as a table, with its backend ready for work.

    `results` is the number of outputs per row, or None for a decomposition.
    """
    table = open_table(data, resources, results)
    if columns_needed and table.layout.width == 0:
        raise ValueError(
            f"Found array with 0 feature(s) (shape={table.shape}) while a minimum of 1 is "
            "required. Check the selection of columns."
        )
    backend = table.backend
    backend.progress = Progress(resources.progress)
    flops = 0.0
    if not table.lazy:
        flops = table.entries * (backend.rates.read + (results or min(table.shape)))
    try:
        with backend.session(flops):
            yield table
    finally:
        backend.progress.close()


def is_stream(data: Any) -> bool:
    return isinstance(data, Iterator)


def open_table(data: Any, resources: Resources, results: int | None = None) -> Table:
    def backend_for(place: Array, shape: tuple[int, ...], entries: float | None = None) -> Backend:
        _check_shape(shape)
        entries = shape[0] * shape[1] if entries is None else entries
        backend = choose_backend(resources.device, place, results or min(shape), entries)
        if resources.serial and backend.on_host:
            backend = CpuBackend(serial=True)
        backend.memory_limit = resources.memory_limit
        return backend

    def dense(kind: type[DenseTable], array: Array) -> Table:
        return kind(array, backend_for(_ON_HOST, array.shape), stored_as(array.dtype))

    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return dense(DenseTable, data)
    if isinstance(data, Columns):
        return FrameTable(data, backend_for(_ON_HOST, data.shape), data.stored())
    if isinstance(data, np.ma.MaskedArray):
        return _masked(dense(MaskedTable, data), np.ma.getmask(data))
    if _is_sparse(data):
        on_host = scipy.sparse.issparse(data)
        backend = backend_for(_ON_HOST if on_host else data.data, data.shape, data.nnz)
        moved = data
        if not on_host and backend.name != device_name(data.data.device):
            with data.data.device:
                moved = data.get()
        table: Table = SparseTable(moved, backend, stored_as(data.dtype))
        table.origin = HOST if on_host else adopt(data.data)[1]
        return table
    if compat.is_dask_array(data):
        return _dask(data, resources)
    if is_frame(data):
        values, labels = read_frame(data)
        table = open_table(values, resources, results)
        named = all(isinstance(label, str) for label in labels)
        table.layout = Layout(len(labels), tuple(map(str, labels)), named)
        return table
    if compat.is_array_api_obj(data) and not isinstance(data, np.ndarray | np.generic):
        stored = stored_as(data.dtype)
        array, origin = adopt(data)
        table = DenseTable(array, backend_for(array, tuple(array.shape)), stored)
        table.origin = origin
        return table
    if hasattr(data, "dims") and hasattr(data, "data"):
        # An xarray wraps one of the containers above.
        return open_table(data.data, resources, results)
    if hasattr(data, "chunks") and hasattr(data, "dtype"):
        return dense(DiskTable, data)
    array = _as_numbers(data)
    if columns := _exact_columns(data, array):
        return open_table(columns, resources, results)
    if array.dtype.name == "bfloat16":
        return DenseTable(
            array.view(np.int16), backend_for(array, array.shape), stored_as(array.dtype)
        )
    return dense(DenseTable, array)


def _is_sparse(data: Any) -> bool:
    cupy_sparse = sys.modules.get("cupyx.scipy.sparse")
    return bool(scipy.sparse.issparse(data) or (cupy_sparse and cupy_sparse.issparse(data)))


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 1:
        raise ValueError(
            f"Expected a 2D array of rows by columns, got a 1D array of length {shape[0]}. "
            "Reshape your data with X.reshape(-1, 1) if it is one column, or with "
            "X.reshape(1, -1) if it is one row."
        )
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array of rows by columns, got shape {tuple(shape)}."
            + (" Flatten each sample with X.reshape(len(X), -1)." if shape else "")
        )


def _as_numbers(data: Any) -> Host:
    if is_stream(data):
        raise TypeError(
            "X is an iterator, which only fit takes. Call this method on each batch in turn."
        )
    if isinstance(data, list | tuple) and any(map(np.ma.is_masked, data)):
        raise ValueError("X is a list of rows with masked entries. Join them with numpy.ma.stack.")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(
            "The rows of X differ in length. To fit on a list of batches, pass iter(X)."
        ) from error
    if array.dtype == object and array.ndim == 0:
        raise TypeError(
            f"X must be an array, a data frame or a sparse matrix, not {type(data).__name__}. "
            "To fit on something that yields batches, pass iter(X)."
        )
    if array.dtype != object or array.ndim != 2:
        return array
    kinds = set(map(type, array.flat))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return np.empty(array.shape, str)
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        return array.astype(complex)
    return array.astype(F64)


def _exact_columns(rows: Any, array: Host) -> Columns | None:
    """Column by column, if Python integers beside floats were too long for a float64."""
    holds_objects = isinstance(rows, list | tuple) or getattr(rows, "dtype", None) == np.dtype("O")
    if not (holds_objects and array.dtype == F64 and array.ndim == 2):
        return None
    if not np.count_nonzero(np.abs(array) >= 2**53):
        return None
    exact = (np.array(column) for column in zip(*rows, strict=True))
    pairs = zip(exact, array.T, strict=True)
    return Columns([whole if whole.dtype.kind in "iu" else rounded for whole, rounded in pairs])


def _masked(table: Table, mask: Any) -> Table:
    """Note the wholly masked columns, which count as constant, and refuse any other masking."""
    rows, width = table.shape
    if mask is np.ma.nomask or rows == 0:
        return table
    per_column = np.count_nonzero(mask, axis=0)
    whole = per_column == rows
    stray = np.where(whole, 0, per_column)
    if stray.any() or whole.all():
        step = max(1, _MASK_CELLS // width)
        empty_rows = sum(int(mask[i : i + step].all(axis=1).sum()) for i in range(0, rows, step))
        counts = np.where(whole, empty_rows, per_column)
        where = describe_gaps(counts, empty_rows, rows, table.layout)
        raise ValueError(f"X has {int(counts.sum()):,} masked entries: {where}")
    table.layout = Layout(width, masked=tuple(np.flatnonzero(whole).tolist()))
    return table


def _dask(array: Any, resources: Resources) -> Table:
    _check_shape(array.shape)
    meta = array._meta
    if isinstance(meta, np.ma.MaskedArray):
        raise TypeError(
            "Dask arrays of masked chunks are not supported. Use dask.array.ma.filled(X, numpy.nan)"
            " and drop the empty columns."
        )
    name = None if resources.device is None else device_name(resources.device)
    on_host = isinstance(meta, np.ndarray) or scipy.sparse.issparse(meta)
    if name is None or name == "auto":
        name = "cpu" if on_host else "cuda"
    # Plain "cuda" lets each chunk run on its own card, or on its worker's.
    on_worker = Resources(name, resources.memory_limit, serial=True)
    table = DaskTable(
        array, partial(open_table, resources=on_worker), sparse=_is_sparse(meta), device=name
    )
    table.backend.memory_limit = resources.memory_limit
    return table
