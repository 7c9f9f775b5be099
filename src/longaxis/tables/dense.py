"""Dense arrays in memory, of NumPy or any other array-API library."""

from __future__ import annotations

from typing import Any

import array_api_compat as compat
import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.libraries import adopt, to_host
from longaxis.dtypes import F64, Array, Host, Stored, stored_as
from longaxis.runners.job import Pass
from longaxis.runners.runner import Runner
from longaxis.tables.table import Request, Sample, Table

_CHEAP_FETCH = 50.0
"""Up to this `fetch_price`, which admits memory maps, it is cheap to read scattered rows."""


def open_numpy(data: object, request: Request) -> Table | None:
    if type(data) is not np.ndarray or data.dtype == object or data.dtype.names:
        return None
    stored = stored_as(data.dtype)
    array = data.view(np.int16) if stored.name == "bfloat16" else data
    return DenseTable(array, request.runner(data.shape), stored)


def open_other_library(data: Any, request: Request) -> Table | None:
    if not compat.is_array_api_obj(data) or isinstance(data, np.ndarray | np.generic):
        return None
    stored = stored_as(data.dtype)
    array, origin = adopt(data)
    table = DenseTable(array, request.runner(array.shape, array), stored)
    table.origin = origin
    return table


class DenseTable(Table):
    """A table over anything with a shape. Other dense containers override `read`."""

    def __init__(self, array: Any, runner: Runner, stored: Stored) -> None:
        super().__init__(runner, stored, array.shape[1])
        self._array = array
        self._shape = (int(array.shape[0]), int(array.shape[1]))
        self._uploader = runner.uploader(self._shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    def read(self, rows: slice, columns: slice) -> Array:
        """A part of the array, where it lies and as it is stored."""
        return self._array[rows, columns]

    def make_resident(self) -> bool:
        """Copy host data to the card now, if there is room to keep it. Returns whether there is."""
        is_wanted = self.origin.on_host and self._uploader.has_room(self.stored.nbytes)
        if is_wanted and self._uploader.resident() is None:
            self.fold(Pass(lambda _: (), label="reading"))
        return is_wanted

    def nearest(self, rows: slice, columns: slice) -> Array:
        """Like `read`, but from the copy on the card if there is one."""
        resident = self._uploader.resident()
        return self.read(rows, columns) if resident is None else resident[rows, columns]

    def fuses(self, job: Pass) -> bool:
        is_view = type(self) is DenseTable and self.stored.name != "bfloat16"
        return is_view and job.fusible and self.backend.fuses(self._array.dtype, job.centring)

    def sample(self) -> Sample | None:
        chosen = slice(0, self.shape[0], max(1, self.shape[0] // self.sample_rows))
        return Sample(self._on_host(chosen), chosen)

    def pilot(self, axis: int, count: int) -> Host | None:
        if not self.backend.on_host or self.fetch_price > _CHEAP_FETCH:
            return None
        spans = [slice(0, length) for length in self.shape]
        spans[axis] = slice(0, self.shape[axis], max(1, self.shape[axis] // count))
        return self._decode(to_host(self.read(*spans))).astype(F64)

    def block(self, job: Pass, span: slice) -> Block:
        across = slice(0, self.shape[1 - job.axis])
        rows, columns = (across, span) if job.axis else (span, across)
        raw = self._uploader.upload(self.nearest(rows, columns), job.axis, span)
        return self.backend.block(self._decode(raw), job.centring.part(job.axis, span), job.dtype)

    def _on_host(self, rows: slice) -> Host:
        return self._decode(to_host(self.read(rows, slice(0, self.shape[1])))).astype(F64)

    def _decode(self, raw: Any) -> Any:
        """Turn bfloat16, which is held as int16, into float32, whose upper 16 bits it is."""
        if self.stored.name != "bfloat16" or raw.dtype != np.int16:
            return raw
        bits = raw.astype(np.int32)
        bits <<= 16
        return bits.view(np.float32)
