"""Weights and scaling for many small matrices at once: the D of each, by the rules of `PCA`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.stack import Stack
from longaxis.dtypes import Array, Host
from longaxis.matrix.columns import flat_divisors, is_rounding

_SAFE_SQUARES = 1e200
"""A sum of squares within this factor of 1 has lost nothing to underflow."""
_LIGHTEST = 1e-100
"""The engine refuses a matrix whose weights are all below this."""
_LEAST_SHARE = 1e-14


class Standardised(NamedTuple):
    """Each array has a row for each matrix."""

    stack: Stack
    mean: Array
    scale: Host | None
    divisors: Host
    """What turns a squared singular value into a variance."""
    is_left: Host
    """Whether the engine must fit the matrix, or say what is wrong with it."""


def standardised(
    stack: Stack, weights: Any, center: bool, scale: bool | Host, stored_eps: float
) -> Standardised:
    """`weights` has a row for each matrix and lies on the stack's device, or is None."""
    backend, xp, (total, length, _) = stack.backend, stack.backend.xp, stack.array.shape
    if weights is None:
        mean, rows = stack.of(stack.side_by_side(stack.array)).centred(center)
        divisors, is_left = np.full(total, length - 1.0), np.zeros(total, bool)
        weighted = rows
    else:
        weights = stack.side_by_side(weights[:, :, None])
        divisors, is_left = _divisors(stack, weights[:, :, 0])
        mean, rows = stack.centred_by(weights, center)
        weighted = rows * xp.sqrt(weights)
    if scale is False:
        return Standardised(stack.of(weighted), mean, None, divisors, is_left)

    squares, centre = backend.gather(stack.sums(weighted * weighted)[:, 0, :], mean)
    if (is_odd := ~((squares > 1 / _SAFE_SQUARES) & (squares < _SAFE_SQUARES))).any():
        # Squares cannot tell a constant column from a tiny one.
        is_zero = rows == 0 if weights is None else (rows == 0) | (weights == 0)
        is_left |= (is_odd & ~backend.to_host(xp.all(is_zero, axis=1))).any(axis=1)
    deviations = np.sqrt(squares / divisors[:, None])
    found = deviations if scale is True else np.broadcast_to(scale, deviations.shape)
    is_left |= ((found == 0) & (deviations > 0)).any(axis=1)
    found = np.where(found > 0, found, 1.0)
    gains = 1 / found
    if scale is True:
        # As in `Columns`: scaling must not blow a column's rounding up into a component.
        is_flat = is_rounding(deviations, centre, stored_eps) & (squares > 0)
        found[is_flat] = flat_divisors(centre[is_flat])
        gains[is_flat] = 0.0
    scaled = weighted * stack.side_by_side(backend.asarray(gains[:, None, :]))
    return Standardised(stack.of(scaled), mean, found, divisors, is_left)


def _divisors(stack: Stack, weights: Any) -> tuple[Host, Host]:
    """`Totals.divisor` for each matrix, and whether its weights are too few or too light."""
    backend, xp = stack.backend, stack.backend.xp
    parts = (weights, weights * weights, xp.abs(weights - xp.round(weights)))
    sums, squares, fractions = backend.gather(*(xp.sum(part, axis=1) for part in parts))
    divisors = np.where(fractions == 0, sums - 1, sums * (1 - squares / sums / sums))
    # Rounding can leave a lone row a divisor just above 0.
    is_sound = (divisors > _LEAST_SHARE * sums) & (sums >= weights.shape[1] * _LIGHTEST)
    return divisors, ~is_sound
