"""Direct oblimin with γ = 0, also called quartimin (Jennrich and Sampson, 1966).

It is the pattern P = LT, of scores with unit variance, with the least Σᵢ Σ_{p≠q} Pᵢₚ² Pᵢq².
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from longaxis.dtypes import Host

_SETTLED = 1e-12
_ROUGH = 1e-5
"""The tolerance for each start: near enough to its minimum to compare it with the others."""
_STEPS = 5000
_RANDOM_STARTS = 8
_REMEMBERED = 40
"""How many earlier steps correct the next one."""
_TIED = 1e-9
"""Values of the criterion that differ by less than this share count as equal."""


class _Position(NamedTuple):
    turn: Host
    criterion: float
    slopes: Host
    """Entry (p, q) is the criterion's slope as column p of the pattern is added to column q."""
    curvatures: Host
    """The leading terms of its curvature along each of those moves."""


def oblimin(loadings: Host, varimax: Host) -> tuple[Host, bool]:
    """T, and whether it has settled. The criterion has local minima, so several starts compete."""
    count = len(varimax)
    if count == 1:
        return varimax, True
    # Starts that follow the loadings' signs give the same result after a component is flipped.
    signs = peak_signs(loadings)[:, None]
    random = np.linalg.qr(np.random.default_rng(0).normal(size=(_RANDOM_STARTS, count, count)))[0]
    starts = (varimax, np.eye(count), *(signs * random))
    ends = [_descend(loadings, start, _ROUGH)[0] for start in starts]
    least = min(end.criterion for end in ends)
    # Among equal minima the first wins, and not the one that rounding favours.
    best = next(end for end in ends if end.criterion <= least * (1 + _ROUGH))
    best, is_settled = _descend(loadings, best.turn, _SETTLED)
    return best.turn, is_settled


def peak_signs(loadings: Host) -> Host:
    """The sign of the largest loading of each component."""
    return np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])])


def _descend(loadings: Host, start: Host, tolerance: float) -> tuple[_Position, bool]:
    """L-BFGS, with each step taken relative to the current T.

    SciPy's needs fixed coordinates, and stops once the criterion's changes are lost in rounding,
    with half the digits. The slopes still show the way, so a tie counts as progress.
    """
    here = _position(loadings, start)
    history: deque[tuple[Host, Host]] = deque(maxlen=_REMEMBERED)
    for _ in range(_STEPS):
        if np.abs(here.slopes / here.curvatures).max() < tolerance:
            return here, True
        step = _step(here, history)
        # A longer step could make two components the same.
        step *= min(1.0, 0.5 / np.linalg.norm(step))
        ceiling = here.criterion * (1 + _TIED)
        while (there := _position(loadings, here.turn + here.turn @ step)).criterion > ceiling:
            step /= 2
            if np.abs(step).max() < _SETTLED / 1000:
                return here, False
        if np.vdot(step, change := there.slopes - here.slopes) > 0:
            history.append((step, change))
        else:
            history.clear()
        here = there
    return here, False


def _step(here: _Position, history: deque[tuple[Host, Host]]) -> Host:
    """Newton's step by the curvatures, corrected by how the slopes changed over the last steps."""
    way, weights = -here.slopes, []
    for step, change in reversed(history):
        weights.append(np.vdot(step, way) / np.vdot(step, change))
        way -= weights[-1] * change
    way /= here.curvatures
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        way += (weight - np.vdot(change, way) / np.vdot(step, change)) * step
    return way


def _position(loadings: Host, turn: Host) -> _Position:
    back = np.linalg.inv(turn)
    deviations = np.linalg.norm(back, axis=1)
    turn, back = turn * deviations, back / deviations[:, None]
    pattern = loadings @ turn
    squares = pattern * pattern
    # Sum the other entries directly. Subtracting from the row's total would lose digits where one
    # loading dominates.
    others = squares @ (1 - np.eye(len(turn)))
    products = pattern.T @ (pattern * others)
    own = products.diagonal()[:, None]
    slopes = products - own * (back @ back.T)
    curvatures = own + squares.T @ others
    # No column is added to itself.
    np.fill_diagonal(slopes, 0)
    np.fill_diagonal(curvatures, 1)
    return _Position(turn, float(own.sum()), slopes, curvatures)
