"""A pass is one reading of a table, block by block, that calls a task on each block.

A runner's `fold` merges the results of the blocks into one. Its `map` keeps a result for each row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from longaxis.backends.base import Backend, Block
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import Origin
from longaxis.dtypes import F64, Array, DType, Parts

type Form = Literal["thin", "gram", "dense"]
"""What is done with a block Y: a product with a few vectors, YᵀY, or anything else."""


def add(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    """Merge by summing in float64. It may overwrite `earlier`."""
    totals = [backend.astype(part, F64) for part in earlier]
    for index, part in enumerate(later):
        totals[index] += part
    return tuple(totals)


def stack_triangles(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    """Merge the R factors of two blocks' QR into the R factor of both blocks together."""
    return (backend.triangle(backend.xp.concat([earlier[0], later[0]])),)


class Pass(NamedTuple):
    """What to compute from each block, and what a runner must know to plan the blocks."""

    task: Callable[..., Any]
    """A fold calls task(block, *operands). A map calls task(block, out, *operands) to fill out."""
    dtype: DType = F64
    """The type in which the task gets its block and its operands."""
    centring: Centring = Centring()
    operands: tuple[Array | None, ...] = ()
    """Arrays that are the same for every block, such as the vectors to multiply it by."""
    axis: int = 0
    """With 0 a block holds some rows. With 1 it holds some columns, transposed into rows."""
    form: Form = "thin"
    vectors: int = 1
    """How many vectors a block is multiplied by. The time and the memory are judged from this."""
    min_length: int = 1
    """The fewest rows for a block. With fewer, merging the results would take too much time."""
    merge: Callable[[Backend, Parts, Parts], Parts] = add
    fan_in: int = 64
    """How many results are merged one after another. Longer chains gather more rounding."""
    fusible: bool = False
    """Whether a backend may centre the entries as it multiplies them, and so copy no block."""
    beside: Array | None = None
    """An array whose rows are read along with the table's, and become the last operand."""
    label: str | None = None
    """The name that the progress bar shows. Without one, it numbers the passes."""

    def part(self, span: slice) -> Pass:
        """The same pass, for a table that holds only this span."""
        beside = None if self.beside is None else self.beside[span, :]
        return self._replace(centring=self.centring.part(self.axis, span), beside=beside)


class Output(NamedTuple):
    """The array that a map fills, with one row for each row of the blocks."""

    columns: int
    dtype: DType
    on_gap: Callable[[Any], None] | None = None
    """Called with the table, or the chunk of it, that gave results which are not finite."""


class Blocks(Protocol):
    """What a runner needs of a table."""

    origin: Origin

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def entries(self) -> float: ...
    def fuses(self, job: Pass) -> bool: ...
    def line_bytes(self, job: Pass) -> float: ...
    def spans(self, job: Pass, length: int, workers: int) -> Sequence[slice]: ...
    def block(self, job: Pass, span: slice) -> Block: ...
