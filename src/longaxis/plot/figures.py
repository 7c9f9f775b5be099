"""The plots on a plane of two components, or of two columns."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from longaxis.api.pca import PCA
from longaxis.api.rotation import Rotation
from longaxis.dtypes import Host
from longaxis.model.factors import Factors
from longaxis.plot import inputs
from longaxis.plot.arrows import draw_arrows
from longaxis.plot.canvas import PALE, canvas, cloud_canvas, component_title
from longaxis.plot.labels import LabelValues
from longaxis.plot.marks import draw_row_names, draw_zero_lines
from longaxis.plot.text import write


def scores(
    pca: PCA | Rotation,
    X: object,
    labels: LabelValues | None = None,
    *,
    components: Sequence[int] = (0, 1),
    continuous: bool | None = None,
    row_names: Collection[object] | bool | None = None,
    ellipses: bool | float = False,
    ax: Axes | None = None,
) -> Axes:
    """The rows of X on two components, as `transform` gives them.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    X : anything that `transform` takes
    labels : array of shape (n_samples,) or None, default=None
        Text, booleans, categoricals and up to 20 distinct whole numbers are classes, and get a
        legend. Other numbers get a colour bar.
    components : two ints, default=(0, 1)
        Rows of `components_`: 0 is PC1.
    continuous : bool or None, default=None
        Forces a colour bar, or a legend.
    row_names : list of shape (n_samples,), True or None, default=None
        True takes a pandas frame's index, or else the rows' numbers. Up to 100 of the outermost
        rows are named, where there is room.
    ellipses : bool or float, default=False
        An ellipse around each class, or around all the rows, that would hold this share of normal
        data. True is 0.95.
    ax : matplotlib Axes or None, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from longaxis import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> plot.scores(PCA().fit(X), X, species).get_xlabel()
    'PC1 (92.5%)'
    """
    subject = inputs.subject_of(pca)
    pair = inputs.read_components(subject.model, components)
    coverage = inputs.read_coverage(ellipses)
    whiten = isinstance(pca, PCA) and pca.whiten
    points = subject.scores(X, pair, whiten=whiten)
    names = inputs.read_row_names(X, row_names, len(points))
    ax = cloud_canvas(ax, points, labels, continuous, "C0", coverage)
    draw_zero_lines(ax)
    if names is not None:
        draw_row_names(ax, points, names)
    _name_components(ax, subject.factors, pair, ", whitened" if whiten else "")
    return ax


def biplot(
    pca: PCA | Rotation,
    X: object,
    labels: LabelValues | None = None,
    *,
    components: Sequence[int] = (0, 1),
    names: Sequence[str] | None = None,
    top: int | None = 30,
    continuous: bool | None = None,
    ellipses: bool | float = False,
    ax: Axes | None = None,
) -> Axes:
    """Whitened scores, and an arrow of `loadings_` for each variable.

    A point's dot product with a loading is that row's centred, scaled value as the two components
    rebuild it. All arrows are stretched by one factor, which the plot states.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    X, labels, components, continuous, ellipses
        As for `scores`.
    names : list of str or None, default=None
        In place of the fitted column names.
    top : int or None, default=30
        The longest arrows are named where there is room, and the rest are faint lines.
    ax : matplotlib Axes or None, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from longaxis import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> plot.biplot(PCA(scale=True).fit(X), X, species).get_xlabel()
    'PC1 (73.0%), whitened'
    """
    subject = inputs.subject_of(pca)
    pair = inputs.read_components(subject.model, components)
    coverage = inputs.read_coverage(ellipses)
    names = inputs.read_names(subject.pca, names)
    top, points = inputs.read_top(top, len(names)), subject.scores(X, pair, whiten=True)
    ax = cloud_canvas(ax, points, labels, continuous, PALE, coverage)
    draw_zero_lines(ax)

    loadings = subject.factors.loadings[pair].T
    # Most of the cloud sets the size, so that one outlier does not.
    reach = float(np.quantile(np.hypot(*points.T), 0.99)) if points.any() else 1.0
    factor = float(f"{(reach or 1.0) / (np.hypot(*loadings.T).max() or 1.0):.2g}")
    tips, named = _variables(ax, factor * loadings, names, top, f"arrows: loadings × {factor:g}")
    # Room beside the tips, more for longer names.
    ax.update_datalim(tips * [min(1.2 + max(map(len, named)) / 30, 2.0), 1.2])
    ax.autoscale_view()
    ax.set_aspect("equal", adjustable="datalim")
    _name_components(ax, subject.factors, pair, "" if subject.rotation else ", whitened")
    return ax


def circle(
    pca: PCA | Rotation,
    *,
    components: Sequence[int] = (0, 1),
    names: Sequence[str] | None = None,
    top: int | None = 30,
    ax: Axes | None = None,
) -> Axes:
    """The correlation circle: an arrow to each variable's correlations with two components.

    If those are uncorrelated, an arrow's squared length is the share of its variable that they
    hold. After promax or oblimin, an arrow can leave the circle.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    components, names, top
        As for `biplot`.
    ax : matplotlib Axes or None, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from longaxis import PCA, plot
    >>> plot.circle(PCA(scale=True).fit(load_iris().data)).get_xlabel()
    'PC1 (73.0%)'
    """
    subject = inputs.subject_of(pca)
    pair = inputs.read_components(subject.model, components)
    names = inputs.read_names(subject.pca, names)
    top, ax = inputs.read_top(top, len(names)), canvas(ax)
    angles = np.linspace(0, 2 * np.pi, 361)
    ax.plot(np.cos(angles), np.sin(angles), color="0.4", linewidth=0.8)
    draw_zero_lines(ax)
    _variables(ax, subject.factors.correlations[pair].T, names, top)
    ticks = np.linspace(-1, 1, 5)
    ax.set(xticks=ticks, yticks=ticks, xlim=(-1.3, 1.3), ylim=(-1.15, 1.15), aspect="equal")
    _name_components(ax, subject.factors, pair, "")
    return ax


def axes(
    pca: PCA | Rotation,
    X: object,
    labels: LabelValues | None = None,
    *,
    columns: Sequence[int | str] = (0, 1),
    components: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    continuous: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Two columns of X in their own units, with principal axes one standard deviation long.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    X, labels, names, continuous
        As for `biplot`.
    columns : two ints or names, default=(0, 1)
        If X has more, the arrows are the axes' projections on these two.
    components : list of int or None, default=None
        The axes to draw, by default the first two.
    ax : matplotlib Axes or None, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from longaxis import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> plot.axes(PCA().fit(X), X, columns=(0, 2)).get_ylabel()
    'x2'
    """
    fitted, model, factors, _ = inputs.subject_of(pca)
    names = inputs.read_names(fitted, names)
    pair = inputs.read_columns(names, columns)
    components = range(min(model.n_components, 2)) if components is None else components
    chosen = inputs.read_components(model, components, pair=False)
    ax = cloud_canvas(ax, inputs.columns_of(fitted, X, pair), labels, continuous, PALE)

    units = np.ones(2) if model.map.scale is None else model.map.scale[pair]
    mean = (model.map.mean + model.map.mean_low)[pair]
    tips = mean + factors.loadings[chosen][:, pair] * units
    draw_arrows(ax, mean, tips, [component_title(factors, i) for i in chosen])
    # The axes are at right angles in scaled units, so those get equal lengths on the page.
    ax.set_aspect(units[0] / units[1], adjustable="datalim")
    write(ax.xaxis.label, names[pair[0]])
    write(ax.yaxis.label, names[pair[1]])
    return ax


def _variables(
    ax: Axes, tips: Host, names: Sequence[str], top: int, note: str = ""
) -> tuple[Host, list[str]]:
    """Named arrows to the `top` furthest tips, and faint lines to the rest."""
    order, origin = np.argsort(-np.hypot(*tips.T), kind="stable"), np.zeros(2)
    tips, named = tips[order], [names[i] for i in order[:top]]
    faint = [[origin, tip] for tip in tips[top:]]
    ax.add_collection(LineCollection(faint, colors="0.4", linewidths=0.4, alpha=0.4), autolim=False)
    draw_arrows(ax, origin, tips[:top], named, len(names), note)
    return tips, named


def _name_components(ax: Axes, factors: Factors, pair: list[int], suffix: str) -> None:
    write(ax.xaxis.label, component_title(factors, pair[0]) + suffix)
    write(ax.yaxis.label, component_title(factors, pair[1]) + suffix)
