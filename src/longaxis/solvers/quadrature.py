"""The whole spectrum, roughly, from a few steps of block Lanczos or from a few powers."""

from __future__ import annotations

from typing import Any

import numpy as np

from longaxis.backends.base import Backend
from longaxis.dtypes import Host
from longaxis.solvers.lanczos import Lanczos, Ritz

_CLOSE = 0.01
_NODES = 4
_RESOLVED = 1e-11
"""Below this share, a direction among the moments is only their rounding."""


def quadrature(lanczos: Lanczos, ritz: Ritz) -> tuple[Host, Host]:
    """The Ritz values and how many eigenvalues each stands for, which a random start reveals."""
    squares, panel = ritz.squares, lanczos.panel
    weights = (ritz.coordinates[:panel] ** 2).sum(axis=0) * lanczos.size / panel
    spacing = -np.diff(squares, append=0.0)
    is_alone = ritz.residuals <= np.maximum(spacing, _CLOSE * squares)
    # A panel of p vectors finds at most p copies of a value, so a run near p long may hide more.
    if lanczos.dimension < lanczos.size:
        ends = squares[panel - 3 :]
        is_alone[: len(ends)] &= ends < (1 - _CLOSE) * squares[: len(ends)]
    weights[np.logical_and.accumulate(is_alone)] = 1
    return squares, weights


def from_powers(backend: Backend, matrix: Any, count: int) -> tuple[Host, Host]:
    """The same for a symmetric matrix whose `count` eigenvalues lie in [0, 1], beside zeros.

    It is Gauss's rule, which matches the traces of the first 2 · 4 − 1 powers.
    """
    xp, powers = backend.xp, [matrix]
    while len(powers) < _NODES:
        powers.append(backend.matmul(powers[-1], matrix))
    # The trace of Aᵃ⁺ᵇ is the sum of the entries of Aᵃ times those of Aᵇ.
    pairs = (powers[power // 2 - 1] * powers[(power - 1) // 2] for power in range(2, 2 * _NODES))
    traces = backend.gather(xp.sum(xp.linalg.diagonal(matrix)), *map(xp.sum, pairs))
    moments = np.array([count, *traces])
    if not (moments > 0).all():
        return np.empty(0), np.empty(0)
    places = np.add.outer(np.arange(_NODES), np.arange(_NODES))
    lengths = np.sqrt(moments[::2])
    overlaps, shifted = (moments[places + s] / np.outer(lengths, lengths) for s in (0, 1))
    sizes, turn = np.linalg.eigh(overlaps)
    basis = turn[:, sizes > _RESOLVED] / np.sqrt(sizes[sizes > _RESOLVED])
    nodes, polynomials = np.linalg.eigh(basis.T @ shifted @ basis)
    weights = count * (overlaps[0] @ basis @ polynomials) ** 2
    return np.clip(nodes[::-1], 0.0, 1.0), weights[::-1]
