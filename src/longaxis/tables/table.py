"""`Table`, through which the layers above read every kind of container in the same way.

A reader is a function that makes a table of one kind of container. `intake` lists them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import array_api_compat as compat
import numpy as np

from longaxis.backends.arithmetic import Rates
from longaxis.backends.base import Backend, Block
from longaxis.backends.centring import Centring
from longaxis.backends.cpu import NUMPY
from longaxis.backends.libraries import HOST, Origin, to_host
from longaxis.dtypes import F64, Array, Host, Parts, Stored
from longaxis.runners.devices import choose_runner
from longaxis.runners.job import Form, Output, Pass
from longaxis.runners.runner import Resources, Runner
from longaxis.tables.advice import RankError
from longaxis.tables.layout import Layout

SAMPLE_CELLS = 2**18
_ON_HOST = np.empty(0)


class Request(NamedTuple):
    """What the caller will do with a table, so that a reader can choose where the work runs."""

    resources: Resources
    vectors: int | None = None
    """How many vectors it will be multiplied by, or None for a decomposition."""
    takes_gaps: bool = False
    """Whether nulls and masked entries are read as NaN, and not refused."""

    def runner(
        self, shape: Sequence[int], place: object = _ON_HOST, entries: int | None = None
    ) -> Runner:
        """The runner for data of this shape, which lies on the same device as the array `place`."""
        check_shape(shape)
        work = shape[0] * shape[1] if entries is None else entries
        return choose_runner(self.resources, place, self.vectors or min(shape), work)


class Sample(NamedTuple):
    """A few rows of a table."""

    values: Host
    """A float64 copy of them."""
    rows: slice | Host
    """Their places in the table."""


class Costs(NamedTuple):
    """What passes over a table cost in float64, so that the planner can compare solvers.

    The unit is that of `Rates`: the time of one flop in a large matrix product.
    """

    fetch: float
    """Getting the data into memory, from a disk or from Dask. Every pass pays this."""
    gram: float
    """Forming the Gram matrix, DᵀD."""
    product: float
    """The part of the cost of Dᵀ(DQ) that does not depend on the number of vectors in Q."""
    vector: float
    """What each vector in Q adds to that."""
    lanes: int = 16
    """Fewer vectors than this cost as much as this many."""

    @classmethod
    def dense(cls, length: float, across: int, rates: Rates, fetch: float = 0.0) -> Costs:
        entries = length * across
        gram = entries * (across + rates.read) * rates.square
        return cls(fetch, gram, entries * rates.read / 2, entries * 4 * rates.thin)


class Table:
    """The input as it is stored, which passes read in blocks of rows or of columns.

    Use it in a `with` statement, which makes its device ready and frees its buffers afterwards.
    """

    thin_rounding = 1.0
    """How many times longer than usual the running sums are in its products with a few vectors."""
    fetch_price = 0.0
    """The flops that take as long as getting one stored byte into memory."""
    gains_by_selection = False
    """Whether a pass over a selection of its columns is cheaper than one over them all."""

    def __init__(self, runner: Runner, stored: Stored, width: int) -> None:
        self.runner, self.backend, self.stored = runner, runner.backend, stored
        self.stored_eps: float | Host = stored.eps
        self.layout = Layout(width)
        self.origin: Origin = HOST
        self.device = runner.backend.name
        self.has_integer_products = runner.backend.has_integer_products

    def __enter__(self) -> Self:
        self.runner.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.runner.__exit__(*error)

    # What each container defines

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    def sample(self) -> Sample | None:
        """About `sample_rows` rows, to guess the column means from. None if they are not cheap."""
        raise NotImplementedError

    def block(self, job: Pass, span: slice) -> Block:
        """The rows in this span, or the columns if `job.axis` is 1, centred as the pass asks."""
        raise NotImplementedError

    # What it may refine

    @property
    def entries(self) -> float:
        """How many numbers a pass reads."""
        return float(self.shape[0] * self.shape[1])

    @property
    def easy_axis(self) -> int:
        """The axis to cut along, for a pass that may take either."""
        return int(self.shape[0] < self.shape[1])

    @property
    def sample_rows(self) -> int:
        return max(8, min(256, SAMPLE_CELLS // self.shape[1]))

    def pilot(self, axis: int, count: int) -> Host | None:
        """A float64 copy of about `count` rows, or columns, if they are cheap to get."""
        return None

    def costs(self, axis: int) -> Costs:
        """For passes that cut the table into rows, or into columns if `axis` is 1."""
        fetch = self.entries * self.stored.nbytes * self.fetch_price
        across = self.shape[1 - axis]
        return Costs.dense(self.entries / across, across, self.backend.rates, fetch)

    def sums_float32(self, form: Form, axis: int) -> bool:
        """Whether such a pass is as accurate in float32 as the estimates assume."""
        return self.backend.trusts_float32

    @property
    def shifts_freely(self) -> bool:
        """Whether subtracting the guessed means costs less than finding out if that is needed."""
        return self.entries <= SAMPLE_CELLS or self.backend.fuses(F64, Centring())

    def shifted_columns(self, offsets: Host, typical: float, largest: float) -> Host | bool:
        """Which columns need their guessed mean subtracted before they are multiplied.

        `offsets` holds each column's mean² / variance. None needs it if these average at most
        `typical` and none is over `largest`. Dense data answers for all the columns at once,
        because shifting even one of them means copying the block.
        """
        return not (offsets.mean() <= typical and offsets.max() <= largest)

    def fuses(self, job: Pass) -> bool:
        """Whether this pass multiplies the data without copying it, so that blocks may be long."""
        return False

    def line_bytes(self, job: Pass) -> float:
        """The working memory for one row of a block."""
        return job.dtype.itemsize * max(self.shape[1 - job.axis], job.vectors)

    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]:
        """Cut the table into blocks of up to about `length` lines, equally many for each worker."""
        total, slab = self.shape[job.axis], self.backend.slab_rows
        count = -(-total // (length * workers)) * workers
        length = -(-total // count)
        if length > 4 * slab:
            length = -(-length // slab) * slab
        return [slice(start, min(start + length, total)) for start in range(0, total, length)]

    def deliver(self, result: Array) -> Any:
        """A result of `map`, in the library and on the device of the input."""
        return self.origin.export(result)

    def computed(self, result: Array) -> tuple[Backend, Any]:
        """The backend for a result of `map`, and that result, computed now if Dask put it off."""
        if isinstance(result, np.ndarray) or compat.is_dask_array(result):
            return NUMPY, np.require(to_host(result), requirements="W")
        return self.backend, result

    # Passes

    def fold(self, job: Pass) -> Parts:
        """Run the task on every block, and merge the results into one."""
        return self.runner.fold(self, job)

    def map(self, job: Pass, output: Output) -> Array:
        """Run the task on every block, to fill an array with one row for each of theirs."""
        return self.runner.map(self, job, output)

    def rows_on_host(self) -> Host:
        """All of a small table, as float64."""
        width = self.shape[1]
        job = Pass(copy_block, form="dense", vectors=width, label="reading")
        return to_host(self.map(job, Output(width, F64)))


type Opener = Callable[[object, Request], Table]
"""Opens any container. A reader calls it for what it finds inside its own kind of container."""


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) != 2:
        raise RankError(shape=shape)


def copy_block(block: Block, out: Array) -> None:
    """The task of a map that gives the rows themselves."""
    out[...] = block.dense()
