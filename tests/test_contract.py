"""The accuracy contract and the report, over solver x backend x dtype."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits

from longaxis import PCA, AccuracyWarning
from tests.support import problems
from tests.support.oracle import check_fit, host, truth_of

EXACT_SOLVERS = ["auto", "full", "refined", "randomized"]
SQUARING_SOLVERS = ["covariance_eigh", "covariance_svd"]
dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])
shapes = pytest.mark.parametrize("shape", [(700, 12), (12, 300)], ids=["tall", "wide"])


def fit(place, X, *args, **options):
    return PCA(*args, device=place.device, **options).fit(place.put(X))


@shapes
@dtypes
@pytest.mark.parametrize("solver", EXACT_SOLVERS)
def test_any_condition(place, solver, dtype, shape):
    for condition in (1, 1e3, 1e6, 1e9, 1e12, 1e15):
        X = problems.conditioned(*shape, condition).astype(dtype)
        pca = fit(place, X, svd_solver=solver)
        assert host(pca.components_).dtype == dtype
        check_fit(pca, X)


@shapes
@dtypes
@pytest.mark.parametrize("solver", SQUARING_SOLVERS)
def test_forced_covariance_meets_the_contract_or_warns(place, solver, dtype, shape):
    easy = problems.conditioned(*shape, 3).astype(dtype)
    check_fit(fit(place, easy, svd_solver=solver), easy)
    hard = problems.conditioned(*shape, 1e12).astype(dtype)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pca = fit(place, hard, svd_solver=solver, whiten=True)
    assert pca.report_.solver == solver
    assert [w.category for w in caught] == [AccuracyWarning]
    assert caught[0].filename == __file__
    check_fit(pca, hard, contract=False)


@shapes
@dtypes
@pytest.mark.parametrize("kind", problems.KINDS)
def test_hard_data(place, kind, dtype, shape):
    X = problems.make(kind, *shape).astype(dtype)
    truth = truth_of(X)
    for count in (2, None):
        check_fit(fit(place, X, count), X, truth=truth)


@dtypes
@pytest.mark.parametrize("solver", ["auto", "full"])
@pytest.mark.parametrize("kind", ["repeated_rows", "flags", "one_hot", "sorted", "outliers"])
@pytest.mark.usefixtures("two_workers")
def test_many_blocks_of_few_values(kind, solver, dtype):
    X = problems.make(kind, 300_007, 5).astype(dtype)
    check_fit(PCA(svd_solver=solver).fit(X), X)


@pytest.mark.parametrize("width", [1, 2, 31, 33, 64, 100, 128, 129, 200])
def test_every_gram_kernel(width):
    X = (problems.falling(6001, width) + 5).astype("float32")
    check_fit(PCA(1).fit(X), X)


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
@pytest.mark.parametrize("shape", [(30, 6), (6, 14)])
def test_against_fifty_digits(solver, shape):
    for condition, offset in [(1e4, 0), (1e8, 1e6), (1e15, 0), (1e11, 1)]:
        X = problems.conditioned(*shape, condition) + offset
        truth = truth_of(X, exact=True)
        for tol in (None, 0):
            check_fit(PCA(svd_solver=solver, tol=tol).fit(X), X, truth=truth)


@shapes
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64"])
def test_integers(place, dtype, shape):
    X = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 127, shape).astype(dtype)
    pca = fit(place, X)
    assert host(pca.components_).dtype == np.float64
    check_fit(pca, X)


@pytest.mark.parametrize("width", [5, 150])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.usefixtures("two_workers")
def test_bytes_multiply_exactly(width, center):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((9000, width)) < 0.001, rng.integers(0, 256, (9000, width)), 0)
    X[:, 1] = 255 - X[:, 1]
    pca = PCA(2, center=center, tol=1e-9 if center else None).fit(X.astype("uint8"))
    check_fit(pca, X)
    assert pca.report_.passes == 1 or not center


@shapes
def test_half_precision(shape):
    X = (problems.falling(*shape) * 100 + 1000).astype("float16")
    pca = PCA().fit(X)
    assert pca.components_.dtype == pca.transform(X).dtype == np.float32
    check_fit(pca, X)


@shapes
@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_timestamps(shape, dtype):
    small = np.random.default_rng(0).integers(0, 40, shape)
    X = (small + [1_700_000_000_123_456_789, 0] * (shape[1] // 2)).astype(dtype)
    pca = PCA(5, scale=True).fit(X)
    check_fit(pca, small)
    np.testing.assert_allclose(pca.transform(X), PCA(5, scale=True).fit_transform(small), atol=1e-9)


def test_integers_that_span_the_whole_range():
    X = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, (50, 3))
    check_fit(PCA().fit(X), X)


@shapes
@pytest.mark.parametrize("solver", EXACT_SOLVERS)
@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 1e30), ("float32", 1e-30), ("float64", 1e300), ("float64", 1e-300)],
)
def test_squares_out_of_range(place, solver, dtype, size, shape):
    X = ((problems.falling(*shape) + 2) * size).astype(dtype)
    pca = fit(place, X, 4, svd_solver=solver, whiten=True)
    check_fit(pca, X)
    np.testing.assert_allclose(host(pca.transform(place.put(X))).std(axis=0, ddof=1), 1, rtol=1e-4)


def test_a_component_that_float32_pushes_below_the_cut():
    x, y, z = np.random.default_rng(0).standard_normal((3, 5000))
    X = np.column_stack([x, x + 2e-4 * y, 2e-5 * z]).astype("float32")
    pca = PCA(2).fit(X)
    check_fit(pca, X)
    assert abs(pca.components_[1, 2]) < 0.01


def test_rounding_that_adds_up_over_a_large_cluster_is_reported():
    X = problems.make("outliers", 674, 176, 6131).astype("float32")
    with pytest.warns(AccuracyWarning):
        pca = PCA(10, svd_solver="covariance_eigh").fit(X)
    check_fit(pca, X, contract=False)


@pytest.mark.parametrize("wide", [False, True])
def test_copies_of_a_column_round_alike_and_the_report_knows(wide):
    for seed in range(4):
        rows = problems.conditioned(8, 3, 300, seed)[np.arange(600) % 8]
        X = np.repeat(rows, 100, axis=1).astype("float32")
        X = X.T if wide else X
        with pytest.warns(AccuracyWarning):
            pca = PCA(3, svd_solver="covariance_eigh").fit(X)
        check_fit(pca, X, contract=False)


def test_refining_null_directions_beside_roughly_known_ones():
    X = problems.make("outliers", 262, 207, 34219).astype("float32").astype(float)
    weights = np.arange(262) % 3 != 2
    check_fit(PCA(scale=True, tol=0.01).fit(X, sample_weight=weights), X, weights * 1.0)


@dtypes
def test_null_axes_when_rounding_noise_stays_in_the_span(dtype):
    for seed in range(30):
        X = problems.make("constant_columns", 8, 8, seed).astype(dtype)
        check_fit(PCA().fit(X), X)


def test_wide_data_of_equal_columns_at_the_floor():
    rng = np.random.default_rng(0)
    for width in rng.integers(100, 1600, 100):
        X = np.full((8, width), rng.integers(1, 255) * 0.7)
        X[:, :2] = rng.integers(0, 255, (8, 2))
        assert check_fit(PCA(center=False, tol=0).fit(X), X).excess < 0.75


def test_offset_float32():
    X = (np.random.default_rng(0).standard_normal((2000, 4)) * [4, 3, 2, 1] + 1e4).astype("float32")
    pca = PCA().fit(X)
    np.testing.assert_allclose(pca.explained_variance_, [16, 9, 4, 1], rtol=0.1)
    centred = X - X.mean(axis=0, dtype=float)
    for rows in (slice(None), slice(1)):
        many = np.tile(X[rows], (3, 1))
        expected = np.tile(centred[rows], (3, 1)) @ pca.components_.T
        np.testing.assert_allclose(pca.transform(many), expected, atol=5e-6)


@pytest.mark.parametrize(("dtype", "condition"), [("float64", 1e10), ("float32", 1e5)])
def test_whitening_ill_conditioned_data(place, dtype, condition):
    X = problems.conditioned(800, 12, condition).astype(dtype)
    pca = fit(place, X, whiten=True)
    assert pca.rank_ == 12
    np.testing.assert_allclose(np.cov(host(pca.transform(place.put(X))).T), np.eye(12), atol=1e-4)
    truth = truth_of(X).values
    tol = 1e-4 if dtype == "float32" else 1e-8
    assert np.all(np.abs(host(pca.singular_values_) - truth) <= tol * truth + 1.2e-14 * truth[0])


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
def test_rank(solver):
    def rank(X):
        pca = PCA(svd_solver=solver, whiten=True)
        scores = pca.fit_transform(X.astype("float32"))
        assert np.count_nonzero(scores.any(axis=0)) == pca.rank_
        assert PCA(svd_solver=solver).fit(X.astype("float32")).rank_ == pca.rank_
        return pca.rank_

    low = problems.with_spectrum(2000, 32, np.linspace(3, 1, 8))
    assert [rank(low), rank(low + 100), rank(low.T + 100)] == [8, 8, 8]
    assert rank(load_breast_cancer().data) == 30
    assert rank(load_digits().data) == 61


def test_a_copy_of_a_column_in_small_units_is_not_counted():
    x, y = np.random.default_rng(0).standard_normal((2, 3000))
    assert PCA().fit(np.column_stack([1e5 * x, y, 3 * y]).astype("float32")).rank_ == 2


@dtypes
def test_signs_agree_on_ties(place, dtype):
    x, y = np.random.default_rng(1).standard_normal((2, 500))
    X = np.column_stack([x, 0.5 * y - x]).astype(dtype)
    for solver in EXACT_SOLVERS + SQUARING_SOLVERS:
        axes = host(fit(place, X, svd_solver=solver, scale=True, tol=1e-3).components_)
        np.testing.assert_allclose(axes * np.sqrt(2), [[1, -1], [1, 1]], atol=1e-4)


@shapes
@pytest.mark.parametrize("solver", EXACT_SOLVERS + SQUARING_SOLVERS)
@pytest.mark.parametrize("value", [0.0, 0.1, 1e300])
def test_constant_data(place, solver, shape, value):
    X = np.full(shape, value)
    pca = fit(place, X, 3, svd_solver=solver, whiten=True, scale=value == 0.1)
    assert pca.rank_ == 0
    for result in (
        pca.explained_variance_,
        pca.explained_variance_ratio_,
        pca.transform(place.put(X)),
    ):
        assert not host(result).any()
    np.testing.assert_allclose(
        host(pca.components_) @ host(pca.components_).T, np.eye(3), atol=1e-14
    )
    np.testing.assert_array_equal(host(pca.mean_), X[0])
    assert "nan" not in repr(pca.report_)


def test_near_ties_show_in_the_axis_error():
    report = PCA().fit(problems.with_spectrum(500, 4, [3, 2, 2, 1])).report_
    assert list(report.axis_error > 0.5) == [False, True, True, False]
    assert report.axis_error[0] < 1e-12


@pytest.mark.parametrize(("rows", "width", "seed"), [(2415, 130, 172), (1076, 200, 191)])
@pytest.mark.usefixtures("without_kernels")
def test_lapacks_qr_of_long_runs_of_equal_rows(rows, width, seed):
    X = problems.make("outliers", rows, width, seed)
    X = ((X - X.min()) / np.ptp(X) * 255).astype("uint8")
    check_fit(PCA(svd_solver="full").fit(X), X)
