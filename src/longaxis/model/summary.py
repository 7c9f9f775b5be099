"""Tables for reading a model, in a terminal or a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from longaxis.dtypes import Host
from longaxis.model.record import Model

_SHOWN_ROWS = 60
_SHOWN_COLUMNS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A labelled table of numbers. Long or wide ones print with their middle or end left out.

    `table["share"]` gives a column, and
    `pandas.DataFrame(table.values, table.index, table.columns)` the whole.

    Attributes
    ----------
    index, columns : tuple of str
        The labels of the rows and of the columns.
    values : ndarray of shape (len(index), len(columns))

    Examples
    --------
    >>> import longaxis
    >>> table = longaxis.PCA().fit([[-2, 0], [2, 0], [0, 1], [0, -1]]).summary()
    >>> table["share"]
    array([0.8, 0.2])
    """

    index: tuple[str, ...]
    columns: tuple[str, ...]
    values: Host
    formats: tuple[str, ...]

    def __getitem__(self, column: str) -> Host:
        if column not in self.columns:
            raise KeyError(f"{column!r} is not among the columns {self.columns[:_SHOWN_COLUMNS]}")
        return self.values[:, self.columns.index(column)]

    def __repr__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in self._cells()]
        lengths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([name.ljust(lengths[0]), *map(str.rjust, cells, lengths[1:])])
            for name, *cells in rows
        )

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            name, *rest = map(html.escape, cells)
            numbers = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in rest)
            return f'<tr><th style="text-align:left">{name}</th>{numbers}</tr>'

        header, *body = self._cells()
        rows = "".join(row(cells, "td") for cells in body)
        # These classes stop a notebook from typesetting names with dollar signs as formulas.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<thead>{row(header, 'th')}</thead><tbody>{rows}</tbody></table>"
        )

    def _cells(self) -> list[list[str]]:
        more = ["..."] if len(self.columns) > _SHOWN_COLUMNS else []
        header = ["", *self.columns[:_SHOWN_COLUMNS], *more]

        def row(i: int) -> list[str]:
            return [
                self.index[i],
                *map(format, self.values[i, :_SHOWN_COLUMNS], self.formats),
                *more,
            ]

        count, half = len(self.index), _SHOWN_ROWS // 2
        if count <= _SHOWN_ROWS:
            return [header, *map(row, range(count))]
        gap = ["..."] * len(header)
        return [header, *map(row, range(half)), gap, *map(row, range(count - half, count))]


def component_names(count: int) -> tuple[str, ...]:
    return tuple(f"PC{i + 1}" for i in range(count))


def variable_names(names: Sequence[str] | None, width: int) -> tuple[str, ...]:
    return tuple(f"x{i}" for i in range(width)) if names is None else tuple(names)


def components(model: Model) -> Summary:
    values = np.column_stack([model.map.deviations, model.shares, np.cumsum(model.shares)])
    columns, formats = ("deviation", "share", "cumulative"), ("#.5g", ".2%", ".2%")
    return Summary(component_names(model.n_components), columns, values, formats)


def variables(model: Model, names: Sequence[str] | None, *, centred: bool) -> Summary:
    """Each column's correlation with each component, and its share of that component."""
    spread = model.map.spreads
    axes = model.map.axes.T.astype(float)
    loadings = axes * (model.map.deviations * model.map.counted)
    varies = spread[:, None] > 0
    correlation = np.divide(loadings, spread[:, None], out=np.zeros_like(axes), where=varies)
    values = np.stack([np.clip(correlation, -1, 1), axes**2], axis=2).reshape(model.map.width, -1)
    kinds = ("correlation" if centred else "cosine", "contribution")
    columns = tuple(
        f"{name} {kind}" for name in component_names(model.n_components) for kind in kinds
    )
    return Summary(
        variable_names(names, model.map.width), columns, values, (".3f", ".1%") * model.n_components
    )


def printable(text: str) -> str:
    """Control characters in a name would break the table, or drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
