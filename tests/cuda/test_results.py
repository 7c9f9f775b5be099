"""Every method gives the right numbers through the CuPy code, in the place of its input."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from longaxis import PCA, load, lstsq, svd
from tests.cuda.double import cupy, sparse
from tests.support.oracle import check_fit, host
from tests.support.problems import conditioned, falling, make

SOLVERS = ["auto", "full", "covariance_eigh", "covariance_svd", "refined", "randomized"]
shapes = pytest.mark.parametrize("shape", [(700, 24), (24, 700)], ids=["tall", "wide"])
dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def check_methods(pca, data, X, kind):
    """Against the formulas, with the model's own axes."""
    axes, mean, scale = (host(a).astype(float) for a in (pca.components_, pca.mean_, pca.scale_))
    centred = (X - mean) / scale
    scores = centred @ axes.T
    expected = {
        "transform": scores,
        "hotelling_t2": (scores**2 / host(pca.explained_variance_)).sum(axis=1),
        "reconstruction_error": ((centred - scores @ axes) ** 2).sum(axis=1),
    }
    tol = 1e-4 if host(pca.components_).dtype == np.float32 else 1e-10
    for method, values in expected.items():
        result = getattr(pca, method)(data)
        result = result.compute() if hasattr(result, "compute") else result
        assert type(result) is kind
        assert_allclose(host(result), values, atol=tol * np.abs(values).max(), err_msg=method)
    rows = pca.inverse_transform(pca.transform(data))
    assert_allclose(host(host(rows)), scores @ axes * scale + mean, atol=tol * np.abs(X).max())
    assert pca.score(data) == pytest.approx(pca.to("cpu").score(X), rel=tol)


@shapes
@dtypes
@pytest.mark.parametrize("solver", SOLVERS)
def test_solvers(route, solver, shape, dtype):
    X = (falling(*shape) + 5).astype(dtype)
    data = route.put(X.copy())
    pca = PCA(3, svd_solver=solver, device=route.device).fit(data)
    check_fit(pca, X)
    assert pca.report_.device == "cuda:0"
    assert type(pca.components_) is type(pca.noise_variance_[None]) is type(data)
    assert_array_equal(host(data), X)


@shapes
@dtypes
def test_methods_with_weights_and_scaling(route, shape, dtype):
    X = (falling(*shape) + 5).astype(dtype)
    weights = np.random.default_rng(0).random(len(X)) + 0.5
    data = route.put(X)
    pca = PCA(4, scale=True, device=route.device).fit(data, sample_weight=route.put(weights))
    check_fit(pca, X, weights)
    check_methods(pca, data, X, type(data))


@shapes
@pytest.mark.parametrize("kind", ["constant_columns", "low_rank", "mixed_units", "near_copies"])
def test_hard_data_with_all_components(route, shape, kind):
    X = make(kind, *shape).astype(np.float32)
    check_fit(PCA(whiten=True, device=route.device).fit(route.put(X)), X)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_escalation(route, solver):
    X = conditioned(400, 120, 1e100)
    pca = PCA(12, svd_solver=solver, device=route.device).fit(route.put(X))
    check_fit(pca, X)
    assert pca.report_.passes > 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: (X * 20 + 128).astype(np.uint8),
        lambda X: X > 0,
        lambda X: X.astype(np.float16),
        lambda X: (X * 100).astype(np.int64) + 2**60,
        lambda X: X * 1e200,
        lambda X: X.astype(">f4"),
        lambda X: np.asfortranarray(X)[::-1],
    ],
    ids=["uint8", "bool", "float16", "int64", "huge", "big-endian", "reversed"],
)
def test_types_and_layouts(route, convert):
    X = convert(falling(700, 12))
    check_fit(PCA(5, device=route.device).fit(route.put(X)), X)


def test_bfloat16(route):
    X = falling(700, 12).astype(pytest.importorskip("ml_dtypes").bfloat16)
    check_fit(PCA(5, device=route.device).fit(route.put(X)), X.astype(np.float32))


def test_no_components(route):
    X = falling(50, 4) + 3
    pca = PCA(0, device=route.device).fit(route.put(X))
    rows = pca.inverse_transform(pca.transform(route.put(X)))
    assert_allclose(host(rows), np.full(X.shape, 3.0))


@shapes
@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_tf32_setting_changes_no_bit(machine, shape, solver):
    X = cupy.asarray(falling(*shape), np.float32)

    def results():
        pca = PCA(3, svd_solver=solver)
        scores = pca.fit_transform(X)
        return scores, pca.inverse_transform(scores), pca.reconstruction_error(X), svd(X, 3).U

    expected, machine.tf32 = results(), True
    for result, plain in zip(results(), expected, strict=True):
        assert_array_equal(result.get(), plain.get())
    assert np.abs((X @ cupy.eye(shape[1], dtype=np.float32) - X).get()).max() > 1e-5


