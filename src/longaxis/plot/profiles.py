"""Plots with one value for each column of X: the loadings, and the contributions to a distance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from longaxis.api.diagnostics import Distance
from longaxis.api.intervals import Intervals
from longaxis.api.parameters import read_flag
from longaxis.api.pca import PCA
from longaxis.api.rotation import Rotation
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Host
from longaxis.plot import inputs
from longaxis.plot.canvas import PALE, canvas, component_title, legend_above
from longaxis.plot.cloud import Entry, legend_beside, palette
from longaxis.plot.column_axis import ColumnAxis, read_positions
from longaxis.plot.dots import MARKERS
from longaxis.plot.marks import ZERO_LINE
from longaxis.plot.text import PLAIN, shortened

_DISTANCES = {"hotelling_t2": "T²", "reconstruction_error": "reconstruction error"}
_DEFAULT_COMPONENTS = 3
_MOST_NAMED = 40
_SAMPLED_NAMES = 15
_GROUP_WIDTH = 0.7
"""The share of a column's room that its dots take."""


def loadings(
    pca: PCA | Rotation,
    positions: ArrayLike | None = None,
    *,
    components: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    relative: bool = False,
    intervals: Intervals | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each component's `loadings_`, as a line over the columns' positions.

    Up to 40 columns without positions have no order to follow, so they get dots above their names.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    positions : array of shape (n_features,) or None, default=None
        A number or a date for each column, such as its wavelength. None takes the fitted column
        labels, if they are numbers that rise or fall throughout.
    components : list of int or None, default=None
        Rows of `components_`: 0 is PC1. By default the first three, or all of a Rotation's.
    names : list of str or None, default=None
        In place of the fitted column names.
    relative : bool, default=False
        Divides each component by its largest loading in size, so that weak ones show their shape.
    intervals : the result of `pca.intervals(X)`, or None, default=None
        Adds a band around each line, or an error bar to each dot.
    ax : matplotlib Axes or None, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from longaxis import PCA, plot
    >>> ax = plot.loadings(PCA(2, scale=True).fit(load_iris().data))
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['PC1 (73.0%)', 'PC2 (22.9%)']
    """
    subject = inputs.subject_of(pca)
    fitted, model, factors, rotation = subject
    if components is None:
        components = range(model.n_components)[: None if rotation else _DEFAULT_COMPONENTS]
    chosen = inputs.read_components(model, components, pair=False)
    axis = read_positions(fitted, positions, names)
    is_named = bool(fitted._layout.labels) or names is not None
    names = inputs.read_names(fitted, names)
    bounds = inputs.read_intervals(subject, intervals)
    # The loadings, and then any lower and upper bounds.
    values = np.array([factors.loadings, *([] if bounds is None else bounds.loadings)])[:, chosen]
    if relative := read_flag("relative", relative):
        peaks = np.abs(values[0]).max(axis=1, keepdims=True)
        values /= np.where(peaks > 0, peaks, 1.0)
    # Columns left out of the fit get a gap in the line, since a zero would look like a finding.
    values[..., list(model.map.left_out)] = np.nan

    ax, colours, lines = canvas(ax), palette(len(chosen)), values.swapaxes(0, 1)
    if axis is None and len(names) <= _MOST_NAMED:
        markers = _draw_dots(ax, lines, colours)
        _name_columns(ax, names, 1)
    else:
        markers = "s" * len(chosen)
        if axis is None:
            numbers = np.arange(len(names))
            axis = ColumnAxis(numbers, numbers, "" if is_named else "Column")
            if is_named:
                _name_columns(ax, names, math.ceil(len(names) / _SAMPLED_NAMES))
        _draw_lines(ax, axis, lines, colours)
    ax.axhline(0, **ZERO_LINE)
    ax.set_ylabel("Loading, relative to the largest" if relative else "Loading")
    titles = [component_title(factors, i) for i in chosen]
    legend_beside(ax, list(map(Entry, titles, colours, markers)), "")
    return ax


def contributions(
    pca: PCA | Rotation,
    X: object,
    of: Distance = "reconstruction_error",
    *,
    reference: object = None,
    positions: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    top: int | None = 15,
    ax: Axes | None = None,
) -> Axes:
    """Each column's part in the distance of a row, or in the mean distance of several.

    The largest parts are bars, in falling order. Columns with positions get a line over those.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    X : one row, or anything that `transform` takes
        The rows to explain, such as those that raised an alarm.
    of : "reconstruction_error" or "hotelling_t2", default="reconstruction_error"
    reference : anything that `transform` takes, or None, default=None
        Ordinary rows. Their mean parts are drawn too, since some columns always have large ones.
    positions, names
        As for `loadings`.
    top : int or None, default=15
        How many bars to show.
    ax : matplotlib Axes or None, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from longaxis import PCA, plot
    >>> pca = PCA(1).fit([[-2, 0], [2, 0], [0, 1], [0, -1]])
    >>> ax = plot.contributions(pca, [4, 5], names=["flow", "heat"])
    >>> ax.get_yticklabels()[0].get_text()
    'heat'
    """
    fitted = inputs.subject_of(pca).pca
    axis, names = read_positions(fitted, positions, names), inputs.read_names(fitted, names)
    top = inputs.read_top(top, len(names))

    def parts_of(rows: object, subject: str) -> Host:
        parts = to_host(fitted.contributions(inputs.with_row_axis(rows), of))
        if not parts.size:
            raise ValueError(f"{subject} has no rows, so there are no contributions to draw.")
        return parts.reshape(-1, len(names))

    each = parts_of(X, "X")
    parts = each.mean(axis=0, dtype=F64)
    usual = None if reference is None else parts_of(reference, "reference").mean(axis=0, dtype=F64)
    title = f"Contribution to {_DISTANCES[of]}"
    label = "this row" if len(each) == 1 else f"mean of {len(each):,} rows"

    ax = canvas(ax)
    if axis is None:
        order, places = np.argsort(-parts, kind="stable")[:top], np.arange(top)
        if top < len(names) and parts.any():
            label += (
                f": {top} of {len(names):,} columns hold {parts[order].sum() / parts.sum():.0%}"
            )
        ax.barh(places, parts[order], color=PALE, label=label)
        if usual is not None:
            shown = usual[order]
            ax.plot(shown, places, "D", color="0.1", markersize=4, label="reference", clip_on=False)
        ax.set_yticks(places, [shortened(names[i]) for i in order], fontsize="small", **PLAIN)
        ax.set(xlabel=title, xlim=(0, None), ylim=(top - 0.4, -0.6))
    else:
        ax.plot(axis.values, parts[axis.order], label=label)
        ax.fill_between(axis.values, parts[axis.order], alpha=0.2, linewidth=0)
        if usual is not None:
            ax.plot(
                axis.values, usual[axis.order], "--", color="0.1", linewidth=1, label="reference"
            )
        axis.label(ax)
        ax.set(ylabel=title, ylim=(0, None))
    legend_above(ax, ax.get_legend_handles_labels()[0])
    return ax


def _draw_lines(ax: Axes, axis: ColumnAxis, lines: Host, colours: Host) -> None:
    """Each of `lines` holds a component's values, and then any lower and upper bounds."""
    for (middle, *ends), colour in zip(lines[..., axis.order], colours, strict=True):
        ax.plot(axis.values, middle, color=colour)
        if ends:
            ax.fill_between(axis.values, ends[0], ends[1], color=colour, alpha=0.2, linewidth=0)
    axis.label(ax)


def _draw_dots(ax: Axes, lines: Host, colours: Host) -> str:
    """Draws `lines` as dots, side by side in a stripe for each column. Returns their markers."""
    count, _, width = lines.shape
    markers = "".join(MARKERS[i % len(MARKERS)] for i in range(count))
    for i, ((middle, *ends), colour) in enumerate(zip(lines, colours, strict=True)):
        places = np.arange(width) + _GROUP_WIDTH * ((i + 0.5) / count - 0.5)
        ax.plot(places, middle, markers[i], color=colour, markersize=4.5)
        # Without intervals, a stem from zero ties each dot to its column.
        low, high = ends or (np.zeros(width), middle)
        ax.vlines(places, low, high, color=colour, linewidth=1.2 if ends else 0.6)
    for column in range(1, width, 2):
        ax.axvspan(column - 0.5, column + 0.5, color="0.95", linewidth=0, zorder=0)
    ax.set_xlim(-0.5, width - 0.5)
    return markers


def _name_columns(ax: Axes, names: Sequence[str], step: int) -> None:
    shown = [shortened(name) for name in names[::step]]
    style: dict[str, Any] = {"rotation": 90, "fontsize": "small" if len(shown) <= 25 else "x-small"}
    if len(shown) <= _SAMPLED_NAMES:
        # Easier to read, but it takes more room across.
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(0, len(names), step), shown, **style, **PLAIN)
