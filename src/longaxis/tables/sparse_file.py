"""Reading parts of a sparse matrix that stays in its file, as that of a backed AnnData does."""

from __future__ import annotations

import threading
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from longaxis.dtypes import DType, Host
from longaxis.tables.containers import Csr, Sliceable
from longaxis.tables.sparse_checks import checked, checked_starts

_SAMPLE_RUNS, _RUN_LINES = 4, 32


class SparseSlices:
    """A sparse matrix in a file, or some of its columns.

    A line is what the file keeps together: a row, or a column if `axis` is 1.
    """

    def __init__(self, data: Sliceable, shape: tuple[int, ...], axis: int) -> None:
        self._data, self._shape, self.axis = data, shape, int(axis)
        self.shape = (shape[0], shape[1])
        self._columns: Host | None = None
        self._lock = threading.Lock()

    @property
    def dtype(self) -> DType:
        return self.sample.dtype

    def with_columns(self, columns: Host) -> SparseSlices:
        """Only these columns. What has been read of the file so far is not read again."""
        narrow = copy(self)
        narrow._columns = columns if self._columns is None else self._columns[columns]
        narrow.shape = (self.shape[0], len(columns))
        for cached in ("sample", "nnz"):
            vars(narrow).pop(cached, None)
        return narrow

    def read(self, span: slice) -> Csr:
        """A span of the file's lines, as the rows of a CSR matrix, less the columns left out."""
        return self.chosen(self.stored(span), span)

    @cached_property
    def starts(self) -> Host:
        """Where each line begins among the file's entries. Except for AnnData, it is a guess."""
        if self._arrays is not None:
            data, indices, starts = self._arrays
            entries = min(data.shape[0], indices.shape[0])
            return checked_starts(starts[...], self._shape[self.axis], entries).astype(np.int64)
        densest = max((run.nnz / run.shape[0] for _, run in self._runs), default=0.0)
        return (np.arange(self._shape[self.axis] + 1) * densest).astype(np.int64)

    @cached_property
    def sample(self) -> Csr:
        """A few short runs of lines, spread through the file."""
        runs = [self.chosen(run, span) for span, run in self._runs]
        return scipy.sparse.vstack(runs or [self.read(slice(0, 0))], format="csr")

    @cached_property
    def nnz(self) -> int:
        """The number of entries in the chosen columns, which may be estimated from the sample."""
        if self._columns is None:
            return int(self.starts[-1])
        if self.axis:
            return int(np.diff(self.starts)[self._columns].sum())
        return int(self.starts[-1]) * self.sample.nnz // max(1, sum(r.nnz for _, r in self._runs))

    @cached_property
    def _arrays(self) -> list[Any] | None:
        """The arrays in an AnnData's file, read directly because its own slicing is slow."""
        group = getattr(self._data, "group", None)
        return None if group is None else [group[name] for name in ("data", "indices", "indptr")]

    @cached_property
    def _runs(self) -> list[tuple[slice, Csr]]:
        total = self._shape[self.axis]
        starts = range(0, total, max(_RUN_LINES, -(-total // _SAMPLE_RUNS)))
        spans = [slice(start, min(start + _RUN_LINES, total)) for start in starts]
        return [(span, self.stored(span)) for span in spans]

    def stored(self, span: slice) -> Csr:
        """A span of the file's lines as the rows of a CSR matrix, with nothing left out."""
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
        # The arrays are assigned, since the constructor would convert the indices unchecked.
        lines = scipy.sparse.csr_array(shape, dtype=data.dtype)
        pointers = starts - starts[0]
        is_short = indices.dtype == np.int32 and pointers[-1] < 2**31
        lines.data, lines.indices = data, indices
        lines.indptr = pointers.astype(np.int32) if is_short else pointers
        return checked(lines)

    def chosen(self, lines: Csr, span: slice) -> Csr:
        """What `stored` gave for this span, with only the chosen columns."""
        if (columns := self._columns) is None:
            return lines
        if self.axis:
            return lines[columns[(span.start <= columns) & (columns < span.stop)] - span.start]
        return lines[:, columns]
