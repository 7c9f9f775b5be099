"""Points coloured by their labels, with a legend or a colour bar."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from longaxis.dtypes import Host
from longaxis.plot.dots import MANY, MARKERS, Dots
from longaxis.plot.labels import Labels
from longaxis.plot.text import write

_GREY = "0.75"
_RARE = 0.05
"""A class under this share of the largest one is drawn above the rest."""
_OUTLINED = 1000
"""Up to this many rare points get an outline. More would merge into black."""
_LEGEND_ROWS = 21
_LISTED = 40


class Entry(NamedTuple):
    name: str
    colour: Any
    marker: str = "o"


def draw_cloud(ax: Axes, points: Host, labels: Labels | None, colour: str = "C0") -> None:
    if labels is None:
        Dots(ax, points, facecolors=colour)
        return
    values, missing = labels.values, np.isnan(labels.values)
    if missing.any():
        Dots(ax, points[missing], facecolors=_GREY)
    # In sorted data the last label would otherwise cover the others.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~missing))
    entries = []
    if labels.classes is None and len(rows):
        norm = Normalize(np.nanmin(values), np.nanmax(values))
        dots = Dots(ax, points[rows], array=values[rows], norm=norm)
        write(ax.figure.colorbar(dots, ax=ax).ax.yaxis.label, labels.title)
    elif labels.classes:
        entries = _draw_classes(ax, points[rows], values[rows].astype(int), labels.classes)
    if missing.any():
        entries.append(Entry("(missing)", _GREY))
    if labels.classes is not None:
        legend_beside(ax, entries, labels.title)
    elif entries:
        _legend(ax, entries, loc="upper right")


def _draw_classes(ax: Axes, points: Host, codes: Host, classes: list[str]) -> list[Entry]:
    counts, colours = np.bincount(codes), palette(len(classes))
    is_rare = (counts < _RARE * counts.max())[codes]
    rare = np.flatnonzero(is_rare)
    rare = rare[np.argsort(-counts[codes[rare]], kind="stable")]
    style = {"cmap": ListedColormap(colours), "norm": Normalize(-0.5, len(classes) - 0.5)}
    # The palette's strong and pale versions of one colour get different marker shapes.
    numbers, has_shapes = np.arange(len(classes)), len(points) <= MANY
    shapes = (numbers + numbers // len(MARKERS)) % len(MARKERS) * has_shapes
    for rows, outlined in ((np.flatnonzero(~is_rare), False), (rare, len(rare) <= _OUTLINED)):
        if len(rows):
            own = shapes[codes[rows]] if has_shapes else None
            Dots(ax, points[rows], outlined=outlined, shapes=own, array=codes[rows], **style)
    listed = np.sort(np.argsort(-counts, kind="stable")[:_LISTED])
    entries = [Entry(classes[i], colours[i], MARKERS[shapes[i]]) for i in listed]
    if len(classes) > _LISTED:
        entries.append(Entry(f"and {len(classes) - _LISTED:,} more", "none"))
    return entries


def palette(count: int) -> Host:
    if count > 20:
        return colormaps["turbo"](np.linspace(0, 1, count))
    # The ten strong colours first, then their pale twins.
    return colormaps["tab20"](np.r_[0:20:2, 1:20:2][:count])


def _legend(ax: Axes, entries: list[Entry], **style: Any) -> Legend:
    handles = [Line2D([], [], linestyle="", marker=e.marker, color=e.colour) for e in entries]
    # The names go in afterwards: matplotlib drops those that start with an underscore.
    legend = ax.legend(handles, ["-"] * len(handles), fontsize="small", handletextpad=0.1, **style)
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        write(text, entry.name)
    return legend


def legend_beside(ax: Axes, entries: list[Entry], title: str) -> None:
    """Draws the legend outside the axes, where it hides no point."""
    legend = _legend(
        ax,
        entries,
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=1 + (len(entries) - 1) // _LEGEND_ROWS if entries else 1,
        labelspacing=0.3,
        columnspacing=0.5,
        borderaxespad=0,
        frameon=False,
    )
    write(legend.get_title(), title)
    if ax.figure.figure.get_layout_engine() is None:
        # Nothing else will make room, so take it from the axes, as a colour bar does.
        left, bottom, width, height = ax.get_position(original=True).bounds
        needed = legend.get_window_extent().width / ax.figure.bbox.width
        ax.set_position((left, bottom, max(width - needed, width / 3), height))
        ax.set_in_layout(True)
