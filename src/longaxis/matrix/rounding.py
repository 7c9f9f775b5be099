"""The rounding of a Gram matrix, which follows the norms of the columns that were multiplied."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from longaxis.accuracy import Noise
from longaxis.backends.base import Backend
from longaxis.dtypes import Array, Host, dot


def along(backend: Backend, per_column: Host, vectors: Array) -> Host:
    """Σⱼ vⱼ² per_columnⱼ for each vector."""
    return backend.to_host(backend.combine_rows(per_column, vectors * vectors))


def freedom(backend: Backend, vectors: Array) -> Host:
    """1 − Σᵢ vᵢⱼ²: how much of each column lies outside the span of orthonormal vectors."""
    return np.abs(1 - backend.to_host(backend.row_squares(vectors)))


class Rounding(NamedTuple):
    """The errors of `PassErrors`, in the units that solvers see. Each eigenvalue's follows."""

    backend: Backend
    relative: float
    """The error of each eigenvalue, relative to itself."""
    per_column: Host
    """The error of each diagonal entry. Entry (i, j) errs by the geometric mean of two of them."""
    drift: Host | None = None
    """A shift far from the mean adds (drift · v)² to the error along a unit vector v."""
    columns_of: Callable[[Array], Array] | None = None
    """From the solvers' coordinates to those of the columns, where they differ."""
    is_dither: bool = False

    def plus(self, other: Rounding | None) -> Rounding:
        if other is None:
            return self
        per_column = self.per_column + other.per_column
        return self._replace(relative=self.relative + other.relative, per_column=per_column)

    def noise(self, squares: Host, vectors: Array) -> Noise:
        """The rounding of each eigenvalue in `squares`. The leading ones come with their `vectors`.

        The others get the most that any direction orthogonal to those vectors can have.
        """
        backend, found = self.backend, vectors.shape[1]
        own = self.relative * squares
        shared = along(backend, self.per_column, self._in_columns(vectors))
        if self.drift is not None:
            drifts = backend.to_host(backend.combine_rows(self.drift, vectors)) ** 2
            own[:found] += drifts
            own[found:] += max(0.0, dot(self.drift, self.drift) - float(drifts.sum()))
        if found < len(squares):
            shared = np.append(shared, np.full(len(squares) - found, self.elsewhere(vectors)))
        return Noise(own, shared, self.is_dither)

    def elsewhere(self, vectors: Array) -> float:
        """The largest `Noise.shared` that a direction orthogonal to the vectors can have."""
        order = (-self.per_column).argsort()
        free = freedom(self.backend, self._in_columns(vectors))[order]
        # A direction has a squared length of 1 to spend, and takes the heaviest columns first.
        left = np.maximum(1.0 + free - free.cumsum(), 0.0)
        return dot(np.minimum(free, left), self.per_column[order])

    def outside(self, vectors: Array, total: float) -> float:
        """The error in the sum of the eigenvalues outside the vectors, which add up to `total`."""
        free = freedom(self.backend, self._in_columns(vectors))
        return self.relative * total + dot(free, self.per_column)

    def _in_columns(self, vectors: Array) -> Array:
        return vectors if self.columns_of is None else self.columns_of(vectors)
