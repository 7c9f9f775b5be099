import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from longaxis import lstsq, svd
from tests.support import problems
from tests.support.oracle import errors_of, host, truth_of


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(300, 12), (12, 300), (12, 12), (1, 5), (5, 1)])
@pytest.mark.parametrize("condition", [10, 1e7, 1e30])
def test_svd(place, condition, shape, dtype):
    A = problems.conditioned(shape[0] + 1, shape[1], condition)[1:].astype(dtype)
    results = svd(place.put(A), device=place.device)
    assert all(type(part) is type(place.put(A)) for part in results)
    U, S, Vh = map(host, results)
    tol = 1e-4 if dtype == "float32" else 1e-8
    assert U.dtype == S.dtype == dtype
    assert errors_of(S, Vh, truth_of(A, center=False)).excess <= 1
    assert_allclose(U.T @ U, np.eye(min(shape)), atol=tol)
    assert_allclose(U * S @ Vh, A, atol=tol * S[0] / 100)
    assert errors_of(S, U.T, truth_of(A.T, center=False)).excess <= 1


def test_truncated_svd_of_a_sparse_matrix():
    A = sp.random_array((900, 700), density=0.02, rng=0)
    U, S, Vh = svd(A, 5)
    assert errors_of(S, Vh, truth_of(A, center=False)).excess <= 1
    assert_allclose(A.T @ U, Vh.T * S, atol=1e-7)


def test_svd_of_zeros():
    U, S, Vh = svd(np.zeros((5, 3)))
    assert not S.any()
    assert_allclose([U.T @ U, Vh @ Vh.T], [np.eye(3)] * 2, atol=1e-14)


def exact_solution(A, b):
    with mpmath.workdps(80):
        A, b = mpmath.matrix(A.tolist()), mpmath.matrix(b.tolist())
        x = (
            mpmath.lu_solve(A.T * A, A.T * b)
            if A.rows >= A.cols
            else A.T * mpmath.lu_solve(A * A.T, b)
        )
        return np.array(x.tolist(), float).ravel()


@pytest.mark.parametrize("condition", [1, 1e4, 1e8, 1e12])
@pytest.mark.parametrize(("shape", "residual"), [((500, 6), 0), ((500, 6), 10), ((6, 60), 0)])
def test_lstsq_is_as_accurate_as_numpys(condition, shape, residual):
    ours, theirs = [], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        A = problems.conditioned(shape[0] + 1, shape[1], condition, seed)[1:]
        noise = rng.standard_normal(len(A))
        basis = np.linalg.qr(A)[0]
        b = A @ rng.standard_normal(shape[1]) + residual * (noise - basis @ (basis.T @ noise))
        exact = exact_solution(A, b)
        ours.append(np.linalg.norm(lstsq(A, b) - exact))
        theirs.append(np.linalg.norm(np.linalg.lstsq(A, b)[0] - exact))
    assert max(ours) <= 10 * max(theirs)


@pytest.mark.parametrize("shape", [(200, 8), (8, 200)])
def test_singular_input_gives_the_least_norm(place, shape):
    A = problems.with_spectrum(*shape, [3, 2, 1, 1e-3])
    b = np.random.default_rng(0).standard_normal((len(A), 3))

    def solve(b, **options):
        return host(lstsq(place.put(A), place.put(b), device=place.device, **options))

    assert_allclose(solve(b), np.linalg.lstsq(A, b)[0], atol=1e-9)
    truncated = np.linalg.lstsq(A, b[:, 0], rcond=0.01)[0]
    assert_allclose(solve(b[:, 0].copy(), rank=3), truncated, atol=1e-13)
    assert_allclose(solve(b[:, 0].copy(), rcond=0.01), truncated, atol=1e-13)


def test_lstsq_on_other_input():
    A = np.random.default_rng(0).integers(0, 3, (70_000, 4))
    for given in (A, sp.csr_array(A), A * 1e-200):
        assert_allclose(lstsq(given, given @ np.arange(1.0, 5)), [1, 2, 3, 4])
    assert lstsq(A.astype("float32"), A[:, 0].astype("float32")).dtype == np.float32
    assert not lstsq(np.zeros((3, 2)), [1, 2, 3]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: svd(np.eye(3), 4), "has 3 singular values, not k=4"),
        (lambda: svd(np.eye(3), 0), "'k' parameter"),
        (lambda: svd(np.full((3, 2), np.nan)), "NaN"),
        (lambda: lstsq(np.eye(3), np.ones(2)), r"b has shape \(2,\), but A has 3 rows"),
        (lambda: lstsq(np.eye(3), [1, np.nan, 1]), "b contains NaN"),
        (lambda: lstsq(np.diag([1, np.inf]), [1, 1]), "infinity in 1 entry"),
        (lambda: lstsq(np.eye(2), [1j, 1]), "Complex"),
        (lambda: lstsq(np.eye(2), [1, 1], rank=-1), "'rank' parameter"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def wide_systems():
    rng, points = np.random.default_rng(0), np.linspace(0, 1, 100)
    yield np.vander(points, 150), np.sin(6 * points) + 0.1 * rng.standard_normal(100)
    for condition in (1e6, 1e10, 1e13, 1e16, 1e30):
        A = problems.conditioned(41, 700, condition)[1:]
        yield A, rng.standard_normal(40)
        yield A, A @ rng.standard_normal(700)


@pytest.mark.parametrize("container", ["dense", "sparse", "dask"])
def test_wide_lstsq_matches_numpy_at_any_condition(container):
    convert = {"dense": np.asarray, "sparse": sp.csr_array}.get(container)
    for A, b in wide_systems():
        given = convert(A) if convert else pytest.importorskip("dask.array").from_array(A, (30, 64))
        ours, theirs = host(lstsq(given, b)), np.linalg.lstsq(A, b)[0]
        # Even the exact x, once it is rounded, leaves about this.
        rounding = np.finfo(float).eps * np.linalg.norm(A, 2) * np.linalg.norm(theirs)
        assert np.linalg.norm(A @ ours - b) <= 1.01 * np.linalg.norm(A @ theirs - b) + 10 * rounding
        assert np.linalg.norm(ours) == pytest.approx(np.linalg.norm(theirs), rel=0.01)
