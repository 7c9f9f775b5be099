"""Gaps, column weights, parallel analysis, rotations and contributions on a card."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from longaxis import PCA
from longaxis.backends.libraries import to_host
from tests.cuda import double
from tests.support.problems import conditioned
from tests.test_gaps import assert_same, gappy


@pytest.mark.parametrize(("shape", "k"), [((300, 8), "parallel"), ((10, 40), 2)])
def test_gaps_with_column_weights(route, shape, k):
    X, weights = gappy(*shape, share=0.05)[0], np.linspace(0.5, 1, shape[0])
    X[0] = np.nan
    options = {"scale": True, "missing": "impute", "column_weight": np.arange(shape[1]) != 1}
    expected, data = PCA(k, **options).fit(X, sample_weight=weights), route.put(X)
    pca = PCA(k, device=route.device, **options).fit(data, sample_weight=weights)
    assert_same(pca, expected)
    for name in ("impute", "transform", "score_samples", "contributions"):
        assert_allclose(to_host(getattr(pca, name)(data)), getattr(expected, name)(X), atol=1e-6)
    assert_allclose(
        to_host(pca.rotate().transform(data)), expected.rotate().transform(X), atol=1e-6
    )


def test_parallel_analysis_of_many_rows(route, monkeypatch):
    monkeypatch.setattr("longaxis.fit.parallel._ALWAYS_PERMUTED", 0)
    data = route.put(gappy(300, 12)[1])
    assert PCA("parallel", scale=True, device=route.device).fit(data).n_components_ == 2


def test_a_mask_of_sparse_columns(machine):
    X, mask = sparse.random_array((50, 9), density=0.4, format="csr", rng=0), np.arange(9) > 2
    pca = PCA(2, column_weight=mask).fit(double.sparse.csr_array(X))
    assert_same(pca, PCA(2, column_weight=mask).fit(X))


@pytest.mark.parametrize("shape", [(300, 8), (12, 40)])
@pytest.mark.parametrize("condition", [10, 1e8])
def test_cross_validation(route, shape, condition):
    X, weights = conditioned(*shape, condition), np.linspace(0.5, 1, shape[0])
    expected = PCA("cv").fit(X, sample_weight=weights)
    pca = PCA("cv", device=route.device).fit(route.put(X), sample_weight=weights)
    assert_allclose(pca.report_.cross_validation, expected.report_.cross_validation, rtol=1e-6)
    assert_allclose(to_host(pca.components_), expected.components_, atol=1e-6)


def test_a_given_covariance(route):
    X = conditioned(50, 6, 10) + 1
    C, mean = route.put(np.cov(X.T)), route.put(X.mean(axis=0))
    pca = PCA(2, device=route.device).fit_covariance(C, n_samples=50, mean=mean)
    assert type(pca.components_) is type(C)
    assert_allclose(to_host(pca.transform(route.put(X))), PCA(2).fit_transform(X), atol=1e-9)


@pytest.mark.parametrize("shape", [(300, 8), (24, 40)])
def test_a_robust_fit(route, shape):
    X = np.random.default_rng(0).standard_normal(shape)
    X[:5] += 20
    pca = PCA(2, scale=True, robust=True, device=route.device).fit(route.put(X))
    assert pca.report_.outliers.tolist() == [0, 1, 2, 3, 4]
    assert_allclose(to_host(pca.components_), PCA(2, scale=True).fit(X[5:]).components_, atol=1e-8)


def test_a_robust_fit_of_sparse_rows(machine):
    X = sparse.random_array((80, 9), density=0.6, rng=0).toarray()
    X[:5] += 20
    pca = PCA(2, robust=True).fit(double.sparse.csr_array(sparse.csr_array(X)))
    assert pca.report_.outliers.tolist() == [0, 1, 2, 3, 4]
