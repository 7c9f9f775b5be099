"""The scree plot."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from longaxis.api.intervals import Intervals
from longaxis.api.parameters import read_flag
from longaxis.api.pca import PCA
from longaxis.api.rotation import Rotation
from longaxis.dtypes import Host
from longaxis.plot import inputs
from longaxis.plot.canvas import PALE, canvas, legend_above
from longaxis.plot.text import PLAIN, shortened

_MOST_BARS = 60
_LEAST_JUDGED = 25
_DARK_ORANGE = "#b35400"


def scree(
    pca: PCA | Rotation,
    ax: Axes | None = None,
    *,
    top: int | None = None,
    log: bool = False,
    intervals: Intervals | None = None,
) -> Axes:
    """The share of the variance in each component, and the running sum on a scale of its own.

    After parallel analysis it also shows the thresholds, and the first components left out. After
    cross-validation it shows those components too, and the held-out log-likelihood takes the place
    of the running sum.

    Parameters
    ----------
    pca : PCA or Rotation
        A fitted model.
    top : int or None, default=None
        How many leading components to show.
    log : bool, default=False
        Points on a logarithmic scale, for shares that span many powers of ten, as those of spectra
        do. Components that are only rounding noise get no point.
    intervals : the result of `pca.intervals(X)`, or None, default=None
        Adds an error bar to each component: its variance's interval, over the fitted total.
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
    >>> plot.scree(PCA().fit(X), log=True).get_yscale()
    'log'
    """
    subject = inputs.subject_of(pca, draws_thresholds=True)
    _, model, factors, rotation = subject
    log, bounds = read_flag("log", log), inputs.read_intervals(subject, intervals)
    shares, kept = factors.shares, model.n_components
    thresholds = None if rotation else model.report.thresholds
    curve = None if rotation else model.report.cross_validation
    judged = curve if thresholds is None else thresholds
    available = kept if judged is None else max(len(judged), kept)
    if judged is not None:
        # Add the rejected components, which show why the choice fell where it did.
        rejected = model.tail_shares[model.tail_multiplicities == 1]
        shares = np.append(shares, np.sort(rejected)[::-1])
        top = max(_LEAST_JUDGED, 2 * kept) if top is None else top
    count = inputs.read_top(top, available)
    shares, numbers, few = shares[:count], np.arange(1, count + 1), count <= _MOST_BARS
    heights = _above_noise(subject, shares) if log else shares

    ax = canvas(ax)
    _draw_shares(ax, heights, kept, log=log, few=few)
    if bounds is not None:
        low, high = (np.sqrt(bounds.explained_variance) / (model.total_deviation or 1.0)) ** 2
        shown = np.flatnonzero(~np.isnan(heights[:kept]))
        ax.vlines(shown + 1, low[shown], high[shown], color="0.1", linewidth=1.2, label="interval")
    if thresholds is not None:
        ax.plot(numbers, thresholds[:count], "--", color="0.1", label="permuted data, 95%")
    ax.set(xlabel="Component", ylabel="Share of the variance")
    _scale_shares(ax, log=log)
    if few:
        ax.set_xlim(0.4, count + 0.6)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    if rotation and few:
        ax.set_xticks(numbers, [shortened(name) for name in factors.names[:count]], **PLAIN)

    # The running sum has its own scale, on which it cannot flatten the elbow.
    right = ax.twinx()
    ax.figure.sca(ax)
    if curve is None:
        _draw_running_sum(right, shares, few=few)
    else:
        _draw_likelihoods(right, np.array(curve), count, few=few)
    right.yaxis.label.set_color(_DARK_ORANGE)
    right.tick_params(axis="y", labelcolor=_DARK_ORANGE)
    legend_above(ax, [*ax.get_legend_handles_labels()[0], *right.lines])
    return ax


def _above_noise(subject: inputs.Subject, shares: Host) -> Host:
    """The shares, with NaN for rounding noise, which would stretch a logarithmic scale too far."""
    model = subject.model
    floor = (model.tail_noise / (model.total_deviation or 1.0)) ** 2
    counted = np.append(model.map.counted, shares[model.n_components :] > floor)[: len(shares)]
    if not (counted := counted & (shares > 0)).any():
        raise ValueError("log=True needs a component with some variance, and this model has none.")
    return np.where(counted, shares, np.nan)


def _draw_shares(ax: Axes, shares: Host, kept: int, *, log: bool, few: bool) -> None:
    numbers = np.arange(1, len(shares) + 1)
    for part, colour, label in (
        (slice(kept), "C0", "share"),
        (slice(kept, None), PALE, "left out"),
    ):
        if not len(shares[part]):
            continue
        if log:
            # A bar's length means nothing on a scale without a zero.
            ax.plot(
                numbers[part], shares[part], "o-", ms=5 if few else 2, color=colour, label=label
            )
        elif few:
            ax.bar(numbers[part], shares[part], color=colour, label=label)
        else:
            # Draw one filled outline, since bars thinner than a pixel can vanish.
            edges = np.append(numbers[part], numbers[part][-1] + 1) - 0.5
            ax.stairs(shares[part], edges, fill=True, color=colour, linewidth=1, label=label)


def _scale_shares(ax: Axes, *, log: bool) -> None:
    if not log:
        ax.set_ylim(0, None)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        return
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    # A short range holds too few powers of ten to read it by.
    if high < 300 * low:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.yaxis.set_minor_formatter(NullFormatter())


def _draw_running_sum(ax: Axes, shares: Host, *, few: bool) -> None:
    numbers = np.arange(1, len(shares) + 1)
    ax.plot(numbers, np.cumsum(shares), ".-" if few else "-", color="C1", label="cumulative")
    ax.set(ylim=(0, 1.04), ylabel="Cumulative share")
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_likelihoods(ax: Axes, curve: Host, count: int, *, few: bool) -> None:
    curve = np.where(np.isfinite(curve), curve, np.nan)
    shown = curve[:count]
    ax.plot(
        np.arange(1, len(shown) + 1), shown, ".-" if few else "-", color="C1", label="likelihood"
    )
    ax.set_ylabel("Held-out log-likelihood per row")
    if np.isnan(curve).all() or (best := int(np.nanargmax(curve))) >= count:
        return
    ax.plot(best + 1, curve[best], "*", ms=12, color=_DARK_ORANGE, label=f"best: {best + 1}")
    # Too many components can be so much worse that the rise to the peak would look flat.
    rise = curve[best] - np.nanmin(curve[: best + 1])
    if 0 < 2 * rise < curve[best] - np.nanmin(shown):
        ax.set_ylim(curve[best] - 2 * rise, curve[best] + rise / 10)
