"""What the planner sees before a pass, and what each precision is chosen for."""

import numpy as np
import pytest

from longaxis import PCA
from longaxis.backends.host import host_backend
from tests.support import problems
from tests.support.oracle import check_fit

integers = pytest.mark.skipif(
    not host_backend().has_integer_products, reason="needs 16-bit integer products"
)


def rotated(rows, deviations):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((len(deviations),) * 2))[0] * deviations
    return rng.standard_normal((rows, len(deviations)), "f4") @ turn.T.astype("f4")


@integers
@pytest.mark.parametrize("is_wide", [False, True])
def test_long_float32_data_is_squared_in_integers(is_wide):
    X = rotated(30_000, np.arange(1, 65) ** -0.5) + 3
    X = X.T if is_wide else X
    pca = PCA(8).fit(X)
    assert pca.report_.reason == "Gram matrix in 16-bit integers: meets the contract."
    check_fit(pca, X)


@integers
def test_rows_that_hold_most_of_a_column_show_in_the_estimate():
    X = rotated(100_000, np.arange(1, 65) ** -0.5)
    spiky = X.copy()
    spiky[777:781] *= 300
    even, uneven = (PCA(2, tol=0.1).fit(data) for data in (X, spiky))
    assert "integers" in uneven.report_.reason
    assert uneven.report_.digits < even.report_.digits - 0.4
    check_fit(uneven, spiky)


@integers
@pytest.mark.parametrize("copies", [30, 200, 500])
def test_dither_spreads_a_cluster_and_the_estimate_knows(copies):
    X = problems.with_spectrum(4800, 600, np.append(np.ones(copies), np.full(600 - copies, 0.1)))
    X = X.astype("float32")
    pca = PCA(copies // 2, tol=1e-3).fit(X)
    assert "integers" in pca.report_.reason
    check_fit(pca, X)


def test_a_sample_foresees_that_float32_will_not_do():
    X = rotated(600_000, np.geomspace(1, 1e-3, 30))
    assert PCA().fit(X).report_.reason == "Gram matrix in float64: meets the contract."
    assert PCA(3).fit(X).report_.reason == "Gram matrix in float32: meets the contract."


def test_a_sample_that_misleads_costs_a_pass_and_no_accuracy():
    X = rotated(600_000, np.ones(30))
    X[1] *= 1e6
    pca = PCA(3).fit(X)
    assert pca.report_.passes > 1
    check_fit(pca, X)


def test_columns_that_underflow_beside_the_others_cost_no_pass():
    X = rotated(5000, np.ones(20))
    X[:, 3] *= np.float32(1e-33)
    assert PCA(3).fit(X).report_.passes == 1


def test_a_compressed_file_is_read_once(tmp_path):
    X = rotated(4000, np.arange(1, 2001) ** -1.0)
    assert PCA(3).fit(X).report_.solver == "randomized"
    with pytest.importorskip("h5py").File(tmp_path / "X.h5", "w") as file:
        stored = file.create_dataset("X", data=X, chunks=(250, 2000), compression="lzf")
        assert PCA(3).fit(stored).report_.passes == 1


def test_the_bits_do_not_depend_on_what_ran_before():
    X = rotated(20_000, np.arange(1, 101) ** -0.5)
    first = PCA(5).fit_transform(X)
    PCA(3, svd_solver="randomized").fit(problems.falling(300, 200))
    np.testing.assert_array_equal(PCA(5).fit_transform(np.vstack([X[:1], X])[1:]), first)
