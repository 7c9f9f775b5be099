"""Sparse matrices, from SciPy or CuPy.

Subtracting a mean would fill in a column's zeros. So it is done before multiplying only for columns
whose mean is large beside their deviation, which have few zeros anyway. The other means are small
enough to be taken out of the products afterwards, without losing digits.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np
import scipy.sparse

from longaxis.backends.base import Backend, Block
from longaxis.backends.libraries import adopt, to_host
from longaxis.dtypes import F64, Array, DType, Host, Stored, stored_as
from longaxis.errors import DeviceError
from longaxis.runners.devices import device_name
from longaxis.runners.job import Form, Pass
from longaxis.runners.runner import Runner
from longaxis.tables.containers import Csc, Csr
from longaxis.tables.sparse_checks import checked
from longaxis.tables.table import Costs, Request, Sample, Table, check_shape

NEARLY_FULL = 3.0
"""A column whose mean² is this many times its variance is at least three quarters full."""
_LARGEST_SAMPLE = 2**20


def is_sparse(data: object) -> bool:
    cupy_sparse = sys.modules.get("cupyx.scipy.sparse")
    return bool(scipy.sparse.issparse(data) or (cupy_sparse and cupy_sparse.issparse(data)))


def open_sparse(data: Any, request: Request) -> Table | None:
    if not is_sparse(data):
        return None
    check_shape(data.shape)
    if not compat.is_cupy_array(getattr(data, "data", None)):
        stored, data = stored_as(data.dtype), checked(data)
        entries = data.nnz + sum(data.shape)
        return SparseTable(data, request.runner(data.shape, entries=entries), stored)
    runner = request.runner(data.shape, data.data, data.data.size)
    with data.data.device:
        moved = checked(data)
        moved = moved if runner.backend.name == device_name(data.data.device) else moved.get()
    table = SparseTable(moved, runner, stored_as(data.dtype))
    table.origin = adopt(data.data)[1]
    return table


def sparse_rounding(backend: Backend) -> float:
    """How much longer a sparse product's running sums are than the error estimates assume."""
    return backend.sparse_slab_rows / Backend.slab_rows


class Lines(NamedTuple):
    """The three arrays of the matrix in CSR form, or in CSC form for a pass over its columns."""

    data: Array
    indices: Array
    starts: Host
    gram_cost: Callable[[], float]
    """Gives the cost of a Gram matrix from sparse blocks. It is found only when it is needed."""


