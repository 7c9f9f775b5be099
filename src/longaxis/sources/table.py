"""A table is the input as stored. A pass is a map over its blocks, with a result that merges."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from longaxis.backends.base import Backend, Scratch
from longaxis.backends.cpu import CpuBackend
from longaxis.backends.libraries import HOST, Origin, to_host
from longaxis.backends.tree import tree_merge
from longaxis.dtypes import F64, Array, DType, Host, Stored
from longaxis.sources import kernels
from longaxis.sources.blocks import Block
from longaxis.sources.centring import Centring
from longaxis.sources.kernels import Parts
from longaxis.sources.layout import Layout

T = TypeVar("T")

SAMPLE_CELLS = 2**18
_WORTH_A_WORKER = 2e7
"""Flops for which starting a thread pays."""
_WORKING_MEMORY = 2**29
"""What the workers together may always use. Larger inputs allow them a quarter of their size."""


class Pass(NamedTuple):
    kernel: Callable[..., Any]
    """Called with a block, then for a map with its rows of the output, then the operands."""
    dtype: DType = F64
    centring: Centring = Centring()
    operands: tuple[Array | None, ...] = ()
    axis: int = 0
    """0 cuts the table into blocks of rows, and 1 into blocks of columns."""
    transposed: bool = False
    form: Literal["thin", "gram", "dense"] = "thin"
    """What the kernel does with a block, which decides how a sparse table presents it."""
    width: int = 1
    """The columns of the result. With the table's shape it gives the time and the memory."""
    min_length: int = 1
    """The shortest block that repays the cost of merging its result."""
    merge: Callable[[Backend, Parts, Parts], Parts] = kernels.add
    fan_in: int = 64
    beside: Array | None = None
    label: str = "reading"

    def part(self, span: slice) -> Pass:
        """The same pass, for a table that holds only this span."""
        if self.axis == 0 and self.centring.roots is None and self.beside is None:
            return self
        beside = None if self.beside is None else self.beside[span, :]
        return self._replace(centring=self.centring.part(self.axis, span), beside=beside)


class Sample(NamedTuple):
    values: Host
    """A float64 copy."""
    rows: slice | Host


