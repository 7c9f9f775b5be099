"""The Gram matrix from 16-bit integers: through the double, and on any card."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from longaxis import PCA
from longaxis.backends.cuda import CudaBackend, digits, kernel
from longaxis.dtypes import F32
from tests.cuda.test_kernel import LAYOUTS, inside
from tests.support.oracle import check_fit
from tests.support.problems import KINDS, falling, make


@pytest.fixture(autouse=True)
def _with_integers(monkeypatch):
    monkeypatch.setattr(CudaBackend, "rounds_to_integers", True)


def gram_of(backend, x, seed=0, *vectors):
    steps = kernel.Preparation(*(backend.vector(vector, F32) for vector in vectors))
    return [part.get() for part in digits.integer_gram(backend, x, steps, seed)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1), (31, 9), (700, 300), (70_001, 3)])
def test_bytes_are_exact(backend, shape, layout):
    X = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    shift = np.resize([0, 255, 100], shape[1])
    Y = X - shift
    for x in (LAYOUTS[layout](backend.asarray(X)), inside(backend, X, layout)[0]):
        square, sums, squares, _ = gram_of(backend, x, None, shift)
        assert_array_equal(square, Y.T @ Y)
        assert_array_equal([sums, squares], [Y.sum(axis=0), (Y * Y).sum(axis=0)])


def test_the_largest_digits_do_not_overflow(backend, monkeypatch):
    monkeypatch.setattr(digits, "_ENOUGH_RESULTS", 1)
    # The low digit of 128 is −128.
    square = gram_of(backend, backend.asarray(np.full((2**18, 1), 128, np.uint8)), None)[0]
    assert square == 2**32


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_each_entry_errs_as_its_peaks_say(backend, dtype, layout):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((9000, 20)) * np.geomspace(1e-3, 1e3, 20)).astype(dtype)
    # No sample takes these rows, so their columns outgrow the guess.
    X[1, 0], X[4, 7], X[:, 3], X[1, 3], X[:, 5] = 50, -300, 0, 2, 0
    shift, up, roots = np.zeros(20), rng.random(20, F32) + 1, rng.random(9000, F32)
    x = LAYOUTS[layout](backend.asarray(X))
    square, sums, squares, peaks = gram_of(backend, x, 0, shift, up, roots, roots)
    Y = X.astype(float) * up * roots[:, None]
    true, largest = Y.T @ Y, np.abs(Y).max(axis=0)
    assert_allclose(squares, true.diagonal(), rtol=1e-6)
    assert (np.abs(sums - roots @ Y) <= 1e-6 * np.abs(Y).sum(axis=0)).all()
    assert (largest <= np.sqrt(peaks)).all()
    assert (np.sqrt(peaks) <= 2.01 * largest).all()
    units = np.sqrt(peaks) / 32767
    deviation = np.outer(units, np.sqrt(squares)) / 2
    allowed = 5 * (deviation + deviation.T) + np.diag(len(X) * units**2 / 4)
    assert (np.abs(square - true) <= allowed).all()
    assert_array_equal(square, square.T)


def test_entries_at_the_end_of_their_range_do_not_overflow(backend):
    X = np.zeros((8192, 64), F32)
    # The sample takes the other rows, so these set the range themselves.
    X[1::2] = np.linspace(1, 2, 64)
    assert_allclose(gram_of(backend, backend.asarray(X))[0], X.T.astype(float) @ X, rtol=1e-5)


def test_the_dither_has_no_bias_and_differs_between_copies(backend):
    # Rounding to the nearest would take each 0.3 to 0, and each copy the same way.
    X = np.full((200_000, 4), 0.3, F32)
    X[1] = 32638
    square = gram_of(backend, backend.asarray(X))[0] - 32638.0**2
    expected = np.where(np.eye(4), 0.3, 0.09) * len(X)
    assert_allclose(square, expected, rtol=0.03)
    assert_array_equal(gram_of(backend, backend.asarray(X))[0] - 32638.0**2, square)
    assert (gram_of(backend, backend.asarray(X), len(X))[0] - 32638.0**2 != square).any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(30_000, 12), (12, 30_000)], ids=["tall", "wide"])
def test_the_estimate_covers_the_rounding(backend, monkeypatch, shape, scale, kind):
    monkeypatch.setattr("longaxis.runners.cuda.CudaRunner.block_bytes", 2**17)
    X = make(kind, *shape).astype(F32)
    pca = PCA(3, scale=scale).fit(backend.asarray(X))
    check_fit(pca, X)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool"])
def test_a_fit_of_bytes(backend, dtype):
    X = (falling(5000, 9) * 20 + 60 * (dtype == "uint8")).round().clip(0).astype(dtype)
    pca = PCA(3).fit(backend.asarray(X))
    assert "whole numbers" in pca.report_.reason
    check_fit(pca, X)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(9000, 6), (6, 9000)], ids=["tall", "wide"])
def test_a_fit_with_weights(backend, shape, order):
    X, weights = (falling(*shape) + 9).astype(F32, order), np.arange(shape[0]) % 3 + 1.0
    pca = PCA(3).fit(backend.asarray(X), sample_weight=weights)
    assert pca.report_.reason == "Gram matrix in 16-bit integers: meets the contract."
    check_fit(pca, X, weights)


@pytest.mark.parametrize("size", [30, 300, 3000, 30_000])
def test_one_far_entry_that_coarsens_its_whole_column(backend, size):
    X = falling(60_000, 8).astype(F32)
    X[1, 0] = size
    check_fit(PCA(4).fit(backend.asarray(X)), X)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_found(backend, bad):
    X = falling(60_000, 8).astype(F32)
    assert "16-bit integers" in PCA(2).fit(backend.asarray(X)).report_.reason
    X[1, 2] = bad
    with pytest.raises(ValueError, match=r"NaN|inf"):
        PCA(2).fit(backend.asarray(X))
