"""Confidence intervals from the fits of resamples.

An interval holds both the percentile interval and its mirror image about the estimate, which is
the basic interval. Each alone covers too rarely, since PCA's errors are biased and skewed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from longaxis.dtypes import Host
from longaxis.fit import fitting
from longaxis.fit.bootstrap import refits
from longaxis.fit.bootstrap.groups import Groups
from longaxis.matrix.weights import Weights
from longaxis.model.fitted import Settings
from longaxis.model.record import Model
from longaxis.runners.progress import Progress
from longaxis.tables.gap_checks import has_gaps
from longaxis.tables.table import Table

_NEIGHBOURS = 2
"""How many more components each resample fits, since they can swap places with the model's last."""
_MOST_MIRRORED = 3.0
"""The mirrored upper bound is at most this many times the fitted deviation. It would otherwise be
infinite where resamples lack a component altogether."""
_SAME_ROWS, _SAME_GAPPY_ROWS = 0.01, 0.1
"""The share by which a column's deviation may differ from the model's before X is refused. With
gaps it is larger, since such a fit varies with its settings."""
_SAME_COMPONENTS = 0.05
"""The same limit for a component's deviation, as a share of the first component's."""
_TIE = 1.001
_SORTED_CELLS = 2**18


class Bounds(NamedTuple):
    """`deviations` and `loadings` hold the low bounds, then the high. `angles` are in radians."""

    deviations: Host
    loadings: Host
    angles: Host


class Resampling(NamedTuple):
    level: float
    resamples: int
    seed: int

    def beyond(self, sides: int) -> int:
        """How many resamples are as far out as a bound, on each of so many sides."""
        return int((self.resamples + 1) * (1 - self.level) / sides + 1e-9)


