"""The limits for the rows that a model was fitted on."""

import numpy as np
import pytest
from scipy import stats

from longaxis import PCA
from longaxis.model.fitted_limit import fitted_limit
from tests.test_gaps import load


@pytest.mark.parametrize("freedom", [3, 19, 1000, 1e7])
@pytest.mark.parametrize("count", [1, 2, 500])
@pytest.mark.parametrize("alpha", [0.9, 0.05, 1e-6])
def test_equal_variances_have_a_beta_limit(freedom, count, alpha):
    count = min(count, freedom - 1)
    found = fitted_limit(np.array([3.0]), np.array([float(count)]), freedom, alpha)
    exact = 3 * freedom * stats.beta.isf(alpha, count / 2, (freedom - count) / 2)
    assert found == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("shape", [(20, 8), (20, 200), (300, 10)])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_both_limits_hold_their_rate(shape, options):
    rng, flags = np.random.default_rng(0), []
    for _ in range(6000 // shape[0]):
        X = rng.normal(size=shape) / np.sqrt(np.arange(1, shape[1] + 1))
        pca = PCA(3, **options).fit(X)
        t2, error = pca.control_limits(0.05, rows="fitted")
        flags.append([pca.hotelling_t2(X) > t2, pca.reconstruction_error(X) > error])
    assert np.mean(flags, axis=(0, 2)) == pytest.approx(0.05, abs=0.012)


def test_an_outlier_that_has_captured_an_axis_is_found():
    X = load("modeldata/meats")[:20, :100]
    X[3, 40:60] += 1000
    pca = PCA(5).fit(X)
    limit = pca.control_limits(0.01, rows="fitted").hotelling_t2
    assert limit == pytest.approx(11.3, abs=0.05)
    assert limit < pca.hotelling_t2(X)[3] < pca.control_limits(0.01).hotelling_t2


def test_with_every_component_no_row_stands_out():
    X = np.random.default_rng(0).normal(size=(6, 9))
    pca = PCA().fit(X)
    t2, error = pca.control_limits(rows="fitted")
    assert (pca.hotelling_t2(X) < t2).all()
    assert (pca.reconstruction_error(X) <= error).all()
    with pytest.raises(ValueError, match="'new' or 'fitted'"):
        pca.control_limits(rows="old")


@pytest.mark.parametrize("spread", [0.5, 1.0])
@pytest.mark.parametrize("rows", [40, 400])
def test_sampling_weights_keep_the_rate(rows, spread):
    rng, flags = np.random.default_rng(0), []
    for _ in range(4000 // rows):
        X = rng.normal(size=(rows, 10)) * np.geomspace(3, 1, 10)
        pca = PCA(3).fit(X, sample_weight=rng.lognormal(0, spread, rows))
        t2, error = pca.control_limits(0.05, rows="fitted")
        flags.append([pca.hotelling_t2(X) > t2, pca.reconstruction_error(X) > error])
    assert np.mean(flags, axis=(0, 2)) == pytest.approx([0.05, 0.05], abs=0.025)


@pytest.mark.parametrize("shape", [(40, 30), (40, 200)])
def test_rows_of_weight_0_do_not_change_the_limits(shape):
    X = np.random.default_rng(0).standard_normal(shape)
    weighted = PCA(3).fit(X, sample_weight=np.arange(40) < 12)
    expected = PCA(3).fit(X[:12]).control_limits(0.01, rows="fitted")
    assert weighted.control_limits(0.01, rows="fitted") == pytest.approx(expected, rel=1e-3)
