"""A precision is one way to multiply in a pass. Those coarser than float64 are called rough."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from longaxis.backends.base import Backend, Block
from longaxis.dtypes import DType, Host, Parts
from longaxis.runners.job import Form, add
from longaxis.tables.table import Table


class Use(NamedTuple):
    """The pass that a precision is wanted for."""

    table: Table
    axis: int
    form: Form
    weighted: bool


class PassErrors(NamedTuple):
    """The estimated rounding of the Gram matrix from one pass. `PassResult` holds the matrix."""

    squares: Host
    """Each column's sum of squares about the shift, in the units of the blocks."""
    relative: float
    """The error of each eigenvalue, relative to itself."""
    per_column: Host
    """The error of each diagonal entry."""
    is_dither: bool = False


def plain_errors(precision: Precision, backend: Backend, parts: Parts) -> PassErrors:
    squares = backend.diagonal(parts[0]).copy()
    return PassErrors(squares, precision.rounding, precision.rounding * squares)


def plain_gram(block: Block, *, sums: bool) -> Parts:
    return block.gram(sums=sums)


class Precision(NamedTuple):
    name: str
    operand: DType
    """The type that blocks are converted to."""
    accumulator: DType
    """The type whose range the running sums have."""
    rounding: float
    """The usual error of an entry of a Gram matrix, relative to the norms of its two columns."""
    price: float
    """The time of a pass, relative to float64."""
    gram: Callable[..., Parts] = plain_gram
    """From a block to YᵀY, the column sums if asked, and anything that `find_errors` needs."""
    merge: Callable[[Backend, Parts, Parts], Parts] = add
    find_errors: Callable[[Precision, Backend, Parts], PassErrors] = plain_errors
    whole_shift: bool = False
    """Whether the shift must be a whole number."""
