"""Fitting without the columns that have no weight, and putting them back in the model."""

from __future__ import annotations

import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host, Parts
from longaxis.fit.gaps.observed import observe
from longaxis.matrix import passes
from longaxis.matrix.survey import Data
from longaxis.matrix.tall import TallMatrix
from longaxis.matrix.weights import Weights
from longaxis.matrix.wide import WideMatrix
from longaxis.model.fitted import Settings
from longaxis.model.record import Model
from longaxis.precisions.floats import FLOAT64
from longaxis.runners.job import Pass
from longaxis.tables.gap_checks import GapError, has_gaps, refuse_gaps
from longaxis.tables.layout import Layout
from longaxis.tables.selection import select_columns
from longaxis.tables.table import Table
from longaxis.tables.wrapped import with_means


def weightless_columns(settings: Settings, layout: Layout) -> tuple[int, ...]:
    """Those that are not masked too. Raises unless enough others are left."""
    weight, wanted = settings.column_weight, settings.n_components
    if weight is None:
        return ()
    if len(weight) != layout.width:
        raise ValueError(
            f"column_weight has {len(weight)} weights, but X has {layout.width} columns. "
            "Give one weight per column."
        )
    weightless = np.setdiff1d(np.flatnonzero(weight == 0), layout.masked, assume_unique=True)
    left = layout.unmasked - len(weightless)
    if len(weightless) and left < max(1, wanted if isinstance(wanted, int) else 1):
        raise ValueError(
            f"column_weight leaves {left} column(s) of X with a weight above zero, which is too "
            f"few for n_components={wanted}."
        )
    return tuple(weightless.tolist())


def kept_columns(layout: Layout, weightless: tuple[int, ...]) -> Host:
    return np.delete(np.arange(layout.width), layout.masked + weightless)


def narrowed(settings: Settings, kept: Host) -> Settings:
    scale, weight = settings.scale, settings.column_weight
    return settings._replace(
        scale=scale if isinstance(scale, bool) else scale[kept],
        column_weight=None if weight is None or (weight[kept] == 1).all() else weight[kept],
    )


def means(table: Table, weights: Weights) -> tuple[Host, bool]:
    """Of the observed entries, and whether there are any gaps."""
    try:
        return _complete_means(table, weights), False
    except GapError:
        return observe(table, weights, center=True, is_square=False).mean, True


def with_batch_means(table: Table, weights: Weights, weightless: tuple[int, ...]) -> Table:
    """A stream digests all the columns, so the gaps of weightless ones get their batch's mean."""
    if not (weights.totals.weight and has_gaps(table)):
        return table
    fills = np.full(table.shape[1], np.nan)
    columns = select_columns(table, np.array(weightless))
    sums, counts = map(to_host, columns.fold(Pass(_observed_sums, form="dense", label="checking")))
    fills[list(weightless)] = sums / np.maximum(counts, 1)
    return with_means(table, fills)


def _observed_sums(block: Block) -> Parts:
    xp, rows = block.backend.xp, block.dense()
    seen = ~xp.isnan(rows)
    ones = block.row_roots()
    return ones @ xp.where(seen, rows, 0.0), ones @ xp.astype(seen, xp.float64)


def _complete_means(table: Table, weights: Weights) -> Host:
    data = Data(table, weights, True, False)
    if table.stored.fits_float32 and not table.easy_axis:
        # Sums of such numbers in float64 need no shift, which would fill a sparse block.
        job = passes.moments()._replace(centring=Centring(roots=weights.roots))
        sums = to_host(table.fold(job)[0])
        if not np.isfinite(sums).all():
            refuse_gaps(table)
        return sums / data.weight
    view, _ = (WideMatrix if table.easy_axis else TallMatrix)(data).measure(FLOAT64)
    return view.columns.mean


def widened(
    model: Model, kept: Host, mean: Host, layout: Layout, weightless: tuple[int, ...]
) -> Model:
    """`mean` is that of all the columns."""
    map = model.map

    def spread(values: Host, rest: Host | float = 0.0) -> Host:
        whole = np.empty((*values.shape[:-1], layout.width), values.dtype)
        whole[...] = rest
        whole[..., kept] = values
        return whole

    map = map._replace(
        axes=spread(map.axes),
        axes_low=None if map.axes_low is None else spread(map.axes_low),
        mean=spread(map.mean, mean),
        mean_low=spread(map.mean_low, mean - mean.astype(map.dtype)),
        scale=None if map.scale is None else spread(map.scale, 1.0),
        column_deviations=spread(map.column_deviations),
        masked=layout.masked,
        weightless=weightless,
    )
    return model._replace(map=map, gap_model=model.gap_model and model.gap_model.among(kept, mean))
