"""The kernels for square matrices, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis.backends.compiled.cholesky import cholesky
from longaxis.backends.compiled.gram import subtract_outer

sizes = pytest.mark.parametrize("size", [1, 2, 7, 31, 32, 33, 100])


@sizes
def test_cholesky(size):
    rows = np.random.default_rng(0).standard_normal((2 * size + 3, size))
    square = rows.T @ rows
    assert_allclose(cholesky(square), np.linalg.cholesky(square).T, atol=1e-13)
    for spoilt in (-1.0, np.nan, np.inf):
        square[-1, -1] = spoilt
        assert cholesky(square) is None


@sizes
def test_subtracting_an_outer_product(size):
    rng = np.random.default_rng(0)
    padded, column, row = rng.random((5, size + 1)), rng.random(5), rng.random(size)
    expected = padded - np.outer(column, np.append(row, 0))
    subtract_outer(padded[:, :size], column, row)
    assert_allclose(padded, expected, atol=1e-15)