def bounds(
    table: Table,
    weights: Weights,
    model: Model,
    settings: Settings,
    resampling: Resampling,
    progress: Progress,
) -> Bounds:
    """The confidence bounds of the model's components, with their signs and in their order."""
    map, live = model.map, np.flatnonzero(model.map.counted)
    all_ranks = _ranks(model)
    ranks = all_ranks[live]
    wanted = min(ranks.max(initial=0) + 1 + _NEIGHBOURS, model.dimensions, model.totals.samples)
    settings = settings._replace(
        n_components=int(wanted),
        solver="auto",
        whiten=False,
        imputes=settings.imputes and has_gaps(table),
    )
    fitted = _checked_fit(table, weights, model, all_ranks, settings)
    loadings = map.axes * map.deviations[:, None]
    angles = np.full(model.n_components, np.pi / 2)
    found = Bounds(np.stack([map.deviations] * 2), np.stack([loadings] * 2), angles)
    if not live.size:
        return found

    rng, deviations = np.random.default_rng(resampling.seed), map.deviations[live]
    groups = Groups.dealt(weights, refits.group_count(table.shape), rng, table.runner)
    counts = groups.drawn(resampling.resamples, rng)
    batches, columns, basis = refits.refit(table, groups, counts, fitted, settings, min(deviations))
    axes = map.exact_axes[live][:, columns].astype(float)
    axes = axes if basis is None else axes @ basis
    table.runner.require(
        8.0 * axes.size * len(counts),
        "Keeping the loadings of every resample",
        "Lower n_resamples, or keep fewer components with truncate.",
    )
    drawn_deviations, drawn_loadings, turns = _aligned(batches, axes, ranks, len(counts), progress)

    angles[live] = np.sort(turns, axis=1)[:, -resampling.beyond(1)]
    low, high = _percentiles(drawn_deviations, resampling) / deviations
    mirrored = np.minimum(1 / low, _MOST_MIRRORED)
    ratios = np.stack([np.minimum(low, 1 / high), np.maximum(high, mirrored)])
    found.deviations[:, live] = deviations * ratios
    step = max(1, _SORTED_CELLS // len(counts))
    for row, drawn in zip(live, drawn_loadings, strict=True):
        for start in range(0, len(columns), step):
            span = slice(start, start + step)
            ends = _percentiles(drawn[span] if basis is None else basis[span] @ drawn, resampling)
            reach = np.abs(ends - loadings[row, columns[span]]).max(axis=0)
            found.loadings[:, row, columns[span]] += [-reach, reach]
    if settings.scale is True:
        # These are correlations, times the root of any column weight.
        most = np.maximum(map.spreads, np.abs(loadings))
        np.clip(found.loadings, -most, most, out=found.loadings)
        # The total variance is fixed, and the i-th largest is at most 1 / i of it.
        largest = model.total_deviation / np.sqrt(all_ranks + 1)
        np.minimum(found.deviations, np.maximum(largest, map.deviations), out=found.deviations)
    return found


def _aligned(
    batches: Iterator[refits.Refits], axes: Host, ranks: Host, resamples: int, progress: Progress
) -> tuple[Host, Host, Host]:
    """The deviations, loadings and angles of these components. The last axis counts resamples."""
    loadings = np.empty((*axes.shape, resamples))
    (deviations, angles), done = np.empty((2, len(axes), resamples)), 0
    progress.start("resamples", resamples)
    for batch in batches:
        span = slice(done, done := done + len(batch.axes))
        cosines = axes @ batch.axes.mT
        # Sorting pushes close variances apart, so a variance follows the most similar axis.
        nearest = np.abs(cosines).argmax(axis=2)
        deviations[:, span] = np.take_along_axis(batch.deviations, nearest, axis=1).T
        # Axes go by rank, since matching them would hide that close ones change places.
        own = batch.axes[:, ranks] * np.copysign(1.0, cosines[:, range(len(axes)), ranks, None])
        lengths = batch.deviations[:, ranks]
        loadings[:, :, span] = (own * lengths[:, :, None]).transpose(1, 2, 0)
        # The angle comes from the chord, since a cosine near 1 loses a small angle to rounding.
        turns = 2 * np.arcsin(np.linalg.norm(own - axes, axis=2) / 2)
        angles[:, span] = np.where(lengths > 0, np.minimum(turns, np.pi / 2), np.pi / 2).T
        progress.advance(len(own))
    return deviations, loadings, angles


def _percentiles(drawn: Host, resampling: Resampling) -> Host:
    """The low and the high percentile of each row."""
    beyond = resampling.beyond(2)
    return np.sort(drawn, axis=1)[:, [beyond - 1, -beyond]].T


def _ranks(model: Model) -> Host:
    """The place of each component among all of them. An edit may have dropped or moved some."""
    is_larger = model.tail_shares > _TIE * model.shares[:, None]
    dropped = np.count_nonzero(is_larger & (model.tail_multiplicities == 1), axis=1)
    return np.argsort(np.argsort(-model.shares, kind="stable")) + dropped


def _checked_fit(
    table: Table, weights: Weights, model: Model, ranks: Host, settings: Settings
) -> Model:
    """A fresh fit of the table. Raises unless it has the rows that the model was fitted on."""
    advice = "intervals needs the X and the sample_weight that the model was fitted on."
    given, known = weights.totals, model.totals
    if given.rows != known.rows:
        raise ValueError(f"X has {given.rows:,} rows, but the fit had {known.rows:,}. {advice}")
    fitted = fitting.fit_table(table, weights, settings)[0].model
    assert fitted is not None
    if not np.isclose(fitted.totals.effective_rows, known.effective_rows):
        raise ValueError(f"The weights of the rows are not those of the fit. {advice}")
    seen, expected = fitted.map.column_deviations, model.map.column_deviations
    allowed = (_SAME_GAPPY_ROWS if settings.imputes else _SAME_ROWS) * expected
    if (other := np.flatnonzero((np.abs(seen - expected) > allowed) & (expected > 0))).size:
        first = int(other[0])
        raise ValueError(
            f"Column {table.layout.name(first)} of X has the deviation {seen[first]:.3g}, "
            f"but had {expected[first]:.3g} in the fit. {advice}"
        )
    live = model.map.counted & (ranks < fitted.n_components)
    seen, expected = fitted.map.deviations[ranks[live]], model.map.deviations[live]
    if (
        not settings.imputes
        and (np.abs(seen - expected) > _SAME_COMPONENTS * expected.max(initial=0)).any()
    ):
        raise ValueError(f"The components of X are not those of the fit. {advice}")
    return fitted
