"""Anything with a shape and row slices: safetensors, SciPy's netCDF, a class of the user's own."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from numbers import Integral
from types import EllipsisType
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse

from longaxis.backends.libraries import HOST, Origin, adopt, on_device_of, to_host
from longaxis.dtypes import Array, Stored, stored_as
from longaxis.runners.job import Pass
from longaxis.runners.runner import Runner
from longaxis.tables.advice import check_collection
from longaxis.tables.containers import Sliceable
from longaxis.tables.disk import NETCDF_LOCK, DiskTable
from longaxis.tables.masked import MaskedColumns, masked_layout, with_nan
from longaxis.tables.sparse_file import SparseSlices
from longaxis.tables.sparse_file_table import open_sparse_slices
from longaxis.tables.table import Request, Table, check_shape

_RUN_CELLS = 2**17
"""How many entries are read at once, if whole rows must be read to get a few of their columns."""


def declared_shape(data: object) -> tuple[int, ...] | None:
    """The shape that a container claims, without reading it. None if it cannot be sliced."""
    shape = getattr(data, "shape", None)
    if shape is None and hasattr(data, "get_shape"):
        shape = data.get_shape()
    if shape is None or not hasattr(data, "__getitem__"):
        return None
    return tuple(map(int, shape)) if all(isinstance(n, Integral) for n in shape) else None


def open_sliced(data: Any, request: Request) -> Table | None:
    if isinstance(data, Slices):
        return _opened(data, data.first(), request)
    check_collection(data)
    shape = declared_shape(data)
    if shape is None or isinstance(data, np.ndarray | np.generic | memoryview):
        return None
    check_shape(shape)
    if getattr(data, "format", None) in ("csr", "csc"):
        return open_sparse_slices(SparseSlices(data, shape, data.format == "csc"), request)
    slices = Slices(data, shape)
    try:
        first = slices.first()
    except (TypeError, IndexError, KeyError, NotImplementedError):
        return None
    if scipy.sparse.issparse(first):
        return open_sparse_slices(SparseSlices(data, shape, False), request)
    if np.shape(first) != (min(1, shape[0]), shape[1]) or _as_array(first).dtype == object:
        return None
    return _opened(slices, first, request)


def _opened(slices: Slices, first: Any, request: Request) -> Table:
    place, origin, stored = _adopted(first)
    masked = MaskedColumns(first) if np.ma.is_masked(first) and not request.takes_gaps else None
    table = SlicedTable(slices, request.runner(slices.shape, place), stored, masked)
    table.origin = origin
    return table


class Slices:
    """An array as a matrix: its first `axes` axes count the rows, and the others the columns."""

    def __init__(self, data: Sliceable, shape: tuple[int, ...], axes: int = 1) -> None:
        self._data, self._leading, self._rank = data, shape[:axes], len(shape)
        self.shape = (math.prod(shape[:axes]), math.prod(shape[axes:]))
        # An unknown container may not be safe for threads, so they slice it one at a time.
        self._lock: AbstractContextManager[object] = threading.Lock()
        if hasattr(data, "ncattrs"):
            self._lock = NETCDF_LOCK
        elif compat.is_array_api_obj(data):
            self._lock = nullcontext()

    def first(self) -> Any:
        """One row, as the container gives it."""
        return self.part(tuple(slice(0, min(1, length)) for length in self._leading))

    def read(self, rows: slice, columns: slice) -> Array:
        if columns.stop - columns.start == self.shape[1]:
            return self._rows(rows.start, rows.stop)
        if self._takes_columns:
            return _adopted(self.part((rows, columns)))[0]
        step = max(1, _RUN_CELLS // self.shape[1])
        starts = range(rows.start, rows.stop, step)
        runs = (self._rows(start, min(start + step, rows.stop)) for start in starts)
        # Copies, since a view would keep its whole run alive.
        return np.concatenate([to_host(run[:, columns]).copy() for run in runs])

    @cached_property
    def _takes_columns(self) -> bool:
        if self._rank != 2 or len(self._leading) != 1:
            return False
        try:
            return tuple(np.shape(self.part((slice(0, 1), slice(0, 1))))) == (1, 1)
        except Exception:
            # Only row slices are promised, and each container objects to others in its own way.
            return False

    def _rows(self, start: int, stop: int) -> Array:
        parts = []
        for box in _boxes(self._leading, start, stop):
            part: Any = _adopted(self.part(box))[0]
            count = math.prod(span.stop - span.start for span in box)
            if math.prod(part.shape) != count * self.shape[1]:
                raise ValueError(
                    f"A slice of {count} row(s) of X, from row {start}, has shape "
                    f"{tuple(part.shape)}. That does not agree with the shape that X declares."
                )
            parts.append((part, (count, self.shape[1])))
        xp = compat.array_namespace(parts[0][0])
        with on_device_of(parts[0][0]):
            rows = [xp.reshape(part, shape) for part, shape in parts]
            return rows[0] if len(rows) == 1 else xp.concat(rows)

    def part(self, box: tuple[slice, ...]) -> Any:
        """Slices of the first axes, as the container gives them."""
        with self._lock:
            return self._data[self._index(box)]

    def _index(self, box: tuple[slice, ...]) -> slice | tuple[slice | EllipsisType, ...]:
        # The array API wants every axis accounted for, and other containers may take only rows.
        if compat.is_array_api_obj(self._data):
            return (*box, ...)
        return box[0] if len(box) == 1 else box


class SlicedTable(DiskTable):
    def __init__(
        self, slices: Slices, runner: Runner, stored: Stored, masked: MaskedColumns | None
    ) -> None:
        super().__init__(slices, runner, stored, None, compressed=False)
        self._masked = masked
        if masked is not None:
            self.layout = masked_layout(masked.flags)

    def read(self, rows: slice, columns: slice) -> Array:
        part = self._array.read(rows, columns)
        name = stored_as(part.dtype).name
        if name != self.stored.name and (name, self.stored.name) != ("int16", "bfloat16"):
            raise ValueError(
                f"X gave {self.stored.name} for its first row, and {name} from row {rows.start}. "
                "Make every slice give the same type."
            )
        if self._masked is None:
            return part
        # Masked entries arrive as NaN. Outside the masked columns they stay so, as ordinary gaps.
        is_masked = np.isnan(part) & self._masked.flags[columns]
        return self._masked.zeroed(np.ma.array(part, mask=is_masked), columns)

    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]:
        # A block of columns touches every row, so there should be few such blocks.
        longest = self.longest_read(job, workers) if job.axis else 0
        return super().spans(job, max(length, longest), workers)


def _as_array(part: Any) -> Any:
    if np.ma.isMaskedArray(part):
        return with_nan(part)
    is_own = compat.is_array_api_obj(part) and not compat.is_dask_array(part)
    return part if is_own and not isinstance(part, np.ndarray) else np.asarray(to_host(part))


def _adopted(part: object) -> tuple[Array, Origin, Stored]:
    array = _as_array(part)
    stored = stored_as(array.dtype)
    if isinstance(array, np.ndarray):
        return array.view(np.int16) if stored.name == "bfloat16" else array, HOST, stored
    return *adopt(array), stored


def _boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """Rows `start` to `stop` of the flattened axes, as few boxes with one slice for each axis."""
    inner = math.prod(shape[1:])
    while start < stop:
        index, offset = divmod(start, inner)
        if whole := 0 if offset else (stop - start) // inner:
            yield (slice(index, index + whole), *(slice(0, length) for length in shape[1:]))
            start += whole * inner
        else:
            end = min(inner, offset + stop - start)
            for box in _boxes(shape[1:], offset, end):
                yield (slice(index, index + 1), *box)
            start += end - offset
