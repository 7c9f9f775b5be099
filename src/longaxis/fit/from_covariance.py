"""A fit from a covariance matrix. Its factor stands in for the rows, as a stream's digest does."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from longaxis import accuracy
from longaxis.backends.cpu import NUMPY
from longaxis.dtypes import EPS, EPS64, F32, F64, Host
from longaxis.fit import engine, fitting, parallel
from longaxis.fit.gaps.rows import distribution_of
from longaxis.matrix.covariance_root import CovarianceRoot, root_of
from longaxis.matrix.digest import Digest
from longaxis.matrix.rounding import Rounding
from longaxis.matrix.weights import Totals, read_weights
from longaxis.model.fitted import Fitted, Settings, Stream
from longaxis.model.record import Model
from longaxis.tables.table import Table

_POPULATION = Totals(0, 2**60, 1.0, 2.0**-60, whole=False)
"""Stands in for an unknown number of rows. It counts none, and spreads a total weight of 1 over so
many that they do not limit the rank, and that variances are divided by 1."""
_COPIES = 16


def fit(table: Table, rows: int | None, mean: Host | None, settings: Settings) -> Fitted:
    """`table` holds the matrix."""
    _check_request(rows, mean, settings)
    layout, width, output = table.layout, table.layout.width, table.stored.output
    totals = _POPULATION if rows is None else read_weights(None, rows).totals
    goal = engine.set_goal(settings, totals, layout, output)
    table.runner.require(
        8.0 * _COPIES * width**2, f"A covariance of {width:,} columns", "Pass fewer columns."
    )
    eps = float(np.max(table.stored_eps))
    root = root_of(table.rows_on_host(), eps, rows and rows - 1, layout)
    digest = _digest(root, totals, np.zeros(width) if mean is None else mean, settings.center)
    stream = Stream(
        width, settings.center, output, min(eps, EPS[F32]), totals=totals, factors=(digest,)
    )

    # The contract holds for C as it is stored. How far its rounding turns the last axis depends on
    # the next variance, which an iteration finds only if it is asked.
    count = goal.wanted if isinstance(goal.wanted, int) else None
    most = min(goal.limit, int(np.count_nonzero(root.noise * _weights(settings))))
    asked = settings._replace(n_components=count + 1) if count and count < most else settings
    model = fitting.solve_stream(stream, layout, asked, _lead(root, mean is not None))
    model = _with_rounding(model, root, settings)
    if asked is not settings:
        model = model.selected(np.arange(model.n_components - 1))
    if settings.n_components == "parallel":
        model = parallel.choose(model, parallel.thresholds_without_rows(table, model, settings))

    # Later rows must allow for the rounding too.
    digest = digest._replace(noise=root.noise * totals.divisor, rounding=EPS64)
    fitted = Fitted(layout, settings, model, stream._replace(factors=(digest,)))
    if settings.imputes:
        fitted = fitted._replace(model=model._replace(gap_model=distribution_of(fitted, model)))
    is_resumable = rows and mean is not None and fitting.keeps_digest(layout, totals, settings)
    return fitted if is_resumable else fitted._replace(stream=None)


def _check_request(rows: int | None, mean: Host | None, settings: Settings) -> None:
    if settings.robust:
        raise ValueError(
            "robust=True leaves out rows, and a covariance has none. Call fit on the rows, or pass "
            "a robust covariance with robust=False."
        )
    if settings.n_components == "cv":
        raise ValueError(
            "n_components='cv' holds rows out, and a covariance has none. Call fit on the rows, "
            "or use 'mle' or 'parallel' with n_samples."
        )
    if rows is None and isinstance(settings.n_components, str):
        raise ValueError(
            f"n_components={settings.n_components!r} needs the number of rows. Pass n_samples."
        )
    if rows is None and mean is not None and not settings.center:
        raise ValueError("With center=False, adding the mean to C needs n_samples. Pass it.")


def _weights(settings: Settings) -> Host | float:
    return 1.0 if settings.column_weight is None else settings.column_weight


def _digest(root: CovarianceRoot, totals: Totals, mean: Host, center: bool) -> Digest:
    factor, zeros = root.factor * math.sqrt(totals.divisor), np.zeros(len(mean))
    if not center:
        mean_row = mean * root.unit * math.sqrt(totals.weight)
        factor, mean = np.asarray(NUMPY.triangle(np.vstack([mean_row, factor]))), zeros
    return Digest(totals.weight, mean, zeros, root.unit, factor, False, zeros, 0.0)


def _lead(root: CovarianceRoot, has_mean: bool) -> str:
    rounding = f"rounding to {root.digits} digits" if root.digits else "rounding"
    return (
        f"A covariance was given{'' if has_mean else ' without a mean, so that is taken as 0'}. "
        f"The errors include its {rounding}. On its factor, "
    )


def _with_rounding(model: Model, root: CovarianceRoot, settings: Settings) -> Model:
    """The report's errors become those against the matrix before it was rounded."""
    map, report, count, total = model.map, model.report, model.n_components, model.total_deviation
    if not (count and total):
        return model
    # In shares of the variance.
    noise = np.square(np.sqrt(root.noise) / root.unit / map.divisors / total)
    noise[map.column_deviations == 0] = 0.0
    relative = root.variance_error if settings.scale is True else 0.0
    # An unseen null direction is a neighbour too.
    null = [0.0] * (count + len(model.tail_shares) < int(np.count_nonzero(noise)))
    shares = np.concatenate([model.shares, np.sort(model.tail_shares)[::-1], null])
    seen = Rounding(NUMPY, relative, noise).noise(shares, map.exact_axes.astype(F64).T)
    errors = accuracy.squared_errors(shares, seen)
    error, _, sine = accuracy.from_squares(shares, errors, count)
    report = replace(
        report,
        error=report.error + error * (total * math.sqrt(model.totals.divisor)),
        axis_error=np.minimum(report.axis_error + sine + relative, 1.0),
    )
    return model._replace(report=report)
