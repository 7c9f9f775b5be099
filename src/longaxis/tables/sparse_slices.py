"""Reading a sparse matrix in a file, such as a backed AnnData's, whose slices are SciPy's."""

from __future__ import annotations

import threading
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from longaxis.dtypes import DType, Host
from longaxis.tables.sparse_checks import checked, checked_starts

_SAMPLE_RUNS, _RUN_LINES = 4, 32


class SparseSlices:
    """Its lines are rows, or with `axis` 1 columns: those that the file keeps together."""

    def __init__(self, data: Any, shape: tuple[int, ...], axis: int) -> None:
        self._data, self._shape, self.axis = data, shape, int(axis)
        self.shape = (shape[0], shape[1])
        self._columns: Host | None = None
        self._lock = threading.Lock()

    @property
    def dtype(self) -> DType:
        return self.sample.dtype

    def with_columns(self, columns: Host) -> SparseSlices:
        """It shares what has been read of the file."""
        narrow = copy(self)
        narrow._columns = columns if self._columns is None else self._columns[columns]
        narrow.shape = (self.shape[0], len(columns))
        for cached in ("sample", "nnz"):
            vars(narrow).pop(cached, None)
        return narrow

    def read(self, span: slice) -> Any:
        """A span of the file's lines, as the rows of a CSR matrix, less the columns left out."""
        return self.chosen(self.stored(span), span)

    @cached_property
    def starts(self) -> Host:
        """Where each of the file's lines begins among its entries. Only AnnData's are exact."""
        if self._arrays is not None:
            data, indices, starts = self._arrays
            entries = min(data.shape[0], indices.shape[0])
            return checked_starts(starts[...], self._shape[self.axis], entries).astype(np.int64)
        densest = max((run.nnz / run.shape[0] for _, run in self._runs), default=0.0)
        return (np.arange(self._shape[self.axis] + 1) * densest).astype(np.int64)

    @cached_property
    def sample(self) -> Any:
        runs = [self.chosen(run, span) for span, run in self._runs]
        return scipy.sparse.vstack(runs or [self.read(slice(0, 0))], format="csr")

    @cached_property
    def nnz(self) -> int:
        """Of the chosen columns."""
        if self._columns is None:
            return int(self.starts[-1])
        if self.axis:
            return int(np.diff(self.starts)[self._columns].sum())
        return int(self.starts[-1]) * self.sample.nnz // max(1, sum(r.nnz for _, r in self._runs))

    @cached_property
    def _arrays(self) -> list[Any] | None:
        """Those in an AnnData's file. Its own slicing takes milliseconds for each call."""
        group = getattr(self._data, "group", None)
        return None if group is None else [group[name] for name in ("data", "indices", "indptr")]

    @cached_property
    def _runs(self) -> list[tuple[slice, Any]]:
        total = self._shape[self.axis]
        starts = range(0, total, max(_RUN_LINES, -(-total // _SAMPLE_RUNS)))
        spans = [slice(start, min(start + _RUN_LINES, total)) for start in starts]
        return [(span, self.stored(span)) for span in spans]

    def stored(self, span: slice) -> Any:
        if self._arrays is None:
            with self._lock:
                part = checked(self._data[:, span] if self.axis else self._data[span])
            lines = (part.T if self.axis else part).tocsr()
            if lines.shape != (span.stop - span.start, self._shape[1 - self.axis]):
                raise ValueError(
                    f"A slice of X has shape {part.shape}, which does not agree with the shape "
                    "that X declares."
                )
            return lines
        starts = self.starts[span.start : span.stop + 1]
        data, indices = (array[starts[0] : starts[-1]] for array in self._arrays[:2])
        shape = (len(starts) - 1, self._shape[1 - self.axis])
        # Not through the constructor, which converts the indices before anything has checked them.
        lines = scipy.sparse.csr_array(shape, dtype=data.dtype)
        pointers = starts - starts[0]
        is_short = indices.dtype == np.int32 and pointers[-1] < 2**31
        lines.data, lines.indices = data, indices
        lines.indptr = pointers.astype(np.int32) if is_short else pointers
        return checked(lines)

    def chosen(self, lines: Any, span: slice) -> Any:
        if (columns := self._columns) is None:
            return lines
        if self.axis:
            return lines[columns[(span.start <= columns) & (columns < span.stop)] - span.start]
        return lines[:, columns]
