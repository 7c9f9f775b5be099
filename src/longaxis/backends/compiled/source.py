"""Dense rows with their shifts and scales, in the form that kernels read."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.compiled.records import STORED_TYPES, Array, Source

# These stand for absent vectors of any length: a read beyond the end is moved back inside.
ZEROS, ONES = np.zeros(64), np.ones(64)


class Rows(NamedTuple):
    """The matrix Y = (raw - shifts) * scales. Any vector may be None.

    Where float32 holds every value of raw's dtype and products are float32, the shifts are
    subtracted in float32, and must be exact in it. Otherwise they are subtracted in float64.
    """

    raw: Array
    column_shift: Array | None = None
    row_shift: Array | None = None
    column_scale: Array | None = None
    row_scale: Array | None = None


def as_vector(vector: Array | None, size: int, absent: Array) -> Array:
    if vector is None:
        return absent
    if vector.shape != (size,):
        raise ValueError(f"Expected a vector of {size} entries, not the shape {vector.shape}.")
    return np.ascontiguousarray(vector, np.float64)


@cache
def is_readable(dtype: np.dtype[Any]) -> bool:
    """Whether kernels read this type where it lies."""
    return dtype.isnative and (dtype.kind == "b" or dtype.str[1:] in STORED_TYPES)


def readable(block: Array) -> Array:
    """The block, or for a rare type a copy in float64."""
    if block.dtype.kind not in "biuf":
        raise TypeError(f"The kernels cannot read {block.dtype}.")
    return block if is_readable(block.dtype) else block.astype(np.float64)


def as_source(rows: Rows) -> Source:
    raw = readable(rows.raw)
    height, width = raw.shape
    along = as_vector(rows.column_shift, width, ZEROS), as_vector(rows.column_scale, width, ONES)
    across = as_vector(rows.row_shift, height, ZEROS), as_vector(rows.row_scale, height, ONES)
    lines_are_columns = abs(raw.strides[0]) < abs(raw.strides[1])
    is_plain = across[0] is ZEROS and across[1] is ONES
    if lines_are_columns:
        raw, along, across = raw.T, across, along
    return Source(raw, *along, *across, is_plain, lines_are_columns, height, width)
