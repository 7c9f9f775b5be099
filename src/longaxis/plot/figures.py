"""The four plots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator, PercentFormatter

from longaxis.api.pca import PCA
from longaxis.dtypes import Host
from longaxis.model.record import Model
from longaxis.model.summary import component_names
from longaxis.plot import inputs
from longaxis.plot.arrows import draw_arrows
from longaxis.plot.cloud import draw_cloud
from longaxis.plot.labels import read_labels
from longaxis.plot.text import write

_MOST_BARS = 60
_PALE = "#9ecae1"


def scree(pca: PCA, ax: Axes | None = None, *, top: int | None = None) -> Axes:
    """The share of the variance in each component, and the running sum.

    Parameters
    ----------
    pca : PCA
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
    model = inputs.model_of(pca)
    shares = model.shares[: inputs.read_top(top, model.n_components)]
    numbers, few = np.arange(1, len(shares) + 1), len(shares) <= _MOST_BARS
    ax = _canvas(ax)
    if few:
        ax.bar(numbers, shares, color="C0", label="share")
    else:
        # Bars thinner than a pixel come and go.
        edges = np.arange(len(shares) + 1) + 0.5
        ax.stairs(shares, edges, fill=True, color="C0", linewidth=1, label="share")
    ax.plot(numbers, np.cumsum(shares), ".-" if few else "-", color="C1", label="cumulative")
    ax.set(xlabel="Component", ylabel="Share of the variance", ylim=(0, None))
    if few:
        ax.set_xlim(0.4, len(shares) + 0.6)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="center right")
    return ax


def scores(
    pca: PCA,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    continuous: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows of X on two components, as `transform` gives them.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    X : anything that `transform` takes
    labels : array of shape (n_samples,) or None, default=None
        Text, booleans, categoricals and up to 20 distinct whole numbers are classes, and get a
        legend. Other numbers get a colour bar.
    components : two ints, default=(0, 1)
        Rows of `components_`: 0 is PC1.
    continuous : bool or None, default=None
        Forces a colour bar, or a legend.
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
    model = inputs.model_of(pca)
    pair = inputs.read_components(model, components)
    points = inputs.scores_on(pca, X, pair, whiten=pca.whiten)
    ax = _cloud(ax, points, labels, continuous, "C0")
    _name_components(ax, model, pair, ", whitened" if pca.whiten else "")
    return ax


def biplot(
    pca: PCA,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    names: Sequence[str] | None = None,
    top: int | None = 30,
    continuous: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Whitened scores, and an arrow of `loadings_` for each variable.

    A point's dot product with a loading is that row's centred, scaled value as the two components
    rebuild it. All arrows are stretched by one factor, which the plot states.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    X, labels, components, continuous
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
    model = inputs.model_of(pca)
    pair = inputs.read_components(model, components)
    names, top = inputs.read_names(pca, names), inputs.read_top(top, model.map.width)
    points = inputs.scores_on(pca, X, pair, whiten=True)
    ax = _cloud(ax, points, labels, continuous, _PALE)

    loadings = _loadings(model, pair).T
    lengths = np.hypot(*loadings.T)
    # Most of the cloud sets the size, so that one outlier does not.
    reach = float(np.quantile(np.hypot(*points.T), 0.99)) if points.any() else 1.0
    factor = float(f"{(reach or 1.0) / (lengths.max() or 1.0):.2g}")
    order = np.argsort(-lengths, kind="stable")
    tips, origin = factor * loadings[order], np.zeros(2)
    faint = [[origin, tip] for tip in tips[top:]]
    ax.add_collection(LineCollection(faint, colors="0.4", linewidths=0.4, alpha=0.4), autolim=False)
    named = [names[i] for i in order[:top]]
    # Room beside the tips, more for longer names.
    ax.update_datalim(tips * [min(1.2 + max(map(len, named)) / 30, 2.0), 1.2])
    draw_arrows(ax, origin, tips[:top], named, model.map.width, f"arrows: loadings × {factor:g}")
    ax.set_aspect("equal", adjustable="datalim")
    _name_components(ax, model, pair, ", whitened")
    return ax


def axes(
    pca: PCA,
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
    pca : PCA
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
    model = inputs.model_of(pca)
    names = inputs.read_names(pca, names)
    pair = inputs.read_columns(names, columns)
    components = range(min(model.n_components, 2)) if components is None else components
    chosen = inputs.read_components(model, components, pair=False)
    ax = _cloud(ax, inputs.columns_of(pca, X, pair), labels, continuous, _PALE)

    units = np.ones(2) if model.map.scale is None else model.map.scale[pair]
    mean = (model.map.mean + model.map.mean_low)[pair]
    tips = mean + _loadings(model, chosen)[:, pair] * units
    draw_arrows(ax, mean, tips, [_title(model, i) for i in chosen])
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
    ax: Axes | None, points: Host, labels: Any, continuous: bool | None, colour: str
) -> Axes:
    # Read first, so that bad labels leave no empty figure behind.
    read = None if labels is None else read_labels(labels, len(points), continuous)
    ax = _canvas(ax)
    draw_cloud(ax, points, read, colour)
    return ax


def _loadings(model: Model, components: list[int]) -> Host:
    return model.map.axes[components] * model.map.deviations[components, None]


def _title(model: Model, component: int) -> str:
    share = model.shares[component]
    percent = f"{share:.1%}" if share >= 0.001 else f"{100 * share:.1g}%"
    return f"{component_names(component + 1)[-1]} ({percent})"


def _name_components(ax: Axes, model: Model, pair: list[int], suffix: str) -> None:
    write(ax.xaxis.label, _title(model, pair[0]) + suffix)
    write(ax.yaxis.label, _title(model, pair[1]) + suffix)
