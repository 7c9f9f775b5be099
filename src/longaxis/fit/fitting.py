"""The ways to a fit: from a table, from one more batch, and from two fits."""

from __future__ import annotations

from dataclasses import replace

from longaxis.fit import engine, streams
from longaxis.matrix.survey import Data
from longaxis.matrix.weights import Weights
from longaxis.model.fitted import Fitted, Settings, Stream
from longaxis.tables.layout import Layout
from longaxis.tables.table import Table

RESUMABLE_WIDTH = 128
"""Up to this many columns a digest takes at most 131 kB, so every fit keeps one."""
_SQUARE_MATRICES = 10


def fit_table(table: Table, weights: Weights, settings: Settings) -> Fitted:
    layout = table.layout
    engine.require_two_rows(weights.totals)
    goal = engine.set_goal(settings, weights.totals, layout, table.stored.output)
    matrix = engine.open_matrix(Data(table, weights, settings.center, settings.scale), goal)
    model, digest = engine.decompose(matrix, goal, settings)
    # By shape and settings alone, so that the data's values never decide what a program can do.
    is_resumable = layout.width <= RESUMABLE_WIDTH or goal.wanted == layout.unmasked
    if not is_resumable or settings.solver == "randomized":
        return Fitted(layout, settings, model, None)
    if digest is not None and (made := digest()) is not None:
        return Fitted(layout, settings, model, streams.begun(table, weights, settings.center, made))
    stream = streams.add(Stream(layout.width, settings.center), table, weights, settings)
    report = replace(model.report, passes=model.report.passes + 1)
    return Fitted(layout, settings, model._replace(report=report), stream)


def add_batch(
    earlier: Fitted | None, table: Table, weights: Weights, layout: Layout, settings: Settings
) -> Fitted:
    """`layout` is that of all the rows."""
    engine.check_width(settings, layout)
    table.runner.require(
        8.0 * _SQUARE_MATRICES * layout.width**2,
        f"A stream of {layout.width:,} columns, which keeps square matrices of that size,",
        "Call fit with n_components on the whole data: a memory map, an HDF5, Zarr or Dask "
        "array, or a sparse matrix is read in blocks and needs no such matrix.",
    )
    stream = _resumed(earlier, settings) if earlier else Stream(layout.width, settings.center)
    return Fitted(layout, settings, None, streams.add(stream, table, weights, settings))


def merge(first: Fitted, second: Fitted, layout: Layout, settings: Settings) -> Fitted:
    stream = streams.merge(_resumed(first, settings), _resumed(second, settings), settings)
    return Fitted(layout, settings, None, stream)


def _resumed(fitted: Fitted, settings: Settings) -> Stream:
    if fitted.stream is None:
        raise ValueError(
            "This model cannot take more rows, since it keeps no digest of the earlier ones. fit "
            f"keeps one for up to {RESUMABLE_WIDTH} columns, or for as many components as columns, "
            "unless svd_solver is 'randomized' or 'arpack', and save drops it with resumable=False."
            " Start a new model with partial_fit, or with fit(iter(batches))."
        )
    if fitted.stream.center != settings.center:
        raise ValueError(
            f"The rows so far were fitted with center={fitted.stream.center}. "
            "Use the same for all rows."
        )
    return fitted.stream
