"""Figures published by others. The credits are in data/README.md."""

from pathlib import Path

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import longaxis
from longaxis import PCA
from tests.support import problems

DATA = Path(__file__).parent / "data"
HALD = np.loadtxt(DATA / "hald.csv", delimiter=",", skiprows=1)
LONGLEY = np.loadtxt(DATA / "longley.csv", delimiter=",", skiprows=1)
NIST = [
    -3482258.63459582,
    15.0618722713733,
    -0.0358191792925910,
    -2.02022980381683,
    -1.03322686717359,
    -0.0511041056535807,
    1829.15146461355,
]


def test_iris():
    X, pca = load_iris().data, PCA(2)
    assert_allclose(pca.fit_transform(X), sklearn.decomposition.PCA(2).fit_transform(X), atol=1e-11)
    assert_allclose(pca.explained_variance_ratio_, [0.9246, 0.0531], atol=5e-5)


@pytest.mark.parametrize("solver", ["full", "covariance_eigh", "covariance_svd"])
def test_textbook_cloud(solver):
    white = problems.with_spectrum(200, 2, [1, 1]) * np.sqrt(199 / 200)
    X = white @ np.linalg.cholesky([[0.3585, -0.4122], [-0.4122, 0.8498]]).T
    pca = PCA(svd_solver=solver).fit(X)
    x, y = pca.components_[0]
    assert_allclose([x, y], [-0.4940, 0.8695], atol=1e-4)
    assert np.degrees(np.arctan2(y, x)) == pytest.approx(119.6, abs=0.05)
    assert_allclose(pca.singular_values_, [14.6873, 4.9745], rtol=1.5e-3)
    assert_allclose(pca.explained_variance_, [1.084, 0.124], atol=5e-4)
    assert pca.explained_variance_ratio_[0] == pytest.approx(0.897, abs=5e-4)
    assert pca.report_.condition == pytest.approx(2.95, abs=5e-3)


def test_hald():
    pca = PCA().fit(HALD)
    assert_allclose(pca.explained_variance_, [517.7969, 67.4964, 12.4054, 0.2372], atol=5e-5)
    axis = [-0.067799985695474, -0.678516235418647, 0.029020832106229, 0.730873909451461]
    assert_allclose(pca.components_[0], axis, atol=1e-14)
    assert_allclose(pca.hotelling_t2(HALD)[:3], [5.6803, 3.0758, 6.0002], atol=5e-5)
    assert_allclose(pca.truncate(2).hotelling_t2(HALD)[:3], [3.3179, 2.0079, 0.5874], atol=5e-5)
    standardised = PCA(scale=True).fit(HALD).explained_variance_
    assert_allclose(standardised, [2.2357, 1.5761, 0.1866, 0.0016], atol=5e-5)


def test_us_arrests():
    X = np.loadtxt(DATA / "usarrests.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))
    pca = PCA(scale=True).fit(X)
    assert_allclose(
        pca.summary()["deviation"], [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=5e-8
    )
    assert_allclose(pca.components_[0], [0.5358995, 0.5831836, 0.2781909, 0.5434321], atol=5e-8)


def test_longley_by_least_squares():
    A = np.column_stack([np.ones(16), LONGLEY[:, 1:]])
    assert_allclose(longaxis.lstsq(A, LONGLEY[:, 0]), NIST, rtol=1e-10)


@pytest.mark.filterwarnings("ignore::longaxis.AccuracyWarning")
@pytest.mark.parametrize(
    ("solver", "error"), [("full", 2e-12), ("auto", 2e-12), ("covariance_eigh", 1e-6)]
)
def test_longley_by_regression_on_components(solver, error):
    y, pca = LONGLEY[:, 0], PCA(svd_solver=solver)
    scores = pca.fit_transform(LONGLEY[:, 1:])
    slopes = pca.components_.T @ (scores.T @ (y - y.mean()) / pca.singular_values_**2)
    assert np.linalg.norm(slopes - NIST[1:]) <= error * np.linalg.norm(NIST[1:])
