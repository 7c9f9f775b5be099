"""The PCA of the covariance that the complete rows are expected to have."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from longaxis.accuracy import count_for_share
from longaxis.backends.factorisations import graded_factor
from longaxis.backends.host import host_backend
from longaxis.dtypes import Host
from longaxis.fit import engine, streams
from longaxis.fit.gaps import factor_model
from longaxis.fit.gaps.rows import GappyRows
from longaxis.matrix.columns import flat_divisors
from longaxis.matrix.digest import Digest
from longaxis.model.fitted import Settings
from longaxis.model.normal import LEAST_NOISE
from longaxis.model.record import Model

_DEVIATIONS = 3.0
"""The reported errors cover this many standard deviations of the uncertainty from the gaps."""


def decompose(rows: GappyRows, settings: Settings) -> Model:
    is_full = rows.settled.expected.covariance is not None
    model = _of_covariance(rows, settings) if is_full else _of_completed_rows(rows, settings)
    return _reported(model._replace(gap_model=rows.normal), rows, is_full)


def _of_covariance(rows: GappyRows, settings: Settings) -> Model:
    """The PCA of the expected covariance. A factor of it stands in for the rows, as in a stream."""
    (whole, varying, settled), live, width = rows, rows.live, len(rows.whole.mean)
    _, offset, _, _, covariance, free, _ = settled.expected
    assert covariance is not None
    weight, mean, low = varying.weights.totals.weight, whole.mean.copy(), np.zeros(width)
    unit, factor = np.ones(width), np.zeros((max(1, len(live)), width))
    if len(live):
        square = covariance if free is None else free.T @ covariance @ free
        root = np.asarray(graded_factor(host_backend(), square)[0])
        mean[live], low[live] = varying.mean, offset * varying.deviation
        unit[live] = np.ldexp(1.0, -np.frexp(varying.deviation)[1])
        gains = varying.deviation * unit[live] * math.sqrt(weight)
        factor[: len(root), live] = (root if free is None else root @ free.T) * gains
    moved = mean + low
    digest = Digest(weight, moved, low - (moved - mean), unit, factor, False, np.zeros(width), 0.0)
    stream = streams.begun(whole.table, varying.weights, settings.center, digest)
    return streams.solve(stream, whole.table.layout, settings)


def _of_completed_rows(rows: GappyRows, settings: Settings) -> Model:
    """The PCA of the filled rows, with the variance that the fills lack added along its axes."""
    (whole, varying, settled), live, wanted = rows, rows.live, settings.n_components
    totals, expected = varying.weights.totals, settled.expected
    units = np.zeros(len(whole.mean))
    units[live] = varying.deviation * math.sqrt(totals.weight / totals.divisor)
    deviations, doubt = units.copy(), np.zeros(len(units))
    deviations[live] *= np.sqrt(expected.variances)
    if settings.scale is True:
        # A constant column is divided by its size, so that its rounding stays negligible.
        constant = flat_divisors(whole.mean)
        settings = settings._replace(scale=np.where(deviations > 0, deviations, constant))
    table = factor_model.completed(whole.table, rows.normal, varying.table)
    asked = settings._replace(n_components=None) if isinstance(wanted, float) else settings
    model = engine.fit(table, varying.weights, asked)[0]

    map, total = model.map, model.total_deviation
    doubt[live] = np.where(expected.doubt > 2 * LEAST_NOISE, expected.doubt, 0.0)
    doubt *= (units / map.divisors / total) ** 2
    # Each axis gains the variance that the fills lack in its own columns. In wide data, the axes
    # span little of any column, so the rest is shared out among the components that are noise.
    directions = min(totals.samples - settings.center, len(live))
    own = (map.axes.astype(float) ** 2 @ doubt) * map.counted
    fitted = len(np.asarray(expected.normal.factors))
    shared = (doubt.sum() - own.sum()) / max(1, directions - fitted) * (1 - directions / len(live))
    added = own + shared * map.counted * (np.arange(len(own)) >= fitted)
    others = directions - int(map.counted.sum())
    tail_added = (doubt.sum() - added.sum()) / others if others > 0 else 0.0
    grown = 1 + added.sum() + tail_added * max(others, 0)
    growth = np.sqrt(1 + np.divide(added, model.shares, out=added * 0, where=added > 0))
    tail = model.tail_shares, model.tail_multiplicities
    if tail[1][tail[0] > 0].sum() > 0:
        tail = tail[0] * (1 + tail_added * others / model.tail_share), tail[1]
    model = model._replace(
        map=map._replace(deviations=map.deviations * growth, column_deviations=deviations),
        shares=(model.shares + added) / grown,
        total_deviation=total * math.sqrt(grown),
        tail_shares=tail[0] / grown,
        report=replace(model.report, singular_values=model.report.singular_values * growth),
    )
    order = np.argsort(-model.shares, kind="stable")
    if isinstance(wanted, float):
        order = order[: count_for_share(model.shares[order], wanted)]
    return model.selected(order)


def _reported(model: Model, rows: GappyRows, is_full: bool) -> Model:
    """Updates the report, so that its errors include the uncertainty from the gaps."""
    report, settled, values = model.report, rows.settled, np.sqrt(model.shares)
    relative = settled.error + _uncertainty(model, rows)
    falls = -np.diff(np.append(values, math.sqrt(model.tail_shares.max(initial=0))))
    gaps = np.minimum(falls, np.append(np.inf, falls[:-1]))
    sines = np.divide(relative * values, gaps, out=np.ones_like(values), where=gaps > 0)
    normal = settled.expected.normal
    kind = "full normal model" if is_full else f"model of {len(np.asarray(normal.factors))} factors"
    totals, width = rows.whole.weights.totals, len(rows.whole.mean)
    report = replace(
        report,
        solver="em",
        reason=(
            f"The gaps were fitted with a {kind}. The result is the PCA of the covariance that "
            "the complete rows are expected to have."
        ),
        passes=rows.passes + (0 if is_full else report.passes + 1),
        error=report.error + relative * report.singular_values,
        axis_error=np.minimum(report.axis_error + sines, 1.0),
        gap_share=rows.whole.gaps / (totals.weighted_rows * width),
        steps=settled.steps,
    )
    return model._replace(report=report)


def _uncertainty(model: Model, rows: GappyRows) -> Host:
    """The relative error of each component's deviation. One term is for the unknown values in the
    gaps, and the other is for the bias that the prior gives their fills."""
    map, live, expected = model.map, rows.live, rows.settled.expected
    if not len(live):
        return np.zeros(model.n_components)
    deviations = np.where(map.counted, map.deviations, np.inf)
    # These gains take a row in standard units to its whitened scores.
    gains = map.axes[:, live] * (rows.varying.deviation / map.divisors[live]) / deviations[:, None]
    pulled = gains @ expected.doubt if expected.doubt.ndim == 2 else gains * expected.doubt
    doubt = np.clip(np.einsum("ij,ij->i", pulled, gains), 0.0, 1.0)
    free = gains if expected.free is None else gains @ expected.free
    prior = expected.ridge * np.einsum("ij,ij->i", free, free)
    return _DEVIATIONS * np.sqrt(doubt / rows.varying.rows) + doubt * prior / (1 + prior)
