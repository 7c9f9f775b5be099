"""Rotations, against R's."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA
from longaxis.backends.libraries import to_host

DATA = Path(__file__).parent / "data"
R = json.loads((DATA / "mtcars-rotations.json").read_text())
CARS = pd.read_csv(DATA / "mtcars.csv")[R["variables"]]
X = CARS.to_numpy(float)


@pytest.mark.parametrize(
    ("method", "options", "pattern", "phi"),
    [
        ("varimax", {}, "varimax", None),
        ("varimax", {"normalize": False}, "varimax_unnormalised", None),
        ("promax", {}, "promax_pattern", "promax_phi"),
        ("promax", {"normalize_target": True}, "promax_kaiser_pattern", "promax_kaiser_phi"),
    ],
)
def test_loadings_match_r(method, options, pattern, phi):
    rotation = PCA(3, scale=True).fit(X).rotate(method, **options)
    assert_allclose(rotation.loadings_.T, R[pattern], rtol=0, atol=1e-8)
    assert_allclose(rotation.correlations_, R[phi] if phi else np.eye(3), rtol=0, atol=1e-8)


@pytest.mark.parametrize("method", ["varimax", "promax"])
@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-8), ("float32", 1e-4)])
def test_scores_match_r(place, method, dtype, error):
    data = place.put(X.astype(dtype))
    rotation = PCA(3, scale=True, device=place.device).fit(data).rotate(method)
    scores = rotation.transform(data)
    assert type(scores) is type(rotation.loadings_) is type(data)
    assert scores.dtype == rotation.loadings_.dtype == data.dtype
    assert_allclose(to_host(scores)[:10], R[f"{method}_scores_first10"], rtol=0, atol=error)


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_tables_describe_the_scores(method):
    pca = PCA(3, scale=True).set_output(transform="pandas").fit(CARS)
    rotation = pca.rotate(method).named(["a", "b", "c"])
    scores, table = rotation.transform(CARS), rotation.summary("variables").to_frame()
    assert_allclose(scores.cov(), rotation.correlations_, atol=1e-12)
    assert_allclose(table["b correlation"], CARS.corrwith(scores["b"]))
    assert_allclose(table["b loading"], rotation.loadings_[1])
    assert_allclose(rotation.summary()["cumulative"][-1], pca.explained_variance_ratio_.sum())
    rebuilt = scores.to_numpy() @ rotation.loadings_
    assert_allclose(rotation.summary("loadings")["communality"], rebuilt.var(axis=0, ddof=1))


def test_two_variables_start_at_a_saddle_and_leave_it():
    loadings = PCA(scale=True).fit(X[:, :2]).rotate().loadings_
    assert_allclose(np.sort(abs(loadings[0])), np.sort(abs(loadings[1])))
    assert abs(loadings[0, 0] - loadings[1, 1]) < 1e-12


def test_units_constant_columns_and_edits_change_nothing():
    expected = PCA(3).fit(X).rotate("promax").loadings_
    pca = PCA(3).fit(np.c_[X, np.ones(len(X))] * 1e100)
    pca.components_ *= -1
    rotation = pca.rotate("promax")
    pca.components_ = pca.components_[:1]
    again = pickle.loads(pickle.dumps(rotation))
    assert_allclose(again.loadings_ / 1e100, np.c_[expected, np.zeros(3)], rtol=1e-6, atol=1e-7)


def test_one_component_stays():
    pca = PCA(1, scale=True).fit(X)
    assert_allclose(pca.rotate("promax").loadings_, pca.loadings_)


def test_refusals():
    pca = PCA().fit(np.c_[X[:, :2], X[:, 0]])
    with pytest.raises(ValueError, match="above the noise, and 2 of"):
        pca.rotate()
    with pytest.raises(ValueError, match="'varimax' or 'promax'"):
        pca.rotate("oblimin")
    with pytest.raises(ValueError, match="2 different names"):
        pca.truncate(2).rotate().named(["a", "a"])
    pca.components_ = np.eye(3)
    with pytest.raises(ValueError, match="edit to components_"):
        pca.rotate()
