"""Horn's parallel analysis (1965): keep the leading components that beat those of permuted columns.

Over all permutations, a correlation has the mean 0 and the variance 1 / (n − 1), as between normal
columns. On many rows it is also as normal as theirs, unless the columns have extreme tails. So for
large data those are drawn directly, at a cost that does not depend on the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.host import host_backend
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host, Parts
from longaxis.fit import engine
from longaxis.fit.gaps.observed import Observed
from longaxis.matrix.weights import Weights
from longaxis.model.fitted import Settings
from longaxis.model.record import Model
from longaxis.runners.job import Pass
from longaxis.tables.table import Table
from longaxis.tables.wrapped import with_means

_DRAWS, _QUANTILE = 100, 0.95
_ALWAYS_PERMUTED = 2**21
_SHUFFLED_ROWS = 2000
_ROUGH = 1e-4
_NORMAL_ENOUGH = 0.5
"""Up to this excess kurtosis, a correlation between permuted columns is taken to be normal."""


def thresholds(table: Table, weights: Weights, model: Model, settings: Settings) -> Host:
    """A share of the variance for each of the model's components."""
    return _thresholds(table, weights, model, settings, None)


def thresholds_without_rows(table: Table, model: Model, settings: Settings) -> Host:
    """For a given covariance, which `table` holds. Its columns are taken to be normal."""
    return _thresholds(table, None, model, settings, None)


def thresholds_with_gaps(observed: Observed, model: Model, settings: Settings) -> Host:
    """A fit of each permuted table would be too dear, so the test is made with means in the gaps.

    Each threshold is then multiplied by the model's share over that table's share.
    """
    table, weights = observed.table, observed.weights
    plain = settings._replace(n_components=model.n_components, tol=_ROUGH, whiten=False)
    tested = engine.fit(with_means(table, observed.mean), weights, plain)[0]
    found = _thresholds(table, weights, tested, settings, observed)
    gains = np.divide(
        model.shares, tested.shares, out=np.ones_like(found), where=tested.map.counted
    )
    return np.where(model.map.counted, found * gains, found)


def choose(model: Model, thresholds: Host) -> Model:
    """Up to the first that fails. A tie, as with one column, is no evidence."""
    passes = (model.shares > thresholds * (1 + 1e-6)) & model.map.counted
    model = model.selected(np.arange(np.append(passes, False).argmin()))
    return model._replace(report=replace(model.report, thresholds=thresholds))


def _thresholds(
    table: Table,
    weights: Weights | None,
    model: Model,
    settings: Settings,
    observed: Observed | None,
) -> Host:
    if not settings.center:
        raise ValueError("n_components='parallel' needs center=True: permuting keeps the means.")
    totals, rng = model.totals, np.random.default_rng(settings.seed)
    live = np.flatnonzero(model.map.spreads)
    if not len(live):
        return np.zeros(model.n_components)
    spreads, chance = model.map.spreads[live] / model.total_deviation, None
    is_large = totals.weight * table.shape[1] > _ALWAYS_PERMUTED
    # A fraction of a row cannot be permuted.
    if (
        weights is None
        or not totals.whole
        or (is_large and _is_normal_enough(table, weights, model))
    ):
        draws = _normal(max(2, round(totals.effective_rows)), len(live), rng)
        if observed is not None and observed.covariance is not None:
            # Columns that have their gaps in the same rows are correlated more by chance.
            seen = observed.shares[live]
            chance = np.sqrt(observed.overlaps(live)[:, live] / np.outer(seen, seen))
            np.fill_diagonal(chance, 1.0)
    else:
        draws = _permuted(*_standard_columns(table, weights, live), rng)
    shares, progress = np.zeros((_DRAWS, model.n_components)), table.runner.progress
    progress.start("permutations", _DRAWS)
    for found, columns in zip(shares, draws, strict=False):
        backend, scaled = host_backend(), columns * spreads[:, None]
        scaled = scaled if chance is None and len(scaled) > scaled.shape[1] else scaled.T
        gram = backend.cross(scaled, scaled)
        values = backend.spectrum(gram if chance is None else gram * chance, 0).values[: len(found)]
        found[: len(values)] = np.maximum(values, 0.0)
        progress.advance(1)
    return np.quantile(shares, _QUANTILE, axis=0)


def _standard_columns(table: Table, weights: Weights, live: Host) -> tuple[Host, Host]:
    """As rows, each centred and of length 1, with its gaps at 0. Then where those are."""
    table.runner.require(
        24.0 * max(weights.totals.weight, table.shape[0]) * table.shape[1],
        "Parallel analysis must permute columns with such heavy tails, which",
        "Give n_components as a count or a share.",
    )
    columns = np.ascontiguousarray(table.rows_on_host().T)[live]
    if weights.roots is not None:
        columns = np.repeat(columns, weights.roots.weights.astype(np.intp), axis=1)
    columns -= np.nanmean(columns, axis=1, keepdims=True)
    is_gap = np.isnan(columns)
    columns[is_gap] = 0.0
    columns /= np.maximum(columns.max(axis=1), -columns.min(axis=1))[:, None]
    return _of_unit_length(columns), is_gap


def _permuted(columns: Host, is_gap: Host, rng: np.random.Generator) -> Iterator[Host]:
    """The gaps stay in their rows."""
    is_short, has_gaps = columns.shape[1] <= _SHUFFLED_ROWS, is_gap.any()
    places = [np.flatnonzero(~gaps) if gaps.any() else slice(None) for gaps in is_gap]
    for draw in count():
        if (is_short or not draw) and not has_gaps:
            yield rng.permuted(columns, axis=1, out=columns)
            continue
        for column, seen in zip(columns, places, strict=True):
            values = column[seen]
            # Rolling a shuffled column is as random as shuffling it again, and far cheaper.
            column[seen] = (
                rng.permutation(values)
                if is_short or not draw
                else np.roll(values, rng.integers(len(values)))
            )
        yield columns


def _normal(rows: int, width: int, rng: np.random.Generator) -> Iterator[Host]:
    """Vectors with the correlations of normal columns: Bartlett's factor of a Wishart matrix."""
    size = min(rows - 1, width)
    while True:
        factor = np.tril(rng.standard_normal((width, size)), -1)
        np.fill_diagonal(factor, np.sqrt(rng.chisquare(float(rows - 1) - np.arange(size))))
        yield _of_unit_length(factor)


def _of_unit_length(columns: Host) -> Host:
    columns /= np.sqrt(np.einsum("ij,ij->i", columns, columns))[:, None]
    return columns


def _is_normal_enough(table: Table, weights: Weights, model: Model) -> bool:
    deviations = model.map.column_deviations
    up = np.divide(1.0, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    # Rows of weight 0, such as the outliers of a robust fit, are no part of the tails.
    counted = None if weights.roots is None else (weights.roots.weights > 0).astype(float)
    centring = Centring(model.map.mean + model.map.mean_low, up=up, roots=counted)
    (fourths,) = table.fold(Pass(_fourth_powers, centring=centring, form="dense", label="checking"))
    excess = np.sort(np.maximum(to_host(fourths) / model.totals.weighted_rows - 3, 0.0))[-2:]
    return bool(excess.prod() <= _NORMAL_ENOUGH * model.totals.weight)


def _fourth_powers(block: Block) -> Parts:
    xp = block.backend.xp
    squares = xp.square(block.dense())
    return (block.backend.row_squares(xp.where(xp.isnan(squares), 0.0, squares).T),)
