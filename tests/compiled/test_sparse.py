"""The sparse kernels, against dense NumPy arithmetic."""

import math

import numpy as np
import pytest
import scipy.sparse

from longaxis.backends.compiled.records import SPARSE_TYPES
from longaxis.backends.compiled.sparse_gram import gram, gram_nanoseconds
from longaxis.backends.compiled.sparse_thin import SparseRows, affine, in_lines, moments, product

EPS = np.finfo(np.float64).eps


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def skewed(rows, width, density=3.0):
    """Counts, in shuffled columns that run from full to nearly empty."""
    random = np.random.default_rng(0)
    chance = random.permutation(density / np.arange(1, width + 1))
    return random.integers(1, 9, (rows, width)) * (random.random((rows, width)) < chance)


def as_rows(dense, dtype=np.float64, index_type=np.int32):
    """Read-only rows from the middle of a matrix, and the dense Y that they stand for."""
    border = np.ones((1, dense.shape[1]))
    matrix = scipy.sparse.csr_array(np.vstack([border, dense, border]).astype(dtype))
    parts = matrix.data, matrix.indices.astype(index_type), matrix.indptr.astype(index_type)[1:-1]
    for part in parts:
        part.flags.writeable = False
    dense = dense.astype(dtype).astype(np.float64)
    return SparseRows(*parts, dense.shape[1]), dense


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13 * abs(expected).max(initial=1))


def assert_all_kernels(rows, dense, count=5):
    weights, basis, offset = normal(len(dense)) + 1, normal(rows.width, count), normal(count)
    square, sums = gram(rows, weights)
    np.testing.assert_array_equal(square, square.T)
    assert_close(square, dense.T @ dense)
    assert_close(sums, weights @ dense)

    scores = dense @ basis - weights[:, None] * offset
    expected = dense.T @ scores, scores.T @ scores, weights @ scores
    for actual, truth in zip(product(rows, basis, offset, weights), expected, strict=True):
        assert_close(actual, truth)

    out = np.full((len(dense), count), np.nan)
    affine(rows, basis, offset, out)
    assert_close(out, dense @ basis - offset)

    for axis, lines in enumerate([dense, dense.T]):
        weights = normal(len(lines))
        assert_close(moments(rows, axis=axis)[0], lines.sum(axis=0))
        sums, squares = moments(rows, weights, axis=axis)
        assert_close(sums, weights @ lines)
        assert_close(squares, (lines**2).sum(axis=0))


@pytest.mark.parametrize("density", [0.0, 0.2, 3.0, 1000.0])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (256, 64), (513, 65), (1500, 333), (9000, 90)])
def test_shapes_and_densities(shape, density):
    assert_all_kernels(*as_rows(skewed(*shape, density)))


@pytest.mark.parametrize("count", [1, 7, 8, 9, 16, 17, 24, 31, 32, 33, 48, 70])
def test_every_thin_width(count):
    assert_all_kernels(*as_rows(skewed(300, 50)), count)


@pytest.mark.parametrize(
    ("dtype", "index_type"), [*SPARSE_TYPES, ("i4", "i8"), ("i1", "i4"), ("?", "i4")]
)
def test_stored_types(dtype, index_type):
    for count in (5, 16, 32):
        assert_all_kernels(*as_rows(-15 * skewed(600, 150), dtype, index_type), count)


def test_chunks_with_and_without_float32_values():
    dense = skewed(66_000, 12).astype(np.float64)
    dense[-1] += 0.1
    rows, _ = as_rows(dense)
    assert_close(gram(rows)[0] / len(dense), dense.T @ dense / len(dense))


def test_equal_values_in_rare_columns():
    height, width = 100_000, 200
    places = np.arange(height, dtype=np.int32) % width
    rows = SparseRows(np.full(height, 0.1), places, np.arange(height + 1), width)
    np.testing.assert_allclose(gram(rows)[0], np.eye(width) * 500 * 0.1**2, rtol=128 * EPS)


def test_defaults_and_a_prepared_basis():
    (rows, dense), basis = as_rows(skewed(300, 50)), in_lines(normal(50, 8))
    assert in_lines(basis) is basis
    image, _, sums = product(rows, basis)
    assert_close(image, dense.T @ dense @ basis)
    assert_close(sums, dense.sum(axis=0) @ basis)


@pytest.mark.parametrize("order", "CF")
def test_float32_output(order):
    (rows, dense), matrix = as_rows(skewed(300, 50)), normal(11, 50).astype(np.float32).T
    out = np.empty((300, 11), np.float32, order)
    affine(rows, matrix, None, out)
    np.testing.assert_allclose(out, dense @ matrix, rtol=1e-7)


def test_long_sums_of_equal_values():
    length = 200_000
    rows, _ = as_rows(np.full((length, 2), 0.1))
    square, sums = gram(rows)
    np.testing.assert_allclose(sums, math.fsum([0.1] * length), rtol=EPS)
    np.testing.assert_allclose(square, math.fsum([0.1 * 0.1] * length), rtol=128 * EPS)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("pick", [np.argmin, np.argmax])
def test_values_that_are_not_finite_come_through(bad, pick):
    dense = skewed(1500, 333).astype(np.float64)
    column = pick(dense.sum(axis=0))
    dense[700, column] = bad
    (rows, _), out = as_rows(dense), np.empty((1500, 3))
    square, sums = gram(rows)
    np.testing.assert_array_equal([square[column, column], sums[column]], bad)
    np.testing.assert_array_equal([part[700] for part in moments(rows, axis=1)], bad)
    assert not any(np.isfinite(part).all() for part in product(rows, normal(333, 3)))
    affine(rows, normal(333, 3), None, out)
    assert np.flatnonzero(~np.isfinite(out[:, 0])).tolist() == [700]


def test_cost_rises_with_density():
    costs = [
        gram_nanoseconds(as_rows(skewed(1500, 333, density))[0]) for density in (0, 1, 10, 100)
    ]
    assert costs == sorted(costs)


def test_entries_cost_more_once_the_gram_matrix_outgrows_the_cache():
    def cost_of_entries(width):
        random = np.random.default_rng(0)
        full, empty = (
            scipy.sparse.random(20_000, width, count / width, "csr", random_state=random)
            for count in (20, 0)
        )
        costs = [
            gram_nanoseconds(SparseRows(m.data, m.indices, m.indptr, width)) for m in (full, empty)
        ]
        return costs[0] - costs[1]

    assert cost_of_entries(5000) > 1.5 * cost_of_entries(2000)
