"""Tensors on the CPU take the NumPy pass, without a copy in either direction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA
from longaxis.backends import libraries
from tests.support import problems
from tests.support.memory import peak_bytes
from tests.support.oracle import check_fit, host

torch = pytest.importorskip("torch")


@pytest.fixture(params=["numpy view", "array API"])
def _either_route(request, monkeypatch):
    if request.param == "array API":
        monkeypatch.setattr(libraries, "is_cpu", lambda device: False)


@pytest.mark.usefixtures("_either_route")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("shape", [(600, 8), (8, 600)])
def test_half_types_gradients_and_autocast(dtype, shape):
    X = torch.tensor(problems.falling(*shape).T + 1).to(dtype).T.requires_grad_()
    stored = X.detach().double().numpy()
    with torch.autocast("cpu"):
        pca = PCA(4)
        scores = pca.fit_transform(X)
    assert (scores.dtype, pca.components_.dtype, scores.requires_grad) == (
        torch.float32,
        torch.float32,
        False,
    )
    check_fit(pca, stored)
    assert_allclose(host(scores), (stored - stored.mean(0)) @ host(pca.components_).T, atol=1e-5)


@pytest.mark.usefixtures("_either_route")
def test_a_lowered_matmul_precision():
    X = problems.falling(2000, 64).astype("float32")
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        check_fit(PCA(8).fit(torch.tensor(X)), X)
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_no_copy_in_or_out(library, monkeypatch):
    X = np.random.default_rng(0).random((100_000, 20), dtype="float32")
    given = torch.tensor(X) if library == "torch" else pytest.importorskip("jax.numpy").asarray(X)
    assert np.shares_memory(libraries.adopt(given)[0], np.asarray(given))
    pca = PCA(2, memory_limit="2MB")
    assert peak_bytes(lambda: pca.fit(given)) < 2e6
    made, export = [], libraries.Origin.export
    monkeypatch.setattr(
        libraries.Origin, "export", lambda self, a: made.append(a) or export(self, a)
    )
    scores = pca.transform(given)
    assert type(scores) is type(given)
    assert np.shares_memory(np.asarray(scores), made[0])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("shape", [(600, 8), (8, 600)])
def test_jax(dtype, shape):
    jnp = pytest.importorskip("jax.numpy")
    X = jnp.asarray(problems.falling(*shape), dtype=dtype)
    pca = PCA(4).fit(X)
    assert (
        type(pca.components_) is type(pca.noise_variance_) is type(pca.hotelling_t2(X)) is type(X)
    )
    check_fit(pca, np.asarray(X).astype(float))
    check_fit(PCA(4).fit(np.asarray(X)), np.asarray(X).astype(float))


def test_to_a_device_object():
    X = problems.falling(30, 4)
    moved = PCA(2).fit(X).to(torch.device("cpu"))
    assert isinstance(moved.components_, torch.Tensor)
    assert type(moved.transform(X)) is type(moved.to("cpu").components_) is np.ndarray


def test_sparse_tensors_are_refused():
    with pytest.raises(TypeError, match="SciPy or CuPy sparse"):
        PCA().fit(torch.eye(3).to_sparse())
