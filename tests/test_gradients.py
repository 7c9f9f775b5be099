"""`transform` and `inverse_transform` in the graphs of PyTorch and JAX."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from longaxis import PCA
from tests.support.oracle import host
from tests.test_advice import remedies

torch, jax = map(pytest.importorskip, ("torch", "jax"))
# So far from 0 that a map which subtracts the mean after the product would keep three digits.
X = (np.random.default_rng(0).standard_normal((60, 5)) * [5, 4, 3, 2, 1] + 1e4).astype("float32")
# torch.compile looks at `grad` itself, and hides that warning only where warnings are no errors.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:torch", "ignore:The .grad attribute of a Tensor that is not a leaf"
)


class Module(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, x):
        return self.call(x)


@pytest.fixture(params=["numpy", "torch", "jax"])
def pca(request):
    put = {"numpy": np.asarray, "torch": torch.tensor, "jax": jax.numpy.asarray}[request.param]
    pca = PCA(3, whiten=True, scale=True).fit(put(X))
    # Once an attribute has been read, each call must look at it for edits.
    pca.components_, pca.mean_ = pca.components_, pca.mean_
    return pca


@pytest.fixture(params=["transform", "inverse_transform", "rotated"])
def case(request, pca):
    """A method, its input, its result and its Jacobian."""
    if request.param == "inverse_transform":
        jacobian = host(pca.loadings_) * host(pca.scale_)
        method, given = pca.inverse_transform, pca.transform(X)
    else:
        method, given = (pca.rotate() if request.param == "rotated" else pca).transform, X
        origin = host(pca.mean_).astype(float)
        jacobian = method(origin + np.eye(5)) - method(origin[None])
    return method, given, method(given), jacobian


def exported(method, x):
    shapes = ({0: torch.export.Dim("rows")},)
    return torch.export.export(
        Module(method), (x[:7].detach() + 1,), dynamic_shapes=shapes
    ).module()(x)


def recorded(method, x):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(Module(method))(x + 1)(x)


def with_autocast(method, x):
    with torch.autocast("cpu"):
        return torch.vmap(method)(x)


IN_TORCH = {
    "autograd": lambda method, x: method(x),
    "leading axes": lambda method, x: method(x.reshape(6, 10, -1)).reshape(60, -1),
    "vmap": lambda method, x: torch.vmap(method)(x),
    "vmap of matrices": lambda method, x: torch.vmap(method)(x.reshape(6, 10, -1)).reshape(60, -1),
    "vmap with autocast": with_autocast,
    "export": exported,
    "make_fx": recorded,
    "compile": lambda method, x: torch.compile(Module(method), backend="aot_eager")(x),
}


@pytest.mark.parametrize("way", IN_TORCH)
def test_torch(case, way):
    method, given, expected, jacobian = case
    x = torch.tensor(given, requires_grad=True)
    result = IN_TORCH[way](method, x)
    assert result.dtype == torch.float32
    assert_allclose(host(result), expected, rtol=3e-7, atol=3e-6)
    pull = np.random.default_rng(1).random(expected.shape, "float32")
    result.backward(torch.tensor(pull))
    assert_allclose(x.grad, pull @ jacobian.T, atol=1e-5)


def test_a_plain_tensor_inside_a_transformation(case):
    method, given, expected, jacobian = case
    x, target = torch.tensor(given[:3]), torch.tensor(given[3:6], requires_grad=True)

    def loss(x):
        return (method(x) - method(target)).square().sum() / 2

    gradient = (expected[:3] - expected[3:6]) @ jacobian.T
    assert_allclose(host(torch.func.grad(loss)(x)), gradient, rtol=1e-3, atol=1e-4)
    torch.vmap(loss)(x[None]).backward()
    assert_allclose(target.grad, -gradient, rtol=1e-3, atol=1e-4)


# PyTorch's forward mode calls its own deprecated function when it is first used.
forward_mode = pytest.mark.filterwarnings("ignore:`torch.jit.script`:FutureWarning:torch")


@forward_mode
def test_torch_jacobians(case):
    method, given, _, jacobian = case
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_allclose(transform(method)(torch.tensor(given[0])).T, jacobian, atol=1e-5)


@pytest.mark.parametrize("way", ["jit", "vmap", "both"])
def test_jax(case, way):
    method, given, expected, jacobian = case
    traced = {"jit": jax.jit(method), "vmap": jax.vmap(method), "both": jax.jit(jax.vmap(method))}
    result = traced[way](jax.numpy.asarray(given))
    assert result.dtype == "float32"
    assert_allclose(result, expected, rtol=3e-7, atol=3e-6)
    gradient = jax.grad(lambda x: traced[way](x).sum())(jax.numpy.asarray(given))
    assert_allclose(gradient, np.broadcast_to(jacobian.sum(axis=1), given.shape), atol=1e-5)


def test_a_float64_model_without_jaxs_float64():
    pca = PCA(3).fit(X.astype(float))
    assert_allclose(jax.jit(pca.transform)(X), pca.transform(X), atol=1e-5)
    with jax.enable_x64(True):
        assert_allclose(jax.jit(pca.transform)(X.astype(float)), pca.transform(X), atol=1e-13)


@forward_mode
def test_a_gradient_changes_no_bit_and_has_its_own():
    pca, x = (
        PCA(3, whiten=True).fit(X),
        torch.tensor(X[:4], dtype=torch.float64, requires_grad=True),
    )
    assert_array_equal(host(pca.transform(x)), pca.transform(x.detach()))
    assert torch.autograd.gradcheck(lambda x: pca.transform(x).mul_(2), x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: pca.transform(x) ** 3, x, atol=1e-4)
    with torch.no_grad():
        assert not pca.transform(x).requires_grad
    half = torch.ones(2, 5, dtype=torch.bfloat16, requires_grad=True)
    pca.transform(half).sum().backward()
    assert_allclose(half.grad[0].float(), pca.affine().weight.sum(axis=0), rtol=0.01)


def test_a_compiled_module_follows_a_new_fit():
    pca, x = PCA(3).fit(X), torch.tensor(X)
    compiled = torch.compile(Module(lambda x: pca.transform(x * 1) * 1), backend="aot_eager")
    compiled(x)
    pca.fit(X[:, ::-1])
    assert_allclose(compiled(x), pca.transform(X), atol=1e-5)
    pca.components_[0] *= -1
    assert_allclose(compiled(x), pca.transform(X), atol=1e-5)


def test_an_attribute_that_is_first_read_in_a_trace_does_not_keep_it():
    in_jax, in_torch = PCA(2).fit(jax.numpy.asarray(X)), PCA(2).fit(torch.tensor(X))
    jax.jit(lambda x: in_jax.transform(x - in_jax.mean_))(X)
    torch.export.export(
        Module(lambda x: in_torch.transform(x - in_torch.mean_)), (torch.tensor(X),)
    )
    for pca in (in_jax, in_torch):
        assert_allclose(host(pca.mean_), X.mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("name", ["fit", "fit_transform", "hotelling_t2", "score"])
def test_other_methods_refuse_a_trace(name):
    method = getattr(PCA(2).fit(X), name)
    for call in (lambda: jax.jit(method)(X), lambda: torch.vmap(method)(torch.tensor(X[None]))):
        with pytest.raises(TypeError, match="Only transform and inverse_transform can be traced"):
            call()


def test_errors_in_a_trace():
    pca = PCA(2, missing="impute").fit(X)
    gappy = torch.tensor(np.where(X > 10_008, np.nan, X), requires_grad=True)
    assert pca.transform(*remedies(pca.transform, gappy)).isfinite().all()
    remedies(jax.jit(pca.transform), X, pca=pca)
    assert_allclose(jax.jit(pca.transform)(X), pca.transform(X), atol=1e-5)
    with pytest.raises(ValueError, match="X has 4 features"):
        torch.vmap(pca.transform)(torch.ones(3, 4))
    with pytest.raises(ValueError, match="takes scores"):
        jax.jit(pca.inverse_transform)(X)


def test_a_frame_of_scores_has_no_gradient():
    pytest.importorskip("pandas")
    pca = PCA(2).set_output(transform="pandas").fit(X)
    assert_allclose(pca.transform(torch.tensor(X, requires_grad=True)), pca.transform(X), atol=1e-5)
