"""Turning loadings towards simple structure: varimax (Kaiser, 1958), quartimax (Neuhaus and
Wrigley, 1954), promax (Hendrickson and White, 1964) and oblimin.

Loadings L are d x k here. A rotation is the k x k matrix T that gives the pattern LT.
"""

from __future__ import annotations

from itertools import combinations
from typing import Literal

import numpy as np

from longaxis.dtypes import F64, Host
from longaxis.errors import warn_inaccurate
from longaxis.model.oblimin import oblimin, peak_signs
from longaxis.model.record import Model

type RotationMethod = Literal["varimax", "quartimax", "promax", "oblimin"]
OBLIQUE = ("promax", "oblimin")
"""The methods that let the scores correlate."""

_POWER = 4
_SETTLED = 1e-12
_ROUNDS, _STEPS = 100, 200


def rotation(
    model: Model, method: RotationMethod, *, normalize: bool, normalize_target: bool
) -> Host:
    """T, in the order of falling sums of squares, and with each largest loading positive."""
    map, count = model.map, model.n_components
    if not count or not map.counted.all():
        raise ValueError(
            f"A rotation needs components above the noise, and {map.counted.sum()} of this "
            f"model's {count} are. Keep only those, with truncate(pca.rank_)."
        )
    # Constant columns are left out, since their loadings are 0 and cannot be normalised.
    loadings = map.exact_axes.T[map.spreads > 0].astype(F64) * (
        map.deviations / map.deviations.max()
    )
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    # Nor is a column normalised if the components miss it, since its loadings are only rounding.
    is_loaded = lengths * map.deviations.max() > 1e-12 * map.spreads[map.spreads > 0, None]
    normalised = np.divide(loadings, lengths, out=np.zeros_like(loadings), where=is_loaded)
    judged = normalised if normalize else loadings
    turn, is_settled = _orthomax(judged, centred=method != "quartimax")
    if method == "promax":
        turn = turn @ _promax((normalised if normalize_target else loadings) @ turn)
    elif method == "oblimin":
        turn, is_settled = oblimin(judged, turn)
    if not is_settled:
        warn_inaccurate(
            "The rotation has not settled, so its loadings may not be the simplest ones. "
            "Rotate fewer components, or fit with scale=True if the columns' units differ."
        )
    pattern = loadings @ turn
    signs = peak_signs(pattern)
    return (turn * signs)[:, np.argsort(-np.square(pattern).sum(axis=0), kind="stable")]


def _orthomax(loadings: Host, *, centred: bool) -> tuple[Host, bool]:
    """The orthogonal T that spreads the squared loadings most, and whether it has settled.

    varimax takes their spread about each component's mean, and quartimax about zero.

    Steps of all the columns at once are fast, but can stall at a saddle or swing about the top.
    A sweep over the pairs does neither, so it has the last word.
    """
    turn = np.eye(loadings.shape[1])
    for _ in range(_ROUNDS):
        for _ in range(_STEPS):
            turned = loadings @ turn
            squares = turned * turned
            squares -= centred * squares.mean(axis=0)
            left, _, right = np.linalg.svd(loadings.T @ (turned * squares))
            turn, before = left @ right, turn
            if np.abs(turn - before).max() < _SETTLED / 10:
                break
        turn, largest_angle = _sweep(loadings, turn, centred)
        if largest_angle < _SETTLED:
            return turn, True
    return turn, False


def _sweep(loadings: Host, turn: Host, centred: bool) -> tuple[Host, float]:
    """Turns each pair of columns to its best angle, treating the pair as one complex column."""
    count, largest = len(loadings), 0.0
    columns = np.concatenate([loadings @ turn, turn]).T.copy()
    for first, second in combinations(range(len(turn)), 2):
        pair = columns[first] + 1j * columns[second]
        squares = pair[:count] ** 2
        slope = squares @ squares - centred * squares.sum() ** 2 / count
        # Skip a pair that has nothing to gain, or rounding would choose its angle.
        if abs(slope.imag) - min(slope.real, 0) > 1e-13 * np.vdot(squares, squares).real:
            angle = float(np.angle(slope)) / 4
            pair *= np.exp(-1j * angle)
            columns[first], columns[second] = pair.real, pair.imag
            largest = max(largest, abs(angle))
    return columns[:, count:].T, largest


def _promax(loadings: Host) -> Host:
    """The least-squares map to the loadings' own powers, scaled for scores of unit variance."""
    relative = loadings / np.abs(loadings).max(axis=0)
    turn = np.linalg.lstsq(loadings, relative * np.abs(relative) ** (_POWER - 1))[0]
    turn /= np.linalg.norm(turn, axis=0)
    if np.linalg.cond(turn) > 1e12:
        raise ValueError("promax makes two components the same. Rotate fewer, or use varimax.")
    return turn * np.linalg.norm(np.linalg.inv(turn), axis=1)
