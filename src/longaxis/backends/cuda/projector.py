"""Nearly the projector on the leading eigenvectors of a matrix, from products alone.

On [0, 1], both x² and 2x − x² rise, and keep the ends in place. Taking whichever moves the trace
towards `rank` drives that many eigenvalues to 1 and the others to 0 (Niklasson's purification,
2002). Each product fills a card, where its eigensolver must go through the columns in turn.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from longaxis.backends.cuda import kernel
from longaxis.backends.cuda.card import Card
from longaxis.dtypes import Array

_UNIT = 2.0**32
"""As in projector.cu."""
_CHECKS = (16, 20, 24, 28, 34, 42, 52)
"""The steps after which the host looks at the traces. Only a tie at the cut needs more."""
_SQUARINGS = 3


def projector(backend: Card, matrix: Any, rank: int, slack: int) -> Array | None:
    """As `Backend.projector`."""
    cupy, size = backend.cupy, len(matrix)
    # With a trace of 1, no eigenvalue is above 1. The first step need only know it is below `rank`.
    x = cupy.ascontiguousarray(matrix / cupy.sum(matrix.diagonal()))
    squared, traces = backend.empty(x.shape), cupy.zeros(_CHECKS[-1] + 1, np.uint64)
    for step in range(_CHECKS[-1]):
        backend.gemm(x, x, squared)
        kernel.launch(cupy, kernel.PURIFY, x.size, x, squared, size, traces[step:], rank)
        if step + 1 not in _CHECKS:
            continue
        before, now = backend.to_host(traces[step : step + 2]) / _UNIT
        # The change is Σ x (1 − x), which counts the eigenvalues that are still undecided.
        if abs(now - rank) < slack / 4 and abs(now - before) < slack / 8:
            for _ in range(_SQUARINGS):
                x, squared = backend.gemm(x, x, squared), x
            return x
    return None
