"""Checking a plot's arguments, and fetching its numbers as host arrays."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from longaxis.api.applying import Applying
from longaxis.api.diagnostics import Diagnostics
from longaxis.api.intervals import Intervals
from longaxis.api.parameters import is_count, refusal
from longaxis.api.pca import PCA
from longaxis.api.rotation import Rotation
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Host
from longaxis.matrix import passes
from longaxis.model.factors import Factors
from longaxis.model.record import Model
from longaxis.model.summary import variable_names
from longaxis.runners.job import Output
from longaxis.tables.advice import rank_of
from longaxis.tables.data_array import is_labelled
from longaxis.tables.gap_checks import refuse_gaps
from longaxis.tables.leading_axes import reshaped
from longaxis.tables.result_labels import row_index
from longaxis.tables.vectors import holds_vectors


class Subject(NamedTuple):
    """What a plot shows: a model, and its components as they are or rotated."""

    pca: Diagnostics
    model: Model
    factors: Factors
    rotation: Rotation | None

    def scores(self, X: object, components: list[int], *, whiten: bool) -> Host:
        # Not through `transform`, which computes every component and may wrap them in a frame.
        if self.rotation is not None:
            return to_host(self.rotation._scores(X, components)).astype(F64)
        map = self.model.map.selected(np.array(components))
        return to_host(self.pca._scores(X, map, map.whitening() if whiten else None)).astype(F64)


def subject_of(pca: object, *, draws_thresholds: bool = False) -> Subject:
    if isinstance(pca, Rotation):
        return Subject(pca._pca, pca._pca._model_valid_for("The plot"), pca._factors(), pca)
    if not isinstance(pca, PCA):
        kind = type(pca)
        raise TypeError(
            "Plots take a Rotation or a fitted longaxis.PCA first, not "
            f"{kind.__module__}.{kind.__name__}. "
            "From a pipeline, pass its PCA step and the data as that step sees it."
        )
    model = pca._model_valid_for("The plot")
    if not (model.n_components or (draws_thresholds and model.report.thresholds is not None)):
        raise ValueError("The model has no components to plot. Fit with n_components above 0.")
    return Subject(pca, model, Factors.principal(model), None)


def read_row_names(X: object, row_names: Any, rows: int) -> Sequence[object] | None:
    if row_names is None or row_names is False:
        return None
    if row_names is True:
        return range(rows) if (index := row_index(X)) is None else index
    if np.ndim(row_names) != 1 or len(row_names) != rows:
        raise ValueError(f"row_names must be True, or a list of {rows} names: one for each row.")
    return list(row_names)


def read_coverage(ellipses: object) -> float | None:
    if isinstance(ellipses, bool | np.bool_ | None):
        return 0.95 if ellipses else None
    if isinstance(ellipses, Real) and 0 < float(ellipses) < 1:
        return float(ellipses)
    raise refusal("ellipses", ellipses, "True, False or a share strictly between 0 and 1")


def read_names(pca: Applying, names: Sequence[str] | None) -> tuple[str, ...]:
    width = pca._layout.width
    if names is None:
        return variable_names(pca._layout.labels, width)
    if np.ndim(names) != 1 or len(names) != width:
        raise ValueError(f"names must be a list of {width} names, one for each column of X.")
    return tuple(map(str, names))


def read_components(model: Model, components: Sequence[int], *, pair: bool = True) -> list[int]:
    if pair and model.n_components < 2:
        raise ValueError("This plot needs two components, and the model has one. Fit with more.")
    chosen = list(components) if np.iterable(components) else []
    valid = all(is_count(i) and i < model.n_components for i in chosen)
    if not (chosen and valid and len(chosen) == len(set(chosen)) == (2 if pair else len(chosen))):
        expected = (
            f"{'two' if pair else 'a list of'} different indices from 0 to {model.n_components - 1}"
        )
        raise refusal("components", components, f"{expected}, where 0 is PC1")
    return [int(i) for i in chosen]


def read_columns(names: Sequence[str], columns: object) -> list[int]:
    given = list(columns) if np.iterable(columns) and not isinstance(columns, str) else []
    chosen = [names.index(c) if isinstance(c, str) and c in names else c for c in given]
    valid = all(is_count(i) and i < len(names) for i in chosen)
    if not (valid and len(chosen) == len(set(chosen)) == 2):
        expected = f"two different columns, by name or by index from 0 to {len(names) - 1}"
        raise refusal("columns", columns, expected)
    return [int(i) for i in chosen]


def read_top(top: int | None, available: int) -> int:
    if top is not None and not (is_count(top) and top > 0):
        raise refusal("top", top, "None or a whole number above 0")
    return min(top or available, available)


def read_intervals(subject: Subject, intervals: Intervals | None) -> Intervals | None:
    if intervals is None:
        return None
    if subject.rotation is not None:
        raise ValueError("intervals describe the principal components, and not rotated ones.")
    if not isinstance(intervals, Intervals):
        raise TypeError(
            f"intervals must be the result of pca.intervals(X), not {type(intervals).__name__}."
        )
    bounds = Intervals(*(to_host(part).astype(F64) for part in intervals))
    count, width = subject.factors.loadings.shape
    if bounds.loadings.shape != (2, count, width):
        raise ValueError(
            f"intervals has loadings of shape {bounds.loadings.shape}, but this model has {count} "
            f"components of {width} columns. Pass the result of its own intervals(X)."
        )
    return bounds


def with_row_axis(X: Any) -> Any:
    """One row as a matrix. A Series keeps its labels, so that they are still checked."""
    if rank_of(X) != 1 or holds_vectors(X):
        return X
    if is_labelled(X):
        return X.expand_dims("row")
    if hasattr(X, "iloc"):
        return X.to_frame().T.infer_objects()
    return [X] if isinstance(X, list | tuple) else reshaped(X, (1, -1))


def columns_of(pca: Applying, X: object, columns: list[int]) -> Host:
    """Reads these columns as a product with unit vectors, so that no input needs a dense copy."""
    picker = np.zeros((pca._layout.width, len(columns)))
    picker[columns, range(len(columns))] = 1
    with pca._open_for(pca._current_map(), X) as table:
        job = passes.affine(picker)._replace(label="reading")
        return to_host(table.map(job, Output(len(columns), F64, refuse_gaps)))
