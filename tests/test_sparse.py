import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from longaxis import PCA
from tests.support import problems
from tests.support.memory import peak_bytes
from tests.support.oracle import check_fit, truth_of
from tests.support.problems import counts


@pytest.mark.parametrize("shape", [(900, 150), (120, 800)], ids=["tall", "wide"])
@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh", "refined", "randomized"])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_every_solver(solver, shape, options):
    X, weights = counts(*shape), np.random.default_rng(0).random(shape[0])
    pca = PCA(6, svd_solver=solver, **options)
    scores = pca.fit_transform(sp.csr_array(X), sample_weight=weights)
    check_fit(pca, X, weights)
    assert type(scores) is np.ndarray
    assert_allclose(scores, pca.transform(X), atol=1e-11)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
def test_any_format(name, kind, dtype):
    X = counts(80, 30, 0.2).astype(dtype)
    check_fit(PCA(4).fit(getattr(sp, f"{name}_{kind}")(X)), X)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_unsorted_and_duplicate_entries_stay_as_they_are(index_type, solver):
    rng = np.random.default_rng(0)
    X = sp.csr_array((rng.random(2000), rng.integers(0, 40, 2000), np.arange(0, 2001, 20)))
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    before = X.data.copy(), X.indices.copy()
    check_fit(PCA(4, svd_solver=solver, scale=True).fit(X), X)
    assert_array_equal(X.data, before[0])
    assert_array_equal(X.indices, before[1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("shape", [(3000, 200), (150, 900)], ids=["tall", "wide"])
@pytest.mark.usefixtures("two_workers")
def test_a_dense_column_with_an_offset(dtype, solver, shape):
    X = counts(*shape).astype(float)
    X[:, 7] = 1e4 + np.random.default_rng(1).standard_normal(len(X))
    X[:, 9] = 0.3
    X = X.astype(dtype)
    pca, truth = PCA(8, svd_solver=solver).fit(sp.csr_array(X)), truth_of(X)
    check_fit(pca, X, truth=truth)
    expected = (X - truth.mean) @ pca.components_.T
    assert_allclose(pca.transform(sp.csc_array(X)), expected, atol=300 * np.finfo(dtype).eps)


def test_very_sparse_data_squares_sparsely():
    X = sp.random_array((40_000, 300), density=0.002, rng=0, format="csr")
    pca = PCA().fit(X)
    assert pca.report_.passes == 1
    assert_allclose(pca.get_covariance(), np.cov(X.toarray().T), atol=1e-15)


@pytest.mark.usefixtures("two_workers")
def test_never_dense_as_a_whole():
    X = sp.random_array((60_000, 20_000), density=1e-4, rng=0, format="csr")
    X = sp.csr_array(X * (1 / np.arange(1, 20_001)))
    pca = PCA(3)
    assert peak_bytes(lambda: pca.fit(X).reconstruction_error(X)) < 1e8
    assert_allclose(pca.transform(X).var(axis=0, ddof=1), pca.explained_variance_)


def test_distances_and_streams():
    X = counts(900, 40, 0.2)
    sparse = sp.csr_array(X)
    pca = PCA(5, scale=True).fit(sparse[i : i + 400] for i in (0, 400, 800))
    check_fit(pca, X)
    for method in (pca.hotelling_t2, pca.reconstruction_error, pca.score_samples):
        assert_allclose(method(sparse), method(X))


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("kind", ["flags", "one_hot"])
def test_long_columns_of_equal_values(kind, solver):
    X = problems.make(kind, 100_003, 7)
    check_fit(PCA(3, svd_solver=solver, scale=kind == "flags").fit(sp.csr_array(X)), X)


@pytest.mark.parametrize("transposed", [False, True])
def test_frequent_beside_rare_columns(transposed):
    X = counts(4000, 700, 0.01)[:, np.random.default_rng(0).permutation(700)]
    X = X.T if transposed else X
    check_fit(PCA(20, svd_solver="covariance_eigh").fit(sp.csr_array(X)), X)


def test_no_entries_at_all():
    assert not PCA(2).fit_transform(sp.csr_array((300, 200))).any()


def test_gaps_are_named():
    X = counts(300, 20).astype(float)
    pca = PCA(2).fit(X)
    X[250, 4] = np.nan
    for method in (pca.fit, pca.transform):
        with pytest.raises(ValueError, match=r"1 scattered gap \(in column 4\)"):
            method(sp.csr_array(X))
