"""A pass: a map over the blocks of a table, with a result that merges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from longaxis.backends.base import Backend
from longaxis.backends.blocks import Block
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import Origin
from longaxis.dtypes import F64, Array, DType, Parts

type Form = Literal["thin", "gram", "dense"]
"""What is done with a block: a product with a few vectors, its square, or anything else."""


def add(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    totals = [backend.astype(part, F64) for part in earlier]
    for index, part in enumerate(later):
        totals[index] += part
    return tuple(totals)


def stack_triangles(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    return (backend.triangle(backend.xp.concat([earlier[0], later[0]])),)


class Pass(NamedTuple):
    task: Callable[..., Any]
    """Called with a block, then for a map with its rows of the output, then the operands."""
    dtype: DType = F64
    centring: Centring = Centring()
    operands: tuple[Array | None, ...] = ()
    axis: int = 0
    """With 0 a block holds some rows. With 1 it holds some columns, transposed into rows."""
    form: Form = "thin"
    vectors: int = 1
    """How many vectors a block is multiplied by, which gives the time and the memory."""
    min_length: int = 1
    """The shortest block that repays the cost of merging its result."""
    merge: Callable[[Backend, Parts, Parts], Parts] = add
    fan_in: int = 64
    fusible: bool = False
    """Whether a backend that fuses needs no copy of the block for it."""
    beside: Array | None = None
    """An array whose rows are read along with the table's, and become the last operand."""
    label: str | None = None
    """For the progress bar, which otherwise numbers the passes."""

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
