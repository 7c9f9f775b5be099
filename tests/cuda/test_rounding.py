"""What a card does differently with numbers: long sums, and float32 subnormals."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from longaxis import PCA, lstsq, svd
from longaxis.backends.cuda import CudaBackend
from longaxis.backends.cuda import sparse_block as slabs
from longaxis.dtypes import F64
from longaxis.precisions import long_sums
from tests.cuda.double import arrays, cublas, cupy
from tests.support.oracle import check_fit, host
from tests.support.problems import falling, make

shapes = pytest.mark.parametrize("shape", [(5000, 6), (6, 5000)], ids=["tall", "wide"])
ratios = pytest.mark.parametrize("ratio", [2, 64])


@pytest.fixture
def running_sums(monkeypatch):
    """gemm and syrk as one running sum, the worst that cuBLAS may do. BLAS here cuts it."""

    def accumulate(target, a, b, beta, where=True):
        terms = a[:, :, None] * b
        np.copyto(target, np.cumsum(terms, axis=1)[:, -1] + (target if beta else 0), where=where)

    monkeypatch.setattr(cublas, "_accumulate", accumulate)


@pytest.mark.usefixtures("running_sums")
@pytest.mark.parametrize("kind", ["flags", "repeated_rows", "gaussian"])
@pytest.mark.parametrize("rows", [5000, 300_000])
def test_the_estimate_covers_long_sums(machine, kind, rows):
    X = make(kind, rows, 4).astype(F64) * 0.1
    pca = PCA(2).fit(cupy.asarray(X))
    assert pca.report_.reason == "Gram matrix in float64 with long sums: meets the contract."
    check_fit(pca, X)


@shapes
@ratios
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
def test_each_card_takes_its_own_precision(
    machine, monkeypatch, shape, ratio, dtype, order, weighted
):
    monkeypatch.setattr(CudaBackend, "syrk_width", 6 * weighted + 1)
    monkeypatch.setattr(long_sums, "_LONGEST", 4500)
    machine.cards[0].float64_ratio = ratio
    X = (falling(*shape) * 10 + 100).astype(dtype, order)
    weights = np.arange(len(X)) % 3 + 1.0 if weighted else None
    pca = PCA(3).fit(cupy.asarray(X), sample_weight=weights)
    check_fit(pca, X, weights)
    if dtype == "float32":
        assert ("in float32" if ratio > 2 else "long sums") in pca.report_.reason


def test_sparse_sums_stay_short_in_a_long_block(machine, monkeypatch):
    monkeypatch.setattr(CudaBackend, "sparse_slab_rows", 4)
    # One running sum would lose every 1 to the first entry.
    column = np.append([2.0**53, 0, 0, 0], np.ones(8))
    X, backend = scipy.sparse.csr_array(np.column_stack([column, np.arange(12)])), CudaBackend(0)
    block = slabs.CudaSparseBlock(backend, backend.sparse.csr_array(X))
    assert block.sums().get().tolist() == [2**53 + 8, 66]


def test_the_double_flushes_as_cupy_does(machine):
    tiny = cupy.asarray(np.full((2, 2), 1e-39, np.float32))
    for result in (tiny.astype(F64), tiny * 1, tiny.sum(), tiny @ cupy.eye(2), tiny.T + tiny):
        assert not result.get().any()
    assert tiny.copy().get().all()
    assert not arrays.asarray([1e-39]).astype(np.float32).get().any()


@shapes
@ratios
@pytest.mark.parametrize("size", [1e-38, 1e-39])
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_subnormal_data(machine, route, shape, ratio, size, solver):
    machine.cards[0].float64_ratio = ratio
    X = ((falling(*shape) + 1) * size).astype(np.float32)
    pca, on_cpu = PCA(3, svd_solver=solver, device=route.device), PCA(3)
    scores, expected = pca.fit_transform(route.put(X)), on_cpu.fit_transform(X)
    assert_allclose(host(pca.singular_values_), on_cpu.singular_values_, rtol=1e-4)
    assert_allclose(host(pca.components_), on_cpu.components_, atol=1e-4)
    assert_allclose(host(scores), expected, atol=1e-4 * size)
    rows = pca.inverse_transform(scores)
    assert_allclose(host(rows), on_cpu.inverse_transform(expected), atol=1e-4 * size)


@ratios
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_a_subnormal_column_is_not_constant(machine, ratio, container, solver):
    machine.cards[0].float64_ratio = ratio
    X = ((falling(600, 4) + 9) * [1, 1, 1, 1e-40]).astype(np.float32)
    pca = PCA(3, scale=True, svd_solver=solver, device="cuda")
    scores = pca.fit_transform(container(X))
    assert_allclose(scores, PCA(3, scale=True).fit_transform(X), atol=1e-4)


@pytest.mark.parametrize("shape", [(600, 6), (6, 600)], ids=["tall", "wide"])
def test_subnormal_data_in_the_other_calls(route, shape):
    X = (falling(*shape) * 1e-39).astype(np.float32)
    data, options = route.put(X), {"device": route.device}
    U, S, Vh = (host(part).astype(F64) for part in svd(data, **options))
    assert_allclose(U * S @ Vh, X, atol=1e-43)
    solution = lstsq(data, route.put(X[:, 0]), **options)
    assert_allclose(host(solution), lstsq(X, X[:, 0]), atol=1e-4)
    pca, on_cpu = PCA(2, **options).partial_fit(data[:, :6]), PCA(2).fit(X[:, :6])
    assert_allclose(host(pca.hotelling_t2(data[:, :6])), on_cpu.hotelling_t2(X[:, :6]), atol=1e-3)
