"""The search for outliers: fit, judge the rows by that fit, leave some out, and repeat.

Outliers can only spoil a fit by capturing or tilting its leading axes, and then they stand out
along those axes. So each round judges the rows by their scores in a plain fit of those that are
left. For normal rows the scores behave like a sample of a few normal columns, however wide the
table is, so the same tests serve for every shape.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from longaxis.accuracy import count_for_share
from longaxis.dtypes import F64, Host
from longaxis.fit import engine
from longaxis.fit.gaps.components import decompose
from longaxis.fit.gaps.rows import fit_distribution, survey
from longaxis.fit.robust.bulk import CORE, Judge, Positions
from longaxis.fit.robust.positions import locate
from longaxis.fit.robust.typical import Typical, draw, read_rows
from longaxis.matrix.weights import Weights, read_weights
from longaxis.model import imputation
from longaxis.model.fitted import Settings
from longaxis.model.normal import Normal
from longaxis.model.record import Model
from longaxis.tables.gap_checks import refuse_infinity
from longaxis.tables.table import Table
from longaxis.tables.wrapped import with_means

_SAMPLED_ROWS, _FEWEST_SAMPLED, _SAMPLED_CELLS = 2000, 64, 2**20
_GROSS = 30.0
"""Rows this many times as far from the medians as the core's edge are dropped before any fit."""
_SPARE_AXES, _USUAL_AXES, _MOST_AXES = 4, 20, 64
_ROWS_PER_AXIS = 5
_LARGEST_GROUP = 0.265
"""The largest share of the rows in one cluster of outliers: a quarter, plus sampling error."""
_MOST_ROUNDS = 8
_HARMLESS = 0.1
"""If a round's outliers held less than this of each axis's variance, they were hiding no others."""
_ROUGH = 1e-4


class Outliers(NamedTuple):
    rows: Host
    """The outliers' row numbers, in rising order."""
    weights: Weights
    """The weights of all the rows, with 0 for the outliers."""
    passes: int


class _Search(NamedTuple):
    """What every round starts from."""

    table: Table
    settings: Settings
    has_gaps: bool
    total: float
    """How many rows there were at first."""
    axes: int
    """How many scores a row is judged by."""
    fills: Normal | None
    """The distribution that fills the gaps, once an earlier search has rid it of outliers."""

    def gross_excess(self, counts: Host, typical: Typical, gains: Host) -> Host:
        """Above 1 for rows so far out that a plain fit could lose the digits of the others."""
        table = with_means(self.table, typical.median) if self.has_gaps else self.table
        no_axes = np.zeros((table.shape[1], 0))
        squares = locate(table, typical.median, typical.spread, gains, no_axes).residuals
        squares = np.where(np.isnan(squares), np.inf, squares)
        drawn = squares[draw(counts, _SAMPLED_ROWS, self.settings.seed)]
        return squares / (_GROSS**2 * max(np.quantile(drawn, CORE, method="lower"), 1.0))

    def run_round(
        self, counts: Host, typical: Typical, gains: Host
    ) -> tuple[Host, Positions, Model]:
        """Each row's excess, and the positions and the fit that it follows from."""
        own = Settings(
            self.axes,
            tol=_ROUGH,
            scale=1 / np.where(gains > 0, gains, 1.0),
            seed=self.settings.seed,
            column_weight=None if gains.all() else np.sign(gains),
        )
        table, weights = self.table, read_weights(counts, len(counts))
        if self.has_gaps:
            gappy = fit_distribution(survey(table, weights, own), own)
            model = decompose(gappy, own)
            table = imputation.filled(table, self.fills or gappy.normal)
        else:
            model = engine.fit(table, weights, own)[0]
        model = model.selected(np.flatnonzero(model.map.counted))
        map = model.map
        # Axes in float32 are not orthonormal enough to find a residual by subtracting squares.
        axes = np.linalg.qr(map.exact_axes.T.astype(F64))[0]
        rows = locate(table, map.centre, map.column_deviations, gains, axes)
        if not model.n_components:
            return np.zeros(len(counts)), rows, model
        for part in rows:
            part[counts == 0] = 0.0

        # A change of value in a discrete column, such as a dummy, does not make an outlier, unless
        # it is far larger than all other variation.
        steps = np.minimum(typical.spread * gains, 1.0) * np.minimum(typical.tied, 0.5)
        drawn = draw(counts, _SAMPLED_ROWS, self.settings.seed)
        in_sample = self.total * len(drawn) / counts.sum()
        components = self._components(model)
        judge = Judge(
            rows.of_rows(drawn),
            core=min(math.ceil(CORE * in_sample), len(drawn)),
            largest_group=_LARGEST_GROUP * in_sample,
            components=components,
            floor=(axes.T * steps**2) @ axes + np.diag(model.noise_levels**2),
            least_residual=max(map.deviations[: components + 1][-1], 3 * steps.max(), 1e-6) ** 2,
        )
        return judge.excess(rows, counts), rows, model

    def _components(self, model: Model) -> int:
        wanted = self.settings.n_components
        if isinstance(wanted, float):
            return count_for_share(model.shares, wanted)
        return wanted if isinstance(wanted, int) else model.n_components


