"""Filling the gaps of rows from a precision matrix. `cpu_kernels/filling.py` gives the method."""

from __future__ import annotations

import math

import numpy as np

from longaxis.backends.compiled.buffers import aligned, lanes_of, round_up
from longaxis.backends.compiled.library import run
from longaxis.backends.compiled.records import Array
from longaxis.backends.compiled.source import Rows

_LANES = lanes_of(np.float64)
_SORTED_TOGETHER = 256
"""So many rows stay in the cache between the search for their gaps and the filling."""


def fill(rows: Rows, precision: Array, *, doubt: bool) -> tuple[Array, Array, Array, Array]:
    """The filled rows, each one's count of gaps and log det Pₘₘ, and if asked Σ weight · Pₘₘ⁻¹."""
    raw, shift, _, scale, roots = rows
    (height, width), pitch = raw.shape, round_up(raw.shape[1], _LANES)

    def padded(values: Array | float, lines: int = 1) -> Array:
        items = aligned(lines * pitch, zeroed=True)
        items.reshape(lines, pitch)[:, :width] = values
        return items

    out, total = aligned(height * pitch), padded(0.0, width)
    # Each determinant is a fraction and a power of two, since it could overflow.
    counts, determinants = np.empty(height, np.int64), np.tile([1.0, 0.0], (height, 1))
    roots = np.ones(height) if roots is None else np.ascontiguousarray(roots, np.float64)
    source = (padded(0.0 if shift is None else shift), padded(1.0 if scale is None else scale))
    together = min(height, _SORTED_TOGETHER)
    scratch = (
        np.empty(together * pitch + 1, np.uint32),
        np.empty(together, np.int64),
        np.empty(width + 2, np.int64),
        aligned((width + 1) * (width + 2) // 2 * _LANES),
        aligned((width + 2) * _LANES),
    )
    results = (out, counts, determinants, total)
    raw = raw if raw.dtype in (np.float32, np.float64) else raw.astype(np.float64)
    run(
        "fill", (raw.dtype,), raw, *source, roots, padded(precision, width), doubt, results, scratch
    )
    logs = np.log(determinants[:, 0]) + determinants[:, 1] * math.log(2)
    lower = total.reshape(width, pitch)[:, :width]
    whole = lower + lower.T
    whole.flat[:: width + 1] /= 2
    return out.reshape(height, pitch)[:, :width], counts.astype(np.float64), logs, whole
