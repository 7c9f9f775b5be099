"""Rounding noise is judged column by column."""

from functools import reduce

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from longaxis import PCA
from tests.support import problems
from tests.support.derived import check_derived
from tests.support.oracle import check_fit

WAYS = {
    "fit": lambda X, **options: PCA(**options).fit(X),
    "full": lambda X, **options: PCA(svd_solver="full", **options).fit(X),
    "randomized": lambda X, **options: PCA(svd_solver="randomized", **options).fit(X),
    "sparse": lambda X, **options: PCA(**options).fit(scipy.sparse.csr_array(X)),
    "stream": lambda X, **options: PCA(**options).fit(iter(np.array_split(X, 3))),
    "merge": lambda X, **options: reduce(
        PCA.merge, (PCA(**options).partial_fit(part) for part in np.array_split(X, 3))
    ),
}
dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def with_row_totals(rows, columns, dtype):
    rng = np.random.default_rng(0)
    shares = rng.random((rows, 7)).astype(dtype)
    totals = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(totals) > 0
    return np.column_stack([problems.falling(rows, columns).astype(dtype), totals])


@dtypes
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shape", [(1000, 3), (20, 60)], ids=["tall", "wide"])
def test_a_column_of_row_totals_is_constant(shape, way, dtype):
    X = with_row_totals(*shape, dtype)
    pca, without = WAYS[way](X, scale=True, whiten=True), PCA(3, scale=True, whiten=True)
    check_fit(pca, X)
    assert pca.rank_ == min(shape[0] - 1, shape[1])
    assert_allclose(pca.transform(X)[:, :3], without.fit_transform(X[:, :-1]), atol=1e-3)
    assert_allclose(pca.explained_variance_ratio_[:3], without.explained_variance_ratio_, 1e-4)
    new = X[:1].copy()
    new[0, -1] = 1.0001
    assert_allclose(pca.transform(new), pca.transform(X[:1]), atol=1e-5)
    assert_allclose(
        pca.truncate(2).reconstruction_error(new), pca.truncate(2).reconstruction_error(X[:1]), 1e-4
    )


@dtypes
def test_a_column_that_varies_a_little_more_than_its_rounding_is_kept(dtype):
    X = problems.falling(1000, 4).astype(dtype)
    X[:, -1] = 1 + 20 * np.finfo(dtype).eps * np.random.default_rng(1).standard_normal(1000)
    pca = PCA(scale=True).fit(X)
    check_fit(pca, X)
    assert pca.rank_ == 4


def test_constant_columns_add_no_rounding_to_what_is_left_out():
    X = np.zeros((2000, 60), "float32")
    X[:, :6] = 1e6 + np.random.default_rng(0).standard_normal((2000, 6)) * [9, 5, *[0.3] * 4]
    check_derived(PCA(2).fit(X), X)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rows", [100, 400])
def test_timestamps_do_not_make_noise_of_small_columns(rows, way):
    rng = np.random.default_rng(0)
    X = 0.2 * rng.standard_normal((rows, 3)) @ rng.standard_normal((3, 200)) / np.sqrt(3)
    X[:, 0] = 1.7e9 + 3600 * np.arange(rows)
    X = X.astype("float32")
    pca = WAYS[way](X, n_components=10, whiten=True)
    check_fit(pca, X)
    assert pca.rank_ == 4
    assert_allclose(pca.transform(X).std(axis=0, ddof=1), [1] * 4 + [0] * 6, atol=1e-3)
    check_derived(WAYS[way](X, n_components=2), X)


@pytest.mark.parametrize("seed", range(8))
def test_values_that_lie_together_at_the_floor_keep_within_the_report(seed):
    rng = np.random.default_rng(seed)
    X = 0.2 * rng.standard_normal((100, 3)) @ rng.standard_normal((3, 200))
    X[:, 0] = 1.7e9 + 3600 * np.arange(100)
    X = X.astype("float32").astype("float64")
    for solver in ("refined", "full"):
        pca = PCA(10, svd_solver=solver).fit(X)
        # LAPACK's divide-and-conquer SVD alone would use up most of the floor.
        assert check_fit(pca, X).value.max() < 10 * np.finfo(float).eps * pca.singular_values_[0]
