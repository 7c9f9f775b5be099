"""Running a pass on Dask's scheduler.

Each worker opens its chunk as a small table and runs the pass on that. The results are then merged
a few at a time, until one is left.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from longaxis.backends.base import Backend
from longaxis.backends.cpu import NUMPY
from longaxis.backends.libraries import Origin, to_host
from longaxis.dtypes import Array, Host, Parts
from longaxis.runners.job import Blocks, Output, Pass
from longaxis.runners.runner import Resources, Runner

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from dask.delayed import Delayed


class ChunkTable(Protocol):
    """What this runner needs of the table that a worker makes of one chunk."""

    origin: Origin

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...
    def fold(self, job: Pass) -> Parts: ...
    def map(self, job: Pass, output: Output) -> Array: ...


type ChunkOpener[C] = Callable[[object], C]
"""Makes a table of one chunk, on the worker that holds it."""

_FAN_IN = 8


def empty_chunk(array: DaskArray) -> Any:
    """An array without entries, of the same library and kind as the chunks of this one."""
    from dask.array.utils import meta_from_array

    return meta_from_array(array)  # type: ignore[no-untyped-call, unused-ignore]


class DaskRunner[C: ChunkTable](Runner):
    """The calling process gets only small NumPy arrays, whatever and wherever the chunks are."""

    def __init__(
        self, backend: Backend, resources: Resources, array: Any, open_chunk: ChunkOpener[C]
    ) -> None:
        super().__init__(backend, resources)
        self._array, self._open = array, open_chunk

    def on_first_chunk[T](self, function: Callable[[C], T], axis: int) -> T:
        """What the function gives for the table of the first rows, or columns."""
        from dask.delayed import delayed

        return delayed(partial(_call, function, self._open))(self._chunks(axis)[0][1]).compute()

    def fold(self, table: Blocks, job: Pass) -> Parts:
        from dask.delayed import delayed

        length = table.shape[job.axis]
        # The operands are one node of the graph, so that each worker receives them only once.
        operands = delayed(job.operands, traverse=False)
        job = job._replace(operands=())
        parts = [
            delayed(partial(_fold_chunk, job.part(span), self._open))(chunk, operands)
            for span, chunk in self._chunks(job.axis)
        ]
        fan_in = min(job.fan_in, _FAN_IN)
        merge = delayed(partial(_merge, job.merge))
        while len(parts) > 1:
            parts = [merge(*parts[i : i + fan_in]) for i in range(0, len(parts), fan_in)]
        self.progress.start(job.label, length)
        result = parts[0].compute()
        self.progress.advance(length)
        return result

    def map(self, table: Blocks, job: Pass, output: Output) -> Array:
        """A Dask array, of which nothing is computed yet."""
        lines = self._lines(job.axis)
        lines = lines.T if job.axis else lines
        spans = [slice(*ends) for ends in pairwise([0, *accumulate(lines.chunks[0])])]
        like = empty_chunk(lines)
        on_host = job.axis or hasattr(like, "nnz")
        dtype, chunks = output.dtype, (lines.chunks[0], (output.columns,))
        meta = np.empty((0, 0), dtype) if on_host else np.empty_like(like, dtype)
        work = _MapChunk(job, output, self._open, spans, on_host=bool(on_host))
        return lines.map_blocks(work, chunks=chunks, dtype=dtype, meta=meta)

    def _lines(self, axis: int) -> Any:
        """The array in chunks that hold whole rows, or whole columns."""
        array = self._array
        if len(array.chunks[1 - axis]) == 1:
            return array
        if np.isnan(array.shape[axis]):
            return array.rechunk({1 - axis: -1})
        return array.rechunk({axis: "auto", 1 - axis: -1})

    def _chunks(self, axis: int) -> list[tuple[slice, Delayed]]:
        lines = self._lines(axis)
        edges = pairwise([0, *accumulate(lines.chunks[axis])])
        chunks = zip(edges, lines.to_delayed().ravel(), strict=True)
        return [(slice(start, stop), chunk) for (start, stop), chunk in chunks if stop > start]


class _MapChunk:
    """Runs a map on one chunk.

    Dask passes `block_id` only if it finds it in the signature, where a partial would hide it.
    """

    def __init__(
        self,
        job: Pass,
        output: Output,
        open_chunk: ChunkOpener[ChunkTable],
        spans: list[slice],
        *,
        on_host: bool,
    ) -> None:
        self._job, self._output, self._open = job, output, open_chunk
        self._spans, self._on_host = spans, on_host

    def __call__(self, chunk: Array, block_id: tuple[int, int] = (0, 0)) -> Array:
        with self._open(chunk.T if self._job.axis else chunk) as table:
            result = table.map(self._job.part(self._spans[block_id[0]]), self._output)
            return to_host(result) if self._on_host else table.origin.export(result)


def _call[C: ChunkTable, T](
    function: Callable[[C], T], open_chunk: ChunkOpener[C], chunk: Array
) -> T:
    with open_chunk(chunk) as table:
        return function(table)


def _fold_chunk(
    job: Pass, open_chunk: ChunkOpener[ChunkTable], chunk: Array, operands: Parts
) -> Parts:
    with open_chunk(chunk) as table:
        return tuple(to_host(part) for part in table.fold(job._replace(operands=operands)))


@np.errstate(all="ignore")
def _merge(merge: Callable[..., Parts], first: tuple[Host, ...], *others: Parts) -> Parts:
    # Merging works in place, and a task that is run again must find its inputs unchanged.
    merged: Parts = tuple(part.copy() for part in first)
    for other in others:
        merged = merge(NUMPY, merged, other)
    return merged
