"""The whole spectrum, roughly, from a few steps of block Lanczos."""

from __future__ import annotations

import numpy as np

from longaxis.dtypes import Host
from longaxis.solvers.lanczos import Lanczos, Ritz

_CLOSE = 0.01


def quadrature(lanczos: Lanczos, ritz: Ritz) -> tuple[Host, Host]:
    """The Ritz values and how many eigenvalues each stands for, which a random start reveals."""
    squares, panel = ritz.squares, lanczos.panel
    weights = (ritz.coordinates[:panel] ** 2).sum(axis=0) * lanczos.size / panel
    spacing = -np.diff(squares, append=0.0)
    is_alone = ritz.residuals <= np.maximum(spacing, _CLOSE * squares)
    # A panel finds at most that many copies of a value, so such a run may stand for many more.
    if lanczos.dimension < lanczos.size:
        ends = squares[panel - 3 :]
        is_alone[: len(ends)] &= ends < (1 - _CLOSE) * squares[: len(ends)]
    weights[np.logical_and.accumulate(is_alone)] = 1
    return squares, weights
