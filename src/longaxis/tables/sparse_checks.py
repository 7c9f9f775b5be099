"""Checking the indices of a sparse matrix, since compiled code would crash on a wrong one.

A matrix is canonical if each row has its indices in order and without repeats. That is checked too,
because SciPy's flag `has_canonical_format` stays set when a user edits the arrays.
"""

from __future__ import annotations

from copy import copy
from typing import Any

import array_api_compat as compat
import numpy as np

from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host

_RUN = 2**18
"""Entries that are compared at a time on the host. A card takes many more."""


def checked(matrix: Any) -> Any:
    """A matrix that shares these arrays and has correct flags. Raises if the arrays are damaged."""
    if matrix.format == "coo":
        for axis, places in enumerate((matrix.row, matrix.col)):
            _require(places.shape == matrix.data.shape, "it has not one position for each entry")
            _check_range(places, matrix.shape[axis], axis)
        return _flagged(copy(matrix), False)
    if matrix.format not in ("csr", "csc", "bsr"):
        return checked(matrix.tocsr())
    axis, data, indices = int(matrix.format == "csc"), matrix.data, matrix.indices
    sizes = np.array(matrix.shape) // getattr(matrix, "blocksize", 1)
    starts = checked_starts(to_host(matrix.indptr), sizes[axis], min(len(data), len(indices)))
    own, entries = copy(matrix), int(starts[-1])
    own.data, own.indices = data[:entries], indices[:entries]
    _check_range(own.indices, sizes[1 - axis], 1 - axis)
    if not (indices.dtype == starts.dtype and indices.dtype in (np.int32, np.int64)):
        own.indices, own.indptr = own.indices.astype(np.int64), own.indptr.astype(np.int64)
    return _flagged(own, _rises_within_lines(own.indices, starts))


def checked_starts(starts: Host, lines: int, entries: int) -> Host:
    """`starts` is an `indptr`: where each row, or column, begins among the entries."""
    _require(starts.dtype.kind in "iu", f"indptr holds {starts.dtype}, and not integers")
    _require(starts.shape == (lines + 1,), f"indptr has shape {starts.shape}, not ({lines + 1},)")
    _require(starts[0] == 0, f"indptr begins at {starts[0]}, and not at 0")
    _require(not (starts[1:] < starts[:-1]).any(), "indptr falls in places")
    _require(starts[-1] <= entries, f"indptr ends at {starts[-1]}, past the {entries} entries")
    return starts


def _check_range(places: Any, length: int, axis: int) -> None:
    line = "column" if axis else "row"
    _require(places.ndim == 1 and places.dtype.kind in "iu", f"its {line} indices are not integers")
    if places.size:
        least, most = int(places.min()), int(places.max())
        hint = ". Subtract 1 from indices that count from 1" if least > 0 and most == length else ""
        _require(
            least >= 0 and most < length,
            f"its {line} indices run from {least} to {most}, but it has {length} {line}s{hint}",
        )


def _rises_within_lines(indices: Any, starts: Host) -> bool:
    """Whether the indices rise within every row, or column.

    To avoid a loop over the rows, it counts all the places where they fail to rise, and compares
    that with the number of such places at which a new row begins.
    """
    on_host, entries = isinstance(indices, np.ndarray), len(indices)
    xp = np if on_host else compat.array_namespace(indices)
    run, falls = _RUN if on_host else 1024 * _RUN, 0
    for start in range(0, entries, run):
        part = indices[start : start + run + 1]
        falls += int(xp.count_nonzero(part[1:] <= part[:-1]))
    firsts = starts[1:-1][(starts[1:-1] > starts[:-2]) & (starts[1:-1] < entries)]
    firsts = xp.asarray(firsts)
    return falls == int(xp.count_nonzero(indices[firsts] <= indices[firsts - 1]))


def _flagged(matrix: Any, is_canonical: bool) -> Any:
    matrix.has_canonical_format = is_canonical
    if matrix.format != "coo":
        matrix.has_sorted_indices = is_canonical
    return matrix


def _require(holds: bool | np.bool, fault: str) -> None:
    if not holds:
        raise ValueError(f"The sparse matrix is damaged: {fault}.")
