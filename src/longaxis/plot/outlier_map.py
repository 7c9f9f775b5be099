"""The plot of each row's two distances from a model."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from longaxis.api.pca import PCA
from longaxis.api.rotation import Rotation
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Host
from longaxis.plot import inputs
from longaxis.plot.arrows import draw_names
from longaxis.plot.canvas import cloud_canvas
from longaxis.plot.labels import LabelValues

_MOST_NAMED = 15
_FAR = 10
"""A distance of this many times its limit would squeeze the ordinary rows on a linear scale."""


def outliers(
    pca: PCA | Rotation,
    X: object,
    labels: LabelValues | None = None,
    *,
    alpha: float = 0.05,
    rows: Literal["new", "fitted"] = "new",
    row_names: Collection[object] | bool | None = True,
    continuous: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's T² and reconstruction error, with a line at the control limit of each.

    Rows to the right lie far out along the components, and rows at the top lie away from them.
    Where a row is over ten times a limit, that scale turns logarithmic near the limit.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    X, labels, continuous
        As for `scores`.
    alpha : float, default=0.05
        The share of normally distributed rows that each limit flags.
    rows : "new" or "fitted", default="new"
        Pass "fitted" if X holds the rows of the fit, which have limits of their own.
    row_names : list of shape (n_samples,), bool or None, default=True
        True takes a pandas frame's index, or else the rows' numbers. The 15 rows that are furthest
        beyond a limit are named, where there is room.
    ax : matplotlib Axes or None, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from longaxis import PCA, plot
    >>> X = load_iris().data
    >>> plot.outliers(PCA(2).fit(X), X, alpha=0.01, rows="fitted").get_xlabel()
    "Hotelling's T² (limit 8.99)"
    """
    fitted, model, _, _ = inputs.subject_of(pca)
    if model.n_components >= model.dimensions:
        raise ValueError(
            "The model keeps every direction, so no row has a reconstruction error. "
            "Keep fewer components, with truncate."
        )
    limits = np.array(fitted.control_limits(alpha, rows))
    distances = [to_host(fitted.hotelling_t2(X)), to_host(fitted.reconstruction_error(X))]
    if distances[0].ndim != 1:
        raise ValueError("X must be a matrix, with one point in each row. Reshape it to (-1, d).")
    points = np.column_stack(distances).astype(F64)
    names = inputs.read_row_names(X, row_names, len(points))

    ax = cloud_canvas(ax, points, labels, continuous, "C0")
    for name, values, limit in zip("xy", points.T, limits, strict=True):
        _scale(ax, name, values, limit)
    for line, limit in zip((ax.axvline, ax.axhline), limits, strict=True):
        line(limit, color="0.25", linestyle="--", linewidth=1)
    flagged = np.flatnonzero((points > limits).any(axis=1))
    if names is not None:
        excess = np.divide(points[flagged], limits, out=points[flagged], where=limits > 0)
        named = flagged[np.argsort(-excess.max(axis=1), kind="stable")[:_MOST_NAMED]]
        draw_names(ax, points[named], [str(names[row]) for row in named], total=0)
    ax.set_xlabel(f"Hotelling's T² (limit {limits[0]:.3g})")
    ax.set_ylabel(f"Reconstruction error (limit {limits[1]:.3g})")
    note = f"{len(flagged):,} of {len(points):,} beyond the {100 * alpha:g}% limits for {rows} rows"
    ax.set_title(note, loc="right", fontsize="small")
    return ax


def _scale(ax: Axes, name: str, values: Host, limit: float) -> None:
    """Makes an axis run from zero to past the limit and the furthest row, with room for names."""
    both = np.append(values, limit)
    end = float(both[np.isfinite(both)].max(initial=0)) or 1.0
    if 0 < _FAR * limit < end:
        # A plain logarithm would give most of the room to the rows that are nearest to zero.
        bend = 10.0 ** round(math.log10(limit))
        getattr(ax, f"set_{name}scale")("symlog", linthresh=bend, subs=range(2, 10))
    scale = getattr(ax, f"{name}axis").get_transform()
    ends = scale.inverted().transform(scale.transform(np.array([end])) * np.array([-0.02, 1.12]))
    getattr(ax, f"set_{name}lim")(*ends)
