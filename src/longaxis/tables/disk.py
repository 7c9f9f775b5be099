"""Arrays on disk that give NumPy arrays when they are sliced: HDF5, Zarr, netCDF, memory maps."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from longaxis.dtypes import Array, Stored, stored_as
from longaxis.runners.job import Pass
from longaxis.runners.runner import Runner
from longaxis.tables.containers import NetcdfVariable, Shaped
from longaxis.tables.dense import DenseTable
from longaxis.tables.masked import MaskedColumns, masked_layout, stored_with_nan, with_nan
from longaxis.tables.table import Request, Sample, Table, check_shape

_LARGEST_READ = 2**25
_SAMPLE_RUNS = 4
# Values for `Table.fetch_price`: the flops that a CPU of 200 Gflop/s does while one byte arrives.
# A solid-state disk gives about 2 GB/s, a decompressor about 0.3 GB/s, and a memory map that is in
# the page cache more than either.
_MAPPED_PRICE, PLAIN_PRICE, _COMPRESSED_PRICE = 30.0, 100.0, 600.0
NETCDF_LOCK = threading.Lock()
"""The netCDF library is not safe for threads, even on different files."""


def open_disk(data: Any, request: Request) -> Table | None:
    if isinstance(data, np.memmap):
        table = DenseTable(np.asarray(data), request.runner(data.shape), stored_as(data.dtype))
        table.fetch_price = _MAPPED_PRICE
        return table
    if hasattr(data, "ncattrs") and hasattr(data, "chunking"):
        check_shape(data.shape)
        return NetcdfTable(data, request)
    if hasattr(data, "chunks") and hasattr(data, "dtype"):
        compressed = getattr(data, "compression", None) or getattr(data, "compressors", None)
        runner, stored = request.runner(data.shape), stored_as(data.dtype)
        return DiskTable(data, runner, stored, data.chunks, compressed=bool(compressed))
    return None


class DiskTable(DenseTable):
    def __init__(
        self,
        array: Shaped,
        runner: Runner,
        stored: Stored,
        chunks: Sequence[int] | None,
        *,
        compressed: bool,
    ) -> None:
        super().__init__(array, runner, stored)
        self._chunks = chunks
        self.fetch_price = _COMPRESSED_PRICE if compressed else PLAIN_PRICE

    def sample(self) -> Sample | None:
        # It takes a few runs of adjacent rows, since evenly spread ones would touch every chunk.
        total, run = self.shape[0], max(1, self.sample_rows // _SAMPLE_RUNS)
        starts = range(0, total, max(run, -(-total // _SAMPLE_RUNS)))
        runs = tuple(slice(start, min(start + run, total)) for start in starts)
        return Sample(np.concatenate([self._on_host(run) for run in runs]), np.r_[runs])

    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]:
        """Cut between chunks where memory allows, since each reading of one decompresses it all."""
        if not self._chunks:
            return super().spans(job, length, workers)
        total, chunk = self.shape[job.axis], self._chunks[job.axis]
        longest = max(length, self.longest_read(job, workers))
        length = max(1, length // chunk) * chunk if chunk <= longest else longest
        return [slice(start, min(start + length, total)) for start in range(0, total, length)]

    def longest_read(self, job: Pass, workers: int) -> int:
        """The most rows, or columns, that one worker may read from the file at a time."""
        return int(min(_LARGEST_READ, self.runner.budget // (8 * workers)) // self.line_bytes(job))


class NetcdfTable(DiskTable):
    """A netCDF variable, whose library masks every entry that holds the file's fill value."""

    def __init__(self, variable: NetcdfVariable, request: Request) -> None:
        # The variable's own dtype is that of its packed values, so a row must show the real one.
        with NETCDF_LOCK:
            first = variable[:1, :]
        runner = request.runner(variable.shape)
        stored = stored_with_nan(first.dtype) if request.takes_gaps else stored_as(first.dtype)
        chunking = variable.chunking()
        chunks = None if isinstance(chunking, str) else chunking
        super().__init__(variable, runner, stored, chunks, compressed=bool(chunks))
        self._masked = None if request.takes_gaps else MaskedColumns(first)
        if self._masked is not None:
            self.layout = masked_layout(self._masked.flags)

    def read(self, rows: slice, columns: slice) -> Array:
        with NETCDF_LOCK:
            part = self._array[rows, columns]
        return with_nan(part) if self._masked is None else self._masked.zeroed(part, columns)
