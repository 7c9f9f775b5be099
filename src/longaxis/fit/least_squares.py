"""The x of least norm that minimises ‖Ax − b‖, by routes that never square the condition."""

from __future__ import annotations

from collections.abc import Callable

from longaxis.backends.base import Backend, Block
from longaxis.dtypes import F64, Array, Host
from longaxis.matrix import passes
from longaxis.runners.job import Output, Pass
from longaxis.tables.gap_checks import refuse_gaps
from longaxis.tables.table import Table

type Cut = Callable[[Host], int]
"""How many of the singular values count."""


def least_squares(table: Table, targets: Host, cut: Cut) -> Array:
    size = min(table.shape) + targets.shape[1]
    table.runner.require(80.0 * size**2, "lstsq", "Use svd(A, k) for a truncated solution.")
    return (_tall if table.shape[0] >= table.shape[1] else _wide)(table, targets, cut)


def _tall(table: Table, targets: Host, cut: Cut) -> Array:
    """One QR of [A, b] gives R and Qᵀb."""
    backend, width = table.backend, table.shape[1]
    factor = _finite(table, passes.triangle(width + targets.shape[1])._replace(beside=targets))
    return from_triangle(backend, factor, width, cut)


def from_triangle(backend: Backend, factor: Array, width: int, cut: Cut) -> Array:
    """From the R of [A, b]."""
    square, rotated = factor[:width, :width], factor[:width, width:]
    if cut(backend.singular_values(square)) == width:
        # The same solution, but unlike the SVD, substitution does not mind the columns' units.
        return backend.xp.linalg.solve(square, rotated)
    left, values, right = backend.svd(square)
    kept = cut(values)
    return _through(backend, left[:, :kept], values[:kept], right[:, :kept], rotated)


def _wide(table: Table, targets: Host, cut: Cut) -> Array:
    """x = W y, where W = AᵀUΣ⁻¹ spans the right singular vectors and y minimises ‖(AW) y − b‖.

    W is far from exact at a high condition, but AW is found from W as computed, so the residual
    is right. W is never stored: both passes compute it from the same blocks, to the same bits.
    """
    backend, (rows, width), count = table.backend, table.shape, targets.shape[1]
    _, values, left = backend.svd(_finite(table, passes.triangle(rows)._replace(axis=1)))
    kept = cut(values)
    if kept == 0:
        return backend.zeros((width, count))
    basis = left[:, :kept] / backend.asarray(values[:kept])
    job = Pass(_image, operands=(basis,), axis=1, vectors=kept, min_length=256)
    image_left, image_values, image_right = backend.svd(table.fold(job)[0])
    small = _through(backend, image_left, image_values, image_right, backend.asarray(targets, F64))
    job = job._replace(task=_combined, operands=(basis, small))
    return backend.asarray(table.map(job, Output(count, F64)))


def _image(block: Block, basis: Array) -> tuple[Array]:
    return (block.cross(block.times(basis).dense()),)


def _combined(block: Block, out: Array, basis: Array, small: Array) -> None:
    block.times(basis).affine(small, None, out)


def _through(backend: Backend, left: Array, values: Host, right: Array, targets: Array) -> Array:
    """V Σ⁻¹ Uᵀ b."""
    return right @ ((left.T @ targets) / backend.asarray(values)[:, None])


def _finite(table: Table, job: Pass) -> Array:
    (factor,), xp = table.fold(job), table.backend.xp
    if not bool(xp.all(xp.isfinite(factor))):
        refuse_gaps(table)
        raise ValueError("A or b overflows float64. Divide both by a constant.")
    return factor
