"""What all the plots share: the Axes to draw on, the components' titles, and a legend above."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from longaxis.dtypes import Host
from longaxis.model.factors import Factors
from longaxis.plot.cloud import draw_cloud
from longaxis.plot.labels import LabelValues, read_labels
from longaxis.plot.marks import draw_ellipses

PALE = "#9ecae1"


def canvas(ax: Axes | None) -> Axes:
    if ax is None:
        # pyplot is imported only here, so that programs with their own figures start no GUI.
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes or None, not {type(ax).__name__}.")
    return ax


def cloud_canvas(
    ax: Axes | None,
    points: Host,
    labels: LabelValues | None,
    continuous: bool | None,
    colour: str,
    coverage: float | None = None,
) -> Axes:
    # Read first, so that bad labels leave no empty figure behind.
    read = None if labels is None else read_labels(labels, len(points), continuous)
    ax = canvas(ax)
    draw_cloud(ax, points, read, colour)
    if coverage is not None:
        draw_ellipses(ax, points, read, coverage)
    return ax


def component_title(factors: Factors, component: int) -> str:
    share = factors.shares[component]
    percent = f"{share:.1%}" if share >= 0.001 else f"{100 * share:.1g}%"
    return f"{factors.names[component]} ({percent})"


def legend_above(ax: Axes, handles: Sequence[Artist]) -> Legend:
    style = {"fontsize": "small", "frameon": False, "borderaxespad": 0, "columnspacing": 1}
    columns = len(handles) if len(handles) < 5 else 3
    return ax.legend(
        handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, **style
    )
