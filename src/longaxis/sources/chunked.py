"""Dask arrays. A pass is one tree reduction on Dask's scheduler, over tables of one chunk each."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from longaxis.backends.cpu import CpuBackend
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Array, DType, stored_as
from longaxis.sources.kernels import Parts
from longaxis.sources.sparse import SparseTable
from longaxis.sources.table import Pass, Sample, Table

Opener = Callable[[Any], Table]
"""Makes a table of one chunk, on the worker that holds it."""

_FAN_IN = 8


class DaskTable(Table):
    """The driver holds only small host arrays, wherever the chunks are and whatever they are."""

    lazy = True

    def __init__(self, array: Any, open_chunk: Opener, *, sparse: bool, device: str) -> None:
        # A copy, because finding the sizes of the chunks changes the array in place.
        self._array = array.copy()
        if np.isnan(array.shape[1]):
            self._array.compute_chunk_sizes()
        # Serial, because tasks on other threads may call longaxis while the driver waits.
        super().__init__(CpuBackend(serial=True), stored_as(array.dtype), self._array.shape[1])
        self.sparse = sparse
        self.thin_rounding = SparseTable.thin_rounding if sparse else 1.0
        self._open, self._device = open_chunk, device

    @cached_property
    def shape(self) -> tuple[int, int]:
        if np.isnan(self._array.shape[0]):
            self._array.compute_chunk_sizes()
        return int(self._array.shape[0]), int(self._array.shape[1])

    @property
    def entries(self) -> float:
        return super().entries * self._first[1] if self.sparse else super().entries

    @property
    def device(self) -> str:
        return self._device

    def sample(self) -> Sample | None:
        return self._first[0] if self.shape[0] > self.shape[1] else None

    @cached_property
    def _first(self) -> tuple[Sample | None, float]:
        """A sample and the density of the first chunk."""
        from dask.delayed import delayed

        _, chunk = self._chunks(0 if self.shape[0] > self.shape[1] else 1)[0]
        return delayed(_inspect)(chunk, self._open).compute()

    def fold(self, job: Pass) -> Parts:
        from dask.delayed import delayed

        # One node for the operands, so that they travel once to each worker.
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
        self.backend.progress.start(job.label, self.shape[job.axis])
        result = parts[0].compute()
        self.backend.progress.advance(self.shape[job.axis])
        return result

    def map(self, job: Pass, dtype: DType, on_gap: Callable[[Table], None] | None = None) -> Array:
        lines = self._lines(job.axis)
        lines = lines.T if job.axis else lines
        edges = [0, *accumulate(lines.chunks[0])]
        spans = [slice(*ends) for ends in pairwise(edges)]
        work = partial(_map_chunk, job, self._open, spans, dtype, on_gap)
        meta = lines._meta
        meta = np.empty((0, 0), dtype) if self.sparse or job.axis else np.empty_like(meta, dtype)
        return lines.map_blocks(
            _ChunkTask(work), chunks=(lines.chunks[0], (job.width,)), dtype=dtype, meta=meta
        )

    def _lines(self, axis: int) -> Any:
        """The array in chunks that hold whole rows, or whole columns."""
        array = self._array
        if len(array.chunks[1 - axis]) == 1:
            return array
        if np.isnan(array.shape[axis]):
            return array.rechunk({1 - axis: -1})
        return array.rechunk({axis: "auto", 1 - axis: -1})

    def _chunks(self, axis: int) -> list[tuple[slice, Any]]:
        lines = self._lines(axis)
        edges = pairwise([0, *accumulate(lines.chunks[axis])])
        chunks = zip(edges, lines.to_delayed().ravel(), strict=True)
        return [(slice(start, stop), chunk) for (start, stop), chunk in chunks if stop > start]


class _ChunkTask:
    """Dask reads `block_id` from the signature, which a bare partial would hide."""

    def __init__(self, work: Callable[[Any, int], Array]) -> None:
        self._work = work

    def __call__(self, chunk: Any, block_id: tuple[int, int] = (0, 0)) -> Array:
        return self._work(chunk, block_id[0])


def _inspect(chunk: Any, open_chunk: Opener) -> tuple[Sample | None, float]:
    table = open_chunk(chunk)
    rows, width = table.shape
    with table.backend.session(0):
        return table.sample(), table.entries / (rows * width)


def _fold_chunk(job: Pass, open_chunk: Opener, chunk: Any, operands: Parts) -> Parts:
    table = open_chunk(chunk)
    with table.backend.session(0):
        return tuple(to_host(part) for part in table.fold(job._replace(operands=operands)))


def _merge(merge: Callable[..., Parts], first: Parts, *others: Parts) -> Parts:
    # Merging works in place, and a task that is run again must find its inputs unchanged.
    merged, backend = tuple(part.copy() for part in first), CpuBackend(serial=True)
    with backend.session(0):
        for other in others:
            merged = merge(backend, merged, other)
    return merged


def _map_chunk(
    job: Pass,
    open_chunk: Opener,
    spans: list[slice],
    dtype: DType,
    on_gap: Callable[[Table], None] | None,
    chunk: Any,
    index: int,
) -> Array:
    table = open_chunk(chunk.T if job.axis else chunk)
    with table.backend.session(0):
        result = table.map(job.part(spans[index]), dtype, on_gap)
        return to_host(result) if table.sparse or job.axis else table.origin.export(result)
