"""Choosing the number of components by the likelihood of held-out rows.

A held-out row always lies nearer to a larger subspace, so its distance cannot choose. Its
likelihood under probabilistic PCA can: a component that is only noise promises more variance along
its axis than new rows have, and leaves too little for the other directions.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longaxis.accuracy import DEFAULT_TOL, Goal
from longaxis.backends.host import host_backend
from longaxis.dtypes import EPS64, F32, TINY, Host
from longaxis.fit import engine, streams
from longaxis.matrix.folds import RESOLVED, FoldedMatrix, Folds, wide_folds
from longaxis.matrix.survey import Data
from longaxis.matrix.weights import Weights
from longaxis.model.fitted import Settings
from longaxis.model.record import Model
from longaxis.tables.table import Table

_FOLDS, _FEWEST_ROWS = 10, 4
_COPIES = 5
"""How many square matrices are held for each fold at the peak."""


class _Split(NamedTuple):
    """The fit of all the folds but one, and that fold's distances from it."""

    variances: Host
    rank: int
    """How many of the variances it takes to hold all that stand above the rounding."""
    floor: float
    """The variance that rounding alone gives a direction."""
    held_out: Host
    """The fold's sum of squares along each axis."""
    weight: float
    """Of the fold."""
    freedom: float
    """The effective number of the fitted rows, less one for their mean."""


def fit(table: Table, weights: Weights, settings: Settings) -> Model:
    goal = engine.set_goal(settings, weights.totals, table.layout, table.stored.output)
    labels = deal(weights, settings.seed)
    data = Data(table, weights, settings.center, settings.scale, settings.column_weight)
    matrix = engine.open_matrix(data, goal)
    table.runner.require(
        8.0 * _COPIES * (2 if matrix.axis else _FOLDS) * matrix.size**2,
        f"n_components='cv', which keeps square matrices of size {matrix.size:,},",
        "Give n_components as a count or a share.",
    )
    if matrix.axis:
        folds = wide_folds(matrix, labels, goal)
    else:
        folds = _tall_folds(data, labels, goal, settings)
    curve = _curve(folds, labels, data, goal)
    chosen = settings._replace(n_components=int(curve.argmax()) + 1)
    lead = f"Cross-validation in {len(folds.reduced)} folds chose the number of components. "
    if folds.digest is not None and settings.solver == "auto":
        stream = streams.begun(table, weights, settings.center, folds.digest)
        model = streams.solve(stream, table.layout, chosen, lead + "On the folds' digest, ")
        report = replace(model.report, passes=folds.passes)
    else:
        model = engine.fit(table, weights, chosen)[0]
        passes, reason = folds.passes + model.report.passes, lead + model.report.reason
        report = replace(model.report, passes=passes, reason=reason)
    return model._replace(report=replace(report, cross_validation=tuple(curve.tolist())))


