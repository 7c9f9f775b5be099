"""Block Krylov, on the data and on the Gram matrix."""

import numpy as np
import pytest

from longaxis import PCA
from tests.support import problems
from tests.support.oracle import check_fit, truth_of

SPECTRA = {
    "falling": np.arange(1, 451) ** -0.5,
    "steep": np.geomspace(1, 1e-100, 450),
    "low rank": np.linspace(2, 1, 6),
    "spike": np.append(1e7, np.arange(1, 450) ** -0.5),
    "cluster at the cut": np.concatenate(
        [[5, 4], 3 + 1e-6 * np.arange(40, 0, -1), np.linspace(2, 1, 400)]
    ),
    "repeated beyond a block": np.concatenate([np.full(27, 3.0), np.geomspace(2, 0.01, 400)]),
    "one above a flat floor": np.append(1.001, np.ones(449)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(700, 450), (451, 700)], ids=["tall", "wide"])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_spectra(spectrum, shape, dtype):
    X = problems.with_spectrum(*shape, SPECTRA[spectrum]).astype(dtype)
    truth = truth_of(X)
    for solver in ("randomized", "auto"):
        for count in (1, 30):
            check_fit(PCA(count, svd_solver=solver).fit(X), X, truth=truth)


def test_noise_gives_the_true_axes(place):
    X = np.random.default_rng(0).standard_normal((600, 520))
    truth = truth_of(X)
    for solver in ("randomized", "auto"):
        pca = PCA(5, svd_solver=solver, device=place.device).fit(place.put(X))
        assert check_fit(pca, X, truth=truth).sine.max() < 1e-5


def test_large_offset():
    X = (problems.falling(900, 400) + 1e4).astype("float32")
    pca = PCA(8, svd_solver="arpack").fit(X)
    check_fit(pca, X)
    assert (pca.report_.solver, pca.report_.passes < 12) == ("randomized", True)


@pytest.mark.parametrize("share", [0.2, 0.6, 0.99])
def test_share(share):
    X = problems.falling(700, 300)
    exact, pca = PCA(share, svd_solver="full").fit(X), PCA(share, svd_solver="randomized").fit(X)
    assert pca.n_components_ == exact.n_components_
    assert pca.noise_variance_ == pytest.approx(exact.noise_variance_)
    check_fit(pca, X)


def test_a_loose_tol_still_finds_a_lone_large_value():
    X = problems.with_spectrum(800, 500, np.append(1.5, np.ones(499)))
    check_fit(PCA(1, svd_solver="randomized", tol=0.1).fit(X), X)


def test_auto_iterates_on_large_matrices_and_leaves_when_the_spectrum_is_flat():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((5000, 2000), dtype="float32")
    assert PCA(3).fit(noise / np.arange(1, 2001, dtype="float32")).report_.solver == "randomized"
    report = PCA(20).fit(noise).report_
    assert "too slow to converge" in report.reason
    assert report.solver == "covariance_eigh"


@pytest.mark.parametrize("count", [75, 150])
@pytest.mark.usefixtures("without_kernels")
def test_a_large_basis_that_has_nearly_converged_is_kept(count):
    # With compiled kernels, the direct eigensolver is the cheaper at this size.
    X = np.random.default_rng(0).standard_normal((1500, 1500)) * np.arange(1, 1501) ** -0.5
    pca = PCA(count).fit(X)
    assert "leading eigenpairs only" in pca.report_.reason
    check_fit(pca, X)


def test_the_seed_changes_only_rounding():
    X = problems.falling(500, 300)
    seeds = [None, None, 1, np.random.RandomState(0), np.random.default_rng(0)]
    axes = [PCA(4, svd_solver="randomized", random_state=seed).fit(X).components_ for seed in seeds]
    np.testing.assert_array_equal(axes[0], axes[1])
    for other in axes[2:]:
        assert 0 < np.abs(other - axes[0]).max() < 1e-7
