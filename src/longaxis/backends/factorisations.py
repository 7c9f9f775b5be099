"""Small factorisations that are written once, for every backend."""

from __future__ import annotations

import numpy as np

from longaxis.backends.base import Backend
from longaxis.dtypes import EPS, EPS64, F32, F64, Array

_MOST_ROUNDS = 12
_COLLAPSED = 1e-3


def graded_factor(backend: Backend, gram: Array) -> tuple[Array, float]:
    """R with RᵀR = gram, accurate for small columns too, and its error relative to the diagonal."""
    xp = backend.xp
    norms = xp.sqrt(xp.clip(xp.linalg.diagonal(gram), min=0.0))
    empty = xp.astype(norms == 0, gram.dtype)
    inverse = (1 - empty) / (norms + empty)
    unit = gram * inverse * inverse[:, None]
    unit += empty * xp.eye(gram.shape[0], dtype=gram.dtype, device=backend.device)
    factor = backend.cholesky(unit)
    if factor is not None:
        return factor * norms, 0.0
    values, vectors = backend.eigh(unit)
    roots = backend.asarray(np.sqrt(np.maximum(values, 0.0)))
    # Raising negative eigenvalues to 0 changes the matrix by as much as the lowest.
    return vectors.T * roots[:, None] * norms, float(8 * EPS64 * values[0] - min(values[-1], 0))


def random_panel(backend: Backend, rng: np.random.Generator, rows: int, columns: int) -> Array:
    # Column by column, so that a wider panel begins with the same vectors.
    return backend.asarray(rng.uniform(-1, 1, (columns, rows))).T


def orthonormalise(
    backend: Backend,
    panel: Array,
    rng: np.random.Generator,
    against: Array | None = None,
    *,
    roughly: bool = False,
    longest: int | None = None,
) -> Array:
    """An orthonormal basis of the columns, taken in order, and orthogonal to `against`.

    Cholesky QR, repeated until a round has had little to do, or with `roughly` done once.
    Dependent columns give way to random directions. `longest` bounds the running sums.
    """
    xp = backend.xp
    dtype = F64 if panel.dtype == xp.float64 else F32
    for rounds in range(_MOST_ROUNDS):
        if against is not None:
            overlap = backend.astype(backend.cross(against, panel, longest), dtype)
            panel = panel - backend.matmul(against, overlap)
        small, gram = backend.factoriser(backend.astype(backend.cross(panel, panel, longest), F64))
        identity = small.xp.eye(panel.shape[1], dtype=gram.dtype, device=small.device)
        distance = float(small.xp.linalg.matrix_norm(gram - identity))
        if distance <= 8 * EPS[dtype] * panel.shape[1] ** 0.5:
            return panel
        basis, factor = None, small.cholesky(gram)
        if factor is None:
            basis, factor = xp.linalg.qr(backend.astype(panel, F64))
        lengths = (small if basis is None else backend).diagonal(factor)
        # Rounding noise can lie wholly within the span before it, so that no round gets out.
        collapsed = np.abs(lengths) < _COLLAPSED
        if rounds and collapsed.any():
            fresh = random_panel(backend, rng, *panel.shape) * backend.asarray(collapsed, F64)
            panel = panel + backend.astype(fresh, dtype)
        elif basis is None:
            panel = backend.matmul(panel, backend.asarray(small.xp.linalg.inv(factor), dtype))
        else:
            panel = backend.astype(basis * backend.asarray(np.copysign(1.0, lengths)), dtype)
        if roughly or distance < 0.5:
            return panel
    raise ArithmeticError("Could not make the axes orthonormal. Please report this.")
