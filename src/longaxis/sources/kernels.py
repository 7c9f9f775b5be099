"""What a pass computes from one block, and how the results of two blocks merge."""

from __future__ import annotations

from typing import Any, TypeAlias

from longaxis.backends.base import Backend
from longaxis.dtypes import F64, Array
from longaxis.sources.blocks import Block

Parts: TypeAlias = tuple[Array, ...]


def add(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    totals = [backend.astype(part, F64) for part in earlier]
    for index, part in enumerate(later):
        totals[index] += part
    return tuple(totals)


def stack_triangles(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    return (backend.triangle(backend.xp.concat([earlier[0], later[0]])),)


def by_qr(width: int) -> dict[str, Any]:
    """The options of a pass that factorises. Its tree is balanced: one running R loses a digit."""
    return {"merge": stack_triangles, "fan_in": 2, "min_length": 8 * width}


def moments(block: Block) -> Parts:
    return block.sums(), block.squares()


def moments_by_column(block: Block, out: Array) -> None:
    out[:, 0], out[:, 1] = moments(block)


def squares(block: Block) -> Parts:
    return (block.squares(),)


def magnitudes(block: Block) -> Parts:
    return (block.mapped(block.backend.xp.abs).sums(),)


def gram(
    block: Block,
    basis: Array | None = None,
    offset: Array | None = None,
    *,
    sums: bool,
    longest: int | None = None,
) -> Parts:
    """ZᵀZ and, if asked, the column sums of Z = Y · basis − offset."""
    block = _project(block, basis, offset)
    square = block.gram(longest=longest)
    return (square, block.sums()) if sums else (square,)


def product(block: Block, basis: Array, offset: Array | None = None) -> Parts:
    """YᵀZ and ZᵀZ, and the column sums of Z where the data is centred."""
    projected = _project(block, basis, offset)
    return block.cross(projected.array), *gram(projected, sums=offset is not None)


def triangle(
    block: Block, basis: Array | None = None, offset: Array | None = None, *, ones: bool
) -> Parts:
    """The R of a QR of [1, Z, beside]. A leading column of ones makes the QR centre the rest."""
    backend, xp = block.backend, block.backend.xp
    matrix = _project(block, basis, offset).dense()
    columns = [matrix] if block.beside is None else [matrix, block.beside]
    if ones:
        lead = block.roots
        if lead is None:
            lead = xp.ones(matrix.shape[0], dtype=matrix.dtype, device=backend.device)
        columns.insert(0, lead[:, None])
    return (backend.triangle(xp.concat(columns, axis=1) if len(columns) > 1 else matrix),)


def copy(block: Block, out: Array) -> None:
    out[...] = block.dense()


def affine(block: Block, out: Array, matrix: Array, bias: Array | None = None) -> None:
    block.affine(matrix, bias, out)


def _project(block: Block, basis: Array | None, offset: Array | None) -> Block:
    if basis is None:
        return block
    projected = block.times(basis)
    if offset is not None:
        # Before squaring: in a null direction the offset is all there is.
        projected -= offset if block.roots is None else block.roots[:, None] * offset
    return Block(block.backend, projected, block.roots)
