"""Block Lanczos with full reorthogonalisation and thick restarts:

    A Q = Q T + (next panel) · B · (last panel)ᵀ

Q is an orthonormal basis that grows by one panel of vectors each step. An eigenvector y of the
small matrix T gives the Ritz vector Q y, whose residual for A is B times the last rows of y.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.base import Backend
from longaxis.backends.factorisations import orthonormalise, random_panel
from longaxis.dtypes import Array, Host


class Ritz(NamedTuple):
    squares: Host
    """The Ritz values, in falling order."""
    coordinates: Host
    """Their vectors in the basis, as columns."""
    residuals: Host


class Lanczos:
    def __init__(
        self,
        backend: Backend,
        apply: Callable[[Array], Array],
        size: int,
        panel: int,
        rng: np.random.Generator,
    ) -> None:
        self._backend, self._apply, self._rng = backend, apply, rng
        self.size, self.panel = size, min(panel, size)
        self.restarted = False
        self._reach = 0
        self.dimension = 0
        self.projected = np.zeros((0, 0))
        """As of the latest call of `ritz`, since a card would have to wait for it."""
        self._overlaps: list[Array] = []
        self._rows = backend.empty((0, size))
        self._next = orthonormalise(backend, random_panel(backend, rng, size, self.panel), rng)
        self._coupling: Any = np.zeros((0, 0))

    @property
    def basis(self) -> Array:
        return self._rows[: self.dimension, :].T

    def step(self) -> None:
        backend, latest = self._backend, self._next
        old, new = self.dimension, self.dimension + latest.shape[1]
        if new > self._rows.shape[0]:
            grown = backend.empty((min(self.size, max(2 * old, 24 * self.panel)), self.size))
            grown[:old, :] = self._rows[:old, :]
            self._rows = grown
        self._rows[old:new, :] = latest.T
        basis = self._rows[:new, :].T
        image = self._apply(latest)
        # In exact arithmetic the image meets only this panel and the one before.
        near = self._rows[self._reach : new, :]
        overlap = backend.matmul(near, image)
        self._overlaps.append(overlap)
        self.dimension, self._reach = new, old

        room = self.size - new
        if room == 0:
            self._coupling = backend.zeros((0, new - old))
            return
        rest = image - backend.matmul(near.T, overlap)
        # The last panel is whatever is left of the space.
        seed = rest if room >= rest.shape[1] else random_panel(backend, self._rng, self.size, room)
        unit = orthonormalise(backend, seed, self._rng, roughly=True)
        self._next = orthonormalise(backend, unit, self._rng, against=basis)
        self._coupling = backend.matmul(self._next.T, rest)

    def ritz(self, count: int | None = None) -> Ritz:
        """With at least `count` of the vectors, or with None all."""
        if self._overlaps:
            self._coupling, *columns = self._backend.gather(self._coupling, *self._overlaps)
            self._extend(columns)
        small, projected = self._backend.factoriser(self.projected)
        squares, leading = small.spectrum(small.asarray(projected), count)
        coordinates = small.to_host(leading(min(count or self.dimension, self.dimension)))
        residuals = self._coupling @ coordinates[self.dimension - self._coupling.shape[1] :]
        return Ritz(np.maximum(squares, 0.0), coordinates, np.linalg.norm(residuals, axis=0))

    def vectors(self, ritz: Ritz, count: int) -> Array:
        return self._backend.matmul(self.basis, self._backend.asarray(ritz.coordinates[:, :count]))

    def restart(self, ritz: Ritz, keep: int) -> None:
        """Shrink the basis to the leading Ritz vectors. The next panel stays as it is."""
        self._rows[:keep, :] = self.vectors(ritz, keep).T
        self.projected = np.diag(ritz.squares[:keep])
        self.restarted, self._reach, self.dimension = True, 0, len(self.projected)

    def _extend(self, columns: list[Host]) -> None:
        """T, by a block column and its mirror image for each step since the last time."""
        old = len(self.projected)
        projected = np.pad(self.projected, (0, self.dimension - old))
        for column in columns:
            new = old + column.shape[1]
            near, own = slice(new - len(column), new), slice(old, new)
            projected[near, own], projected[own, near] = column, column.T
            projected[own, own] = (column[old - new :] + column[old - new :].T) / 2
            old = new
        self.projected, self._overlaps = projected, []
