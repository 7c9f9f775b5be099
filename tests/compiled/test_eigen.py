"""The two-stage eigensolver, against LAPACK and against the definition."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

from longaxis.backends.compiled import eigen, tridiagonal
from longaxis.backends.team import Team

EPS = np.finfo(np.float64).eps


def rotated(values):
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((len(values),) * 2))[0]
    matrix = rotation * values @ rotation.T
    return (matrix + matrix.T) / 2


def graded_columns(size):
    data = np.random.default_rng(0).standard_normal((2 * size, size))
    data *= np.geomspace(1, 1e-30, size)
    return data.T @ data


def glued_wilkinson(size):
    """Copies of one block, joined so weakly that eigenvalues agree to about rounding."""
    glue = np.where(np.arange(1, size) % 21, 1.0, 1e-13)
    return np.diag(abs(np.arange(size) % 21 - 10.0)) + np.diag(glue, 1) + np.diag(glue, -1)


MATRICES = {
    "decaying": lambda n: rotated(1 / np.arange(1, n + 1)),
    "indefinite": lambda n: rotated(np.linspace(1, -1, n)),
    "graded": lambda n: rotated(np.geomspace(1, 1e-24, n)),
    "repeats": lambda n: rotated(1.0 / (1 + np.arange(n) // 20)),
    "chain": lambda n: rotated(1 + 3 * EPS * np.arange(n)),
    "close": lambda n: rotated(1 + 1e-12 * np.arange(n)),
    "low rank": lambda n: rotated(1.0 * (np.arange(n) < 3)),
    "graded columns": graded_columns,
    "graded backwards": lambda n: graded_columns(n)[::-1, ::-1],
    "glued": glued_wilkinson,
    "blocks": lambda n: scipy.linalg.block_diag(*[[[2.0, 1], [1, 2]]] * n)[:n, :n],
    "diagonal": lambda n: np.diag(np.arange(n) % 3.0),
    "diagonal chain": lambda n: np.diag(1 + EPS * np.arange(n)),
    "identity": np.eye,
    "ones": lambda n: np.ones((n, n)),
    "zero": lambda n: np.zeros((n, n)),
}


def assert_solves(matrix, reduced, count):
    size, truth = len(matrix), np.linalg.eigvalsh(matrix)[::-1]
    allowed = (8 + np.sqrt(size) / 2) * EPS * abs(truth).max()
    vectors = eigen.vectors(reduced, count)
    assert vectors.shape == (size, count)
    assert vectors.flags.c_contiguous
    assert np.all(np.diff(reduced.values) <= 0)
    # LAPACK's values are no better than ours, so each side gets the allowance.
    assert abs(reduced.values - truth).max() <= 2 * allowed
    assert abs(vectors.T @ vectors - np.eye(count)).max(initial=0) <= 1e-13
    residuals = matrix @ vectors - vectors * reduced.values[:count]
    assert np.linalg.norm(residuals, axis=0).max(initial=0) <= 2 * allowed


@pytest.mark.parametrize("size", [30, 97, 200])
@pytest.mark.parametrize("kind", MATRICES)
def test_hard_spectra(kind, size):
    matrix = MATRICES[kind](size)
    reduced = eigen.reduce(matrix)
    for count in (1, 10, size // 3, size):
        assert_solves(matrix, reduced, count)


@pytest.mark.parametrize("size", range(1, 36))
def test_every_remainder(size):
    matrix = MATRICES["decaying"](size)
    reduced = eigen.reduce(matrix)
    for count in range(size + 1):
        assert_solves(matrix, reduced, count)


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_any_scale(scale):
    matrix = MATRICES["decaying"](40)
    plain, scaled = eigen.reduce(matrix), eigen.reduce(matrix * scale)
    np.testing.assert_allclose(scaled.values / scale, plain.values, rtol=1e-13)
    np.testing.assert_allclose(eigen.vectors(scaled, 5), eigen.vectors(plain, 5), atol=1e-13)


def test_same_bits_and_untouched_input():
    matrix = MATRICES["repeats"](70)
    matrix.flags.writeable = False
    first, second = eigen.reduce(matrix), eigen.reduce(np.asfortranarray(matrix))
    np.testing.assert_array_equal(first.values, second.values)
    np.testing.assert_array_equal(eigen.vectors(first, 9), eigen.vectors(second, 9))
    np.testing.assert_array_equal(eigen.vectors(first, 9), eigen.vectors(first, 9))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_refused(bad):
    matrix = np.eye(12)
    matrix[7, 3] = matrix[3, 7] = bad
    with pytest.raises(np.linalg.LinAlgError):
        eigen.reduce(matrix)


@pytest.mark.parametrize("kind", ["decaying", "blocks", "zero"])
def test_the_reduction_for_large_matrices(kind, monkeypatch):
    monkeypatch.setattr(tridiagonal, "_LARGEST_BYTES", 0)
    matrix = MATRICES[kind](75)
    assert_solves(matrix, eigen.reduce(matrix), 75)


def test_more_vectors_than_one_batch():
    matrix = MATRICES["decaying"](400)
    assert_solves(matrix, eigen.reduce(matrix), 399)


class Crowd(Team):
    """So many threads, whatever the work and the cores. Only some of them may ever start."""

    def __init__(self, count, starting=None):
        self.count, self.starting = count, starting

    def workers_for(self, flops, most):
        return max(1, min(self.count, most))

    def spread(self, work, shares):
        with ThreadPoolExecutor(self.count) as pool:
            return list(pool.map(work, shares[self.starting] if self.starting else shares))


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("kind", ["decaying", "repeats", "blocks"])
def test_threads_share_the_work(kind, count):
    matrix, team = MATRICES[kind](521), Crowd(count)
    reduced = eigen.reduce(matrix, team)
    assert_solves(matrix, reduced, 200)
    np.testing.assert_array_equal(eigen.vectors(reduced, 200, team), eigen.vectors(reduced, 200))


@pytest.mark.parametrize("starting", [slice(0, 1), slice(3, 4), slice(1, 3)])
def test_the_bits_do_not_depend_on_which_threads_come(starting):
    matrix = MATRICES["decaying"](521)
    everyone = tridiagonal.tridiagonalise(matrix, 1.0, Crowd(4))
    some = tridiagonal.tridiagonalise(matrix, 1.0, Crowd(4, starting))
    for ours, theirs in zip(everyone, some, strict=True):
        np.testing.assert_array_equal(ours, theirs)
