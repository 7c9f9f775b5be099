"""Horn's parallel analysis (1965): keep the leading components that beat those of permuted columns.

Over all permutations, a correlation has the mean 0 and the variance 1 / (n − 1), as between normal
columns. On many rows it is also as normal as theirs, unless the columns have extreme tails. So for
large data those are drawn directly, at a cost that does not depend on the rows.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from longaxis.backends.blocks import Block
from longaxis.backends.centring import Centring
from longaxis.backends.host import host_backend
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host, Parts
from longaxis.matrix.weights import Weights
from longaxis.model.record import Model
from longaxis.runners.job import Pass
from longaxis.tables.table import Table

_DRAWS, _QUANTILE = 100, 0.95
_ALWAYS_PERMUTED = 2**21
_SHUFFLED_ROWS = 2000
_NORMAL_ENOUGH = 0.5
"""The excess kurtosis of a correlation between permuted columns."""


def thresholds(
    table: Table, weights: Weights, model: Model, seed: int, observed: Host | None
) -> Host:
    """A share of the variance for each of the model's components.

    `observed` is the share of each column that is no gap.
    """
    totals, rng, live = (
        weights.totals,
        np.random.default_rng(seed),
        np.flatnonzero(model.map.spreads),
    )
    if not len(live):
        return np.zeros(model.n_components)
    spreads = model.map.spreads[live] / model.total_deviation
    if not totals.whole:
        # Kish's effective size. A fraction of a row cannot be permuted.
        rows = max(2, round(max(totals.weight, totals.weight**2 / totals.squared_weight)))
        draws = _normal(rows, len(live), rng)
    elif totals.weight * table.shape[1] > _ALWAYS_PERMUTED and _is_normal_enough(table, model):
        draws = _normal(totals.samples, len(live), rng)
    else:
        draws = _permuted(_standard_columns(table, weights, live), rng)
    # Columns with gaps meet in fewer rows, so chance correlates them more.
    gains = spreads if observed is None else spreads / np.sqrt(observed[live])
    shares, progress = np.zeros((_DRAWS, model.n_components)), table.runner.progress
    progress.start("permutations", _DRAWS)
    for found, columns in zip(shares, draws, strict=False):
        backend = host_backend()
        if observed is None and len(columns) > columns.shape[1]:
            scaled = columns * gains[:, None]
            gram = backend.cross(scaled, scaled)
        else:
            rows_first = columns.T
            gram = backend.cross(rows_first, rows_first) * gains * gains[:, None]
            np.fill_diagonal(np.asarray(gram), spreads**2)
        values = backend.spectrum(gram, 0).values[: len(found)]
        found[: len(values)] = np.maximum(values, 0.0)
        progress.advance(1)
    return np.quantile(shares, _QUANTILE, axis=0)


def count_above(model: Model, thresholds: Host) -> int:
    """Up to the first that fails. A tie, as with one column, is no evidence."""
    passes = (model.shares > thresholds * (1 + 1e-6)) & model.map.counted
    return int(np.append(passes, False).argmin())


def _standard_columns(table: Table, weights: Weights, live: Host) -> Host:
    """As rows, each centred and of length 1, with its gaps at 0."""
    table.runner.require(
        24.0 * max(weights.totals.weight, table.shape[0]) * table.shape[1],
        "Parallel analysis must permute columns with such heavy tails, which",
        "Give n_components as a count or a share.",
    )
    columns = np.ascontiguousarray(table.rows_on_host().T)[live]
    if weights.roots is not None:
        columns = np.repeat(columns, weights.roots.weights.astype(np.intp), axis=1)
    columns -= np.nanmean(columns, axis=1, keepdims=True)
    columns[np.isnan(columns)] = 0.0
    columns /= np.maximum(columns.max(axis=1), -columns.min(axis=1))[:, None]
    return _of_unit_length(columns)


def _permuted(columns: Host, rng: np.random.Generator) -> Iterator[Host]:
    rows = columns.shape[1]
    yield rng.permuted(columns, axis=1, out=columns)
    while True:
        if rows <= _SHUFFLED_ROWS:
            rng.permuted(columns, axis=1, out=columns)
        else:
            # Rolling a shuffled column is as random as shuffling it again, and far cheaper.
            for column, offset in zip(columns, rng.integers(rows, size=len(columns)), strict=True):
                column[:] = np.roll(column, offset)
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


def _is_normal_enough(table: Table, model: Model) -> bool:
    deviations = model.map.column_deviations
    up = np.divide(1.0, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    centring = Centring(model.map.mean + model.map.mean_low, up=up)
    (fourths,) = table.fold(Pass(_fourth_powers, centring=centring, form="dense", label="checking"))
    excess = np.sort(np.maximum(to_host(fourths) / table.shape[0] - 3, 0.0))[-2:]
    return bool(excess.prod() <= _NORMAL_ENOUGH * model.totals.weight)


def _fourth_powers(block: Block) -> Parts:
    xp = block.backend.xp
    squares = xp.square(block.dense())
    return (block.backend.row_squares(xp.where(xp.isnan(squares), 0.0, squares).T),)
