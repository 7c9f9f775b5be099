"""What the kernels and their callers agree on: the records that they pass, and shared sizes."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import NDArray

type Array = NDArray[Any]

PYTHON_API = (
    *("PyTuple_Size", "PyTuple_GetItem", "PyLong_AsLongLong", "PyObject_IsTrue"),
    *("PyFloat_AsDouble", "PyObject_GetBuffer", "PyBuffer_Release", "PyEval_SaveThread"),
    *("PyEval_RestoreThread", "PyErr_Occurred", "PyErr_SetString"),
    *("PyExc_TypeError", "PyExc_IndexError", "_Py_NoneStruct"),
)
"""A kernel gets a table of these addresses, all of Python's stable ABI, so it links to nothing."""
STORED_TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2")
"""What the dense kernels read where it lies, with booleans as bytes. Other types are converted."""
SPARSE_TYPES = (
    *(("f4", "i4"), ("f8", "i4"), ("i4", "i4"), ("i8", "i4")),
    *(("f4", "i8"), ("f8", "i8"), ("i8", "i8")),
)
"""The same for the entries and the indices of a sparse matrix."""

CACHE_LINE = 64
LINE_ITEMS = CACHE_LINE // 8
"""float64 items to a cache line."""
GROUP = 4
"""Reflections that are applied together."""
ROWS_PER_PART = 128
"""The rows of a symmetric matrix that repay one more thread in a step of its reduction."""

# Dense products

THIN_HEIGHT = 8
"""A tile of one strip needs this many sums, for no product to wait for the one before it."""
BAND_BYTES = 256 * 1024
"""The part of B that tiles pass over again and again must stay in the second-level cache."""
BYTE_OFFSET = 128
"""x86 multiplies signed bytes by unsigned ones only, so B's bytes are read with this added."""
STAGED = 64
"""Columns that wait as floats at one time, before they are rounded to integers."""
ROUNDED_RUN = 512
"""Rows that share a scale when they are rounded to 16 bits."""
CHUNK = 256
"""Columns of Y that a thin product packs at one time, and so the most terms in a running sum."""
ROW_STEP = CHUNK + 16
"""A constant, so that a tile reaches all of a chunk's rows from one pointer. The excess spreads
them over the sets of the cache."""


class Source(NamedTuple):
    """Rows as kernels take them: as lines that run the way memory does."""

    lines: Any
    shift_along: Array
    scale_along: Array
    shift_across: Array
    scale_across: Array
    is_plain: bool  # The rows of Y have no shifts or scales of their own.
    lines_are_columns: bool
    height: int
    width: int


class Panel(NamedTuple):
    """A matrix cut into strips of columns, each one vector wide, and padded with zeros.

    Row i of strip s starts at items[i * row_step + s * strip_step].
    """

    items: Array
    row_step: int
    strip_step: int


class Quantiser(NamedTuple):
    """The settings and the working memory for rounding floats to small integers."""

    is_exact: bool  # The floats are bytes already, and get neither scales nor dither.
    first_row: int
    row_keys: Array
    column_keys: Array
    scales: Array


class Projection(NamedTuple):
    """What it takes to form Y @ matrix - weights[:, None] * bias, for a block of rows."""

    source: Source
    matrix: Panel
    width: int
    bias: Array
    block_height: int
    chunk_width: int
    tile_steps: int
    weights: Array
    chunk: Panel
    scores: Panel
    cursor: Array
    total: Array  # Of all the results, lane by lane. It shows any that is not finite.
    # Y's own memory and its steps down and across, if it needs no preparing. Otherwise empty.
    entries: Array
    row_step: int
    column_step: int


# Sparse products

THIN_LINES = (1, 2, 4)
"""How many cache lines of a thin matrix's row one loop may keep in registers."""
PANEL_WIDTH, PANEL_ROWS = 64, 512
"""Of a dense panel of frequent columns: it stays in cache, and its running sums stay short."""
ENTRIES_AHEAD = 4
"""How far beyond its last entry a list is read, to prefetch."""


class Lists(NamedTuple):
    """Entries in compressed form: each list runs from its own head to the next one."""

    heads: Array
    places: Array
    values: Array
