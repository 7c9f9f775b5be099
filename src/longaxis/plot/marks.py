"""What may be drawn over a cloud of scores: zero lines, the classes' ellipses, and row names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from longaxis.dtypes import Host
from longaxis.plot.arrows import draw_names
from longaxis.plot.cloud import palette
from longaxis.plot.labels import Labels

_MOST_NAMED = 100
ZERO_LINE: dict[str, Any] = {"color": "0.6", "linewidth": 0.6, "linestyle": "--", "zorder": 0.5}


def draw_zero_lines(ax: Axes) -> None:
    for line in (ax.axhline, ax.axvline):
        line(0, **ZERO_LINE)


def draw_ellipses(ax: Axes, points: Host, labels: Labels | None, coverage: float) -> None:
    """Each ellipse holds `coverage` of a normal distribution fitted to its class."""
    radius = math.sqrt(-2 * math.log1p(-coverage))
    groups: list[tuple[Host, str | Host]] = [(points, "C0")]
    if labels is not None and labels.classes is not None:
        colours = palette(len(labels.classes))
        groups = [(points[labels.values == code], colour) for code, colour in enumerate(colours)]
    for members, colour in groups:
        if len(members) < 3:
            continue
        variances, ways = np.linalg.eigh(np.cov(members.T))
        height, width = 2 * radius * np.sqrt(np.maximum(variances, 0))
        angle = math.degrees(math.atan2(ways[1, 1], ways[0, 1]))
        outline = Ellipse(tuple(members.mean(axis=0)), width, height, angle=angle, zorder=0.8)
        outline.set(edgecolor=colour, facecolor=(colour, 0.08))
        ax.add_patch(outline)
    ax.autoscale_view()


def draw_row_names(ax: Axes, points: Host, names: Sequence[object]) -> None:
    """The outermost rows come first, since they are the ones that a reader asks about."""
    spread = np.abs(points).mean(axis=0)
    reach = np.hypot(*(points / np.where(spread > 0, spread, 1.0)).T)
    chosen = np.argsort(-reach, kind="stable")[:_MOST_NAMED]
    ax.margins(0.1)
    draw_names(ax, points[chosen], [str(names[row]) for row in chosen], len(points))
