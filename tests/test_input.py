"""Input as people have it, and errors for input that is wrong."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from longaxis import PCA
from tests.support import problems
from tests.support.oracle import check_fit, truth_of
from tests.support.places import on_cpu


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "columns of a wider array": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": unaligned,
    "read-only": read_only,
    "lists": lambda X: X.tolist(),
    "list of arrays": list,
    "objects": lambda X: X.astype(object),
    "long double": lambda X: X.astype(np.longdouble),
    "matrix": lambda X: X.view(np.matrix),
    "nothing masked": lambda X: np.ma.array(X, mask=np.zeros(X.shape, bool)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("offset", [0, 50])
@pytest.mark.parametrize("shape", [(40, 5), (9000, 33), (20, 15_000)])
@pytest.mark.usefixtures("two_workers")
def test_any_form_gives_the_same_result(form, shape, offset):
    X = problems.falling(*shape) + offset
    given, pca, clean = FORMS[form](X), PCA(3), PCA(3)
    scores = pca.fit_transform(given)
    assert type(scores) is np.ndarray
    assert_allclose(scores, clean.fit_transform(X), atol=1e-10)
    assert_allclose(pca.transform(given), scores, atol=1e-12)
    assert_array_equal(np.asarray(given, float), X)


@pytest.mark.parametrize(
    "options",
    [{"center": False}, {"scale": True}, {"svd_solver": "full"}, {"svd_solver": "randomized"}],
)
@pytest.mark.parametrize("shape", [(9000, 33), (20, 15_000)])
def test_input_is_never_changed(place, options, shape):
    X = problems.falling(*shape)
    given = place.put(X.copy())
    pca = PCA(3, copy=False, device=place.device, **options)
    pca.fit_transform(given, sample_weight=np.arange(len(X)))
    pca.reconstruction_error(given)
    assert bool(
        (given == place.put(X)).all()
        if place.name != "strict"
        else given.__array_namespace__().all(given == place.put(X))
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "shape",
    [(70_001, 1), (40_003, 3), (9001, 16), (9001, 17), (6001, 100), (1100, 1050), (90, 9000)],
)
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.usefixtures("two_workers")
def test_odd_shapes_with_and_without_compiled_kernels(layout, shape, dtype):
    X = np.random.default_rng(0).standard_normal(shape) / np.arange(1, shape[1] + 1) + 1
    X, count = X.astype(dtype, order=layout), min(shape[1], 5)
    truth = truth_of(X)
    for kernels, solver in itertools.product((True, False), ("auto", "randomized")):
        with on_cpu(kernels=kernels):
            pca = PCA(count, svd_solver=solver)
            scores = pca.fit_transform(X)
            check_fit(pca, X, truth=truth)
            expected = (X - truth.mean) @ pca.components_.T
            assert_allclose(scores, expected, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(60, 6), (8, 40)])
def test_wholly_masked_columns_are_constant(shape):
    X = problems.falling(*shape)
    sea = np.ma.array(X.copy(), mask=np.zeros(shape, bool))
    sea[:, [1, 4]] = np.nan
    sea[:, [1, 4]] = np.ma.masked
    X[:, [1, 4]] = 0
    pca = PCA(3, scale=True).fit(sea)
    check_fit(pca, X)
    assert_allclose(pca.transform(sea[:1]), pca.transform(X[:1]), atol=1e-13)
    sea[0, 2] = np.ma.masked
    with pytest.raises(ValueError, match="column 2 is masked"):
        pca.transform(sea[:1])


def spoilt(where, value=np.nan, shape=(300, 6)):
    X = problems.falling(*shape)
    X[where] = value
    return X


BAD = {
    r"NaN in 1 entry: 1 scattered gap \(in column 2\).*impute": spoilt((299, 2)),
    r"NaN in 600 entries: 2 empty columns \(1, 4\).*drop the empty columns": spoilt(
        np.s_[:, [1, 4]]
    ),
    r"NaN in 12 entries: 2 empty rows\..*drop the empty rows": spoilt([3, 8]),
    r"infinity in 2 entries": spoilt(np.s_[:2, 0], [np.inf, -np.inf]),
    r"all of its 300 rows are empty": spoilt(...),
    r"1 masked entries: 1 scattered gap": np.ma.masked_invalid(spoilt((7, 2))),
    r"masked entries. Join": list(np.ma.masked_invalid(spoilt((7, 2)))),
    r"NaN in 1 entry": [[1, 2, 3, 4, 5, None], [1, 2, 3, 4, 5, 6], [0] * 6],
    r"Complex data": np.ones((4, 6), complex),
    r"text \(strings\), not": [list("123456")] * 4,
    r"holds text": np.array([[1, 2, 3, 4, 5, "6"]] * 4, object),
    r"times.*astype\('int64'\)": np.zeros((4, 6), "datetime64[s]"),
    r"X.reshape\(-1, 1\).*X.reshape\(1, -1\)": np.ones(6),
    r"shape \(4, 3, 2\).*three ways|X has 2 features, but PCA is expecting 6": np.ones((4, 3, 2)),
    r"differ in length": [[1, 2], [3]],
    r"0 feature": np.ones((4, 0)),
}


@pytest.mark.parametrize("message", BAD)
@pytest.mark.parametrize("method", ["fit", "fit_transform", "partial_fit", "transform", "score"])
def test_bad_data_is_named_and_leaves_the_model_as_it_was(method, message):
    pca = PCA(2).fit(problems.falling(20, 6))
    before = pca._state
    with pytest.raises(ValueError, match=message):
        getattr(pca, method)(BAD[message])
    assert pca._state is before


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize("shape", [(9000, 6), (20, 20_000)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.usefixtures("two_workers")
def test_a_gap_that_no_sample_meets(place, solver, shape, value):
    X = spoilt((13, 5), value, shape).astype("float32")
    with pytest.raises(ValueError, match="in 1 entry"):
        PCA(2, svd_solver=solver, device=place.device).fit(place.put(X))


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, np.ones((1, 3)), "at least two rows, but has 1 sample"),
        ({}, np.ones((0, 3)), "at least two rows"),
        ({"n_components": 4}, np.eye(3), "more than the 3 feature"),
        ({"n_components": 4}, np.eye(3, 5), r"more than min\(n_samples, n_features\)=3"),
        ({"scale": [1, 2]}, np.eye(3), "2 divisors, but X has 3 columns"),
        ({"scale": [1, 0, 1]}, np.eye(3), "scale is 0 for column 1"),
        ({"dtype": "float32"}, np.eye(3) * 1e100, "does not fit in float32"),
    ],
)
def test_impossible_requests(options, X, message):
    pca = PCA(**options)
    with pytest.raises(ValueError, match=message):
        pca.fit(X)
    with pytest.raises(NotFittedError):
        pca.transform(X)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "n_components": [-1, 1.0, 2.5, True, "all"],
        "svd_solver": ["fast", None],
        "tol": [-1, np.nan, "small"],
        "device": ["gpu", "cuda:x", 0, object()],
        "whiten": ["yes"],
        "center": [None],
        "scale": ["std", 2.0, [1, -1, 1], [1, np.nan, 1], None],
        "dtype": ["int32", np.float16],
        "memory_limit": [0, "lots", True],
        "progress": ["on"],
        "random_state": [-1, "seed"],
        "copy": [1],
        "iterated_power": [-1],
        "n_oversamples": [0],
        "power_iteration_normalizer": ["SVD"],
    }.items(),
)
def test_bad_parameters_are_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            PCA(**{name: value}).fit(np.eye(3))


def test_wrong_width():
    pca = PCA(2).fit(np.eye(4))
    with pytest.raises(ValueError, match="X has 3 features, but PCA is expecting 4"):
        pca.transform(np.eye(3))
    with pytest.raises(ValueError, match="4 columns, but the model has 2 components"):
        pca.inverse_transform(np.eye(4))


def test_no_rows_give_no_scores():
    pca = PCA(2).fit(np.eye(4))
    assert pca.transform(np.empty((0, 4))).shape == (0, 2)
    assert pca.transform(np.empty((0, 4), int)).shape == (0, 2)


@pytest.mark.parametrize("form", [list, lambda rows: np.array(rows, object)])
def test_python_timestamps_beside_floats(form):
    small = [[7 * i % 11, i / 3] for i in range(20)]
    check_fit(
        PCA().fit(form([[1_700_000_000_000_000_123 + a, b] for a, b in small])), np.array(small)
    )
