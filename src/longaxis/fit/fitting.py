"""The ways to a fit: from a table, from one more batch, and from two fits."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longaxis.dtypes import F64, Host
from longaxis.fit import cross_validation, engine, left_out, parallel, streams
from longaxis.fit.gaps import components, rows
from longaxis.fit.gaps.observed import Observed
from longaxis.fit.robust.rounds import Outliers, find_outliers
from longaxis.matrix.weights import Totals, Weights
from longaxis.model.affine import AffineMap
from longaxis.model.fitted import Fitted, Settings, Stream
from longaxis.model.normal import Normal
from longaxis.model.record import Model
from longaxis.tables.gap_checks import GapError, has_gaps
from longaxis.tables.layout import Layout
from longaxis.tables.selection import select_and_look, select_columns
from longaxis.tables.table import Table
from longaxis.tables.wrapped import patched, with_zeros_in

RESUMABLE_WIDTH = 128
"""Up to this many columns a digest takes at most 131 kB, so every fit keeps one."""
_SQUARE_MATRICES = 10
_FROM_ROWS = ("parallel", "cv")
"""The choices of n_components that need the rows themselves."""


class Narrow(NamedTuple):
    """The columns that count and the map for them, where that is the cheaper way to the scores."""

    map: AffineMap
    table: Table


def fit_table(table: Table, weights: Weights, settings: Settings) -> tuple[Fitted, Narrow | None]:
    engine.require_two_rows(weights.totals)
    if settings.imputes and settings.solver != "auto" and has_gaps(_counted(table, weights)):
        raise ValueError(
            "A solver that is named in svd_solver cannot take gaps, which need an iteration "
            "of their own. Use svd_solver='auto'."
        )
    weightless = left_out.weightless_columns(settings, table.layout)
    return (_robust if settings.robust else _plain)(table, weights, settings, weightless)


def _plain(
    table: Table, weights: Weights, settings: Settings, weightless: tuple[int, ...]
) -> tuple[Fitted, Narrow | None]:
    if weightless or settings.imputes or settings.n_components in _FROM_ROWS:
        return _of_kept(table, weights, settings, weightless)
    return sparing(table, weights, lambda t: _of_all(t, weights, settings)), None


def _robust(
    table: Table, weights: Weights, settings: Settings, weightless: tuple[int, ...]
) -> tuple[Fitted, Narrow | None]:
    """The plain fit with a weight of 0 for each outlier."""
    # What no fit could give is refused before the search.
    engine.set_goal(settings, weights.totals, table.layout, F64)
    outliers = _outliers(table, weights, settings, weightless)
    try:
        fitted, narrow = _plain(table, outliers.weights, settings, weightless)
    except engine.TooFewRowsError as error:
        count = len(outliers.rows)
        raise type(error)(f"robust=True left out {count:,} row(s), and then {error}") from None
    model = fitted.model
    assert model is not None
    passes = model.report.passes + outliers.passes
    report = replace(model.report, outliers=outliers.rows, passes=passes)
    return fitted._replace(model=model._replace(report=report)), narrow


def _outliers(
    table: Table, weights: Weights, settings: Settings, weightless: tuple[int, ...]
) -> Outliers:
    kept = left_out.kept_columns(table.layout, weightless)
    narrow = table if len(kept) == table.layout.width else select_columns(table, kept)
    own = left_out.narrowed(settings, kept)
    if _has_gaps_to_fill(narrow, weights, settings):
        return find_outliers(narrow, weights, own, has_gaps=True)
    return sparing(narrow, weights, lambda t: find_outliers(t, weights, own))


def _has_gaps_to_fill(table: Table, weights: Weights, settings: Settings) -> bool:
    return settings.imputes and has_gaps(table) and has_gaps(_counted(table, weights))


def _counted(table: Table, weights: Weights) -> Table:
    """With 0 for NaN in the rows of weight 0, and in the columns that are masked throughout."""
    if weights.roots is not None and weights.totals.weighted_rows < weights.totals.rows:
        zeros = np.where(weights.roots.weights > 0, np.nan, 0.0)[:, None]
        table = patched(table, zeros, np.ones((1, table.shape[1])))
    return with_zeros_in(table, table.layout.masked) if table.layout.masked else table


def sparing[T](table: Table, weights: Weights, work: Callable[[Table], T]) -> T:
    """NaN where nothing counts is no gap. Only a table that has some pays for reading around it."""
    try:
        return work(table)
    except GapError:
        if (counted := _counted(table, weights)) is table:
            raise
    return work(counted)


def _of_all(table: Table, weights: Weights, settings: Settings) -> Fitted:
    layout, (model, digest) = table.layout, engine.fit(table, weights, settings)
    if not keeps_digest(layout, weights.totals, settings):
        return Fitted(layout, settings, model, None)
    if digest is not None and (made := digest()) is not None:
        return Fitted(layout, settings, model, streams.begun(table, weights, settings.center, made))
    stream = streams.add(Stream(layout.width, settings.center), table, weights, settings)
    report = replace(model.report, passes=model.report.passes + 1)
    return Fitted(layout, settings, model._replace(report=report), stream)


def keeps_digest(layout: Layout, totals: Totals, settings: Settings) -> bool:
    """By shape and settings alone, so that the data's values never decide what a program can do."""
    is_small = layout.width <= RESUMABLE_WIDTH or (
        engine.set_goal(settings, totals, layout, F64).wanted == layout.unmasked
    )
    return is_small and settings.solver != "randomized"


