"""Checking a plot's arguments, and fetching its numbers as host arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from longaxis.api.parameters import is_count, refusal
from longaxis.api.pca import PCA
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Host
from longaxis.matrix import passes
from longaxis.model.record import Model
from longaxis.model.summary import variable_names
from longaxis.runners.job import Output
from longaxis.tables.gaps import refuse_gaps


def model_of(pca: Any) -> Model:
    if not isinstance(pca, PCA):
        kind = type(pca)
        raise TypeError(
            f"Plots take a fitted longaxis.PCA first, not {kind.__module__}.{kind.__name__}. "
            "From a pipeline, pass its PCA step and the data as that step sees it."
        )
    if not pca.n_components_:
        raise ValueError("The model has no components to plot. Fit with n_components above 0.")
    return pca._model("The plot")


def read_names(pca: PCA, names: Any) -> tuple[str, ...]:
    width = pca.n_features_in_
    if names is None:
        return variable_names(pca._layout.labels, width)
    if np.ndim(names) != 1 or len(names) != width:
        raise ValueError(f"names must be a list of {width} names, one for each column of X.")
    return tuple(map(str, names))


def read_components(model: Model, components: Any, *, pair: bool = True) -> list[int]:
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


def read_columns(names: Sequence[str], columns: Any) -> list[int]:
    given = list(columns) if np.iterable(columns) and not isinstance(columns, str) else []
    chosen = [names.index(c) if isinstance(c, str) and c in names else c for c in given]
    valid = all(is_count(i) and i < len(names) for i in chosen)
    if not (valid and len(chosen) == len(set(chosen)) == 2):
        expected = f"two different columns, by name or by index from 0 to {len(names) - 1}"
        raise refusal("columns", columns, expected)
    return [int(i) for i in chosen]


def read_top(top: Any, available: int) -> int:
    if top is not None and not (is_count(top) and top > 0):
        raise refusal("top", top, "None or a whole number above 0")
    return min(top or available, available)


def scores_on(pca: PCA, X: Any, components: list[int], *, whiten: bool) -> Host:
    # Not through `transform`, which computes every component and may wrap them in a frame.
    map = model_of(pca).map.selected(np.array(components))
    return to_host(pca._scores(X, map, whiten)).astype(F64)


def columns_of(pca: PCA, X: Any, columns: list[int]) -> Host:
    """As a product with unit vectors, which every kind of input supports without a dense copy."""
    picker = np.zeros((pca.n_features_in_, len(columns)))
    picker[columns, range(len(columns))] = 1
    with pca._open_like_fit(X, pca._resources(), len(columns)) as table:
        job = passes.affine(picker)._replace(label="reading")
        return to_host(table.map(job, Output(len(columns), F64, refuse_gaps)))
