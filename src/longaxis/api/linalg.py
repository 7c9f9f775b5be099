"""The SVD and least squares, through the same passes as PCA."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeGuard, overload

import array_api_compat as compat
import numpy as np

from longaxis.accuracy import DEFAULT_TOL
from longaxis.api.array_types import ArrayT
from longaxis.api.parameters import is_count, read_resources, read_tolerance, refusal
from longaxis.backends.cpu import NUMPY
from longaxis.backends.libraries import to_host
from longaxis.dtypes import EPS64, F64, ComplexError, Host, stored_as
from longaxis.fit import engine
from longaxis.fit.finish import make_orthonormal, reciprocals, signs_of
from longaxis.fit.least_squares import Cut, from_triangle, least_squares
from longaxis.matrix.survey import Data
from longaxis.matrix.weights import read_weights
from longaxis.model.affine import transform
from longaxis.model.fitted import Settings
from longaxis.tables.intake import open_columns
from longaxis.tables.table import Request

_TINY_SIDE, _TINY_CELLS, _TINY_RANGE = 256, 2**13, 1e30


class SVDResult(NamedTuple, Generic[ArrayT]):  # noqa: UP046
    """A ≈ (U * S) @ Vh, in the library and on the device of A.

    Attributes
    ----------
    U : array of shape (n, k)
    S : array of shape (k,)
    Vh : array of shape (k, d)

    Examples
    --------
    >>> import longaxis
    >>> longaxis.svd([[3.0, 0.0], [0.0, 4.0]]).S
    array([4., 3.])
    """

    U: ArrayT
    S: ArrayT
    Vh: ArrayT


@overload
def svd(
    A: Host, k: int | None = ..., *, tol: float | None = ..., device: object = ...
) -> SVDResult: ...
@overload
def svd[T](
    A: T, k: int | None = ..., *, tol: float | None = ..., device: object = ...
) -> SVDResult[Any]: ...
def svd(
    A: object, k: int | None = None, *, tol: float | None = None, device: object = None
) -> SVDResult:
    """The leading singular triplets of a dense or sparse matrix. It is not centred.

    Parameters
    ----------
    A : array, data frame or sparse matrix of shape (n, d)
    k : int or None, default=None
        How many triplets. None gives the thin SVD.
    tol, device
        As for `PCA`.

    Returns
    -------
    SVDResult
        S and Vh meet the accuracy contract, as those of `PCA(k, center=False)` do. The columns of
        U are orthonormal, null ones included.

    Examples
    --------
    >>> import longaxis
    >>> U, S, Vh = longaxis.svd([[3.0, 0.0], [0.0, 4.0], [0.0, 0.0]], 1)
    >>> S, Vh
    (array([4.]), array([[0., 1.]]))
    """
    if k is not None and not (is_count(k) and k > 0):
        raise refusal("k", k, "None or a whole number above 0")
    settings = Settings(k and int(k), tol=read_tolerance("tol", tol), center=False)
    if _is_tiny(A, device) and (k or 0) <= min(A.shape):
        U, S, Vh = np.linalg.svd(A.astype(F64, copy=False), full_matrices=False)
        signs = signs_of(Vh[:k].T, DEFAULT_TOL[A.dtype])
        parts = (U[:, :k] * signs, S[:k], Vh[:k] * signs[:, None] + 0.0)
        return SVDResult(*[part.astype(A.dtype, copy=False) for part in parts])
    with (
        _if_complex("numpy.linalg.svd(A, full_matrices=False)"),
        open_columns(A, Request(read_resources(device))) as table,
    ):
        limit = min(table.shape)
        if limit < (k or 1):
            raise ValueError(
                f"A of shape {table.shape} has {limit} singular values, not k={k or 1}."
            )
        weights = read_weights(None, table.shape[0])
        goal = engine.set_goal(settings, weights.totals, table.layout, table.stored.output)
        # No result depends on the singular values that are left out, so they may be rough.
        goal = goal._replace(tail_tol=1.0)
        matrix = engine.open_matrix(Data(table, weights, center=False, scale=False), goal)
        model, _ = engine.decompose(matrix, goal, settings)
        values, dtype = model.report.singular_values, goal.dtype
        left = table.backend.asarray(transform(model.map, table, dtype, reciprocals(values, goal)))
        left = make_orthonormal(table.runner, left, values, model.report.error, goal)
        return SVDResult(*map(table.origin.export, (left, values.astype(dtype), model.map.axes)))


@overload
def lstsq(
    A: Host, b: object, *, rank: int | None = ..., rcond: float | None = ..., device: object = ...
) -> Host: ...
@overload
def lstsq[T](
    A: T, b: object, *, rank: int | None = ..., rcond: float | None = ..., device: object = ...
) -> Any: ...
def lstsq(
    A: object,
    b: object,
    *,
    rank: int | None = None,
    rcond: float | None = None,
    device: object = None,
) -> object:
    """The x of least norm that minimises ‖Ax − b‖. The work is in float64.

    Parameters
    ----------
    A : array, data frame or sparse matrix of shape (n, d)
    b : array of shape (n,) or (n, p)
    rank : int or None, default=None
        Singular values past this many count as zero.
    rcond : float or None, default=None
        So do those of at most this times the largest. None means max(n, d) ε₆₄, as in NumPy.
    device
        As for `PCA`.

    Returns
    -------
    array of shape (d,) or (d, p)

    Examples
    --------
    >>> import longaxis
    >>> longaxis.lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    array([1., 2.])
    """
    if rank is not None and not is_count(rank):
        raise refusal("rank", rank, "None or a whole number")
    rcond = read_tolerance("rcond", rcond)
    if (
        type(b) is np.ndarray
        and b.dtype in DEFAULT_TOL
        and _is_tiny(A, device)
        and b.shape == (len(A),)
        and len(A) >= A.shape[1]
        and np.abs(b).max() < _TINY_RANGE
    ):
        both = np.concatenate([A, b[:, None]], axis=1)
        factor = NUMPY.triangle(both.astype(F64, copy=False))
        solution = from_triangle(NUMPY, factor, A.shape[1], _cut(A.shape, rank, rcond))
        return NUMPY.astype(solution[:, 0], both.dtype)
    with (
        _if_complex("numpy.linalg.lstsq(A, b)"),
        open_columns(A, Request(read_resources(device))) as table,
    ):
        rows = table.shape[0]
        if rows == 0:
            raise ValueError("A has no rows.")
        given = _right_sides(b)
        targets = _targets(given, rows, masked=np.ma.is_masked(b))
        cut = _cut(table.shape, rank, rcond)
        dtype = np.promote_types(table.stored.output, stored_as(given.dtype).output)
        solution = table.backend.astype(least_squares(table, targets, cut), dtype)
        return table.origin.export(solution[:, 0] if given.ndim == 1 else solution)


@contextmanager
def _if_complex(instead: str) -> Iterator[None]:
    """Replace PCA's advice on complex data, which would centre it, by advice to call `instead`."""
    try:
        yield
    except ComplexError:
        raise ComplexError(
            f"Complex data not supported. Use `{instead}`. If the imaginary parts are only "
            "rounding, pass the real parts."
        ) from None


def _right_sides(b: Any) -> Host:
    if not compat.is_array_api_obj(b) and np.ndim(b) == 2:
        with open_columns(b, Request(read_resources("cpu"))) as table:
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


def _cut(shape: tuple[int, ...], rank: int | None, rcond: float | None) -> Cut:
    share = EPS64 * max(shape) if rcond is None else rcond
    return lambda values: int(np.count_nonzero(values[:rank] > share * values[0]))


def _is_tiny(A: object, device: object) -> TypeGuard[Host]:
    """Whether A is so small that LAPACK solves it in less time than planning a pass takes."""
    if type(A) is not np.ndarray or A.ndim != 2 or A.dtype not in DEFAULT_TOL or device is not None:
        return False
    is_small = 0 < A.size <= _TINY_CELLS and max(A.shape) <= _TINY_SIDE
    # NaN fails this comparison too, so that the full route can report where it is.
    return is_small and bool(np.abs(A).max() < _TINY_RANGE)
