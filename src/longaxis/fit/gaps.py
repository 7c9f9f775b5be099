"""A model of rows with gaps: the PCA of what the most likely model expects of the complete rows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from longaxis.accuracy import GRAM_ROUNDING
from longaxis.backends.host import host_backend
from longaxis.dtypes import EPS64, Host
from longaxis.errors import warn_inaccurate
from longaxis.fit import engine, maximisation, streams
from longaxis.fit.acceleration import HISTORY
from longaxis.fit.maximisation import Expected, Problem, vectors_for
from longaxis.fit.observed import Observed, observe
from longaxis.matrix.columns import Columns
from longaxis.matrix.digest import Digest
from longaxis.matrix.weights import Weights
from longaxis.model.fitted import Settings
from longaxis.model.normal import LEAST_NOISE, WIDEST_SQUARE
from longaxis.model.record import Model
from longaxis.tables.selection import select_columns
from longaxis.tables.table import Table

_COPIES = 4 * HISTORY + 20
"""How many arrays the size of the iterated point a fit holds at its peak."""
_LEAST_TOL = 1e-12


class GappyRows:
    """A table with gaps, whose columns are observed once for any number of fits."""

    def __init__(self, table: Table, weights: Weights, settings: Settings) -> None:
        if settings.solver != "auto":
            raise ValueError(
                f"svd_solver={settings.solver!r} cannot take gaps, which need an iteration of "
                "their own. Use svd_solver='auto'."
            )
        engine.check_width(settings, table.layout)
        self.table, self.settings = table, settings
        self._is_square = _takes_square(table, settings.n_components)
        self.observed = observe(table, weights, center=settings.center, is_square=self._is_square)
        self._passes = self.observed.passes
        self._columns = _columns(table, self.observed, settings)
        self._live = np.flatnonzero(self._columns.deviation)

    def fit(self, wanted: int | float | str | None) -> Model:
        """Anything but a count is chosen from the full normal distribution."""
        table, live, totals = self.table, self._live, self.observed.weights.totals
        settings = self.settings._replace(n_components=wanted, column_weight=None)  # type: ignore[arg-type]
        goal = engine.set_goal(settings, totals, table.layout, table.stored.output)
        count = max(1, wanted) if isinstance(wanted, int) else len(live)
        if min(count, len(live) - 1) >= totals.samples - settings.center:
            raise ValueError(
                f"With gaps, {totals.samples} rows of {len(live)} varying columns have no most "
                f"likely model of {count} components, since nothing is left for the noise. "
                f"Give n_components as a count under {totals.samples - settings.center}."
            )
        observed, scale = self.observed, self._columns.scale
        mean, deviation = observed.mean[live], observed.deviation[live]
        # Neither the data nor the mean has digits beyond its float64.
        floor = 8 * EPS64 * (np.abs(mean) / deviation).max(initial=0)
        tol = max(goal.tol, floor, _LEAST_TOL)
        expected, error, steps = self._maximise(count, tol)
        if error > tol:
            warn_inaccurate(
                f"The fit of the gaps has not converged in {steps} steps: its estimated error is "
                f"{error:.2g}, and tol is {tol:.2g}. The observed entries may not determine so "
                "many components. Ask for fewer, drop nearly empty columns, or raise tol."
            )
        self._passes += steps
        stream = streams.begun(table, observed.weights, settings.center, self._digest(expected))
        settings = settings._replace(scale=False if scale is None else scale)
        model = streams.solve(stream, table.layout, settings)
        if not self._is_square and len(live):
            model = _with_variances(model, live, deviation * np.sqrt(expected.variances))
        return _reported(model, observed.gap_share, error, steps, self._passes)

    def _maximise(self, count: int, tol: float) -> tuple[Expected, float, int]:
        observed, live, width = self.observed, self._live, self.table.shape[1]
        if not len(live):
            return Expected(live, live, np.zeros((0, 0)), live), 0.0, 1
        scale = self._columns.scale
        gains = (observed.deviation if scale is None else observed.deviation / scale)[live]
        problem = Problem(
            self.table if len(live) == width else select_columns(self.table, live),
            observed.weights,
            self.settings.center,
            observed.mean[live],
            observed.deviation[live],
            observed.shares[live],
            gains / gains.max(),
            count,
            width,
        )
        if observed.covariance is not None:
            start = _start(observed.covariance[np.ix_(live, live)], problem.observed)
        elif vectors_for(count) < len(live):
            return maximisation.by_products(problem, self.settings.seed, tol)
        else:
            # So few columns vary that their square is small after all.
            start, self._is_square = np.eye(len(live)), True
        return maximisation.by_covariance(problem, start, tol)

    def _digest(self, expected: Expected) -> Digest:
        observed, live, width = self.observed, self._live, self.table.shape[1]
        weight, deviation = observed.weights.totals.weight, observed.deviation[live]
        low, unit, noise = np.zeros(width), np.ones(width), np.zeros(width)
        low[live], unit[live] = expected.mean * deviation, np.ldexp(1.0, -np.frexp(deviation)[1])
        gains = deviation * unit[live] * math.sqrt(weight)
        mean = observed.mean + low
        known = (weight, mean, low - (mean - observed.mean), unit)
        if not self._is_square:
            factor = np.zeros((max(1, len(expected.matrix)), width))
            factor[: len(expected.matrix), live] = expected.matrix * gains
            return Digest(*known, factor, False, noise, 0.0)
        gram, rounding = np.zeros((width, width)), GRAM_ROUNDING * EPS64
        gram[np.ix_(live, live)] = expected.matrix * gains * gains[:, None]
        added = LEAST_NOISE * expected.is_floored * (1 - observed.shares[live])
        noise[live] = (rounding * expected.variances + added) * gains**2
        return Digest(*known, gram, True, noise, rounding)


def _takes_square(table: Table, wanted: object) -> bool:
    """Whether to form the d x d covariance. Raises if neither way fits in memory."""
    width, runner = table.shape[1], table.runner
    vectors = min(width, vectors_for(wanted)) if isinstance(wanted, int) else width
    fits = 8.0 * _COPIES * width**2 <= runner.budget
    is_square = vectors == width or (fits and width <= max(WIDEST_SQUARE, 2 * vectors))
    if not isinstance(wanted, int) and width > max(table.shape[0], WIDEST_SQUARE):
        raise ValueError("With gaps, wide data needs n_components as a count.")
    runner.require(
        8.0 * _COPIES * width * (width if is_square else vectors / 2),
        "A fit with gaps",
        "Give n_components as a smaller count.",
    )
    return is_square


def _columns(table: Table, observed: Observed, settings: Settings) -> Columns:
    """They decide the divisors, and which columns are constant, as they do without gaps."""
    totals, deviation = observed.weights.totals, observed.deviation
    if settings.scale is True:
        deviation = observed.unbiased_deviation(table)
    return Columns(
        observed.mean,
        np.zeros_like(deviation),
        totals.divisor * (deviation > 0),
        unit=1 / np.where(deviation > 0, deviation, 1.0),
        totals=totals,
        weight_unit=1.0,
        stored_eps=table.stored_eps,
        scale=settings.scale,
        column_weight=settings.column_weight,
    )


def _start(filled: Host, shares: Host) -> Host:
    """Undoing what gaps at random take from the covariances saves steps, if it is plausible."""
    restored = filled / np.outer(shares, shares)
    np.fill_diagonal(restored, 1.0)
    is_plausible = host_backend().cholesky(restored - filled / 100)
    return filled if is_plausible is None else restored


def _with_variances(model: Model, live: Host, deviation: Host) -> Model:
    """A factor's leading rows know nothing of the rest, which is spread evenly over the tail."""
    map, totals = model.map, model.totals
    deviations = np.zeros(map.width)
    deviations[live] = deviation * math.sqrt(totals.weight / totals.divisor)
    map = map._replace(column_deviations=deviations)
    total = float(np.linalg.norm(map.spreads / model.total_deviation))
    seen = model.tail_multiplicities[model.tail_shares > 0].sum()
    others = max(1, min(totals.samples - 1, len(live)) - model.n_components - seen)
    return model._replace(
        map=map,
        shares=model.shares / total**2,
        total_deviation=model.total_deviation * total,
        tail_shares=np.append(model.tail_shares, max(total**2 - 1, 0.0) / others) / total**2,
        tail_multiplicities=np.append(model.tail_multiplicities, others),
    )


def _reported(model: Model, gap_share: float, error: float, steps: int, passes: int) -> Model:
    report, values = model.report, np.sqrt(model.shares)
    falls = -np.diff(np.append(values, math.sqrt(model.tail_shares.max(initial=0))))
    gaps = np.minimum(falls, np.append(np.inf, falls[:-1]))
    sines = np.divide(error * values, gaps, out=np.ones_like(values), where=gaps > 0)
    reason = (
        "The gaps were fitted by maximum likelihood. The result is the PCA of the covariance that "
        "the complete rows are expected to have."
    )
    report = replace(
        report,
        solver="em",
        reason=reason,
        passes=passes,
        error=report.error + error * report.singular_values,
        axis_error=np.minimum(report.axis_error + sines, 1.0),
        gap_share=gap_share,
        steps=steps,
    )
    return model._replace(report=report)
