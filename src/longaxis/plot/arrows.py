"""Arrows from one origin, and names for them or for points, that never overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyArrowPatch

from longaxis.dtypes import Host
from longaxis.plot.text import write

_INK = "0.1"
_NAME_INK = "#8b1a1a"
"""The colour of names and their leader lines, so that those are not taken for arrows."""
_BACKING = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5}
_PAD = 1.5
"""The padding around each name, in points."""
_CLEARANCE = 8
"""The distance to keep between a name and the tips of the other arrows, in points."""
_REACH = np.array([2, 5, 9, 14, 20, 27, 35, 44, 54, 65, 77, 90, 105, 120, 140])
"""How far from its tip a name is tried, in points."""
_TURNS = np.linspace(-np.pi, np.pi, 24, endpoint=False)
_SAMPLES = np.linspace(0.3, 1, 8)
"""Where along an arrow a name counts as covering it."""
_COVER_COST = 25
"""How many points farther from its tip a name will move to uncover one such sample."""
_MOST_COVERED = 4
"""At most this many covered samples count, or a name would stray too far from its tip."""


def draw_arrows(
    ax: Axes, origin: Host, tips: Host, names: Sequence[str], total: int = 0, note: str = ""
) -> None:
    """Earlier names get the better places. The note says so if fewer than `total` are shown."""
    for tip in tips:
        arrow = FancyArrowPatch(
            tuple(origin), tuple(tip), arrowstyle="-|>", mutation_scale=9, shrinkA=0, shrinkB=0
        )
        ax.add_artist(arrow).set(color=_INK, linewidth=1.2 if len(tips) < 15 else 0.6, zorder=2)
    ax.update_datalim([origin, *tips])
    ax.autoscale_view()
    ax.add_artist(_Names(ax, origin, tips, names, total, note))


def draw_names(ax: Axes, points: Host, names: Sequence[str], total: int) -> None:
    """Places names as `draw_arrows` does, but for rows, which have no arrows."""
    ax.add_artist(_Names(ax, None, points, names, total, ""))


class _Names(Artist):
    """Places the names at each drawing, since their room changes with layout, size and zoom."""

    def __init__(
        self, ax: Axes, origin: Host | None, tips: Host, names: Sequence[str], total: int, note: str
    ) -> None:
        super().__init__()
        self.set(zorder=2.5, in_layout=False)
        style: dict[str, Any] = {
            "color": _NAME_INK,
            "bbox": _BACKING,
            "in_layout": False,
            "zorder": 4,
        }
        size = "small" if len(names) < 15 else "x-small"
        self._texts = [
            write(ax.text(x, y, "", ha="center", va="center", size=size, **style), name)
            for (x, y), name in zip(tips, names, strict=True)
        ]
        self._caption = ax.text(0.01, 0.01, "", transform=ax.transAxes, va="bottom", **style)
        self._caption.set(fontsize="x-small", color=_INK)
        self._leaders = LineCollection([], colors=_NAME_INK, linewidths=0.5, zorder=3)
        ax.add_collection(self._leaders, autolim=False)
        self._ax, self._origin, self._tips, self._total, self._note = ax, origin, tips, total, note

    def draw(self, renderer: Any) -> None:
        point, data = renderer.points_to_pixels(1.0), self._ax.transData
        origin = data.transform((0, 0) if self._origin is None else self._origin)
        tips, samples = data.transform(self._tips), _SAMPLES[-1 if self._origin is None else 0 :]
        shafts = (origin + samples[:, None, None] * (tips - origin)).reshape(-1, 1, 2)
        shafts = shafts.repeat(2, axis=1)
        # Write the longest possible caption first, so that no name takes its room.
        self._write_caption(max(self._total - 1, 0))
        taken = [self._caption.get_window_extent(renderer).padded(_PAD * point).get_points()]
        frame, leaders = self._ax.bbox, []
        for text, tip in zip(self._texts, tips, strict=True):
            text.set_visible(True)
            half = np.array(text.get_window_extent(renderer).size) / 2 + _PAD * point
            centres, costs = _places(tip, tip - origin, half, point)
            free = np.all((centres - half >= frame.p0) & (centres + half <= frame.p1), axis=1)
            free &= _overlaps(centres, half, np.array(taken)) == 0
            if not (free.any() and frame.contains(*tip)):
                text.set_visible(False)
                continue
            centres, costs = centres[free], costs[free]
            covered = np.minimum(_overlaps(centres, half, shafts), _MOST_COVERED)
            # A name that lies about as near to another tip as to its own would be misread.
            own = _distances(centres, half, tip[None])
            others = _distances(centres, half, tips[np.any(tips != tip, axis=1)])
            misread = others < own + (_CLEARANCE * point) ** 2
            centre = centres[np.argmin(costs + _COVER_COST * (covered + 2 * misread))]
            text.set_position(tuple(data.inverted().transform(centre)))
            taken.append(np.array([centre - half, centre + half]))
            inner = half - _PAD * point
            end = np.clip(tip, centre - inner, centre + inner)
            leaders.append(data.inverted().transform([tip, end]))
        self._leaders.set_segments(leaders)
        self._write_caption(len(leaders))
        self.stale = False

    def _write_caption(self, shown: int) -> None:
        kind = "rows" if self._origin is None else "variables"
        count = f"{shown} of {self._total} {kind} named" if shown < self._total else ""
        self._caption.set_text("; ".join(filter(None, [self._note, count])))


def _places(tip: Host, heading: Host, half: Host, point: float) -> tuple[Host, Host]:
    """Centres for a box around a tip, and their costs: near and straight ahead is best."""
    angles = np.arctan2(heading[1], heading[0]) + _TURNS
    ways = np.column_stack([np.cos(angles), np.sin(angles)])
    edge = half * np.clip(2 * ways, -1, 1)
    centres = tip + edge + ways * (point * _REACH[:, None, None])
    return centres.reshape(-1, 2), (_REACH[:, None] + 8 * np.abs(_TURNS)).ravel()


def _distances(centres: Host, half: Host, tips: Host) -> Host:
    """The squared distance from a name at each centre to the nearest tip."""
    x, y = (np.maximum(np.abs(centres[:, i, None] - tips[:, i]) - half[i], 0) for i in (0, 1))
    return (x * x + y * y).min(axis=1, initial=np.inf)


def _overlaps(centres: Host, half: Host, boxes: Host) -> Host:
    """How many of the boxes, each a pair of corners, a name at each centre would touch."""
    touches = np.ones((len(centres), len(boxes)), bool)
    for axis in (0, 1):
        middle = centres[:, axis, None]
        touches &= middle - half[axis] < boxes[:, 1, axis]
        touches &= middle + half[axis] > boxes[:, 0, axis]
    return np.count_nonzero(touches, axis=1)
