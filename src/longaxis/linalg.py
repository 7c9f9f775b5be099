"""The SVD and least squares, through the same passes as PCA."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from longaxis import engine
from longaxis.backends.base import Backend
from longaxis.backends.libraries import to_host
from longaxis.dtypes import EPS64, F64, Array, Host, stored_as
from longaxis.engine import Settings
from longaxis.finish import make_orthonormal, reciprocals
from longaxis.parameters import is_count, read_resources, read_tolerance, refusal
from longaxis.scoring import transform
from longaxis.sources import kernels
from longaxis.sources.gaps import refuse_gaps
from longaxis.sources.intake import reading
from longaxis.sources.table import Pass, Table
from longaxis.sources.weights import read_weights

_CORRECTIONS = 3


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def svd(A: Any, k: int | None = None, *, tol: float | None = None, device: Any = None) -> SVDResult:
    """The `k` leading singular triplets of a dense or sparse matrix, or with None the thin SVD.

    S and Vh meet the accuracy contract, as those of `PCA(k, center=False)` do, and the columns of
    U are orthonormal, null ones included.
    """
    if k is not None and not (is_count(k) and k > 0):
        raise refusal("k", k, "None or a whole number above 0")
    settings = Settings(k and int(k), tol=read_tolerance("tol", tol), center=False)
    with reading(A, read_resources(device)) as table:
        backend, limit = table.backend, min(table.shape)
        if limit < (k or 1):
            raise ValueError(
                f"A of shape {table.shape} has {limit} singular values, not k={k or 1}."
            )
        weights = read_weights(None, table.shape[0])
        model, _ = engine.fit(table, weights, settings)
        goal = engine.set_goal(settings, weights.totals, table.shape[1], model.dtype)
        values = model.report.singular_values
        left = backend.asarray(transform(model, table, model.dtype, reciprocals(values, goal)))
        left = make_orthonormal(backend, left, values, model.report.error, goal)
        parts = (left, values.astype(model.dtype), model.axes)
        return SVDResult(*map(table.origin.export, parts))


def lstsq(
    A: Any, b: Any, *, rank: int | None = None, rcond: float | None = None, device: Any = None
) -> Array:
    """The x of least norm that minimises ‖Ax − b‖, for a vector b or for each column of b.

    Singular values past the first `rank`, or at most `rcond` times the largest, count as zero.
    `rcond` defaults to max(n, d) ε₆₄, as in NumPy. The work is in float64.
    """
    if rank is not None and not is_count(rank):
        raise refusal("rank", rank, "None or a whole number")
    rcond = read_tolerance("rcond", rcond)
    with reading(A, read_resources(device)) as table:
        rows, width = table.shape
        if rows == 0:
            raise ValueError("A has no rows.")
        given = _right_sides(b)
        targets = _targets(given, rows, masked=np.ma.is_masked(b))
        size = min(rows, width) + targets.shape[1]
        table.backend.require(80.0 * size**2, "lstsq", "Use svd(A, k) for a truncated solution.")
        cut = partial(_kept, rank=rank, rcond=EPS64 * max(rows, width) if rcond is None else rcond)
        solution = (_solve_tall if rows >= width else _solve_wide)(table, targets, cut)
        dtype = np.promote_types(table.stored.output, stored_as(given.dtype).output)
        solution = table.backend.astype(solution, dtype)
        return table.origin.export(solution[:, 0] if given.ndim == 1 else solution)


def _right_sides(b: Any) -> Host:
    if not compat.is_array_api_obj(b) and np.ndim(b) == 2:
        with reading(b, read_resources("cpu")) as table:
            return table.rows_on_host().astype(table.stored.output)
    given = to_host(b)
    return given.astype(F64) if given.dtype == object else given


def _targets(given: Host, rows: int, *, masked: bool) -> Host:
    stored_as(given.dtype)
    if given.ndim not in (1, 2) or len(given) != rows:
        raise ValueError(
            f"b has shape {given.shape}, but A has {rows} rows. Give b the shape ({rows},), or "
            f"({rows}, p) for several right-hand sides."
        )
    if masked or not np.isfinite(given).all():
        raise ValueError("b contains NaN, infinity or masked entries. Drop those rows of A and b.")
    return np.asarray(given).reshape(rows, -1)


def _kept(values: Host, rank: int | None, rcond: float) -> int:
    return int(np.count_nonzero(values[:rank] > rcond * values[0]))


def _triangle(table: Table, axis: int, beside: Host | None = None) -> Array:
    width = table.shape[1 - axis] + (0 if beside is None else beside.shape[1])
    job = Pass(
        partial(kernels.triangle, ones=False), axis=axis, transposed=axis == 1, beside=beside
    )
    (factor,) = table.fold(job._replace(form="dense", width=width, **kernels.by_qr(width)))
    if not bool(table.backend.xp.all(table.backend.xp.isfinite(factor))):
        refuse_gaps(table)
        raise ValueError("A or b overflows float64. Divide both by a constant.")
    return factor


def _divided(backend: Backend, matrix: Array, values: Host) -> Array:
    return matrix / backend.asarray(values)[:, None]


def _solve_tall(table: Table, targets: Host, cut: Any) -> Array:
    """One QR of [A, b] gives R and Qᵀb, and so never squares the condition number."""
    backend, width = table.backend, table.shape[1]
    factor = _triangle(table, 0, targets)
    square, rotated = factor[:width, :width], factor[:width, width:]
    left, values, right = backend.svd(square)
    kept = cut(values)
    if kept == width:
        # The same solution, but unlike the SVD, substitution does not mind the columns' units.
        return backend.xp.linalg.solve(square, rotated)
    return right[:, :kept] @ _divided(backend, left[:, :kept].T @ rotated, values[:kept])


def _solve_wide(table: Table, targets: Host, cut: Any) -> Array:
    """x = Aᵀ U Σ⁻² Uᵀ b, from the R of Aᵀ, with corrections that make the residual small too."""
    backend, count = table.backend, targets.shape[1]
    _, values, left = backend.svd(_triangle(table, 1))
    kept = cut(values)
    left, values = left[:, :kept], values[:kept]
    wanted = backend.asarray(targets, F64)
    solution = backend.zeros((table.shape[1], count))
    if kept == 0:
        return solution
    residual, rounds = (
        wanted,
        1 + min(_CORRECTIONS, int(np.log10(values[0] / values[-1]) / 3 + 0.8)),
    )
    for done in range(1, rounds + 1):
        # Σ² itself could overflow.
        dual = left @ _divided(
            backend, _divided(backend, left.T @ residual, values), values / values[0]
        )
        job = Pass(kernels.affine, operands=(dual,), axis=1, transposed=True, width=count)
        solution = solution + backend.asarray(table.map(job, F64)) / float(values[0])
        if done < rounds:
            job = Pass(kernels.affine, operands=(solution,), width=count)
            residual = wanted - backend.asarray(table.map(job, F64))
    return solution
