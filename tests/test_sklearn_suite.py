"""scikit-learn's own tests of PCA, as installed, run on longaxis.PCA."""

import importlib.util
import re
from unittest import mock

import numpy as np
import pytest
import sklearn.decomposition
from sklearn.utils.estimator_checks import estimator_checks_generator

from longaxis import PCA
from tests.support.places import has_gpu

# Those tests force the covariance solver on singular data, where it warns by design.
pytestmark = pytest.mark.filterwarnings("ignore::longaxis.AccuracyWarning")

ANY_SOLVER = "a stated difference: any solver takes any input and any count"
NO_STREAM = "it calls partial_fit, which refuses options that read the rows more than once"
EXEMPT = {
    "test_sparse_pca_solver_error": ANY_SOLVER,
    "test_n_components_mle_error": ANY_SOLVER,
    "test_n_components_none[data0-arpack": ANY_SOLVER,
    "test_n_components_none[data1-arpack": ANY_SOLVER,
    "test_array_api_error_and_warnings_on_unsupported_params": ANY_SOLVER,
    "test_pca_validation[arpack": ANY_SOLVER,
    "test_pca_validation[randomized": ANY_SOLVER,
    "test_pca_validation[auto": "the wording of a message",
    "test_pca_svd_solver_auto": "a private name, and a stated difference: our own policy",
    "test_pca_score[": "a stated difference: score ignores whiten",
    "check_array_api_same_namespace": "a stated difference: transform takes any array library",
    "robust=True)-check_fit_score_takes_y": NO_STREAM,
    "robust=True)-check_n_features_in_after_fitting": NO_STREAM,
}


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=[np.float32, np.float64])
def global_dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _exemptions(request):
    if "cupy" in request.node.name and not has_gpu():
        pytest.skip("needs a GPU")
    # scikit-learn skips these only if PyTorch was built without CUDA.
    needs_torch_cuda = re.search("torch(-|', device=')cuda", request.node.name)
    if needs_torch_cuda and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    for name, reason in EXEMPT.items():
        if name in request.node.name:
            # Whether an exact tie counts as "greater" is up to rounding.
            request.applymarker(pytest.mark.xfail(reason=reason, strict="score" not in name))


def _installed_tests():
    spec = importlib.util.find_spec("sklearn.decomposition.tests.test_pca")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.object(sklearn.decomposition, "PCA", PCA):
        spec.loader.exec_module(module)
    assert module.PCA is PCA
    tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
    for test in tests.values():
        # pytest no longer takes the generators that some are parametrised with.
        test.pytestmark = [_with_list(mark) for mark in getattr(test, "pytestmark", [])]
    return tests


def _with_list(mark):
    if mark.name != "parametrize":
        return mark
    return pytest.mark.parametrize(mark.args[0], list(mark.args[1]), **mark.kwargs).mark


globals().update(_installed_tests())


def _check_id(value):
    name = getattr(value, "func", value)
    details = getattr(value, "keywords", {}).values()
    return "-".join(map(str, [getattr(name, "__name__", name), *details]))


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        *estimator_checks_generator(PCA()),
        *estimator_checks_generator(PCA(1, whiten=True, scale=True)),
        *estimator_checks_generator(PCA(robust=True)),
    ],
    ids=_check_id,
)
def test_estimator_check(estimator, check):
    check(estimator)
