"""The triangle of a tall block, against NumPy's QR and SVD."""

import numpy as np
import pytest

from longaxis.backends.compiled.qr import triangle

EPS = np.finfo(np.float64).eps


def normal(rows, width):
    return np.random.default_rng(0).standard_normal((rows, width))


def assert_matches_numpy(factor, block):
    expected = np.linalg.qr(block, mode="r")
    assert factor.shape == expected.shape
    assert not np.tril(factor, -1).any()
    signs = np.sign(factor.diagonal() * expected.diagonal())
    np.testing.assert_allclose(factor * signs[:, None], expected, atol=1e-12 * abs(expected).max())


@pytest.mark.parametrize("width", [*range(1, 19), 33, 101, 150, 350])
def test_every_shape(width):
    for rows in (1, 2, 7, width, width + 1, 255, 1025, 5003):
        block = normal(rows, width)
        assert_matches_numpy(triangle(block), block)


def test_no_rows():
    assert triangle(np.empty((0, 5))).shape == (0, 5)


def test_layouts_give_the_same_bits():
    block = normal(3000, 26)[::-2, ::2]
    block.flags.writeable = False
    factor = triangle(block)
    assert_matches_numpy(factor, block)
    for order in "CF":
        np.testing.assert_array_equal(triangle(np.array(block, order=order)), factor)


PATTERNS = {
    "normal": normal(32, 20),
    "one row": np.full((1, 20), 0.1),
    "three rows": normal(3, 20),
    "flags": 1.0 * (normal(64, 20) > 1),
    "zero and equal columns": normal(32, 5)[:, np.arange(20) % 5] * (np.arange(20) % 3),
    "graded": normal(32, 20) * np.geomspace(1, 1e-200, 20),
    "zero": np.zeros((1, 20)),
}


@pytest.mark.parametrize("scale", [1.0, 2.0**-996, 2.0**996])
@pytest.mark.parametrize("kind", PATTERNS)
def test_repeated_rows_at_any_scale(kind, scale):
    pattern, copies = PATTERNS[kind], 64**2
    expected = np.zeros(20)
    expected[: len(pattern)] = 64 * np.linalg.svd(pattern, compute_uv=False)
    factor = triangle(np.tile(pattern * scale, (copies, 1))) / scale
    error = abs(np.linalg.svd(factor, compute_uv=False) - expected)
    assert error.max() <= 15 * EPS * expected[0]


def test_one_wide_row_repeated():
    row, copies = 1 + normal(1, 300) ** 2, 100**2
    values = np.linalg.svd(triangle(np.tile(row, (copies, 1))), compute_uv=False)
    expected = 100 * np.linalg.norm(row) * (np.arange(300) == 0)
    assert abs(values - expected).max() <= 20 * EPS * expected[0]


def test_columns_keep_their_own_scale():
    block, scales = normal(2000, 13), 2.0 ** np.linspace(-990, 990, 13)
    assert_matches_numpy(triangle(block * scales) / scales, block)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(0, 0), (700, 4), (1999, 8)])
@pytest.mark.parametrize("background", [0.0, 1.0])
def test_values_that_are_not_finite_come_through(bad, place, background):
    block = background * normal(2000, 9)
    block[place] = bad
    assert not np.isfinite(triangle(block)).all()
