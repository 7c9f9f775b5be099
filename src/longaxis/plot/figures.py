"""The plots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator, PercentFormatter

from longaxis.api.pca import PCA
from longaxis.api.rotation import Rotation
from longaxis.dtypes import Host
from longaxis.model.factors import Factors
from longaxis.plot import inputs
from longaxis.plot.arrows import draw_arrows
from longaxis.plot.cloud import draw_cloud
from longaxis.plot.labels import read_labels
from longaxis.plot.marks import draw_ellipses, draw_row_names, draw_zero_lines
from longaxis.plot.text import PLAIN, shortened, write

_MOST_BARS = 60
_LEAST_JUDGED = 25
_PALE, _DARK_ORANGE = "#9ecae1", "#b35400"


def scree(pca: PCA | Rotation, ax: Axes | None = None, *, top: int | None = None) -> Axes:
    """The share of the variance in each component, and the running sum on a scale of its own.

    After parallel analysis it also shows the thresholds, and the first components left out.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    top : int or None, default=None
        How many leading components to show.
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
    >>> plot.scree(PCA().fit(X)).get_xlabel()
    'Component'
    """
    _, model, factors, rotation = inputs.subject_of(pca, draws_thresholds=True)
    shares, kept = factors.shares, model.n_components
    thresholds = None if rotation else model.report.thresholds
    if thresholds is not None:
        # The ones that failed show why the choice fell where it did.
        rejected = model.tail_shares[model.tail_multiplicities == 1]
        shares = np.append(shares, np.sort(rejected)[::-1])[: len(thresholds)]
        top = max(_LEAST_JUDGED, 2 * kept) if top is None else top
    shares = shares[: inputs.read_top(top, len(shares))]
    numbers, few = np.arange(1, len(shares) + 1), len(shares) <= _MOST_BARS
    ax = _canvas(ax)
    for part, colour, label in (
        (slice(kept), "C0", "share"),
        (slice(kept, None), _PALE, "left out"),
    ):
        if not len(shares[part]):
            continue
        if few:
            ax.bar(numbers[part], shares[part], color=colour, label=label)
        else:
            # Bars thinner than a pixel come and go.
            edges = np.append(numbers[part], numbers[part][-1] + 1) - 0.5
            ax.stairs(shares[part], edges, fill=True, color=colour, linewidth=1, label=label)
    if thresholds is not None:
        ax.plot(numbers, thresholds[: len(shares)], "--", color="0.1", label="permuted data, 95%")
    ax.set(xlabel="Component", ylabel="Share of the variance", ylim=(0, None))
    if few:
        ax.set_xlim(0.4, len(shares) + 0.6)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    if rotation and few:
        ax.set_xticks(numbers, [shortened(name) for name in factors.names[: len(shares)]], **PLAIN)
    # The running sum has its own scale, on which it cannot flatten the elbow.
    right = ax.twinx()
    ax.figure.sca(ax)
    right.plot(numbers, np.cumsum(shares), ".-" if few else "-", color="C1", label="cumulative")
    right.set(ylim=(0, 1.04))
    right.set_ylabel("Cumulative share", color=_DARK_ORANGE)
    right.tick_params(axis="y", labelcolor=_DARK_ORANGE)
    for each in (ax, right):
        each.yaxis.set_major_formatter(PercentFormatter(1))
    handles = [*ax.get_legend_handles_labels()[0], *right.lines]
    style = {"fontsize": "small", "frameon": False, "borderaxespad": 0, "columnspacing": 1}
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, **style)
    return ax


def scores(
    pca: PCA | Rotation,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    continuous: bool | None = None,
    row_names: Any = None,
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
    pair, coverage = (
        inputs.read_components(subject.model, components),
        inputs.read_coverage(ellipses),
    )
    whiten = isinstance(pca, PCA) and pca.whiten
    points = subject.scores(X, pair, whiten=whiten)
    row_names = inputs.read_row_names(X, row_names, len(points))
    ax = _cloud(ax, points, labels, continuous, "C0", coverage)
    draw_zero_lines(ax)
    if row_names is not None:
        draw_row_names(ax, points, row_names)
    _name_components(ax, subject.factors, pair, ", whitened" if whiten else "")
    return ax


def biplot(
    pca: PCA | Rotation,
    X: Any,
    labels: Any = None,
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
    pair, coverage = (
        inputs.read_components(subject.model, components),
        inputs.read_coverage(ellipses),
    )
    names = inputs.read_names(subject.pca, names)
    top, points = inputs.read_top(top, len(names)), subject.scores(X, pair, whiten=True)
    ax = _cloud(ax, points, labels, continuous, _PALE, coverage)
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
    hold. After promax, an arrow can leave the circle.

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
    top, ax = inputs.read_top(top, len(names)), _canvas(ax)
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
    X: Any,
    labels: Any = None,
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
    ax = _cloud(ax, inputs.columns_of(fitted, X, pair), labels, continuous, _PALE)

    units = np.ones(2) if model.map.scale is None else model.map.scale[pair]
    mean = (model.map.mean + model.map.mean_low)[pair]
    tips = mean + factors.loadings[chosen][:, pair] * units
    draw_arrows(ax, mean, tips, [_title(factors, i) for i in chosen])
    # The axes are at right angles in scaled units, so those get equal lengths on the page.
    ax.set_aspect(units[0] / units[1], adjustable="datalim")
    write(ax.xaxis.label, names[pair[0]])
    write(ax.yaxis.label, names[pair[1]])
    return ax


def _canvas(ax: Axes | None) -> Axes:
    if ax is None:
        # Only here, so that programs with figures of their own never start a window system.
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes or None, not {type(ax).__name__}.")
    return ax


def _cloud(
    ax: Axes | None,
    points: Host,
    labels: Any,
    continuous: bool | None,
    colour: str,
    coverage: float | None = None,
) -> Axes:
    # Read first, so that bad labels leave no empty figure behind.
    read = None if labels is None else read_labels(labels, len(points), continuous)
    ax = _canvas(ax)
    draw_cloud(ax, points, read, colour)
    if coverage is not None:
        draw_ellipses(ax, points, read, coverage)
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


def _title(factors: Factors, component: int) -> str:
    share = factors.shares[component]
    percent = f"{share:.1%}" if share >= 0.001 else f"{100 * share:.1g}%"
    return f"{factors.names[component]} ({percent})"


def _name_components(ax: Axes, factors: Factors, pair: list[int], suffix: str) -> None:
    write(ax.xaxis.label, _title(factors, pair[0]) + suffix)
    write(ax.yaxis.label, _title(factors, pair[1]) + suffix)
