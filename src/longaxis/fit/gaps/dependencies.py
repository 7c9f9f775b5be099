"""Exact linear dependencies among columns, such as a total or a full set of dummies.

A prior would blur them into small components that are not there. A blurred fit only suggests where
to look: a dependency counts if it holds, to rounding, in every row that has all of its columns.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from longaxis.accuracy import GRAM_ROUNDING
from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import to_host
from longaxis.dtypes import EPS64, Host, Parts
from longaxis.fit.gaps.observed import Observed
from longaxis.runners.job import Pass

type Measure = Callable[[list[Host]], list[tuple[Host, Host] | None]]
"""Gives each set of columns the mean and covariance of the rows that have no gap in it, or None if
there are too few such rows."""

_CUTS = (1e-5, 3e-3, 0.03, 0.15)
"""Thresholds below which a coefficient of a suspected dependency counts as 0. Keeping a spurious
column leaves fewer rows to test on, and dropping a true one hides the dependency, so several
thresholds are tried."""
_INDEPENDENT = 1e-4
_ROUNDS = 4
_MOST_ROUNDING = 1e-3
"""The cap on a column's rounding variance. Without it, a coarsely stored column could pass for a
dependency, and would lose its real variance."""


class Dependencies(NamedTuple):
    """In standard units, bound ᵀ (y − anchor) = 0 for every row y."""

    bound: Host
    """Orthonormal columns that span the directions in which the rows do not vary."""
    anchor: Host

    @classmethod
    def none(cls, width: int) -> Dependencies:
        return cls(np.zeros((width, 0)), np.zeros(width))

    @property
    def rank(self) -> int:
        return self.bound.shape[1]

    def free(self) -> Host:
        """An orthonormal basis of all other directions."""
        return np.linalg.qr(self.bound, mode="complete")[0][:, self.rank :]


def rounding_of(mean: Host, deviation: Host, stored_eps: float | Host) -> Host:
    """The variance that rounding alone gives each column, in standard units."""
    stored = stored_eps**2 * (1 + (mean / deviation) ** 2)
    return np.minimum(stored, _MOST_ROUNDING) + GRAM_ROUNDING * EPS64


def find(suspects: Host, measure: Measure, rounding: Host) -> Dependencies:
    """Finds the exact dependencies near the span of `suspects`, whose columns are orthonormal."""
    width, rough = len(suspects), _sparse_basis(suspects.T)
    # Test all the suspects' columns together first. A direction whose variance is merely small can
    # mix with true dependencies, so that no single row of `rough` shows them.
    together = np.flatnonzero((np.abs(rough) > _CUTS[0]).any(axis=0))
    found = _sparse_basis(_holding([together], measure, rounding)[0])
    tried = {together.tobytes()}
    for cut in _CUTS:
        if len(found) >= len(rough):
            break
        sets = [each for each in _column_sets(rough, cut) if each.tobytes() not in tried]
        tried.update(each.tobytes() for each in sets)
        found = _sparse_basis(np.vstack([found, _holding(sets, measure, rounding)[0]]))
    # Test each dependency again on its own columns alone, which more rows have in full.
    for _ in range(_ROUNDS):
        sets = _column_sets(found, _CUTS[0])
        held, levels = _holding(sets, measure, rounding)
        found, before = _sparse_basis(held), found
        if len(found) == len(before) > 0:
            bound = np.linalg.qr(found.T)[0]
            return Dependencies(bound, np.linalg.lstsq(held, levels, _INDEPENDENT)[0])
    return Dependencies.none(width)


def enough_rows(columns: Any) -> Any:
    """How many rows it takes to test so many columns. Fewer could fit a dependency by chance."""
    return np.maximum(columns + 2, 1.25 * columns)


def in_table(observed: Observed, sets: list[Host]) -> list[tuple[Host, Host] | None]:
    """A `Measure` that reads the table: one pass counts the rows, and one sums their products."""
    table, members = observed.table, np.zeros((len(observed.mean), len(sets)))
    for place, columns in enumerate(sets):
        members[columns, place] = 1.0
    centring = Centring(observed.mean, up=1 / observed.deviation, roots=observed.weights.roots)
    job = Pass(_count_rows, centring=centring, operands=(members,), form="dense", label="checking")
    counts = to_host(table.fold(job._replace(vectors=len(sets)))[0])
    chosen = np.flatnonzero(counts >= enough_rows(members.sum(axis=0))).tolist()
    measured: list[tuple[Host, Host] | None] = [None] * len(sets)
    if chosen:
        task = partial(_scatters, sets=[sets[place] for place in chosen])
        scatters = table.fold(job._replace(task=task, operands=()))
        for place, scatter in zip(chosen, map(to_host, scatters), strict=True):
            mean = scatter[0, 1:] / scatter[0, 0] * observed.center
            measured[place] = mean, scatter[1:, 1:] / scatter[0, 0] - np.outer(mean, mean)
    return measured


def _holding(sets: list[Host], measure: Measure, rounding: Host) -> tuple[Host, Host]:
    """The combinations of each set's columns that are constant, as rows, and their constants."""
    rows, levels = [np.zeros((0, len(rounding)))], [np.zeros(0)]
    for columns, measured in zip(sets, measure(sets) if sets else [], strict=True):
        if measured is not None:
            values, vectors = np.linalg.eigh(measured[1])
            noise = rounding[columns] @ vectors**2 + len(columns) * EPS64 * values[-1]
            constant = vectors[:, values <= noise].T
            rows.append(np.zeros((len(constant), len(rounding))))
            rows[-1][:, columns] = constant
            levels.append(constant @ measured[0])
    return np.vstack(rows), np.concatenate(levels)


def _sparse_basis(rows: Host) -> Host:
    """A basis of their span in reduced echelon form, so that each row involves few columns."""
    if not len(rows):
        return rows
    _, values, span = np.linalg.svd(rows, full_matrices=False)
    span = span[values > _INDEPENDENT]
    pivots = scipy.linalg.qr(span, mode="r", pivoting=True)[1][: len(span)]
    return np.linalg.solve(span[:, pivots], span)


def _column_sets(rows: Host, cut: float) -> list[Host]:
    return [np.flatnonzero(each) for each in np.unique(np.abs(rows) > cut, axis=0)]


def _count_rows(block: Block, members: Any) -> Parts:
    backend, xp = block.backend, block.backend.xp
    missing: Any = backend.matmul(xp.astype(xp.isnan(block.dense()), xp.float64), members)
    return (xp.astype(block.row_roots() > 0, xp.float64) @ xp.astype(missing == 0, xp.float64),)


def _scatters(block: Block, sets: list[Host]) -> Parts:
    """The Gram matrix of each set of columns, over the rows that have no gap in it. An added first
    column of the weights' roots makes it hold the total weight and the column sums too."""
    backend, xp, rows, found = block.backend, block.backend.xp, block.dense(), []
    for columns in sets:
        part = xp.take(rows, backend.asarray(columns), axis=1)
        part = xp.concat([block.row_roots()[:, None], part], axis=1)
        part = xp.where(xp.isnan(xp.sum(part, axis=1, keepdims=True)), 0.0, part)
        found.append(backend.cross(part, part))
    return tuple(found)
