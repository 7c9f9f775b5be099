"""A scatter plot whose drawing time follows the picture's size, and not the number of points."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.transforms import IdentityTransform

from longaxis.dtypes import Host

MANY = 10_000
"""With more points than this, dots are too small for shapes to tell them apart."""
MARKERS = "o^sDvPX<>*"
_PATHS = [
    style.get_path().transformed(style.get_transform()) for style in map(MarkerStyle, MARKERS)
]
_CELL = 0.8
"""The side, in points, of a cell that shows only one dot: under half the smallest dot's width."""


class Dots(PathCollection):
    """Of the dots that fall on one spot, only the one on top is painted.

    That is decided at each drawing, so every point is kept and zooming in shows the others.
    """

    def __init__(
        self,
        ax: Axes,
        points: Host,
        *,
        outlined: bool = False,
        shapes: Host | None = None,
        **style: Any,
    ) -> None:
        """`shapes` holds each point's place in `MARKERS`, for at most `MANY` points."""
        area = float(np.clip(900 / np.sqrt(len(points) or 1), 3, 24))
        super().__init__(
            [Path.circle(radius=0.5)] if shapes is None else [_PATHS[i] for i in shapes],
            sizes=[area],
            offsets=points,
            offset_transform=ax.transData,
            linewidths=0.6 if outlined else 0,
            edgecolors="black",
            **style,
        )
        self.set(transform=IdentityTransform(), rasterized=len(points) > MANY, in_layout=False)
        ax.add_collection(self, autolim=False)
        ax.update_datalim(points)
        ax.autoscale_view()

    @allow_rasterization  # type: ignore[untyped-decorator]
    def draw(self, renderer: Any) -> None:
        points, values = np.asarray(self.get_offsets()), self.get_array()
        if len(points) <= MANY:
            return super().draw(renderer)
        shown = self._on_top(points, renderer.points_to_pixels(_CELL))
        try:
            self.set_offsets(points[shown])
            self.set_array(None if values is None else values[shown])
            return super().draw(renderer)
        finally:
            self.set_offsets(points)
            self.set_array(values)
            self.stale = False

    def _on_top(self, points: Host, cell: float) -> Host:
        assert self.axes is not None
        box = self.axes.bbox.padded(4 * cell)
        x, y = ((self.get_offset_transform().transform(points) - box.p0) / cell).T
        across, up = int(box.width / cell) + 1, int(box.height / cell) + 1
        inside = np.flatnonzero((x >= 0) & (x < across) & (y >= 0) & (y < up))
        last = np.full(across * up, -1)
        np.maximum.at(last, x[inside].astype(int) * up + y[inside].astype(int), inside)
        return np.sort(last[last >= 0])
