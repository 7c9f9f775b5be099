"""Gaps, column weights, parallel analysis, rotations and contributions on a card."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from longaxis import PCA
from longaxis.backends.libraries import to_host
from tests.cuda import double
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
