"""The choice of a distribution for a table's gaps, and its fit."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from longaxis.accuracy import DEFAULT_TOL
from longaxis.dtypes import Host
from longaxis.errors import warn_inaccurate
from longaxis.fit import streams
from longaxis.fit.gaps import factor_model, full_model
from longaxis.fit.gaps.acceleration import HISTORY
from longaxis.fit.gaps.expected import Expected, Settled
from longaxis.fit.gaps.observed import Observed, observe
from longaxis.matrix.weights import Weights
from longaxis.model import density
from longaxis.model.fitted import Fitted, Settings
from longaxis.model.normal import Normal
from longaxis.model.record import Model
from longaxis.tables.selection import select_columns
from longaxis.tables.table import Table

WIDEST_FULL = 2048
_COPIES = 4 * HISTORY + 20
"""How many arrays the size of the iterated point a fit holds at its peak."""
_LEAST_TOL = 1e-12
_NEARLY_EMPTY = 0.3
_NAMED_PAIRS, _SPARSEST = 3, 256


class GappyRows(NamedTuple):
    whole: Observed
    varying: Observed
    """The statistics of only the columns that vary. Its weights are those of the fit."""
    settled: Settled

    @property
    def live(self) -> Host:
        return np.flatnonzero(self.whole.deviation)

    @property
    def normal(self) -> Normal:
        """The fitted distribution, extended to the columns that do not vary."""
        return self.settled.expected.normal.among(self.live, self.whole.mean)

    @property
    def passes(self) -> int:
        again = self.varying.passes * (self.varying is not self.whole)
        return self.whole.passes + again + self.settled.steps


def survey(table: Table, weights: Weights, settings: Settings) -> Observed:
    is_square = _takes_full(table, weights, table.shape[1])
    scales = settings.scale is True
    return observe(table, weights, center=settings.center, is_square=is_square, scales=scales)


def fit_distribution(whole: Observed, settings: Settings) -> GappyRows:
    table, live, varying = whole.table, np.flatnonzero(whole.deviation), whole
    if not len(live):
        nothing = np.zeros((0, 0))
        expected = Expected(Normal(live, live, nothing), live, live, nothing, nothing)
        return GappyRows(whole, whole, Settled(expected, 0.0, True, 1))
    is_full = _takes_full(table, whole.weights, len(live))
    if len(live) < table.shape[1] or is_full != (whole.covariance is not None):
        narrow = table if len(live) == table.shape[1] else select_columns(table, live)
        varying = observe(narrow, whole.weights, center=whole.center, is_square=is_full)
    _warn_of_columns_never_together(varying)
    if is_full:
        default = DEFAULT_TOL[settings.dtype or table.stored.output]
        tol = default if settings.tol is None else settings.tol
        settled = full_model.fit(varying, max(tol, varying.resolution, _LEAST_TOL))
    else:
        settled = factor_model.fit(varying, settings.seed)
    if not settled.is_converged:
        warn_inaccurate(
            f"The fills of the gaps had not settled after {settled.steps} steps. At their present "
            f"pace they could still move by {settled.error:.2g} of a column's deviation. "
            + _cure_for_unsettled(varying)
        )
    return GappyRows(whole, varying, settled)


def _cure_for_unsettled(observed: Observed) -> str:
    emptiest = int(observed.shares.argmin())
    if observed.shares[emptiest] < _NEARLY_EMPTY:
        name = observed.table.layout.name(emptiest)
        return f"Drop the columns that are nearly empty, such as {name}."
    return (
        "A few rows that are far larger than the rest, and have gaps, are the usual cause. "
        "Take logarithms of skewed columns, or leave such rows out."
    )


def distribution_of(fitted: Fitted, model: Model) -> Normal:
    """The best distribution for filling gaps that can be built from what the fit has kept."""
    if model.gap_model is not None:
        return model.gap_model
    if model.report.steps:
        # This fit had gaps, but was saved by a release that kept no gap model.
        return density.as_factors(model)[0]
    map, stream, totals = model.map, fitted.stream, model.totals
    live = np.flatnonzero(map.column_deviations)
    if stream is None or not 0 < len(live) < min(totals.weighted_rows, WIDEST_FULL + 1):
        return factor_model.of_components(model, fitted.settings.center)
    factor = streams.as_one_factor(stream, fitted.settings).matrix[:, live]
    factor = factor / np.linalg.norm(factor, axis=0)
    mean, eps = map.mean + map.mean_low, np.broadcast_to(stream.stored_eps, map.width)[live]
    deviation = map.column_deviations[live] * (totals.divisor / totals.weight) ** 0.5
    normal = full_model.of_complete_rows(
        mean[live], deviation, factor.T @ factor, totals.effective_rows, eps
    )
    return normal.among(live, mean)


def _takes_full(table: Table, weights: Weights, width: int) -> bool:
    fits = 8.0 * _COPIES * width**2 <= table.runner.budget
    return width <= 3 or (fits and width < weights.totals.weighted_rows and width <= WIDEST_FULL)


def _warn_of_columns_never_together(observed: Observed) -> None:
    shares = observed.shares
    # Two columns must meet in some row if their shares add up to more than 1.
    sparsest = np.argsort(shares, kind="stable")[:_SPARSEST]
    sparsest = sparsest[shares[sparsest] <= min(0.5, 1 - shares.min()) + 1e-9]
    if not len(sparsest) or len(shares) < 2:
        return
    is_apart = observed.overlaps(sparsest) == 0
    if observed.covariance is None:
        # A factor model copes with pairs that never meet by chance. So warn only of those that were
        # expected to meet in many rows.
        is_apart &= observed.rows * np.outer(shares[sparsest], shares) > math.log(
            100 * is_apart.size
        )
    first, second = np.nonzero(is_apart)
    pairs = np.unique(np.sort(np.column_stack([sparsest[first], second])), axis=0)
    if len(pairs):
        name = observed.table.layout.name
        named = "; ".join(f"{name(a)} and {name(b)}" for a, b in pairs[:_NAMED_PAIRS])
        others = "; and others" * (len(pairs) > _NAMED_PAIRS)
        warn_inaccurate(
            f"No row has both of the columns {named}{others}. "
            "Their covariance is a guess from the other columns, and the components depend on it. "
            "Add rows that have both, or leave one of each pair out."
        )
