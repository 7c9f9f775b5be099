"""Weights, scaling, centring, the result type, and truncation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA
from tests.support import problems
from tests.support.oracle import check_fit, host, truth_of

shapes = pytest.mark.parametrize("shape", [(400, 9), (14, 200)], ids=["tall", "wide"])
solvers = pytest.mark.parametrize("solver", ["auto", "full", "refined", "randomized"])
NUMBERS = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "loadings_",
    "mean_",
    "scale_",
    "noise_variance_",
    "n_components_",
    "rank_",
]


def assert_same_model(first, second):
    for name in NUMBERS:
        assert_allclose(
            getattr(first, name), getattr(second, name), atol=1e-9, rtol=1e-9, err_msg=name
        )


@shapes
@solvers
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("scale", ["none", "deviation", "given"])
def test_combinations(place, scale, center, dtype, solver, shape):
    rng = np.random.default_rng(0)
    X = problems.make("mixed_units", *shape).astype(dtype)
    X[:, 2] = 7
    scale = {"none": False, "deviation": True, "given": rng.uniform(0.5, 2, shape[1])}[scale]
    weights = rng.random(len(X)) * (np.arange(len(X)) % 5 > 0)
    pca = PCA(4, svd_solver=solver, center=center, scale=scale, device=place.device)
    scores = host(pca.fit_transform(place.put(X), sample_weight=place.put(weights)))
    truth = truth_of(X, weights, center, scale)
    check_fit(pca, X, truth=truth)
    close = 1e-5 if dtype == "float32" else 1e-12
    assert_allclose(host(pca.mean_), truth.mean, rtol=close)
    assert_allclose(host(pca.scale_), truth.scale, rtol=close)
    variances = host(pca.singular_values_) ** 2 / truth.divisor
    assert_allclose(host(pca.explained_variance_), variances, rtol=close)
    expected = (X - truth.mean) / truth.scale @ host(pca.components_).T
    assert_allclose(scores, expected, atol=close * np.abs(expected).max())


@shapes
@pytest.mark.parametrize("scale", [False, True])
def test_a_weight_counts_repeats(shape, scale):
    X = problems.falling(*shape) + 5
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    X[counts == 0] = 1e200
    weighted = PCA(4, scale=scale).fit(X, sample_weight=counts)
    repeated = PCA(4, scale=scale).fit(np.repeat(X, counts, axis=0))
    assert_same_model(weighted, repeated)
    assert_allclose(weighted.control_limits(), repeated.control_limits())


def test_weights_that_add_up_to_one():
    X, weights = problems.falling(100, 4), np.random.default_rng(0).dirichlet(np.ones(100))
    assert_allclose(
        PCA().fit(X, sample_weight=weights).get_covariance(), np.cov(X.T, aweights=weights)
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], r"shape \(2,\), but X has 3 rows"),
        ([1, -1, 1], "the first is -1.0, in row 1"),
        ([1, 1, np.nan], "the first is nan"),
        ([0, 0, 0], "Every sample weight is zero"),
        ([0, 0.3, 0], "1 sample.* with a weight above zero"),
        (["1", "2", "3"], "real numbers"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        PCA().fit(np.eye(3), sample_weight=weights)


@shapes
@pytest.mark.parametrize("whiten", [False, True])
def test_inverse_transform_restores_the_units(place, shape, whiten):
    X = problems.make("mixed_units", *shape)
    pca = PCA(scale=True, whiten=whiten, device=place.device)
    assert_allclose(host(pca.inverse_transform(pca.fit_transform(place.put(X)))), X, rtol=1e-10)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e-30), ("float64", 1e-250)])
@shapes
def test_scaling_revives_a_column_whose_squares_underflow(dtype, size, shape):
    X = problems.falling(*shape)
    X[:, 0] *= size
    X[:, 1] = 0
    X = X.astype(dtype)
    check_fit(PCA(4, scale=True).fit(X), X)


def test_deviations_computed_elsewhere_may_be_zero_for_constant_columns():
    X = problems.make("constant_columns", 100, 7)
    given = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0, ddof=1), 0)
    assert_same_model(PCA(3, scale=given).fit(X), PCA(3, scale=True).fit(X))


@shapes
@pytest.mark.parametrize("given", ["uint8", "int32", "float64"])
def test_float32_results_from_other_types(given, shape):
    X = np.random.default_rng(0).integers(0, 256, shape).astype(given)
    X = X if given == "uint8" else X + 10**9
    pca = PCA(4, dtype="float32")
    scores = pca.fit_transform(X)
    assert (
        scores.dtype == pca.components_.dtype == pca.inverse_transform(scores).dtype == np.float32
    )
    check_fit(pca, X)
    assert_allclose(scores, (X - X.mean(axis=0)) @ pca.components_.T, atol=2e-3)


@shapes
@pytest.mark.parametrize("count", [0, 3, 0.5])
def test_truncate_equals_a_smaller_fit(count, shape):
    X = problems.falling(*shape)
    larger = PCA(8, whiten=True, scale=True).fit(X)
    truncated, fitted = larger.truncate(count), PCA(count, whiten=True, scale=True).fit(X)
    assert_same_model(truncated, fitted)
    assert truncated.get_params() == fitted.get_params()
    assert_allclose(truncated.control_limits(), fitted.control_limits())
    assert truncated.report_.condition == pytest.approx(fitted.report_.condition)
    assert (
        len(truncated.report_.error)
        == len(truncated.get_feature_names_out())
        == fitted.n_components_
    )
    assert truncated.score(X) == pytest.approx(fitted.score(X))
    assert larger.n_components_ == 8


@pytest.mark.parametrize("count", [3, 0.99])
def test_truncate_cannot_add_components(count):
    with pytest.raises(ValueError, match="has 2 components"):
        PCA(2).fit(problems.falling(50, 6)).truncate(count)


def test_one_row_that_counts_for_several():
    pca = PCA(1).fit([[1.0, 2.0, 3.0]], sample_weight=[3])
    assert (list(pca.mean_), list(pca.explained_variance_)) == ([1, 2, 3], [0])


def test_dividing_by_a_subnormal_deviation_is_refused():
    X = problems.falling(50, 3) * 1e-310
    for options in ({"whiten": True}, {"scale": True}):
        with pytest.raises(ValueError, match="overflows float64"):
            PCA(2, **options).fit(X).hotelling_t2(X)


@pytest.mark.parametrize(
    ("dtype", "mean", "deviation"),
    [
        ("float16", 1013, 1.5),
        ("float16", 1000, 1),
        ("float32", 1.7e9, 300),
        ("bfloat16", 300, 4),
        ("float16", 2021, 1.1),
        ("float32", 1e9, 200),
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_coarse_column_is_data(dtype, mean, deviation, method):
    X = np.random.default_rng(0).normal([mean, 0], [deviation, 1], (500, 2))
    if dtype == "bfloat16":
        torch = pytest.importorskip("torch")
        X = torch.tensor(X).to(torch.bfloat16)
    pca = getattr(PCA(scale=True), method)(X if dtype == "bfloat16" else X.astype(dtype))
    assert float(pca.scale_[0]) == pytest.approx(deviation, rel=0.1)
    assert float(pca.explained_variance_.sum()) == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize(("dtype", "level", "spike"), [("float16", 1013, 7), ("float32", 1e7, 20)])
def test_a_few_spikes_in_a_coarse_column_are_data(dtype, level, spike):
    X = np.random.default_rng(0).normal([level, 0], [0, 1], (500, 2)).astype(dtype)
    X[:2, 0] += spike
    assert (PCA(scale=True).fit(X).hotelling_t2(X)[:2] > 200).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("total", [1, 100, 7])
def test_totals_of_shares_are_constant(dtype, total):
    rng = np.random.default_rng(0)
    shares = (rng.dirichlet(np.ones(30), 500) * total).astype(dtype)
    jitter = 1 + rng.choice([-1, 1], 500) * np.finfo(dtype).eps
    X = np.c_[shares[:, :2], shares.sum(axis=1), jitter].astype(dtype)
    assert float(PCA(scale=True).fit(X).explained_variance_.sum()) == pytest.approx(2, rel=1e-4)