def check_stream(settings: Settings) -> None:
    options = {
        "robust=True": settings.robust,
        "missing='impute'": settings.imputes,
        f"n_components={settings.n_components!r}": settings.n_components in _FROM_ROWS,
    }
    if option := next((name for name, is_set in options.items() if is_set), None):
        raise ValueError(
            f"{option} reads the rows more than once, and partial_fit, merge and an iterator "
            "cannot. Call fit on the whole data: a memory map, or an HDF5, Zarr or Dask array, "
            "is read in blocks."
        )


def solve_stream(
    stream: Stream, layout: Layout, settings: Settings, lead: str | None = None
) -> Model:
    if not (weightless := left_out.weightless_columns(settings, layout)):
        return streams.solve(stream, layout, settings, lead)
    # To the engine they are masked: they get no components, and are no dimensions.
    model = streams.solve(
        stream, layout._replace(masked=layout.masked + weightless), settings, lead
    )
    return model._replace(map=model.map._replace(masked=layout.masked, weightless=weightless))


def add_batch(
    earlier: Fitted | None, table: Table, weights: Weights, layout: Layout, settings: Settings
) -> Fitted:
    """`layout` is that of all the rows."""
    engine.check_width(settings, layout)
    weightless = left_out.weightless_columns(settings, layout)
    table.runner.require(
        8.0 * _SQUARE_MATRICES * layout.width**2,
        f"A stream of {layout.width:,} columns, which keeps square matrices of that size,",
        "Call fit with n_components on the whole data: a memory map, an HDF5, Zarr or Dask "
        "array, or a sparse matrix is read in blocks and needs no such matrix.",
    )
    stream = _resumed(earlier, settings) if earlier else Stream(layout.width, settings.center)
    if weightless:
        table = left_out.with_batch_means(table, weights, weightless)
    added = sparing(table, weights, lambda t: streams.add(stream, t, weights, settings))
    return Fitted(layout, settings, None, added)


def merge(first: Fitted, second: Fitted, layout: Layout, settings: Settings) -> Fitted:
    check_stream(settings)
    stream = streams.merge(_resumed(first, settings), _resumed(second, settings), settings)
    return Fitted(layout, settings, None, stream)


