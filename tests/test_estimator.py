"""PCA as a drop-in for scikit-learn's."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from longaxis import PCA
from tests.support import problems
from tests.support.oracle import host

ARRAYS = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
]


@pytest.mark.parametrize("count", [0, 3, 0.8])
@pytest.mark.parametrize("shape", [(200, 9), (9, 30)])
def test_agrees_with_scikit_learns_svd(place, shape, count):
    X = problems.falling(*shape) + 3
    theirs = sklearn.decomposition.PCA(count, svd_solver="full").fit(X)
    given = place.put(X)
    ours = PCA(count, device=place.device).fit(given)
    results = {name: (getattr(ours, name), getattr(theirs, name)) for name in ARRAYS}
    for name in ("transform", "score_samples"):
        results[name] = getattr(ours, name)(given), getattr(theirs, name)(X)
    for name in ("get_covariance", "get_precision"):
        results[name] = getattr(ours, name)(), getattr(theirs, name)()
    results["inverse"] = (
        ours.inverse_transform(ours.transform(given)),
        theirs.transform(X) @ theirs.components_ + theirs.mean_,
    )
    for name, (result, expected) in results.items():
        assert_allclose(host(result), expected, atol=1e-11, err_msg=name)
        if np.ndim(expected):
            assert (type(result), result.device) == (type(given), given.device), name
    assert ours.score(given) == pytest.approx(theirs.score(X))
    assert (ours.n_samples_, ours.n_features_in_) == shape


@pytest.mark.parametrize("seed", range(8))
def test_mle_agrees_with_scikit_learn_in_any_units(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((150, 12)) * rng.permutation(1 + 2 * rng.random(12) ** 4)
    expected = sklearn.decomposition.PCA("mle", svd_solver="full").fit(X).n_components_
    assert [PCA("mle").fit(X * unit).n_components_ for unit in (1, 1e-12)] == [expected] * 2


@pytest.mark.parametrize("scale", [False, True])
def test_the_density_is_gaussian_and_ignores_whiten(scale):
    X = problems.falling(300, 6) * np.arange(1, 7)
    plain, white = (PCA(2, whiten=whiten, scale=scale).fit(X) for whiten in (False, True))
    assert_array_equal(white.get_covariance(), plain.get_covariance())
    density = scipy.stats.multivariate_normal(plain.mean_, plain.get_covariance())
    assert_allclose(white.score_samples(X), density.logpdf(X))
    assert_allclose(white.get_precision() @ plain.get_covariance(), np.eye(6), atol=1e-12)


def test_singular_data_has_a_finite_score():
    X = load_digits().data
    assert np.isfinite(
        [PCA().fit(X).score(X), PCA().fit(X[:20]).score(X), PCA(1).fit(X * 0).score(X)]
    ).all()


def test_grid_search_over_a_pipeline():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(PCA(whiten=True), LogisticRegression())
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 3], "pca__scale": [True]}).fit(X, y)
    assert search.best_params_["pca__n_components"] == 3
    assert search.best_score_ > 0.9


def test_pickles_hold_host_arrays(place):
    X = problems.falling(50, 4)
    pca = PCA(2, device=place.device).fit(place.put(X))
    expected = host(pca.components_)
    data = pickle.dumps(pca)
    assert not any(
        library in data for library in (b"torch", b"cupy", b"array_api_compat", b"._array_object")
    )
    assert_array_equal(pickle.loads(data).to("cpu").components_, expected)


def test_a_model_takes_input_from_another_library(place):
    X = problems.falling(50, 4)
    pca = PCA(2).fit(X)
    assert_allclose(host(pca.transform(place.put(X))), pca.transform(X), atol=1e-14)
    assert_allclose(PCA(2).fit(place.put(X)).transform(X), pca.transform(X), atol=1e-13)


def test_the_result_type_of_transform():
    X = problems.falling(50, 4)
    single, double = PCA(2).fit(X.astype("float32")), PCA(2).fit(X)
    assert single.transform(X).dtype == double.transform(X.astype("float32")).dtype == np.float64
    assert PCA(2, dtype=np.float32).fit(X).transform(X).dtype == np.float32


def test_html_representation():
    assert "n_components" in PCA(2).fit(np.eye(3))._repr_html_()


def test_importing_loads_no_extra():
    code = "import sys; from longaxis import *; PCA().fit([[1, 2], [3, 5]]); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "longaxis.api.pca" in modules
    assert not {"cupy", "dask", "matplotlib", "torch", "jax"} & set(modules)
