"""Nested lists, arrays of Python objects, and whatever else NumPy can convert."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from longaxis.dtypes import F64, Host
from longaxis.tables import intake
from longaxis.tables.frame import ColumnList
from longaxis.tables.table import Request, Table, check_shape


def open_nested(data: Any, request: Request) -> Table:
    array = _as_numbers(data)
    return intake.open_table(_exact_columns(data, array) or array, request)


def _as_numbers(data: Any) -> Host:
    if isinstance(data, Iterator):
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
    check_shape(array.shape)
    if array.dtype != object:
        return array
    kinds = set(map(type, array.flat))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return np.empty(array.shape, str)
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        return array.astype(complex)
    return array.astype(F64)


def _exact_columns(rows: Any, array: Host) -> ColumnList | None:
    """Column by column, if Python integers beside floats were too long for a float64."""
    holds_objects = isinstance(rows, list | tuple) or getattr(rows, "dtype", None) == np.dtype("O")
    if not (holds_objects and array.dtype == F64 and np.count_nonzero(np.abs(array) >= 2**53)):
        return None
    exact = (np.array(column) for column in zip(*rows, strict=True))
    pairs = zip(exact, array.T, strict=True)
    return ColumnList([whole if whole.dtype.kind in "iu" else rounded for whole, rounded in pairs])