@shapes
def test_svd(route, shape):
    A = make("low_rank", *shape)
    parts = svd(route.put(A), device=route.device)
    assert {type(part) for part in parts} == {type(route.put(A))}
    U, S, Vh = map(host, parts)
    assert_allclose((U * S) @ Vh, A, atol=1e-9)
    assert_allclose(U.T @ U, np.eye(24), atol=1e-8)


@shapes
@pytest.mark.parametrize("kind", ["gaussian", "low_rank"])
def test_lstsq(route, shape, kind):
    A, b = make(kind, *shape), make("gaussian", shape[0], 2, seed=1)
    x = lstsq(route.put(A), route.put(b), device=route.device)
    assert type(x) is type(route.put(A))
    assert_allclose(host(x), np.linalg.lstsq(A, b)[0], atol=1e-11)


@pytest.mark.parametrize("condition", [10, 1e9])
def test_partial_fit(route, condition):
    X = conditioned(900, 12, condition) + 1
    pca = PCA(device=route.device)
    for batch in np.split(X, [1, 400, 430]):
        pca.partial_fit(route.put(batch))
    check_fit(pca, X)
    assert pca.report_.device == "cuda:0"
    assert type(pca.components_) is type(route.put(X))


@pytest.mark.parametrize("condition", [10, 1e9])
def test_a_stream_follows_its_batches_from_place_to_place(machine, tmp_path, condition):
    X, pca, other = conditioned(2700, 12, condition) + 1, PCA(), PCA()
    batches = iter(np.split(X, 9))
    for card in (0, 0, 1, None, 1):
        with cupy.cuda.Device(card), cupy.cuda.Stream(non_blocking=True):
            pca.partial_fit((np if card is None else cupy).asarray(next(batches)))
    # The double refuses to pickle anything that lies on a card.
    pca = pickle.loads(pickle.dumps(pca)).partial_fit(cupy.asarray(next(batches)))
    pca.save(tmp_path / "model.npz")
    pca = load(tmp_path / "model.npz").partial_fit(cupy.asarray(next(batches)))
    for batch in batches:
        other.partial_fit(cupy.asarray(batch))
    check_fit(pca.merge(other), X)


@pytest.mark.parametrize("size", [1, 1e200])
def test_a_stream_with_weights_and_a_constant_column(route, size):
    X, weights, pca = falling(900, 6) * size, np.arange(900) % 3 + 1.0, PCA(3, device=route.device)
    X[:, 2] = 0
    for rows in np.split(np.arange(900), 3):
        pca.partial_fit(route.put(X[rows]), sample_weight=weights[rows])
    check_fit(pca, X, weights)


def sparse_problem(shape):
    rng = np.random.default_rng(0)
    X = falling(*shape) * (rng.random(shape) < 0.3)
    X[:, 1] += 50
    return X


@shapes
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize(
    "put", [sparse.csr_array, sparse.csc_array, scipy.sparse.coo_array], ids=lambda f: f.__name__
)
def test_sparse(machine, monkeypatch, shape, solver, put):
    monkeypatch.setattr("longaxis.runners.cuda.CudaRunner.block_bytes", 2**15)
    X, weights = sparse_problem(shape), np.arange(shape[0]) % 3 + 1
    data = put(scipy.sparse.coo_array(X))
    pca = PCA(3, svd_solver=solver, scale=True, device="cuda").fit(data, sample_weight=weights)
    check_fit(pca, X, weights)
    if solver == "auto":
        check_methods(pca, data, X, type(data.data))


def test_sparse_counts_from_the_host(machine):
    X = np.random.default_rng(0).poisson(np.linspace(0.1, 1, 10), (300, 10))
    check_fit(PCA(3, device="cuda").fit(scipy.sparse.csr_array(X)), X)


def test_sparse_duplicates_stay_in_the_input(machine):
    parts = (np.arange(1.0, 7), np.array([0, 0, 1, 0, 1, 1]), np.array([0, 2, 3, 4, 6]))
    matrix = scipy.sparse.csr_array(parts)
    data = sparse.csr_array(matrix)
    check_fit(PCA(1, svd_solver="randomized").fit(data), matrix.toarray())
    assert data.nnz == 6


@pytest.mark.parametrize("device", [None, "cpu", "cuda:0"])
def test_sparse_on_another_card(machine, device):
    X = sparse_problem((200, 8))
    with cupy.cuda.Device(1):
        data = sparse.csc_array(scipy.sparse.csc_array(X))
    pca = PCA(3, device=device).fit(data)
    check_fit(pca.to("cpu"), X)
    assert pca.components_.device.id == 1
