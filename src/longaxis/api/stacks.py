"""PCA of each matrix in a stack."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, overload

import numpy as np

from longaxis.api.array_types import ArrayT
from longaxis.api.parameters import (
    is_count,
    match_columns,
    read_flag,
    read_resources,
    read_scale,
    read_tolerance,
    refusal,
)
from longaxis.backends.base import Backend
from longaxis.dtypes import Array, Host
from longaxis.fit import engine
from longaxis.fit.stacks import batches
from longaxis.matrix.weights import as_real_array, checked_weights, read_weights
from longaxis.model.fitted import Settings
from longaxis.tables.data_array import check_row_order, coordinates, is_labelled
from longaxis.tables.gap_checks import GapError
from longaxis.tables.intake import open_table
from longaxis.tables.layout import Layout
from longaxis.tables.matrix_array import Matrices
from longaxis.tables.table import Request, Table


class _StackTuple(NamedTuple, Generic[ArrayT]):  # noqa: UP046
    components: ArrayT
    singular_values: ArrayT
    explained_variance: ArrayT
    mean: object
    error: ArrayT


class StackResult(_StackTuple[ArrayT]):
    """For a stack of shape (..., n, d) and k components, in the library and on the device of X.

    Attributes
    ----------
    components : array of shape (..., k, d)
        The principal axes. The largest entry of each is positive.
    singular_values, explained_variance : arrays of shape (..., k)
    mean : array of shape (..., d)
        Zeros with center=False.
    error : array of shape (..., k)
        Estimates from above of the error of each singular value, as in `Report.error`.
    scale : array of shape (..., d), or None without scaling
        What each column was divided by. It is not one of the five that the tuple unpacks to.

    Examples
    --------
    >>> import longaxis
    >>> longaxis.fit_stack([[[0, 1], [2, 1]], [[5, 0], [5, 4]]], 1).explained_variance
    array([[2.],
           [8.]])
    """

    # Any stands for None here, so that a caller who asked for scaling need not rule None out.
    scale: ArrayT | Any = None


@overload
def fit_stack(
    X: Host,
    n_components: int | None = ...,
    *,
    sample_weight: object = ...,
    center: bool = ...,
    scale: object = ...,
    tol: float | None = ...,
    device: object = ...,
) -> StackResult: ...
@overload
def fit_stack[T](
    X: T,
    n_components: int | None = ...,
    *,
    sample_weight: object = ...,
    center: bool = ...,
    scale: object = ...,
    tol: float | None = ...,
    device: object = ...,
) -> StackResult[Any]: ...
def fit_stack(
    X: object,
    n_components: int | None = None,
    *,
    sample_weight: object = None,
    center: bool = True,
    scale: object = False,
    tol: float | None = None,
    device: object = None,
) -> StackResult:
    """A separate PCA of every matrix in a stack, each within the accuracy contract.

    Parameters
    ----------
    X : array of shape (..., n_samples, n_features)
        It is read in blocks, so a view of overlapping windows is never copied whole.
    n_components : int or None, default=None
        How many components each matrix gets. None is min(n_samples, n_features).
    sample_weight : array of shape (..., n_samples) or None, default=None
        The weights of the rows, as for `PCA.fit`. The leading axes are broadcast. A row of weight
        0 is padding, and may hold NaN. Every matrix needs at least two rows that count.
    center, scale, tol, device
        As for `PCA`. With scale=True, each matrix is scaled by its own standard deviations.

    Returns
    -------
    StackResult

    Examples
    --------
    >>> import longaxis
    >>> patches = [[[0, 0, 7], [2, 0, 7], [0, 1, 7], [2, 1, 7]]] * 2
    >>> longaxis.fit_stack(patches).components[:, -1]  # the normal of each
    array([[0., 0., 1.],
           [0., 0., 1.]])
    >>> padded = [[[0], [2], [4]], [[0], [2], [float("nan")]]]
    >>> longaxis.fit_stack(padded, sample_weight=[[1, 1, 1], [1, 1, 0]]).mean
    array([[2.],
           [1.]])
    """
    if n_components is not None and not (is_count(n_components) and n_components > 0):
        expected = "None or a whole number above 0, since every matrix gets as many"
        raise refusal("n_components", n_components, expected)
    settings = Settings(
        n_components and int(n_components),
        tol=read_tolerance("tol", tol),
        center=read_flag("center", center),
        scale=read_scale(scale),
    )
    resources, matrices = read_resources(device), Matrices(X)
    (rows, width), leading = matrices.shape, matrices.leading
    totals = read_weights(None, rows).totals
    engine.require_two_rows(totals)
    weights = None if sample_weight is None else _read_stack_weights(X, sample_weight, matrices)
    if is_labelled(X):
        layout = Layout(width, coordinates(X, -1))
        settings = match_columns(settings, SimpleNamespace(scale=scale), layout)

    @contextmanager
    def open_one(place: int, *, serial: bool) -> Iterator[Table]:
        try:
            request = Request(resources._replace(serial=serial, progress=False))
            matrix = matrices.one(place, None if weights is None else weights[place])
            with open_table(matrix, request) as one:
                yield one
        except engine.TooFewRowsError:
            raise ValueError(
                f"The matrix {matrices.name(place)} has fewer than two rows whose sample_weight "
                "counts, so it has no variance. Leave out such matrices."
            ) from None
        except GapError:
            raise ValueError(
                f"The matrix {matrices.name(place)} contains NaN, infinity or masked entries. "
                "Give such rows a sample_weight of 0, leave out such matrices, or fit each with "
                "PCA(missing='impute')."
            ) from None
        except ValueError as error:
            error.add_note(f"This is about the matrix {matrices.name(place)}.")
            raise

    with open_table(matrices.flat(), Request(resources, min(rows, width), True)) as table:
        goal = engine.set_goal(settings, totals, Layout(width), table.stored.output)
        # No result depends on the singular values that are left out, so they may be rough.
        goal, count = goal._replace(tail_tol=1.0), int(goal.wanted)
        backend, out = batches.fit_all(table, matrices.shape, weights, settings, goal, open_one)
        fields = batches.Fields.of(count, width, settings)

        def exported(field: slice, *shape: int) -> Any:
            part = _contiguous(backend, out[:, field])
            return table.origin.export(backend.xp.reshape(part, (*leading, *shape)))

        # The fields are copied one at a time, so that a GPU holds only one extra copy.
        result = StackResult(
            exported(fields.axes, count, width),
            exported(fields.values, count),
            exported(fields.variances, count),
            exported(fields.mean, width),
            exported(fields.errors, count),
        )
        if settings.scale is not False:
            result.scale = exported(fields.scale, width)
        return result


def _read_stack_weights(X: object, sample_weight: object, matrices: Matrices) -> Host:
    """The weights, with a row for each matrix. Those that all matrices share are not copied."""
    check_row_order(X, sample_weight)
    given, shape = as_real_array(sample_weight), (*matrices.leading, matrices.shape[0])
    weights = checked_weights(given.ravel(), "sample_weight", "flat position").reshape(given.shape)
    try:
        return np.broadcast_to(weights, shape).reshape(-1, shape[-1])
    except ValueError:
        raise ValueError(
            f"sample_weight has shape {given.shape}, but the rows of X have shape {shape}. "
            "Give one weight per row."
        ) from None


def _contiguous(backend: Backend, part: Array) -> Array:
    copy = backend.xp.empty(part.shape, dtype=part.dtype, device=backend.device)
    copy[...] = part
    return copy
