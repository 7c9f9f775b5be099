"""Dense tables: arrays in memory, and arrays on disk that are read by slices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from longaxis.backends.base import Backend, Scratch
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, Host, Stored
from longaxis.sources.blocks import Block
from longaxis.sources.table import LocalTable, Pass, Sample

_LARGEST_READ = 2**25
_SAMPLE_RUNS = 4


class DenseTable(LocalTable):
    def __init__(self, array: Array, backend: Backend, stored: Stored) -> None:
        super().__init__(backend, stored, array.shape[1])
        self._array = array
        self._shape = (int(array.shape[0]), int(array.shape[1]))
        self._uploader = backend.uploader(self._shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    def read(self, rows: slice, columns: slice, scratch: Scratch) -> Array:
        """A part of the array, where it lies and as it is stored."""
        return self._array[rows, columns]

    def sample(self) -> Sample | None:
        chosen = slice(0, self.shape[0], max(1, self.shape[0] // self.sample_rows))
        return Sample(self._on_host(chosen), chosen)

    def load(self, job: Pass, span: slice, scratch: Scratch) -> Block:
        across = slice(0, self.shape[1 - job.axis])
        rows, columns = (across, span) if job.axis else (span, across)
        resident = self._uploader.resident()
        if resident is None:
            raw = self._uploader.upload(self.read(rows, columns, scratch), job.axis, span)
        else:
            raw = resident[rows, columns]
        block = job.centring.apply(self.backend, self._decode(raw), job.dtype, scratch)
        return Block(self.backend, block, job.centring.roots)

    def _on_host(self, rows: slice) -> Host:
        return self._decode(to_host(self.read(rows, slice(0, self.shape[1]), {}))).astype(F64)

    def _decode(self, raw: Array) -> Array:
        """A bfloat16 is the upper half of a float32."""
        if self.stored.name != "bfloat16" or raw.dtype != np.int16:
            return raw
        bits = raw.astype(np.int32)
        bits <<= 16
        return bits.view(np.float32)


class MaskedTable(DenseTable):
    """A masked array in which only whole columns are masked. They read as zero."""

    def read(self, rows: slice, columns: slice, scratch: Scratch) -> Array:
        return self._array[rows, columns].filled(0)


class DiskTable(DenseTable):
    """An HDF5 or Zarr array, or anything else that gives NumPy arrays when it is sliced."""

    def sample(self) -> Sample | None:
        # A few runs, because evenly spread rows would decompress every chunk.
        total, run = self.shape[0], max(1, self.sample_rows // _SAMPLE_RUNS)
        starts = range(0, total, max(run, -(-total // _SAMPLE_RUNS)))
        runs = tuple(slice(start, min(start + run, total)) for start in starts)
        return Sample(np.concatenate([self._on_host(run) for run in runs]), np.r_[runs])

    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]:
        """Whole chunks where memory allows, since a chunk is decompressed each time it is read."""
        chunks = getattr(self._array, "chunks", None)
        if not chunks:
            return super().spans(job, length, workers)
        total, chunk = self.shape[job.axis], chunks[job.axis]
        largest = min(_LARGEST_READ, self.backend.budget() // (8 * workers))
        longest = max(length, int(largest // self.line_bytes(job)))
        length = max(1, length // chunk) * chunk if chunk <= longest else longest
        return [slice(start, min(start + length, total)) for start in range(0, total, length)]
