"""Sparse tables, from SciPy or CuPy.

Only columns whose mean outweighs their spread are shifted. Those are nearly full already, so
the blocks stay sparse, and what the other columns keep of their means cannot cancel badly.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.base import Backend, Scratch
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, DType, Host, Stored
from longaxis.errors import DeviceError
from longaxis.sources.blocks import FREQUENT, Block, SparseBlock
from longaxis.sources.centring import Centring
from longaxis.sources.table import LocalTable, Pass, Sample

_SPARSE_SQUARE = 12.0
"""The cost of a flop of sparse times sparse, against one of sparse times dense."""
_LARGEST_SAMPLE = 2**20
_PROFILE_ENTRIES = 2**18
_LONGEST_BLOCK = 2**14
"""A sparse product adds up a block's column in one running sum."""


class _Lines(NamedTuple):
    """The matrix compressed along one axis."""

    data: Array
    indices: Array
    starts: Host
    pairs: float
    """The sum over lines of their entries squared: the products in a sparse Gram matrix."""
    frequent: int
    """About how many of the places across the lines are frequently filled."""
    rare_share: float
    """About what share of the entries lies in the others."""


class SparseTable(LocalTable):
    sparse = True
    thin_rounding = _LONGEST_BLOCK / 512

    def __init__(self, matrix: Any, backend: Backend, stored: Stored) -> None:
        if backend.sparse is None:
            raise DeviceError(
                f"Sparse data runs on device='cpu' or device='cuda', not on {backend.name}."
            )
        super().__init__(backend, stored, matrix.shape[1])
        self._matrix = matrix
        self._entries = float(matrix.nnz)
        self._compressed: dict[int, _Lines] = {}
        self._lock = threading.Lock()

    @property
    def shape(self) -> tuple[int, int]:
        return int(self._matrix.shape[0]), int(self._matrix.shape[1])

    @property
    def entries(self) -> float:
        return self._entries + sum(self.shape)

    def gram_flops(self, axis: int) -> float | None:
        if not self.backend.on_host:
            return None
        lines, rates = self._lines(axis), self.backend.rates
        length, across = self.shape[axis], self.shape[1 - axis]
        dense = length * lines.frequent * (lines.frequent + rates.read)
        mixed = lines.rare_share * self._entries * lines.frequent
        sparse = _SPARSE_SQUARE * lines.rare_share**2 * lines.pairs
        merging = -(-length // _LONGEST_BLOCK) * across**2 * 10 * rates.read
        flops = dense + rates.sparse * (mixed + sparse) + merging + self._entries * 30 * rates.read
        return flops if flops < length * across * (across + 2 * rates.read) else None

    def sample(self) -> Sample | None:
        (total, width), rows = self.shape, self.sample_rows
        if total <= width or rows * width > _LARGEST_SAMPLE:
            return None
        chosen = slice(0, min(rows, total))
        return Sample(to_host(self._slice(0, chosen, F64).toarray()), chosen)

    def line_bytes(self, job: Pass) -> float:
        if self._densifies(job):
            return super().line_bytes(job)
        width = self._lines(job.axis).frequent if job.form == "gram" else job.width
        return 12 * self._entries / self.shape[job.axis] + 8 * width + 8

    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]:
        even = super().spans(job, min(length, _LONGEST_BLOCK), workers)
        if self._densifies(job):
            return even
        # As many blocks, but of equal work: halfway between equal lengths and equal entries.
        starts, total = self._lines(job.axis).starts, self.shape[job.axis]
        marks = np.linspace(0, total, min(total, 64 * len(even)) + 1).astype(np.int64)
        work = starts[marks] + marks * (1 + self._entries / total / 8)
        cuts = np.unique(marks[np.searchsorted(work, np.linspace(0, work[-1], len(even) + 1))])
        return [slice(int(start), int(stop)) for start, stop in pairwise(cuts)]

    def load(self, job: Pass, span: slice, scratch: Scratch) -> Block:
        centring, backend = job.centring, self.backend
        if self._densifies(job):
            # Integers too long for a float64 are shifted before they are converted.
            keep = centring.fine is not None
            if keep and not backend.on_host:
                raise DeviceError(
                    "Sparse matrices on a card hold floats, and these values have more digits "
                    "than a float64. Use device='cpu'."
                )
            dtype = None if keep else job.dtype if self.stored.fits_float32 else F64
            raw = self._slice(job.axis, span, dtype).toarray()
            block = centring.apply(backend, raw.T if job.axis else raw, job.dtype, scratch)
            return Block(backend, block, centring.roots)
        lines = self._prepared(job.axis, span, centring, job.dtype)
        return SparseBlock(backend, lines.T if job.axis else lines, centring.roots)

    def _densifies(self, job: Pass) -> bool:
        if job.centring.fine is not None:
            return True
        return job.form == "dense" or (job.form == "gram" and self.gram_flops(job.axis) is None)

    def _schedule(self, job: Pass, state_bytes: int) -> Any:
        if state_bytes and not self._densifies(job):
            # Every block returns a dense result, which must cost less than the block's entries.
            across, per_line = self.shape[1 - job.axis], self.entries / self.shape[job.axis]
            repaid = across * (across if job.form == "gram" else 32) / per_line
            job = job._replace(min_length=int(min(repaid, _LONGEST_BLOCK)) + 1)
        return super()._schedule(job, state_bytes)

    def _lines(self, axis: int) -> _Lines:
        with self._lock:
            if axis not in self._compressed:
                self._compressed[axis] = self._compress(axis)
            return self._compressed[axis]

    def _compress(self, axis: int) -> _Lines:
        matrix = (self._matrix.T if axis else self._matrix).tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        data, indices, backend = matrix.data, matrix.indices, self.backend
        if data.nbytes + indices.nbytes <= backend.budget() // 2:
            data, indices = backend.asarray(data), backend.asarray(indices)
        starts = to_host(matrix.indptr)
        counts = np.diff(starts)
        pairs = float(np.einsum("i,i->", counts, counts, dtype=F64))
        # An odd stride, so that it does not keep step with lines of equal length.
        stride = matrix.nnz // _PROFILE_ENTRIES | 1
        filled = np.bincount(to_host(matrix.indices[::stride]), minlength=1) * stride
        is_frequent = filled > FREQUENT * len(counts)
        rare_share = float(filled[~is_frequent].sum() / max(filled.sum(), 1))
        return _Lines(data, indices, starts, pairs, int(is_frequent.sum()), rare_share)

    def _slice(self, axis: int, span: slice, dtype: DType | None) -> Any:
        """These rows (or columns, as rows) in CSR form. The entries may be a view of the input."""
        backend, (data, indices, starts, *_) = self.backend, self._lines(axis)
        entries = slice(int(starts[span.start]), int(starts[span.stop]))
        values = backend.asarray(_detached(data[entries]))
        pointers = (starts[span.start : span.stop + 1] - entries.start).astype(indices.dtype)
        return backend.sparse.csr_matrix(
            (
                values if dtype is None else backend.astype(values, dtype),
                backend.asarray(_detached(indices[entries])),
                backend.asarray(pointers),
            ),
            shape=(span.stop - span.start, self.shape[1 - axis]),
        )

    def _prepared(self, axis: int, span: slice, centring: Centring, dtype: DType) -> Any:
        shift, _, down, up, roots = centring
        lines = self._slice(axis, span, dtype if shift is None else np.dtype(shift.dtype))
        if down is not None:
            lines = self._scaled(lines, down, by_line=axis == 1)
            shift = None if shift is None else shift * down
        if shift is not None:
            lines = lines - self._spread(shift, lines.shape, by_line=axis == 1)
        if up is not None:
            lines = self._scaled(lines, up, by_line=axis == 1)
        if roots is not None:
            lines = self._scaled(lines, roots, by_line=axis == 0)
        return lines if lines.dtype == dtype else lines.astype(dtype)

    def _scaled(self, lines: Any, factors: Array, *, by_line: bool) -> Any:
        places = lines.tocoo(copy=False).row if by_line else lines.indices
        parts = (lines.data * factors[places], lines.indices, lines.indptr)
        return self.backend.sparse.csr_matrix(parts, shape=lines.shape)

    def _spread(self, shift: Array, shape: tuple[int, int], *, by_line: bool) -> Any:
        """The shift repeated over a block, as a sparse matrix."""
        xp = self.backend.xp
        shifted = xp.nonzero(shift)[0]
        if by_line:
            values = xp.repeat(shift[shifted], shape[1])
            indices = xp.tile(xp.arange(shape[1]), (shifted.shape[0],))
            pointers = xp.searchsorted(shifted, xp.arange(shape[0] + 1)) * shape[1]
        else:
            values, indices = xp.tile(shift[shifted], (shape[0],)), xp.tile(shifted, (shape[0],))
            pointers = xp.arange(shape[0] + 1) * shifted.shape[0]
        index_type = xp.int32 if max(values.shape[0], *shape) < 2**31 else xp.int64
        parts = (values, indices.astype(index_type), pointers.astype(index_type))
        return self.backend.sparse.csr_matrix(parts, shape=shape)


def _detached(part: Array) -> Array:
    """The same memory, hiding the array it was cut from. SciPy would copy a view of that."""
    return np.asarray(part.data) if isinstance(part, np.ndarray) else part
