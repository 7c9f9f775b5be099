"""A sparse matrix in a file, as a table.

A file keeps either its rows or its columns together, and those are called its lines. A pass over
the lines reads them in blocks. A pass the other way needs a converted copy in memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
import scipy.sparse

from longaxis.dtypes import DType, Host, stored_as
from longaxis.runners.job import Pass
from longaxis.runners.runner import Runner
from longaxis.tables.containers import Csc, Csr
from longaxis.tables.disk import PLAIN_PRICE
from longaxis.tables.sparse_file import SparseSlices
from longaxis.tables.sparse_table import Lines, SparseTable
from longaxis.tables.table import Costs, Request, Table

type LinesRead = dict[int, tuple[int, Csr]]
"""Runs of lines that have been read. Each run's start is the key to its stop and its matrix."""

_ENTRY_BYTES = 12
_COPIES = 3
"""Converting holds a matrix three times: in pieces, joined, and stored the other way."""
_PIECE_BYTES = 2**25
_HELD_BYTES = 2**29
"""A fit keeps the columns that it uses in memory, and so reads the file only once, if they take
at most this many bytes or at most a quarter of the file."""


def open_sparse_slices(slices: SparseSlices, request: Request) -> Table:
    runner = request.runner(slices.shape, entries=slices.nnz + sum(slices.shape))
    is_held = request.vectors is None and _is_worth_holding(slices, runner)
    return SlicedSparseTable(slices, runner, is_held)


class SlicedSparseTable(SparseTable):
    _matrix: SparseSlices
    fetch_price = PLAIN_PRICE

    def __init__(
        self,
        slices: SparseSlices,
        runner: Runner,
        is_held: bool = False,
        on_read: Callable[[slice, Csr], None] | None = None,
    ) -> None:
        super().__init__(slices, runner, stored_as(slices.dtype))
        self._streamed_axis, self._on_read = None if is_held else slices.axis, on_read

    @property
    def easy_axis(self) -> int:
        return self._matrix.axis

    def with_columns[T](self, columns: Host, look: Callable[[Table], T]) -> tuple[SparseTable, T]:
        slices, runner = self._matrix.with_columns(columns), self.runner
        if not (slices.axis or _is_worth_holding(slices, runner)):
            return SlicedSparseTable(slices, runner), look(self)
        # `look` reads the whole file anyway, so the chosen columns are kept as they go by.
        pieces: LinesRead = {}

        def keep(span: slice, lines: Csr) -> None:
            pieces[span.start] = span.stop, slices.chosen(lines, span)

        self._reserve(slices)
        whole = SlicedSparseTable(self._matrix, runner, on_read=keep)
        whole.layout, whole.stored_eps = self.layout, self.stored_eps
        seen = look(whole)
        return SparseTable(self._gathered(slices, pieces), runner, self.stored), seen

    def costs(self, axis: int) -> Costs:
        return super().costs(axis)._replace(fetch=self._bytes_read(axis) * self.fetch_price)

    def line_bytes(self, job: Pass) -> float:
        return super().line_bytes(job) + self._bytes_read(job.axis) / self.shape[job.axis]

    def fuses(self, job: Pass) -> bool:
        return job.axis != self._streamed_axis and super().fuses(job)

    def _bytes_read(self, axis: int) -> float:
        return _file_bytes(self._matrix) if axis == self._streamed_axis else 0.0

    def _compress(self, axis: int) -> Lines:
        slices = self._matrix
        if axis != self._streamed_axis:
            whole = self._held if self._streamed_axis is None else self._read_whole()
            return self._lines_of(whole.T if axis else whole)

        @cache
        def gram_cost() -> float:
            sample, width = slices.sample, self.shape[1 - axis]
            cost = self.backend.sparse_gram_cost(sample.indices, sample.indptr, width)
            fixed = self.backend.sparse_gram_cost(sample.indices[:0], sample.indptr[:1], width)
            return cost if np.isinf(cost) else fixed + (cost - fixed) * times

        times = self.shape[axis] / max(1, slices.sample.shape[0])
        return Lines(np.empty(0), np.empty(0), slices.starts, gram_cost)

    def _slice(self, axis: int, span: slice, dtype: DType | None) -> Csr:
        if axis != self._streamed_axis:
            return super()._slice(axis, span, dtype)
        stored = self._matrix.stored(span)
        if self._on_read:
            self._on_read(span, stored)
        lines = self._lines_of(self._matrix.chosen(stored, span))
        return self._cut(lines, slice(0, span.stop - span.start), self.shape[1 - axis], dtype)

    @cached_property
    def _held(self) -> Csr | Csc:
        return self._read_whole()

    def _read_whole(self) -> Csr | Csc:
        self._reserve(self._matrix)
        return self._gathered(self._matrix, {})

    def _reserve(self, slices: SparseSlices) -> None:
        kept, wanted = ("columns", "CSR") if slices.axis else ("rows", "CSC")
        self.runner.reserve(
            _COPIES * _ENTRY_BYTES * slices.nnz,
            f"X is stored by {kept}, and this work reads it the other way. A copy for that",
            f"Raise memory_limit, or store X as {wanted}.",
        )

    def _gathered(self, slices: SparseSlices, pieces: LinesRead) -> Csr | Csc:
        """The whole matrix. It empties `pieces`, and reads from the file whatever they lack."""
        starts, parts, start = slices.starts, [], 0
        entries = min(_PIECE_BYTES, self.runner.spare // 4) // _ENTRY_BYTES
        while start < len(starts) - 1:
            self.runner.checkpoint()
            if start not in pieces:
                stop = int(np.searchsorted(starts, starts[start] + entries, "right")) - 1
                stop = max(stop, start + 1)
                pieces[start] = stop, slices.read(slice(start, stop))
            start, part = pieces.pop(start)
            parts.append(part)
        whole = scipy.sparse.vstack(parts, format="csr")
        return whole.T if slices.axis else whole


def _file_bytes(slices: SparseSlices) -> float:
    return _ENTRY_BYTES * float(slices.starts[-1])


def _is_worth_holding(slices: SparseSlices, runner: Runner) -> bool:
    size, file = _ENTRY_BYTES * slices.nnz, _file_bytes(slices)
    # `size` may be a guess from a sample. To be sure of a memory_limit, assume the whole file.
    most = size if runner.resources.memory_limit is None else file
    return size <= max(_HELD_BYTES, file / 4) and _COPIES * most <= runner.spare
