"""A model rebuilt from scikit-learn's own classes."""

from __future__ import annotations

from operator import methodcaller

import numpy as np
from sklearn import decomposition
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from longaxis.dtypes import F32, F64, Host
from longaxis.model.affine import rounded
from longaxis.model.edits import Edited
from longaxis.tables.layout import Layout


def pipeline(edited: Edited, layout: Layout, whiten: bool, output: str) -> Pipeline:
    """`output` is the choice of `set_output`."""
    steps = _steps(edited, whiten)
    names = np.array(layout.labels, object) if layout.labelling == "names" else None
    for _, step in steps:
        if names is not None:
            step.feature_names_in_ = names
        step.set_output(transform=output)
        names = None if output == "default" else step.get_feature_names_out()
    return Pipeline(steps)


def _steps(edited: Edited, whiten: bool) -> list[tuple[str, BaseEstimator]]:
    map = edited.map
    needs_float64 = whiten and map.is_lossy(F32, map.column_deviations, whiten)
    dtype = F64 if needs_float64 else map.dtype
    # scikit-learn's PCA subtracts the mean after its product. A scaler can subtract it before,
    # but then refuses sparse input.
    is_far = map.is_lossy(dtype, np.abs(map.mean), whiten)
    rest = map.mean_low if is_far else map.mean + map.mean_low
    pca = _pca(rounded(map.exact_axes, dtype), rounded(rest / map.divisors, dtype))
    _describe(pca, edited)
    steps = [("pca", pca)]
    if is_far or map.scale is not None:
        scale = None if map.scale is None else rounded(map.scale, dtype)
        mean = map.mean.astype(dtype) if is_far else None
        steps.insert(0, ("scale", _scaler(mean, scale, map.width)))
        if needs_float64:
            # A scaler works in the type of its input.
            steps.insert(0, ("float64", _to_float64(map.width)))
    if whiten and len(map.axes):
        # A scaler whitens, since scikit-learn's PCA raises tiny deviations to ε in any units.
        deviations = np.where(map.counted, map.checked_deviations(), 1.0)
        pca.components_[~map.counted] = 0.0
        steps.append(("whiten", _scaler(None, rounded(deviations, dtype), len(map.axes))))
    return steps


def _to_float64(width: int) -> FunctionTransformer:
    convert = methodcaller("astype", "float64")
    step = FunctionTransformer(
        convert, validate=True, accept_sparse=True, feature_names_out="one-to-one"
    )
    step.n_features_in_ = width
    return step


def _pca(axes: Host, mean: Host) -> decomposition.PCA:
    pca = decomposition.PCA(len(axes))
    pca.components_, pca.mean_ = axes, mean
    pca.n_components_, pca.n_features_in_ = axes.shape
    return pca


@np.errstate(over="ignore")
def _describe(pca: decomposition.PCA, edited: Edited) -> None:
    """Give scikit-learn's PCA those statistics of the fit that the edits have left true."""
    (map, model, changed), count = edited, len(edited.map.axes)
    if len(map.deviations) == count:
        pca.explained_variance_ = np.square(map.deviations).astype(map.dtype)
    if model is not None and not changed:
        pca.explained_variance_ratio_ = model.shares.astype(map.dtype)
        pca.noise_variance_ = np.square(model.noise_deviation).astype(map.dtype)
        if model.knows_rows:
            pca.singular_values_ = model.report.singular_values.astype(map.dtype)
            pca.n_samples_ = model.totals.rows


@np.errstate(over="ignore")
def _scaler(mean: Host | None, scale: Host | None, width: int) -> StandardScaler:
    scaler = StandardScaler(with_mean=mean is not None, with_std=scale is not None)
    scaler.mean_, scaler.scale_, scaler.n_features_in_ = mean, scale, width
    scaler.var_ = None if scale is None else np.square(scale)
    return scaler
