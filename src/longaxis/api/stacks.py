"""PCA of each matrix in a stack."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from longaxis.api.parameters import is_count, read_flag, read_resources, read_tolerance, refusal
from longaxis.backends.base import Backend
from longaxis.backends.stacks import variances
from longaxis.fit import engine, stacks
from longaxis.matrix.weights import read_weights
from longaxis.model.fitted import Settings
from longaxis.tables.gaps import GapError
from longaxis.tables.intake import open_table
from longaxis.tables.layout import Layout
from longaxis.tables.stacked import Matrices
from longaxis.tables.table import Request, Table


class StackResult(NamedTuple):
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

    Examples
    --------
    >>> import longaxis
    >>> longaxis.fit_stack([[[0, 1], [2, 1]], [[5, 0], [5, 4]]], 1).explained_variance
    array([[2.],
           [8.]])
    """

    components: Any
    singular_values: Any
    explained_variance: Any
    mean: Any
    error: Any


def fit_stack(
    X: Any,
    n_components: int | None = None,
    *,
    center: bool = True,
    tol: float | None = None,
    device: Any = None,
) -> StackResult:
    """A separate PCA of every matrix in a stack, each within the accuracy contract.

    Parameters
    ----------
    X : array of shape (..., n_samples, n_features)
        It is read in blocks, so a view of overlapping windows is never copied whole.
    n_components : int or None, default=None
        How many components each matrix gets. None is min(n_samples, n_features).
    center, tol, device
        As for `PCA`.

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
    """
    if n_components is not None and not (is_count(n_components) and n_components > 0):
        expected = "None or a whole number above 0, since every matrix gets as many"
        raise refusal("n_components", n_components, expected)
    settings = Settings(
        n_components and int(n_components),
        tol=read_tolerance("tol", tol),
        center=read_flag("center", center),
    )
    resources, matrices = read_resources(device), Matrices(X)
    (rows, width), leading = matrices.shape, matrices.leading
    totals = read_weights(None, rows).totals
    engine.require_two_rows(totals)

    @contextmanager
    def open_one(place: int, *, serial: bool) -> Iterator[Table]:
        try:
            request = Request(resources._replace(serial=serial, progress=False))
            with open_table(matrices.one(place), request) as one:
                yield one
        except GapError:
            raise ValueError(
                f"The matrix {matrices.name(place)} contains NaN, infinity or masked entries. "
                "Leave out such matrices, or fit each with PCA(missing='impute')."
            ) from None
        except ValueError as error:
            error.add_note(f"This is about the matrix {matrices.name(place)}.")
            raise

    with open_table(matrices.flat(), Request(resources, min(rows, width), True)) as table:
        goal = engine.set_goal(settings, totals, Layout(width), table.stored.output)
        # Nothing here depends on the values that are left out.
        goal, count = goal._replace(tail_tol=1.0), int(goal.wanted)
        backend, out = stacks.fit_all(table, matrices.shape, settings, goal, open_one)
        axes, values, errors, mean = (out[:, part] for part in stacks.Fields.of(count, width))
        values = _contiguous(backend, values)

        def exported(part: Any, *shape: int) -> Any:
            return table.origin.export(backend.xp.reshape(part, (*leading, *shape)))

        # Each copy that goes to the host leaves the card before the next is made.
        return StackResult(
            exported(_contiguous(backend, axes), count, width),
            exported(values, count),
            exported(variances(backend, values, totals.divisor), count),
            exported(_contiguous(backend, mean), width),
            exported(_contiguous(backend, errors), count),
        )


def _contiguous(backend: Backend, part: Any) -> Any:
    copy = backend.xp.empty(part.shape, dtype=part.dtype, device=backend.device)
    copy[...] = part
    return copy
