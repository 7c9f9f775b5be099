"""The fixed point of a map that lowers a cost, by Anderson's acceleration."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from longaxis.dtypes import Host

HISTORY = 10
_MOST_STEPS = 1000
_PATIENCE = 30
"""It stops after this many steps with no fall in the cost or the error: only rounding is left."""
_RECENT = _AHEAD = 4


class Iterate[T](NamedTuple):
    image: Host
    cost: float
    """The cost at the point that was mapped, not at its image."""
    slack: float
    """How far rounding alone can move that cost."""
    change: float
    """The distance from the point to its image, in the units of the tolerance."""
    result: T


def settle[T](
    step: Callable[[Host], Iterate[T]],
    point: Host,
    tol: float,
    rough: Callable[[Host], Host] | None = None,
) -> tuple[T, float, int]:
    """The last result, an estimate of its distance from the fixed point, and the steps taken.

    `rough` is a cheap map with about the same slope. It looks ahead, and never decides the result.
    """
    images: list[Host] = []
    residuals: list[Host] = []
    reaches: list[float] = []
    last: Iterate[T] | None = None
    error = least = math.inf
    count = progressed = 0
    while count < _MOST_STEPS and count - progressed < _PATIENCE:
        taken, count = step(point), count + 1
        if last and point is not last.image and not taken.cost <= last.cost + last.slack:
            # The extrapolation raised the cost, so go back to the plain step, which cannot.
            point = last.image
            if rough is not None:
                # The look-ahead may have misled, and the history is that of another map.
                images, residuals, rough = [], [], None
            continue
        image, length = taken.image, _length(taken.image - point)
        if rough is not None and taken.change > tol:
            bias = taken.image - rough(point)
            for _ in range(_AHEAD):
                image = rough(image) + bias
        images, residuals = [*images[-HISTORY:], image], [*residuals[-HISTORY:], image - point]
        point = _extrapolated(images, residuals)
        # A slow map is many steps from its fixed point. How far the recent extrapolations reached,
        # as a multiple of the step, estimates how many.
        reaches.append(_length(point - taken.image) / (length or 1.0))
        error = taken.change * max(1.0, 2 * max(reaches[-_RECENT:]))
        if last is None or error < least or taken.cost < last.cost - last.slack:
            least, progressed = min(error, least), count
        last = taken
        if error <= (tol if len(images) > 2 else tol / 1000):
            break
    assert last is not None
    return last.result, error, count


def _extrapolated(images: list[Host], residuals: list[Host]) -> Host:
    """The mixture of the images whose residuals come nearest to cancelling."""
    if len(images) == 1:
        return images[0]
    changes = np.diff(residuals, axis=0)
    lengths = np.sqrt(np.einsum("ij,ij->i", changes, changes))
    changes /= np.where(lengths > 0, lengths, 1.0)[:, None]
    # einsum avoids BLAS, whose idle threads would keep spinning during the next pass.
    gram = np.einsum("ij,kj->ik", changes, changes)
    mixture = np.linalg.lstsq(gram, np.einsum("ij,j->i", changes, residuals[-1]), 1e-12)[0]
    mixture /= np.where(lengths > 0, lengths, 1.0)
    return images[-1] - np.einsum("i,ij->j", mixture, np.diff(images, axis=0))


def _length(vector: Host) -> float:
    return math.sqrt(np.einsum("i,i->", vector, vector))
