"""What only a real card can show."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from longaxis import PCA
from longaxis.backends.cuda import CudaBackend
from longaxis.backends.libraries import adopt
from tests.cuda.test_results import check_methods, sparse_problem
from tests.support.oracle import check_fit, host
from tests.support.places import has_gpu
from tests.support.problems import falling, make

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs a CUDA card")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("memory_limit", [None, "4MB"])
def test_a_busy_stream_of_the_callers(cupy, memory_limit):
    X = (falling(50_000, 32) + 100).astype(np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        source, data, busy = cupy.asarray(X), cupy.zeros(X.shape, X.dtype), cupy.eye(4096)
        for given in (data, X):
            for _ in range(20):
                busy = busy @ busy
            data[...] = source
            check_fit(PCA(4, device="cuda", memory_limit=memory_limit).fit(given), X)


def test_one_long_qr_on_repeated_rows(cupy):
    X = make("repeated_rows", 400_000, 8)
    check_fit(PCA(svd_solver="full", tol=0).fit(cupy.asarray(X)), X)


@pytest.mark.parametrize("kind", ["flags", "repeated_rows"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("syrk_width", [0, 99], ids=["syrk", "gemm"])
def test_long_sums(cupy, monkeypatch, kind, dtype, syrk_width):
    monkeypatch.setattr(CudaBackend, "syrk_width", syrk_width)
    X = (make(kind, 400_000, 8) * 0.1).astype(dtype)
    check_fit(PCA(3).fit(cupy.asarray(X)), X)


def test_subnormal_data(cupy):
    X = (falling(3000, 8) * 1e-38).astype(np.float32)
    assert_allclose(
        PCA(3).fit_transform(cupy.asarray(X)).get(), PCA(3).fit_transform(X), atol=1e-42
    )


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
def test_a_sparse_block_of_several_slabs(solver):
    X = sparse_problem((40_000, 12))
    check_fit(PCA(3, svd_solver=solver, device="cuda").fit(scipy.sparse.csr_array(X)), X)


def test_tf32_setting():
    # CuPy reads the variable once.
    script = """if True:
        import cupy
        from longaxis import PCA
        from tests.cuda.test_results import check_methods
        from tests.support.oracle import check_fit
        from tests.support.problems import make
        X = make("flags", 4096, 256).astype("float32")
        for solver in ("auto", "randomized"):
            pca = PCA(8, svd_solver=solver).fit(cupy.asarray(X))
            check_fit(pca, X)
            check_methods(pca, cupy.asarray(X), X, cupy.ndarray)
    """
    child = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "CUPY_TF32": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert child.returncode == 0, child.stderr


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("with_cupy", [True, False])
def test_torch_tensors(monkeypatch, dtype, with_cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    monkeypatch.setattr("longaxis.backends.libraries.has_cupy", lambda: with_cupy)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    data = torch.tensor(falling(3000, 64), device="cuda", requires_grad=True)
    data = data.to(getattr(torch, dtype))
    X = host(data.float())
    if with_cupy:
        assert adopt(data)[0].data.ptr == data.data_ptr()
    with torch.autocast("cuda"):
        pca = PCA(5).fit(data)
        assert pca.transform(data).device == pca.components_.device == data.device
        check_methods(pca, data, X, torch.Tensor)
    check_fit(pca, X)


def test_jax_arrays():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    X = falling(3000, 64).astype(np.float32)
    data = jax.numpy.asarray(X)
    assert adopt(data)[0].data.ptr == data.unsafe_buffer_pointer()
    pca = PCA(5).fit(data)
    assert pca.transform(data).devices() == data.devices()
    check_fit(pca, X)
    check_methods(pca, data, X, type(data))


@pytest.mark.parametrize("shape", [(3000, 40), (40, 3000)], ids=["tall", "wide"])
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_cupy_sparse(cupy, shape, solver, layout):
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    X = sparse_problem(shape)
    data = sparse.csr_matrix(scipy.sparse.csr_matrix(X)).asformat(layout)
    pca = PCA(3, svd_solver=solver, scale=True).fit(data)
    check_fit(pca, X)
    check_methods(pca, data, X, cupy.ndarray)


def test_dask_with_cupy_chunks(cupy):
    da = pytest.importorskip("dask.array")
    X = falling(3000, 16) + 5
    data = da.from_array(cupy.asarray(X), chunks=(1000, 8), asarray=False)
    pca = PCA(3).fit(data)
    check_fit(pca, X)
    assert_allclose(pca.transform(data).compute().get(), pca.to("cpu").transform(X), atol=1e-10)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("way", ["autograd", "vmap", "export"])
def test_torch_gradients(way):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    X = (falling(300, 16) + 1e3).astype(np.float32)
    data = torch.tensor(X, device="cuda", requires_grad=True)
    pca = PCA(3).fit(data)
    pca.components_[0] *= -1

    class Module(torch.nn.Module):
        def forward(self, x):
            return pca.transform(x)

    traces = {
        "autograd": Module,
        "vmap": lambda: torch.vmap(pca.transform),
        "export": lambda: torch.export.export(Module(), (data.detach(),)).module(),
    }
    scores = traces[way]()(data)
    assert scores.device == data.device
    assert_allclose(host(scores), pca.to("cpu").transform(X), atol=1e-5)
    scores.sum().backward()
    assert_allclose(host(data.grad[0]), host(pca.components_).sum(axis=0), atol=1e-6)


def test_jax_traces():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    X = (falling(300, 64) + 1e3).astype(np.float32)
    data = jax.numpy.asarray(X)
    pca = PCA(16).fit(data)
    assert pca.components_.devices() == data.devices()
    assert_allclose(jax.jit(pca.transform)(data), pca.to("cpu").transform(X), atol=1e-5)
    gradient = jax.grad(lambda x: pca.transform(x).sum())(data)
    assert_allclose(gradient[0], host(pca.components_).sum(axis=0), atol=1e-6)


@pytest.mark.parametrize("shape", [(5000, 6), (9, 50)], ids=["tall", "wide"])
def test_a_column_of_vectors(shape):
    pa = pytest.importorskip("pyarrow")
    X = falling(*shape) + 3
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
    pca = PCA(3, device="cuda")
    scores = pca.fit_transform(pa.chunked_array([vectors[:4], vectors[4:]]))
    assert pca.report_.device.startswith("cuda")
    check_fit(pca, X)
    assert_allclose(scores, pca.to("cpu").transform(X), atol=1e-12)
