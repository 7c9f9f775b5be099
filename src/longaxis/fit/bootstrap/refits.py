"""The PCA of each resample.

For rows in memory, one product of the draws with the groups' sums gives all the covariances. Wide,
scaled rows need a small Gram matrix for each resample. The engine fits any others, as a weighting
of the table.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from longaxis.backends.base import Backend
from longaxis.backends.stack import leading_pairs
from longaxis.dtypes import F64, TINY, Host
from longaxis.fit import fitting
from longaxis.fit.bootstrap.groups import Groups
from longaxis.model.fitted import Settings
from longaxis.model.record import Model
from longaxis.runners.job import Output, Pass
from longaxis.tables.table import Request, Table, copy_block

_MOST_GROUPS, _FEWEST_GROUPS = 1000, 200
"""Even the fewest groups estimate a standard error to within about 5%."""
_SUM_CELLS, _BATCH_CELLS = 2**26, 2**21
_LARGEST_SIDE = 1024
"""Past this, iterating for a few components is cheaper than an eigendecomposition."""
_BATCH = 125
_FEW_COLUMNS = 64
_BATCHED_SIDE = 40
"""Below this size, one batched `eigh` is faster than finding a few vectors for each matrix."""
_CONSTANT = 1e-12
"""A variance below this share of the mean square is the rounding of a constant column."""
_WORST_CONDITION = 1e5
"""Up to this σ₁ / σₖ, a covariance keeps five digits of every variance."""


class Refits(NamedTuple):
    """The fits of a batch of resamples. The first axis of each array counts the resamples."""

    deviations: Host
    axes: Host
    """(resamples, components, coordinates)."""


class Refitting(NamedTuple):
    batches: Iterator[Refits]
    columns: Host
    """The columns of the table that the axes have entries for."""
    basis: Host | None = None
    """Orthonormal columns, if the axes are given by their coordinates in these."""


def group_count(shape: tuple[int, int]) -> int:
    """The count depends on the shape alone, so that every route draws the same resamples."""
    if min(shape) > _LARGEST_SIDE:
        return _MOST_GROUPS
    return int(np.clip(_SUM_CELLS // min(shape) ** 2, _FEWEST_GROUPS, _MOST_GROUPS))


def refit(
    table: Table, groups: Groups, counts: Host, model: Model, settings: Settings, least: float
) -> Refitting:
    """`model` is a fit of the table, and `least` is the smallest deviation that matters."""
    (length, width), columns = table.shape, np.flatnonzero(model.map.spreads)
    # Wide rows can be reduced to a basis of their span, except with scale=True: each resample then
    # scales the columns anew, which takes its rows out of that span.
    is_wide, size = len(columns) > length, min(len(columns), length)
    by_sums = not is_wide or settings.scale is not True
    cells = 4 * length * width + by_sums * (len(groups.starts) + 4 * _BATCH) * size**2
    is_tame = model.map.deviations[0] <= _WORST_CONDITION * least and not settings.imputes
    if not is_tame or size > _LARGEST_SIDE or 8 * cells > table.runner.spare:
        return Refitting(_by_engine(table, groups, counts, settings), np.arange(width))
    rows, basis = _standard_rows(table, model, columns, groups), None
    request = Request(table.runner.resources._replace(device="cpu"))
    runner = request.runner((len(counts), size * size))
    spreads = model.map.spreads[columns] / model.total_deviation
    assert isinstance(settings.n_components, int)
    routes = _InMemory(runner.backend, groups, settings, min(settings.n_components, size), spreads)
    fit: Callable[[Host], tuple[Host, Host]] = partial(routes.by_rows, rows)
    if by_sums:
        if is_wide:
            basis, factor = np.linalg.qr(rows.T)
            rows = np.ascontiguousarray(factor.T)
        fit = partial(routes.by_sums, _group_sums(rows, groups), size)

    def batches() -> Iterator[Refits]:
        step = int(np.clip(_BATCH_CELLS // size**2, 32, _BATCH)) if by_sums else 8
        shares = [counts[start : start + step] for start in range(0, len(counts), step)]
        workers = runner.sharers(8 * len(shares), 100.0 * len(counts) * size**3)
        for first in range(0, len(shares), workers):
            for variances, axes in runner.spread(fit, shares[first : first + workers]):
                yield Refits(np.sqrt(np.maximum(variances, 0.0)) * model.total_deviation, axes)

    return Refitting(batches(), columns, basis)


def _by_engine(table: Table, groups: Groups, counts: Host, settings: Settings) -> Iterator[Refits]:
    wanted = settings.n_components
    assert isinstance(wanted, int)
    if settings.imputes and table.shape[1] <= _FEW_COLUMNS:
        # A resample that has no entry of some column has fewer components to give.
        settings = settings._replace(n_components=None)
    for drawn in counts:
        try:
            model = fitting.fit_table(table, groups.row_weights(drawn), settings)[0].model
        except ValueError as error:
            error.add_note("This is about a resample, which lacks about a third of the rows of X.")
            raise
        assert model is not None
        deviations, axes = np.zeros(wanted), np.zeros((wanted, table.shape[1]))
        kept = slice(min(wanted, model.n_components))
        deviations[kept], axes[kept] = model.map.deviations[kept], model.map.exact_axes[kept]
        yield Refits(deviations[None], axes[None])


class _InMemory(NamedTuple):
    """Each route gives the variances and the axes of the resamples that `counts` describes."""

    backend: Backend
    groups: Groups
    settings: Settings
    wanted: int
    spreads: Host
    """The deviation that scale=True gives each column."""

    def by_sums(self, group_sums: Host, size: int, counts: Host) -> tuple[Host, Host]:
        upper, places = np.triu_indices(size), np.empty((size, size), np.intp)
        places[upper] = places[upper[::-1]] = size + np.arange(len(upper[0]))
        total, divisor = self.groups.totals(counts)
        # Transposed, since a compiled product copies its second factor.
        sums = np.asarray(self.backend.matmul(group_sums.T, counts.T / divisor)).T.copy()
        matrices = sums.take(places, axis=1)
        if self.settings.center:
            offsets = sums[:, :size] * np.sqrt(divisor / total)[:, None]
            matrices -= offsets[:, :, None] * offsets[:, None, :]
        if self.settings.scale is True:
            gains = self._gains(matrices.diagonal(axis1=1, axis2=2), sums[:, places.diagonal()])
            matrices *= gains[:, :, None] * gains[:, None, :]
        return self._leading(matrices)

    def by_rows(self, rows: Host, counts: Host) -> tuple[Host, Host]:
        variances, axes = [], []
        for drawn in counts:
            weights, (total, divisor) = self.groups.per_row(drawn), self.groups.totals(drawn)
            chosen = np.argsort(-weights)[: max(np.count_nonzero(weights), self.wanted)]
            own, roots = rows[chosen], np.sqrt(weights[chosen] / divisor)
            mean = np.einsum("i,ij->j", weights[chosen] / total, own) * self.settings.center
            own -= mean
            own *= roots[:, None]
            squares = np.einsum("ij,ij->j", own, own)
            own *= self._gains(squares, squares + mean * mean)
            values, left = self._leading(
                np.asarray(self.backend.cross(lines := own.T, lines))[None]
            )
            right = np.asarray(self.backend.matmul(lines, left[0].T)).T
            variances.append(values[0])
            axes.append(right / (np.linalg.norm(right, axis=1, keepdims=True) + TINY))
        return np.array(variances), np.array(axes)

    def _gains(self, variances: Host, mean_squares: Host) -> Host:
        varies = variances > _CONSTANT * mean_squares
        return np.where(varies, self.spreads / np.sqrt(variances), 0.0)

    def _leading(self, matrices: Host) -> tuple[Host, Host]:
        """Eigenvalues in falling order, and their vectors as rows."""
        if matrices.shape[1] < _BATCHED_SIDE:
            values, vectors = np.linalg.eigh(matrices)
            return values[:, ::-1][:, : self.wanted], vectors.mT[:, ::-1][:, : self.wanted]
        values, vectors = leading_pairs(self.backend, matrices, self.wanted)
        return values[:, : self.wanted], vectors


def _group_sums(rows: Host, groups: Groups) -> Host:
    """For each group the weighted sums of its rows, then the upper triangle of their products."""
    size = rows.shape[1]
    upper = np.ravel_multi_index(np.triu_indices(size), (size, size))
    sums = np.empty((len(groups.starts), size + len(upper)))
    ends = [*groups.starts[1:].tolist(), len(groups.members)]
    for out, start, stop in zip(sums, groups.starts.tolist(), ends, strict=True):
        roots = np.sqrt(groups.weights[start:stop])
        own = rows[groups.members[start:stop]] * roots[:, None]
        out[:size], out[size:] = roots @ own, (own.T @ own).take(upper)
    return sums


def _standard_rows(table: Table, model: Model, columns: Host, groups: Groups) -> Host:
    """The rows, centred and scaled as in the model, and divided by its total deviation. Rows of
    weight 0 become zeros, even if they hold NaN."""
    centring, remainder = model.map.centring(table)
    job = Pass(copy_block, centring=centring, form="dense", vectors=table.shape[1], label="reading")
    backend, read = table.computed(table.map(job, Output(table.shape[1], F64)))
    rows = backend.to_host(read).take(columns, axis=1)
    rows -= remainder[columns]
    rows /= model.map.divisors[columns] * model.total_deviation
    if groups.given.roots is not None:
        rows[groups.given.roots.weights == 0] = 0.0
    return rows