def _of_kept(
    table: Table, weights: Weights, settings: Settings, weightless: tuple[int, ...]
) -> tuple[Fitted, Narrow | None]:
    """From a table of only the columns that count."""
    layout = table.layout
    engine.check_width(settings, layout)
    needs_means = bool(weightless) and settings.center
    kept = left_out.kept_columns(layout, weightless)

    def means(whole: Table) -> tuple[Host, bool]:
        return left_out.means(whole, weights) if needs_means else (np.zeros(layout.width), True)

    is_whole = len(kept) == layout.width
    narrow, (mean, may_have_gaps) = (
        (table, means(table)) if is_whole else select_and_look(table, kept, means)
    )
    own = left_out.narrowed(settings, kept)
    if _has_gaps_to_fill(narrow, weights, settings):
        observed, may_have_gaps = rows.survey(narrow, weights, settings), True
        if empty := kept[observed.shares == 0].tolist():
            # A column that was never observed is left out, as a masked one is.
            table = copy(table)
            table.layout = layout._replace(masked=tuple(sorted({*layout.masked, *empty})))
            return _of_kept(table, weights, settings, weightless)
        model = _with_gaps(observed, own)
    elif weightless or settings.n_components in _FROM_ROWS:
        model = sparing(narrow, weights, lambda t: _chosen(t, weights, own))
    else:
        fitted = sparing(table, weights, lambda t: _of_all(t, weights, settings))
        assert fitted.model is not None
        normal = _later_gaps(narrow, weights, own).among(kept, mean)
        return fitted._replace(model=fitted.model._replace(gap_model=normal)), None
    if settings.imputes and model.gap_model is None:
        model = model._replace(gap_model=_later_gaps(narrow, weights, own))
    report = replace(model.report, passes=model.report.passes + needs_means)
    widened = left_out.widened(model._replace(report=report), kept, mean, layout, weightless)
    # Only the means have checked the other columns for gaps, as `transform` does.
    is_cheaper = table.gains_by_selection and not may_have_gaps
    return Fitted(layout, settings, widened, None), Narrow(
        model.map, narrow
    ) if is_cheaper else None


def _later_gaps(table: Table, weights: Weights, settings: Settings) -> Normal:
    """The rows have no gaps, but those to be transformed may."""
    return rows.fit_distribution(rows.survey(table, weights, settings), settings).normal


def _chosen(table: Table, weights: Weights, settings: Settings) -> Model:
    """With the components that `n_components` asks for."""
    if settings.n_components == "cv":
        return cross_validation.fit(table, weights, settings)
    model = engine.fit(table, weights, settings)[0]
    if settings.n_components != "parallel":
        return model
    return parallel.choose(model, parallel.thresholds(table, weights, model, settings))


def _with_gaps(observed: Observed, settings: Settings) -> Model:
    if settings.n_components == "cv":
        raise ValueError(
            "n_components='cv' cannot take gaps, since their fills would make held-out rows look "
            "more likely than they are. Use 'parallel', or choose the count on the complete rows."
        )
    engine.set_goal(settings, observed.weights.totals, observed.table.layout, F64)
    model = components.decompose(rows.fit_distribution(observed, settings), settings)
    if settings.n_components != "parallel":
        return model
    return parallel.choose(model, parallel.thresholds_with_gaps(observed, model, settings))


def _resumed(fitted: Fitted, settings: Settings) -> Stream:
    if fitted.stream is None:
        raise ValueError(
            "This model cannot take more rows, since it keeps no digest of the earlier ones. fit "
            f"keeps one for up to {RESUMABLE_WIDTH} columns, or for as many components as columns, "
            "unless svd_solver is 'randomized' or 'arpack', or there were gaps, column weights of "
            "0, parallel analysis or cross-validation. fit_covariance also needs n_samples and "
            "mean for it. save drops it with resumable=False. "
            "Start a new model with partial_fit, or with fit(iter(batches))."
        )
    if fitted.stream.center != settings.center:
        raise ValueError(
            f"The rows so far were fitted with center={fitted.stream.center}. "
            "Use the same for all rows."
        )
    return fitted.stream
