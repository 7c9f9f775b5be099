"""Looking for directions in which a minority of the rows stands apart from the others.

The points are whitened throughout. So the direction that best tells a group from the rest is that
of the group's mean, and the variance between the two is a share of 1.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from longaxis.backends.host import host_backend
from longaxis.dtypes import F64, TINY, Host

_STARTS, _NEWTON_STEPS, _TURNS = 24, 8, 2
_CLIP = 3.0
_CHANCE = 0.05
_VALLEY = 0.6
"""A clear split has under this many rows, per row of the minority, in the middle third between the
two means. A skewed tail has over 1, and two normal groups four deviations apart about 0.4."""
_LEAST_SHARE = 0.02


class Splits(NamedTuple):
    """Along each of some directions, the best cut of the rows into a minority and the others."""

    directions: Host
    """One direction in each row, of length 1."""
    cuts: Host
    """The position of the cut along each direction. The minority lies above it."""
    sizes: Host
    """The number of rows in each minority."""
    between: Host
    """The variance that lies between the two groups."""


def promising(points: Host) -> Host:
    """Directions in which outliers are likely to stand out, as rows of length 1."""
    starts = _starts(points)
    turned = _least_normal(points, starts)
    return np.concatenate([starts, turned, _best_cuts(points, turned).directions])


def along(directions: Host, points: Host) -> Host:
    """A row of the points' positions for each direction."""
    return product(directions, points.T)


def product(left: Host, right: Host) -> Any:
    """A matrix product that avoids BLAS, whose threads take longer to wake than it takes to run."""
    return host_backend().matmul(left, right)


def clear_splits(points: Host) -> Splits:
    """The splits that neither chance nor a skewed tail explains, with the clearest first."""
    starts, (count, width) = _starts(points), points.shape
    found = _best_cuts(points, np.concatenate([starts, _least_normal(points, starts)]))
    # For a given cut of normal rows, `between` follows Beta(a, b). `chance` is the logarithm of
    # Chernoff's bound on its tail, times the number of ways to choose so many rows.
    a, b = width / 2, (count - width - 1) / 2
    sizes, mean = found.sizes, a / (a + b)
    between = np.clip(found.between, mean, 1 - 1e-12)
    tail = a * np.log(between / mean) + b * np.log((1 - between) / (1 - mean))
    chance = tail - math.log(count + 1) - special.betaln(count - sizes + 1, sizes + 1)

    high = np.sqrt(between * (count - sizes) / sizes)[:, None]
    low = -high * (sizes / (count - sizes))[:, None]
    in_valley = np.abs(along(found.directions, points) - (high + low) / 2) < (high - low) / 6
    is_clear = (chance < math.log(_CHANCE / count)) & (sizes > _LEAST_SHARE * count)
    is_clear &= np.count_nonzero(in_valley, axis=1) < _VALLEY * sizes
    order = np.flatnonzero(is_clear)[np.argsort(chance[is_clear], kind="stable")]
    return Splits(*(part[order] for part in found))


def _starts(points: Host) -> Host:
    """The axes, and the directions of some rows, evenly from the farthest to the nearest."""
    lengths = np.linalg.norm(points, axis=1)
    ranks = np.linspace(len(points) - 1, 0, min(_STARTS, len(points))).astype(np.intp)
    rows = points[np.argsort(lengths)[ranks]]
    return _of_length_one(np.concatenate([np.eye(points.shape[1]), rows]))


def _least_normal(points: Host, starts: Host) -> Host:
    """Each start turned towards skewness, and each towards a sharp peak, by FastICA's steps.

    A quarter of the rows cannot lie far out without causing one or the other.
    """
    skewed = peaked = starts
    for _ in range(_NEWTON_STEPS):
        skewed = _of_length_one(product(_near(skewed, points) ** 2, points))
        positions = along(peaked, points)
        bells = np.exp(positions**2 / -2)
        pulls = positions * bells
        slopes = bells.sum(axis=1) - np.vecdot(positions, pulls)
        peaked = _of_length_one(product(pulls, points) - slopes[:, None] * peaked)
    directions = np.concatenate([skewed, peaked])
    # Flip each direction so that its longer tail is on the positive side.
    near = _near(directions, points)
    return directions * np.copysign(1.0, np.vecdot(near, near * near))[:, None]


def _near(directions: Host, points: Host) -> Host:
    """The points' positions, clipped so that a few stray rows do not attract every direction."""
    return np.clip(along(directions, points), -_CLIP, _CLIP)


def _best_cuts(points: Host, directions: Host) -> Splits:
    """Cut along each direction, turn it towards the minority, and repeat."""
    found = _cut(points, directions)
    for _ in range(_TURNS):
        is_minority = along(found.directions, points) > found.cuts[:, None]
        found = _cut(points, _of_length_one(product(is_minority.astype(F64), points)))
    return found


def _cut(points: Host, directions: Host) -> Splits:
    """Cuts each direction where two normal groups with one covariance are the most likely."""
    count, each = len(points), np.arange(len(directions))
    sizes = np.arange(1, count // 2 + 1)
    falling = np.sort(along(directions, points), axis=1)[:, ::-1]
    between = np.cumsum(falling[:, : len(sizes)], axis=1) ** 2 / (sizes * (count - sizes))
    entropy = special.entr(sizes / count) + special.entr(1 - sizes / count)
    best = np.argmin((1 - between) * np.exp(2 * entropy), axis=1)
    cuts = (falling[each, best] + falling[each, best + 1]) / 2
    return Splits(directions, cuts, sizes[best], between[each, best])


def _of_length_one(vectors: Host) -> Host:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), TINY)
