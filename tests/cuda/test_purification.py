"""The leading eigenpairs from a projector: through the double, and on any card."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from longaxis import PCA
from longaxis.backends.cpu import NUMPY
from longaxis.backends.cuda import CudaBackend
from longaxis.solvers.quadrature import from_powers
from tests.support.oracle import check_fit
from tests.support.problems import KINDS, make, with_spectrum

PLACES = np.arange(1, 301)
SPECTRA = {
    "falling": PLACES**-0.5,
    "slow": PLACES**-0.1,
    "steep": 0.8**PLACES,
    "spikes": np.where(PLACES < 4, 100.0, PLACES**-0.3),
    "pairs": (PLACES // 2 + 1) ** -0.5,
}
TIED = {
    "flat": np.ones(300),
    "a tie across the cut": np.clip(PLACES, 0, 5) ** -0.5 * np.where(PLACES > 100, 0.5, 1),
    "low rank": 1.0 * (PLACES < 7),
}


@pytest.fixture(autouse=True)
def _with_purification(monkeypatch):
    monkeypatch.setattr(CudaBackend, "purifies", True)


def fitted(backend, X, count=10):
    pca = PCA(count).fit(backend.asarray(X))
    check_fit(pca, X)
    return pca


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("shape", [(900, 300), (301, 900)], ids=["tall", "wide"])
def test_the_pairs_and_what_they_leave(backend, shape, name, dtype):
    X = with_spectrum(*shape, SPECTRA[name]).astype(dtype)
    pca, exact = fitted(backend, X), PCA(10, svd_solver="full").fit(X)
    assert "leading eigenpairs only" in pca.report_.reason
    assert float(pca.noise_variance_) == pytest.approx(exact.noise_variance_, rel=1e-3)
    for rows in ("new", "fitted"):
        limits = (model.control_limits(rows=rows) for model in (pca, exact))
        assert_allclose(*limits, rtol=0.01)
    assert_array_equal(fitted(backend, X).components_.get(), pca.components_.get())


@pytest.mark.parametrize("name", TIED)
def test_ties_are_left_to_the_eigensolver(backend, name):
    pca = fitted(backend, with_spectrum(900, 300, TIED[name]))
    assert "leading eigenpairs only" not in pca.report_.reason


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_hard_data(backend, kind, dtype):
    fitted(backend, make(kind, 700, 280).astype(dtype), 5)


@pytest.mark.parametrize("values", [PLACES**-1.0, np.ones(5), np.repeat([1, 0.1], [2, 50])])
def test_a_few_nodes_have_the_moments_of_the_spectrum(values):
    nodes, weights = from_powers(NUMPY, np.diag(np.append(values, [0, 0])), len(values))
    powers = np.arange(8)[:, None]
    assert_allclose(nodes**powers @ weights, (values**powers).sum(axis=1), rtol=1e-6)
