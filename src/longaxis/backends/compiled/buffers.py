"""The working memory that kernels are given, since they allocate none."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from longaxis.backends.compiled.library import TARGET
from longaxis.backends.compiled.records import CACHE_LINE, GROUP, LINE_ITEMS, Array, Panel

NO_UNITS = np.empty(0)
"""For products of floats, whose totals need no scales."""


def count_parts(count: int, size: int) -> int:
    return (count + size - 1) // size


def round_up(count: int, multiple: int) -> int:
    return count_parts(count, multiple) * multiple


def lanes_of(dtype: DTypeLike) -> int:
    return TARGET.vector_bytes // np.dtype(dtype).itemsize


def aligned(size: int, dtype: DTypeLike = np.float64, *, zeroed: bool = False) -> Array:
    """A vector that starts on a cache line, so that no load spans two."""
    spare = np.empty(size + CACHE_LINE, dtype)
    if zeroed:
        # A new page of np.zeros would fault twice: when a kernel reads it, and when it adds to it.
        spare.fill(0)
    skipped = -ctypes.addressof(ctypes.c_char.from_buffer(spare)) % CACHE_LINE // spare.itemsize
    return spare[skipped : skipped + size]


def new_panel(height: int, width: int, dtype: DTypeLike) -> Panel:
    """With each strip contiguous. A spare row keeps strips from competing for one cache set."""
    side = lanes_of(dtype)
    strip_step = (round_up(height, side) + 1) * side
    return Panel(aligned(strip_step * count_parts(width, side), dtype), side, strip_step)


def new_tile(dtype: DTypeLike) -> Array:
    return aligned(TARGET.tile_height * TARGET.tile_strips * lanes_of(dtype), dtype)


def new_cursor() -> Array:
    """Where tiles prefetch, in bytes: a line's address, the offset in it, its length, the step to
    the next line, and the pace. Memory is thus read during the arithmetic, and not between it."""
    return np.zeros(5, np.int64)


def count_tiles(height: int, width: int, dtype: DTypeLike) -> int:
    return count_parts(height, TARGET.tile_height) * count_parts(
        width, TARGET.tile_strips * lanes_of(dtype)
    )


def aligned_zeros(rows: int, columns: int, dtype: Any = np.float64) -> Array:
    """Zeros that start on a cache line."""
    return aligned(rows * columns, dtype, zeroed=True).reshape(rows, columns)


def padded(rows: int, columns: int) -> Array:
    """Zeros, in whole groups of rows that start on cache lines."""
    # An odd number of lines, so that the rows do not compete for the same cache sets.
    return aligned_zeros(rows + -rows % GROUP, (count_parts(columns, LINE_ITEMS) | 1) * LINE_ITEMS)
