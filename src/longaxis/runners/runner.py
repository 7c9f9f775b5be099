"""The runner for any backend: it cuts a table into blocks that fit, and works through them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from longaxis.backends.base import Backend, Block
from longaxis.backends.cpu import NUMPY
from longaxis.backends.cuda.copies import Memo, Operands
from longaxis.dtypes import F64, Array, Parts, format_bytes
from longaxis.runners.job import Blocks, Output, Pass
from longaxis.runners.memory import host_memory
from longaxis.runners.progress import Progress
from longaxis.runners.tree import tree_merge

_WORKING_MEMORY = 2**28
"""What each worker may use. Larger inputs allow them together a quarter of their size."""
_FUSED_BLOCK_FLOPS = 1e11
"""A block that takes no memory is still cut off after about half a second, for Ctrl-C."""
_COPIES = 3
"""Reading, converting and multiplying each hold a copy of a block, and merging of its result."""


class Resources(NamedTuple):
    """The user's choice of where, and with what, a call runs."""

    device: Any = None
    memory_limit: int | None = None
    progress: bool | None = False
    serial: bool = False
    """For work that another scheduler spreads over the cores."""


class Uploader:
    """Brings the blocks of one array to a backend's device."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def resident(self) -> Array | None:
        """The whole array, once it has been kept on the device."""
        return None

    def has_room(self, itemsize: int) -> bool:
        """Whether one pass will make the array resident."""
        return False

    def upload(self, raw: Array, axis: int, span: slice) -> Array:
        return self.backend.asarray(raw)


class Runner:
    """Serves one call, as a context manager."""

    block_bytes = 2**26

    def __init__(self, backend: Backend, resources: Resources) -> None:
        self.backend, self.resources = backend, resources
        self.progress = Progress(resources.progress)
        self.capacity = self._capacity()
        self.budget = min(self.capacity, resources.memory_limit or self.capacity)
        """The bytes of working memory."""
        self.spare = self.budget // 2
        """What the blocks of a pass may take of it."""

    def __enter__(self) -> Self:
        # Overflow and NaN are found from the results, and get their own errors.
        self._quiet = np.errstate(all="ignore")
        self._quiet.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._quiet.__exit__(*error)
        self.progress.close()

    def require(self, nbytes: float, what: str, remedy: str, *, output: bool = False) -> None:
        """Refuse work that cannot fit. Results are not working memory, so no limit binds them."""
        available = self.capacity if output else self.budget
        if nbytes > available:
            bound = "memory_limit is" if available < self.capacity else f"{self.backend.name} has"
            raise MemoryError(
                f"{what} needs {format_bytes(nbytes)}, and {bound} {format_bytes(available)}. "
                + remedy
            )

    def reserve(self, nbytes: float, what: str, remedy: str) -> None:
        """As `require`, for memory that stays in use while passes run."""
        self.require(nbytes, what, remedy)
        self.spare = min(self.spare, max(self.budget - int(nbytes), self.budget // 8))

    def uploader(self, shape: tuple[int, int]) -> Uploader:
        return Uploader(self.backend)

    def upload(self, vector: Array) -> Array:
        """All of a vector on the device, however long it is."""
        return self.backend.asarray(vector)

    def operands(self, memo: Memo | None, make: Callable[..., Operands], *sources: Any) -> Operands:
        """`make(*sources)`, for a pass. A card keeps its copy in the memo for later calls."""
        return make(*sources)

    def fold(self, table: Blocks, job: Pass) -> Parts:
        """The merged results of the task, in float64."""
        merge = partial(job.merge, self.backend)

        def work(blocks: Iterable[tuple[slice, Block, list[Any]]]) -> Parts:
            parts = (job.task(block, *operands) for _, block, operands in blocks)
            return tree_merge(parts, merge, job.fan_in)

        results = self._run(table, job, work)
        while len(results) > 1:
            # In pairs, so that the workers share the merging too.
            pairs = [results[i : i + 2] for i in range(0, len(results), 2)]
            results = self.spread(lambda pair: tree_merge(pair, merge, 2), pairs)
        return tuple([self.backend.astype(part, F64) for part in results[0]])

    def map(self, table: Blocks, job: Pass, output: Output) -> Array:
        backend, xp, dtype = self.backend, self.backend.xp, output.dtype
        shape = (table.shape[job.axis], output.columns)
        nbytes = shape[0] * shape[1] * dtype.itemsize
        # Results for host data that is larger than the card leave it block by block.
        spills = not backend.on_host and table.origin.on_host and nbytes > self.budget // 4
        keeper = Runner(NUMPY, Resources()) if spills else self
        keeper.require(nbytes, "The result", "Pass fewer rows at a time.", output=True)
        # Results by column are axes, which are kept as rows.
        out = keeper.backend.empty(shape[::-1] if job.axis else shape, dtype)
        out = out.T if job.axis else out
        if nbytes == 0:
            return out

        def work(blocks: Iterable[tuple[slice, Block, list[Any]]]) -> Any:
            probe = 0.0
            for span, block, operands in blocks:
                rows = span.stop - span.start
                part = backend.empty((rows, shape[1]), dtype) if spills else out[span, :]
                total = job.task(block, part, *operands)
                if output.on_gap is not None:
                    # One NaN or infinity in a row reaches every one of its results.
                    probe = probe + (self._probe(part) if total is None else total)
                if spills:
                    out[span, :] = backend.to_host(part)
            return probe

        probes = self._run(table, job, work)
        if output.on_gap is not None and not all(bool(xp.isfinite(probe)) for probe in probes):
            output.on_gap(table)
        return out

    # What other runners override

    def workers(self, table: Blocks, job: Pass) -> int:
        return 1

    def sharers(self, count: int, flops: float) -> int:
        """How many workers should share so many separate jobs, of so many flops in all."""
        return 1

    def spread[S, T](self, work: Callable[[S], T], shares: Sequence[S]) -> list[T]:
        return [work(share) for share in shares]

    def checkpoint(self) -> None:
        """Called before each block, to raise if the pass has been abandoned."""

    def _probe(self, results: Array) -> Any:
        """A number that is finite if the last column is."""
        return self.backend.xp.sum(results[:, -1])

    def _block_bytes(self, table: Blocks) -> int:
        return self.block_bytes

    def _capacity(self) -> int:
        return host_memory()

    def _shares(self, table: Blocks, job: Pass) -> list[Sequence[slice]]:
        """For each worker a run of blocks, as long as the work repays and the memory allows."""
        total, line = table.shape[job.axis], table.line_bytes(job)
        workers, block_bytes = self.workers(table, job), self._block_bytes(table)
        if workers == 1 and total * line <= min(block_bytes, self.budget // 8):
            return [[slice(0, total)]]
        state = _COPIES * 8 * job.vectors * table.shape[1 - job.axis]
        allowance = min(self.spare, max(_WORKING_MEMORY * max(2, workers), table.entries * 2))
        workers = int(max(1, min(workers, allowance // max(1, state * 4 // 3))))
        room = max(allowance / workers - state, allowance / workers / 4)
        length = min(max(block_bytes // line, job.min_length), room // (_COPIES * line))
        if table.fuses(job) and self.resources.memory_limit is None:
            line_flops = table.entries / total * (job.vectors + self.backend.rates.read)
            length = max(length, _FUSED_BLOCK_FLOPS // line_flops)
        spans = table.spans(job, int(max(1, length)), workers)
        count, workers = len(spans), min(workers, len(spans))
        return [spans[count * i // workers : count * (i + 1) // workers] for i in range(workers)]

    def _run[T](
        self,
        table: Blocks,
        job: Pass,
        work: Callable[[Iterable[tuple[slice, Block, list[Any]]]], T],
    ) -> list[T]:
        backend = self.backend
        # Kernels copy an operand into a layout of their own, for which a large one leaves no room.
        nbytes = sum(o.nbytes for o in job.operands if isinstance(o, np.ndarray))
        is_cramped = backend.on_host and _COPIES * nbytes > self.spare
        place = NUMPY if is_cramped else backend
        operands = [o if o is None else place.operand(o, job.dtype) for o in job.operands]

        def blocks(spans: Sequence[slice]) -> Iterator[tuple[slice, Block, list[Any]]]:
            for span in spans:
                self.checkpoint()
                block = table.block(job, span)
                block = block.unfused(NUMPY) if is_cramped else block
                beside = (
                    [] if job.beside is None else [backend.asarray(job.beside[span, :], job.dtype)]
                )
                yield span, block.transposed() if job.axis else block, operands + beside
                self.progress.advance(span.stop - span.start)

        self.progress.start(job.label, table.shape[job.axis])
        return self.spread(lambda spans: work(blocks(spans)), self._shares(table, job))
