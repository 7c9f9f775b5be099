"""fit_covariance: beside a fit of the rows, on published matrices, and on what is no covariance."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import longaxis
from longaxis import PCA
from tests.support import problems
from tests.support.oracle import host

DATA = Path(__file__).parent / "data"
CARS = pd.read_csv(DATA / "mtcars.csv").select_dtypes("number")
X = CARS.to_numpy()
ATTRIBUTES = """components_ explained_variance_ explained_variance_ratio_ singular_values_ mean_
    scale_ loadings_ noise_variance_ rank_ n_samples_ n_components_"""
METHODS = "transform hotelling_t2 reconstruction_error score_samples contributions"


def of_rows(rows, **options):
    return PCA(**options).fit_covariance(
        np.cov(rows.T), n_samples=len(rows), mean=rows.mean(axis=0)
    )


def significant(matrix, digits):
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(matrix)


def assert_within_report(pca, truth):
    count, report = pca.n_components_, pca.report_
    assert (abs(pca.singular_values_ - truth.singular_values_[:count]) <= report.error).all()
    axes, true_axes = pca.components_.astype(float), truth.components_[:count]
    cosines = np.sum(axes * true_axes, axis=1, keepdims=True)
    assert (np.linalg.norm(axes - cosines * true_axes, axis=1) <= report.axis_error + 1e-6).all()


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 3},
        {"n_components": 3, "scale": True, "whiten": True},
        {"n_components": 0.9, "scale": np.arange(1.0, 12)},
        {"n_components": "mle", "scale": True},
        {"n_components": 2, "center": False, "scale": True},
        {"n_components": 2, "column_weight": np.arange(11) % 3, "scale": True},
        {"n_components": 2, "missing": "impute"},
        {"n_components": 2, "svd_solver": "full"},
    ],
)
@pytest.mark.parametrize("rows", [X, X[:8] + np.eye(8, 11)], ids=["tall", "wide"])
def test_every_result_is_that_of_the_rows(rows, options):
    if options["n_components"] == "mle" and len(rows) < 11:
        options = {"scale": True, "n_components": 6}
    pca, truth = of_rows(rows, **options), PCA(**options).fit(rows)
    for name in ATTRIBUTES.split():
        assert_allclose(getattr(pca, name), getattr(truth, name), 1e-6, 1e-9, err_msg=name)
    for name in METHODS.split():
        assert_allclose(getattr(pca, name)(X), getattr(truth, name)(X), 1e-6, 1e-8, err_msg=name)
    assert_allclose(pca.get_covariance(), truth.get_covariance(), 1e-6)
    for kind in ("new", "fitted"):
        assert_allclose(pca.control_limits(rows=kind), truth.control_limits(rows=kind), 1e-6)
    assert_allclose(pca.summary("variables").values, truth.summary("variables").values, 1e-6, 1e-9)
    if len(rows) > 11 and "column_weight" not in options:
        gappy = np.where(np.eye(*X.shape), np.nan, X)
        assert_allclose(pca.impute(gappy), truth.impute(gappy), 1e-5, 1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_backend(place, dtype):
    C, mean = (place.put(part.astype(dtype)) for part in (np.cov(X.T), X.mean(axis=0)))
    pca = PCA(3, scale=True, device=place.device).fit_covariance(C, n_samples=32, mean=mean)
    assert (type(pca.components_), pca.components_.dtype) == (type(C), C.dtype)
    scores = pca.transform(place.put(X.astype(dtype)))
    assert_allclose(host(scores), PCA(3, scale=True).fit_transform(X), atol=1e-4)


def test_more_rows_can_follow():
    whole = PCA(3).fit(X)
    for pca in (of_rows(X[:20], n_components=3), of_rows(X[:5], n_components=3)):
        rest = X[pca.n_samples_ :]
        assert_allclose(pca.merge(PCA(3).fit(rest)).transform(X), whole.transform(X), atol=1e-7)
        assert_allclose(pca.partial_fit(rest).transform(X), whole.transform(X), atol=1e-7)
    rounded = PCA(3).fit_covariance(np.cov(X[:20].T).round(2), n_samples=20, mean=X[:20].mean(0))
    with pytest.warns(longaxis.AccuracyWarning):
        assert_within_report(rounded.partial_fit(X[20:]), whole)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_null_directions_stay_null(dtype):
    dependent = np.column_stack([X, X[:, 0] + X[:, 1], np.full(32, 7.0)])
    for rows, rank in ((dependent, 11), (X[:6], 5), (X[:, [0]] * [1, 2, 3], 1)):
        for C in (np.cov(rows.T, dtype=dtype), np.cov(rows.T, dtype=dtype).astype(float)):
            assert PCA(scale=True).fit_covariance(C).rank_ == rank
    assert PCA().fit_covariance(np.zeros((3, 3))).rank_ == 0
    assert PCA().fit_covariance([[4]]).explained_variance_ == 4


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("rows", [X, X[:7] + np.eye(7, 11), problems.conditioned(300, 30, 1e9)])
def test_the_report_covers_the_rounding(rows, scale):
    C, R = np.cov(rows.T), np.corrcoef(rows.T)
    truth = PCA(scale=scale).fit(rows)
    for given in (C, C.astype("float32"), significant(C, 2), significant(C, 6), C.round(3)):
        for count in (2, None):
            pca = PCA(count, scale=scale).fit_covariance(given, n_samples=len(rows))
            assert_within_report(pca, truth)
    published = PCA(2, scale=scale).fit_covariance(R.round(2), n_samples=len(rows))
    assert_within_report(published, PCA(scale=True).fit(rows))
    assert "rounding to 2 digits" in published.report_.reason
    assert 1 < published.report_.digits < 4
    assert PCA(2, scale=scale).fit_covariance(C).report_.digits > 10


def test_a_published_matrix_gives_its_own_eigenvalues():
    for R, rank in ((CARS.corr().round(2), 11), (np.corrcoef(X[:6, :8].T).round(2), 5)):
        pca = PCA().fit_covariance(R)
        assert pca.rank_ == rank
        assert_allclose(pca.explained_variance_[:rank], np.linalg.eigvalsh(R)[::-1][:rank])
    assert PCA().fit_covariance([[2, 1], [1, 2]]).report_.digits > 10


def test_mending_a_rounded_matrix_keeps_its_total():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((200, 58)) * np.geomspace(1, 0.01, 58) @ rng.random((58, 58))
    R = np.corrcoef(rows.T).round(2)
    values = np.linalg.eigvalsh(R)
    assert values[0] < 0
    share = PCA(1).fit_covariance(R).explained_variance_ratio_[0]
    assert share == pytest.approx(values[-1] / 58, rel=2e-3)


def test_a_mean_in_a_frame_of_one_row_goes_by_its_labels():
    shuffled = CARS[sorted(CARS)].agg(["mean"])
    assert_allclose(PCA(2).fit_covariance(CARS.cov(), mean=shuffled).mean_, CARS.mean())


def test_one_decimal_is_not_taken_for_two():
    pca = PCA().fit_covariance(np.corrcoef(X[:, :5].T).round(1), n_samples=32)
    assert_within_report(pca, PCA(scale=True).fit(X[:, :5]))


def test_rounding_is_seen_in_very_long_and_very_short_entries():
    rows = X * np.geomspace(0.01, 1e6, 11)
    assert_within_report(
        PCA().fit_covariance(np.cov(rows.T).round(2), n_samples=32), PCA().fit(rows)
    )
    for rows in (np.eye(20), X[:, :3] * 1e-3 + X[:, [3]]):
        pca = PCA().fit_covariance(np.corrcoef(rows.T).round(2), n_samples=len(rows))
        assert_within_report(pca, PCA(scale=True).fit(rows))


def test_extreme_units():
    expected = PCA(3, scale=True).fit(X).components_
    units = np.geomspace(1e-140, 1e140, 11)
    assert_allclose(of_rows(X * units, n_components=3, scale=True).components_, expected)
    for factor in (1e-300, 1e300):
        pca = PCA(3).fit_covariance(np.corrcoef(X.T) * factor)
        assert_allclose(pca.components_, expected)
        assert pca.report_.digits > 10


def test_labels_and_containers():
    polars = pytest.importorskip("polars")
    pca = PCA(2, scale=CARS.std()[::-1]).fit_covariance(CARS.cov(), mean=CARS.mean()[::-1])
    assert list(pca.feature_names_in_) == list(CARS.columns)
    assert_allclose(pca.transform(CARS), PCA(2, scale=True).fit_transform(CARS))
    R = np.corrcoef(X.T)
    for given in (
        polars.DataFrame(CARS.to_dict("list")).corr(),
        scipy.sparse.csr_array(R),
        R.tolist(),
    ):
        assert_allclose(PCA(2).fit_covariance(given).components_, pca.components_)
    assert_array_equal(R, np.corrcoef(X.T))


def test_parallel_analysis():
    pca = PCA("parallel").fit_covariance(CARS.corr(), n_samples=32)
    truth = PCA("parallel", scale=True).fit(CARS)
    assert pca.n_components_ == truth.n_components_ == 2
    assert_allclose(pca.report_.thresholds, truth.report_.thresholds, atol=0.02)


def test_without_the_number_of_rows():
    fitted, file = PCA(3).fit_covariance(np.corrcoef(X.T)), io.BytesIO()
    Z = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    truth = PCA(3).fit(Z)
    fitted.save(file)
    for pca in (
        fitted,
        longaxis.load(io.BytesIO(file.getvalue())),
        pickle.loads(pickle.dumps(fitted)),
    ):
        for name in METHODS.split():
            assert_allclose(getattr(pca, name)(Z), getattr(truth, name)(Z))
        assert_allclose(pca.rotate().loadings_, truth.rotate().loadings_, atol=1e-7)
        assert_allclose(pca.truncate(2).noise_variance_, truth.truncate(2).noise_variance_)
        assert_allclose(pca.to_sklearn().transform(Z), truth.transform(Z))
        assert not hasattr(pca.to_sklearn()[-1], "singular_values_")
        assert np.isfinite(pca.impute(np.where(np.eye(*Z.shape), np.nan, Z))).all()
        assert "PCA" in pca._repr_html_()
        for name in ("n_samples_", "singular_values_"):
            assert not hasattr(pca, name)
        for call in (pca.control_limits, lambda: pca.partial_fit(Z), lambda: truth.merge(pca)):  # noqa: B023
            with pytest.raises(ValueError, match="n_samples"):
                call()
    assert fitted.fit(Z).n_samples_ == 32


R = CARS.corr()
FAULTS = {
    "square": (CARS, {}),
    "both triangles": (np.tril(R), {}),
    "not symmetric.*For rows": (X[:11] + 1, {}),
    "negative eigenvalue": ([[1, 0.91, 0.91], [0.91, 1, 0.55], [0.91, 0.55, 1]], {}),
    "negative eigenvalue that": (np.array([[1e12, 1.01], [1.01, 1e-12]]) * np.pi, {}),
    "semi-definite": ([[1, 2], [2, 1]], {}),
    "1 has a negative variance": ([[1, 0], [0, -1]], {}),
    "0 has no variance": ([[0, np.pi], [np.pi, 1]], {}),
    "missing or infinite entry in column 'same'": (CARS.assign(same=1).corr(), {}),
    "another order": (R[::-1], {}),
    "rank 11.*n_samples=5": (R, {"n_samples": 5}),
    "'n_samples' parameter": (R, {"n_samples": 1}),
    "whole number": (R, {"n_samples": 30.5}),
    "one mean per": (R, {"mean": [1, 2]}),
    "finite": (R, {"mean": np.full(11, np.nan)}),
    "no value labelled 'mpg'": (R, {"mean": CARS.mean().rename({"mpg": "x"})}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named_and_lose_nothing(message):
    pca, (C, options) = PCA(1).fit(X), FAULTS[message]
    with pytest.raises(ValueError, match=message):
        pca.fit_covariance(C, **options)
    assert pca.n_samples_ == 32


def test_parameters_that_need_more():
    for count, message in (("cv", "has none"), ("mle", "n_samples"), (12, "11 feature")):
        with pytest.raises(ValueError, match=message):
            PCA(count).fit_covariance(R)
    with pytest.raises(ValueError, match="center=False"):
        PCA(center=False).fit_covariance(R, mean=CARS.mean())
