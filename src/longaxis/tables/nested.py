"""Nested lists, arrays of Python objects, and whatever else NumPy can convert."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from longaxis.dtypes import F64, Host
from longaxis.tables.advice import not_an_array, ragged, rank_of
from longaxis.tables.frame import ColumnList
from longaxis.tables.table import Opener, Request, Table, check_shape


def open_nested(data: object, request: Request, open_inner: Opener) -> Table:
    array = as_numbers(data)
    check_shape(array.shape)
    return open_inner(_exact_columns(data, array) or array, request)


def as_numbers(data: object) -> Host:
    """As a NumPy array. Text and complex numbers keep their kind, so that the error can name it."""
    if isinstance(data, Iterator):
        raise TypeError(
            "X is an iterator, which only fit takes. Call this method on each batch in turn."
        )
    if isinstance(data, list | tuple) and any(map(np.ma.is_masked, data)):
        raise ValueError("X is a list of rows with masked entries. Join them with numpy.ma.stack.")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise _uneven(data) from error
    if array.dtype == object and array.ndim == 0:
        raise not_an_array(data)
    if array.dtype != object:
        return array
    kinds = set(map(type, array.flat))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return np.empty(array.shape, str)
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        return array.astype(complex)
    return array.astype(F64)


def _uneven(items: Any) -> ValueError:
    """The error for a list whose items do not all have the same shape."""
    if rank_of(items[0]) > 1:
        return ValueError(
            "X is a list of arrays that differ in shape. If they are batches, give fit `iter(X)`, "
            "and call any other method on each in turn."
        )
    lengths = [len(item) if rank_of(item) else 1 for item in items]
    row = next((row for row, length in enumerate(lengths) if length != lengths[0]), None)
    if row is None:
        return ValueError("X mixes numbers with lists. Give it one number for each entry.")
    return ragged(row, lengths[row], lengths[0])


def _exact_columns(rows: Any, array: Host) -> ColumnList | None:
    """The columns, each in its own type, if `array` may have rounded long Python integers."""
    holds_objects = isinstance(rows, list | tuple) or getattr(rows, "dtype", None) == np.dtype("O")
    if not (holds_objects and array.dtype == F64 and np.count_nonzero(np.abs(array) >= 2**53)):
        return None
    exact = (np.array(column) for column in zip(*rows, strict=True))
    pairs = zip(exact, array.T, strict=True)
    return ColumnList([whole if whole.dtype.kind in "iu" else rounded for whole, rounded in pairs])
