"""Dask arrays, whose chunks are any of the other containers."""

from __future__ import annotations

from copy import copy
from functools import cached_property, partial
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse

from longaxis.backends.host import host_backend
from longaxis.dtypes import Array, Host, stored_as
from longaxis.runners.dask import DaskRunner, empty_chunk
from longaxis.runners.devices import device_name
from longaxis.runners.job import Form
from longaxis.runners.runner import Resources
from longaxis.tables.sparse_table import NEARLY_FULL, is_sparse, sparse_rounding
from longaxis.tables.table import Costs, Opener, Request, Sample, Table, check_shape


def open_dask(data: object, request: Request, open_chunk: Opener) -> Table | None:
    if not compat.is_dask_array(data):
        return None
    check_shape(data.shape)
    if isinstance(empty_chunk(data), np.ma.MaskedArray):
        raise TypeError(
            "Dask arrays of masked chunks are not supported. Use dask.array.ma.filled(X, numpy.nan)"
            " and drop the empty columns."
        )
    # A copy, because finding the sizes of the chunks changes the array in place.
    return DaskTable(copy(data), request, open_chunk)


class DaskTable(Table):
    runner: DaskRunner[Table]
    # This is a guess, since a chunk may be in memory already, or take a long computation.
    fetch_price = 100.0
    shifts_freely = False

    def __init__(self, array: Any, request: Request, open_chunk: Opener) -> None:
        if np.isnan(array.shape[1]):
            array.compute_chunk_sizes()
        resources, width, meta = request.resources, array.shape[1], empty_chunk(array)
        name = None if resources.device is None else device_name(resources.device)
        if name is None or name == "auto":
            name = "cpu" if isinstance(meta, np.ndarray) or scipy.sparse.issparse(meta) else "cuda"
        # Plain "cuda" lets each chunk run on its own card, or on its worker's.
        on_worker = Request(Resources(name, resources.memory_limit, serial=True), request.vectors)
        opener = partial(_open_on_worker, open_chunk, on_worker)
        runner = DaskRunner(host_backend(), resources, array, opener)
        super().__init__(runner, stored_as(array.dtype), width)
        self._array, self.is_sparse, self.device = array, is_sparse(meta), name
        # The workers may run on other processors than this process, so nothing is assumed of them.
        self.has_integer_products = False
        self.thin_rounding = sparse_rounding(self.backend) if self.is_sparse else 1.0

    @cached_property
    def shape(self) -> tuple[int, int]:
        if np.isnan(self._array.shape[0]):
            self._array.compute_chunk_sizes()
        return int(self._array.shape[0]), int(self._array.shape[1])

    @property
    def entries(self) -> float:
        return super().entries * self._first[1] if self.is_sparse else super().entries

    def costs(self, axis: int) -> Costs:
        dense, rates = super().costs(axis), self.backend.rates
        if not self.is_sparse:
            return dense
        return dense._replace(
            vector=self.entries * 4 * rates.sparse, gram=dense.gram / self._first[1]
        )

    def sums_float32(self, form: Form, axis: int) -> bool:
        return not self.is_sparse

    def shifted_columns(self, offsets: Host, typical: float, largest: float) -> Host | bool:
        return offsets > NEARLY_FULL if self.is_sparse else True

    def sample(self) -> Sample | None:
        return self._first[0] if self.shape[0] > self.shape[1] else None

    def deliver(self, result: Array) -> Any:
        return result

    @cached_property
    def _first(self) -> tuple[Sample | None, float]:
        """A sample and the density of the first chunk."""
        return self.runner.on_first_chunk(_inspect, int(self.shape[0] <= self.shape[1]))


def _open_on_worker(open_chunk: Opener, request: Request, chunk: object) -> Table:
    return open_chunk(chunk, request)


def _inspect(table: Table) -> tuple[Sample | None, float]:
    return table.sample(), table.entries / (table.shape[0] * table.shape[1])
