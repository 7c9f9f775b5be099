"""Inputs whose result is right only because of one constant, which each test names."""

import numpy as np
import pytest
import scipy.sparse

import longaxis
from longaxis import PCA
from tests.support import problems
from tests.support.oracle import check_fit, host


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1e9)])
def test_a_shift_that_the_sample_misses_is_found_by_another_pass(dtype, offset):
    """For `survey._RECENTRINGS`. The sample is every tenth row, and those have no weight."""
    X, weights = (problems.falling(2560, 6) + offset).astype(dtype), np.ones(2560)
    weights[::10] = 0
    pca = PCA(3).fit(X, sample_weight=weights)
    assert pca.report_.passes == 2
    check_fit(pca, X, weights)


@pytest.mark.parametrize(("top", "spread", "tol"), [(1.02, 0.0, 1e-3), (1.2, 0.1, 0.05)])
def test_a_lone_value_does_not_hide_behind_a_flat_spectrum(top, spread, tol):
    """For `iteration._FIRST_CHECK`, and then for `iteration.LOOSEST`."""
    A = scipy.sparse.diags_array(np.append(top, np.linspace(1, 1 - spread, 19_999))).tocsr()
    assert longaxis.svd(A, 1, tol=tol)[1][0] == pytest.approx(top, abs=1e-4)


def test_many_rows_far_from_0_are_centred_before_the_product(place):
    """For `affine._NEAR`. A small table would be centred whatever its mean."""
    X = (problems.falling(40_000, 8) + 1e4).astype("float32")
    pca = PCA(3, device=place.device).fit(place.put(X))
    right = (X - X.mean(axis=0, dtype=float)) @ host(pca.components_).T
    np.testing.assert_allclose(host(pca.transform(place.put(X))), right, atol=1e-5)