class SparseTable(Table):
    shifts_freely = False
    gains_by_selection = True

    def __init__(self, matrix: Any, runner: Runner, stored: Stored) -> None:
        if runner.backend.sparse is None:
            raise DeviceError(
                f"Sparse data runs on device='cpu' or device='cuda', not on {runner.backend.name}."
            )
        super().__init__(runner, stored, matrix.shape[1])
        self.thin_rounding = sparse_rounding(self.backend)
        self._matrix = matrix
        self._entries = float(matrix.nnz)
        self._compressed: dict[int, Lines] = {}
        self._lock = threading.Lock()

    @property
    def shape(self) -> tuple[int, int]:
        return int(self._matrix.shape[0]), int(self._matrix.shape[1])

    @property
    def entries(self) -> float:
        return self._entries + sum(self.shape)

    @property
    def easy_axis(self) -> int:
        return {"csr": 0, "csc": 1}.get(self._matrix.format, super().easy_axis)

    def with_columns[T](self, columns: Host, look: Callable[[Table], T]) -> tuple[SparseTable, T]:
        """A table of these columns, and `look(self)`. See `selection.select_and_look`."""
        matrix = self._matrix if self._matrix.format == "csc" else self._matrix.tocsr()
        return SparseTable(matrix[:, columns], self.runner, self.stored), look(self)

    def costs(self, axis: int) -> Costs:
        rates, entries = self.backend.rates, self.entries
        gram = min(self._gram_costs(axis))
        # Memory limits the speed of sparse products, so undo the price of a card's slow float64.
        work = entries * 4 / rates.float64
        return Costs(0.0, gram, work * rates.read, work * rates.sparse, rates.lanes)

    def sums_float32(self, form: Form, axis: int) -> bool:
        # Sparse products add up whole columns in one running sum, too long for float32.
        return self._is_dense_for(form, axis)

    def shifted_columns(self, offsets: Host, typical: float, largest: float) -> Host:
        return (offsets > NEARLY_FULL) & super().shifted_columns(offsets, typical, largest)

    def sample(self) -> Sample | None:
        (total, width), rows = self.shape, self.sample_rows
        if total <= width or rows * width > _LARGEST_SAMPLE:
            return None
        chosen = slice(0, min(rows, total))
        return Sample(to_host(self.backend.densify(self._slice(0, chosen, F64))), chosen)

    def line_bytes(self, job: Pass) -> float:
        if self._densifies(job):
            return super().line_bytes(job)
        entries, results = self._entries / self.shape[job.axis], job.vectors * (job.form == "thin")
        if self.backend.on_host:
            return 12 * entries + 8 * results + 8
        # A card also holds new indices, and a result for each slab of a block.
        slab = self.backend.sparse_slab_rows
        return 20 * entries + 8 * results * (1 + self.shape[1 - job.axis] / slab) + 8

    def fuses(self, job: Pass) -> bool:
        # A long block means long running sums, and only the Gram kernel breaks those up by itself.
        is_plain = job.form == "gram" and job.centring.is_plain and not self._densifies(job)
        return is_plain and self.backend.fuses_sparse(
            self._matrix.dtype, self._lines(job.axis).indices.dtype
        )

    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]:
        # SciPy adds up each column of a block in one running sum, whose rounding grows with its
        # length. A card breaks up its sums by itself, so its blocks may be of any length.
        longest = self.backend.sparse_slab_rows if self.backend.on_host else self.shape[job.axis]
        if self._densifies(job):
            return super().spans(job, min(length, longest), workers)
        # Each block returns a dense result, so it must be long enough to be worth that memory.
        total, line = self.shape[job.axis], self.line_bytes(job)
        repaid = 12 * self.shape[1 - job.axis] * max(job.vectors, 32) / line
        length = max(length, int(min(repaid, self.runner.budget / (16 * workers * line))))
        is_long = job.form == "gram" and self.backend.fuses(F64, job.centring)
        count = len(super().spans(job, length if is_long else min(length, longest), workers))
        # Cut into blocks of equal work, counting both their entries and their rows.
        marks = np.linspace(0, total, min(total, 64 * count) + 1).astype(np.int64)
        work = self._lines(job.axis).starts[marks] + marks * (1 + self._entries / total / 8)
        cuts = np.unique(marks[np.searchsorted(work, np.linspace(0, work[-1], count + 1))])
        return [slice(int(start), int(stop)) for start, stop in pairwise(cuts)]

    def block(self, job: Pass, span: slice) -> Block:
        centring, backend = job.centring.part(job.axis, span), self.backend
        # Integers too long for a float64 are shifted before they are converted.
        if centring.fine is not None and not backend.on_host:
            raise DeviceError(
                "Sparse matrices on a card hold floats, and these values have more digits "
                "than a float64. Use device='cpu'."
            )
        exact = job.dtype if self.stored.fits_float32 else F64
        lines = self._slice(job.axis, span, None if backend.on_host else exact)
        raw = lines.T if job.axis else lines
        if self._densifies(job):
            return backend.block(backend.densify(raw), centring, job.dtype)
        return backend.sparse_block(raw, centring, job.dtype)

    def _gram_costs(self, axis: int) -> tuple[float, float]:
        """The cost of the Gram matrix if the blocks are made dense, and if they stay sparse."""
        length, across, rates = self.shape[axis], self.shape[1 - axis], self.backend.rates
        dense = length * across * (across + 2 * rates.read)
        return dense, self._lines(axis).gram_cost()

    def _is_dense_for(self, form: Form, axis: int) -> bool:
        return form == "dense" or (form == "gram" and bool(np.less(*self._gram_costs(axis))))

    def _densifies(self, job: Pass) -> bool:
        return job.centring.fine is not None or self._is_dense_for(job.form, job.axis)

    def _lines(self, axis: int) -> Lines:
        with self._lock:
            if axis not in self._compressed:
                self._compressed[axis] = self._compress(axis)
            return self._compressed[axis]

    def _compress(self, axis: int) -> Lines:
        return self._lines_of(self._matrix.T if axis else self._matrix)

    def _lines_of(self, matrix: Csr | Csc) -> Lines:
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        data: Array = matrix.data
        indices: Array = matrix.indices
        if matrix.data.nbytes + matrix.indices.nbytes <= self.runner.budget // 2:
            data, indices = self.runner.upload(data), self.runner.upload(indices)
        starts = to_host(matrix.indptr)
        cost = cache(partial(self.backend.sparse_gram_cost, indices, starts, matrix.shape[1]))
        return Lines(data, indices, starts, cost)

    def _slice(self, axis: int, span: slice, dtype: DType | None) -> Csr:
        """These rows (or columns, as rows) in CSR form. The entries may be a view of the input."""
        return self._cut(self._lines(axis), span, self.shape[1 - axis], dtype)

    def _cut(self, lines: Lines, span: slice, across: int, dtype: DType | None) -> Csr:
        backend, (data, indices, starts, _) = self.backend, lines
        entries = slice(int(starts[span.start]), int(starts[span.stop]))
        values = backend.asarray(_detached(data[entries]))
        pointers = (starts[span.start : span.stop + 1] - entries.start).astype(indices.dtype)
        return backend.csr(
            (
                values if dtype is None else backend.astype(values, dtype),
                backend.asarray(_detached(indices[entries])),
                backend.asarray(pointers),
            ),
            (span.stop - span.start, across),
        )


def _detached(part: Array) -> Array:
    """The same memory, no longer marked as a view. SciPy copies a small view of a large array."""
    return np.asarray(part.data) if isinstance(part, np.ndarray) else part