class Table(ABC):
    sparse = False
    lazy = False
    thin_rounding = 1.0
    """How much longer than usual the running sums of its thin products are."""

    def __init__(self, backend: Backend, stored: Stored, width: int) -> None:
        self.backend, self.stored = backend, stored
        self.stored_eps: float | Host = stored.eps
        self.layout = Layout(width)
        self.origin: Origin = HOST

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    def entries(self) -> float:
        """How many numbers a pass reads."""
        return float(self.shape[0] * self.shape[1])

    @property
    def device(self) -> str:
        return self.backend.name

    def gram_flops(self, axis: int) -> float | None:
        """The cost in flops of a Gram matrix from sparse blocks, if dense ones would cost more."""
        return None

    @abstractmethod
    def sample(self) -> Sample | None:
        """About `sample_rows` rows, to guess a shift from. None if they are not cheap."""

    @property
    def sample_rows(self) -> int:
        return max(8, min(256, SAMPLE_CELLS // self.shape[1]))

    def deliver(self, result: Array) -> Array:
        """A result of `map`, in the library and on the device of the input."""
        return result if self.lazy else self.origin.export(result)

    def rows_on_host(self) -> Host:
        """All of a small table, as float64."""
        job = Pass(kernels.copy, form="dense", width=self.shape[1])
        return to_host(self.map(job, F64))

    @abstractmethod
    def fold(self, job: Pass) -> Parts:
        """The merged results of the kernel, in float64."""

    @abstractmethod
    def map(self, job: Pass, dtype: DType, on_gap: Callable[[Table], None] | None = None) -> Array:
        """The kernel's `job.width` results for each row, or for each column.

        `on_gap` is called with the part of the table that gave results which are not finite.
        """


class LocalTable(Table):
    """A table whose blocks are scheduled in this process."""

    @abstractmethod
    def load(self, job: Pass, span: slice, scratch: Scratch) -> Block:
        """One block. `job` is bound to the backend and cut to the span."""

    def fold(self, job: Pass) -> Parts:
        merge = partial(job.merge, self.backend)
        job = self._bind(job)

        def work(blocks: Iterator[tuple[slice, Block]]) -> Parts:
            parts = (job.kernel(block, *job.operands) for _, block in blocks)
            return tree_merge(parts, merge, job.fan_in)

        result_bytes = 8 * job.width * self.shape[1 - job.axis]
        merged = tree_merge(self._run(job, work, 3 * result_bytes), merge, 2)
        return tuple([self.backend.astype(part, F64) for part in merged])

    def map(self, job: Pass, dtype: DType, on_gap: Callable[[Table], None] | None = None) -> Array:
        backend, xp = self.backend, self.backend.xp
        shape = (self.shape[job.axis], job.width)
        size = shape[0] * shape[1] * dtype.itemsize
        # Results for host data that is larger than the card leave it block by block.
        spills = not backend.on_host and self.origin.on_host and size > backend.budget() // 4
        home = CpuBackend() if spills else backend
        home.require(size, "The result", "Pass fewer rows at a time.", output=True)
        # Results by column are axes, which are kept as rows.
        out = home.empty(shape[::-1], dtype).T if job.axis else home.empty(shape, dtype)
        if size == 0:
            return out
        job = self._bind(job)

        def work(blocks: Iterator[tuple[slice, Block]]) -> Array:
            probe = 0.0
            for span, block in blocks:
                rows = span.stop - span.start
                part = backend.empty((rows, job.width), dtype) if spills else out[span, :]
                job.kernel(block, part, *job.operands)
                if on_gap is not None:
                    # One NaN or infinity in a row reaches every one of its results.
                    probe = probe + xp.sum(part[:, -1])
                if spills:
                    out[span, :] = backend.to_host(part)
            return probe

        probes = self._run(job, work, 0)
        if on_gap is not None and not all(bool(xp.isfinite(probe)) for probe in probes):
            on_gap(self)
        return out

    def line_bytes(self, job: Pass) -> float:
        """The working memory for one row of a block, or for one column."""
        return job.dtype.itemsize * max(self.shape[1 - job.axis], job.width)

    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]:
        """Blocks of at most about `length`, so that every worker gets as many."""
        total = self.shape[job.axis]
        count = -(-total // (length * workers)) * workers
        length = -(-total // count)
        if length > 4 * self.backend.slab_rows:
            length = -(-length // self.backend.slab_rows) * self.backend.slab_rows
        return [slice(start, min(start + length, total)) for start in range(0, total, length)]

    def _bind(self, job: Pass) -> Pass:
        backend, dtype = self.backend, job.dtype
        operands = tuple([o if o is None else backend.asarray(o, dtype) for o in job.operands])
        centring = job.centring.bind(backend, self.stored, dtype)
        return Pass(job.kernel, dtype, centring, operands, *job[4:])

    def _schedule(self, job: Pass, state_bytes: int) -> tuple[Sequence[slice], int]:
        """The blocks, and the number of workers, that the work repays and the memory allows."""
        backend = self.backend
        total, line = self.shape[job.axis], self.line_bytes(job)
        if backend.workers == 1 and total * line <= min(backend.block_bytes, backend.budget() // 8):
            return [slice(0, total)], 1
        flops = self.entries * (job.width + backend.rates.read) * job.dtype.itemsize / 8
        workers = int(max(1, min(backend.workers, flops // _WORTH_A_WORKER, total)))
        length = max(backend.block_bytes // line, job.min_length)
        allowance = min(backend.budget() // 2, max(_WORKING_MEMORY, self.entries * 2))
        # Reading, converting and multiplying each hold a copy of the block.
        fitting = int(allowance // (state_bytes + 3 * min(length, total / workers) * line))
        if fitting < workers and state_bytes * 2 * workers > allowance:
            # With under half of the cores, one worker and a threaded BLAS do better.
            workers = fitting if 2 * fitting > workers else 1
        room = max(allowance / workers - state_bytes, allowance / workers / 4)
        spans = self.spans(job, int(max(1, min(length, room // (3 * line)))), workers)
        return spans, min(workers, len(spans))

    def _run(
        self, job: Pass, work: Callable[[Iterator[tuple[slice, Block]]], T], state_bytes: int
    ) -> list[T]:
        backend = self.backend

        def blocks(spans: Iterator[slice]) -> Iterator[tuple[slice, Block]]:
            scratch: Scratch = {}
            for span in spans:
                part = job.part(span)
                block = self.load(part, span, scratch)
                if part.beside is not None:
                    block.beside = backend.asarray(part.beside, job.dtype)
                yield span, block.transposed() if job.transposed else block
                backend.progress.advance(span.stop - span.start)

        spans, workers = self._schedule(job, state_bytes)
        backend.progress.start(job.label, self.shape[job.axis])
        return backend.run(spans, lambda share: work(blocks(share)), workers)
