"""The passes over a table: what each computes from one block Y, and how the results merge."""

from __future__ import annotations

from functools import partial

from longaxis.backends.base import Block
from longaxis.dtypes import Array, Parts
from longaxis.precisions.precision import Precision
from longaxis.runners.job import Pass, stack_triangles

_THIN_LENGTH = 256
"""Shorter blocks would spend more on reading the vectors than on the rows."""


def moments() -> Pass:
    """The weighted sums, and the sums of squares, of the columns."""
    return Pass(_moments, min_length=64, fusible=True)


def line_moments() -> Pass:
    """`moments` for a wide table, whose blocks hold whole columns and so need no merging."""
    return Pass(_line_moments, axis=1, vectors=2, fusible=True)


def magnitudes() -> Pass:
    return Pass(_magnitudes)


def gram(precision: Precision, size: int, *, sums: bool) -> Pass:
    """YᵀY, and if asked the column sums."""
    task = partial(precision.gram, sums=sums)
    return Pass(
        task,
        precision.operand,
        form="gram",
        merge=precision.merge,
        fusible=True,
        vectors=size,
        min_length=gram_length(size),
    )


def gram_in(basis: Array, offset: Array | None) -> Pass:
    """ZᵀZ for Z = Y · basis − offset, and with an offset the column sums of Z."""
    size, vectors = basis.shape
    return Pass(_gram_in, operands=(basis, offset), vectors=vectors, min_length=gram_length(size))


def product(basis: Array, offset: Array | None) -> Pass:
    """YᵀZ, and then the results of `gram_in`."""
    return Pass(
        _product,
        operands=(basis, offset),
        vectors=basis.shape[1],
        min_length=_THIN_LENGTH,
        fusible=True,
    )


def triangle(
    vectors: int, basis: Array | None = None, offset: Array | None = None, *, ones: bool = False
) -> Pass:
    """The R of a QR of [1, Z, beside], where the column of ones makes the QR centre the rest."""
    return Pass(
        partial(_triangle, ones=ones),
        operands=(basis, offset),
        form="dense" if basis is None else "thin",
        vectors=vectors,
        min_length=8 * vectors,
        merge=stack_triangles,
        # A balanced tree, because one running R loses a digit.
        fan_in=2,
    )


def affine(matrix: Array, bias: Array | None = None) -> Pass:
    """The map Y · matrix − bias."""
    return Pass(
        _affine,
        operands=(matrix, bias),
        vectors=matrix.shape[1],
        min_length=_THIN_LENGTH,
        fusible=True,
    )


def residual_squares(axes: Array, offset: Array) -> Pass:
    """The sum of squares of Y − offset outside the span of some orthonormal columns."""
    return Pass(_residual_squares, operands=(axes, offset), form="dense", vectors=axes.shape[1])


def gram_length(size: int) -> int:
    """The fewest rows whose Gram matrix costs far more to form than to add to the total."""
    return min(max(12 * size, 1024), 8192)


def _moments(block: Block) -> Parts:
    return block.moments()


def _line_moments(block: Block, out: Array) -> None:
    out[:, 0], out[:, 1] = block.transposed().moments()


def _magnitudes(block: Block) -> Parts:
    return (block.mapped(block.backend.xp.abs).sums(),)


def _gram_in(block: Block, basis: Array, offset: Array | None) -> Parts:
    return block.times(basis, offset).gram(sums=offset is not None)


def _product(block: Block, basis: Array, offset: Array | None) -> Parts:
    return block.product(basis, offset)


def _triangle(
    block: Block, basis: Array | None, offset: Array | None, *beside: Array, ones: bool
) -> Parts:
    backend = block.backend
    block = block if basis is None else block.times(basis, offset)
    columns = [*([block.row_roots()[:, None]] if ones else []), block.dense(), *beside]
    matrix = backend.xp.concat(columns, axis=1) if len(columns) > 1 else columns[0]
    return (backend.triangle(matrix),)


def _affine(block: Block, out: Array, matrix: Array, bias: Array | None) -> float | None:
    return block.affine(matrix, bias, out)


def _residual_squares(block: Block, axes: Array, offset: Array) -> Parts:
    scores = block.times(axes, offset @ axes).dense()
    return (block.backend.xp.sum(block.residuals(scores, axes.T, offset), keepdims=True),)
