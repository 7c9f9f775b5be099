"""All eigenvalues of a symmetric matrix, and then as many leading eigenvectors as are wanted."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import eig_banded

from longaxis.backends.compiled.buffers import padded, round_up
from longaxis.backends.compiled.library import TARGET, run
from longaxis.backends.compiled.records import Array
from longaxis.backends.compiled.tridiagonal import tridiagonalise
from longaxis.backends.team import ALONE, Team
from longaxis.dtypes import EPS64

_TIGHT = 1e-11
"""The gap under which one step leaves neighbouring eigenvectors mixed."""
_CLOSE = 1e-2
"""The gap under which rounding, at ε / gap, spoils their orthogonality."""
_TOGETHER, _PANEL = TARGET.bisected, 64
_BISECTING, _FILTERING = 800, 250
"""For one eigenpair and one row of T, the flops of a large product that take as long."""


class Reduced(NamedTuple):
    """A matrix as a multiple of Q T Qᵀ, with T tridiagonal and its largest entry near 1."""

    values: Array
    """The matrix's eigenvalues, in falling order."""
    shifts: Array
    """T's eigenvalues."""
    bands: Array
    """T's diagonal, and the entries to its left."""
    normals: Array
    """Q's reflections, one a row."""


def reduce(matrix: Array, team: Team = ALONE) -> Reduced:
    """The first stage. Errors are a few roundings times the largest eigenvalue.

    The matrix must be symmetric in full.
    """
    size, largest = len(matrix), max(matrix.max(), -matrix.min())
    if not math.isfinite(largest):
        raise np.linalg.LinAlgError("The matrix has entries that are not finite.")
    # Scaling by powers of two is exact, and lets the kernels use fixed thresholds.
    exponent = min(max(math.frexp(largest)[1], -1022), 1022)
    normals, bands = tridiagonalise(matrix, 2.0**-exponent, team)
    growth = math.frexp(abs(bands).max())[1]
    bands *= 2.0**-growth
    # Just below eigenvalue i, size − 1 − i signs change and i + 1 agree.
    shifts = 1.0 - size + 2 * np.arange(round_up(size, _TOGETHER))
    # The floor keeps a minor that is exactly zero from making all later ones zero.
    couplings = -1e-35 - bands[1] ** 2
    _in_groups(
        team, lambda s: run("bisect", (), bands[0], couplings, shifts[s]), size, _BISECTING * size
    )
    shifts = np.minimum.accumulate(shifts[:size])
    values = np.ldexp(shifts, exponent + growth) if largest else np.zeros(size)
    values.flags.writeable = False
    return Reduced(values, shifts, bands, normals)


def vectors(reduced: Reduced, count: int, team: Team = ALONE) -> Array:
    """The leading `count` eigenvectors, as C-ordered columns."""
    _, shifts, bands, normals = reduced
    size, rows = len(shifts), padded(count, len(shifts))
    found = rows[:count, :size]
    if count and not _iterate(bands, shifts, rows, found, team):
        found[:] = eig_banded(bands[::-1])[1].T[::-1][:count]

    def reflect(span: slice) -> None:
        run("reflect_back", (), normals, rows[span], size, len(found[span]))

    _in_groups(team, reflect, count, 3 * size**2)
    return found.T.copy()


def _in_groups(team: Team, work: Callable[[slice], Any], count: int, flops: float) -> None:
    """Share out so many eigenpairs, of so many flops each, in the groups that kernels take."""

    def on_groups(span: slice) -> None:
        work(slice(round_up(span.start, _TOGETHER), round_up(span.stop, _TOGETHER)))

    team.share_rows(on_groups, count, count * flops)


def _iterate(bands: Array, shifts: Array, rows: Array, found: Array, team: Team) -> bool:
    """Two steps of inverse iteration for T's eigenvectors. `found` is `rows` without padding.

    Repeats and null spaces are no obstacle. Only in a long chain of eigenvalues, each a few
    roundings from the next, can vectors take each other's places. Then this returns False.
    """
    (count, size), leading = found.shape, shifts[: len(found)]
    found[:] = _noise(size)[:count]

    def step(span: slice) -> None:
        scratch = padded(4 * size, 8)
        run("filter_rows", (), bands, shifts[span], len(found[span]), rows[span], scratch)

    _in_groups(team, step, count, _FILTERING * size)
    is_tight = (leading[:-1] - leading[1:] < _TIGHT).any()
    if is_tight:
        _orthogonalise(leading, _TIGHT, rows, team)
    _in_groups(team, step, count, _FILTERING * size)
    before = _lengths(found) if is_tight else 0.0
    _orthogonalise(leading, _CLOSE, rows, team)
    lengths = _lengths(found)
    if (lengths <= before / 16).any():
        return False
    found /= lengths[:, None]
    if not is_tight:
        return True
    residuals = (bands[0] - leading[:, None]) * found
    residuals[:, 1:] += bands[1, 1:] * found[:, :-1]
    residuals[:, :-1] += bands[1, 1:] * found[:, 1:]
    norm = max(shifts[0], -shifts[-1], 0.5)
    return bool(_lengths(residuals).max() <= (4 + math.sqrt(size) / 4) * EPS64 * norm)


def _orthogonalise(shifts: Array, window: float, rows: Array, team: Team) -> None:
    """Each panel of rows is made orthogonal, and the team then takes it out of the later rows."""
    count = len(shifts)

    def take_out(panel: tuple[int, int], later: slice) -> None:
        targets = panel[1] + later.start, min(panel[1] + later.stop, count)
        run("orthogonalise", (), shifts, window, rows, panel, targets)

    for first in range(0, count, _PANEL):
        panel = _, last = first, min(first + _PANEL, count)
        run("orthogonalise", (), shifts, window, rows, panel, panel)
        if near := int(np.count_nonzero(shifts[last - 1] - shifts[last:] < window)):
            _in_groups(team, functools.partial(take_out, panel), near, 6 * _PANEL * rows.shape[1])


@functools.lru_cache(8)
def _noise(size: int) -> Array:
    return sliding_window_view(np.random.default_rng(0).random(2 * size) - 0.5, size)


def _lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))