def find_outliers(
    table: Table,
    weights: Weights,
    settings: Settings,
    *,
    has_gaps: bool = False,
    fills: Normal | None = None,
) -> Outliers:
    """Runs the whole search. The table must hold only the columns that take part in the fit."""
    length, width = table.shape
    given = weights.of_each_row()
    # A sampling weight says nothing of whether its row is right, so each such row has one vote.
    counts = (given if weights.totals.whole else given > 0).astype(F64)
    total, size = counts.sum(), min(_SAMPLED_ROWS, max(_FEWEST_SAMPLED, _SAMPLED_CELLS // width))
    numbers, axes = draw(counts, size, settings.seed), _axes(settings, total, width)
    table.runner.reserve(
        8.0 * (4 * len(numbers) * width + (2 * axes + 8) * length),
        "robust=True, for a sample of the rows and a few scores of every row,",
        "Raise memory_limit, or fit fewer rows.",
    )
    if has_gaps:
        refuse_infinity(table)
    sample = read_rows(table, numbers)
    typical = Typical.of(sample, table.stored_eps)
    search = _Search(table, settings, has_gaps, total, axes, fills)

    least, passes = math.ceil(CORE * total), 2 + has_gaps
    gross = search.gross_excess(counts, typical, _gains(sample, typical, settings))
    is_out = _worst(gross, counts, total - least)
    for _ in range(_MOST_ROUNDS):
        left = np.where(is_out, 0.0, counts)
        if left.sum() <= least:
            break
        if is_out.any() and (is_left := ~is_out[numbers]).any():
            sample, numbers = sample[is_left], numbers[is_left]
            typical = Typical.of(sample, table.stored_eps)
        if settings.scale is True and size < total and typical.is_rare.any():
            typical, passes = typical.with_all_rows(table, left), passes + 1
        excess, rows, model = search.run_round(left, typical, _gains(sample, typical, settings))
        is_far = _worst(excess, left, left.sum() - least)
        is_out, passes = is_out | is_far, passes + model.report.passes + 1
        held = left[is_far] @ (rows.scores[is_far] / model.map.deviations) ** 2
        if (held < _HARMLESS * left.sum()).all():
            break
    kept = read_weights(np.where(is_out, 0, given), length) if is_out.any() else weights
    if fills or not (has_gaps and is_out.any()):
        return Outliers(np.flatnonzero(is_out).astype(np.int64), kept, passes)
    # The outliers spoilt the first fills, which made good rows look far. So all are judged again.
    gappy = fit_distribution(survey(table, kept, settings), settings)
    found = find_outliers(table, weights, settings, has_gaps=True, fills=gappy.normal)
    return found._replace(passes=passes + found.passes + gappy.passes)


def _axes(settings: Settings, rows: float, width: int) -> int:
    """How many axes to judge by. It adds some to the components, since a cluster that tilts one
    component shows best along the next."""
    wanted = settings.n_components
    axes = min(wanted + _SPARE_AXES, _MOST_AXES) if isinstance(wanted, int) else _USUAL_AXES
    return min(axes, width, max(1, int(rows // _ROWS_PER_AXIS)))


def _worst(excess: Host, counts: Host, room: float) -> Host:
    """Which rows have an excess above 1, or the worst of them if there is no room for all."""
    is_out = (excess > 1) & (counts > 0)
    if counts[is_out].sum() <= room:
        return is_out
    order = np.flatnonzero(is_out)[np.argsort(-excess[is_out])]
    first_to_stay = order[np.searchsorted(np.cumsum(counts[order]), room, side="right")]
    return is_out & (excess > excess[first_to_stay])


def _gains(sample: Host, typical: Typical, settings: Settings) -> Host:
    """The factor for each column that puts the median row at a distance of 1 from the medians.

    Scaling is by spreads, since outliers would shrink themselves by raising a deviation.
    """
    scale, ones = settings.scale, np.ones_like(typical.spread)
    divisors = (typical.spread if scale else ones) if isinstance(scale, bool) else scale
    gains = np.divide(1.0, divisors, out=np.zeros_like(ones), where=divisors > 0)
    gains = gains if settings.column_weight is None else gains * np.sqrt(settings.column_weight)
    # With scale=True, a row one spread from the medians must not count as far, even if most rows of
    # a sparse table are nearer.
    least = (typical.spread * gains).max() if scale is True else 0.0
    return gains / max(_radius(np.abs(sample - typical.median) * gains), least)


def _radius(sizes: Host) -> float:
    """The median length of the rows that are not 0. Gaps count as 0, and no square overflows."""
    sizes = np.fmax(sizes, 0.0)
    largest = sizes.max(axis=1)
    sizes /= largest[:, None]
    lengths = np.sort((np.sqrt(np.vecdot(sizes, sizes)) * largest)[largest > 0])
    return float(lengths[(len(lengths) - 1) // 2]) if len(lengths) else 1.0
