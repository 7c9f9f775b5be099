"""Where the columns of X lie along a line, as the wavelengths of a spectrum do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from numpy.typing import ArrayLike

from longaxis.api.applying import Applying
from longaxis.api.parameters import in_column_order
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host
from longaxis.plot.text import write


class ColumnAxis(NamedTuple):
    values: Host
    """Numbers or dates, in rising order."""
    order: Host
    """The index of the column at each of those values."""
    title: str

    def label(self, ax: Axes) -> None:
        write(ax.xaxis.label, self.title)
        ax.margins(x=0)
        if self.values.dtype.kind == "M":
            dates = ConciseDateFormatter(ax.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_formatter(dates)


def read_positions(pca: Applying, positions: ArrayLike | None, names: object) -> ColumnAxis | None:
    """The columns' positions, as given or read from their labels. None if they have none."""
    if positions is not None and names is not None:
        raise ValueError("Give positions or names, not both: each labels the columns.")
    layout = pca._layout
    if positions is None:
        values = _numbers_in(layout.labels) if layout.labels and names is None else None
        if values is None:
            return None
    else:
        values = to_host(positions)
        is_valid = values.shape == (layout.width,) and values.dtype.kind in "iufM"
        if not (is_valid and np.isfinite(values).all()):
            raise ValueError(
                f"positions must be {layout.width} finite numbers or datetime64 dates, one for "
                f"each column, not {values.dtype} of shape {values.shape}. For text, use names."
            )
        values = in_column_order(values, positions, layout, "positions", "value")
    order, title = np.argsort(values, kind="stable"), getattr(positions, "name", None)
    return ColumnAxis(values[order], order, title if isinstance(title, str) else "")


def _numbers_in(labels: tuple[str, ...]) -> Host | None:
    """The labels as positions, if they are numbers that rise or fall throughout. Other numbers are
    identifiers, and 0, 1, 2 and so on are a frame's default labels."""
    try:
        values = np.array(labels, float)
    except ValueError:
        return None
    if not np.isfinite(values).all() or np.array_equal(values, np.arange(len(values))):
        return None
    steps = np.diff(values)
    return values if len(steps) and ((steps > 0).all() or (steps < 0).all()) else None
