"""Tables for reading a model, in a terminal or a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

import numpy as np

from longaxis.dtypes import Host
from longaxis.model.factors import Factors
from longaxis.model.record import Model
from longaxis.tables.result_labels import new_frame

_SHOWN_ROWS = 60
_SHOWN_COLUMNS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A labelled table of numbers. Long or wide ones print with their middle or end left out.

    `table["share"]` gives a column, and `table.to_frame()` the whole.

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

    def to_frame(self, library: Literal["pandas", "polars"] = "pandas") -> Any:
        """The whole table as a data frame, with its labels.

        Parameters
        ----------
        library : "pandas" or "polars", default="pandas"
            Polars has no index, so there the rows' labels are a first column, "name".

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import longaxis
        >>> longaxis.PCA().fit([[-2, 0], [2, 0], [0, 1], [0, -1]]).summary().to_frame().round(2)
             deviation  share  cumulative
        PC1       1.63    0.8         0.8
        PC2       0.82    0.2         1.0
        """
        if library not in ("pandas", "polars"):
            raise ValueError(f"to_frame takes 'pandas' or 'polars', not {library!r}.")
        frame = new_frame(library, self.values.copy(), list(self.columns), list(self.index))
        if library == "pandas":
            return frame
        return frame.insert_column(0, import_module(library).Series("name", self.index))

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


def variable_names(names: Sequence[str] | None, width: int) -> tuple[str, ...]:
    return tuple(f"x{i}" for i in range(width)) if names is None else tuple(names)


def components(model: Model, factors: Factors) -> Summary:
    # Correlated components can have a share that is below zero.
    deviations = model.total_deviation * np.sqrt(np.maximum(factors.shares, 0))
    values = np.column_stack([deviations, factors.shares, np.cumsum(factors.shares)])
    columns, formats = ("deviation", "share", "cumulative"), ("#.5g", ".2%", ".2%")
    return Summary(factors.names, columns, values, formats)


def loadings(model: Model, factors: Factors, names: Sequence[str] | None) -> Summary:
    """The loadings, and each column's communality, which no rotation changes."""
    communality = np.square(Factors.principal(model).correlations).sum(axis=0)
    values = np.column_stack([factors.loadings.T, np.minimum(communality, 1)])
    formats = (*[_loading_format(factors)] * len(factors.names), ".3f")
    index = variable_names(names, len(values))
    return Summary(index, (*factors.names, "communality"), values, formats)


def variables(factors: Factors, names: Sequence[str] | None, *, centred: bool) -> Summary:
    count, width = factors.loadings.shape
    peaks = np.abs(factors.loadings).max(axis=1, keepdims=True)
    squares = np.square(factors.loadings / np.where(peaks > 0, peaks, 1.0))
    contributions = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1.0)
    parts = [factors.loadings, factors.correlations, factors.correlations**2, contributions]
    values = np.stack(parts, axis=1).reshape(-1, width).T
    kinds = ("loading", "correlation" if centred else "cosine", "cos2", "contribution")
    columns = tuple(f"{name} {kind}" for name in factors.names for kind in kinds)
    formats = (_loading_format(factors), ".3f", ".3f", ".1%") * count
    return Summary(variable_names(names, width), columns, values, formats)


def _loading_format(factors: Factors) -> str:
    """Fixed decimals, unless the columns' units would make those too few or too many."""
    peaks = np.abs(factors.loadings).max(axis=0, initial=0)
    return ".3f" if ((peaks == 0) | ((peaks > 0.05) & (peaks < 1e4))).all() else "#.4g"


def printable(text: str) -> str:
    """Control characters in a name would break the table, or drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
