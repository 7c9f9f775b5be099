"""Arrays with more than two axes: the leading ones count rows, and come back on the results."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import array_api_compat as compat
import numpy as np

from longaxis.backends.tracing import is_traced
from longaxis.tables import nested
from longaxis.tables.advice import check_collection, rank_of
from longaxis.tables.data_array import Keyed, coordinates, is_labelled, values_of
from longaxis.tables.sliced import Slices, declared_shape


def as_rows(data: object) -> tuple[Any, tuple[int, ...] | None]:
    """Data of shape (..., d) as a matrix of d columns, and the lengths of the other axes.

    Data that is not to be reshaped is returned as it is, with None.
    """
    if isinstance(data, list | tuple) and rank_of(data) > 2:
        check_collection(data)
        data = nested.as_numbers(data)
    shape = known_shape(data)
    # scikit-learn requires an error for a single vector. Tensors are exempt, because vmap passes a
    # function one row at a time.
    is_tensor = compat.is_torch_array(data) or compat.is_jax_array(data)
    if shape is None or len(shape) == 2 or len(shape) < (1 if is_tensor else 2):
        return data, None
    rows = flattened(data, shape, len(shape) - 1)
    return Keyed(rows, coordinates(data, -1)) if is_labelled(data) else rows, shape[:-1]


def with_leading(result: Any, leading: tuple[int, ...] | None) -> Any:
    """Give a result the axes back that `as_rows` merged."""
    return result if leading is None else reshaped(result, (*leading, *result.shape[1:]))


def known_shape(data: object) -> tuple[int, ...] | None:
    if compat.is_dask_array(data) and data.ndim > 2 and np.isnan(data.shape).any():
        raise ValueError(
            f"X has {data.ndim} axes, some of unknown length. Call X.compute_chunk_sizes() first."
        )
    return declared_shape(data)


def flattened(data: Any, shape: tuple[int, ...], axes: int) -> Any:
    """The data as a matrix whose rows are its first `axes` axes, and whose columns are the rest.

    If reshaping would copy the data, it is wrapped to be read in blocks instead.
    """
    data = values_of(data) if is_labelled(data) else data
    flat = (math.prod(shape[:axes]), math.prod(shape[axes:]))
    is_tensor = compat.is_torch_array(data)
    if is_traced(data) or (is_tensor and "strided" not in str(data.layout)):
        # The reader refuses these, whatever their shape.
        return data
    if is_tensor:
        with suppress(RuntimeError):
            return data.detach().view(flat)
    elif type(data) in (np.ndarray, np.memmap) and data.dtype != object:
        with suppress(ValueError):
            return data.reshape(flat, copy=False)
    elif compat.is_cupy_array(data):
        if data.flags.c_contiguous:
            return data.reshape(flat)
    elif compat.is_array_api_obj(data) or hasattr(data, "nnz"):
        return reshaped(data, flat)
    return Slices(data, shape, axes)


def reshaped(array: Any, shape: tuple[int, ...]) -> Any:
    if hasattr(array, "reshape"):
        return array.reshape(shape)
    return compat.array_namespace(array).reshape(array, shape)