def deal(weights: Weights, seed: int) -> Host:
    """Each row's fold, at random, since rows are often sorted. Those of weight 0 take no turn."""
    rows = weights.totals.weighted_rows
    if rows < _FEWEST_ROWS:
        raise engine.TooFewRowsError(
            f"n_components='cv' needs at least {_FEWEST_ROWS} rows with a weight above zero, but "
            f"has {rows} sample(s). Give a count or a share."
        )
    dealt = np.tile(np.arange(_FOLDS, dtype=np.int8), rows // _FOLDS + 1)[:rows]
    np.random.default_rng(seed).shuffle(dealt)
    if weights.roots is None:
        return dealt
    labels = np.zeros(weights.totals.rows, np.int8)
    labels[weights.roots.weights > 0] = dealt
    return labels


def _tall_folds(data: Data, labels: Host, goal: Goal, settings: Settings) -> Folds:
    matrix, passes = FoldedMatrix(data, labels), 0
    if data.weights.totals.weighted_rows > matrix.size:
        folds = matrix.folds(goal, by_qr=False)
        stream = streams.begun(data.table, data.weights, data.center, folds.digest)
        # A loose `tol` must not blur the small variances, on which the likelihood turns.
        strict = settings._replace(tol=min(goal.tol, DEFAULT_TOL[F32]))
        if streams.holds_contract(stream, strict):
            return folds
        passes = folds.passes
    folds = matrix.folds(goal, by_qr=True)
    return folds._replace(passes=passes + folds.passes)


def _curve(folds: Folds, labels: Host, data: Data, goal: Goal) -> Host:
    """The mean log-likelihood of a held-out row in the data's units, for 1, 2, ... components."""
    columns, progress, count = folds.columns, data.table.runner.progress, len(folds.reduced)
    varies = columns.squares > 0
    if not varies.any():
        raise ValueError("n_components='cv' needs a column that varies. Give a count.")
    each = data.weights.root_of_each_row() ** 2
    sums = np.array([np.bincount(labels, part) for part in (each > 0, each, each * each)])
    progress.start("cross-validation", count)
    splits = []
    for fold in range(count):
        splits.append(_split(folds, fold, sums, data.center, goal))
        progress.advance(1)

    rank = _split(folds, None, sums, data.center, goal).rank
    dimensions, least = int(varies.sum()), min(split.rank for split in splits)
    if dimensions < 2 * rank and rank < sums[0].sum() - data.center:
        # A few exact dependencies, such as a column of totals, would make the likelihood infinite
        # once every other direction is a component. So they count as no dimensions.
        dimensions = rank
    # Some variance must be left for the noise, unless the data has none.
    most = rank if least == rank < dimensions else least - 1
    curve = sum(_likelihoods(split, max(most, 1), dimensions) for split in splits) / data.weight
    unit = columns.magnitude * math.sqrt(columns.divisor / columns.weight_unit)
    log_scales = 0.0 if columns.scale is None else np.log(columns.scale[varies]).sum()
    return np.asarray(curve - dimensions * math.log(unit) - log_scales)


def _split(folds: Folds, fold: int | None, sums: Host, center: bool, goal: Goal) -> _Split:
    """`sums` has each fold's rows, weights and squared weights. With None, no fold is held out."""
    backend, others = host_backend(), [i for i in range(len(folds.reduced)) if i != fold]
    count, weight, squared = sums[:, others].sum(axis=1)
    fitted = np.concatenate([folds.reduced[i] for i in others])
    held = fitted[:0] if fold is None else folds.reduced[fold]
    mean = fitted[:, 0] @ fitted[:, 1:] / weight * center
    rows, held = (part[:, 1:] - part[:, :1] * mean for part in (fitted, held))

    size = rows.shape[1]
    rank = min(size, int(count) - center)
    squares, axes = backend.eigh(backend.cross(rows, rows))
    if not squares[rank - 1] > RESOLVED * squares[0]:
        triangle = np.asarray(backend.triangle(rows))
        _, values, axes = backend.svd(np.pad(triangle, ((0, size - len(triangle)), (0, 0))))
        squares = values**2
    axes = np.asarray(axes)
    squares = np.where(np.arange(size) < rank, squares, 0.0)
    levels = folds.noise @ np.square(axes) + goal.floor64**2 * folds.columns.total + TINY
    above = np.flatnonzero(squares > levels)
    rank = int(above[-1]) + 1 if len(above) else 0
    # Repeats of a row stay in its fold, so all weights act as sampling weights.
    divisor = weight * max(1 - squared / weight / weight, EPS64)
    return _Split(
        squares / divisor,
        rank,
        float(levels[rank:].mean() if rank < size else levels.min()) / divisor,
        np.square(np.asarray(backend.matmul(held, axes))).sum(axis=0),
        0.0 if fold is None else sums[1, fold],
        weight / squared * weight - center,
    )


def _likelihoods(split: _Split, most: int, dimensions: int) -> Host:
    """Of the fold's rows together, for 1 to `most` components."""
    counts, held_out, unseen = np.arange(1, most + 1), split.held_out, 0.0
    if 0 < split.rank < dimensions < min(2 * split.rank, split.freedom):
        # A direction that varies only in this fold, as a flag for one row does, says nothing about
        # the count. That one row would outweigh all the others, so it gets a typical variance.
        typical = split.variances[: split.rank].mean()
        unseen = (dimensions - split.rank) * math.log(2 * math.pi * typical)
        dimensions, held_out = split.rank, held_out[: split.rank]

    def tails(values: Host) -> Host:
        # From the small end, so that nothing cancels.
        return np.append(np.cumsum(values[::-1])[::-1], 0.0)[counts]

    left_out = np.maximum(dimensions - counts, 0)
    # Over all the directions that are left out. Wide rows span few of them, and a mean over those
    # alone would be too large, so that every further component would seem to help.
    noise = tails(split.variances) / np.maximum(left_out, 1)
    # Each component also takes one row's worth of the noise with it.
    noise *= split.freedom / np.maximum(split.freedom - counts, 1)
    noise = np.maximum(noise, split.floor)
    kept = np.maximum(split.variances[:most], split.floor)
    log_volumes = np.cumsum(np.log(kept)) + left_out * np.log(noise)
    distances = np.cumsum(held_out[:most] / kept) + tails(held_out) / noise
    return -0.5 * (
        split.weight * (log_volumes + dimensions * math.log(2 * math.pi) + unseen) + distances
    )
